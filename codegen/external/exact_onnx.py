"""Rewrites an ONNX model so that ONNX Runtime gives the standard's results on any processor.

On an x86 processor without VNNI, its products with int8 operands add pairs in 16 bits, which
saturate. Its products of two uint8 operands are exact everywhere, and 128 added to both a value
and its zero point changes no result. Its Sigmoid is accurate only to 1e-7, however small the
result, where its Exp is accurate to a share of the result. Its Fourier transforms in float32
are off by over 1e-4 at sizes that are not powers of two, so they are done in float64.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class _Product(NamedTuple):
    """Where a node has its integers, as positions among its inputs."""

    # Of each operand's values and of its zero point.
    operands: tuple[tuple[int, int], ...]
    output_zero: int | None = None


_PRODUCTS = {
    "ConvInteger": _Product(((0, 2), (1, 3))),
    "DynamicQuantizeLSTM": _Product(((1, 9), (2, 11))),
    "MatMulInteger": _Product(((0, 2), (1, 3))),
    "QGemm": _Product(((0, 2), (3, 5)), 8),
    "QLinearConv": _Product(((0, 2), (3, 5)), 7),
    "QLinearMatMul": _Product(((0, 2), (3, 5)), 7),
}
# The positions of each one's float inputs.
_TRANSFORMS = {"DFT": (0,), "STFT": (0, 2)}


def made_exact(model: onnx.ModelProto) -> onnx.ModelProto:
    typed = onnx.shape_inference.infer_shapes(model)
    _Rewriter().rewrite(typed.graph)
    return typed


class _Rewriter:
    def __init__(self) -> None:
        # Inference knows no contributed operator, so some tensors have no entry.
        self._types: dict[str, int] = {}
        self._numbers = count()

    def rewrite(self, graph: onnx.GraphProto) -> None:
        described = (*graph.input, *graph.value_info, *graph.output)
        self._types |= {value.name: value.type.tensor_type.elem_type for value in described}
        self._types |= {constant.name: constant.data_type for constant in graph.initializer}
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    self.rewrite(attribute.g)
            nodes += self._replacement(node)
        del graph.node[:]
        graph.node.extend(nodes)

    def _replacement(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        is_float32 = (self._types.get(node.output[0]) or TensorProto.FLOAT) == TensorProto.FLOAT
        if node.op_type in _PRODUCTS:
            yield from self._unsigned(node, _PRODUCTS[node.op_type])
        elif node.op_type == "Sigmoid" and is_float32:
            yield from self._sigmoid(node.input[0], node.output[0])
        elif node.op_type in _TRANSFORMS and not node.domain and is_float32:
            yield from self._in_double(node, _TRANSFORMS[node.op_type])
        else:
            yield node

    def _in_double(self, node: onnx.NodeProto, floats: tuple[int, ...]) -> Iterator[onnx.NodeProto]:
        wide = onnx.NodeProto()
        wide.CopyFrom(node)
        for position, name in enumerate(node.input):
            if name and position in floats:
                wide.input[position] = self._name()
                yield helper.make_node(
                    "Cast", [name], [wide.input[position]], to=TensorProto.DOUBLE
                )
        wide.output[0] = self._name()
        yield wide
        yield helper.make_node("Cast", wide.output, node.output, to=TensorProto.FLOAT)

    def _sigmoid(self, source: str, result: str) -> Iterator[onnx.NodeProto]:
        one, negated, power, total = (self._name() for _ in range(4))
        yield _constant(one, np.float32(1))
        yield helper.make_node("Neg", [source], [negated])
        yield helper.make_node("Exp", [negated], [power])
        yield helper.make_node("Add", [power, one], [total])
        yield helper.make_node("Reciprocal", [total], [result])

    def _unsigned(self, node: onnx.NodeProto, product: _Product) -> Iterator[onnx.NodeProto]:
        inputs, outputs = dict(enumerate(node.input)), list(node.output)
        signed = [
            position
            for operand in product.operands
            if any(self._is_int8(inputs.get(position)) for position in operand)
            for position in operand
        ]
        output_zero = product.output_zero
        if is_signed := output_zero is not None and self._is_int8(inputs.get(output_zero)):
            signed.append(output_zero)
            outputs[0] = self._name()
        for position in signed:
            source, inputs[position] = inputs.get(position), self._name()
            if source:
                yield from self._moved(source, inputs[position], 128, TensorProto.UINT8)
            else:
                # An absent zero point is 0.
                yield _constant(inputs[position], np.uint8(128))
        names = [inputs.get(position, "") for position in range(max(inputs) + 1)]
        unsigned = helper.make_node(node.op_type, names, outputs, node.name, domain=node.domain)
        unsigned.attribute.extend(node.attribute)
        yield unsigned
        if is_signed:
            yield from self._moved(outputs[0], node.output[0], -128, TensorProto.INT8)

    def _moved(self, source: str, result: str, by: int, to: int) -> Iterator[onnx.NodeProto]:
        addend, wide, total = (self._name() for _ in range(3))
        yield _constant(addend, np.int32(by))
        yield helper.make_node("Cast", [source], [wide], to=TensorProto.INT32)
        yield helper.make_node("Add", [wide, addend], [total])
        yield helper.make_node("Cast", [total], [result], to=to)

    def _is_int8(self, name: str | None) -> bool:
        return self._types.get(name or "") == TensorProto.INT8

    def _name(self) -> str:
        return f"lite2c/exact/{next(self._numbers)}"


def _constant(name: str, value: np.generic) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))
