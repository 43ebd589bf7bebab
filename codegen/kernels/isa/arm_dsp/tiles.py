"""The shapes of the SMLAD tiles, and the stream of words that each reads."""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.arm_dsp.packing import STEP, can_mix, halfwords, pack_block
from codegen.kernels.nests.channels import Channels, channels_of
from codegen.kernels.nests.epilogue import Epilogue
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing
from codegen.kernels.nests.windows import channel_blocks, window_of

_BLOCK = 4


@dataclass(frozen=True)
class DspProduct:
    # The file of its assembly.
    sums: str
    inputs: int
    mixed: bool
    # Whether the last pair of channels has only one.
    odd: bool
    epilogue: Epilogue
    unrolls: bool


@dataclass(frozen=True)
class DspDepthwise:
    taps: int
    # Channels that the last pass shares with the one before, so that it too is a whole word.
    overlap: int
    epilogue: Epilogue


def _stream(blocks: list[Array], channels: Channels) -> list[Blocks]:
    return [Blocks("weights", [block.astype(np.uint32) for block in blocks], channels.model_bytes)]


def pack_convolution(op: Op, unrolls: bool) -> Packing:
    """3 pixels, widened first, by 2 channels."""
    window, channels = window_of(op), channels_of(op)
    filters = np.pad(channels.filters, ((0, 0), (0, -channels.filters.shape[1] % STEP)))
    # An odd last channel is computed twice and stored once.
    pairs = [[block[0], block[-1]] for block in channel_blocks(window, 2)]
    mixed, odd = can_mix(channels.filters[np.ravel(pairs)]), len(filters) // window.groups % 2 == 1
    tile = DspProduct("arm_dsp/conv_tile", filters.shape[1], mixed, odd, channels.epilogue, unrolls)
    blocks = [pack_block(channels, filters, pair, mixed) for pair in pairs]
    movers = Movers("arm_dsp/widen", "arm_dsp/fill_lane", interleave=STEP)
    return Packing(tile, _stream(blocks, channels), 2, 3, movers, takes_rest=True)


def pack_dense(op: Op, unrolls: bool) -> Packing:
    """One vector, where it lies, by 4 channels."""
    channels = channels_of(op)
    inputs, mixed = channels.filters.shape[1], can_mix(channels.filters)
    # A ragged last step backs up to end with the vector. Inputs that it rereads weigh nothing.
    filters = np.insert(channels.filters, [inputs - inputs % STEP] * (-inputs % STEP), 0, axis=1)
    members = channel_blocks(window_of(op), _BLOCK)
    blocks = [pack_block(channels, filters, list(block), mixed) for block in members]
    tile = DspProduct("arm_dsp/dense_tile", inputs, mixed, False, channels.epilogue, unrolls)
    return Packing(tile, _stream(blocks, channels), _BLOCK)


def pack_depthwise(op: Op) -> Packing:
    """4 channels to a pass, and 2 taps to an SMLAD."""
    channels = channels_of(op)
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
        channels.scales[block],
    )
    return np.concatenate([part.reshape(-1) for part in parts])
