"""Finds kernels by back end and operator name."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from codegen.kernels import portable
from codegen.kernels.isa import arm_dsp, helium
from codegen.kernels.protocol import Kernel
from codegen.kernels.vendor import acl, cmsis_nn, mli, tim_vx
from codegen.target import Target

CMSIS_NN = "cmsis-nn"
MLI = "mli"
PORTABLE = "portable"
# Tried before any other.
PLUGIN = "plugin"


class Registry:
    def __init__(self, backends: Mapping[str, Iterable[Kernel]]) -> None:
        self.backends = {name: tuple(kernels) for name, kernels in backends.items()}

    def find(self, backend: str, operator: str, signature: str | None) -> Iterator[Kernel]:
        """A back end's kernels for an operator of these types, best first."""
        for kernel in self.backends[backend]:
            if operator in kernel.operators and signature in kernel.signatures:
                yield kernel

    def exact(self) -> "Registry":
        """Without kernels whose differences would build up unseen from turn to turn of a loop."""
        return self.only(lambda kernel: not kernel.tolerance)

    def only(self, keeps: Callable[[Kernel], bool]) -> "Registry":
        return Registry({name: filter(keeps, kernels) for name, kernels in self.backends.items()})


def builtin_registry(
    target: Target, unrolls: bool = True, plugins: Iterable[Kernel] = ()
) -> Registry:
    """Without `unrolls`, kernels spend instructions to save flash."""
    return Registry(
        {
            "acl": acl.kernels(target.acl),
            "tim-vx": tim_vx.KERNELS,
            "arm_dsp": arm_dsp.kernels(unrolls),
            CMSIS_NN: cmsis_nn.kernels("helium" in target.backends),
            "helium": helium.kernels(unrolls),
            MLI: mli.kernels(target.mli),
            PORTABLE: portable.kernels(target.core, unrolls),
            PLUGIN: plugins,
        }
    )
