/* An emulated Cortex-M. The build defines COUNTER_ADDRESS and TRAPS_UNALIGNED. */
#include "emulated.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CCR REGISTER(0xE000ED14u)
#define CPACR REGISTER(0xE000ED88u)

/* The nRF51 has no free-running counter, so a timer is started, and captured for each reading. */
#define USES_TIMER (COUNTER_ADDRESS == 0x40008540u)
#define TIMER(offset) REGISTER(0x40008000u + (offset))
enum { START = 0x000, CAPTURE = 0x040, BIT_MODE = 0x508, PRESCALER = 0x510 };

static uint32_t semihost(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static inline uint32_t ticks(void)
{
#if USES_TIMER
    TIMER(CAPTURE) = 1;
#endif
    return REGISTER(COUNTER_ADDRESS);
}

static inline uint32_t *stack_pointer(void)
{
    uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    return top;
}

void board_start(void)
{
#if USES_TIMER
    TIMER(BIT_MODE) = 3;
    TIMER(PRESCALER) = 0;
    TIMER(START) = 1;
#endif
#ifdef __ARM_FP
    /* Turns the FPU on. */
    CPACR |= 0xFu << 20;
#endif
#ifdef __ARM_FEATURE_MVE
    /* And the cache for low-overhead loops. */
    CCR |= 1u << 19;
#endif
#if TRAPS_UNALIGNED
    CCR |= 1u << 3;
#endif
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    run_program();
}

/* Every other fault is disabled, and so becomes a HardFault. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {board_stack_top, board_start, fault, fault};
