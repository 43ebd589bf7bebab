"""The shapes of the MAC16 tiles, and the stream of words that each reads.

MAC16 multiplies halfwords, so inputs are widened in scratch. int8 ones get 128 added, which lets
masks do that work, and the biases cancel it.
"""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.assembly.xtensa.requantise import ScalarFinish, channel_words
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing
from codegen.kernels.nests.strips import lying
from codegen.kernels.nests.windows import channel_blocks, window_of
from codegen.kernels.requantise.channels import Channels, channels_of

# The products that take each of MAC16's four registers through one load. Windows are padded to it.
ROUND = 4
# What makes an int8 value unsigned.
OFFSET = 128
# A weight that is left in the top byte of its halfword is shifted left this far.
TOP_BYTE = 8
PLANES = 4
# These bound the code that is unrolled: the values of a window, and the taps of a row of pixels.
_LONGEST_UNROLLED_WINDOW = 64
_MOST_UNROLLED_TAPS = 64
# A shorter sum does not repay the shift that weights in the top byte need.
_TOP_BYTE_PAYS_FROM = 24


@dataclass(frozen=True)
class Mac16Product:
    # Inputs in a sum, padded to whole rounds.
    length: int
    scaling: ScalarFinish
    # What is taken off each stored byte to give a weight. If None, the bytes are signed, and each
    # is widened as 256 times itself.
    weight_zero: int | None

    @property
    def raised_bits(self) -> int:
        """How far the widened weights, and so the sums, are shifted left."""
        return TOP_BYTE if self.weight_zero is None else self.scaling.raised_bits


@dataclass(frozen=True)
class Mac16Vector:
    # Inputs in a sum, before they are padded to whole rounds.
    inputs: int
    scaling: ScalarFinish


