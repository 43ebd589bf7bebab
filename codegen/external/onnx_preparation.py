"""Rewrites a float ONNX model, with the same results, so that it is simple to quantise."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from codegen.ir import Array

# The first opsets in which DequantizeLinear takes a scale for each channel, and takes int16.
_LEAST_OPSET, INT16_OPSET = 13, 21
# The first version of the format in which a weight need not be listed as an input.
_LEAST_IR_VERSION = 4


class Names:
    """Hands out names that no tensor or node of a graph has."""

    def __init__(self, graph: GraphProto) -> None:
        self._taken = {name for node in graph.node for name in (node.name, *node.output)}
        self._taken.update(each.name for each in (*graph.input, *graph.initializer))

    def fresh(self, stem: str) -> str:
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


def set_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    graph.ClearField("node")
    graph.node.extend(nodes)


def prepared(original: ModelProto) -> ModelProto:
    """It uses the working folder."""
    model = in_opset(original, _LEAST_OPSET)
    _without_weights_as_inputs(model.graph)
    model = _folded(model)
    graph, names = model.graph, Names(model.graph)
    constants = Constants(graph, names)
    nodes: list[NodeProto] = []
    for node in graph.node:
        while node.input and not node.input[-1]:
            node.input.pop()
        nodes += _plain_gemm(node, constants, names) if node.op_type == "Gemm" else [node]
    _name_nodes(nodes, names)
    set_nodes(graph, nodes)
    return model


def origins(original: GraphProto, changed: GraphProto) -> list[str | None]:
    """For each node of a graph, the name of the one that does its work once it is prepared."""
    writers = {name: node.name for node in changed.node for name in node.output if name}
    found: list[str | None] = []
    for node in reversed(original.node):
        own = next((writers[name] for name in node.output if name in writers), None)
        found.append(None if any(each.HasField("g") for each in node.attribute) else own)
        if own and node.input:
            # A tensor that is gone was merged into the node that read it.
            writers.setdefault(node.input[0], own)
    return found[::-1]


def in_opset(model: ModelProto, least: int) -> ModelProto:
    """A copy of the model, in that opset or a later one."""
    opsets = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    # The converter would drop the file's own functions.
    copy = onnx.inliner.inline_local_functions(model) if model.functions else deepcopy(model)
    if max(opsets, default=least) < least:
        copy = onnx.version_converter.convert_version(copy, least)
    # A new `onnx` package stamps its own version on a file, which ONNX Runtime may not know yet.
    needed = helper.find_min_ir_version_for(list(copy.opset_import), ignore_unknown=True)
    copy.ir_version = max(needed, _LEAST_IR_VERSION)
    return copy


def _without_weights_as_inputs(graph: GraphProto) -> None:
    """Old exporters list weights as inputs too, and those would not be folded."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [end for end in graph.input if end.name not in constants]
    graph.ClearField("input")
    graph.input.extend(inputs)


def _folded(model: ModelProto) -> ModelProto:
    """Folds constants and batch normalisation, and joins a MatMul and an Add."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.intra_op_num_threads = "folded.onnx", 1
    providers = ["CPUExecutionProvider"]
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)
    folded = onnx.load("folded.onnx")
    # ONNX Runtime lists all of its own domains, in the order of a hash table.
    domains = {"", *_domains(folded.graph)}
    opsets = sorted({(each.domain, each.version) for each in folded.opset_import})
    folded.ClearField("opset_import")
    folded.opset_import.extend(helper.make_opsetid(*each) for each in opsets if each[0] in domains)
    return folded


def _domains(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.domain
        yield from (
            own for each in node.attribute if each.HasField("g") for own in _domains(each.g)
        )


class Constants:
    """A graph's initializers, by name."""

    def __init__(self, graph: GraphProto, names: Names) -> None:
        self._graph, self._names = graph, names
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Array:
        return numpy_helper.to_array(self._tensors[name])

    def add(self, stem: str, values: Array) -> str:
        tensor = numpy_helper.from_array(values, self._names.fresh(stem))
        self._graph.initializer.append(tensor)
        self._tensors[tensor.name] = tensor
        return tensor.name


def _plain_gemm(node: NodeProto, constants: Constants, names: Names) -> Iterator[NodeProto]:
    """Yields nodes in which a Gemm has constant weights, no factors, and a bias for each column.

    Only such a bias can be stored at the scale of its column's sums.
    """
    left, right, *bias = node.input
    (output,) = node.output
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    bias = bias if beta else []
    nodes: list[NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        result = names.fresh(f"{output}_{kind.lower()}")
        name = node.name if kind in ("Gemm", "MatMul") else None
        nodes.append(helper.make_node(kind, inputs, [result], name, **attributes))
        return result

    def times(name: str, factor: float) -> str:
        if factor == 1:
            return name
        if name in constants:
            return constants.add(name, (constants[name] * factor).astype(constants[name].dtype))
        return add("Mul", name, constants.add(f"{output}_factor", np.array(factor, np.float32)))

    def transposed(name: str) -> str:
        if name in constants:
            return constants.add(name, constants[name].T)
        return add("Transpose", name, perm=[1, 0])

    left = transposed(left) if attribute(node, "transA", 0) else left
    is_by_rows = attribute(node, "transB", 0)
    bias = [times(name, beta) for name in bias]
    if right in constants:
        inputs = [left, times(right, alpha)]
        if bias and bias[0] in constants and constants[bias[0]].shape[:-1] in ((), (1,)):
            name, columns = bias.pop(), constants[right].shape[0 if is_by_rows else 1]
            if constants[name].shape != (columns,):
                name = constants.add(name, np.broadcast_to(constants[name].ravel(), columns))
            inputs.append(name)
        result = add("Gemm", *inputs, transB=is_by_rows)
    else:
        result = times(add("MatMul", left, transposed(right) if is_by_rows else right), alpha)
    if bias:
        add("Add", result, *bias)
    nodes[-1].output[0] = output
    yield from nodes


def _name_nodes(nodes: list[NodeProto], names: Names) -> None:
    """A mix tells nodes apart by name, which ONNX does not require them to have."""
    seen = {""}
    for node in nodes:
        if node.name in seen:
            result = next(filter(None, node.output), node.op_type)
            node.name = names.fresh(result) if result in seen else result
        seen.add(node.name)
