"""ADD and SUB of bytes as one affine map in 32 bits, checked against all 65,536 results."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op, Rounding
from codegen.kernels.nests.broadcast import BOTH_MOVE, SYMBOLS
from codegen.kernels.protocol import Rule
from codegen.ops.arithmetic.activation import Clamp, output_clamp
from codegen.ops.arithmetic.fixed_point import INT32_MAX, Multiplier, rescale, rescale_to_even
from codegen.ops.elementwise.binary import Term, scaling

# What is added to the two slopes, in the order of trying.
_NUDGES = sorted(product((0, 1, -1), repeat=2), key=lambda own: abs(own[0]) + abs(own[1]))


class AffineMap(NamedTuple):
    """result = clamp((a * slopes[0] + b * slopes[1] + intercept) >> bits)"""

    slopes: tuple[int, int]
    intercept: int
    bits: int


@lru_cache(maxsize=256)
def affine_of(
    output: tuple[DType, int, Clamp],
    symbol: str,
    terms: tuple[Term, Term],
    multiplier: Multiplier,
    rounding: Rounding,
) -> AffineMap | None:
    """The arguments are those of a `BinaryRun`."""
    (dtype, zero_point, clamp), sign = output, -1 if symbol == "-" else 1
    b = np.arange(dtype.limits[0], dtype.limits[1] + 1, dtype=np.int64)
    a, largest = b[:, None], int(np.abs(b).max())
    combined = terms[0].apply(a) + sign * terms[1].apply(b)
    levels = true_levels(combined, multiplier, rounding, zero_point, clamp)
    # Beyond an end of the clamp, the map is free to be any lower or any higher.
    reached, short = levels != clamp.low, levels != clamp.high
    if not reached.any() or not short.any():
        return None
    first, second = (real_slope(term, multiplier) for term in terms)
    middle = zero_point - first * terms[0].zero_point - sign * second * terms[1].zero_point
    reach = largest * (first + second) + abs(middle) + 2
    bits = int(np.log2(INT32_MAX / reach))
    for nudges in _NUDGES if bits > 0 else ():
        slopes = round(first * 2**bits) + nudges[0], sign * round(second * 2**bits) + nudges[1]
        rests = (levels << bits) - a * slopes[0] - b * slopes[1]
        intercept = int(rests[reached].max())
        fits = largest * (abs(slopes[0]) + abs(slopes[1])) + abs(intercept) <= INT32_MAX
        if fits and intercept < int(rests[short].min()) + (1 << bits):
            return AffineMap(slopes, intercept, bits)
    return None


def true_levels(
    combined: Array, multiplier: Multiplier, rounding: Rounding, zero_point: int, clamp: Clamp
) -> Array:
    """What the layer stores for these sums or products of its terms, as int64."""
    scaled = (rescale_to_even if rounding is Rounding.ONNX else rescale)(combined, *multiplier)
    return clamp.apply(scaled.astype(np.int64) + zero_point).astype(np.int64)


def real_slope(term: Term, multiplier: Multiplier) -> float:
    """How much the result would rise with one operand, if nothing were rounded."""
    factors = filter(None, (term.multiplier, multiplier))
    return term.gain * math.prod(own.mantissa * 2.0 ** (own.shift - 31) for own in factors)


def _is_affine(op: Op) -> bool:
    scales, symbol = scaling(op), SYMBOLS[op.kind]
    output = op.output.dtype, op.output.zero_point, output_clamp(op)
    return affine_of(output, symbol, scales.terms, scales.multiplier, op.rounding) is not None


RULES = (
    Rule("scales that are fixed when compiling", lambda op: op.specialises),
    BOTH_MOVE,
    Rule("results that one affine map gives exactly", _is_affine),
)
