/* Readies the trap handler. After a trap that is a real fault, the program goes on in `fault`. */
void catch_traps(void (*fault)(void));

#define READ(name) __extension__({ uint32_t value; __asm__ volatile("rsr %0, " #name : "=r"(value)); value; })
#define WRITE(name, value) __asm__ volatile("wsr %0, " #name : : "r"(value))
