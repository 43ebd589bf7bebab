"""Kernels for Cortex-M cores with the DSP extension. `docs/kernels.md` explains their tricks."""

from codegen.kernels.isa.arm_dsp import binary, convolution, dense, depthwise, pooling
from codegen.kernels.nests import runs
from codegen.kernels.protocol import Kernel


def kernels(unrolls: bool) -> tuple[Kernel, ...]:
    return (
        dense.kernel(unrolls),
        depthwise.KERNEL,
        convolution.kernel(unrolls),
        pooling.KERNEL,
        *binary.KERNELS,
        *runs.kernels("arm_dsp", lanes=4, per_mac=2.4),
    )
