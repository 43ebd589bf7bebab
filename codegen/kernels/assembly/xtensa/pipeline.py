"""The cycles of Xtensa instructions, by a core's table of timings.

Espressif's cores start one instruction in a cycle, and wait only for a result that is not ready.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from codegen.kernels.assembly.listing import Listing
from codegen.kernels.assembly.records import Argument, Instruction, Register
from codegen.kernels.assembly.xtensa.encoding import LOOP_END
from codegen.kernels.assembly.xtensa.operands import CountedLabel
from codegen.target.timings import TimingGroup, Timings

_PATTERNS = {
    TimingGroup.LOOP_END: LOOP_END,
    TimingGroup.BRANCH: r"b|j",
    TimingGroup.LOAD: r"l\d|ldinc",
    TimingGroup.MULTIPLY: r"mul",
    TimingGroup.VECTOR_ACCESS: r"ee\.v?ld",
    TimingGroup.VECTOR_MULTIPLY: r"ee\.vs?mulas",
}
_SUMS = Register("accumulator", 0)
_READS_SUMS = re.compile(r"rur\.acc|rsr\.acc|ee\.srcmb|ee\.st\.qacc")
# The first operand of these is one that they read.
_READS_FIRST = re.compile(
    r"s\d|ssr|b|loop|w[su]r|ee\.(vst|vzip|vunzip|movi\.32\.a)|(?!.*\.ld).*mula"
)


def iteration_cycles(loop: Sequence[Instruction], timings: Timings) -> float:
    """From memory with no wait states. Only the last instruction is a branch that is taken."""
    ready_at: dict[Register, float] = {}
    now = 0.0
    for instruction in loop:
        group, reads, writes = _decoded(instruction.mnemonic, instruction.operands)
        now = max([now, *(ready_at.get(register, 0) for register in reads)])
        ready_at.update(dict.fromkeys(writes, now + timings[group].latency))
        now += 0 if group is TimingGroup.LOOP_END else timings[group].cycles
    return now + (timings.refills[0] if group is TimingGroup.BRANCH else 0)


def loop_cycles(listing: Listing, remark: str, timings: Timings) -> float:
    """One iteration of the first loop with this remark, with all those of the loops directly
    inside it whose count is known."""
    loops = listing.loops
    outer = next(loop for loop in loops if loop.remark == remark)
    cycles, inside = iteration_cycles(outer.instructions, timings), set(map(id, outer.instructions))
    for _, instructions in loops[: loops.index(outer)]:
        top = instructions[-1].target
        if isinstance(top, CountedLabel) and id(instructions[-1]) in inside:
            cycles += (top.times - 1) * iteration_cycles(instructions, timings)
    return cycles


@lru_cache(maxsize=4096)
def _decoded(
    mnemonic: str, operands: tuple[Argument, ...]
) -> tuple[TimingGroup, list[Register], list[Register]]:
    """Its group, the registers that it reads, and those that it writes and that may be late."""
    groups = (group for group, pattern in _PATTERNS.items() if re.match(pattern, mnemonic))
    registers = [own for own in operands if isinstance(own, Register)]
    first = 0 if _READS_FIRST.match(mnemonic) else 1
    reads = registers[first:] + [_SUMS] * bool(_READS_SUMS.match(mnemonic))
    writes = registers[:first] + [_SUMS] * ("mula" in mnemonic)
    return next(groups, TimingGroup.ARITHMETIC), reads, writes
