"""What a tile costs for each MAC and each output, worked out from its loops.

To build every candidate's own routine would slow compiling, so a tile is priced on a *specimen*:
the routine for a typical layer with the same types and the same stages in its epilogue.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from codegen.kernels.assembly.listing import ListedLoop, Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.operands import R1
from codegen.kernels.assembly.thumb.pipeline import iteration_cycles
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.epilogue import Bound, Epilogue, Rescale, Scale, Stage
from codegen.target import Core

# The multiply-accumulates in one instruction. Of a VMUL and its VADD, the VMUL counts.
_MACS = {
    r"sm(lad|uad)": 2,
    r"smla[bt]{2}|vm(ul|la)\.f32": 1,
    r"vmladava\.[su]8": 16,
    r"vmladava\.s16": 8,
    r"vfma\.f32": 4,
}
TYPICAL_SCALE = Scale(multiplier=0x5A827999, offset=128, shift=8)


class LoopCost(NamedTuple):
    """Of one iteration, in which any inner loop runs once."""

    cycles: float
    # More, if the weights lie in another memory than the inputs.
    from_flash: float
    macs: int


def loop_cost(loop: ListedLoop, core: Core, weights: Register = R1) -> LoopCost:
    """A tile's second argument is its weights, and so they are usually in r1."""
    names = [instruction.mnemonic for instruction in loop.instructions]
    macs = sum(
        count * names.count(name)
        for name in set(names)
        for pattern, count in _MACS.items()
        if re.fullmatch(pattern, name)
    )
    cycles = iteration_cycles(loop.instructions, core.table)
    if not core.pipelines_within_a_memory:
        return LoopCost(cycles, 0, macs)
    return LoopCost(cycles, iteration_cycles(loop.instructions, core.table, weights) - cycles, macs)


def innermost_cycles(routine: Routine, core: Core) -> float:
    """Of one iteration of the routine's first loop to end, which has no loop inside it."""
    return iteration_cycles(routine.listing.loops[0].instructions, core.table)


class Rates(NamedTuple):
    per_mac: float
    per_mac_from_flash: float
    # To start a sum from its bias, and to requantise and store it.
    per_output: float
    # For each iteration of the loop around those two, beyond theirs.
    per_outer: float
    code_bytes: int
    preloads: bool = False

    def applied(self, speed: Speed) -> Speed:
        """`speed` has only what the nest's C adds."""
        return replace(
            speed,
            per_mac=speed.per_mac + self.per_mac,
            per_mac_from_flash=self.per_mac_from_flash,
            per_output=speed.per_output + self.per_output,
            fetched_bytes=speed.fetched_bytes + self.code_bytes,
            preloads=self.preloads,
        )


def product_rates(routine: Routine, core: Core, outputs: int) -> Rates:
    """Of a tile whose inner loop adds up products, within a loop that makes `outputs` outputs."""
    inner, block, outer = routine.listing.loops
    sums, whole = loop_cost(inner, core), loop_cost(block, core)
    per_mac = sums.cycles / sums.macs
    # The outer loop's own instructions stand before and after the block's.
    first = next(i for i, own in enumerate(outer.instructions) if own is block.instructions[0])
    rest = outer.instructions[:first] + outer.instructions[first + len(block.instructions) :]
    return Rates(
        per_mac,
        sums.from_flash / sums.macs,
        (whole.cycles - per_mac * whole.macs) / outputs,
        iteration_cycles(rest, core.table),
        routine.listing.code_bytes,
        preloads=any(own.mnemonic == "pld" for own in inner.instructions),
    )


def unrolled_rates(routine: Routine, core: Core, outputs: int) -> Rates:
    """Of a tile whose innermost loop makes `outputs` whole outputs, with its sums unrolled."""
    inner, *others = (loop_cost(loop, core) for loop in routine.listing.loops[:2])
    per_outer = others[0].cycles - inner.cycles if others else 0
    per_output = (inner.cycles + inner.from_flash) / outputs
    return Rates(0, 0, per_output, per_outer, routine.listing.code_bytes)


def typical(epilogue: Epilogue) -> Epilogue:
    """The same stages with fixed numbers, so that layers can share a specimen."""

    def fixed(stage: Stage) -> Stage:
        if isinstance(stage, Bound):
            return Bound(None if stage.low is None else 1, None if stage.high is None else 6)
        if isinstance(stage, Rescale) and stage.shared:
            return replace(stage, shared=TYPICAL_SCALE)
        return stage

    return Epilogue(map(fixed, epilogue))
