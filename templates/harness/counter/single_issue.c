/* Unicorn's hook for a core that runs one instruction at a time: the Cortex-M0+, M4 and M33. */
#include "counter.h"

static uint32_t division_cycles(int32_t quotient)
{
    const uint32_t bits = quotient ? 32 - (uint32_t)__builtin_clrsb(quotient) : 0;
    return (10 * bits + 31) / 32;
}

static void access(struct counter *c, const struct instruction *now, uint32_t address)
{
    for (int i = 0; i < now->count; i++, address += now->bytes) {
        if (address % now->bytes) {
            c->cycles += now->bytes == 4 && address % 2 ? 2 : 1;
        }
        wait_for(c, address, now->bytes, 0);
    }
}

void on_instruction(void *engine, uint64_t address, uint32_t size, struct counter *c)
{
    static const struct instruction skipped = {.kind = OTHER, .size = 4};
    const struct instruction *last = c->last ? c->last : &skipped;
    if (last->kind == DIVIDE) {
        c->cycles += division_cycles((int32_t)value_of(c, engine, last->quotient));
    }
    if (c->last && last->refill && address != c->next) {
        c->cycles += size == 4 && address % 4 ? last->straddling : last->refill;
    } else {
        /* Unicorn does not report the instructions that an IT block skips. */
        for (; c->last && c->next < address; last = &skipped) {
            fetch(c, c->next);
            c->cycles++;
        }
    }
    const struct instruction *const now = c->last = fetch(c, (uint32_t)address);
    const int depends = (last->writes & now->address) != 0;
    if (now->uses_fpu && c->cycles < c->fpu_free_at) {
        c->cycles = c->fpu_free_at;
    }
    if (now->kind == FLOAT_DIVIDE) {
        c->fpu_free_at = c->cycles + now->holds;
    }
    note_mark(c, now);
    const uint32_t data = now->count ? first_address(c, engine, now, (uint32_t)address) : 0;
    const struct memory *const memory = now->count ? memory_at(c, data) : NULL;
    const int pipelines = last->kind == LOAD && !depends && memory == c->last_memory;
    /* A store that took one cycle still has the bus in the next. */
    c->cycles += now->kind == LOAD && last->kind == STORE && c->last_cycles == 1;
    c->last_memory = memory;
    c->last_cycles = pipelines ? now->pipelined : now->cycles;
    c->cycles += c->last_cycles;
    c->cycles += last->kind == ARITHMETIC && depends;
    c->cycles += last->kind == FLOAT && (last->writes & now->reads);
    c->cycles -= now->kind == IF_THEN && last->size == 2;
    access(c, now, data);
}
