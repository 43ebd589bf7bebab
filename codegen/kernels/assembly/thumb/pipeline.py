"""The cycles of a loop of Thumb instructions, by a core's table of timings."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from codegen.kernels.assembly.records import Argument, Instruction, Operand, Register
from codegen.kernels.assembly.thumb.demands import demands_of
from codegen.kernels.assembly.thumb.dual_issue import paired_cycles
from codegen.kernels.assembly.thumb.encoding import LOAD_WORD
from codegen.kernels.assembly.thumb.operands import Address, Advancing, RegisterList, words_of
from codegen.target.timings import Timing, TimingGroup, Timings, group_of

# These write no register that they name.
_ONLY_READS = re.compile(r"v?(st|push|cmp)|cmn|tst|cbn?z|vpt")
# These write their first two operands.
_WRITES_TWO = re.compile(r"ldrd|[su]m(ull|lal)|vmlaldav")
_ACCESSES = (TimingGroup.LOAD, TimingGroup.STORE)


class _Decoded(NamedTuple):
    group: TimingGroup
    timing: Timing
    reads: set[Register]
    writes: set[Register]
    # The registers of its address, the base first.
    address: tuple[Register, ...]


def iteration_cycles(
    loop: Sequence[Instruction], timings: Timings, in_flash: Register | None = None
) -> float:
    """Once the loop is under way, from memory with no wait states. Its last instruction is a taken
    branch, and no other branch is taken. `in_flash` points into another memory than the rest."""
    if timings.dual_issue:
        return paired_cycles([demands_of(own, timings) for own in loop])
    decoded = [_decoded(timings, own.mnemonic, own.operands) for own in loop]
    refill = timings.refills[0] if decoded[-1].group is TimingGroup.BRANCH else 0
    free_at: dict[Register | str, float] = defaultdict(float)
    now, ends = 0.0, []
    # The first iteration only fills the pipeline.
    for _ in range(2):
        for last, own in zip((decoded[-1], *decoded), decoded, strict=False):
            timing = own.timing
            now = max(now, free_at[timing.unit], *map(free_at.__getitem__, own.reads))
            if timing.unit:
                free_at[timing.unit] = now + timing.holds
            for register in own.writes:
                free_at[register] = now + timing.latency
            now += _cycles_after(last, own, timings, in_flash)
        now += refill
        ends.append(now)
    return ends[1] - ends[0]


def _cycles_after(
    last: _Decoded, own: _Decoded, timings: Timings, in_flash: Register | None
) -> float:
    cycles = own.timing.cycles
    if not last.writes.isdisjoint(own.address):
        return cycles + (0 if last.address else timings.address_delay)
    if timings.pipelines_loads and own.group in _ACCESSES:
        is_same_memory = (in_flash in last.address) == (in_flash in own.address)
        if last.group is TimingGroup.LOAD and (is_same_memory or timings.pipelines_across_memories):
            return 1
        if last.group is TimingGroup.STORE and own.group is TimingGroup.LOAD:
            return cycles + 1
    return cycles


@lru_cache(maxsize=4096)
def _decoded(timings: Timings, mnemonic: str, operands: tuple[Argument, ...]) -> _Decoded:
    name = "ldr" if mnemonic == LOAD_WORD else mnemonic
    plain = [own for own in operands if isinstance(own, Register)]
    listed = [r for own in operands if isinstance(own, RegisterList) for r in own.members]
    address = tuple(
        r for own in operands if isinstance(own, Address | Advancing) for r in own.registers
    )
    banks = {r.bank for own in operands if isinstance(own, Operand) for r in own.registers}
    group = group_of(name, any(register.bank == "q" for register in plain))
    if name.startswith("vmov") and {"r"} < banks:
        group = TimingGroup.TRANSFER
    timing = timings[group]
    if group is TimingGroup.MULTIPLE:
        words = sum(len(words_of(register)) for register in listed or plain)
        cycles = timing.cycles + math.ceil(words / timings.registers_per_cycle)
        timing = timing._replace(cycles=cycles)
    elif group is TimingGroup.VECTOR_ACCESS and any(own.bank == "q" for own in address):
        # Assumed: a gather or a scatter moves one lane in a cycle, as its lanes may share a bank.
        timing = timing._replace(holds=128 // int(re.sub(r".*\D", "", name)))
    count = 0 if _ONLY_READS.match(name) else 2 if _WRITES_TWO.match(name) else 1
    writes = (listed or plain[:count]) if count else []
    # A sum that is added to in place is passed on with no delay.
    reads = set(plain[count:]) - set(writes if group is TimingGroup.MULTIPLY else ())
    return _Decoded(group, timing, reads | set(address), set(writes), address)
