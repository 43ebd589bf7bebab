"""Kernels for Cortex-M cores with Helium. `docs/kernels.md` explains their tricks."""

from codegen.kernels.isa.helium import convolution, depthwise, elementwise
from codegen.kernels.nests import runs
from codegen.kernels.portable import lookups
from codegen.kernels.protocol import Kernel


def kernels(unrolls: bool) -> tuple[Kernel, ...]:
    return (
        depthwise.KERNEL,
        convolution.kernel(unrolls),
        *elementwise.KERNELS,
        *lookups.kernels("helium", 0.3, lookups.ONE_TABLE),
        *runs.kernels("helium", lanes=8, per_mac=0.6),
    )
