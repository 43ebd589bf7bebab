"""ADD and SUB of bytes, by the two multiplications of an affine map."""

from codegen.ir import DType, Rounding
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, R, asr, at
from codegen.kernels.isa.arm_dsp.routines.common import needs
from codegen.kernels.isa.arm_dsp.routines.requantise import clamp_to
from codegen.kernels.nests.affine import affine_of
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.elementwise.binary import Term
from codegen.target import Core

_A, _B, _OUT, _COUNT = R[:4]
# Each pair of operands. The first of the two becomes the result.
_PAIRS = ((R[4], R[5]), (R[6], R[7]), (R[8], LR))
_SLOPES, _INTERCEPT = R[10:12], R[12]
_TURN = 8


def affine_run(
    core: Core,
    *,
    output: tuple[DType, int, Clamp],
    symbol: str,
    sides: tuple[tuple[DType, Term], tuple[DType, Term]],
    rest: int,
    multiplier: Multiplier,
    rounding: Rounding,
    **_: object,
) -> Routine:
    """A `BinaryRun` in which both operands move. They and `out` may lie at any address."""
    dtype, _zero_point, clamp = output
    fitted = affine_of(output, symbol, (sides[0][1], sides[1][1]), multiplier, rounding)
    load, saturate = ("ldrb", "usat") if dtype is DType.UINT8 else ("ldrsb", "ssat")
    assert fitted
    asm = Thumb(core, saves=(*R[4:9], *_SLOPES, LR))
    asm.role("the two slopes and the intercept", *_SLOPES, _INTERCEPT)
    for register, slope in zip(_SLOPES, fitted.slopes, strict=True):
        asm.constant(register, slope)
    asm.constant(_INTERCEPT, fitted.intercept)

    def compute(count: int) -> None:
        for first in range(0, count, len(_PAIRS)):
            pairs = list(zip(range(first, count), _PAIRS, strict=False))
            for index, (a, b) in pairs:
                asm(load, a, at(_A, index))
                asm(load, b, at(_B, index))
            for _, (a, _b) in pairs:
                asm("mla", a, a, _SLOPES[0], _INTERCEPT)
            for _, (a, b) in pairs:
                asm("mla", a, b, _SLOPES[1], a)
            for index, (a, _b) in pairs:
                asm(saturate, a, 8, a, asr(fitted.bits))
                for end, limit, beyond in zip(clamp, dtype.limits, ("lt", "gt"), strict=True):
                    if end is not None and end != limit:
                        clamp_to(asm, a, int(end), beyond)
                asm("strb", a, at(_OUT, index))
        for pointer in (_A, _B, _OUT):
            asm("adds", pointer, count)

    def each(count: int, remark: str) -> None:
        """While that many results are left. It leaves r3 too low by `count`."""
        done = asm.label()
        asm("subs", _COUNT, count)
        asm("blt", done)
        with asm.loop(remark, "bge", aligned=True):
            compute(count)
            asm("subs", _COUNT, count)
        asm.place(done)

    each(_TURN, f"Each {_TURN} results.")
    if rest:
        asm("adds", _COUNT, _TURN)
        each(1, "Each result that is left.")
    summary = f"`count` results of a {symbol} b, by a map that is exact for every pair of values."
    a, b, out = (pointer_to(dtype, name) for name in ("a", "b", "out"))
    parameters = f"const {a}, const {b}, {out}, int count"
    return Routine(summary, parameters, asm.finish(), needs())
