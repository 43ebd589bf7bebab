"""The shapes of Helium's tiles, and the bytes that each reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing, as_words
from codegen.kernels.nests.operands import INT8, Operands, in_nibbles
from codegen.kernels.nests.windows import channel_blocks, window_of
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import Epilogue

_LANES, _NARROW, _VECTOR_BYTES = 4, 8, 16
# An int8 result is shifted to the top byte of its lane, because VQSHL then saturates it too.
TOP_BYTE = 24
_MOVERS = Movers(
    "helium/copy_bytes",
    "helium/fill_bytes",
    "helium/copy_rows",
    lambda _, length: length <= 1024,
    slack=_VECTOR_BYTES,
    in_bytes=True,
)


def passes(count: int, lanes: int = _VECTOR_BYTES) -> int:
    """The vectors that hold this many values."""
    return -(-count // lanes)


def reads_runs(run: int, length: int) -> bool:
    """Whether the product's tile reads a window in place. It then unrolls all of the sum."""
    return run % _VECTOR_BYTES == 0 and length <= 18 * _VECTOR_BYTES


@dataclass(frozen=True)
class HeliumProduct:
    """What the code of `conv_tile` depends on, besides its shape."""

    # Inputs in a sum.
    length: int
    epilogue: Epilogue
    # Whether a turn of the inner loop takes several vectors of input, or only one.
    unrolls: bool
    operands: Operands

    @property
    def lanes(self) -> int:
        return _VECTOR_BYTES // self.operands.values.size

    def gap(self, width: int) -> int:
        """Bytes after a block's weights. A ragged last chunk still loads whole vectors."""
        overrun = 0 if self.epilogue.words else -self.length % self.lanes
        return overrun + -(self.length * passes(width, self.operands.per_byte) + overrun) % 4


@dataclass(frozen=True)
class HeliumDepthwise:
    """What the code of `depthwise_tile` depends on, besides where its taps lie."""

    # The taps in groups. The products of a group's taps are sure to add up within 16 bits.
    sums: tuple[range, ...]
    # Channels in a pass. Fewer than 8 only if the layer has no more.
    width: int
    # Channels that the last pass shares with the one before, so that it too is a whole block.
    overlap: int
    epilogue: Epilogue

    @property
    def taps(self) -> int:
        return self.sums[-1].stop


def product_width(window: Window, pixels: int) -> int:
    """The channels in a block. A lone pixel has the registers for twice as many."""
    is_wide = pixels == 1 and window.out_channels // window.groups % _NARROW == 0
    return _NARROW if is_wide else _LANES


def pack_product(op: Op, unrolls: bool) -> Packing:
    window, operands = window_of(op), Operands.of(op)
    pixels = min(window.rows.outputs * window.columns.outputs, 2)
    return pack_matrix(operands.stored(channels_of(op)), window, pixels, unrolls, operands)


def pack_matrix(
    channels: Channels,
    window: Window,
    pixels: int = 1,
    unrolls: bool = True,
    operands: Operands = INT8,
) -> Packing:
    """For `conv_tile`, whose eight sums are 2 pixels by 4 channels, or 1 pixel by 4 or 8."""
    tile = HeliumProduct(channels.filters.shape[1], channels.epilogue, unrolls, operands)
    width = product_width(window, pixels)
    blocks = [_product_block(channels, tile, block) for block in channel_blocks(window, width)]
    size = operands.values.size
    movers = _MOVERS._replace(
        reads_runs=lambda run, n: unrolls and reads_runs(run * size, n * size)
    )
    return Packing(tile, [Blocks("weights", blocks, channels.model_bytes)], width, pixels, movers)


def _product_block(channels: Channels, tile: HeliumProduct, block: range) -> Array:
    """Biases, a vector of each filter in turn, and then the scales. int4 filters go in pairs."""
    filters = tile.operands.as_bytes(channels.filters[block.start : block.stop]).astype(np.uint8)
    filters = in_nibbles(filters) if tile.operands.is_packed else filters
    whole = tile.length - tile.length % tile.lanes
    chunks = filters[:, :whole].reshape(len(filters), -1, tile.lanes).transpose(1, 0, 2)
    parts = [channels.bias[block.start : block.stop].astype("<i4"), chunks, filters[:, whole:]]
    parts.append(np.zeros(tile.gap(len(block)), np.int8))
    for first in range(0, len(block), _LANES):
        parts += _scale_vectors(channels, block[first : first + _LANES])
    return as_words(parts)


def depthwise_width(op: Op) -> int:
    """The channels in a pass: 16 or 8, unless the layer has fewer."""
    count, wide = op.output.shape[-1], _VECTOR_BYTES
    # A second wide pass that mostly repeats the first would cost more than narrow ones.
    pays = -count % wide < min(_NARROW, count // 4) or count > 4 * wide
    return wide if count >= wide and pays and op.output.dtype is DType.INT8 else min(count, _NARROW)


def pack_depthwise(op: Op) -> Packing:
    """The products are summed in 16 bits while they fit."""
    channels, count, width = channels_of(op), op.output.shape[-1], depthwise_width(op)
    tile = HeliumDepthwise(_short_sums(channels.worst), width, -count % width, channels.epilogue)
    firsts = (min(first, count - width) for first in range(0, count, width))
    lanes = np.arange(max(width, _NARROW))
    blocks = [_depthwise_block(channels, np.minimum(lanes + c, count - 1)) for c in firsts]
    return Packing(tile, [Blocks("weights", blocks, channels.model_bytes)], width)


def _short_sums(filters: Array) -> tuple[range, ...]:
    """Groups the taps, so that no int8 input can take a group's sum beyond 16 bits."""
    sums, first = [], 0
    for tap in range(1, filters.shape[1]):
        if 128 * np.abs(filters[:, first : tap + 1]).sum(axis=1).max() >= 2**15:
            sums.append(range(first, tap))
            first = tap
    return *sums, range(first, filters.shape[1])


def _depthwise_block(channels: Channels, block: Array) -> Array:
    """Biases, each tap's weights, and then the scales. The vectors take the channels in turn."""
    vectors = block.reshape(_LANES, -1).T.tolist()
    scales = zip(*(_scale_vectors(channels, members) for members in vectors), strict=True)
    biases = (_in_lanes(channels.bias[members], "<i4") for members in vectors)
    # Less their zero point, uint8 weights need 9 bits.
    taps = channels.filters[block].T.astype(
        "<i2" if channels.epilogue.dtype is DType.UINT8 else "i1"
    )
    return as_words([*biases, taps, *(vector for stage in scales for vector in stage)])


def _scale_vectors(channels: Channels, members: Sequence[int]) -> list[Array]:
    """Any gains, mantissas, offsets, and the shifts that leave an int8 in its lane's top byte."""
    if not channels.epilogue.words:
        return []
    *words, shifts = channels.scales[list(members)].T
    top = TOP_BYTE if channels.epilogue.dtype is DType.INT8 else 0
    return [*(_in_lanes(part, "<i4") for part in words), _in_lanes(top - shifts, "i1")]


def _in_lanes(values: Array, dtype: str) -> Array:
    return np.pad(values, (0, -len(values) % _LANES)).astype(dtype)
