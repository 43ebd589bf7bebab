"""Finds cheap arithmetic that steps at the very sums where a channel's true output does.

An int8 output is a staircase over the sum, with at most 255 steps. Any scale that has its steps
in the same places gives the same bits, however the true one is rounded.
"""

from typing import NamedTuple

import numpy as np

from codegen.ir import Array
from codegen.ops.linear.convolution import FRACTION_BITS


class Stairs(NamedTuple):
    """Two lists of points, each as an array of levels and one of sums."""

    # The output is at least the level at the sum.
    reached: tuple[Array, Array]
    # It is still below the level.
    short: tuple[Array, Array]


class Fit(NamedTuple):
    """level = (round((sum + start) * slope / 2^bits) + offset) >> shift"""

    slope: int
    start: int
    offset: int


def fit(
    stairs: Stairs, slope: int, bits: int, shift: int, least_start: int, truncates: bool = False
) -> Fit | None:
    """The smallest `start` from `least_start` on, if the slope allows one.

    With `truncates`, the product is rounded down and not to the nearest.
    """
    reached, short = ((levels << (bits + shift)) - sums * slope for levels, sums in stairs)
    low, high = int(reached.max()), int(short.min()) - 1
    if low > high:
        return None
    # The line's intercept must lie from low to high. `offset` moves it in whole units only, and
    # `start` supplies the fraction.
    unit = 1 << bits
    missing = low - least_start * slope - (0 if truncates else unit // 2)
    extra = _first_multiple(slope % unit, unit, missing % unit, missing % unit + high - low)
    if extra is None:
        return None
    return Fit(slope, least_start + extra, -((extra * slope - missing) // unit))


def _first_multiple(factor: int, modulus: int, low: int, high: int) -> int | None:
    """The least n for which n * factor % modulus is from low to high, as in Euclid's algorithm."""
    if low == 0 or high >= modulus:
        return 0
    if factor == 0:
        return None
    if (count := -(-low // factor)) * factor <= high:
        return count
    wraps = _first_multiple(modulus % factor, factor, -high % factor, -low % factor)
    return None if wraps is None else -(-(low + wraps * modulus) // factor)


def rounded_twice(steps: Array, mantissa: int, shift: int) -> Array:
    """The least sums that TFLite Micro rescales to at least `steps`."""
    right, left = max(-shift, 0), max(shift, 0)
    high = (steps << right) - ((1 << right) >> 1) + (steps <= 0) * (right > 0)
    sums: Array = -(((1 << 30) - (high << 31)) // (mantissa << left))
    return sums


def rounded_in_double(steps: Array, multiplier: float) -> Array:
    """The same for round(sum * multiplier) in double precision, with ties away from zero."""
    sums = np.floor((steps - 0.5) / multiplier).astype(np.int64) - 1
    for _ in range(3):
        scaled = sums * multiplier
        sums += (scaled < steps - 0.5) | ((scaled == steps - 0.5) & (steps <= 0))
    return sums


def rounded_to_even(steps: Array, mantissa: int, shift: int, fraction: int) -> Array:
    """The same for ONNX's exact (sum + fraction / 2^FRACTION_BITS) * multiplier."""
    whole, rest = np.divmod((2 * steps - 1) << (30 - shift), mantissa)
    # A tie below an odd level goes down, so such a level needs a little more.
    missing = (rest << FRACTION_BITS) + (steps & 1) - fraction * mantissa
    sums: Array = whole - (-missing // (mantissa << FRACTION_BITS))
    return sums
