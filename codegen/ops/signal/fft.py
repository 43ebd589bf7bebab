"""The one FFT that every Fourier operator uses: its stages, its order of inputs and its tables.

It decimates in time and works in place. Inputs are stored in digit-reversed order, and each stage
then joins `radix` neighbouring transforms into one. A real transform takes its values in pairs, as
half as many complex ones, and a further step *untangles* the real spectrum from that result.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType

# The places of this many points fit an int16.
LONGEST = 2**15


class FftStage(NamedTuple):
    radix: int
    # Of each of the transforms that it joins.
    length: int


def unit_circle(turns: Array, dtype: DType) -> Array:
    """The cosine and the sine of each share of a whole turn. Integers are fractions of 1."""
    parts = np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1)
    if dtype.is_integer:
        return np.asarray(np.floor(0.5 + dtype.limits[1] * parts), dtype.numpy)
    # Without this, the zeros would be each machine's own rounding error.
    return np.asarray(parts.round(12) + 0.0, dtype.numpy)


def can_take_pairs(size: int) -> bool:
    """Whether real values of this count can be transformed as half as many complex ones."""
    return size % 2 == 0 and size > 2


@dataclass(frozen=True)
class Fft:
    size: int
    dtype: DType
    is_inverse: bool
    # Whether the signal is real, and is taken in pairs.
    is_real: bool

    @property
    def direction(self) -> int:
        """The sign of the exponent."""
        return 1 if self.is_inverse else -1

    @property
    def points(self) -> int:
        """The length of the complex transform."""
        return self.size // 2 if self.is_real else self.size

    @property
    def stages(self) -> Iterator[FftStage]:
        """The largest odd radix comes first, since a first stage needs no twiddle factors."""
        radices, rest = [], self.points
        for radix in (4, 2, *range(3, self.points + 1, 2)):
            while rest % radix == 0:
                radices.append(radix)
                rest //= radix
        length = 1
        for radix in reversed(radices):
            yield FftStage(radix, length)
            length *= radix

    @property
    def order(self) -> Array:
        """The input that starts at each place."""
        return np.arange(self.points).reshape([stage.radix for stage in self.stages]).T.reshape(-1)

    @property
    def twiddles(self) -> Array:
        return unit_circle(self.direction * np.arange(self.points) / self.points, self.dtype)

    @property
    def untangling(self) -> Array:
        """The factors between the complex transform and the real one, from bin 1 to the middle."""
        steps = np.arange(1, self.points // 2 + 1) / self.points
        return unit_circle(self.direction * (steps / 2 + 0.25), self.dtype)
