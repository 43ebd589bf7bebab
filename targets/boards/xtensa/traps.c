/* Runs the instructions that QEMU lacks when they trap, and counts each of them as one. */
#include "traps.h"

#include "vectors.h"

/* The offsets of these fields are in vectors.h. */
struct trap {
    uint32_t a[16], sar;
    /* CCOUNT as the handler began, and as it last ended. */
    uint32_t entered, left;
    void (*handler)(void);
};

static struct {
    uint32_t stack[256];
    struct trap trap;
} memory __attribute__((aligned(16)));
static struct trap *const trap = &memory.trap;

#define READ(name) __extension__({ uint32_t value; __asm__ volatile("rsr %0, " #name : "=r"(value)); value; })
#define WRITE(name, value) __asm__ volatile("wsr %0, " #name : : "r"(value))

enum { ILLEGAL_INSTRUCTION = 0, WINDOW_POSITIONS = 8, CALL_OF_4 = 1 << 16 };
/* Each piece of `trap_widen` is two instructions, of which the second traps. */
enum { WIDEN_PIECES = 3, WIDEN_INSTRUCTIONS = 2, WIDEN_BYTES = 6 };
/* The instructions in vectors.h that lie outside its two readings of CCOUNT. */
enum { UNTIMED_INSTRUCTIONS = 7 };
enum { NANOSECONDS_PER_TICK = 25 };

extern const char trap_vectors[], trap_widen[];
volatile uint32_t trap_ticks;

static void (*on_fault)(void);
/* An instruction takes 2^shift nanoseconds. */
static uint32_t shift;

/* The handler runs with the program's window, so it must not rotate it, nor trap itself. */
#pragma clang attribute push(__attribute__((target("no-windowed,no-mul32high"))), apply_to = function)

#include "decoding.h"

/* Instructions to leave out of the count. 25 of them take a whole number of ticks. */
static uint32_t hidden_twenty_fives;
static int32_t hidden;

/* Leaves out the last trap, whose end is only known now. At a shift of 7 a tick is under a fifth of
   an instruction, so the rounding is exact. */
static void hide_last_trap(void)
{
    static uint32_t entered;
    const uint32_t nanoseconds = (trap->left - entered) * NANOSECONDS_PER_TICK;
    const uint32_t instructions = (nanoseconds + (1u << shift) / 2) >> shift;
    hidden += (int32_t)(instructions + UNTIMED_INSTRUCTIONS + READ(misc0));
    WRITE(misc0, 0);
    /* A borrowed group keeps the remainder from being negative. */
    const int32_t groups = hidden / NANOSECONDS_PER_TICK - 1;
    hidden_twenty_fives += (uint32_t)groups;
    hidden -= groups * NANOSECONDS_PER_TICK;
    entered = trap->entered;
}

/* Whether an earlier frame still lives in this register. A real core would spill it first. */
static int is_beyond_window(uint32_t number)
{
    const uint32_t starts = READ(windowstart);
    const uint32_t ahead = (starts | starts << WINDOW_POSITIONS) >> (READ(windowbase) + 1);
    return (ahead & ((1u << number / 4) - 1)) != 0;
}

static uint32_t following(uint32_t pc, uint32_t size)
{
    const uint32_t turns = READ(lcount);
    if (turns && pc + size == READ(lend)) {
        WRITE(lcount, turns - 1);
        return READ(lbeg);
    }
    return pc + size;
}

/* Runs as many instructions in a row as QEMU lacks, and returns where the program goes on. */
static uint32_t emulate(uint32_t pc)
{
    static uint32_t waiting;
    if (pc - (uint32_t)trap_widen < WIDEN_PIECES * WIDEN_BYTES) {
        pc = waiting;
        hidden += WIDEN_INSTRUCTIONS - 1;
    }
    const struct instruction *next = decoded(pc);
    if (READ(exccause) != ILLEGAL_INSTRUCTION || !next->opcode) {
        WRITE(ps, READ(ps) & ~(3u * CALL_OF_4));
        return (uint32_t)on_fault;
    }
    /* QEMU has counted the instruction that trapped. */
    hidden++;
    for (; next->opcode; next = decoded(pc)) {
        const uint32_t written = (uint32_t)next->operand[SCALAR];
        if (written >= 4 && is_beyond_window(written)) {
            waiting = pc;
            return (uint32_t)trap_widen + (written / 4 - 1) * WIDEN_BYTES;
        }
        if (next->opcode->word == READ_COUNTER) {
            const uint32_t rest = ((uint32_t)hidden << shift) / NANOSECONDS_PER_TICK;
            trap_ticks = trap->entered - (hidden_twenty_fives << shift) - rest;
        }
        execute(next);
        hidden--;
        pc = following(pc, next->size);
    }
    return pc;
}

static void handle(void)
{
    hide_last_trap();
    WRITE(epc1, emulate(READ(epc1)));
}

#pragma clang attribute pop

void catch_traps(void (*fault)(void))
{
    uint32_t start, end;
    /* 25 instructions take 2^shift ticks. */
    __asm__ volatile("rsr %0, ccount\n.rept 24\nnop\n.endr\nrsr %1, ccount" : "=&r"(start), "=r"(end));
    shift = (uint32_t)__builtin_ctz(end - start);
    on_fault = fault;
    trap->handler = handle;
    WRITE(excsave1, trap);
    WRITE(vecbase, trap_vectors);
}
