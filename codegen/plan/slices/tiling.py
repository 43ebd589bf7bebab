"""How a layer is cut into slices, and what each operand then costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from codegen.ir import DType
from codegen.ir.geometry import Region, Tile
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT, Constant, Lowering

BATCH, ROWS, COLUMNS, CHANNELS = range(4)


@dataclass(frozen=True)
class Tiling:
    """The most output that one call computes. None is all of it."""

    rows: int | None = None
    columns: int | None = None
    # Rounded up to what the kernel and the layer's groups allow.
    channels: int | None = None
    # Outermost, weights are fetched once. Innermost, the input is.
    channels_outermost: bool = False

    @property
    def sizes(self) -> tuple[int | None, ...]:
        return 1, self.rows, self.columns, self.channels

    @property
    def order(self) -> tuple[int, ...]:
        """The axes, outermost first. Rows are inside columns, so that slices can share rows."""
        image = (BATCH, COLUMNS, ROWS)
        return (CHANNELS, *image) if self.channels_outermost else (*image, CHANNELS)


def channel_block(lowering: Lowering) -> int:
    return math.lcm(lowering.layout.channel_group, lowering.channel_block)


def split(lowering: Lowering, axis: int, size: int | None) -> list[range]:
    extent = lowering.layout.whole[axis]
    block = channel_block(lowering) if axis == CHANNELS else 1
    size = math.ceil((size or len(extent)) / block) * block
    return [extent[start : start + size] for start in range(0, len(extent), size)]


def slice_sizes(count: int) -> Iterator[int]:
    """The sizes that cut `count` into ever more parts, each as even as it can be."""
    size = count
    while size > 1:
        yield size
        size = math.ceil(count / math.ceil(count / (size - 1)))
    yield 1


def along(tile: Tile, axis: int, part: range) -> Tile:
    return tile._replace(**{Tile._fields[axis]: part})


def operand_types(step: Candidate) -> dict[str, DType]:
    """Each pointer that the kernel takes, in order."""
    lowering = step.lowering
    return {
        **{name: tensor.dtype for name, tensor in lowering.inputs.items()},
        OUTPUT: step.op.output.dtype,
        **{constant.name: DType(constant.data.dtype.name) for constant in lowering.constants},
        **{scratch.name: scratch.dtype for scratch in lowering.scratch},
        **{name: DType(values.dtype.name) for name, values in lowering.state.items()},
    }


def operand_regions(lowering: Lowering, tile: Tile) -> dict[str, Region]:
    cut = lowering.layout.cut(tile)
    return {
        **dict(zip(lowering.inputs, cut.inputs, strict=True)),
        OUTPUT: cut.output,
        **{c.name: Region.flat(constant_part(c, lowering, tile)) for c in lowering.constants},
        **{scratch.name: Region.flat(range(scratch.count)) for scratch in lowering.scratch},
        **{name: Region.flat(range(values.size)) for name, values in lowering.state.items()},
    }


def constant_part(constant: Constant, lowering: Lowering, tile: Tile) -> range:
    elements = range(constant.data.size)
    if constant.along is None:
        return elements
    by_rows = constant.along == "rows"
    part, unit = (tile.rows, 1) if by_rows else (tile.channels, lowering.channel_block)
    first, stop = part.start // unit, math.ceil(part.stop / unit)
    return elements[first * constant.stride : stop * constant.stride]


class Footprint(NamedTuple):
    """What one operand costs if it passes through fast memory."""

    slice_bytes: int
    # Of the model's own data, over the whole layer.
    moved_bytes: int
    # Whether it differs from each call to the next.
    changes: bool
    # One for each slice, and more where there are gaps between a slice's rows or pixels.
    copies: int


class _AxisUse(NamedTuple):
    """An operand's elements when the layer is cut along one axis alone."""

    largest: int
    total: int
    # The total, less rows that the slice before already had.
    unshared: int
    varies: bool


class Footprints:
    """Costs of one layer's tilings. Regions are boxes, so each axis is a factor of its own."""

    def __init__(self, step: Candidate) -> None:
        self._lowering = lowering = step.lowering
        self._types = operand_types(step)
        self._whole = along(lowering.layout.whole, BATCH, range(1))
        self._counts = {n: r.count for n, r in operand_regions(lowering, self._whole).items()}
        self._model_bytes = {n: self._counts[n] * t.size for n, t in self._types.items()}
        self._model_bytes.update((c.name, c.model_bytes) for c in lowering.constants)
        self._model_bytes.update((scratch.name, 0) for scratch in lowering.scratch)
        self._model_bytes.update(dict.fromkeys(lowering.state, 0))
        self._axis = cache(self._measure_axis)
        self.of = cache(self._measure)

    def slices(self, tiling: Tiling) -> list[int]:
        """Along each axis."""
        extents = zip(self._lowering.layout.whole, tiling.sizes, strict=True)
        return [math.ceil(len(extent) / (size or len(extent))) for extent, size in extents]

    def _measure(self, tiling: Tiling) -> dict[str, Footprint]:
        axes = [self._axis(axis, tiling.sizes[axis]) for axis in reversed(tiling.order)]
        axes = [(parts, uses) for parts, uses in axes if parts > 1]
        first = Tile(*(part[:size] for part, size in zip(self._whole, tiling.sizes, strict=True)))
        regions = operand_regions(self._lowering, first)
        footprints = {}
        for name, count in self._counts.items():
            largest, moved, reloaded = count, self._model_bytes[name], False
            for _, uses in axes:
                use = uses[name]
                largest = largest * use.largest // count
                if use.varies or reloaded:
                    moved = moved * (use.total if reloaded else use.unshared) // count
                    reloaded = True
            changes = bool(axes) and axes[0][1][name].varies
            size = largest * self._types[name].size
            copies = regions[name].runs * math.ceil(moved / max(size, 1))
            footprints[name] = Footprint(size, moved, changes, copies)
        return footprints

    def _measure_axis(self, axis: int, size: int | None) -> tuple[int, dict[str, _AxisUse]]:
        slices = [
            operand_regions(self._lowering, along(self._whole, axis, part))
            for part in split(self._lowering, axis, size)
        ]
        uses = {}
        for name in self._counts:
            regions = [operands[name] for operands in slices]
            counts = [region.count for region in regions]
            shared = sum(b.some_rows(0, b.rows_also_in(a)).count for a, b in pairwise(regions))
            uses[name] = _AxisUse(
                max(counts), sum(counts), sum(counts) - shared, len(set(regions)) > 1
            )
        return len(slices), uses
