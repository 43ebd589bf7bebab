"""Decodes a Thumb instruction for the counter, and prices it before its neighbours are known."""

import ctypes
import re
from enum import IntEnum
from functools import cache
from typing import Any

import capstone
from capstone import arm_const
from unicorn import arm_const as unicorn_registers

from codegen.kernels.assembly.thumb.demands import Demands, ReadStage, demands_of_text
from codegen.support.errors import InternalError
from codegen.target.timings import TimingGroup, Timings, group_of


class Kind(IntEnum):
    """`enum kind` of `counter.h`."""

    OTHER = 1
    ARITHMETIC = 2
    LOAD = 3
    STORE = 4
    IF_THEN = 5
    DIVIDE = 6
    FLOAT = 7
    FLOAT_DIVIDE = 8
    MARK = 9


_SMALL_DEMANDS = (
    *("cycles", "latency", "is_first", "early_slots"),
    *("loads", "stores", "preloads", "gives_bypass", "takes_bypass"),
)


class _Demands(ctypes.Structure):
    """`struct demands`."""

    _fields_ = (
        ("reads", ctypes.c_uint64 * len(ReadStage)),
        *((name, ctypes.c_uint64) for name in ("writes", "advances")),
        *((name, ctypes.c_uint32) for name in ("group", "unpaired")),
        *((name, ctypes.c_uint8) for name in _SMALL_DEMANDS),
    )


class PricedInstruction(ctypes.Structure):
    """`struct instruction`."""

    _fields_ = (
        ("demands", _Demands),
        *((name, ctypes.c_uint32) for name in ("history", "target")),
        *((name, ctypes.c_uint64) for name in ("reads", "writes", "address")),
        *(
            (name, ctypes.c_uint8)
            for name in ("kind", "size", "cycles", "pipelined", "refill", "straddling", "uses_fpu")
        ),
        *((name, ctypes.c_uint8) for name in ("holds", "count", "bytes", "shift")),
        *((name, ctypes.c_int32) for name in ("offset", "base", "index", "quotient")),
    )


# Groups for which the counter has a rule of its own.
_KINDS = {
    TimingGroup.ARITHMETIC: Kind.ARITHMETIC,
    TimingGroup.PACKED: Kind.ARITHMETIC,
    TimingGroup.MULTIPLY: Kind.ARITHMETIC,
    TimingGroup.LOAD: Kind.LOAD,
    TimingGroup.STORE: Kind.STORE,
    TimingGroup.IF_THEN: Kind.IF_THEN,
    TimingGroup.DIVIDE: Kind.DIVIDE,
    TimingGroup.FLOAT: Kind.FLOAT,
    TimingGroup.FLOAT_DIVIDE: Kind.FLOAT_DIVIDE,
}
_CORE = {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "sp": 13, "lr": 14, "pc": 15}
_PC = 1 << _CORE["pc"]


@cache
def _decoder() -> Any:
    mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, mode)
    decoder.detail = True
    return decoder


def _mask(numbers: list[int]) -> int:
    mask = 0
    for name in map(_decoder().reg_name, filter(None, numbers)):
        if name in _CORE:
            mask |= 1 << _CORE[name]
        elif match := re.fullmatch(r"([rsd])(\d+)", name):
            number = int(match[2])
            mask |= {"r": 1 << number, "s": 1 << 16 + number, "d": 3 << 16 + 2 * number}[match[1]]
    return mask


def _in_unicorn(register: int) -> int:
    """The counter works out the program counter's value itself."""
    mask = _mask([register]) & ~_PC
    return mask and getattr(unicorn_registers, f"UC_ARM_REG_R{mask.bit_length() - 1}")


def priced(code: bytes, timings: Timings) -> PricedInstruction:
    """The first instruction of `code`."""
    found = next(_decoder().disasm(code, 0, 1), None)
    if found is None:
        raise InternalError(f"the instruction {code.hex()} has no timing")
    name = found.insn_name()
    registers = [o.reg for o in found.operands if o.type == arm_const.ARM_OP_REG]
    places = [o for o in found.operands if o.type == arm_const.ARM_OP_MEM]
    reads, writes = map(_mask, found.regs_access())
    group = TimingGroup.TRANSFER if name == "vmov" and (reads | writes) & 0xFFFF else group_of(name)
    kind, timing = _KINDS.get(group, Kind.OTHER), timings[group]
    price = PricedInstruction(reads=reads, writes=writes, kind=kind, size=found.size)
    price.cycles, price.holds = int(timing.cycles), timing.holds
    price.uses_fpu = name[0] == "v"
    to_label, to_register, to_loaded = timings.refills
    if places or group is TimingGroup.MULTIPLE:
        _decode_access(price, name, registers, places)
        price.offset *= "], " not in found.op_str
        if group is TimingGroup.MULTIPLE or price.count > 1:
            price.kind = Kind.OTHER
            price.cycles = int(timings[TimingGroup.MULTIPLE].cycles) + price.count
        elif group is TimingGroup.STORE and price.index:
            # With a register as its offset, a store takes as long as a load.
            price.cycles = int(timings[TimingGroup.LOAD].cycles)
        if price.writes & _PC or name.startswith("tb"):
            price.kind, price.refill = Kind.OTHER, to_loaded
    elif group is TimingGroup.BRANCH or writes & _PC:
        is_direct = any(o.type == arm_const.ARM_OP_IMM for o in found.operands)
        price.kind, price.refill = Kind.OTHER, to_label if is_direct else to_register
        price.cycles += timings.call_delay * (name == "bl")
    elif group is TimingGroup.DIVIDE:
        price.quotient = _in_unicorn(registers[0])
    elif price.uses_fpu and kind is Kind.ARITHMETIC:
        price.kind = Kind.OTHER
    price.straddling = price.refill + timings.straddling_delay * (price.refill < to_loaded)
    price.pipelined = 1 if price.kind in (Kind.LOAD, Kind.STORE) else price.cycles
    if not timings.pipelines_loads:
        # The rules for each kind are those of a core that pipelines its loads.
        price.kind = Kind.OTHER
    if timings.dual_issue:
        # The mnemonic has the S of an instruction that sets the flags, and a branch's condition.
        mnemonic = name if group is TimingGroup.BRANCH else found.mnemonic
        price.demands = _packed(demands_of_text(mnemonic, found.op_str, timings))
    return price


def _packed(demands: Demands) -> _Demands:
    packed = _Demands(group=demands.group, unpaired=demands.unpaired)
    for register, stage in demands.reads:
        packed.reads[stage] |= 1 << register
    packed.writes = sum(1 << register for register in demands.writes)
    packed.advances = sum(1 << register for register in demands.advances)
    for name in _SMALL_DEMANDS:
        setattr(packed, name, getattr(demands, name))
    return packed


def _decode_access(
    price: PricedInstruction, name: str, registers: list[int], places: list[Any]
) -> None:
    """Fills in where a load or a store reads or writes, and how much."""
    if places:
        base, index = places[0].mem.base, places[0].mem.index
        price.offset, price.shift = places[0].mem.disp, places[0].shift.value
    else:
        base = arm_const.ARM_REG_SP if name.endswith(("push", "pop")) else registers.pop(0)
        index = 0
    price.address, price.base, price.index = _mask([base, index]), *map(_in_unicorn, (base, index))
    moved = _mask(registers)
    price.count, price.bytes = max(moved.bit_count(), 1), {"b": 1, "h": 2}.get(name[-1], 4)
    if name.endswith(("db", "push")):
        price.bytes, price.offset = 4, -4 * price.count
    price.writes = moved if re.match("v?(ld|pop|tb)", name) else 0
