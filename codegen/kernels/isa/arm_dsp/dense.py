"""A matrix times one vector at a time, 4 channels to a pass, with no scratch."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from codegen.ir import Op
from codegen.kernels.isa.arm_dsp.packing import STEP, can_mix, pack_block, weight_stream
from codegen.kernels.nests.channels import SCALING_RULES, Epilogue, channels_of
from codegen.kernels.nests.windows import ONE_GROUP
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed
from codegen.ops.linear import OPERATORS

_BLOCK = 4
# The convolution tile is faster from three vectors on, but needs 6 bytes of scratch an input.
_LONG_VECTOR = 1024


@dataclass(frozen=True)
class Tile:
    inputs: int
    mixed: bool
    epilogue: Epilogue
    unrolls: bool


def _lower(op: Op, unrolls: bool) -> Lowering:
    window = OPERATORS[op.kind].window(op)
    channels = channels_of(op)
    count, inputs = channels.filters.shape
    # A ragged last step backs up to end with the vector. Inputs that it rereads weigh nothing.
    filters = np.insert(channels.filters, [inputs - inputs % STEP] * (-inputs % STEP), 0, axis=1)
    mixed = can_mix(channels.filters)
    blocks = [
        pack_block(channels, filters, list(range(c, min(c + _BLOCK, count))), mixed)
        for c in range(0, count, _BLOCK)
    ]
    parameters = {
        "window": window,
        "tile": Tile(inputs, mixed, channels.epilogue, unrolls),
        "block_words": blocks[0].size,
    }
    return Lowering(
        "arm_dsp/dense.c.j2",
        window,
        {"in": op.input(0)},
        parameters,
        (weight_stream(blocks, channels),),
        channel_block=_BLOCK,
    )


def _is_vector_product(op: Op) -> bool:
    window = OPERATORS[op.kind].window(op)
    vectors = window.rows.outputs * window.columns.outputs
    return (
        window.taps == 1 and window.depth >= STEP and (vectors < 3 or window.depth > _LONG_VECTOR)
    )


_VECTORS = Rule(
    f"one or two vectors of {STEP} values or more, or vectors of over {_LONG_VECTOR}",
    _is_vector_product,
)


def kernel(unrolls: bool) -> Kernel:
    return Kernel(
        "dense_s8_1x4",
        ("FULLY_CONNECTED", "CONV_2D"),
        ("int8",),
        partial(_lower, unrolls=unrolls),
        (ONE_GROUP, _VECTORS, *SCALING_RULES),
        speed=Speed(per_mac=1.1, per_output=8),
    )
