"""Maximum pooling, 4 channels to a word."""

from dataclasses import replace

from codegen.ir import Op
from codegen.kernels.portable.pooling import lower_pool
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed

_BLOCK = 4


def _lower(op: Op) -> Lowering:
    channels = op.output.shape[-1]
    # A ragged last word overlaps the one before it, so such a layer is not cut by channel.
    block = channels if channels % _BLOCK else _BLOCK
    return replace(lower_pool(op, "arm_dsp/max_pool.c.j2"), channel_block=block)


_WHOLE_WORD = Rule(f"{_BLOCK} channels or more", lambda op: op.output.shape[-1] >= _BLOCK)
_SPEED = Speed(per_input=1.5, per_output=2)

KERNEL = Kernel(
    "max_pool_s8_1x4", ("MAX_POOL_2D",), ("int8",), _lower, (_WHOLE_WORD,), speed=_SPEED
)
