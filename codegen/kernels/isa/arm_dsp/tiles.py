"""The shapes of the SMLAD tiles, and the stream of words that each reads."""

import math
from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import Array, Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.arm_dsp import sliding
from codegen.kernels.isa.arm_dsp.packing import (
    CHUNK,
    can_mix,
    halfwords,
    in_chunks,
    pack_block,
    pack_raised,
    raised,
    scale_words,
    shifting_by_product,
    stored_key,
)
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing
from codegen.kernels.nests.operands import INT8, Operands
from codegen.kernels.nests.strips import lying, row_pitch
from codegen.kernels.nests.windows import channel_blocks, window_of
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.kernels.requantise.slopes import sloped

_BLOCK = 4
# These keep a tile, with what calls it, within a code cache of 1 KiB.
_MOST_CHUNKS = 20
# The copying of each block, or the widening of each row, shares the cache with the tile.
_MOST_SHARING_CHUNKS = 16
# Chunks on any operands but int8 have more instructions.
_MOST_OTHER_CHUNKS = 14
_MOST_ROLLED_CHUNKS = 4
_MOST_SLIDING_CYCLES = 190
# A tile for leftover pixels seldom runs, so it is kept short to save flash.
_MOST_RARE_CHUNKS = 8


@dataclass(frozen=True)
class DspProduct:
    inputs: int
    mixed: bool
    epilogue: Epilogue
    unrolls: bool
    operands: Operands


@dataclass(frozen=True)
class DspConvolution:
    """Each chunk takes two inputs. Distances are in bytes of the widened input."""

    chunks: int
    # Chunks that lie evenly spaced, and how far apart they and their runs are.
    run: int
    chunk_bytes: int
    run_bytes: int
    # From one pixel to the next, and from one whole tile to the next.
    pixel_bytes: int
    tile_bytes: int
    mixed: bool
    epilogue: Epilogue
    # Chunks in one turn of the loop.
    turn: int
    operands: Operands
    # The same for a tile of fewer than 3 pixels, if that is shorter because it seldom runs.
    rare_turn: int = 0
    # Whether each mixed pair is packed as `raised` has it.
    is_raised: bool = False
    # Whether every call for 3 pixels has a count of 1.
    is_alone: bool = False
    # Whether calls for 3 pixels read their weights from RAM.
    is_copied: bool = False


@dataclass(frozen=True)
class DspSliding:
    # Rows of the filter, and its taps and stride along one.
    rows: int
    taps: int
    stride: int
    epilogue: Epilogue
    # Whether the layer has one row of output, as one along time has, so needs no loop over rows.
    is_one_row: bool = False

    @property
    def row_words(self) -> int:
        return len(sliding.weight_pairs(self.taps, self.stride))

    def batches(self, pixels: int) -> tuple[sliding.Batch, ...]:
        return sliding.slide(self.taps, self.stride, pixels)


