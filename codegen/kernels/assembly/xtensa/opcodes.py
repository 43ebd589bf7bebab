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


def _stride(unit: int, *bits: int) -> Field:
    return Field("", bits, unit, is_signed=True)


_A4, _A8, _A12 = (Field("a", tuple(range(low, low + 4))) for low in (4, 8, 12))
_STRIDE_BITS = (8, 9, 10, 11, 12, 13, 14)
# A result, two sources, and the vectors that start at bits 4 and 12.
_QZ, _QX, _QY, _Q4, _Q12 = _q(15, 20, 21), _q(8, 9, 10), _q(11, 12, 14), _q(4, 5, 6), _q(12, 13, 14)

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
    (_QZ, _A4, _stride(16, *_STRIDE_BITS, 22)): {
        "ee.vld.128.ip": 0x830004,
        "ee.vst.128.ip": 0x8A0004,
        "ee.ld.128.usar.ip": 0x810004,
    },
    (_QZ, _A4, _stride(8, *_STRIDE_BITS, 22)): {
        "ee.vld.l.64.ip": 0x890004,
        "ee.vld.h.64.ip": 0x880004,
        "ee.vst.l.64.ip": 0x840004,
        "ee.vst.h.64.ip": 0x8B0004,
    },
    (_A4, _stride(16, *_STRIDE_BITS, 22)): {
        "ee.st.qacc_l.l.128.ip": 0x0C0004,
        "ee.st.qacc_h.l.128.ip": 0x0D0004,
    },
    (_A4, _stride(4, *_STRIDE_BITS, 22)): {
        "ee.st.qacc_l.h.32.ip": 0x1D0004,
        "ee.st.qacc_h.h.32.ip": 0x120004,
    },
    (_QZ, _A4): {"ee.vldbc.8": 0xCD3B04, "ee.vldbc.16": 0xCD7304},
    (_QZ, _A4, Field("", (10, 11))): {"ee.movi.32.a": 0xCD7104, "ee.movi.32.q": 0xCD3204},
    (_QZ, _A4, Field("", (10,))): {"ee.srcmb.s16.qacc": 0xCD7204},
    (_Q12, _QZ): {
        "ee.vzip.8": 0xCC03D4,
        "ee.vzip.32": 0xCC03C4,
        "ee.vunzip.8": 0xCC03A4,
        "ee.vunzip.16": 0xCC0384,
    },
    (_Q4, _Q12, _QZ): {"ee.src.q": 0xCC0304},
    (_QZ, _q(4, 6, 7), _q(5, 10, 11)): {"ee.andq": 0xCD3004, "ee.xorq": 0xCD3104},
    (_QZ, _QX, _QY): {
        "ee.vadds.s16": 0x8E0064,
        "ee.vmin.s8": 0x8E2074,
        "ee.vmin.s16": 0x8E2054,
        "ee.vmax.s8": 0x8E2044,
        "ee.vmax.s16": 0x8E2024,
        "ee.vcmp.lt.s8": 0x8E2014,
        "ee.vcmp.gt.s16": 0x8E00C4,
        "ee.vcmp.gt.s32": 0x8E00D4,
    },
    (_QX, _QY): {
        "ee.vmulas.s8.accx": 0x1A00C4,
        "ee.vmulas.s8.qacc": 0x1A20C4,
        "ee.vmulas.s16.qacc": 0x1A2084,
    },
    (_QX, _QY, Field("", _QZ.bits)): {"ee.vsmulas.s16.qacc": 0x8E20C4},
    (_q(19, 24, 25), _A4, _stride(16, 8, 9, 10, 11, 26, 27), _q(14, 15, 0), _q(23, 12, 13)): {
        "ee.vmulas.s8.accx.ld.ip": 0xF002000E,
        "ee.vmulas.s8.qacc.ld.ip": 0xF003000E,
        "ee.vmulas.s16.qacc.ld.ip": 0xF001000E,
    },
}

OPCODES = {
    mnemonic: Opcode(word, fields)
    for fields, words in _FORMATS.items()
    for mnemonic, word in words.items()
}
