"""One table of instruction timings for each core.

The estimate prices a routine's loops by it, and `bench` counts cycles by it. `docs/cycles.md` has
the sources. A figure that no source gives is marked as assumed.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class TimingGroup(Enum):
    """Instructions that share a timing."""

    ARITHMETIC = auto()
    # Those on bit fields, and on the bytes or halfwords of a register.
    PACKED = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    LOAD = auto()
    STORE = auto()
    # A load or a store of several registers.
    MULTIPLE = auto()
    BRANCH = auto()
    IF_THEN = auto()
    FLOAT = auto()
    FLOAT_MAC = auto()
    FLOAT_DIVIDE = auto()
    FLOAT_STORE = auto()
    # A VMOV between the core's registers and the FPU's.
    TRANSFER = auto()
    # The end of a loop that the core counts itself.
    LOOP_END = auto()
    VECTOR_ACCESS = auto()
    VECTOR_INTEGER = auto()
    # Vector multiplications, and all vector arithmetic on floats.
    VECTOR_MULTIPLY = auto()
    # The rest are parts of the groups above, which only a core with dual issue tells apart.
    # An ADD, a SUB or a MOV with no shift.
    ADDITION = auto()
    SHIFT = auto()
    # Arithmetic whose last operand is shifted on its way in.
    SHIFTED = auto()
    # Packed instructions that use the shifter, such as UBFX, PKHBT and SXTAB16.
    BIT_FIELD = auto()
    SATURATE = auto()
    # Of a byte or a halfword.
    NARROW_LOAD = auto()
    FLOAT_LOAD = auto()
    # A VMOV, a VNEG or a VABS that writes a register of the FPU.
    FLOAT_MOVE = auto()


_PATTERNS = {
    TimingGroup.MULTIPLE: r"v?(ldm|stm|push|pop)|(ldr|str)d",
    TimingGroup.LOAD: r"v?ld|tb[bh]",
    TimingGroup.FLOAT_STORE: r"vst",
    TimingGroup.STORE: r"st",
    TimingGroup.FLOAT: r"v(add|sub|n?mul|cvt)",
    TimingGroup.FLOAT_MAC: r"v(n?ml[as]|fn?m[as])",
    TimingGroup.FLOAT_DIVIDE: r"v(div|sqrt)",
    TimingGroup.BRANCH: r"(b|bl|bl?x|cbn?z|b(eq|ne|c[sc]|h[si]|l[oste]|mi|pl|g[et]))$",
    TimingGroup.LOOP_END: r"le(tp)?$",
    TimingGroup.IF_THEN: r"it[te]*$",
    TimingGroup.DIVIDE: r"[su]div",
    TimingGroup.MULTIPLY: r"mul|ml[as]|[su]m[lmua]",
    TimingGroup.PACKED: r"[su](xt|bfx|sat|q?add|q?sub)|pkh|bf[ic]|q|sel|rev|clz",
}


@cache
def group_of(mnemonic: str, is_vector: bool = False) -> TimingGroup:
    """A vector instruction is one with a Q register. It may share a scalar one's mnemonic."""
    if not is_vector:
        found = (group for group, pattern in _PATTERNS.items() if re.match(pattern, mnemonic))
        return next(found, TimingGroup.ARITHMETIC)
    if mnemonic.startswith(("vld", "vst")):
        return TimingGroup.VECTOR_ACCESS
    multiplies = re.search(r"mul|ml[as]|addl?v|\.f\d", mnemonic)
    return TimingGroup.VECTOR_MULTIPLY if multiplies else TimingGroup.VECTOR_INTEGER


class Timing(NamedTuple):
    # Until the next instruction may start. A half means that two can start in one cycle.
    cycles: float = 1
    # From its start, until an instruction that reads its result may start.
    latency: int = 1
    # The part of the core that it needs to itself, and for how many cycles.
    unit: str = ""
    holds: int = 1
    # With dual issue: whether it can only be the first of a cycle's two instructions.
    is_first: bool = False
    # With dual issue: in how many of a cycle's two slots it can use the early ALU, which gives
    # its result a cycle sooner if its operands are ready a cycle sooner.
    early_slots: int = 0


