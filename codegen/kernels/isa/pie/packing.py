"""Lays a layer's weights out for the vector unit. Every part is whole vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES
from codegen.kernels.assembly.xtensa.requantise import ScalarFinish, channel_words
from codegen.kernels.isa.pie.lines import LOW_BYTE_OFFSET, SIGN, LineShape, Placing, lines_of
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing
from codegen.kernels.nests.windows import as_one_group, channel_blocks, depth_multiplier, window_of
from codegen.kernels.requantise.channels import channels_of, weight_bytes_of
from codegen.kernels.requantise.sums import sums_of
from codegen.ops.arithmetic.activation import integer_bounds

# The channels that are requantised together.
LANES = 8
# The vectors of input that stay in registers. The other two registers take the weights in turn.
_HELD = 6
# A window of more vectors than this has a loop.
_MOST_UNROLLED = 18
# Each of QACC's 16 sums has this many bits. Once they are spread out, four words in a row have
# theirs 0, 4, 8 and 12 bits up. The first three have no sign bit there, and are made positive.
QACC_BITS = 20
IN_QACC = (*(Placing(2 ** (QACC_BITS - 1), 16**n) for n in range(3)), Placing(0, 16**3))
IN_WORDS = (Placing(),)

Finish = LineShape | ScalarFinish


class WindowPart(NamedTuple):
    """Up to a vector of one run of a window, in values."""

    run: int
    start: int
    size: int


class Chunks(NamedTuple):
    """A window's parts, in the groups that are held in registers together."""

    # Those of a loop's first iteration. Each later one is `runs` runs and `values` values further.
    looped: list[list[WindowPart]]
    times: int
    runs: int
    values: int
    rest: list[list[WindowPart]]


