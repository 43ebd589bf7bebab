"""Plain C99 for any core. Every target falls back to these."""

from codegen.kernels.portable import (
    blocked,
    control,
    custom,
    elementwise,
    indexing,
    linear,
    lookups,
    matrices,
    moving,
    pointwise,
    pooling,
    recurrent,
    reductions,
    softmax,
    sparse,
    tables,
)
from codegen.kernels.protocol import Kernel
from codegen.target import Core

_PLAIN = (
    *control.KERNELS,
    *custom.KERNELS,
    *elementwise.KERNELS,
    *indexing.KERNELS,
    *linear.KERNELS,
    *lookups.kernels("portable", 4),
    *matrices.KERNELS,
    *moving.KERNELS,
    *pointwise.KERNELS,
    *pooling.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *softmax.KERNELS,
    *sparse.KERNELS,
    *tables.KERNELS,
)


def kernels(core: Core, unrolls: bool) -> tuple[Kernel, ...]:
    return *(blocked.kernels(core) if unrolls else ()), *_PLAIN
