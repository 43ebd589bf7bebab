"""ADD, SUB and MUL of int8 values as one affine map, which is checked against all 65,536 results.

    result = (u * slopes[0] + v * slopes[1] + intercept + bend * (u + v > knee)) >> bits

In a sum, `u` and `v` are the operands. In a product they are a * (b - b's zero point) and
-b * a's zero point, which each fit 16 bits, and add up to the product less a constant.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codegen.ir import Rounding
from codegen.kernels.isa.pie.lines import LIMB, fit_int16, limbs_of
from codegen.kernels.nests.affine import real_slope, true_levels
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.elementwise.binary import Term

# With more, an intercept would not fit two limbs and a `unit`.
_MOST_BITS = 36
# What is added to the two slopes, in the order of trying.
_NUDGES = ((0, 0), (1, 1), (-1, -1), (16, 16), (-16, -16), (16, -16), (-16, 16))


class Affine(NamedTuple):
    bits: int
    # Two limbs for each slope, and two of the intercept over `unit`.
    limbs: tuple[int, ...]
    unit: int
    # The bend's upper limb, or 0.
    bend: int
    knee: int


@lru_cache(maxsize=256)
def affine_of(
    symbol: str,
    terms: tuple[Term, Term],
    multiplier: Multiplier,
    rounding: Rounding,
    zero_point: int,
    clamp: Clamp,
) -> Affine | None:
    a, b = np.arange(-128, 128, dtype=np.int64)[:, None], np.arange(-128, 128, dtype=np.int64)
    first, second = terms[0].apply(a), terms[1].apply(b)
    reals = [real_slope(term, multiplier) for term in terms]
    u, v, knee = a, b, 0
    if symbol == "*":
        combined, knee = first * second, -terms[0].zero_point * terms[1].zero_point
        u, v = a * second, -b * terms[0].zero_point
    elif symbol == "-":
        combined, reals[1] = first - second, -reals[1]
    else:
        combined = first + second
    is_onnx = rounding is Rounding.ONNX
    levels = true_levels(combined, multiplier, rounding, zero_point, clamp)
    bits = min(31 - int(np.frexp(max(map(abs, reals)))[1]), _MOST_BITS)
    if bits < LIMB:
        return None
    # Ties that go away from zero matter only where the second rounding drops few bits.
    bends = symbol == "*" and not is_onnx and levels.min() < zero_point and multiplier.shift < 0
    bend = (1 << bits >> -multiplier.shift >> LIMB) if bends else 0
    heights = (levels << bits) - (bend << LIMB) * (u + v > knee)
    # Beyond an end of the clamp, the map is free to be any lower or any higher.
    reached, short = levels != clamp.low, levels != clamp.high
    if not reached.any() or not short.any():
        return None
    for nudges in _NUDGES:
        slopes = [round(real * 2**bits) + own for real, own in zip(reals, nudges, strict=True)]
        rests = heights - u * slopes[0] - v * slopes[1]
        least, end = int(rests[reached].max()), int(rests[short].min()) + (1 << bits)
        unit = 1 << max(abs(least).bit_length() - 30, 0)
        intercept = -(-least // unit)
        limbs = [limb for value in (*slopes, intercept) for limb in limbs_of(value, 2)]
        if intercept * unit < end and fit_int16([*limbs, unit, -bend]):
            return Affine(bits, tuple(limbs), unit, bend, knee)
    return None
