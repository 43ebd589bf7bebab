"""The nests that prepare a strip of the input once, for all the windows that lie in it.

A strip is as many consecutive rows or columns of output as the nest's scratch buffer can serve.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from codegen.ir import DType, Op
from codegen.ir.geometry import Axis, Window
from codegen.kernels.nests.general_tiles import IN_PACKED_WEIGHTS
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.nests.windows import (
    ONE_GROUP,
    SCRATCH_SIZES,
    constants_of,
    keeps_shape,
    over_its_input,
    window_of,
)
from codegen.kernels.protocol import Form, Kernel, Lowering, Rule, Scratch, Speed

_UNDILATED = Rule("no dilation along a row", lambda op: lying(window_of(op)).columns.dilation == 1)
# Winograd's F(4, 3) gives 4 outputs of 3 taps from 6 products.
_OUTPUTS, _TAPS, _PRODUCTS = 4, 3, 6
_LONGEST_PLANE = 96


def lying(window: Window) -> Window:
    """An image of one column is taken as one row."""
    if window.columns != Axis(1):
        return window
    return replace(window, rows=window.columns, columns=window.rows)


def _inputs_under(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + axis.reach


def _heights(window: Window, size: Callable[[int], int]) -> list[int]:
    """For each size of scratch, the most rows of output whose strip fits it."""
    heights = range(1, min(window.rows.outputs, 32) + 1)
    fitting = (max((n for n in heights if size(n) <= limit), default=0) for limit in SCRATCH_SIZES)
    # The same count of strips, with the rows shared out evenly.
    even = (-(-window.rows.outputs // -(-window.rows.outputs // n)) for n in fitting if n)
    return sorted(set(even))


def row_pitch(window: Window) -> tuple[int, bool]:
    """Halfwords in a widened row, and whether each value starts a word of its own.

    That keeps the tile's loads aligned where windows are an odd count of values apart.
    """
    values = _inputs_under(window.columns, window.columns.outputs) * window.depth
    overlaps = window.columns.stride * window.depth % 2 == 1
    return (2 * values if overlaps else values + 2 - values % 2), overlaps


class RowLayout(NamedTuple):
    """How the nest `direct` stores the rows of a strip, each with its padding."""

    dtype: DType
    # In elements: from one row to the next, before the first row, and after the last.
    pitch: int
    origin: int
    slack: int
    # Whether each value is stored twice.
    overlaps: bool = False

    @classmethod
    def in_words(cls, op: Op) -> "RowLayout":
        """That of `row_pitch`. The copy of a row's first value lies in a word before that row."""
        pitch, overlaps = row_pitch(window_of(op))
        return cls(DType.INT16, pitch, 2, 0, overlaps)

    @classmethod
    def plain(cls, window: Window, dtype: DType, slack: int) -> "RowLayout":
        """With the values in their own order."""
        columns = _inputs_under(window.columns, window.columns.outputs)
        return cls(dtype, columns * window.depth, 0, slack)

    def elements(self, window: Window, rows: int) -> int:
        """The elements of a strip for so many rows of output."""
        return self.origin + _inputs_under(window.rows, rows) * self.pitch + self.slack


