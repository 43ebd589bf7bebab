"""One loop nest for every operator that makes each output from one value of each input."""

import math
from collections.abc import Sequence

import numpy as np

from codegen.ir import DType, Op, Shape
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.arguments import from_scales
from codegen.kernels.naming import kernel_name
from codegen.kernels.nests.broadcast import merge_dimensions
from codegen.kernels.nests.lookup import BYTES
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.formulas import comparison_symbol, plain_formula, value_names
from codegen.kernels.portable.whole import split_operands
from codegen.kernels.protocol import Constant, Kernel, Lowering, Speed
from codegen.ops.arithmetic import curves
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.arithmetic.totals import total_multiplier
from codegen.ops.elementwise import bitwise, pointwise, unary

# The operators that have a macro in `portable/formulas.j2` even where they need no scales.
_MACROS = {
    "CAST": "conversion",
    "DIV": "float_division",
    "EXP": "float_curve",
    "GELU": "gelu",
    "LEAKY_RELU": "leaky_relu",
    "LOG1P": "log1p",
    "LOGISTIC": "float_curve",
    "SOFTPLUS": "softplus",
    "TANH": "float_curve",
}


def _lower(
    op: Op, shapes: Sequence[Shape], formula: str, *tables: Constant, **parameters: object
) -> Lowering:
    tensors = {f"in_{position}": tensor for position, tensor in enumerate(op.present_inputs)}
    counts, strides = merge_dimensions(op.output.shape, *shapes)
    steps = {name: own[0] for name, own in zip(tensors, strides, strict=True)}
    literals = {
        n: t.value.flat[0]
        for n, t in tensors.items()
        if t.is_constant and t.count == 1 and op.specialises
    }
    inputs, stored = split_operands({n: t for n, t in tensors.items() if n not in literals}, steps)
    widths = ((steps[name] or tensor.count, not steps[name]) for name, tensor in inputs.items())
    parameters.update(
        counts=counts,
        operands=list(zip(tensors, tensors.values(), strides, strict=True)),
        names=value_names(op),
        literals=literals,
        formula=formula,
        clamp=output_clamp(op),
        can_fail=formula in ("integer_division", "scaled_division"),
    )
    return Lowering(
        "portable/pointwise.c.j2",
        Rowwise(counts[0], math.prod(counts[1:]), tuple(widths)),
        inputs,
        parameters,
        (*tables, *stored),
        can_fail=bool(parameters["can_fail"]),
        in_place=frozenset(name for name, t in inputs.items() if t.count == op.output.count),
    )


def _lower_unscaled(op: Op, shapes: Sequence[Shape]) -> Lowering:
    if op.kind in _MACROS:
        return _lower(op, shapes, _MACROS[op.kind])
    return _lower(op, shapes, "plain", expression=plain_formula(op))


def _lower_unary(op: Op) -> Lowering:
    operator, shapes = unary.OPERATORS[op.kind], [op.input(0).shape]
    if not op.output.is_quantised:
        return _lower_unscaled(op, shapes)
    if (values := operator.table(op)) is not None:
        return _lower(op, shapes, "table", Constant("table", values.astype(np.int16)))
    if isinstance(operator, unary.SquareRoot):
        return _lower(op, shapes, "root")
    if isinstance(operator, unary.Sigmoid):
        table = Constant("table", curves.logistic_table().astype(np.uint16))
        gain, bits = operator.gain(op)
        gain, bits = from_scales(op, "gain", gain), from_scales(op, "gain_bits", bits)
        return _lower(op, shapes, "sigmoid", table, gain=gain, gain_bits=bits)
    if isinstance(operator, unary.InverseSquareRoot):
        return _lower(op, shapes, "inverse_root", multiplier=Multiplier.of(operator.gain(op)))
    assert isinstance(operator, unary.Rescaled)
    slopes = {"multipliers": operator.multipliers(op), "slope": operator.slope(op)}
    low, high = operator.limits(op)
    limits = from_scales(op, "low", low), from_scales(op, "high", high)
    return _lower(op, shapes, "slopes", limits=limits, **slopes)


def _lower_bitwise(op: Op) -> Lowering:
    return _lower_unscaled(op, bitwise.OPERATORS[op.kind].shapes(op))


def _lower_pointwise(op: Op) -> Lowering:
    operator = pointwise.OPERATORS[op.kind]
    shapes, is_quantised = operator.shapes(op), op.input(0).is_quantised
    if isinstance(operator, pointwise.Comparison):
        terms = operator.terms(op) if is_quantised else (None, None)
        return _lower(op, shapes, "comparison", terms=terms, symbol=comparison_symbol(op))
    if isinstance(operator, pointwise.Division) and is_quantised:
        multiplier = Multiplier.of(operator.real_multiplier(op))
        return _lower(op, shapes, "scaled_division", multiplier=multiplier)
    if isinstance(operator, pointwise.Division) and op.output.dtype is not DType.FLOAT32:
        return _lower(op, shapes, "integer_division")
    if isinstance(operator, pointwise.SquaredDifference) and is_quantised:
        own = operator.scaling(op)
        return _lower(op, shapes, "scaled_square", terms=own.terms, multiplier=own.multiplier)
    if isinstance(operator, pointwise.Prelu) and is_quantised:
        return _lower(op, shapes, "learned_slope", multipliers=operator.multipliers(op))
    if isinstance(operator, pointwise.AddN) and is_quantised:
        return _lower(op, shapes, "scaled_sum", multiplier=total_multiplier(op))
    return _lower_unscaled(op, shapes)


KERNELS = taking_arguments(
    (
        *(
            Kernel(kernel_name(kind, types), (kind,), (types,), _lower_unary)
            for kind, operator in unary.OPERATORS.items()
            for types in operator.signatures
            if types not in BYTES
        ),
        *(
            kernel
            for kind in pointwise.OPERATORS
            for kernel in by_type(kind, kind, _lower_pointwise, speed=Speed(per_output=8))
        ),
        *(
            kernel
            for kind in bitwise.OPERATORS
            for kernel in by_type(kind, kind, _lower_bitwise, speed=Speed(per_output=8))
        ),
    )
)
