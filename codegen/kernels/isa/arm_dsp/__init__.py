"""Cortex-M cores with the DSP extension. `docs/kernels.md` explains the tricks."""

from functools import partial

from codegen.ir import Op
from codegen.kernels.isa.arm_dsp import tiles
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import binary
from codegen.kernels.nests.channels import SCALING_RULES
from codegen.kernels.nests.dot import dot
from codegen.kernels.nests.microkernel import Microkernel, rolled_too
from codegen.kernels.nests.windows import ONE_GROUP, depthwise, product, window_of
from codegen.kernels.protocol import Rule, Speed

_INTEGERS = ("int8", "int16")
_LONG_VECTOR = 1024


def _is_long(op: Op) -> bool:
    window = window_of(op)
    return window.taps == window.groups == 1 and window.depth > _LONG_VECTOR


def _is_few_vectors(op: Op) -> bool:
    window = window_of(op)
    return (
        window.taps == 1 and window.depth >= 4 and window.rows.outputs * window.columns.outputs < 3
    )


# The one tile reads every weight again for each vector, and the other widens three to scratch.
_VECTORS = Rule(
    f"one or two vectors of 4 values or more, or vectors of over {_LONG_VECTOR}",
    lambda op: _is_few_vectors(op) or _is_long(op),
)
_SHORT_VECTORS = Rule(
    f"several taps, or at most {_LONG_VECTOR} inputs", lambda op: not _is_long(op)
)
_WHOLE_WORD = Rule("4 channels or more", lambda op: op.output.shape[-1] >= 4)

MICROKERNELS = (
    *rolled_too(
        Microkernel(
            product,
            "1x4",
            "arm_dsp/tile_run",
            Speed(per_mac=1.1, per_output=8, width=4, code_bytes=900),
            (ONE_GROUP, _VECTORS, *SCALING_RULES),
            families=("dense",),
        ),
        tiles.pack_dense,
    ),
    *rolled_too(
        Microkernel(
            product,
            "3x2",
            "arm_dsp/tile_run",
            Speed(0.75, 0, 9, 50, tile=3, leftover=0.7, width=2, code_bytes=1800),
            (_SHORT_VECTORS, *SCALING_RULES),
        ),
        tiles.pack_convolution,
    ),
    Microkernel(
        depthwise,
        "1x4",
        "arm_dsp/depthwise_tile",
        Speed(per_mac=1.6, per_output=9, per_call=50, code_bytes=1000),
        (_WHOLE_WORD, *SCALING_RULES),
        pack=tiles.pack_depthwise,
    ),
    Microkernel(pools.maximum, "1x4", "arm_dsp/largest", Speed(0, 1.5, 2, width=4)),
    Microkernel(pools.sums, "x4", "arm_dsp/add_pixels", Speed(0, 1, 20, width=4)),
    # MUL widens a whole word at once, which is cheaper than loading widened constants.
    Microkernel(
        binary, "x4", "arm_dsp/binary_run", Speed(per_output=9), (), _INTEGERS, families=("MUL",)
    ),
    Microkernel(
        partial(binary, prescale=True),
        "x4",
        "arm_dsp/binary_run",
        Speed(per_output=15),
        types=_INTEGERS,
        families=("ADD", "SUB"),
    ),
    Microkernel(dot, "dot", "arm_dsp/dot", Speed(per_mac=2.4, per_output=50), types=_INTEGERS),
)
