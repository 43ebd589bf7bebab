/* What the board and its trap handler share. */
#include <stdint.h>

#define QUOTED(tokens) #tokens
#define TEXT(macro) QUOTED(macro)

/* The first byte of an instruction that no core has. The other two are 0. */
#define READ_COUNTER 0x10
/* The register PS while the program runs: windows overflow, and traps take the kernel's vector. */
#define PROGRAM_STATE 0x40000

/* CCOUNT at the last READ_COUNTER, less what a core with these instructions would not have spent. */
extern volatile uint32_t trap_ticks;

/* Installs the handlers. After a trap that is a real fault, the program goes on in `fault`. */
void catch_traps(void (*fault)(void));
