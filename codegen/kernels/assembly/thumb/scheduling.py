"""Reorders a function's straight code, so that a core with dual issue pairs more and waits less.

No register is renamed, and no access passes a store, so the function computes what it did.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from codegen.kernels.assembly.records import Comment, Instruction, Line, Repeat, unrolled
from codegen.kernels.assembly.thumb.demands import REGISTERS, STACK_POINTER, Demands, demands_of
from codegen.kernels.assembly.thumb.dual_issue import Pipeline
from codegen.kernels.assembly.thumb.encoding import LOAD_WORD, predicated_count
from codegen.target.timings import Timings

# Instructions whose every effect `demands_of` knows. Any other stays where it is.
_MOVABLE = re.compile(
    rf"{LOAD_WORD}|(ldr|str)(s?[bh]|d)?|ldm|stm|pld|cmp|tst|mov[wt]|addw|subw"
    r"|(mov|ad[dc]|sub|rsb|and|orr|eor|bic|ls[lr]|asr|ror|mul)s?|ml[as]|sm(la|ul)[bt]{2}|sm(la|ua)d"
    r"|smm(la|ul)r?|[su]xta?(b|h|b16)|pkh(bt|tb)|[su]sat|[su](add|sub)16"
    r"|v(ldr|str|ldm|stm)|v(add|sub|mul|mla|fma)\.f32"
)
# Of the instructions that could come next, only this many are tried, so that time stays linear.
_MOST_TRIED = 8
# The resource that stands for all of memory. A store writes it, and a load reads it. A preload
# counts as writing it too, so that it keeps its distance from the loads that it serves.
_MEMORY = REGISTERS


def scheduled(lines: Sequence[Line], timings: Timings) -> list[Line]:
    """A comment within reordered code is dropped, as what it describes is no longer together."""
    # SEL reads flags that packed additions set, and `demands_of` does not follow those.
    if any(isinstance(own, Instruction) and own.mnemonic == "sel" for own in unrolled(lines)):
        return list(lines)
    return list(_scheduled(lines, timings))


def _scheduled(lines: Sequence[Line], timings: Timings) -> Iterator[Line]:
    block: list[Instruction | Comment] = []
    conditional = 0
    for line in lines:
        if isinstance(line, Comment) or (
            isinstance(line, Instruction) and not conditional and _is_movable(line, timings)
        ):
            block.append(line)
            continue
        yield from _reordered(block, timings)
        block = []
        if isinstance(line, Instruction):
            conditional = predicated_count(line) or max(conditional - 1, 0)
        if isinstance(line, Repeat):
            yield Repeat(line.count, tuple(_scheduled(line.body, timings)))
        else:
            yield line
    yield from _reordered(block, timings)


def _is_movable(instruction: Instruction, timings: Timings) -> bool:
    if not _MOVABLE.fullmatch(instruction.mnemonic):
        return False
    demands = demands_of(instruction, timings)
    return STACK_POINTER not in demands.writes | demands.advances


def _reordered(block: list[Instruction | Comment], timings: Timings) -> Sequence[Line]:
    instructions = [own for own in block if isinstance(own, Instruction)]
    if not (order := _faster_order(tuple(demands_of(own, timings) for own in instructions))):
        return block
    return [*block[: block.index(instructions[0])], *(instructions[index] for index in order)]


@lru_cache(maxsize=1024)
def _faster_order(demands: tuple[Demands, ...]) -> Sequence[int] | None:
    order = _list_schedule(demands, _dependants(demands))
    is_faster = Pipeline().run([demands[index] for index in order]) < Pipeline().run(demands)
    return order if is_faster else None


def _dependants(demands: Sequence[Demands]) -> list[dict[int, int]]:
    """For each instruction, those that must come after it, and roughly how many cycles after."""
    after: list[dict[int, int]] = [{} for _ in demands]
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = defaultdict(list)
    for index, own in enumerate(demands):
        written = {*own.writes, *own.advances, *[_MEMORY] * (own.stores or own.preloads)}
        for resource in written:
            for earlier in readers.pop(resource, []):
                after[earlier][index] = 0
            if resource in writer:
                after[writer[resource]][index] = 0
        if own.loads and _MEMORY in writer:
            after[writer[_MEMORY]][index] = 0
        for register, stage in own.reads:
            if register in writer:
                source = demands[writer[register]]
                is_slow = source.gives_bypass and not own.takes_bypass
                after[writer[register]][index] = max(source.latency + 1 - stage + is_slow, 0)
        read = {*(register for register, _ in own.reads), *[_MEMORY] * own.loads}
        for resource in read - written:
            readers[resource].append(index)
        writer.update(dict.fromkeys(written, index))
    return after


def _list_schedule(demands: Sequence[Demands], after: list[dict[int, int]]) -> list[int]:
    """Takes the instruction that can start soonest, and of those the one with the longest chain of
    others behind it."""
    chains, waiting = [0.0] * len(demands), [0] * len(demands)
    for index in reversed(range(len(demands))):
        # Even with no delay, the next instruction takes a slot, which is half a cycle.
        lengths = (chains[later] + max(delay, 0.5) for later, delay in after[index].items())
        chains[index] = max(lengths, default=0)
        for later in after[index]:
            waiting[later] += 1
    pipeline, order = Pipeline(), []
    free = [index for index, count in enumerate(waiting) if not count]
    while free:
        free.sort(key=lambda index: (-chains[index], index))
        best = min(
            free[:_MOST_TRIED],
            key=lambda index: (pipeline.next_start(demands[index]), not demands[index].is_first),
        )
        pipeline.start(demands[best])
        order.append(best)
        free.remove(best)
        for later in after[best]:
            waiting[later] -= 1
            if not waiting[later]:
                free.append(later)
    return order