class DualIssue(NamedTuple):
    """The rules of a core that starts two instructions in a cycle, in their order."""

    # Each is two sets of groups, and none of the first starts together with one of the second.
    unpaired: tuple[tuple[set[TimingGroup], set[TimingGroup]], ...]
    # What a mispredicted branch adds, and what it adds if its flags were set 3 cycles before it.
    misprediction: int
    early_misprediction: int
    unaligned_load_delay: int


@dataclass(frozen=True, eq=False)
class Timings:
    # A group that is left out takes one cycle.
    groups: Mapping[TimingGroup, Timing]
    # A load or store of several registers moves this many in each cycle, after its own `cycles`.
    registers_per_cycle: int = 1
    # What a taken branch adds: to a label, to an address in a register, and to a loaded one.
    refills: tuple[int, int, int] = (1, 2, 3)
    # What one of the first two adds if it lands on an instruction that straddles two words.
    straddling_delay: int = 0
    # What a BL takes beyond a taken branch.
    call_delay: int = 0
    # What an access adds if the instruction before it computed its address.
    address_delay: int = 0
    # Whether a load or store takes one cycle straight after a load from the same memory, and
    # whether it does so after one from another memory too.
    pipelines_loads: bool = False
    pipelines_across_memories: bool = False
    # The cycles of compiled C, as a share of those that kernels state for it.
    c_factor: float = 1
    dual_issue: DualIssue | None = None
    # Whether the data cache is the core's own, so that the memories that have one share it.
    shares_data_cache: bool = False
    # Whether PLD fills a line of that cache while the core goes on.
    preloads: bool = False
    # Whether `bench` can count by this table.
    is_counted: bool = False

    def __getitem__(self, group: TimingGroup) -> Timing:
        return self.groups.get(group, Timing())


_M0_PLUS = Timings(
    {TimingGroup.LOAD: Timing(2), TimingGroup.STORE: Timing(2)},
    refills=(1, 1, 2),
    call_delay=1,
    is_counted=True,
)

_M4 = Timings(
    {
        TimingGroup.LOAD: Timing(2),
        # The least. A long quotient takes up to 10 more.
        TimingGroup.DIVIDE: Timing(2),
        TimingGroup.FLOAT: Timing(1, latency=2),
        TimingGroup.FLOAT_MAC: Timing(3),
        TimingGroup.FLOAT_DIVIDE: Timing(1, latency=14, unit="fpu", holds=14),
        TimingGroup.FLOAT_STORE: Timing(2),
        TimingGroup.TRANSFER: Timing(2),
    },
    straddling_delay=1,
    address_delay=1,
    pipelines_loads=True,
    is_counted=True,
)

_PACKING = {TimingGroup.PACKED, TimingGroup.BIT_FIELD, TimingGroup.SATURATE}
_SHIFTING = {TimingGroup.SHIFTED, TimingGroup.BIT_FIELD, TimingGroup.SATURATE}
_STORING = {TimingGroup.STORE, TimingGroup.FLOAT_STORE}
_FLOAT_ARITHMETIC = {TimingGroup.FLOAT, TimingGroup.FLOAT_MAC}
_FLOAT_MOVING = {
    TimingGroup.FLOAT_LOAD,
    TimingGroup.FLOAT_STORE,
    TimingGroup.FLOAT_MOVE,
    TimingGroup.TRANSFER,
}

