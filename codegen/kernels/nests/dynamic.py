"""The nest of a dynamic-range FULLY_CONNECTED."""

from collections.abc import Iterator
from functools import partial

from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.portable.weighted.dynamic import Pack, lower
from codegen.kernels.protocol import TAKES_ARGUMENTS, Kernel
from codegen.ops.linear.dynamic_dense import DYNAMIC_DENSE, TYPES


def dynamic(micro: Microkernel, pack: Pack, ends: str = "") -> Iterator[Kernel]:
    """The microkernel is a `GemmTile` that takes int8 values and gives int32 sums.

    `ends` may name a template to use in place of `portable/levels.j2`, whose macros quantise the
    input and turn the sums into floats.
    """
    own = partial(lower, pack=pack, ends=ends)
    yield micro.kernel("dense", [DYNAMIC_DENSE], TYPES, own, arguments=TAKES_ARGUMENTS)
