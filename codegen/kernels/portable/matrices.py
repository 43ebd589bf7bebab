"""BATCH_MATMUL, CUMSUM, the normalisations and the Hadamard rotation."""

import math
from dataclasses import replace

from codegen.ir import DType, Op
from codegen.kernels.arguments import from_scales
from codegen.kernels.nests.broadcast import merge_dimensions
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.softmax import exp_constant
from codegen.kernels.portable.weighted.linear import SPEED, scaling, split_scaling
from codegen.kernels.portable.whole import row_lowering, whole_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule
from codegen.ops.arithmetic.curves import LOG_TERMS
from codegen.ops.arithmetic.totals import total_multiplier
from codegen.ops.linear.matrices import (
    BATCH_MATMUL,
    CUMSUM,
    HADAMARD_ROTATION,
    RotationAttributes,
    log_softmax_table,
)
from codegen.ops.reducing import standardise
from codegen.ops.reducing.softmax import difference_multiplier


def lower_matmul(op: Op) -> Lowering:
    shapes = (tensor.shape[:-2] for tensor in (op.output, *op.present_inputs))
    counts, strides = merge_dimensions(*shapes)
    tables, shared = split_scaling(op, scaling(op) if op.input(1).is_quantised else {})
    parameters = {
        **dict(zip(("rows", "depth", "columns"), BATCH_MATMUL.sides(op), strict=True)),
        "counts": counts,
        "strides": strides,
        "shared": shared,
    }
    operands = dict(zip("ab", op.present_inputs, strict=True))
    whole = (replace(table, along=None) for table in tables)
    return whole_lowering(op, "portable/batch_matmul.c.j2", operands, parameters, *whole)


def _lower_rotation(op: Op) -> Lowering:
    return row_lowering(op, "hadamard", RotationAttributes.of(op).rotation_size)


def _lower_cumsum(op: Op) -> Lowering:
    length, *rest = op.output.shape[CUMSUM.axis(op) :]
    inner, multiplier = math.prod(rest), total_multiplier(op) if op.output.is_quantised else None
    parameters = {"length": length, "inner": inner, "multiplier": multiplier}
    return row_lowering(op, "cumsum", length * inner, in_place=False, **parameters)


def _lower_normalisation(op: Op) -> Lowering:
    depth, name = op.output.shape[-1], f"normalise{'_s8' * op.output.is_quantised}"
    if not op.output.is_quantised or op.kind != "LOG_SOFTMAX":
        return row_lowering(op, name, depth)
    near = log_softmax_table(op)
    table, gain = exp_constant(op, near), difference_multiplier(op)
    size = from_scales(op, "table_size", near.size)
    return row_lowering(op, name, depth, table, table_size=size, multiplier=gain, terms=LOG_TERMS)


def _lower_standardisation(op: Op) -> Lowering:
    fixed = standardise.STANDARDISATION.fixed_point(op) if op.output.is_quantised else None
    gains, offsets = (fixed.gains, fixed.offsets) if fixed else (op.input(i).value for i in (1, 2))
    return row_lowering(
        op,
        "standardise",
        math.prod(op.output.shape[1:]),
        Constant("gains", gains, model_bytes=gains.nbytes),
        Constant("offsets", offsets, model_bytes=offsets.nbytes),
        raise_bits=fixed and from_scales(op, "raise_bits", fixed.raise_bits),
        epsilon=fixed and from_scales(op, "epsilon", fixed.epsilon, DType.INT64),
        value_bits=standardise.VALUE_BITS,
        gain_bits=standardise.GAIN_BITS,
    )


SUMS_FIT = Rule(
    "int8 sums of at most 32,768 products",
    lambda op: op.output.dtype is not DType.INT8 or BATCH_MATMUL.sides(op)[1] <= 2**15,
)

KERNELS = taking_arguments(
    (
        Kernel("hadamard_f32", (HADAMARD_ROTATION,), ("float32",), _lower_rotation),
        *by_type("matmul", "BATCH_MATMUL", lower_matmul, rules=(SUMS_FIT,), speed=SPEED),
        *by_type("standardise", standardise.STANDARDISE, _lower_standardisation),
        *by_type("cumsum", "CUMSUM", _lower_cumsum),
        *by_type("normalise", "L2_NORMALIZATION", _lower_normalisation),
        *by_type("normalise", "LOG_SOFTMAX", _lower_normalisation),
    )
)
