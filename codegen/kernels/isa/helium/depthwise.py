"""Depthwise convolution: 16 or 8 channels to a pass, summed in 16 bits while they fit."""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.helium.packing import LANES, in_lanes, scale_vectors, words
from codegen.kernels.nests.channels import SCALING_RULES, Channels, Epilogue, channels_of
from codegen.kernels.nests.windows import DEPTHWISE, Stream, depthwise_lowering
from codegen.kernels.protocol import Kernel, Lowering, Speed

_NARROW, _WIDE = 8, 16


@dataclass(frozen=True)
class Tile:
    # The taps of each 16-bit sum.
    sums: tuple[range, ...]
    # Channels in a pass. Fewer than 8 only if the layer has no more.
    width: int
    # Channels that the last pass shares with the one before, so that it too is a whole block.
    overlap: int
    epilogue: Epilogue


def _short_sums(filters: Array) -> tuple[range, ...]:
    sums, first = [], 0
    for tap in range(1, filters.shape[1]):
        if 128 * np.abs(filters[:, first : tap + 1]).sum(axis=1).max() >= 2**15:
            sums.append(range(first, tap))
            first = tap
    return *sums, range(first, filters.shape[1])


def _lower(op: Op) -> Lowering:
    channels, count = channels_of(op), op.output.shape[-1]
    # A second wide pass that mostly repeats the first would cost more than narrow ones.
    pays = -count % _WIDE < min(_NARROW, count // 4) or count > 4 * _WIDE
    width = _WIDE if count >= _WIDE and pays else min(count, _NARROW)
    tile = Tile(_short_sums(channels.filters), width, -count % width, channels.epilogue)
    firsts = (min(first, count - width) for first in range(0, count, width))
    lanes = np.arange(max(width, _NARROW))
    blocks = [_pack(channels, np.minimum(lanes + c, count - 1)) for c in firsts]
    if tile.overlap:
        blocks = [np.concatenate(blocks)]
    weights = Stream("weights", blocks, channels.model_bytes).constant()
    return depthwise_lowering(op, "helium", tile, [weights], count if tile.overlap else width)


def _pack(channels: Channels, block: Array) -> Array:
    """Biases, each tap's weights, and then the scales. The vectors take the channels in turn."""
    vectors = block.reshape(LANES, -1).T.tolist()
    scales = zip(*(scale_vectors(channels, members) for members in vectors), strict=True)
    biases = (in_lanes(channels.bias[members], "<i4") for members in vectors)
    taps = channels.filters[block].T.astype(np.int8)
    return words([*biases, taps, *(vector for step in scales for vector in step)])


KERNEL = Kernel(
    "depthwise_s8_mve",
    ("DEPTHWISE_CONV_2D",),
    ("int8",),
    _lower,
    (*DEPTHWISE, *SCALING_RULES),
    speed=Speed(per_mac=0.6, per_output=3, per_call=60),
)
