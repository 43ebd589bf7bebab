"""Dynamic quantisation: layers with integer weights, whose input is rounded as it comes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import NodeProto, TensorProto

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.fusing import arithmetic
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators import matrices, recurrent, windows
from codegen.frontend.onnx.operators.quantised import dequantized, quantized, real_input
from codegen.ir import DType, Tensor
from codegen.ops.linear.dynamic_range import ROUND_TO_INT8, RoundingAttributes

# The float operator, and the axis of its weights that may have a scale for each index.
_PRODUCTS = {
    "ConvInteger": (windows.LOWERINGS["Conv"], 0),
    "MatMulInteger": (matrices.LOWERINGS["MatMul"], -1),
}
# Of the nodes that `joined` makes. A file's own names cannot clash, as they have no space.
JOINED = "Dynamic "
_CAST_TO_FLOAT = {("to", TensorProto.FLOAT), ("saturate", 0), ("saturate", 1), ("round_mode", 0)}


def joined(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """ONNX Runtime writes such a layer as five nodes. The last becomes one that does it all."""
    makers = {name: node for node in nodes if not node.domain for name in node.output}

    def made(name: str, *kinds: str) -> NodeProto:
        node = makers.get(name, NodeProto())
        return node if node.op_type in kinds and len(node.input) else NodeProto(input=[""])

    def whole(node: NodeProto) -> NodeProto:
        if node.op_type != "Mul" or node.domain or len(node.input) != 2:
            return node
        first, second = sorted(node.input, key=lambda name: not made(name, "Cast").op_type)
        cast = made(first, "Cast")
        product = made(cast.input[0], *_PRODUCTS)
        rounding = made(product.input[0], "DynamicQuantizeLinear")
        scales = sorted(made(second, "Mul").input, key=lambda name: name not in rounding.output)
        own = [*product.input[:1], *scales[:1], *product.input[2:3]]
        if len(scales) != 2 or len(own) != 3 or list(rounding.output) != own:
            return node
        # Any other attribute of the nodes that vanish would be lost, so those stay apart.
        vanishing = node, cast, rounding, made(second, "Mul")
        stated = {(stored.name, stored.i) for part in vanishing for stored in part.attribute}
        if stated - _CAST_TO_FLOAT:
            return node
        result = NodeProto()
        result.CopyFrom(product)
        result.op_type = JOINED + product.op_type
        result.input[:] = [rounding.input[0], product.input[1], scales[1], *product.input[3:]]
        result.output[:] = node.output
        return result

    return list(map(whole, nodes))


def _rounded(b: Builder, source: Tensor) -> Tensor:
    if (source.id, ROUND_TO_INT8) not in b.made:
        own = RoundingAttributes(depth=source.count, asymmetric=True)
        b.made[source.id, ROUND_TO_INT8] = b.layer(ROUND_TO_INT8, source, own=own)
    return b.made[source.id, ROUND_TO_INT8]


def _product(kind: str, b: Builder, node: Node, inputs: Sequence[Tensor]) -> Tensor:
    result = _PRODUCTS[kind][0](b, replace(node, inputs=inputs))
    assert isinstance(result, Tensor)
    return result


def _centred(b: Builder, source: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return dequantized(b, source, b.constant(np.ones((), np.float32)), zero, axis)


def _dynamic(kind: str, b: Builder, node: Node) -> Tensor:
    weights = _centred(b, node[1], node.optional(3), _PRODUCTS[kind][1])
    result = arithmetic(b, "MUL", _product(kind, b, node, [_rounded(b, node[0]), weights]), node[2])
    return arithmetic(b, "ADD", result, node[4]) if node.optional(4) else result


def _integer_product(kind: str, b: Builder, node: Node) -> Tensor:
    """It is summed in float, which is exact only so far."""
    weights = _centred(b, node[1], node.optional(3), _PRODUCTS[kind][1])
    result = _product(kind, b, node, [_centred(b, node[0], node.optional(2), -2), weights])
    depth = node[0].shape[-1] if kind == "MatMulInteger" else weights.count // weights.shape[0]
    largest = np.abs(weights.value).max() if weights.is_constant else 255
    if depth * 255 * largest > 2**24:
        raise unsupported("an integer product whose sums can pass 2^24, outside a dynamic layer,")
    return b.cast(result, DType.INT32)


def _matmul_to_float(b: Builder, node: Node) -> Tensor:
    inputs = [dequantized(b, node[i], node[i + 2], node.optional(i + 4), i - 2) for i in (0, 1)]
    result = _product("MatMulInteger", b, node, inputs)
    return arithmetic(b, "ADD", result, node[6]) if node.optional(6) else result


def _dynamic_quantize(b: Builder, node: Node) -> list[Tensor]:
    every = list(range(len(node[0].shape)))
    low = b.layer("MINIMUM", b.layer("REDUCE_MIN", node[0], every), 0)
    span = b.layer("SUB", b.layer("MAXIMUM", b.layer("REDUCE_MAX", node[0], every), 0), low)
    is_flat = b.layer("EQUAL", span, 0, encoding=DType.BOOL)
    one = b.constant(np.ones((), np.float32))
    scale = b.layer("SELECT_V2", is_flat, one, b.layer("DIV", span, 255), encoding=DType.FLOAT32)
    zero = quantized(b, b.layer("NEG", low), scale, None)
    return [quantized(b, node[0], scale, zero), scale, zero]


def _lstm(b: Builder, node: Node) -> Tensor | Sequence[Tensor]:
    """Its weights are stored transposed. Its values stay in float here, and are not rounded."""
    inputs = list(node.inputs[:8])
    for position, first in ((1, 8), (2, 10)):
        directions, _, rows = node[position].shape
        scales, zeros = (b.reshaped(node[i], (directions, -1)) for i in (first, first + 1))
        spread = [
            b.reshaped(b.layer("BROADCAST_TO", t, (directions, rows)), (-1,))
            for t in (scales, zeros)
        ]
        stored = b.reshaped(b.transposed(node[position], (0, 2, 1)), (directions * rows, -1))
        weights = real_input(b, replace(node, inputs=[stored, *spread]), 0, 0)
        inputs[position] = b.reshaped(weights, (directions, rows, -1))
    return recurrent.LOWERINGS["LSTM"](b, replace(node, inputs=inputs))


LOWERINGS: dict[str, Lowering] = {
    "DynamicQuantizeLinear": _dynamic_quantize,
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
    "com.microsoft.DynamicQuantizeMatMul": partial(_dynamic, "MatMulInteger"),
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
    **{kind: partial(_integer_product, kind) for kind in _PRODUCTS},
    **{JOINED + kind: partial(_dynamic, kind) for kind in _PRODUCTS},
}
