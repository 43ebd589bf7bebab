"""Lays each memory's buffers out in one static arena."""

from codegen.plan.memory.allocation import Block, extent, offsets_of
from codegen.plan.memory.lifetimes import lifetimes
from codegen.plan.schedule import Buffer, Plan, Schedule
from codegen.target import KEPT_MEMORY, Target


def allocate(schedule: Schedule, target: Target) -> Plan:
    """Fits each memory's buffers into as few bytes as it can, whether or not it has that many."""
    # A buffer that is written in place is the same block as the one that it overwrites.
    roots: dict[Buffer, Buffer] = {}
    lives: dict[Buffer, range] = {}
    for buffer, live in lifetimes(schedule).items():
        roots[buffer] = buffer
        lives[buffer] = live
    for result, source in schedule.overwrites.items():
        root = roots[result] = roots[source]
        lives[root] = range(lives[root].start, lives.pop(result).stop)

    offsets: dict[Buffer, int] = {}
    sizes: dict[str, int] = {}
    kept = {KEPT_MEMORY: target.ram} if any(b.memory == KEPT_MEMORY for b in lives) else {}
    for name, memory in {**target.writable, **kept}.items():
        buffers = {buffer: i for i, buffer in enumerate(b for b in lives if b.memory == name)}
        unit = max([memory.alignment, *(buffer.alignment for buffer in buffers)])
        blocks = [Block(b.size + -b.size % unit, lives[b]) for b in buffers]
        clashes = {
            (buffers[roots[result]], buffers[roots[source]]): (
                low - low % unit,
                high + -high % unit,
            )
            for result, source, low, high in schedule.trails
            if source.memory == name
        }
        placed = offsets_of(blocks, clashes)
        offsets.update(zip(buffers, placed, strict=True))
        sizes[name] = extent(blocks, placed)
    return Plan(schedule, {buffer: offsets[root] for buffer, root in roots.items()}, sizes)