class ProductTile(NamedTuple):
    """A window is `runs` runs of `run` values. The weights of each are padded to whole vectors."""

    runs: int
    run: int
    dtype: DType
    finish: Finish

    @property
    def parts(self) -> list[WindowPart]:
        starts = range(0, self.run, VECTOR_BYTES)
        sizes = [(start, min(self.run - start, VECTOR_BYTES)) for start in starts]
        return [WindowPart(run, *own) for run in range(self.runs) for own in sizes]

    @property
    def chunks(self) -> Chunks:
        parts = self.parts
        in_run = len(parts) // self.runs
        if len(parts) <= _MOST_UNROLLED:
            return Chunks([], 0, 0, 0, _held_together(parts))
        if self.runs == 1:
            runs, values, period = 0, _HELD * VECTOR_BYTES, _HELD
            times = self.run // values
        else:
            runs, values = max(_HELD // in_run, 1), 0
            period, times = runs * in_run, self.runs // runs
        rest = _held_together(parts[times * period :])
        return Chunks(_held_together(parts[:period]), times, runs, values, rest)


def _held_together(parts: list[WindowPart]) -> list[list[WindowPart]]:
    return [parts[first : first + _HELD] for first in range(0, len(parts), _HELD)]


class LanesTile(NamedTuple):
    taps: int
    # The outputs for each input channel.
    multiplier: int
    # The channels of a whole block, if there is one, and of a last, narrow block.
    widths: tuple[int, ...]
    # The neighbouring pixels that the one block of a layer with few channels has lanes for.
    pixels: int
    dtype: DType
    finish: Finish


class _Finishing:
    """A layer's filters, and the constants that turn their sums into outputs."""

    def __init__(self, op: Op, placings: tuple[Placing, ...], pixels: int = 1) -> None:
        self._lines, self.model_bytes = lines_of(op, placings, pixels), weight_bytes_of(op)
        self.finish: Finish
        is_wide = op.output.dtype is DType.INT16
        # What makes the low bytes of int16 inputs signed.
        flips: Array = np.full(VECTOR_BYTES, -LOW_BYTE_OFFSET, np.int8)
        if self._lines:
            self.finish, self.filters = self._lines.shape, np.tile(sums_of(op).filters, (pixels, 1))
            shared = [np.full(LANES, own, np.int16) for own in (SIGN, *integer_bounds(op))]
            if is_wide:
                shared = [flips, *shared]
            elif len(placings) > 1:
                masks = [(2**QACC_BITS - 1) * own.unit for own in placings]
                signs = [own.offset * own.unit for own in placings]
                shared = [np.array(masks, np.uint32), np.array(signs, np.uint32), *shared]
        else:
            channels = channels_of(op)
            scaling = self.finish = ScalarFinish.of(channels)
            self.filters, self._words = channels.filters, channel_words(channels).astype(np.int64)
            missing = LOW_BYTE_OFFSET * is_wide * self.filters.sum(axis=1)
            self._words[:, 0] += scaling.encoded("bias", missing)
            shared = [flips]
        self.shared = Blocks("shared", [_joined(shared)], 0, is_shared=True)

    def constants(self, channels: range) -> list[Array]:
        """For at most `LANES` channels."""
        if not self._lines:
            return [self._words[channels].astype(np.int32)]
        shape, knees, limbs = self._lines
        unused = (0, LANES - len(channels))
        own = np.pad(knees[channels], unused), np.pad(limbs[channels].T, ((0, 0), unused))
        return list(own if shape.bends else own[1:])


def _joined(parts: Sequence[Array]) -> Array:
    """Their bytes, with each part padded to whole vectors."""
    stored = (own.astype(own.dtype.newbyteorder("<")).tobytes() for own in parts)
    return np.frombuffer(b"".join(own + bytes(-len(own) % VECTOR_BYTES) for own in stored), np.int8)


def pack_product(op: Op, by_rows: bool) -> Packing:
    """A block has its weights as [chunk, channel, part], and then its channels' constants.

    `by_rows` makes a run of each of the window's rows, so that it can be read where it lies. A row
    has the inputs of all groups, and those of the other groups get weights of 0.
    """
    window, own = window_of(op), _Finishing(op, IN_WORDS)
    runs, filters = 1, own.filters.astype(np.int8)
    if by_rows:
        by_group = filters.reshape(window.groups, -1, window.taps, 1, window.depth)
        filters = by_group * np.eye(window.groups, dtype=np.int8)[:, None, None, :, None]
        runs, window = window.rows.kernel, as_one_group(op)
    filters = filters.reshape(window.out_channels, runs, -1)
    tile = ProductTile(runs, filters.shape[2], op.output.dtype, own.finish)
    filters = np.pad(filters, ((0, 0), (0, 0), (0, -tile.run % VECTOR_BYTES)))
    chunks = tile.chunks
    sizes = [VECTOR_BYTES * len(chunk) for chunk in chunks.looped * chunks.times + chunks.rest]
    parts = np.split(filters.reshape(len(filters), -1), np.cumsum(sizes[:-1], dtype=int), axis=1)
    blocks = [
        _joined([*(part[block] for part in parts), *own.constants(block)])
        for block in channel_blocks(window, LANES)
    ]
    movers = Movers(
        "pie/copy_bytes",
        "pie/fill_bytes",
        f"pie/copy_rows_{tile.dtype}",
        takes_rows=lambda run, _: run * tile.dtype.size < VECTOR_BYTES,
        in_bytes=True,
        reads_runs=lambda run, _: by_rows and run == tile.run,
    )
    return Packing(tile, [Blocks("weights", blocks, own.model_bytes), own.shared], LANES, 1, movers)


def _side_by_side(op: Op) -> int:
    """How many pixels of a depthwise layer share a vector. Their inputs must be neighbours too."""
    window = window_of(op)
    pixels = min(VECTOR_BYTES // window.out_channels, window.columns.outputs)
    is_thin = window.in_channels == window.out_channels < LANES and window.columns.stride == 1
    fits = is_thin and op.output.dtype is DType.INT8 and lines_of(op, IN_QACC, pixels)
    return pixels if fits else 1


def pack_depthwise(op: Op) -> Packing:
    """A block has a vector for each tap, and then the constants of each half of its channels."""
    window, pixels = window_of(op), _side_by_side(op)
    own = _Finishing(op, IN_QACC, pixels)
    count, taps = own.filters.shape
    blocks = []
    for first in range(0, count, VECTOR_BYTES):
        block = range(count)[first : first + VECTOR_BYTES]
        halves = (own.constants(half) for half in (block[:LANES], block[LANES:]) if half)
        weights = own.filters[block].astype(np.int8).T
        blocks.append(_joined([*weights, *(part for half in halves for part in half)]))
    count //= pixels
    widths = tuple(filter(None, (VECTOR_BYTES * (count >= VECTOR_BYTES), count % VECTOR_BYTES)))
    tile = LanesTile(taps, depth_multiplier(window), widths, pixels, op.output.dtype, own.finish)
    return Packing(tile, [Blocks("weights", blocks, own.model_bytes), own.shared], VECTOR_BYTES)


def fits_qacc(op: Op) -> bool:
    """Whether no sum of a depthwise layer saturates, whatever the bytes that it multiplies."""
    filters = sums_of(op).filters if op.specialises else channels_of(op).worst
    return bool(128 * np.abs(filters).sum(axis=1).max() < 2 ** (QACC_BITS - 1))
