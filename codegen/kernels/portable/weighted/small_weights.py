"""Whatever its speed, a kernel may not expand weights that one of these keeps small."""

from dataclasses import replace

from codegen.kernels.portable.weighted import palette, sparse
from codegen.kernels.protocol import Kernel

_KEEPERS = ((sparse.KERNELS, sparse.DECLINED), (palette.KERNELS, palette.DECLINED))


def declining(kernel: Kernel) -> Kernel:
    if sparse.KEPT in kernel.rules or kernel in palette.KERNELS:
        return kernel
    rules = [rule for keepers, rule in _KEEPERS if any(_compete(kernel, k) for k in keepers)]
    return replace(kernel, rules=(*kernel.rules, *rules)) if rules else kernel


def _compete(a: Kernel, b: Kernel) -> bool:
    return bool({*a.operators} & {*b.operators} and {*a.signatures} & {*b.signatures})
