"""Thumb's registers, and the operands that are made of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from codegen.kernels.assembly.records import Operand, Register

R = tuple(Register("r", number) for number in range(13))
R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, R10, R11, R12 = R
SP, LR, PC = Register("r", 13, "sp"), Register("r", 14, "lr"), Register("r", 15, "pc")
# The same storage, as single floats, as pairs of them, and as Helium's vectors.
S = tuple(Register("s", number) for number in range(32))
D = tuple(Register("d", number) for number in range(16))
Q = tuple(Register("q", number) for number in range(8))

# What a function saves if it uses every core register.
ALL_SAVED = (*R[4:12], LR)


def words_of(register: Register) -> set[Register]:
    """The 32-bit registers that this one lies on."""
    size = {"d": 2, "q": 4}.get(register.bank)
    return set(S[size * register.number :][:size]) if size else {register}


def immediate(value: int) -> str:
    """Masks and other long constants read better in hexadecimal."""
    return f"#{value:#x}" if value > 0xFFFF else f"#{value}"


@dataclass(frozen=True)
class Address(Operand):
    base: Register
    offset: int | Register = 0
    # Whether `base` moves on by the offset, and if so whether before or after the access.
    moves: Literal["before", "after"] | None = None
    # Of an offset in a register: how far it is shifted left.
    shift: "Shift | None" = None

    @property
    def registers(self) -> tuple[Register, ...]:
        return (self.base, self.offset) if isinstance(self.offset, Register) else (self.base,)

    def __str__(self) -> str:
        offset = self.offset if isinstance(self.offset, Register) else f"#{self.offset}"
        if self.moves == "after":
            return f"[{self.base}], {offset}"
        if self.moves == "before":
            return f"[{self.base}, {offset}]!"
        parts = (self.base, self.offset and offset, self.shift)
        return f"[{', '.join(str(part) for part in parts if part)}]"


def at(base: Register, offset: int | Register = 0) -> Address:
    return Address(base, offset)


def pre_indexed(base: Register, stride: int) -> Address:
    return Address(base, stride, "before")


def post_indexed(base: Register, stride: int) -> Address:
    return Address(base, stride, "after")


@dataclass(frozen=True)
class Shift(Operand):
    """Shifts or rotates the operand before it. One of 0 bits is left out of the instruction."""

    kind: Literal["lsl", "lsr", "asr", "ror", "uxtw"]
    bits: int

    def __str__(self) -> str:
        return f"{self.kind} #{self.bits}"


def lsl(bits: int) -> Shift:
    return Shift("lsl", bits)


def asr(bits: int) -> Shift:
    return Shift("asr", bits)


def lsr(bits: int) -> Shift:
    return Shift("lsr", bits)


def ror(bits: int) -> Shift:
    return Shift("ror", bits)


@dataclass(frozen=True)
class Advancing(Operand):
    """The base of a load or store of several registers, which moves on past them."""

    base: Register

    @property
    def registers(self) -> tuple[Register, ...]:
        return (self.base,)

    def __str__(self) -> str:
        return f"{self.base}!"


@dataclass(frozen=True)
class Lane(Operand):
    vector: Register
    index: int

    @property
    def registers(self) -> tuple[Register, ...]:
        return (self.vector,)

    def __str__(self) -> str:
        return f"{self.vector}[{self.index}]"


@dataclass(frozen=True)
class RegisterList(Operand):
    members: tuple[Register, ...]

    @property
    def registers(self) -> tuple[Register, ...]:
        return self.members

    def __str__(self) -> str:
        def run_of(member: tuple[int, Register]) -> object:
            index, register = member
            return register.alias or register.number - index

        runs = ([str(own) for _, own in run] for _, run in groupby(enumerate(self.members), run_of))
        texts = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs)
        return f"{{{', '.join(texts)}}}"


def listed(registers: Iterable[Register]) -> RegisterList:
    members = tuple(registers)
    assert list(members) == sorted(set(members)), "a list is transferred in rising order"
    return RegisterList(members)
