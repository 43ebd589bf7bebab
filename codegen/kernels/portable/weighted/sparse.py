"""Fully connected layers and 1x1 convolutions whose weights are stored without their zeros."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.portable.weighted.linear import SPEED, weighted_parts
from codegen.kernels.protocol import Constant, Form, Kernel, Lowering, Rule
from codegen.ops.linear.convolution import OPERATORS, is_mostly_zeros

FAMILY = "sparse"
_KINDS = ("CONV_2D", "FULLY_CONNECTED")
_CYCLES_PER_WEIGHT = 10


class _NonZeros(NamedTuple):
    """Runs of weights that are not all zero: their values, positions, and count by channel."""

    weights: Array
    positions: Array
    counts: Array

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)


def _blocks(filters: Array) -> _NonZeros:
    def of_length(length: int) -> _NonZeros:
        runs = filters.reshape(len(filters), -1, length)
        kept, index = np.asarray(runs.any(axis=2)), np.min_scalar_type(runs.shape[1])
        # C has no empty arrays.
        kept[0, 0] = True
        return _NonZeros(
            runs[kept], kept.nonzero()[1].astype(index), kept.sum(axis=1).astype(index)
        )

    lengths = (length for length in (1, 2, 4, 8, 16) if filters[0].size % length == 0)
    return min(map(of_length, lengths), key=lambda blocks: blocks.nbytes)


def _lower(op: Op) -> Lowering:
    operator = OPERATORS[op.kind]
    window, ((dense, *others), parameters) = operator.window(op), weighted_parts(op, operator)
    blocks = _blocks(dense.data)
    parts = zip(blocks._fields, blocks, strict=True)
    constants = (
        *(Constant(name, part, model_bytes=part.nbytes) for name, part in parts),
        *(replace(constant, along=None) for constant in others),
    )
    parameters.update(window=window, length=blocks.weights.shape[1])
    inputs, block = {"in": op.input(0)}, window.out_channels
    return Lowering(
        "portable/sparse.c.j2", window, inputs, parameters, constants, channel_block=block
    )


def stored_bytes(op: Op) -> int:
    return sum(constant.data.nbytes for constant in _lower(op).constants)


def _forms(op: Op) -> list[Form]:
    filters = OPERATORS[op.kind].filters(op)
    per_mac = _CYCLES_PER_WEIGHT * _blocks(filters).weights.size / filters.size
    return [Form(replace(SPEED, per_mac=per_mac, weight_bytes=stored_bytes(op)), _lower)]


@lru_cache(maxsize=2)
def stays_sparse(op: Op) -> bool:
    if op.kind not in _KINDS or not op.specialises:
        return False
    weights, is_float = op.input(1), op.output.dtype is DType.FLOAT32
    if not (weights.is_sparse or (is_float and is_mostly_zeros(weights))):
        return False
    operator = OPERATORS[op.kind]
    if operator.signature(op) not in _TYPES:
        return False
    window, filters = operator.window(op), operator.filters(op)
    is_pointwise = window.taps == window.groups == 1 and not weights.zero_point
    return is_pointwise and _blocks(filters).nbytes < filters.nbytes


KEPT = Rule(
    "one tap, and weights that are sparse in the file or mostly zeros, and are smaller so",
    stays_sparse,
)

DECLINED = Rule("weights that are not smaller as sparse ones", lambda op: not stays_sparse(op))
_TYPES = ("float32", "int8", "int16", "float32 by int8")

KERNELS = tuple(
    Kernel(kernel_name(FAMILY, types), _KINDS, (types,), _lower, (KEPT,), speed=SPEED, forms=_forms)
    for types in _TYPES
)
