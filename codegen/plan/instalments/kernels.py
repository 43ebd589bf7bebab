"""Passes over a kernel that is fast on a whole layer, but loses to another in short slices.

Winograd's kernel, for one, transforms a strip of input and its filters anew in every slice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.ir import Tensor
from codegen.kernels.choice import Candidate, Choice
from codegen.plan.build.operands import Site, make_call, operand_homes
from codegen.plan.instalments.cutting import ways_to_cut
from codegen.plan.instalments.pricing import Pricer
from codegen.plan.schedule import Buffer, Call
from codegen.plan.slices.tiling import BATCH, along
from codegen.support import limits
from codegen.target import MAIN_MEMORY
from codegen.target.options import Goal, Options


def suited_to_slices(choices: Sequence[Choice], options: Options, cycles: int) -> Iterator[Choice]:
    """For slices of at most `cycles`. Each kernel is judged by its best form."""
    pricer = Pricer(options.target)
    for choice in choices:
        firsts: dict[tuple[str, str], Candidate] = {}
        for step in choice.rivals(choice.candidates[0]):
            firsts.setdefault(_kernel(step), step)
        if len(firsts) == 1 or pricer.of([_whole_call(choice.candidates[0])]) <= cycles:
            yield choice
            continue
        costs = {kernel: _cost(step, pricer, cycles) for kernel, step in firsts.items()}
        best = min(costs, key=costs.__getitem__)
        dropped = {kernel for kernel, cost in costs.items() if cost[0] > costs[best][0]}
        if options.goal is not Goal.FLASH:
            dropped.update(list(costs)[: list(costs).index(best)])
        kept = (step for step in choice.candidates if _kernel(step) not in dropped)
        yield replace(choice, candidates=tuple(kept))


def _kernel(step: Candidate) -> tuple[str, str]:
    return step.backend, step.kernel.name


def _whole_call(step: Candidate) -> Call:
    """For one image, with its tensors in main memory."""
    tile = along(step.lowering.layout.whole, BATCH, range(1))
    site = Site(_in_main_memory, MAIN_MEMORY, MAIN_MEMORY, {})
    return make_call(step, tile, operand_homes(step, site, {}, [tile.channels]))


def _cost(step: Candidate, pricer: Pricer, cycles: int) -> tuple[int, int]:
    """Of the best way to cut the layer: the cycles too many in a slice, and those of all slices."""
    return min(
        (max(way.longest_cycles - cycles, 0), way.total_cycles)
        for way in ways_to_cut(_whole_call(step), pricer, limits.SLICES)
    )


def _in_main_memory(tensor: Tensor) -> tuple[Buffer, int]:
    return Buffer(tensor.name, tensor.nbytes, 1, MAIN_MEMORY), 0
