"""Fills in the zeros of a tensor that a file stores sparsely."""

import math
from typing import Any

import numpy as np
import tflite

from codegen.ir import Array, Shape

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def densified(stored: Array, shape: Shape, sparsity: Any) -> Array:
    """Raises ValueError or IndexError if the parts do not fit together."""
    order = sparsity.TraversalOrderAsNumpy().tolist()
    blocked = [sparsity.BlockMap(i) for i in range(sparsity.BlockMapLength())]
    # The index, at each level so far, of every entry that is stored.
    paths: list[Array] = []
    count = 1
    for level in map(sparsity.DimMetadata, range(len(order))):
        if level.Format() == tflite.DimensionType.DENSE:
            if not 0 < count * level.DenseSize() <= math.prod(shape):
                raise ValueError("a level is larger than the tensor")
            repeats, indices = level.DenseSize(), np.tile(np.arange(level.DenseSize()), count)
        else:
            repeats = np.diff(_vector(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _vector(level.ArrayIndicesType(), level.ArrayIndices())
            if repeats.sum() != len(indices):
                raise ValueError("a level's segments do not cover its indices")
        paths, count = [*(np.repeat(path, repeats) for path in paths), indices], len(indices)
    by_axis = [paths[order.index(axis)] for axis in range(len(order))]
    for inner, axis in enumerate(blocked, len(shape)):
        size = sparsity.DimMetadata(order.index(inner)).DenseSize()
        by_axis[axis] = by_axis[axis] * size + by_axis[inner]
    dense = np.zeros(shape, stored.dtype)
    dense[tuple(by_axis[: len(shape)])] = stored
    return dense


def _vector(kind: int, table: Any) -> Array:
    if kind not in _VECTORS or table is None:
        raise ValueError("a level has no indices")
    vector = _VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy(), np.int64)
