"""The instructions that are printed as bytes, because only Espressif's assemblers know them all.

Each has a word in which every operand is 0, and a field for each operand in the order of
Espressif's syntax. The word is stored with its lowest byte first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.kernels.assembly.records import Argument, Register


class Field(NamedTuple):
    # The bank of its register, or "" for a number.
    bank: str
    # Where the bits of its value go in the word, from the lowest.
    bits: tuple[int, ...]
    # It holds (operand - first) / unit.
    unit: int = 1
    first: int = 0
    is_signed: bool = False

    def holds(self, number: int) -> bool:
        value, rest = divmod(number - self.first, self.unit)
        least = -(1 << len(self.bits) - 1) if self.is_signed else 0
        return not rest and 0 <= value - least < 1 << len(self.bits)

    def placed(self, operand: Argument) -> int:
        bank, number = (
            (operand.bank, operand.number) if isinstance(operand, Register) else ("", operand)
        )
        assert bank == self.bank and isinstance(number, int) and self.holds(number), operand
        value = (number - self.first) // self.unit
        return sum((value >> index & 1) << bit for index, bit in enumerate(self.bits))


class Opcode(NamedTuple):
    word: int
    fields: tuple[Field, ...]

    @property
    def size(self) -> int:
        """The lowest four bits of an instruction give its length."""
        return 4 if self.word & 15 >= 14 else 3

    def encoded(self, operands: Sequence[Argument]) -> bytes:
        pairs = zip(self.fields, operands, strict=True)
        return (self.word | sum(f.placed(own) for f, own in pairs)).to_bytes(self.size, "little")


def _q(*bits: int) -> Field:
    return Field("q", bits)


def _step(unit: int, *bits: int) -> Field:
    return Field("", bits, unit, is_signed=True)


_A4, _A8, _A12 = (Field("a", tuple(range(low, low + 4))) for low in (4, 8, 12))
_STEP_BITS = (8, 9, 10, 11, 12, 13, 14)
# In instructions of 3 bytes: the result, and the two sources.
_QZ, _QX, _QY, _Q4, _Q12 = _q(15, 20, 21), _q(8, 9, 10), _q(11, 12, 14), _q(4, 5, 6), _q(12, 13, 14)
# In those of 4 bytes: the vector that is loaded or stored, the result, and the two sources.
_LOADED, _STORED, _RESULT = _q(19, 24, 25), _q(20, 21, 22), _q(16, 17, 18)
_SOURCES = (_q(14, 15, 0), _q(23, 12, 13))
_FUSED_STEP = _step(16, 8, 9, 10, 11, 26, 27)

# Instructions that have the same fields, and the word of each.
_FORMATS: dict[tuple[Field, ...], dict[str, int]] = {
    (Field("m", (12, 13)), _A8): {"ldinc": 0x800004},
    (Field("m", (14,)), Field("m", (6,), first=2)): {
        f"mula.dd.{halves}": 0x280004 | index << 16
        for index, halves in enumerate(("ll", "hl", "lh", "hh"))
    },
    (Field("m", (12, 13)), _A8, Field("m", (14,)), Field("m", (6,), first=2)): {
        f"mula.dd.{halves}.ldinc": 0x080004 | index << 16
        for index, halves in enumerate(("ll", "hl", "lh", "hh"))
    },
    (_A4,): {"wsr.acclo": 0x131000, "rsr.acclo": 0x031000, "wur.sar_byte": 0xF30D00},
    (): {"ee.zero.accx": 0x250804, "ee.zero.qacc": 0x250844},
    (_A12,): {"rur.accx_0": 0xE30000},
    (_QZ,): {"ee.zero.q": 0xCD7FA4},
    (_QZ, _A4, _step(16, *_STEP_BITS, 22)): {
        "ee.vld.128.ip": 0x830004,
        "ee.vst.128.ip": 0x8A0004,
        "ee.ld.128.usar.ip": 0x810004,
    },
}

OPCODES = {
    mnemonic: Opcode(word, fields)
    for fields, words in _FORMATS.items()
    for mnemonic, word in words.items()
}
