"""ADD, SUB and MUL of int8 values, 8 at a time, by the arithmetic of an `Affine`."""

from codegen.ir import DType, Rounding
from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.operands import A, Q
from codegen.kernels.assembly.xtensa.pie import Pie
from codegen.kernels.isa.pie.affine import Affine, affine_of
from codegen.kernels.isa.pie.lines import LIMB
from codegen.kernels.isa.pie.packing import LANES
from codegen.kernels.isa.pie.routines.common import NEEDS
from codegen.kernels.isa.pie.routines.copying import move_bytes
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.elementwise.binary import Term
from codegen.target import Core

EACH_VECTOR = "Each 8 results."
_A, _B, _OUT, _COUNT, _SPARE, _TURNS = A[2:8]
_KNEE, _BEND, _NO_SHIFT, _LIMB, _LAST_SHIFT, _TO, _FROM, _RUNS = A[8:16]
_FIRST, _SECOND, _THIRD, _ZERO, _NUMBERS, _UNIT, _LOW, _HIGH = Q


def binary_run(
    core: Core,
    output: tuple[DType, int, Clamp],
    symbol: str,
    sides: tuple[tuple[DType, Term], tuple[DType, Term]],
    rest: int,
    multiplier: Multiplier,
    rounding: Rounding,
    alignments: tuple[int, ...],
    repeated: str = "",
    **_: object,
) -> Routine:
    """A `BinaryRun` in which both operands move."""
    asm, terms, (zero_point, clamp) = Pie(), (sides[0][1], sides[1][1]), output[1:]
    affine = affine_of(symbol, terms, multiplier, rounding, zero_point, clamp)
    assert affine and clamp.low is not None and clamp.high is not None
    if repeated:
        asm("mov", _RUNS, _SPARE)
    numbers = [*affine.limbs, *(-term.zero_point for term in terms if symbol == "*")]
    asm.role("the limbs of the slopes and the intercept, and any zero points", _NUMBERS)
    for word in range(len(numbers) // 2):
        asm.constant(_SPARE, numbers[2 * word] % 2**LIMB + (numbers[2 * word + 1] << LIMB))
        asm("ee.movi.32.q", _NUMBERS, _SPARE, word)
    slot = asm.reserve("value")["value"]
    for vector, value in ((_UNIT, affine.unit), (_LOW, clamp.low), (_HIGH, clamp.high)):
        asm.spread(vector, int(value), 2, slot, _SPARE)
    if affine.bend:
        # No vector is free for these two, so the loop loads them from the stack.
        for pointer, value in ((_KNEE, affine.knee), (_BEND, -affine.bend)):
            asm.constant(_SPARE, value)
            asm("addi", pointer, asm.push(value=_SPARE)["value"])
    for register, bits in ((_NO_SHIFT, 0), (_LIMB, LIMB), (_LAST_SHIFT, affine.bits - LIMB)):
        asm("movi", register, bits)
    with asm.counted_loop("Each run.", _RUNS, None if repeated else 1):
        asm("srli", _TURNS, _COUNT, 3)
        with asm.counted_loop(EACH_VECTOR, _TURNS, may_be_zero=True):
            _compute(asm, affine, symbol, [min(own, LANES) for own in alignments])
        if rest:
            _last_values(asm, affine, symbol)
        if repeated:
            pointer = _A if repeated == "a" else _B
            asm("sub", pointer, pointer, _COUNT)
    parameters = "const int8_t *a, const int8_t *b, int8_t *out, int count"
    parameters += ", int runs" * bool(repeated)
    return Routine(f"out = a {symbol} b, requantised.", parameters, asm.finish(), NEEDS)


def _last_values(asm: Pie, affine: Affine, symbol: str) -> None:
    """Leaves the three pointers past the run."""
    asm.comment("The last values pass through the stack, so that no access goes past their end.")
    asm.point_at_vectors(_FROM, asm.reserve_vectors(2))
    asm("extui", _TURNS, _COUNT, 0, 3)
    for pointer, offset in ((_A, 0), (_B, LANES)):
        asm.add_constant(_TO, _FROM, offset)
        move_bytes(asm, _TO, pointer, _TURNS, _SPARE)
    ends = asm.push(a=_A, b=_B)
    asm("mov", _A, _FROM)
    asm("addi", _B, _FROM, LANES)
    asm("mov", _TO, _OUT)
    asm("mov", _OUT, _FROM)
    _compute(asm, affine, symbol, [LANES] * 3)
    move_bytes(asm, _TO, _FROM, _TURNS, _SPARE)
    asm("mov", _OUT, _TO)
    asm.pop(ends)


def _compute(asm: Pie, affine: Affine, symbol: str, alignments: list[int]) -> None:
    u, v, spare = _FIRST, _SECOND, _THIRD

    def add_product(values: Register, number: int) -> None:
        asm("ee.vsmulas.s16.qacc", values, _NUMBERS, number)

    for vector, pointer, alignment in zip((u, v), (_A, _B), alignments, strict=False):
        asm.fetch([vector], pointer, LANES, alignment, spare)
        asm.move(pointer, LANES)
    asm("ee.zero.q", _ZERO)
    for vector in (u, v):
        asm("ee.vcmp.lt.s8", spare, vector, _ZERO)
        asm("ee.vzip.8", vector, spare)
    if symbol == "*":
        asm("ee.zero.qacc")
        asm("ee.vmulas.s16.qacc", u, v)
        add_product(u, 7)
        asm("ee.srcmb.s16.qacc", u, _NO_SHIFT, 0)
        asm("ee.zero.qacc")
        add_product(v, 6)
        asm("ee.srcmb.s16.qacc", v, _NO_SHIFT, 0)
    if affine.bend:
        asm("ee.vldbc.16", _ZERO, _KNEE)
        asm("ee.vadds.s16", spare, u, v)
        asm("ee.vcmp.gt.s16", spare, spare, _ZERO)
    asm("ee.zero.qacc")
    for place, shift in enumerate((_LIMB, _LAST_SHIFT)):
        if place and affine.bend:
            asm("ee.vldbc.16", _ZERO, _BEND)
        for index, values in enumerate((u, v, _UNIT)):
            add_product(values, 2 * index + place)
        if place and affine.bend:
            asm("ee.vmulas.s16.qacc", spare, _ZERO)
        asm("ee.srcmb.s16.qacc", u if place else _ZERO, shift, 0)
    asm("ee.vmax.s16", u, u, _LOW)
    asm("ee.vmin.s16", u, u, _HIGH)
    asm("ee.vunzip.8", u, v)
    asm.store(u, _OUT, LANES, alignments[2], _SPARE)
    asm.move(_OUT, LANES)
