"""QuantizeLinear, DequantizeLinear, and the operators that are made of those and a float one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding, Grid
from codegen.frontend.onnx.files import NARROW, USE_FLOAT32, element_type, type_name
from codegen.frontend.onnx.fusing import arithmetic
from codegen.frontend.onnx.integers import quantised
from codegen.frontend.onnx.node import Lowering, Node, known, unsupported
from codegen.frontend.onnx.operators import elementwise, matrices, moving, reductions, windows
from codegen.ir import DType, Tensor
from codegen.ops.arithmetic.scales import RECALIBRATE
from codegen.ops.moving.views import normalised_axis
from codegen.support.errors import BadLayer

_ACTIVATIONS = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def _spread(b: Builder, values: Tensor, like: Tensor, axis: int, block: int) -> Tensor:
    """Scales or zero points as floats, in a shape that broadcasts over the tensor's."""
    values = b.cast(values, DType.FLOAT32)
    if values.count == 1:
        return b.reshaped(values, ())
    axis = normalised_axis(axis, len(like.shape))
    if block:
        return moving.taken(b, values, np.arange(like.shape[axis]) // block, axis)
    if values.shape != (like.shape[axis],):
        raise BadLayer(f"it has {values.count} scales or zero points, which do not fit axis {axis}")
    return b.reshaped(values, (-1, *[1] * (len(like.shape) - 1 - axis)))


def _one_scale(source: Tensor, scale: Tensor, zero: Tensor | None) -> tuple[float, int] | None:
    """Those of a tensor that our quantised layers can take."""
    if scale.dtype is not DType.FLOAT32:
        raise BadLayer(f"its scale is {scale.dtype}", USE_FLOAT32)
    parts = list(filter(None, (scale, zero)))
    if source.is_constant or any(not t.is_constant or t.count != 1 or t.packed_bits for t in parts):
        return None
    if not 0 < scale.value.item() < np.inf:
        raise BadLayer("its scale is not a positive number", RECALIBRATE)
    return scale.value.item(), zero.value.item() if zero else 0


def dequantized(
    b: Builder, source: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0
) -> Tensor:
    if not source.dtype.is_integer or (zero and zero.dtype is not source.dtype):
        raise BadLayer("its input and its zero point are not integers of one type")
    if (one := _one_scale(source, scale, zero)) and source.dtype in _ACTIVATIONS:
        return b.untwinned(b.twinned(source, *one), DType.FLOAT32)
    centred, scales = b.cast(source, DType.FLOAT32), _spread(b, scale, source, axis, block)
    if zero and not (zero.is_constant and not zero.value.any()):
        centred = b.layer("SUB", centred, _spread(b, zero, source, axis, block))
    real = b.layer("MUL", centred, scales)
    if real.is_constant and np.isfinite(scales.value).all():
        is_narrow = any(t.packed_bits for t in (source, zero) if t)
        return b.constant(real.value, Grid(np.abs(scales.value + (scales.value == 0)), is_narrow))
    return real


def quantized(
    b: Builder, source: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0
) -> Tensor:
    dtype, bits = (zero.dtype, zero.packed_bits) if zero else (DType.UINT8, 0)
    source = b.cast(source, DType.FLOAT32)
    if dtype not in (*_ACTIVATIONS, DType.INT32):
        raise unsupported(f"quantising to {dtype}")
    if (one := _one_scale(source, scale, zero)) and dtype in _ACTIVATIONS:
        encoding = Encoding.signed(dtype, *one)
        b.were_unsigned.update([encoding] * (dtype is DType.UINT8))
        return b.untwinned(quantised(b, source, encoding), dtype)
    steps = b.layer("ROUND", b.layer("DIV", source, _spread(b, scale, source, axis, block)))
    if zero:
        steps = b.layer("ADD", steps, _spread(b, zero, source, axis, block))
    if bits:
        low, high = (limit >> (8 - bits) for limit in dtype.limits)
        steps = b.layer("MINIMUM", b.layer("MAXIMUM", steps, low), high)
    return b.cast(steps, dtype)


def _quantize_linear(b: Builder, node: Node) -> Tensor:
    zero, code = node.optional(2), node.get("output_dtype", 0)
    node.require_float32("precision")
    # Integers always saturate. This only affects floats of 8 bits, which are refused.
    node.ignore("saturate")
    if code:
        dtype, bits = NARROW.get(type_name(code)) or (element_type(code), 0)
        zero = zero or replace(b.constant(np.zeros((), dtype.numpy)), packed_bits=bits)
        if (zero.dtype, zero.packed_bits) != (dtype, bits):
            raise BadLayer("its output_dtype is not the type of its zero point")
    return quantized(b, node[0], node[1], zero, node.get("axis", 1), node.get("block_size", 0))


def _dequantize_linear(b: Builder, node: Node) -> Tensor:
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    real = dequantized(b, node[0], node[1], node.optional(2), axis, block)
    return b.cast(real, element_type(node.get("output_dtype") or 1))


def real_input(b: Builder, node: Node, first: int, axis: int = 1) -> Tensor:
    """Of the tensor, scale and zero point that start at this input."""
    return dequantized(b, node[first], node[first + 1], node.optional(first + 2), axis)


def _finished(
    b: Builder, node: Node, lower: Lowering, inputs: Sequence[Tensor | None], scale: int, like: int
) -> Tensor:
    """With no zero point, the output has the type of the input at `like`."""
    real = lower(b, replace(node, inputs=inputs))
    assert isinstance(real, Tensor)
    zero = node.optional(scale + 1) or b.constant(np.zeros((), node[like].dtype.numpy))
    return quantized(b, real, node[scale], zero) if node.optional(scale) else real


def _bias(b: Builder, node: Node, position: int) -> Tensor | None:
    """It counts steps of the product of the two inputs' scales."""
    bias = node.optional(position)
    if bias is None:
        return None
    scales = node.constant(1, "scale").reshape(-1) * node.constant(4, "scale").reshape(-1)
    return b.constant((known(bias, "bias").value * scales.astype(np.float64)).astype(np.float32))


def _convolution(b: Builder, node: Node) -> Tensor:
    inputs = real_input(b, node, 0), real_input(b, node, 3, 0), _bias(b, node, 8)
    return _finished(b, node, _any_layout(windows.LOWERINGS["Conv"]), inputs, 6, 0)


def _matmul(b: Builder, node: Node) -> Tensor:
    inputs = real_input(b, node, 0, -2), real_input(b, node, 3, -1)
    return _finished(b, node, matrices.LOWERINGS["MatMul"], inputs, 6, 0)


def _gemm(b: Builder, node: Node) -> Tensor:
    bias, alpha = _bias(b, node, 6), b.constant(np.array(node.get("alpha", 1), np.float32))
    weights = real_input(b, node, 3, 1 - node.get("transB", 0))
    inputs = real_input(b, node, 0), weights, bias and arithmetic(b, "MUL", bias, alpha)
    return _finished(b, node, matrices.LOWERINGS["Gemm"], inputs, 7, 0)


def _each(lower: Lowering, count: int, b: Builder, node: Node) -> Tensor:
    inputs = [real_input(b, node, 3 * position) for position in range(count)]
    return _finished(b, node, _any_layout(lower), inputs, 3 * count, 0)


def _softmax(b: Builder, node: Node) -> Tensor:
    """It names the opset of the Softmax that it stands for, but its default axis is always -1."""
    attributes = {"axis": -1, **node.attributes}
    node = replace(node, opset=node.get("opset", node.opset), attributes=attributes)
    return _each(reductions.LOWERINGS["Softmax"], 1, b, node)


def _concat(b: Builder, node: Node) -> Tensor:
    inputs = [real_input(b, node, first) for first in range(2, len(node.inputs), 3)]
    return _finished(b, node, moving.LOWERINGS["Concat"], inputs, 0, 2)


def _where(b: Builder, node: Node) -> Tensor:
    inputs = node[0], real_input(b, node, 1), real_input(b, node, 4)
    return _finished(b, node, elementwise.LOWERINGS["Where"], inputs, 7, 1)


def _any_layout(lower: Lowering) -> Callable[[Builder, Node], Tensor]:
    def lowered(b: Builder, node: Node) -> Tensor:
        is_last, rank = node.get("channels_last"), len(node[0].shape)
        source = b.transposed(node[0], (0, rank - 1, *range(1, rank - 1))) if is_last else node[0]
        result = lower(b, replace(node, inputs=(source, *node.inputs[1:])))
        assert isinstance(result, Tensor)
        return b.transposed(result, (0, *range(2, rank), 1)) if is_last else result

    return lowered


_FLOAT = {**elementwise.LOWERINGS, **reductions.LOWERINGS, **windows.LOWERINGS}
_ONE_INPUT = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid")

LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": _dequantize_linear,
    "QLinearConv": _convolution,
    "QLinearMatMul": _matmul,
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearConv": _convolution,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QuantizeLinear": _quantize_linear,
    **{f"com.microsoft.QLinear{kind}": partial(_each, _FLOAT[kind], 1) for kind in _ONE_INPUT},
    **{f"com.microsoft.QLinear{kind}": partial(_each, _FLOAT[kind], 2) for kind in ("Add", "Mul")},
}
