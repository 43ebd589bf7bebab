"""Convolution, depthwise and fully connected: one loop nest, less the loops that run once."""

from dataclasses import replace

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.arguments import from_scales
from codegen.kernels.naming import kernel_name
from codegen.kernels.portable.family import taking_arguments
from codegen.kernels.portable.weighted.packing import block_scales, packed
from codegen.kernels.protocol import Constant, Kernel, Lowering, Speed
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.arithmetic.fixed_point import INT32_MAX
from codegen.ops.arithmetic.scales import multipliers, real_multipliers
from codegen.ops.linear.convolution import FRACTION_BITS, OPERATORS, Linear

_FAMILIES = {"CONV_2D": "conv", "DEPTHWISE_CONV_2D": "depthwise", "FULLY_CONNECTED": "dense"}


def lower(op: Op) -> Lowering:
    window = OPERATORS[op.kind].window(op)
    constants, parameters = weighted_parts(op, OPERATORS[op.kind])
    parameters["window"] = window
    return Lowering(
        "portable/linear.c.j2", window, {"in": op.input(0)}, parameters, tuple(constants)
    )


def weighted_parts(op: Op, operator: Linear) -> tuple[list[Constant], dict[str, object]]:
    """The constants and parameters that `portable/sums.j2` needs."""
    filters, bias = operator.filters(op), op.optional_input(2)
    bits, quantization = op.input(1).packed_bits, op.input(1).quantization
    stored = packed(filters, bits) if bits else filters
    if op.input(1).is_half and np.isfinite(filters).all():
        stored = filters.astype(np.float16).view(np.uint16)
    constants = [Constant("weights", stored, "channels", stored[0].size, stored.nbytes)]
    if bias is not None:
        constants.append(Constant("bias", operator.bias(op), "channels", 1, bias.nbytes))
    if quantization and quantization.block:
        stride = filters[0].size // quantization.block
        constants.append(replace(block_scales(quantization), along="channels", stride=stride))
    tables, shared = split_scaling(op, _scaling(op, operator))
    return constants + tables, {
        "input_zero": from_scales(op, "input_zero", op.input(0).zero_point),
        "weight_type": DType(stored.dtype.name),
        "filter_size": stored[0].size,
        "has_bias": bias is not None,
        "shared": shared,
        "is_wide": operator.is_wide(op),
        "may_wrap": op.output.is_quantised
        and not operator.is_wide(op)
        and not _sums_fit(op, filters),
        "scales_in_double": operator.scales_in_double(op),
        "fraction_bits": 0 if operator.bias_fractions(op) is None else FRACTION_BITS,
        "clamp": output_clamp(op),
    }


def split_scaling(op: Op, arrays: dict[str, Array]) -> tuple[list[Constant], dict[str, object]]:
    """What is the same for every channel is one number, and the rest is in tables."""
    shared = {
        n: from_scales(op, f"shared_{n}", v[0], DType(v.dtype.name))
        for n, v in arrays.items()
        if len(v) == 1 or (op.specialises and (v == v[0]).all())
    }
    return [Constant(n, v, "channels", 1) for n, v in arrays.items() if n not in shared], shared


def scaling(op: Op) -> dict[str, Array]:
    """What takes a sum of products with integer weights to the output."""
    if op.output.dtype is DType.FLOAT32:
        return {"scales": real_multipliers(op).astype(np.float32)}
    mantissas, shifts = multipliers(op)
    return {"mantissas": mantissas.astype(np.int32), "shifts": shifts.astype(np.int8)}


def _scaling(op: Op, operator: Linear) -> dict[str, Array]:
    if (lost := operator.bias_fractions(op)) is not None:
        arrays = scaling(op)
        shifts = arrays["shifts"] - np.int8(FRACTION_BITS)
        return {**arrays, "shifts": shifts, "fractions": lost.astype(np.int32)}
    if not operator.scales_in_double(op):
        return scaling(op) if op.input(1).is_quantised and not op.input(1).block else {}
    # Outside these bounds every result is 0, or every non-zero one saturates.
    fractions, exponents = np.frexp(np.clip(real_multipliers(op), 2.0**-65, 2.0**9))
    return {
        "mantissas": np.ldexp(fractions, 53).astype(np.int64),
        "shifts": exponents.astype(np.int8),
    }


def _sums_fit(op: Op, filters: Array) -> bool:
    magnitudes = np.abs(filters.astype(np.int16) - op.input(1).zero_point).sum(axis=(1, 2, 3))
    largest = int(magnitudes.max()) if op.specialises else 255 * filters[0].size
    return largest * ((1 << 8 * op.output.dtype.size) - 1) <= INT32_MAX


SPEED = Speed(per_mac=6.5, per_output=35, per_call=50)
# Its innermost loop is a row of taps, too short to pay for its start.
_SPEEDS = {"depthwise": Speed(per_mac=20, per_output=35, per_call=50)}

KERNELS = taking_arguments(
    Kernel(
        kernel_name(family, signature),
        (kind,),
        (signature,),
        lower,
        speed=_SPEEDS.get(family, SPEED),
    )
    for kind, family in _FAMILIES.items()
    for signature in OPERATORS[kind].signatures
)
