/* Runs the instructions that QEMU lacks when they trap, and counts each of them as one. */
#include <stdint.h>

#include "traps.h"
#include "vectors.h"

/* The offsets of these fields are in vectors.h. */
struct trap {
    uint32_t a[16], sar;
    void (*handler)(void);
};

static struct {
    uint32_t stack[256];
    struct trap trap;
} memory __attribute__((aligned(16)));
static struct trap *const trap = &memory.trap;

enum { ILLEGAL_INSTRUCTION = 0, WINDOW_POSITIONS = 8, CALL_OF_4 = 1 << 16 };
/* Each piece of `trap_widen` is two instructions, of which the second traps. */
enum { WIDEN_PIECES = 3, WIDEN_BYTES = 6 };

extern const char trap_widen[];
static void (*on_fault)(void);

/* The handler runs with the program's window, so it must not rotate it, nor trap itself. */
#pragma clang attribute push(__attribute__((target("no-windowed,no-mul32high"))), apply_to = function)

#include "decoding.h"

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
        WRITE(icount, READ(icount) - 1);
    }
    const struct instruction *next = decoded(pc);
    if (READ(exccause) != ILLEGAL_INSTRUCTION || !next->opcode) {
        WRITE(ps, READ(ps) & ~(3u * CALL_OF_4));
        return (uint32_t)on_fault;
    }
    for (; next->opcode; next = decoded(pc)) {
        const uint32_t written = (uint32_t)next->operand[SCALAR];
        if (written >= 4 && is_beyond_window(written)) {
            waiting = pc;
            return (uint32_t)trap_widen + (written / 4 - 1) * WIDEN_BYTES;
        }
        execute(next);
        WRITE(icount, READ(icount) + 1);
        pc = following(pc, next->size);
    }
    return pc;
}

static void handle(void)
{
    WRITE(epc1, emulate(READ(epc1)));
}

#pragma clang attribute pop

void catch_traps(void (*fault)(void))
{
    on_fault = fault;
    trap->handler = handle;
    WRITE(excsave1, trap);
}
