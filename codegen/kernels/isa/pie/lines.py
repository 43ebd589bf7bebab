"""Requantisation as straight lines, which the vector unit can work out exactly.

It multiplies only 16 bits by 16, so a line's numbers are stored as *limbs*: signed digits in base
2^16. Place n of the long multiplication adds the products that are worth 2^(16 n), and then shifts
the sums down by a limb. A line is used only if it steps at the very sums where the true output
does, which is checked here for every step of every int8 channel. TFLite's 16x8 requantisation is a
line by definition, and needs no such check.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import cycle
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.requantise.sums import Sums, sums_of
from codegen.kernels.requantise.thresholds import Stairs
from codegen.ops.arithmetic.activation import integer_bounds
from codegen.ops.arithmetic.fixed_point import INT32_MAX, short_mantissa
from codegen.ops.linear.convolution import OPERATORS

LIMB = 16
# Flipping this bit makes the low half of a word signed, and takes 2^15 off it. The same vector is
# what each limb of an intercept is multiplied by.
SIGN = -(2**15)
# An int16 is multiplied as two signed bytes, which takes this off the low one.
LOW_BYTE_OFFSET = 128
# Beyond this, the differences that `_line` works out could overflow.
_MOST_BITS = 58


class LineShape(NamedTuple):
    """What the code depends on."""

    # Of each slope. There is one more place than this.
    limbs: int
    # Of the last place.
    shift: int
    # The places at which some channel's intercept has a limb.
    intercepts: tuple[int, ...]
    # Whether the line is higher for sums from 0 on, as ties that go away from zero make it.
    bends: bool


class Lines(NamedTuple):
    shape: LineShape
    # [channel], as int32: the bend applies to words greater than this.
    knees: Array
    # [channel, limb], as int16, in the order in which the places take them.
    limbs: Array


class Placing(NamedTuple):
    """How a sum of products `h`, with no bias, lies in its word: as (h + offset) * unit."""

    offset: int = 0
    unit: int = 1


def limbs_of(value: int, count: int) -> list[int]:
    """From the lowest. The last has all that is left, and so may not fit 16 bits."""
    limbs = []
    for _ in range(count - 1):
        limbs.append((value - SIGN) % 2**LIMB + SIGN)
        value = (value - limbs[-1]) >> LIMB
    return [*limbs, value]


def fit_int16(values: list[int]) -> bool:
    return min(values) >= SIGN and max(values) < -SIGN


@lru_cache(maxsize=4)
def lines_of(op: Op, placings: tuple[Placing, ...], pixels: int) -> Lines | None:
    """The cheapest that are exact, if any are, for each channel of so many pixels side by side.

    The channels take the placings in turn, but those of an int16 layer each have a plain word.
    """
    sums = sums_of(op)
    if not op.specialises or sums.extent.max() > INT32_MAX:
        return None
    if op.output.dtype.size > 1:
        largest = (LOW_BYTE_OFFSET - SIGN) * np.abs(sums.filters).sum(axis=1).max()
        rounds_once = OPERATORS[op.kind].is_wide(op) and not sums.is_onnx and sums.reals is None
        if not rounds_once or largest > INT32_MAX:
            return None
        placings = (Placing(),)
    stairs = cache(sums.stairs)
    # A sum that lies high in its word leaves too few bits for a slope of two limbs.
    # Each try is the limbs of a slope, and the lowest place of an intercept.
    tries = [(2, 0)] * (placings == (Placing(),)) + [(3, 1), (3, 0)]
    lanes = list(zip([*range(len(sums.bias))] * pixels, cycle(placings)))
    return next(filter(None, (_fitted(sums, stairs, lanes, *own) for own in tries)), None)


def _fitted(
    sums: Sums,
    stairs: Callable[[int], Stairs],
    lanes: list[tuple[int, Placing]],
    limbs: int,
    low: int,
) -> Lines | None:
    """For each lane's channel and placing, with intercepts that have no limb below place `low`."""
    is_wide = sums.op.output.dtype.size > 1
    rises = sums.mantissas > 0 if is_wide else [first < last for first, last in sums.ends]
    bits = min(LIMB * limbs - 1 - max(sums.shifts[rises].tolist(), default=-1), _MOST_BITS)
    if bits < LIMB * limbs:
        return None
    shows_negatives = integer_bounds(sums.op)[0] < sums.op.output.zero_point
    may_bend = shows_negatives and not sums.is_onnx and sums.reals is None
    grain, top = -SIGN << LIMB * low, LIMB * (limbs - 1)
    rows, knees = [], []
    for c, (offset, unit) in lanes:
        first, last = sums.ends[c]
        offset -= int(sums.bias[c])
        slope, intercept, bend = 0, first << bits, 0
        if is_wide:
            if not (found := _wide_line(sums, c, bits, grain)):
                return None
            slope, intercept = found
        elif first < last:
            power = bits + int(sums.shifts[c])
            bend = 1 << power if may_bend and power >= top else 0
            slope = (int(sums.mantissas[c]) << bits >> 31 - int(sums.shifts[c])) // unit
            if last == first + 1:
                # One step needs no particular slope, and a steep one is the easiest to place.
                steep = (1 << bits) // int(sums.most[c] - sums.least[c] + 1)
                slope, bend = max(slope, min(steep, 1 << top + LIMB - 2) // unit), 0
            if not (found := _line(stairs(c), offset, unit, bits, slope, bend, grain)):
                return None
            slope, intercept = found
        slopes, intercepts = limbs_of(slope, limbs), limbs_of(intercept // SIGN, limbs + 1)
        rows.append([*slopes, *intercepts, -bend >> top])
        knees.append(min(max(offset * unit - 1, ~INT32_MAX), INT32_MAX))
        if not fit_int16(rows[-1]):
            return None
    table = np.array(rows, np.int16)
    places = tuple(place for place in range(limbs + 1) if table[:, limbs + place].any())
    shape = LineShape(limbs, bits - LIMB * limbs, places, bool(table[:, -1].any()))
    # At each place, the code takes a limb of the slope, one of the intercept, and then the bend.
    order: list[int] = []
    for place in range(limbs + 1):
        order += [place] * (place < limbs) + [limbs + place] * (place in places)
        order += [-1] * (shape.bends and place == limbs - 1)
    return Lines(shape, np.array(knees, np.int32), table[:, order])


def _wide_line(sums: Sums, c: int, bits: int, grain: int) -> tuple[int, int] | None:
    """The slope and intercept of `rescale_wide` for a channel, if `bits` and `grain` allow."""
    if (raising := bits + int(sums.shifts[c]) - (LIMB - 1)) < 0:
        return None
    slope = int(short_mantissa(sums.mantissas[c])) << raising
    missing = int(sums.bias[c]) + LOW_BYTE_OFFSET * int(sums.filters[c].sum()) - SIGN
    intercept = missing * slope + (2 * sums.op.output.zero_point + 1 << bits - 1)
    return None if intercept % grain else (slope, intercept)


def _line(
    stairs: Stairs, offset: int, unit: int, bits: int, slope: int, bend: int, grain: int
) -> tuple[int, int] | None:
    """A slope near the one given, and an intercept that is a multiple of `grain`, for which

    level = (((sum + offset) * unit + SIGN) * slope + intercept + bend * (sum >= 0)) >> bits
    """
    level, start = (int(part[0]) for part in stairs.reached)
    # Measured from the first step, the differences below fit 64 bits, though their parts wrap.
    heights = [((levels - level) << bits) - bend * (sums >= 0) for levels, sums in stairs]
    runs = [(sums - start) * unit for _, sums in stairs]
    # The first and the last step fix the slope to within this.
    reach = 4 * slope // max(int(stairs.reached[1].max()) - start, 4) + 2
    least, most = slope - reach, slope + reach
    while least <= most:
        reached, short = (height - run * slope for height, run in zip(heights, runs, strict=True))
        lowest, highest = int(reached.argmax()), int(short.argmin())
        base = (level << bits) - ((start + offset) * unit + SIGN) * slope
        intercept = (base + int(short[highest]) - 1) // grain * grain
        if intercept >= base + int(reached[lowest]):
            return slope, intercept
        # The room for an intercept is concave in the slope. These two points say where it grows.
        if runs[0][lowest] > runs[1][highest]:
            least = slope + 1
        else:
            most = slope - 1
        slope = (least + most) // 2
    return None
