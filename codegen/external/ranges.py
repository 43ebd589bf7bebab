"""The values that a tensor took on the samples, and the range that its integers should span."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# The significant bits of a rounded range. Eight hold a pixel's 255 exactly.
_RANGE_BITS = 8
# An end that passes a round number by this share of the last bit is not raised. Saturated values,
# such as a sigmoid's 1, lie just there on one processor and just below on another.
_RANGE_SLACK = 2**-8
# How many of the samples' most extreme values show how fast a tensor's tail falls off.
_TAIL = 5
# The most that an end of a range moves out, as a share of its distance from 0. int16 has bits to
# spare, so it always takes that much.
_MOST_HEADROOM = 0.5


class ValueRange(NamedTuple):
    """The least and the greatest value that a tensor took."""

    low: float
    high: float

    @property
    def width(self) -> float:
        """What its integers must cover, which always includes 0. NaN counts as infinite."""
        if math.isnan(self.low) or math.isnan(self.high):
            return math.inf
        return max(self.high, 0) - min(self.low, 0)

    @property
    def gap(self) -> float:
        """How far its values stay from 0."""
        return max(self.low, -self.high, 0)

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    def covers(self, other: "ValueRange") -> bool:
        """Whether integers that span it can hold the other's values."""
        return min(self.low, 0) <= other.low and other.high <= max(self.high, 0)

    def rounded(self) -> "ValueRange":
        """Widened to round numbers, so that a processor's last bits do not reach the file."""
        if not 0 < self.width < math.inf:
            return self
        unit = 2.0 ** (math.frexp(self.largest)[1] - _RANGE_BITS)
        return ValueRange(
            math.floor(self.low / unit + _RANGE_SLACK) * unit,
            math.ceil(self.high / unit - _RANGE_SLACK) * unit,
        )


@dataclass
class Extremes:
    """A tensor's greatest and least values, from the few samples in which those go farthest."""

    # Both lists count outwards from 0, with the farthest first, so `lows` has its signs turned.
    highs: list[float] = field(default_factory=list)
    lows: list[float] = field(default_factory=list)
    # All the values that were seen.
    count: int = 0

    def add(self, low: float, high: float, count: int) -> None:
        """Takes one sample's."""
        self.count += count
        for ends, end in ((self.lows, -low), (self.highs, high)):
            ends.append(math.inf if math.isnan(end) else end)
            ends.sort(reverse=True)
            del ends[_TAIL:]

    @property
    def seen(self) -> ValueRange:
        return ValueRange(-self.lows[0], self.highs[0])

    def expected(self, bits: int) -> ValueRange:
        """With room for other data, which passes what the samples reached."""
        if not 0 < self.seen.width < math.inf:
            return self.seen
        low, high = (ends[0] + self._headroom(ends, bits) for ends in (self.lows, self.highs))
        return ValueRange(-low, high)

    def _headroom(self, ends: list[float], bits: int) -> float:
        """What gives the least squared error, from clipping and from rounding together.

        If the tail falls by e over a length t, then headroom h leaves 2 t^2 exp(-h / t) of clipping
        in as many values as were seen. Rounding costs each of them a 12th of a squared step. So a
        tensor of a few values gets some headroom, and a picture's gets none.
        """
        most = _MOST_HEADROOM * max(ends[0], 0)
        if bits > 8:
            return most
        tail = float(np.mean(ends[:-1])) - ends[-1] if len(ends) > 1 else 0.0
        worth = 12 * tail * 4**bits / (self.count * self.seen.width)
        return min(tail * math.log(worth), most) if worth > 1 else 0.0
