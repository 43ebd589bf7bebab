/*
 * What Unicorn's hooks share, which add up a Cortex-M's cycles and its waits for memory. A hook is
 * built for this machine, since one in Python is a hundred times slower. docs/cycles.md gives the rules.
 */
#include <stdint.h>
#include <stdlib.h>

enum kind { UNDECODED, OTHER, ARITHMETIC, LOAD, STORE, IF_THEN, DIVIDE, FLOAT, FLOAT_DIVIDE, MARK };

/* Registers are bits: the core's first, then the FPU's, and then the rest of thumb/demands.py's. */
enum { FLAGS = 48, REGISTERS = 50 };

/* An operand is read in one of these stages. Plain arithmetic reads in the second. */
enum { STAGES = 4 };

/* What an instruction needs of a core with dual issue. `Demands` in thumb/demands.py explains each. */
struct demands {
    uint64_t reads[STAGES], writes, advances;
    uint32_t group, unpaired;
    uint8_t cycles, latency, is_first, early_slots, loads, stores, preloads, gives_bypass, takes_bypass;
};

struct instruction {
    struct demands demands;
    /* Of a branch: how it went lately, from 0 for never taken to 3 for always, and where to. */
    uint32_t history, target;
    uint64_t reads, writes, address;
    uint8_t kind, size, cycles;
    /* Fewer cycles, straight after a single load from the same memory. */
    uint8_t pipelined;
    /* More, if it branches: to any instruction, and to one that straddles two words. */
    uint8_t refill, straddling;
    uint8_t uses_fpu;
    /* Cycles for which a division keeps the FPU to itself. */
    uint8_t holds;
    /* It reads or writes `count` items of `bytes`, from base + (index << shift) + offset. */
    uint8_t count, bytes, shift;
    int32_t offset;
    /* Unicorn's numbers for registers, or 0. */
    int32_t base, index, quotient;
};

/* Lines in order of use, as a ring through entry 0. Each line of a memory has an entry. */
struct cache {
    uint32_t capacity, held;
    struct entry { uint32_t newer, older; uint64_t arrives; } *entries;
};

struct memory {
    uint32_t wait_states, line, prefetches, span;
    /* The entry of its first line. Memories that share a cache have different entries in it. */
    uint32_t first_entry;
    struct cache *code, *data;
    uint64_t free_at;
    /* The line of code that was read ahead. It enters the cache only if it is used. */
    uint64_t ahead_arrives;
    uint32_t ahead;
};

struct region {
    uint32_t start, end;
    struct memory *memory;
};

struct counter {
    uint64_t cycles, stalls, instructions;
    /* One for each halfword of the first region, which holds the code. */
    struct instruction *table;
    /* A later region takes its part of an earlier one. */
    struct region *regions;
    uint32_t region_count, mark_count, most_marks;
    /* The cycles and stalls so far, at each MARK. */
    uint64_t *marks;
    void (*decode)(uint32_t address);
    int (*read_register)(void *engine, int number, void *value);
    struct instruction *last;
    uint32_t next;
    uint64_t fpu_free_at;
    /* The memory that the last instruction read or wrote, and the cycles that it was charged. */
    const struct memory *last_memory;
    uint32_t last_cycles;
    /* The rest is for dual issue. These three are from the core's table of timings. */
    uint32_t misprediction, early_misprediction, unaligned_load_delay;
    /* If the last cycle has a slot left: the groups that may not take it, and the banks that it has read. */
    uint32_t has_slot, unpaired, banks;
    /* The cycle in which plain arithmetic may read each register, and those that came by the bypass. */
    uint64_t ready[REGISTERS], bypassed;
};

static int holds(const struct cache *cache, uint32_t entry)
{
    return cache->entries[entry].arrives != 0;
}

static void unlink_entry(struct entry *entries, uint32_t entry)
{
    entries[entries[entry].newer].older = entries[entry].older;
    entries[entries[entry].older].newer = entries[entry].newer;
}

static uint64_t read_line(struct memory *memory, uint64_t now)
{
    memory->free_at = (now > memory->free_at ? now : memory->free_at) + memory->wait_states + 1;
    return memory->free_at - 1;
}

/* Makes a line the newest, reading it if it is not held. Returns when it is there. */
static uint64_t bring(struct memory *memory, struct cache *cache, uint32_t entry, uint64_t now)
{
    struct entry *const entries = cache->entries;
    uint64_t arrives = entries[entry].arrives;
    if (arrives) {
        unlink_entry(entries, entry);
    } else {
        const int is_ahead = cache == memory->code && entry == memory->ahead;
        arrives = is_ahead ? memory->ahead_arrives : read_line(memory, now);
        if (!cache->capacity) {
            return arrives;
        }
        if (cache->held == cache->capacity) {
            entries[entries[0].newer].arrives = 0;
            unlink_entry(entries, entries[0].newer);
        } else {
            cache->held++;
        }
    }
    entries[entry] = (struct entry){0, entries[0].older, arrives};
    entries[entries[0].older].newer = entry;
    entries[0].older = entry;
    return arrives;
}

static struct memory *memory_at(const struct counter *c, uint32_t address)
{
    const struct region *region = &c->regions[c->region_count - 1];
    while (region > c->regions && (address < region->start || address >= region->end)) {
        region--;
    }
    return region->memory;
}

static uint32_t entry_of(const struct memory *memory, uint32_t address)
{
    return memory->first_entry + address % memory->span / memory->line;
}

static void wait_for(struct counter *c, uint32_t address, uint32_t size, int is_code)
{
    struct memory *const memory = is_code ? c->regions[0].memory : memory_at(c, address);
    struct cache *const cache = is_code ? memory->code : memory->data;
    if (!memory->wait_states) {
        return;
    }
    const uint32_t first = entry_of(memory, address), last = first + (address % memory->line + size - 1) / memory->line;
    for (uint32_t entry = first; entry <= last; entry++) {
        const uint64_t arrives = bring(memory, cache, entry, c->cycles);
        if (arrives > c->cycles) {
            c->stalls += arrives - c->cycles;
            c->cycles = arrives;
        }
    }
    if (is_code && memory->prefetches && !holds(cache, last + 1) && memory->ahead != last + 1) {
        memory->ahead = last + 1;
        memory->ahead_arrives = read_line(memory, c->cycles + 1);
    }
}

static struct instruction *fetch(struct counter *c, uint32_t address)
{
    struct instruction *const found = &c->table[(address - c->regions[0].start) / 2];
    if (found->kind == UNDECODED) {
        c->decode(address);
    }
    wait_for(c, address, found->size, 1);
    c->next = address + found->size;
    c->instructions++;
    return found;
}

static uint32_t value_of(const struct counter *c, void *engine, int number)
{
    uint32_t value = 0;
    if (number) {
        c->read_register(engine, number, &value);
    }
    return value;
}

/* Worked out from the registers, since Unicorn's hook for memory corrupts the state of an IT block. */
static uint32_t first_address(const struct counter *c, void *engine, const struct instruction *now,
    uint32_t at)
{
    const uint32_t base = now->base ? value_of(c, engine, now->base) : (at + 4) & ~3u;
    return base + (value_of(c, engine, now->index) << now->shift) + (uint32_t)now->offset;
}

static void note_mark(struct counter *c, const struct instruction *now)
{
    if (now->kind == MARK && c->mark_count < c->most_marks) {
        c->marks[2 * c->mark_count] = c->cycles;
        c->marks[2 * c->mark_count++ + 1] = c->stalls;
    }
}
