"""Slice geometry: which input a piece of a layer's output needs, and how it is padded.

A layout cuts a layer into tiles over (batch, row, column, channel) of its output. Sizes, origins
and strides here count elements.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol


class Span(NamedTuple):
    """The real inputs under some windows, and the padding that they cover on either side."""

    inputs: range
    before: int
    after: int


@dataclass(frozen=True)
class Axis:
    """A window that slides along one dimension."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @classmethod
    def same(cls, size: int, kernel: int, stride: int, dilation: int) -> "Axis":
        """TFLite's SAME padding: ceil(size / stride) outputs, with the odd pixel at the end."""
        reach = cls(size, kernel, stride, dilation).reach
        total = max((size - 1) // stride * stride + reach - size, 0)
        return cls(size, kernel, stride, dilation, total // 2, total - total // 2)

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.reach) // self.stride + 1

    def span(self, outputs: range) -> Span:
        start = outputs.start * self.stride - self.before
        stop = start + (len(outputs) - 1) * self.stride + self.reach
        inputs = range(max(start, 0), min(stop, self.size))
        return Span(inputs, inputs.start - start, stop - inputs.stop)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap, with the outputs for which it is not padding and the inputs that it reads."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first = max(-(offset // self.stride), 0)
            last = min((self.size - 1 - offset) // self.stride, self.outputs - 1)
            if first <= last:
                start, stop = (output * self.stride + offset for output in (first, last))
                yield tap, slice(first, last + 1), slice(start, stop + 1, self.stride)


class MirroredAxis(Axis):
    """An axis whose padding is the mirror image of the inputs next to each end.

    A span also takes the inputs that its padding shows. Where those start before its first window
    does, its `before` is negative.
    """

    def span(self, outputs: range) -> Span:
        inputs, before, after = super().span(outputs)
        start, stop = min(inputs.start, self.size - 1 - after), max(inputs.stop, before + 1)
        return Span(range(start, stop), before - (inputs.start - start), after)


class Tile(NamedTuple):
    batch: range
    rows: range
    columns: range
    channels: range


@dataclass(frozen=True)
class Region:
    """Rows x columns x channels of a tensor. Channels are adjacent."""

    origin: int
    rows: int
    columns: int
    channels: int
    row_stride: int
    pixel_stride: int

    @classmethod
    def flat(cls, elements: range) -> "Region":
        count = len(elements)
        return cls(elements.start, 1, 1, count, count or 1, count)

    @property
    def count(self) -> int:
        return self.rows * self.columns * self.channels

    @property
    def form(self) -> tuple[int, ...]:
        """Everything but the origin."""
        return self.rows, self.columns, self.channels, self.row_stride, self.pixel_stride

    @property
    def end(self) -> int:
        """One past its last element."""
        last_pixel = (self.rows - 1) * self.row_stride + (self.columns - 1) * self.pixel_stride
        return self.origin + (last_pixel + self.channels if self.count else 0)

    def shifted(self, elements: int) -> "Region":
        return Region(self.origin + elements, *self.form) if elements else self

    @property
    def runs(self) -> int:
        """How many stretches of adjacent elements it has."""
        if self.columns > 1 and self.channels < self.pixel_stride:
            return self.rows * self.columns
        return self.rows if self.columns * self.channels < self.row_stride else 1

    def some_rows(self, first: int, count: int) -> "Region":
        return replace(self, origin=self.origin + first * self.row_stride, rows=count)

    def rows_also_in(self, earlier: "Region") -> int:
        """How many of the first rows here are rows of another region of the same tensor."""
        down, across = divmod(self.origin - earlier.origin, self.row_stride)
        if (
            across
            or down < 0
            or (self.columns, self.channels) != (earlier.columns, earlier.channels)
        ):
            return 0
        return min(max(earlier.rows - down, 0), self.rows)


@dataclass(frozen=True)
class Cut:
    """What one call of a kernel reads and writes, and the numbers that it is given."""

    inputs: tuple[Region, ...]
    output: Region
    arguments: Mapping[str, int]


class Layout(Hashable, Protocol):
    @property
    def whole(self) -> Tile:
        """All of the output. A single call takes one batch of it."""

    @property
    def channel_group(self) -> int:
        """Channels may be cut only at multiples of this."""

    @property
    def skips_rows(self) -> bool:
        """Whether some input rows lie between the windows, so that slices of one row read less."""

    def cut(self, tile: Tile) -> Cut: ...


@dataclass(frozen=True)
class Window:
    """An NHWC layer whose outputs each see a window of one group of the input's channels."""

    batches: int
    rows: Axis
    columns: Axis
    in_channels: int
    out_channels: int
    groups: int = 1

    @property
    def depth(self) -> int:
        """Input channels that one output sees."""
        return self.in_channels // self.groups

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def is_padded(self) -> bool:
        return any(axis.before or axis.after for axis in (self.rows, self.columns))

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batches, self.rows.outputs, self.columns.outputs, self.out_channels

    @property
    def whole(self) -> Tile:
        return Tile(*map(range, self.output_shape))

    @property
    def channel_group(self) -> int:
        return 1 if self.groups == 1 else self.out_channels // self.groups

    @property
    def skips_rows(self) -> bool:
        return self.rows.stride > self.rows.reach

    def cut(self, tile: Tile) -> Cut:
        rows, columns = self.rows.span(tile.rows), self.columns.span(tile.columns)
        seen = range(self.in_channels)
        if self.groups > 1:
            start, stop = (
                c // self.channel_group for c in (tile.channels.start, tile.channels.stop)
            )
            seen = range(start * self.depth, stop * self.depth)
        source = _region(
            Tile(tile.batch, rows.inputs, columns.inputs, seen),
            (self.rows.size, self.columns.size, self.in_channels),
        )
        arguments = {
            "rows": len(tile.rows),
            "columns": len(tile.columns),
            "channels": len(tile.channels),
            "in_rows": source.rows,
            "in_columns": source.columns,
            "pad_top": rows.before,
            "pad_bottom": rows.after,
            "pad_left": columns.before,
            "pad_right": columns.after,
        }
        return Cut((source,), _region(tile, self.output_shape[1:]), arguments)


def _region(part: Tile, image: tuple[int, int, int]) -> Region:
    height, width, channels = image
    pixel = (part.batch.start * height + part.rows.start) * width + part.columns.start
    return Region(
        origin=pixel * channels + part.channels.start,
        rows=len(part.rows),
        columns=len(part.columns),
        channels=len(part.channels),
        row_stride=width * channels,
        pixel_stride=channels,
    )