@dataclass(frozen=True)
class Mac16Sliding:
    # Rows of the filter, and its taps and stride along one.
    rows: int
    taps: int
    stride: int
    scaling: ScalarFinish

    @property
    def words(self) -> int:
        """Of one filter's weights, two to a word."""
        return -(-self.rows * self.taps // 2)


def in_rounds(length: int) -> int:
    return length + -length % ROUND


def has_small_sums(op: Op) -> bool:
    """Whether the accumulator's low word holds 256 times any sum of a layer with signed bytes."""
    is_signed = op.input(0).dtype is not DType.UINT8
    return is_signed and channels_of(op).largest_sum < 1 << 31 - TOP_BYTE


def _takes_words(op: Op) -> bool:
    """Whether a window is runs of whole words, which are widened in the order 0, 2, 1, 3."""
    return op.input(0).dtype.size == 1 and window_of(op).depth % ROUND == 0


def _movers(op: Op, slack: int) -> Movers:
    dtype, plain = op.input(0).dtype, Movers(dtype=DType.INT16, slack=slack, spacing=ROUND)
    if dtype is DType.INT16:
        return plain
    unit = "words" if _takes_words(op) else "bytes"
    movers = plain._replace(copy=f"mac16/widen_{dtype}_{unit}", fill=f"mac16/fill_{dtype}")
    if dtype is DType.UINT8 or _takes_words(op):
        return movers
    return movers._replace(
        copy_rows="mac16/widen_window",
        takes_rows=lambda _, length: length <= _LONGEST_UNROLLED_WINDOW,
    )


def _in_order_of_use(op: Op, filters: Array) -> Array:
    """Padded to whole rounds, with each weight where the movers put its input."""
    filters = np.pad(filters, ((0, 0), (0, -filters.shape[1] % ROUND)))
    if _takes_words(op):
        return filters.reshape(len(filters), -1, 2, 2).swapaxes(2, 3).reshape(filters.shape)
    return filters


def _biases(op: Op, channels: Channels) -> Array:
    offset = OFFSET if op.input(0).dtype is DType.INT8 else 0
    return np.asarray(channels.bias - offset * channels.filters.sum(axis=1))


def _numbers(channels: Channels, starts: Array) -> Array:
    """The words of a `ScalarRequantiser`, with the accumulator's first value as the bias."""
    return np.column_stack([starts, channel_words(channels)[:, 1:]]).astype(np.uint32)


def _as_words(values: Array, dtype: str) -> Array:
    return np.ascontiguousarray(values.astype(dtype)).reshape(len(values), -1).view("<u4")


def product_tile(op: Op) -> Mac16Product:
    channels = channels_of(op)
    length = in_rounds(channels.filters.shape[1])
    zero: int | None = op.input(1).zero_point if op.input(0).dtype is DType.UINT8 else OFFSET
    if length >= _TOP_BYTE_PAYS_FROM and has_small_sums(op):
        zero = None
    return Mac16Product(length, ScalarFinish.of(channels), zero)


def pack_product(op: Op) -> Packing:
    """For each channel: its weights as bytes, and its numbers."""
    channels, tile = channels_of(op), product_tile(op)
    # The weights are one halfword out of step with the inputs, so the first comes last.
    rotated = np.roll(_in_order_of_use(op, channels.filters), -1, axis=1)
    # A stored word becomes two: of its bytes 1 and 3, and then of its bytes 0 and 2.
    stored = rotated.reshape(len(rotated), -1, ROUND)[..., [2, 0, 3, 1]] + (tile.weight_zero or 0)
    numbers = _numbers(channels, _biases(op, channels) << tile.raised_bits)
    blocks = list(np.hstack([_as_words(stored, "u1"), numbers]))
    # The tile widens a channel's weights into the scratch after the last window.
    movers = _movers(op, slack=tile.length)
    return Packing(tile, [Blocks("weights", blocks, channels.model_bytes)], 1, movers=movers)


def vector_tile(op: Op) -> Mac16Vector:
    channels = channels_of(op)
    return Mac16Vector(channels.filters.shape[1], ScalarFinish.of(channels))


def pack_vector(op: Op) -> Packing:
    """For each two channels: a halfword of both their weights for each input, and their numbers."""
    channels, tile = channels_of(op), vector_tile(op)
    filters, biases = _in_order_of_use(op, channels.filters), _biases(op, channels)
    is_real = np.arange(filters.shape[1]) < tile.inputs
    blocks = channel_blocks(window_of(op), 2)
    lows, highs = (np.array([block[end] for block in blocks]) for end in (0, -1))
    is_pair = lows != highs
    halfwords = (filters[highs] * is_pair[:, None] << TOP_BYTE) + (filters[lows] + OFFSET) * is_real
    # The weights are one halfword out of step with the inputs.
    weights = _as_words(np.pad(halfwords, ((0, 0), (1, 1))), "<u2")
    # The tile takes the high channel's whole sum off the low one's, so its bias is put back here.
    starts = biases << TOP_BYTE
    starts[lows] = biases[lows] + starts[highs] * is_pair
    numbers = _numbers(channels, starts)
    parts = [np.append(own, numbers[list(b)]) for own, b in zip(weights, blocks, strict=True)]
    movers = _movers(op, slack=ROUND)
    return Packing(tile, [Blocks("weights", parts, channels.model_bytes)], 2, movers=movers)


def sliding_pixels(window: Window) -> int:
    """A narrow row is one tile. A tile that repeats must move on by whole words."""
    columns = window.columns
    if columns.outputs * window.taps <= _MOST_UNROLLED_TAPS:
        return columns.outputs
    return min(columns.outputs, 2)


def sliding_tile(op: Op) -> Mac16Sliding:
    window = lying(window_of(op))
    shape = window.rows.kernel, window.columns.kernel, window.columns.stride
    return Mac16Sliding(*shape, ScalarFinish.of(channels_of(op)))


def pack_planes(op: Op) -> Packing:
    """For each channel: its weights as halfwords, and its numbers."""
    window, channels, tile = lying(window_of(op)), channels_of(op), sliding_tile(op)
    raised = tile.scaling.raised_bits
    weights = np.pad(channels.filters << raised, ((0, 0), (0, window.taps % 2)))
    numbers = _numbers(channels, _biases(op, channels) << raised)
    # As [input channel, multiple, word]. A pass takes one multiple of each of its planes.
    words = np.hstack([_as_words(weights, "<u2"), numbers])
    words = words.reshape(window.groups, window.channel_group, -1)
    width, pixels = min(window.groups, PLANES), sliding_pixels(window)
    starts = (min(first, window.groups - width) for first in range(0, window.groups, width))
    blocks = [words[first : first + width].swapaxes(0, 1) for first in starts]
    # The tile loads the first two words of the pixels after its last.
    movers = Movers("mac16/split_row", slack=pixels * tile.stride // 2 + 2)
    return Packing(tile, [Blocks("weights", blocks, channels.model_bytes)], width, pixels, movers)
