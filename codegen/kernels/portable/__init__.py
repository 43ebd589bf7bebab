"""Plain C99 for any core. Every target falls back to these."""

from codegen.kernels.portable import (
    classical,
    control,
    custom,
    elementwise,
    fourier,
    matrices,
    pointwise,
    pooling,
    recurrent,
    reductions,
    softmax,
    suppression,
)
from codegen.kernels.portable.moving import indexing, rows, scattering, strided, tables
from codegen.kernels.portable.weighted import dynamic, linear, palette, sparse

KERNELS = (
    *classical.KERNELS,
    *control.KERNELS,
    *custom.KERNELS,
    *dynamic.KERNELS,
    *elementwise.KERNELS,
    *fourier.KERNELS,
    *indexing.KERNELS,
    *linear.KERNELS,
    *matrices.KERNELS,
    *strided.KERNELS,
    *palette.KERNELS,
    *pointwise.KERNELS,
    *pooling.KERNELS,
    *recurrent.KERNELS,
    *reductions.KERNELS,
    *rows.KERNELS,
    *scattering.KERNELS,
    *softmax.KERNELS,
    *sparse.KERNELS,
    *suppression.KERNELS,
    *tables.KERNELS,
)
