"""Kernels that make each output from the matching input: arithmetic, conversions and copies."""

from dataclasses import replace
from functools import partial

from codegen.ir import Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.nests.broadcast import lower_binary
from codegen.kernels.portable.family import by_type
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule
from codegen.ops import binary, quantize
from codegen.ops.base import ANY
from codegen.ops.dynamic_range import ROUND_TO_INT8, ROUNDING


def _unary(op: Op, template: str, **parameters: object) -> Lowering:
    layout = Rowwise.uniform(op.output.count)
    path, in_place = f"portable/{template}.c.j2", frozenset(["in"] * (template != "copy"))
    return Lowering(path, layout, {"in": op.input(0)}, parameters, in_place=in_place)


def _requantize(op: Op) -> Lowering:
    return _unary(op, "requantize", multiplier=quantize.requantize_multiplier(op))


def _copy(op: Op) -> Lowering:
    source = op.input(0)
    if not source.is_constant:
        return _unary(op, "copy")
    constant = Constant("in", source.value, "rows", 1, source.nbytes)
    return Lowering("portable/copy.c.j2", Rowwise(source.count, 1, ()), {}, constants=(constant,))


def _round_to_int8(op: Op) -> Lowering:
    width = ROUNDING.width(op)
    layout = Rowwise.uniform(op.output.count // width, width)
    return replace(_unary(op, "round_to_int8", width=width), layout=layout)


_ONE_SCALE = Rule(
    "one scale for the whole tensor",
    lambda op: not any(t.quantization and t.quantization.per_channel for t in op.present_inputs),
)

_binary = partial(lower_binary, template="portable/binary.c.j2")
_quantize, _dequantize = (partial(_unary, template=name) for name in ("quantize", "dequantize"))

KERNELS = (
    *(kernel for kind in binary.OPERATORS for kernel in by_type(kind, kind, _binary)),
    *by_type("quantize", "QUANTIZE", _quantize, quantize.Quantize.FROM_FLOAT),
    *by_type("quantize", "QUANTIZE", _requantize, quantize.Quantize.FROM_INTEGER),
    *by_type("dequantize", "DEQUANTIZE", _dequantize, quantize.INTEGERS, rules=(_ONE_SCALE,)),
    Kernel("round_to_int8", (ROUND_TO_INT8,), ("float32",), _round_to_int8),
    Kernel("copy", ("RESHAPE",), (ANY,), _copy),
)
