"""Convolution of any geometry: widens three windows, then runs tiles of 3 pixels by 2 channels."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from codegen.ir import DType, Op
from codegen.kernels.isa.arm_dsp.packing import STEP, can_mix, pack_block, weight_stream
from codegen.kernels.nests.channels import SCALING_RULES, Epilogue, channels_of
from codegen.kernels.nests.windows import WIDE_GROUPS, channel_blocks, slice_unit
from codegen.kernels.protocol import Kernel, Lowering, Scratch, Speed
from codegen.ops.linear import OPERATORS

_PIXELS = 3


@dataclass(frozen=True)
class Tile:
    steps: int
    mixed: bool
    # Whether the last pair of channels has only one.
    odd: bool
    epilogue: Epilogue
    unrolls: bool


def _lower(op: Op, unrolls: bool) -> Lowering:
    window = OPERATORS[op.kind].window(op)
    channels = channels_of(op)
    count, inputs = window.out_channels // window.groups, channels.filters.shape[1]
    filters = np.pad(channels.filters, ((0, 0), (0, -inputs % STEP)))
    # An odd last channel is computed twice and stored once.
    pairs = [[block[0], block[-1]] for block in channel_blocks(window, 2)]
    mixed = can_mix(channels.filters[np.ravel(pairs)])
    weights = weight_stream(
        [pack_block(channels, filters, pair, mixed) for pair in pairs], channels, window.groups
    )
    tile = Tile(filters.shape[1] // STEP, mixed, count % 2 == 1, channels.epilogue, unrolls)

    scratch = [Scratch("lanes", DType.UINT32, tile.steps * 2 * _PIXELS)]
    # Taps that are not whole words are first packed side by side, so that no step is half empty.
    gathers = window.taps > 1 and window.depth % STEP != 0
    if gathers:
        scratch.append(Scratch("patch", DType.INT8, tile.steps * STEP))
    return Lowering(
        "arm_dsp/convolution.c.j2",
        window,
        {"in": op.input(0)},
        {
            "window": window,
            "tile": tile,
            "gathers": gathers,
            "backend": "arm_dsp",
            "widens": False,
            "streams": {"weights": weights.stride},
        },
        (weights,),
        tuple(scratch),
        channel_block=slice_unit(window, 2),
    )


_SPEED = Speed(per_mac=0.75, per_output=9, per_call=50, tile=_PIXELS, leftover=0.7)


def kernel(unrolls: bool) -> Kernel:
    lower, rules = partial(_lower, unrolls=unrolls), (WIDE_GROUPS, *SCALING_RULES)
    return Kernel("conv_s8_3x2", tuple(OPERATORS), ("int8",), lower, rules, speed=_SPEED)
