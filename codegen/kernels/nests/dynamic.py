"""The nests of a dynamic-range FULLY_CONNECTED, and of the rounding before other such layers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from codegen.ir import Op
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.portable.weighted.dynamic import Pack, lower
from codegen.kernels.portable.whole import row_lowering
from codegen.kernels.protocol import TAKES_ARGUMENTS, Kernel, Lowering
from codegen.ops.linear.dynamic_dense import DYNAMIC_DENSE, TYPES
from codegen.ops.linear.dynamic_range import ROUND_TO_INT8, ROUNDING


def dynamic(micro: Microkernel, pack: Pack, ends: str = "") -> Iterator[Kernel]:
    """The microkernel is a `GemmTile` that takes int8 values and gives int32 sums.

    `ends` may name a template to use in place of `portable/levels.j2`, whose macros quantise the
    input and turn the sums into floats.
    """
    own = partial(lower, pack=pack, ends=ends)
    yield micro.kernel("dense", [DYNAMIC_DENSE], TYPES, own, arguments=TAKES_ARGUMENTS)


def rounding(micro: Microkernel, ends: str) -> Iterator[Kernel]:
    """The template `ends` has a macro to_rounded(count, asymmetric), which calls the microkernel to
    round one row of `in` to `out`."""

    def lower_rows(op: Op) -> Lowering:
        width = ROUNDING.width(op)
        lowering = row_lowering(op, "", width, width=width, ends=ends)
        return replace(lowering, template="nests/rounding.c.j2")

    yield micro.kernel("round", [ROUND_TO_INT8], "float32", lower_rows, arguments=TAKES_ARGUMENTS)