# A latency is until plain arithmetic may start. `thumb/demands.py` says which operands are
# read sooner or later than that. An instruction of a whole cycle or more pairs with none.
_M7 = Timings(
    {
        TimingGroup.ARITHMETIC: Timing(0.5),
        TimingGroup.ADDITION: Timing(0.5, early_slots=1),
        TimingGroup.SHIFT: Timing(0.5, early_slots=2),
        TimingGroup.SHIFTED: Timing(0.5),
        TimingGroup.IF_THEN: Timing(0.5),
        TimingGroup.BRANCH: Timing(0.5),
        TimingGroup.PACKED: Timing(0.5, is_first=True),
        TimingGroup.BIT_FIELD: Timing(0.5, is_first=True),
        TimingGroup.SATURATE: Timing(0.5, latency=2, is_first=True),
        TimingGroup.MULTIPLY: Timing(0.5, latency=2),
        # Assumed: the same for any quotient.
        TimingGroup.DIVIDE: Timing(7, latency=7),
        TimingGroup.LOAD: Timing(0.5),
        TimingGroup.NARROW_LOAD: Timing(0.5, latency=2),
        TimingGroup.STORE: Timing(0.5),
        TimingGroup.MULTIPLE: Timing(0),
        TimingGroup.FLOAT_LOAD: Timing(0.5),
        TimingGroup.FLOAT_STORE: Timing(0.5),
        TimingGroup.FLOAT: Timing(0.5, latency=3),
        TimingGroup.FLOAT_MAC: Timing(0.5, latency=5),
        TimingGroup.FLOAT_DIVIDE: Timing(16, latency=16),
        TimingGroup.FLOAT_MOVE: Timing(0.5, latency=3),
        TimingGroup.TRANSFER: Timing(0.5),
    },
    registers_per_cycle=2,
    dual_issue=DualIssue(
        unpaired=(
            (_PACKING, _PACKING),
            (_SHIFTING, _SHIFTING),
            ({TimingGroup.MULTIPLY, *_STORING}, {TimingGroup.MULTIPLY, *_STORING}),
            (_FLOAT_ARITHMETIC, _FLOAT_ARITHMETIC),
            ({TimingGroup.FLOAT_MAC}, _FLOAT_MOVING),
            ({TimingGroup.BRANCH}, {TimingGroup.BRANCH}),
        ),
        misprediction=8,
        early_misprediction=6,
        unaligned_load_delay=3,
    ),
    shares_data_cache=True,
    # Assumed.
    preloads=True,
    # Assumed, from Dhrystone: Arm gives it 2.14 DMIPS for each MHz, and the Cortex-M4 1.25.
    c_factor=0.58,
    is_counted=True,
)

# A vector instruction has four beats, and a unit does two in a cycle. So it holds its unit for two
# cycles, and in the second an instruction on another unit may start. That some pairs of 16-bit
# instructions start together is left out.
_M55 = Timings(
    {
        TimingGroup.MULTIPLY: Timing(latency=2),
        TimingGroup.PACKED: Timing(latency=2),
        # Assumed: the middle of its range.
        TimingGroup.DIVIDE: Timing(7),
        TimingGroup.LOAD: Timing(latency=2, unit="memory"),
        TimingGroup.STORE: Timing(unit="memory"),
        TimingGroup.MULTIPLE: Timing(0, latency=2, unit="memory"),
        TimingGroup.FLOAT: Timing(latency=2, unit="multiply"),
        TimingGroup.FLOAT_MAC: Timing(latency=2, unit="multiply"),
        TimingGroup.FLOAT_DIVIDE: Timing(16),
        TimingGroup.LOOP_END: Timing(0),
        TimingGroup.VECTOR_ACCESS: Timing(unit="memory", holds=2),
        TimingGroup.VECTOR_INTEGER: Timing(unit="integer", holds=2),
        TimingGroup.VECTOR_MULTIPLY: Timing(latency=2, unit="multiply", holds=2),
    },
    registers_per_cycle=2,
    # Assumed, from the length of its pipeline.
    refills=(2, 3, 4),
)


def _application_core(c_factor: float) -> Timings:
    """It runs no assembly of ours, so only the speed of its C matters."""
    return replace(_M4, pipelines_across_memories=True, c_factor=c_factor, is_counted=False)


# One instruction starts in a cycle, and a load's or a product's result comes a cycle late.
_ESP32_S3 = Timings(
    {
        TimingGroup.LOAD: Timing(latency=2),
        TimingGroup.MULTIPLY: Timing(latency=2),
        TimingGroup.VECTOR_ACCESS: Timing(latency=2),
        TimingGroup.VECTOR_MULTIPLY: Timing(latency=2),
    },
    refills=(2, 2, 3),
)

TIMINGS = {
    "cortex-m0plus": _M0_PLUS,
    "cortex-m4": _M4,
    # Assumed.
    "cortex-m33": _M4,
    "cortex-m7": _M7,
    "cortex-m55": _M55,
    "esp32s3": _ESP32_S3,
    # Assumed: the timings of its successor.
    "esp32": _ESP32_S3,
    # Assumed, from how many instructions each can start in a cycle.
    "cortex-a53": _application_core(0.6),
    "cortex-a76": _application_core(0.25),
    "x86-64": _application_core(0.2),
}
# For a core that names no table. It is not known to lose by loading from two memories in turn.
ASSUMED_TIMINGS = replace(_M4, pipelines_across_memories=True, is_counted=False)