@dataclass(frozen=True)
class DspWinograd:
    rows: int
    depth: int
    epilogue: Epilogue

    @property
    def turn(self) -> int:
        """Words of each row in one turn of the loop."""
        fitting = (n for n in range(2, 11, 2) if self.depth // 2 % n == 0 and n * self.rows <= 12)
        return max(fitting, default=2)


@dataclass(frozen=True)
class DspDepthwise:
    taps: int
    # Channels that the last pass shares with the one before, so that it too is a whole word.
    overlap: int
    epilogue: Epilogue


def _stream(blocks: list[Array], channels: Channels) -> list[Blocks]:
    return [Blocks("weights", [block.astype(np.uint32) for block in blocks], channels.model_bytes)]


def _fastest(op: Op) -> Channels:
    """With the shortest epilogue that is exact."""
    return shifting_by_product(sloped(op))


def _turn(chunks: int, run: int, most: int) -> int:
    """The first chunk stands apart, to add the bias. The code has at most `most` chunks in all."""
    if chunks <= most:
        return 0

    def cost(turn: int) -> tuple[int, int, int]:
        turns, rest = divmod(chunks - 1, turn)
        # A turn takes 4 cycles of its own, and each run of up to 3 words of weights takes one.
        cycles = turns * (4 + math.ceil(turn / 3)) + math.ceil(rest / 3)
        return max(1 + turn + rest, most), cycles, 1 + turn + rest

    return min(range(run, max(most, run + 1), run), key=cost)


def _most_chunks(operands: Operands, most: int) -> int:
    return most if operands == INT8 else min(most, _MOST_OTHER_CHUNKS)


def longest_turn(operands: Operands, unrolls: bool) -> int:
    """The most chunks in one iteration of the convolution tile's inner loop."""
    most = _most_chunks(operands, _MOST_CHUNKS if unrolls else _MOST_ROLLED_CHUNKS) - 1
    return most - most % (3 if operands == INT8 else operands.per_byte)


def _paired(op: Op, filters: Array, place: tuple[int, ...], period: int, most: int) -> Packing:
    """3 pixels by 2 channels. `filters` are [channel, chunk, 2]."""
    operands, chunks = Operands.of(op), filters.shape[1]
    channels, filters = operands.stored(_fastest(op)), operands.as_bytes(filters)
    most = _most_chunks(operands, most)
    period = math.lcm(period, operands.per_byte)
    # An odd last channel is packed twice.
    pairs = [[block[0], block[-1]] for block in channel_blocks(window_of(op), 2)]
    mixed = can_mix(channels.worst[np.ravel(pairs)], operands)
    lifted = [own for pair in pairs if mixed and (own := raised(channels, pair))]
    if is_raised := len(lifted) == len(pairs):
        blocks = [pack_raised(own, filters[pair]) for own, pair in zip(lifted, pairs, strict=True)]
    else:
        key = stored_key(operands)
        blocks = [pack_block(channels, filters, pair, mixed, 1, key) for pair in pairs]
    run, chunk_bytes, run_bytes, pixel_bytes, tile_bytes = place
    # Pixels are left over once in a panel, but once in every row of windows that lie in runs.
    is_rare = run == chunks and most > _MOST_RARE_CHUNKS and op.output.count >= 24 * len(filters)
    tile = DspConvolution(
        *(chunks, run, chunk_bytes, run_bytes, pixel_bytes, tile_bytes),
        *(mixed, channels.epilogue, _turn(chunks, period, most), operands.in_code),
        rare_turn=_turn(chunks, period, _MOST_RARE_CHUNKS) if is_rare else 0,
        is_raised=is_raised,
    )
    return Packing(tile, _stream(blocks, channels), 2, 3)


def _widening_helper(op: Op) -> str:
    """Each takes any count. This is the shortest that is fast for what the nest widens at once."""
    window = window_of(op)
    length = window.taps * window.depth
    count = length + -length % CHUNK if window.taps > 1 and window.depth % CHUNK else window.depth
    if count < 16 or op.input(0).dtype.size > 1:
        return "arm_dsp/widen"
    return "arm_dsp/widen_medium" if count < 32 else "arm_dsp/widen_long"


def pack_convolution(op: Op, unrolls: bool) -> Packing:
    """The pixels' windows are widened first, and interleaved word by word."""
    filters = channels_of(op).filters
    chunks = in_chunks(np.pad(filters, ((0, 0), (0, -filters.shape[1] % CHUNK))), Operands.of(op))
    count = chunks.shape[1]
    most = _MOST_CHUNKS if unrolls else _MOST_ROLLED_CHUNKS
    packing = _paired(op, chunks, (count, 12, 0, 4, 12 * count), 1, most)
    movers = Movers(
        _widening_helper(op), "arm_dsp/fill_lane", interleave=CHUNK, copy_block="arm_dsp/copy_block"
    )
    tile, operands = packing.tile, Operands.of(op)
    assert isinstance(tile, DspConvolution)
    turn = _turn(count, operands.per_byte, _most_chunks(operands, min(most, _MOST_SHARING_CHUNKS)))
    return packing._replace(
        movers=movers,
        only_tile=replace(tile, is_alone=True),
        copied_tile=replace(tile, turn=turn, is_copied=True),
    )


def chunks_in_row(window: Window) -> int:
    return -(-window.columns.kernel * window.depth // 2)


def pack_direct(op: Op) -> Packing:
    window, filters = window_of(op), channels_of(op).filters
    rows = filters.reshape(len(filters), window.rows.kernel, -1)
    chunks = np.pad(rows, ((0, 0), (0, 0), (0, rows.shape[2] % 2))).reshape(len(filters), -1, 2)
    pitch, overlaps = row_pitch(window)
    run, size = chunks_in_row(window), 4 if overlaps else 2
    pixel_bytes = window.columns.stride * window.depth * size
    place = run, 2 * size, 2 * pitch * window.rows.dilation, pixel_bytes, 3 * pixel_bytes
    most = min(_MOST_SHARING_CHUNKS, _most_chunks(Operands.of(op), _MOST_CHUNKS) - 1)
    return _paired(op, chunks, place, run, most)._replace(movers=Movers("arm_dsp/widen_row"))


def _row_cycles(window: Window, pixels: int) -> int:
    """Roughly, for one row of one channel: enough to choose a tile's pixels before it is built."""
    full, rest = divmod(window.columns.outputs, pixels)

    def tile(size: int) -> int:
        batches = sliding.slide(window.columns.kernel, window.columns.stride, size)
        return window.rows.kernel * sliding.cycles(batches) + 9

    return full * tile(pixels) + 6 * (full > 1) + (rest and tile(rest) + 6)


def sliding_pixels(window: Window) -> int:
    """Of the fastest tile that fits the code cache, or 0. One that repeats must keep to words."""
    columns = window.columns

    def fits(pixels: int) -> bool:
        if columns.kernel > _MOST_SLIDING_CYCLES // 4:
            return False
        batches = sliding.slide(columns.kernel, columns.stride, pixels)
        repeats = pixels * columns.stride % 2 == 0 or pixels == columns.outputs
        return repeats and window.rows.kernel * sliding.cycles(batches) <= _MOST_SLIDING_CYCLES

    sizes = filter(fits, range(1, min(columns.outputs, 6) + 1))
    return min(sizes, key=lambda pixels: _row_cycles(window, pixels), default=0)


def pack_planes(op: Op) -> Packing:
    """For each channel: its bias, its rows' pairs of taps, and its scale."""
    window, channels = lying(window_of(op)), _fastest(op)
    rows, taps, stride = window.rows.kernel, window.columns.kernel, window.columns.stride
    filters = np.pad(channels.filters.reshape(-1, rows, taps), ((0, 0), (0, 0), (0, 1)))
    firsts = np.array(sliding.weight_pairs(taps, stride))
    pairs = halfwords(filters[..., firsts], filters[..., firsts + 1]).reshape(len(filters), -1)
    words = np.column_stack([channels.bias, pairs, scale_words(channels)])
    # As [input channel, multiple, word]. A pass takes one multiple of each of its planes.
    words = words.reshape(window.groups, window.channel_group, -1)
    width = min(window.groups, _BLOCK)
    starts = (min(first, window.groups - width) for first in range(0, window.groups, width))
    blocks = [words[first : first + width].swapaxes(0, 1) for first in starts]
    tile = DspSliding(rows, taps, stride, channels.epilogue, window.rows.outputs == 1)
    movers = Movers("arm_dsp/split_row")
    return Packing(tile, _stream(blocks, channels), width, sliding_pixels(window), movers)


def pack_winograd(op: Op) -> Packing:
    """The filters stay as they are, in the order in which a block's forms are made of them."""
    window, channels = window_of(op), _fastest(op)
    tile = DspWinograd(window.rows.kernel, window.depth, channels.epilogue)
    filters = channels.filters.reshape(
        -1, 2, tile.rows, 3, tile.depth // (2 * tile.turn), tile.turn // 2, CHUNK
    )
    # As [block, turn, row, word, channel, tap, input].
    ordered = np.ascontiguousarray(filters.transpose(0, 4, 2, 5, 1, 3, 6), np.int8)
    scales = np.column_stack([channels.bias, scale_words(channels)]).reshape(len(filters), -1)
    blocks = list(np.hstack([ordered.view("<u4").reshape(len(filters), -1), scales]))
    return Packing(tile, _stream(blocks, channels), 2, 4)


def pack_dense(op: Op, unrolls: bool) -> Packing:
    return pack_vectors(
        shifting_by_product(channels_of(op)), window_of(op), unrolls, Operands.of(op)
    )


def pack_vectors(
    channels: Channels, window: Window, unrolls: bool, operands: Operands = INT8
) -> Packing:
    """One vector, where it lies, by 4 channels."""
    inputs, mixed = channels.filters.shape[1], can_mix(channels.worst, operands)
    # A ragged last chunk backs up to end with the vector. Inputs that it rereads weigh nothing.
    filters = np.insert(channels.filters, [inputs - inputs % CHUNK] * (-inputs % CHUNK), 0, axis=1)
    channels, chunks = operands.stored(channels), in_chunks(operands.as_bytes(filters), operands)
    members = channel_blocks(window, _BLOCK)
    key = stored_key(operands)
    blocks = [pack_block(channels, chunks, list(own), mixed, len(own), key) for own in members]
    tile = DspProduct(inputs, mixed, channels.epilogue, unrolls, operands.in_code)
    return Packing(tile, _stream(blocks, channels), _BLOCK)


def pack_depthwise(op: Op) -> Packing:
    """4 channels to a pass, and 2 taps to an SMLAD."""
    channels = shifting_by_product(channels_of(op))
    count, taps = channels.filters.shape
    blocks = [_depthwise_block(channels, min(c, count - _BLOCK)) for c in range(0, count, _BLOCK)]
    tile = DspDepthwise(taps, -count % _BLOCK, channels.epilogue)
    return Packing(tile, _stream(blocks, channels), _BLOCK)


def _depthwise_block(channels: Channels, first: int) -> Array:
    """Biases, a word for each pair of taps and channel, two for an odd last tap, then scales."""
    block = slice(first, first + _BLOCK)
    taps = channels.filters[block].T
    paired = len(taps) - len(taps) % 2
    parts = (
        channels.bias[block],
        halfwords(taps[0:paired:2], taps[1:paired:2]),
        halfwords(taps[paired:, :2], taps[paired:, 2:]),
        scale_words(channels, block),
    )
    return np.concatenate([part.reshape(-1) for part in parts])
