"""The gates of a float LSTM, four units at a time."""

from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.floats import float_bits
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import R9, R10, R11, R12, D, Q, R, at, post_indexed
from codegen.kernels.isa.helium.routines import float_clamp
from codegen.kernels.isa.helium.routines.common import FLOAT_NEEDS
from codegen.target import Core

_DIRECT, _FED_BACK, _CELL, _HIDDEN = R[:4]
_COEFFICIENTS, _ONE, _MINUS_LOG2_E, _GUESS_OFFSET, _SPARE = R[4:9], R9, R10, R11, R12
_INPUT, _FORGET, _CANDIDATE, _OUTPUT = _GATES = Q[:4]

# The coefficients of x to x^5 in a polynomial for 2^x - 1, between -1/2 and 1/2.
_POLYNOMIAL = (0.6931471, 0.24022353, 0.05550524, 0.009666215, 0.0013324015)
# Between 1 and 2, the line 24/17 - 8/17 d is within 1/17 of 1/d. Each iteration of Newton's method
# squares that error.
_GUESS_SLOPE, _NEWTON_ITERATIONS = -8 / 17, 3
_CONSTANTS = {
    **dict(zip(_COEFFICIENTS, _POLYNOMIAL, strict=True)),
    _ONE: 1.0,
    _MINUS_LOG2_E: -1.442695,
    _GUESS_OFFSET: 24 / 17,
}


def float_gates(core: Core, *, units: int, limits: tuple[float, float] | None) -> Routine:
    """gates(direct, fed_back, cell, hidden) makes one time step's state from its sums.

    `direct` and `fed_back` have four units' sums for each gate in turn, and then the next four's.
    Any `limits` clip the cell.
    Floats need only their own alignment, and nothing past the last unit is touched.
    """
    asm = Mve(core)
    asm.role("the input, forget, candidate and output gates", *_GATES)
    asm.role("a polynomial for 2^x - 1", *_COEFFICIENTS)
    asm.role("1, -log2(e), and part of a guess at a reciprocal", _ONE, _MINUS_LOG2_E, _GUESS_OFFSET)
    with asm.saving_floats(D[8:]):
        for register, value in _CONSTANTS.items():
            asm.constant(register, float_bits(value))
        asm.constant(_SPARE, units)
        with asm.lane_loop("Each 4 units.", _SPARE, 32):
            for gate in _GATES:
                _open_gate(asm, gate)
            asm.comment("What the cell takes in, and what it keeps.")
            cell = _update_cell(asm, limits)
            asm.comment("What it gives out.")
            _apply_curve(asm, cell, is_tanh=True)
            asm("vmul.f32", cell, cell, _OUTPUT)
            asm("vstrw.32", cell, post_indexed(_HIDDEN, VECTOR_BYTES))
    return Routine(
        f"One time step of {units} units, 4 at a time, from the two sums of each gate.",
        "const float *direct, const float *fed_back, float *cell, float *hidden",
        asm.finish(),
        FLOAT_NEEDS,
    )


def _open_gate(asm: Mve, gate: Register) -> None:
    asm("vldrw.32", gate, post_indexed(_DIRECT, VECTOR_BYTES))
    asm("vldrw.32", Q[4], post_indexed(_FED_BACK, VECTOR_BYTES))
    asm("vadd.f32", gate, gate, Q[4])
    _apply_curve(asm, gate, is_tanh=gate == _CANDIDATE)


def _update_cell(asm: Mve, limits: tuple[float, float] | None) -> Register:
    """Returns the vector that has the new cell."""
    cell, other = _INPUT, Q[4]
    asm("vmul.f32", cell, _INPUT, _CANDIDATE)
    asm("vldrw.32", other, at(_CELL))
    asm("vfma.f32", cell, _FORGET, other)
    if limits:
        asm.fill(other, float_bits(limits[0]), _SPARE)
        float_clamp.raise_to(asm, cell, other)
        asm.fill(other, float_bits(limits[1]), _SPARE)
        float_clamp.lower_to(asm, cell, other)
    asm("vstrw.32", cell, post_indexed(_CELL, VECTOR_BYTES))
    return cell


def _apply_curve(asm: Mve, x: Register, is_tanh: bool) -> None:
    """Replaces x by its logistic or its tanh. It uses q4 to q7.

    Both come from a power p that cannot overflow. With p = e^-|x|, the logistic is 1 / (p + 1), or
    for negative x, p times that. With p = e^-2|x|, tanh(-|x|) is (p - 1) / (p + 1).
    """
    result, scale, rest, numerator = Q[4:]
    _split_power(asm, x, is_tanh, scale, rest, spare=result)
    if is_tanh:
        asm("vsub.f32", numerator, scale, _ONE)
    else:
        asm("vmov", numerator, scale)
    asm("vfma.f32", numerator, rest, scale)
    denominator = rest
    asm("vadd.f32", denominator, numerator, _ONE)
    if is_tanh:
        asm("vadd.f32", denominator, denominator, _ONE)
    _reciprocal(asm, result, denominator, spare=scale)
    if is_tanh:
        asm("vmul.f32", result, result, numerator)
        with asm.where("f32", x, "gt", "zr"):
            asm("vneg.f32", result, result)
    else:
        with asm.where("f32", x, "lt", "zr"):
            asm("vmul.f32", result, result, numerator)
    # A NaN does not equal itself, and so it stays.
    with asm.where("f32", x, "eq", x):
        asm("vmov", x, result)


def _split_power(
    asm: Mve, x: Register, doubles: bool, scale: Register, rest: Register, spare: Register
) -> None:
    """Finds e^-|x|, or with `doubles` e^-2|x|, as scale * (1 + rest). `scale` is a power of 2."""
    exponent = spare
    asm("vabs.f32", exponent, x)
    if doubles:
        asm("vadd.f32", exponent, exponent, exponent)
    asm("vmul.f32", exponent, exponent, _MINUS_LOG2_E)
    asm.fill(scale, float_bits(-127), _SPARE)
    asm("vmaxnm.f32", exponent, exponent, scale)
    # The exponent's whole part is added to the exponent field of 1.0. At -127, that gives 0.
    asm("vrintn.f32", scale, exponent)
    asm("vsub.f32", exponent, exponent, scale)
    asm("vcvt.s32.f32", scale, scale)
    asm("vshl.i32", scale, scale, 23)
    asm("vadd.i32", scale, scale, _ONE)
    # Its fraction goes through the polynomial, by Horner's rule.
    asm("vdup.32", rest, _COEFFICIENTS[-1])
    for coefficient in reversed(_COEFFICIENTS[:-1]):
        asm("vfmas.f32", rest, exponent, coefficient)
    asm("vmul.f32", rest, rest, exponent)


def _reciprocal(asm: Mve, result: Register, denominator: Register, spare: Register) -> None:
    """Of values from 1 to 2, by Newton's method, since Helium cannot divide."""
    asm.fill(result, float_bits(_GUESS_SLOPE), _SPARE)
    asm("vfmas.f32", result, denominator, _GUESS_OFFSET)
    with asm.repeated(_NEWTON_ITERATIONS):
        asm("vdup.32", spare, _ONE)
        asm("vfms.f32", spare, denominator, result)
        asm("vfma.f32", result, result, spare)
