"""Depthwise convolution: 4 channels to a pass, and 2 taps to an SMLAD."""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.arm_dsp.packing import halfwords, weight_stream
from codegen.kernels.nests.channels import SCALING_RULES, Channels, Epilogue, channels_of
from codegen.kernels.nests.windows import DEPTHWISE, depthwise_lowering
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed
from codegen.ops.linear import OPERATORS

_BLOCK = 4


@dataclass(frozen=True)
class Tile:
    taps: int
    # Channels that the last pass shares with the one before, so that it too is a whole word.
    overlap: int
    epilogue: Epilogue


def _lower(op: Op) -> Lowering:
    window = OPERATORS[op.kind].window(op)
    channels = channels_of(op)
    count = window.out_channels
    tile = Tile(window.taps, -count % _BLOCK, channels.epilogue)
    blocks = [_pack(channels, min(c, count - _BLOCK)) for c in range(0, count, _BLOCK)]
    if tile.overlap:
        blocks = [np.concatenate(blocks)]
    weights = weight_stream(blocks, channels)
    return depthwise_lowering(op, "arm_dsp", tile, [weights], count if tile.overlap else _BLOCK)


def _pack(channels: Channels, first: int) -> Array:
    """Biases, a word for each pair of taps and channel, two for an odd last tap, then scales."""
    block = slice(first, first + _BLOCK)
    taps = channels.filters[block].T
    paired = len(taps) - len(taps) % 2
    parts = (
        channels.bias[block],
        halfwords(taps[0:paired:2], taps[1:paired:2]),
        halfwords(taps[paired:, :2], taps[paired:, 2:]),
        channels.scales[block],
    )
    return np.concatenate([part.reshape(-1) for part in parts])


_RULES = (
    *DEPTHWISE,
    Rule(f"{_BLOCK} channels or more", lambda op: op.output.shape[-1] >= _BLOCK),
    *SCALING_RULES,
)

_SPEED = Speed(per_mac=1.6, per_output=9, per_call=50)

KERNEL = Kernel("depthwise_s8_1x4", ("DEPTHWISE_CONV_2D",), ("int8",), _lower, _RULES, speed=_SPEED)
