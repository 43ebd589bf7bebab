"""Looks through the whole of an ONNX file, with its functions and the graphs inside its nodes."""

from collections.abc import Iterator
from pathlib import Path

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, TensorProto

from codegen.support import limits
from codegen.support.limits import check_limit


def check_counts(model: ModelProto) -> None:
    """Refuses a file that is past a limit, before any of its nodes is read."""
    nodes = tensors = subgraphs = 0
    for body in bodies(model):
        nodes += len(body.node)
        check_limit("nodes", nodes, limits.ONNX_NODES)
        if isinstance(body, GraphProto):
            tensors, subgraphs = tensors + len(body.initializer), subgraphs + 1
            check_limit("tensors", tensors, limits.TENSORS)
            check_limit("subgraphs", subgraphs, limits.SUBGRAPHS)
            # Older files list their weights among the inputs.
            weights = {stored.name for stored in body.initializer}
            inputs = sum(info.name not in weights for info in body.input)
            check_limit("inputs and outputs", inputs + len(body.output), limits.OPERANDS)
        for index, node in enumerate(body.node):
            operands = len(node.input) + len(node.output)
            check_limit(f"inputs and outputs in node {index}", operands, limits.OPERANDS)


def external_files(model: ModelProto, folder: Path) -> set[Path]:
    """The files beside the model that hold its tensors, whether or not a layer needs them."""
    locations = {
        entry.value
        for tensor in _tensors(model)
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return {folder / name for name in locations if isinstance(name, str) and name.isprintable()}


def bodies(model: ModelProto) -> Iterator[GraphProto | FunctionProto]:
    waiting: list[GraphProto | FunctionProto] = [*model.functions, model.graph]
    while waiting:
        body = waiting.pop()
        yield body
        waiting += (each.g for each in _attributes(body) if each.HasField("g"))


def _attributes(body: GraphProto | FunctionProto) -> Iterator[AttributeProto]:
    return (attribute for node in body.node for attribute in node.attribute)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    for body in bodies(model):
        if isinstance(body, GraphProto):
            yield from body.initializer
        yield from (each.t for each in _attributes(body) if each.HasField("t"))
