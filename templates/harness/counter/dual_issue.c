/*
 * Unicorn's hook for a core that starts two instructions in a cycle: the Cortex-M7. `Pipeline` in
 * thumb/dual_issue.py has the same rules, but knows no addresses and no branch's history.
 * `cycles` is the first cycle in which no instruction has started.
 */
#include "counter.h"

enum { ALL_BANKS = 3, WEAKLY_TAKEN = 2, ALWAYS_TAKEN = 3, EARLY_FLAGS = 2 };

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The first cycle in which its operands let an instruction start. */
static uint64_t operands_ready(const struct counter *c, const struct demands *now)
{
    uint64_t ready = 0;
    for (uint64_t stage = 0; stage < STAGES; stage++) {
        for (uint64_t left = now->reads[stage]; left; left &= left - 1) {
            const int number = __builtin_ctzll(left);
            const int misses_bypass = stage == 1 && !now->takes_bypass && c->bypassed >> number & 1;
            ready = later(ready, later(c->ready[number] + 1 + misses_bypass, stage) - stage);
        }
    }
    return ready;
}

static void set_ready(struct counter *c, uint64_t registers, uint64_t cycle)
{
    for (; registers; registers &= registers - 1) {
        c->ready[__builtin_ctzll(registers)] = cycle;
    }
}

/* Gives an instruction its slot. `banks` has bit 0 if it loads an even word, and bit 1 if an odd one. */
static void start(struct counter *c, const struct demands *now, uint32_t banks)
{
    const uint64_t ready = operands_ready(c, now);
    const int is_second = c->has_slot && ready < c->cycles && !now->cycles && !now->is_first
        && !(c->unpaired & now->group) && !(c->banks & banks);
    const uint64_t cycle = is_second ? c->cycles - 1 : later(c->cycles, ready);
    const int is_early = now->early_slots > is_second && ready < cycle;
    c->cycles = cycle + (now->cycles ? now->cycles : 1);
    c->has_slot = !is_second && !now->cycles;
    c->unpaired = now->unpaired;
    c->banks = banks;
    set_ready(c, now->advances, cycle);
    set_ready(c, now->writes, cycle + now->latency - is_early);
    c->bypassed &= ~(now->writes | now->advances);
    c->bypassed |= now->gives_bypass ? now->writes : 0;
}

/* A wait stops the whole pipeline, so no result that is under way gets any nearer. */
static void stall(struct counter *c, uint64_t since)
{
    for (int number = 0; c->cycles > since && number < REGISTERS; number++) {
        c->ready[number] += c->cycles - since;
    }
}

static void access(struct counter *c, const struct instruction *now, uint32_t address)
{
    const uint64_t before = c->cycles;
    struct memory *const memory = memory_at(c, address);
    const int needs_data = now->demands.loads && !now->demands.preloads;
    if (needs_data && address % now->bytes) {
        c->cycles += c->unaligned_load_delay;
    }
    /* Registers are stored in pairs that lie on 8 bytes. */
    c->cycles += now->demands.stores && now->count % 2 == 0 && address % 8;
    for (int i = 0; memory->wait_states && i < now->count; i++, address += now->bytes) {
        if (!needs_data && memory->data->capacity > 1) {
            /* The cache fills the line while the core goes on. */
            bring(memory, memory->data, entry_of(memory, address), c->cycles);
        } else if (!now->demands.preloads) {
            wait_for(c, address, now->bytes, 0);
        }
    }
    stall(c, before);
}

/* Charges a branch, now that the next instruction's address shows which way it went. */
static void settle(struct counter *c, struct instruction *branch, uint32_t address)
{
    const int is_taken = address != c->next;
    const int was_predicted = branch->history >= WEAKLY_TAKEN ? address == branch->target : !is_taken;
    if (!was_predicted) {
        c->cycles += c->ready[FLAGS] + EARLY_FLAGS < c->cycles ? c->early_misprediction : c->misprediction;
    }
    c->has_slot &= was_predicted && !is_taken;
    if (is_taken) {
        branch->history = branch->target ? branch->history + (branch->history < ALWAYS_TAKEN) : WEAKLY_TAKEN;
        branch->target = address;
    } else {
        branch->history -= branch->history > 0;
    }
}

void on_instruction(void *engine, uint64_t address, uint32_t size, struct counter *c)
{
    (void)size;
    /* Only an instruction that can branch has a refill. */
    if (c->last && c->last->refill) {
        settle(c, c->last, (uint32_t)address);
    } else {
        /* Unicorn does not report the instructions that an IT block skips. They still take their slots. */
        while (c->last && c->next < address) {
            start(c, &fetch(c, c->next)->demands, 0);
        }
    }
    const uint64_t stalls = c->stalls;
    const struct instruction *const now = c->last = fetch(c, (uint32_t)address);
    c->has_slot &= c->stalls == stalls;
    note_mark(c, now);
    if (!now->count) {
        start(c, &now->demands, 0);
        return;
    }
    const uint32_t data = first_address(c, engine, now, (uint32_t)address);
    start(c, &now->demands, now->demands.stores ? 0 : data % now->bytes ? ALL_BANKS : 1u << (data / 4 % 2));
    access(c, now, data);
}
