"""What a Thumb instruction needs of a core with dual issue, read from its text.

The tiles' instructions and those that `bench` disassembles both have a text, so the estimate, the
scheduler and the counter all go by this one reading.
"""

import math
import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from codegen.kernels.assembly.records import Instruction, Label
from codegen.kernels.assembly.thumb.encoding import LOAD_WORD
from codegen.kernels.assembly.thumb.operands import immediate
from codegen.target.timings import TimingGroup, Timings, group_of

# Registers are numbered: the core's, then the FPU's single ones, and then the flags.
STACK_POINTER, _FIRST_FLOAT, FLAGS = 13, 16, 48
# A float multiply-accumulate keeps the FPU's adder from VADD, VLDM and VSTM for 3 cycles. So it is
# taken to write one more register, which they read.
_FLOAT_ADDER, REGISTERS = 49, 50
_WAITS_FOR_ADDER = re.compile(r"v(add|sub|ldm|stm|push|pop)")
_ALIASES = {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "sp": STACK_POINTER, "lr": 14, "pc": 15}
_REGISTER = re.compile(rf"\b(?:([rsdq])(\d+)(?:-[rsdq](\d+))?|({'|'.join(_ALIASES)}))\b")
_OPERAND = re.compile(r"\[.*?\]!?|\{.*?\}|[^,\s][^,]*")
_SHIFTS = ("lsl", "lsr", "asr", "ror")

_ONLY_READS = re.compile(r"v?(st|push|cmp)|cmn|tst|teq|cbn?z|bl?x|pld|tb[bh]")
_WRITES_TWO = re.compile(r"ldrd|[su]m(ull|lal|lsl|aal)")
_ADDS_TO_RESULT = re.compile(r"[su]m(lal|lsl|aal)|v(n?ml[as]|fn?m[as])")
# With two operands, any other instruction reads the first as well.
_HAS_ONE_SOURCE = re.compile(r"mov(?!t)|mvn|neg|[su]xt|rev|rbit|clz|adr|ld|v")
_SETS_FLAGS = re.compile(
    r"cmp|cmn|tst|teq|(ad[dc]|sub|sbc|rsb|and|or[rn]|eor|bic|mov|mvn|neg|mul|ls[lr]|asr|ror)s$"
)
# The finer groups of those that `group_of` gives. The first that matches applies.
_FINER = {
    TimingGroup.NARROW_LOAD: r"ldrs?[bh]",
    TimingGroup.FLOAT_LOAD: r"vldr",
    TimingGroup.LOAD: r"pld",
    TimingGroup.FLOAT_MOVE: r"v(mov|neg|abs)",
    TimingGroup.FLOAT: r"v(cmp|sel|rint|m(ax|in)nm)",
    TimingGroup.SATURATE: r"[su]sat",
    TimingGroup.BIT_FIELD: r"[su](bfx|xta)|pkh|bf[ic]|rev|rbit",
    TimingGroup.SHIFT: "|".join(_SHIFTS),
    TimingGroup.ADDITION: r"add|sub|mov(?!t)",
}
_USES_SHIFTER = (TimingGroup.SHIFTED, TimingGroup.BIT_FIELD, TimingGroup.SATURATE)


class ReadStage(IntEnum):
    """When an operand is read. Each stage is a cycle after the one before."""

    # An address, or what goes through the shifter.
    EARLY = 0
    PLAIN = 1
    # The sum that an integer product is added to.
    LATE = 2
    # What is stored, or the sum that a product of floats is added to.
    LAST = 3


class Demands(NamedTuple):
    reads: tuple[tuple[int, ReadStage], ...]
    writes: frozenset[int]
    # The base of an address that moves on. Its new value is ready at once.
    advances: frozenset[int]
    # The bit of its timing group, and those of the groups that it does not pair with.
    group: int
    unpaired: int
    # The cycles that it has to itself, or 0 if it can share one.
    cycles: int
    # These three are as in `Timing`. The latency is that of the last register that it writes.
    latency: int
    is_first: bool
    early_slots: int
    loads: bool
    stores: bool
    # Whether its load only starts to fill a line of the cache.
    preloads: bool
    # A loaded word reaches the ALU a cycle sooner than it reaches the multiplier or the shifter.
    gives_bypass: bool
    takes_bypass: bool
    # Of a load at a fixed offset: its base register, and whether that offset is an odd word's.
    bank: tuple[int, int] | None


@lru_cache(maxsize=8192)
def demands_of(instruction: Instruction, timings: Timings) -> Demands:
    mnemonic = "ldr" if instruction.mnemonic == LOAD_WORD else instruction.mnemonic
    operands = (own for own in instruction.operands if not isinstance(own, Label))
    text = ", ".join(immediate(own) if isinstance(own, int) else str(own) for own in operands)
    return demands_of_text(mnemonic, text, timings)