def direct(
    micro: Microkernel, layout: Callable[[Op], RowLayout] = RowLayout.in_words
) -> Iterator[Kernel]:
    """Convolution on a `GemmTile` that reads each window where it lies among padded rows.

    If the packing's movers name a `fill`, they are those of `product`, the rows are plain, and the
    tile is told of a window's runs. Otherwise copy(to, from, count) widens a row to the layout that
    `row_pitch` describes, and comes with a function COPY_fill(to, value, count) for padding.
    """

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        window, stored = window_of(op), layout(op)
        columns, halfwords = window.columns.outputs, stored.pitch * stored.dtype.size / 2
        per_row = micro.cycles.widen_row + micro.cycles.widen_value * halfwords

        def size(rows: int) -> int:
            return stored.dtype.size * stored.elements(window, rows)

        for rows in _heights(window, size):
            widening = _inputs_under(window.rows, rows) * per_row / rows
            # Every row of output is a panel, and ends with its own leftover pixels.
            ragged = 1 + speed.leftover * (columns % speed.tile) / columns
            own = replace(
                speed,
                per_mac=speed.per_mac * ragged,
                leftover=0,
                panel=columns,
                per_panel=speed.per_panel + widening,
                weight_bytes=speed.weight_bytes * (2 if columns % speed.tile else 1),
                spare_bytes=size(rows),
            )
            yield Form(own, partial(lower, rows=rows))

    def lower(op: Op, rows: int = 1) -> Lowering:
        window, packing, stored = window_of(op), micro.packing(op), layout(op)
        parameters = {
            **packing._asdict(),
            "window": window,
            "height": rows,
            "stored": stored,
            "block_size": packing.streams[0].parts[0].size,
        }
        constants, scratch = (
            constants_of(packing),
            Scratch("strip", stored.dtype, stored.elements(window, rows)),
        )
        lowering = Lowering("nests/direct.c.j2", window, {"in": op.input(0)}, parameters)
        return replace(
            lowering, constants=tuple(constants), scratch=(scratch,), channel_block=packing.width
        )

    rule = Rule("no dilation along a row", lambda op: window_of(op).columns.dilation == 1)
    kinds = ("CONV_2D", "DEPTHWISE_CONV_2D")
    return (
        micro.kernel(
            "conv", kinds, t, lower, ONE_GROUP, rule, forms=forms, arguments=IN_PACKED_WEIGHTS
        )
        for t in micro.types
    )


def planes(micro: Microkernel) -> Iterator[Kernel]:
    """Depthwise convolution on a `PlaneTile`, with a few channels at a time split into planes.

    The packing's copy(to, first, second) puts two pixels in one word of each plane. It comes with a
    function COPY_pixel(row, offset, is_real, padding) that loads one such pixel.
    """
    lanes = micro.geometry.channels

    def shape(window: Window, rows: int, pixels: int) -> tuple[int, int, int]:
        """The outputs across a strip, and the words and rows of one of its planes."""
        columns = window.columns.outputs
        columns = columns if columns <= _LONGEST_PLANE else _LONGEST_PLANE // pixels * pixels
        return (
            columns,
            (_inputs_under(window.columns, columns) + 1) // 2,
            _inputs_under(window.rows, rows),
        )

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        window, pixels = lying(window_of(op)), micro.geometry_of(op).pixels

        def words(rows: int) -> int:
            _, pitch, height = shape(window, rows, pixels)
            return pitch * height

        for rows in _heights(window, lambda rows: 4 * lanes * words(rows)):
            columns, pitch, height = shape(window, rows, pixels)
            per_row = 2 * pitch * micro.cycles.split_value + micro.cycles.split_row
            halo = (height - rows * window.rows.stride) * per_row * window.in_channels
            own = replace(
                speed,
                per_output=speed.per_output
                + window.rows.stride * per_row / columns / window.channel_group,
                # A slice of a column may end with a shorter tile, which crowds the code cache.
                tile=pixels if window != window_of(op) and columns % pixels == 0 else 1,
                leftover=1.5,
                panel=rows * columns,
                per_panel=speed.per_panel + max(halo, 0),
                spare_bytes=4 * lanes * words(rows),
            )
            yield Form(own, partial(lower, rows=rows))

    def lower(op: Op, rows: int = 1) -> Lowering:
        window, packing = window_of(op), micro.packing(op)
        columns, pitch, height = shape(lying(window), rows, packing.pixels)
        constants, block = list(constants_of(packing)), packing.width * window.channel_group
        if window.out_channels % block:
            # The last block overlaps the one before it, so the layer is not sliced by channel.
            block = window.out_channels
            constants = [replace(constant, stride=constant.data.size) for constant in constants]
        parameters = {
            **packing._asdict(),
            "window": lying(window),
            "is_column": lying(window) != window,
            "strip": (rows, columns, pitch, pitch * height),
            "block_size": packing.streams[0].parts[0].size,
        }
        words = packing.width * pitch * height + packing.movers.slack
        scratch = (Scratch("planes", DType.UINT32, words),)
        template, inputs = "nests/planes.c.j2", {"in": op.input(0)}
        own = Lowering(template, window, inputs, parameters, tuple(constants), scratch, {}, block)
        is_one_strip = rows * columns >= window.rows.outputs * window.columns.outputs
        is_apart = window.groups % packing.width == 0
        return over_its_input(own) if is_one_strip and is_apart and keeps_shape(window) else own

    rule = Rule("one input channel to each output", lambda op: window_of(op).groups > 1)
    kinds = ["DEPTHWISE_CONV_2D"]
    return (
        micro.kernel(
            "depthwise", kinds, t, lower, rule, _UNDILATED, forms=forms, arguments=IN_PACKED_WEIGHTS
        )
        for t in micro.types
    )


