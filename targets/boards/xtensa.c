/* An emulated Xtensa core with register windows. The folder `xtensa` has the instructions that
   QEMU lacks, and a C library. */
#include "emulated.h"
#include "xtensa/traps.h"

/* QEMU's own requests, and the flags that it passes to the host's `open`. */
enum { SIM_EXIT = 1, SIM_READ = 3, SIM_WRITE = 4, SIM_OPEN = 5 };
enum { READ_ONLY = 0, WRITE_ONLY = 1, STANDARD_ERROR = 2 };
/* The words below the stack pointer where the core may save the caller's registers. */
enum { SAVE_AREA_WORDS = 4 };

/* The harness expects 2^shift ticks for an instruction, where QEMU was started with that shift. */
static uint32_t shift;

uint32_t board_simcall(uint32_t request, uint32_t a, uint32_t b, uint32_t c);

static uint32_t semihost(uint32_t operation, const void *argument)
{
    const uint32_t *const words = argument;
    uint32_t length = 0;
    switch (operation) {
    case SYS_OPEN:
        return board_simcall(SIM_OPEN, words[0], words[1] == MODE_READ ? READ_ONLY : WRITE_ONLY, 0);
    case SYS_READ:
        return words[2] - board_simcall(SIM_READ, words[0], words[1], words[2]);
    case SYS_WRITE:
        return words[2] - board_simcall(SIM_WRITE, words[0], words[1], words[2]);
    case SYS_WRITE0:
        while (((const char *)argument)[length]) {
            length++;
        }
        return board_simcall(SIM_WRITE, STANDARD_ERROR, (uint32_t)argument, length);
    default:
        return board_simcall(SIM_EXIT, words[1], 0, 0);
    }
}

static inline uint32_t ticks(void)
{
    return READ(icount) << shift;
}

static inline uint32_t *stack_pointer(void)
{
    uint32_t *top;
    __asm__ volatile("mov %0, a1" : "=r"(top));
    return top - SAVE_AREA_WORDS;
}

__attribute__((used)) static void boot(void)
{
    uint32_t start, end;
    initialise_memory();
    catch_traps(fault);
    /* CCOUNT ticks every 25 nanoseconds, so 25 instructions take 2^shift of its ticks. */
    __asm__ volatile("rsr %0, ccount\n.rept 24\nnop\n.endr\nrsr %1, ccount" : "=&r"(start), "=r"(end));
    shift = (uint32_t)__builtin_ctz(end - start);
    /* ICOUNT now counts every instruction outside the exception handlers. That also makes QEMU
       reload its registers for each instruction. Otherwise version 7.2 can give MAC16 the value
       that a register had before the last LDINC. */
    WRITE(icountlevel, 1);
    run_main();
}

__asm__(".pushsection .text.start.literals, \"ax\", @progbits\n"
        ".balign 4\n"
        /* The stack leaves room above it for the first frame's registers. */
        "1: .long board_stack_top - 64\n"
        "2: .long boot\n"
        /* For PS: windows overflow, and traps take the kernel's vector. */
        "3: .long 0x40000\n"
        "4: .long trap_vectors\n"
        ".section .text.start, \"ax\", @progbits\n"
        ".balign 4\n"
        ".global board_start\n"
        "board_start:\n"
        "movi a2, 0\n wsr a2, windowbase\n rsync\n"
        /* There is one live window, and coprocessor 0, the FPU, is on. */
        "movi a2, 1\n wsr a2, windowstart\n wsr a2, cpenable\n"
        /* Any call may spill a window, so the vectors come before the first. */
        "l32r a2, 4b\n wsr a2, vecbase\n"
        "l32r a1, 1b\n l32r a4, 2b\n l32r a2, 3b\n"
        "wsr a2, ps\n rsync\n"
        "callx4 a4\n"
        ".balign 4\n"
        ".global board_simcall\n"
        "board_simcall:\n"
        "entry a1, 32\n"
        ".byte 0x00, 0x51, 0x00\n" /* SIMCALL, which LLVM does not know. */
        "retw\n"
        ".popsection");
