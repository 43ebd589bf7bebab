"""Convolution of any geometry, and fully connected: eight sums, each fed by VMLADAVA."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.helium.packing import LANES, VECTOR_BYTES, scale_vectors, words
from codegen.kernels.nests.channels import SCALING_RULES, Channels, Epilogue, channels_of
from codegen.kernels.nests.windows import (
    WIDE_GROUPS,
    Stream,
    blocked_lowering,
    channel_blocks,
    window_of,
)
from codegen.kernels.protocol import Kernel, Lowering, Speed
from codegen.ops.linear import OPERATORS


@dataclass(frozen=True)
class Tile:
    # Inputs in a sum.
    length: int
    epilogue: Epilogue
    unrolls: bool

    def gap(self, width: int) -> int:
        """Bytes after a block's weights. A ragged last step loads a whole vector of each filter."""
        overrun = -self.length % VECTOR_BYTES if self.epilogue.shared else 0
        return overrun + -(self.length * width + overrun) % 4


def _lower(op: Op, unrolls: bool) -> Lowering:
    window, channels = window_of(op), channels_of(op)
    tile = Tile(channels.filters.shape[1], channels.epilogue, unrolls)
    is_vector = window.rows.outputs * window.columns.outputs == 1
    is_even = window.out_channels // window.groups % (2 * LANES) == 0
    shape = (1, 2 * LANES if is_even else LANES) if is_vector else (2, LANES)
    blocks = [_pack(channels, tile, block) for block in channel_blocks(window, shape[1])]
    stream = Stream("weights", blocks, channels.model_bytes)
    return blocked_lowering(op, "helium", tile, shape, [stream], slack=VECTOR_BYTES)


def _pack(channels: Channels, tile: Tile, block: range) -> Array:
    """Biases, 16 weights of each filter in turn, and then the scales."""
    filters = channels.filters[block.start : block.stop].astype(np.int8)
    whole = tile.length - tile.length % VECTOR_BYTES
    steps = filters[:, :whole].reshape(len(block), -1, VECTOR_BYTES).transpose(1, 0, 2)
    parts = [channels.bias[block.start : block.stop].astype("<i4"), steps, filters[:, whole:]]
    parts.append(np.zeros(tile.gap(len(block)), np.int8))
    for first in range(0, len(block), LANES):
        parts += scale_vectors(channels, block[first : first + LANES])
    return words(parts)


_SPEED = Speed(per_mac=0.115, per_output=3, per_call=60, tile=2, leftover=0.4)


def kernel(unrolls: bool) -> Kernel:
    lower, rules = partial(_lower, unrolls=unrolls), (WIDE_GROUPS, *SCALING_RULES)
    return Kernel("conv_s8_mve", tuple(OPERATORS), ("int8",), lower, rules, speed=_SPEED)