def winograd(micro: Microkernel) -> Iterator[Kernel]:
    """Winograd's F(4, 3) along each row, which is exact in integers and halves the products.

    A *segment* is the 6 inputs under 4 outputs. Segments and filters are each transformed into 6
    results, which a `WinogradTile` multiplies pair by pair. The speed's `per_input` is of the
    transform of the input.
    """
    tile = micro.geometry

    def counts(window: Window, rows: int, segments: int) -> tuple[int, int, int]:
        """Words of one result of a strip and of a block, and the segments in whole tiles."""
        tiled = rows * segments + -(rows * segments) % tile.pixels
        strip = (tiled + (window.rows.reach - 1) * segments) * window.depth // 2
        return strip, window.rows.kernel * window.depth // 2 * tile.channels, tiled

    def size(window: Window, rows: int, segments: int) -> int:
        strip, block, tiled = counts(window, rows, segments)
        return _PRODUCTS * (4 * (strip + block + tiled * tile.channels) + window.depth)

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        window = window_of(op)
        across = -(-window.columns.outputs // _OUTPUTS)
        for segments in {-(-across // parts) for parts in (1, -(-across // 8), -(-across // 32))}:
            if (window.rows.reach * segments + tile.pixels) * window.depth >= 2048:
                continue
            for rows in _heights(window, partial(size, window, segments=segments)):
                waste = counts(window, rows, segments)[2] / (rows * segments)
                waste *= -(-across // segments) * segments * _OUTPUTS / window.columns.outputs
                per_row = segments * _OUTPUTS * window.depth * speed.per_input
                own = replace(
                    speed,
                    per_mac=speed.per_mac * waste,
                    tile=tile.pixels * _OUTPUTS if waste == 1 else 1,
                    panel=rows * min(segments * _OUTPUTS, window.columns.outputs),
                    per_panel=speed.per_panel + (window.rows.reach - 1) * per_row,
                    per_panel_for_weights=speed.per_panel,
                    per_window=window.depth * speed.per_input,
                    strip=segments * _OUTPUTS,
                    spare_bytes=size(window, rows, segments),
                )
                yield Form(own, partial(lower, rows=rows, segments=segments))

    def lower(op: Op, rows: int = 1, segments: int = 1) -> Lowering:
        window, packing = window_of(op), micro.packing(op)
        strip, block, tiled = counts(window, rows, segments)
        parameters = {
            **packing._asdict(),
            "window": window,
            "strip": (rows, segments, strip, block),
            "block_size": packing.streams[0].parts[0].size,
        }
        scratch = (
            Scratch("transformed", DType.UINT32, _PRODUCTS * strip),
            Scratch("filters", DType.UINT32, _PRODUCTS * block),
            Scratch("sums", DType.INT32, _PRODUCTS * tiled * packing.width),
            Scratch("edge", DType.INT8, _PRODUCTS * window.depth),
        )
        lowering = Lowering("nests/winograd.c.j2", window, {"in": op.input(0)}, parameters)
        constants = tuple(constants_of(packing))
        return replace(lowering, constants=constants, scratch=scratch, channel_block=packing.width)

    rules = (
        ONE_GROUP,
        Rule(f"{_TAPS} taps along a row, with no stride or dilation there", _has_plain_rows),
        Rule("no stride from row to row", lambda op: window_of(op).rows.stride == 1),
    )
    return (
        micro.kernel(
            "conv", ["CONV_2D"], t, lower, *rules, forms=forms, arguments=IN_PACKED_WEIGHTS
        )
        for t in micro.types
    )


def _has_plain_rows(op: Op) -> bool:
    columns = window_of(op).columns
    return (columns.kernel, columns.stride, columns.dilation) == (_TAPS, 1, 1)
