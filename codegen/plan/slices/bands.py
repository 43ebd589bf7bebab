"""A layer as a cascade: bands of its output in order, and the stretch of input that each needs.

A band is the least part of a layer's output that a cascade computes in one call: about one row of
an image, across all its channels. Everything here comes from the layer's layout, so a kernel that
can be sliced can be fused.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from codegen.ir.geometry import Layout, Tile
from codegen.kernels.choice import Candidate
from codegen.ops.storage import Storage
from codegen.plan.slices.tiling import BATCH, COLUMNS, ROWS, along

_MOST_BANDS = 512
# Past the end of any tensor.
FINISHED = 2**40


class BandInput(NamedTuple):
    """One input. Positions are bytes of its owner, and never go backwards."""

    owner: int
    size: int
    # The first byte that this band or a later one needs, and then FINISHED.
    starts: tuple[int, ...]
    # The end of what this band or an earlier one needs.
    stops: tuple[int, ...]

    def window(self, height: int) -> int:
        """Bytes under this many bands, away from the edges."""
        count = len(self.stops)
        first = max(count - height, 0) // 2
        return self.stops[min(first + height, count) - 1] - self.starts[first]

    @property
    def halo(self) -> int:
        """Bytes that neighbouring bands both need."""
        middle = len(self.stops) // 2
        return max(self.stops[middle - 1] - self.starts[middle], 0) if middle else 0


@dataclass(frozen=True, eq=False)
class Bands:
    step: Candidate
    reads: tuple[BandInput, ...]
    # Bytes of output that are complete after each number of bands, from none to all.
    ends: tuple[int, ...]
    axis: int
    # How many of the layout's own rows or columns make one band.
    grain: int
    backwards: bool = False

    @property
    def count(self) -> int:
        return len(self.ends) - 1

    @property
    def can_cascade(self) -> bool:
        """A band is never more than one image, and a search over many of them takes too long."""
        return 1 < self.count <= _MOST_BANDS

    def per_call(self, height: int) -> int:
        """A call takes one image, and the whole of it if the kernel cannot do less."""
        return 1 if self.axis == BATCH else min(height, self.count)

    def tile(self, first: int, stop: int) -> Tile:
        if self.backwards:
            first, stop = self.count - stop, self.count - first
        return _tile(self.step.lowering.layout, self.axis, first * self.grain, stop * self.grain)

    def pixels(self, count: int) -> int:
        tile = self.tile(0, count)
        return len(tile.rows) * len(tile.columns)

    def mirrored(self) -> "Bands":
        """Last band first, with positions counted from each tensor's end."""

        def flipped(positions: tuple[int, ...], size: int) -> tuple[int, ...]:
            return tuple(size - position for position in reversed(positions))

        reads = tuple(
            BandInput(owner, size, (*flipped(stops, size), FINISHED), flipped(starts[:-1], size))
            for owner, size, starts, stops in self.reads
        )
        return replace(self, reads=reads, ends=flipped(self.ends, self.ends[-1]), backwards=True)


def bands_of(step: Candidate, storage: Storage) -> Bands:
    lowering = step.lowering
    whole = lowering.layout.whole
    axes = (BATCH, ROWS, COLUMNS) if lowering.splits_image else (BATCH,)
    axis = next((axis for axis in axes if len(whole[axis]) > 1), BATCH)
    largest = max(reversed(step.tensors.values()), key=lambda tensor: tensor.count)
    rows = min(next((size for size in largest.shape if size > 1), 1), _MOST_BANDS)
    grain = 1 if axis == BATCH else math.ceil(len(whole[axis]) / rows)
    extents, ends = _extents(lowering.layout, axis, grain)
    reads = []
    for tensor, (starts, stops) in zip(lowering.inputs.values(), extents, strict=True):
        owner, offset, size = storage.owner(tensor), storage.offset(tensor), tensor.dtype.size
        starts, stops = (tuple(offset + at * size for at in side) for side in (starts, stops))
        reads.append(BandInput(owner.id, owner.nbytes, (*starts, FINISHED), stops))
    size = step.op.output.dtype.size
    return Bands(step, tuple(reads), tuple(end * size for end in ends), axis, grain)


_Positions = tuple[int, ...]


@lru_cache(maxsize=256)
def _extents(
    layout: Layout, axis: int, grain: int
) -> tuple[list[tuple[_Positions, _Positions]], _Positions]:
    firsts = layout.whole[axis][::grain]
    cuts = [layout.cut(_tile(layout, axis, first, first + grain)) for first in firsts]
    extents = []
    for regions in zip(*(cut.inputs for cut in cuts), strict=True):
        starts = list(accumulate((region.origin for region in reversed(regions)), min))
        extents.append((tuple(reversed(starts)), tuple(accumulate((r.end for r in regions), max))))
    return extents, (0, *(cut.output.end for cut in cuts))


def _tile(layout: Layout, axis: int, first: int, stop: int) -> Tile:
    return along(layout.whole, axis, layout.whole[axis][first:stop])
