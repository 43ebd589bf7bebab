/* An emulated 32-bit RISC-V core, in machine mode. */
#include "emulated.h"

/* By number, since assemblers disagree on whether rv32imc has these instructions. */
#define READ_MINSTRET ".insn i 0x73, 2, %0, x0, 0xB02 - 0x1000"
#define WRITE_MTVEC ".insn i 0x73, 1, x0, %0, 0x305"

static uint32_t semihost(uint32_t operation, const void *argument)
{
    register uint32_t a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = argument;
    /* The emulator looks for these three, uncompressed and in one page. */
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli x0, x0, 0x1f\nebreak\nsrai x0, x0, 7\n.option pop"
                     : "+r"(a0)
                     : "r"(a1)
                     : "memory");
    return a0;
}

static inline uint32_t ticks(void)
{
    uint32_t count;
    __asm__ volatile(READ_MINSTRET : "=r"(count) : : "memory");
    return count;
}

static inline uint32_t *stack_pointer(void)
{
    uint32_t *top;
    __asm__ volatile("mv %0, sp" : "=r"(top));
    return top;
}

__attribute__((used)) static void catch_faults(void)
{
    __asm__ volatile(WRITE_MTVEC : : "r"(fault));
}

__asm__(".pushsection .vectors,\"ax\",@progbits\n.global board_start\nboard_start:\n"
        "la sp, board_stack_top\ncall catch_faults\ncall run_program\n.popsection");