def demands_of_text(mnemonic: str, text: str, timings: Timings) -> Demands:
    """`text` is the operands, in the GNU assembler's syntax."""
    assert timings.dual_issue
    name, operands = mnemonic.partition(".")[0], _OPERAND.findall(text)
    group = _finer_group(name, operands)
    timing = timings[group]
    address, advances, values = _split_address(name, operands)
    count = _result_count(name, values)
    results = [register for own in values[:count] for register in _registers(own)]
    sources = [register for own in values[count:] for register in _registers(own)]
    loads = bool(re.match(r"v?(ld|pop)|tb|pld", name))
    stores = bool(re.match(r"v?(st|push)", name))
    reads = [(register, ReadStage.EARLY) for register in address]
    if stores:
        reads += [(register, ReadStage.LAST) for register in sources]
    else:
        reads += _staged(name, group, len(values), results, sources)
    reads += [(_FLOAT_ADDER, ReadStage.LATE)] * bool(_WAITS_FOR_ADDER.match(name))
    unnamed = [FLAGS] * bool(_SETS_FLAGS.match(name))
    unnamed += [_FLOAT_ADDER] * (group is TimingGroup.FLOAT_MAC)
    cycles, latency = int(timing.cycles), timing.latency
    if group is TimingGroup.MULTIPLE:
        cycles += math.ceil(len(results or sources) / timings.registers_per_cycle)
        latency += cycles - 1
    rivals: set[TimingGroup] = set()
    for first, second in timings.dual_issue.unpaired:
        rivals.update(second if group in first else (), first if group in second else ())
    offset = re.fullmatch(r"[^[]*\[\w+(?:, #(-?\w+))?\]", text)
    return Demands(
        tuple(reads),
        frozenset(results + unnamed),
        frozenset(address[:1] if advances else ()),
        1 << group.value,
        sum(1 << rival.value for rival in rivals),
        cycles,
        latency,
        timing.is_first,
        timing.early_slots,
        loads,
        stores,
        preloads=name == "pld",
        gives_bypass=loads and name[0] != "v" and group is not TimingGroup.NARROW_LOAD,
        takes_bypass=group not in (TimingGroup.MULTIPLY, *_USES_SHIFTER),
        bank=(address[0], int(offset[1] or "0", 0) // 4 % 2) if offset and address else None,
    )


def _registers(operand: str) -> list[int]:
    """A D or a Q register counts as the S registers that it lies on."""
    found: list[int] = []
    for bank, first, last, alias in _REGISTER.findall(operand):
        if alias:
            found.append(_ALIASES[alias])
        else:
            start, words = 0 if bank == "r" else _FIRST_FLOAT, {"d": 2, "q": 4}.get(bank, 1)
            found += range(start + words * int(first), start + words * (int(last or first) + 1))
    return found


def _finer_group(name: str, operands: list[str]) -> TimingGroup:
    coarse = group_of(name)
    if name in ("vldr", "vstr") and operands[0].startswith("d"):
        return TimingGroup.MULTIPLE
    if name.startswith("vmov") and _registers(operands[0])[0] < _FIRST_FLOAT:
        return TimingGroup.TRANSFER
    if coarse is TimingGroup.ARITHMETIC and operands and operands[-1].startswith(_SHIFTS):
        return TimingGroup.SHIFTED
    return next((group for group, pattern in _FINER.items() if re.match(pattern, name)), coarse)


def _split_address(name: str, operands: list[str]) -> tuple[list[int], bool, list[str]]:
    """The registers of its address, whether the first of them moves on, and the other operands."""
    if re.match(r"v?(push|pop)", name):
        return [STACK_POINTER], True, operands
    if re.match(r"v?(ldm|stm)", name):
        return _registers(operands[0]), operands[0].endswith("!"), operands[1:]
    for index, operand in enumerate(operands):
        if operand.startswith("["):
            advances = operand.endswith("!") or index + 1 < len(operands)
            return _registers(operand), advances, operands[:index]
    return [], False, operands


def _result_count(name: str, values: list[str]) -> int:
    """How many of the first operands it writes."""
    if _ONLY_READS.match(name):
        return 0
    if name.startswith("vmov") and len(values) > 2:
        return 1 if values[0].startswith("d") else 2
    return 2 if _WRITES_TWO.match(name) else 1


def _staged(
    name: str, group: TimingGroup, operand_count: int, results: list[int], sources: list[int]
) -> list[tuple[int, ReadStage]]:
    """What an instruction other than a store reads besides an address, and when."""
    reads = [(register, ReadStage.PLAIN) for register in sources]
    if _ADDS_TO_RESULT.match(name):
        stage = ReadStage.LAST if group is TimingGroup.FLOAT_MAC else ReadStage.LATE
        reads += [(register, stage) for register in results]
    elif group is TimingGroup.MULTIPLY and len(sources) == 3:
        reads[-1] = sources[-1], ReadStage.LATE
    elif group in _USES_SHIFTER and sources:
        early = len(sources) if name == "pkhtb" else 1
        reads[-early:] = [(register, ReadStage.EARLY) for register in sources[-early:]]
    is_in_place = operand_count == 2 and not _HAS_ONE_SOURCE.match(name)
    # A MOVT pairs with the MOVW before it, so it waits for nothing.
    if (is_in_place and name != "movt") or name.startswith("bf"):
        reads += [(register, ReadStage.PLAIN) for register in results]
    if name.startswith(("adc", "sbc")):
        reads.append((FLAGS, ReadStage.PLAIN))
    return reads
