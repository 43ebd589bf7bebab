"""Lowers a graph's nodes in turn, and those of the functions and branches that they call."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from codegen.frontend.onnx import classical, counted, schemas
from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.files import (
    EXPORT_AGAIN,
    NARROW,
    StoredTensors,
    damaged,
    element_type,
    text,
    type_name,
)
from codegen.frontend.onnx.node import REPLACE_NODE, Lowering, Node
from codegen.frontend.onnx.operators import (
    dynamic,
    elementwise,
    indexed,
    matrices,
    moving,
    normalisation,
    quantised,
    recurrent,
    reductions,
    resizing,
    spectra,
    windows,
)
from codegen.frontend.tflite.options import plugin_options
from codegen.ir import DType, Op, Tensor
from codegen.ops.base import Operator
from codegen.passes.prepare.name_layers import identifier
from codegen.support import errors, limits
from codegen.support.errors import BadLayer, Obstacle

_FAMILIES = dynamic, elementwise, matrices, moving, normalisation, quantised, recurrent, reductions
LOWERINGS: Mapping[str, Lowering] = {
    kind: lower
    for family in (*_FAMILIES, classical, counted, indexed, resizing, spectra, windows)
    for kind, lower in family.LOWERINGS.items()
}
# What numpy and Python raise when shapes, lists and attributes do not fit together.
_MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError

# The value of each name. It is None after a node that failed, if even its shape is not known.
Scope = MutableMapping[str, Tensor | TensorProto | None]


def kind_of(node: NodeProto | FunctionProto) -> str:
    name = text(node.op_type if isinstance(node, NodeProto) else node.name)
    return name if node.domain in ("", "ai.onnx") else f"{text(node.domain)}.{name}"


def _reads(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in _reads(inner))
        yield from (output.name for output in attribute.g.output)


def _live(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[tuple[int, NodeProto]]:
    """With their places in the file. The order is mended where a node comes before its inputs."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if len(makers) != sum(bool(name) for node in nodes for name in node.output):
        raise damaged("two nodes write the same tensor")
    needs: dict[int, set[int]] = {}
    reached = [makers[name] for name in outputs if name in makers]
    for index in reached:
        if index not in needs:
            needs[index] = {makers[name] for name in _reads(nodes[index]) if name in makers}
            reached += needs[index]
    order = sorted(needs)
    if any(earlier >= index for index in order for earlier in needs[index]):
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise damaged("its nodes form a cycle") from error
    return [(index, nodes[index]) for index in order]


def _label(node: NodeProto) -> str:
    """/features/features.0/Conv becomes features_0_conv, and node_Conv_36 conv_36."""
    parts = [part for part in text(node.name).split("/") if part]
    parts = [a for a, b in zip(parts, [*parts[1:], ""], strict=False) if not b.startswith(f"{a}.")]
    own = identifier(text(node.op_type)) or "node"
    label = identifier(re.sub(r"^node_|_quant$", "", "_".join(parts)))
    return label if label[:1].isalpha() else f"{own}_{label}".strip("_")


class Walk:
    def __init__(
        self,
        model: onnx.ModelProto,
        contents: StoredTensors,
        builder: Builder,
        plugins: Mapping[str, Operator],
    ) -> None:
        self._plugins = plugins
        self._b, self._contents, self._work = builder, contents, 0
        self._functions = {kind_of(function): function for function in model.functions}
        self._opsets = schemas.opsets_of(model)
        self._stored = {
            info.name: info.type for info in (*model.graph.value_info, *model.graph.output)
        }
        # A layer for each node that cannot be compiled, which says why.
        self.faulty: list[Op] = []

    def outputs(
        self, graph: GraphProto, inputs: Mapping[str, Tensor | None]
    ) -> list[Tensor | None]:
        scope: Scope = {**{stored.name: stored for stored in graph.initializer}, **inputs}
        names = [output.name for output in graph.output]
        return self._run(dynamic.joined(graph.node), scope, names, self._opsets, {}, 0)

    def _run(
        self,
        nodes: Sequence[NodeProto],
        scope: Scope,
        outputs: Sequence[str],
        opsets: Mapping[str, int],
        arguments: Mapping[str, AttributeProto],
        depth: int,
    ) -> list[Tensor | None]:
        """A node inside another fails for that one. `arguments` are a function's attributes."""
        self._work += len(nodes)
        limits.check_limit("nodes with its functions inlined", self._work, limits.ONNX_NODES)
        live = _live(nodes, outputs)
        limits.check_limit("levels of functions and branches", depth, limits.NESTING)
        # Several QuantizeLinear of one tensor are one reader, as they give one result.
        readers = Counter(
            name
            for name, _ in {
                (name, node.op_type if node.op_type == "QuantizeLinear" else (index, position))
                for index, node in live
                for position, name in enumerate(_reads(node))
                if node.op_type not in moving.READ_SHAPES
            }
        )
        readers.update(outputs)
        needed = {*outputs, *(name for _, node in live for name in _reads(node))}
        for index, node in live:
            if not depth:
                self._b.node = index, _label(node)
            wanted = [name in needed for name in node.output]
            try:
                results = self._results(
                    schemas.bound(node, arguments), wanted, scope, opsets, depth
                )
            except BadLayer as error:
                if depth:
                    raise BadLayer(f"{kind_of(node)}: {error}", error.obstacle.remedy) from error
                results = self._stand_ins(index, node, scope, error.obstacle)
            for name, result in zip(node.output, results, strict=False):
                scope[name] = result
                if result and readers[name] > 1:
                    self._b.share(result)
        return [self._value(name, scope) if name else None for name in outputs]

    def _value(self, name: str, scope: Scope) -> Tensor | None:
        if name not in scope:
            raise damaged(f"nothing gives the tensor {text(name)!a} a value")
        if isinstance(value := scope[name], TensorProto):
            scope[name] = value = self._constant(value)
        return value

    def _constant(self, stored: TensorProto) -> Tensor:
        bits = NARROW.get(type_name(stored.data_type), (None, 0))[1]
        return replace(self._b.constant(self._contents.array(stored)), packed_bits=bits)

    def _attribute(self, stored: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(stored)
        if stored.type == AttributeProto.STRINGS:
            return list(map(text, value))
        if isinstance(value, TensorProto):
            return self._constant(value)
        return text(value) if isinstance(value, bytes) else value

    def _results(
        self,
        proto: NodeProto,
        wanted: Sequence[bool],
        scope: Scope,
        opsets: Mapping[str, int],
        depth: int,
    ) -> Sequence[Tensor | None]:
        kind = kind_of(proto)
        plugin = self._plugins.get(kind) if proto.domain else None
        is_known = kind in LOWERINGS or kind in self._functions or kind == "If"
        if not (plugin or is_known or schemas.has_body(proto, opsets)):
            raise BadLayer("this operator is not supported", REPLACE_NODE)
        inputs = [self._value(name, scope) if name else None for name in proto.input]
        if any(scope.get(name, True) is None for name in _reads(proto)):
            return [None] * len(wanted)
        try:
            if kind in self._functions and not plugin:
                function = self._functions[kind]
                declared = {*function.attribute, *(own.name for own in function.attribute_proto)}
                schemas.require_handled(proto, declared, opsets)
                return self._called(function, proto, inputs, opsets, depth)
            schemas.check(proto, opsets)
            attributes = {stored.name: self._attribute(stored) for stored in proto.attribute}
            node = Node(kind, opsets.get("", 0), inputs, attributes, wanted)
            if plugin:
                return [self._custom(node, plugin, proto.output)]
            if kind == "If":
                return self._branch(node, scope, opsets, depth)
            if kind not in LOWERINGS:
                return self._called(
                    schemas.body(proto, inputs, opsets), proto, inputs, opsets, depth
                )
            results = counted.lowered(self._b, node, LOWERINGS[kind])
            schemas.require_handled(proto, node.handled, opsets)
        except _MISFITS as error:
            raise BadLayer("its inputs and attributes do not fit together") from error
        if any(wanted[len(results) :]):
            raise BadLayer(f"its output {len(results)} is not supported", REPLACE_NODE)
        return results

    def _custom(self, node: Node, plugin: Operator, outputs: Sequence[str]) -> Tensor:
        """Its output has the type that the file states, or else its first input's."""
        (name,) = outputs
        code = self._stored[name].tensor_type.elem_type if name in self._stored else 0
        output = self._b.tensor(Encoding(element_type(code) if code else node[0].dtype), ())
        adapter = partial(plugin_options, stored=node.attributes)
        op = Op(0, node.kind, tuple(node.inputs), (output,), custom=True, plugin=plugin)
        index, label = self._b.node
        return self._b.added(replace(op, index=index, label=label, adapter=adapter))

    def _branch(
        self, node: Node, scope: Scope, opsets: Mapping[str, int], depth: int
    ) -> list[Tensor | None]:
        if not node[0].is_constant:
            raise BadLayer("its condition depends on the data", REPLACE_NODE)
        graph = node.get("then_branch" if node[0].value.item() else "else_branch")
        inner: Scope = ChainMap({stored.name: stored for stored in graph.initializer}, scope)
        return self._run(graph.node, inner, [o.name for o in graph.output], opsets, {}, depth + 1)

    def _called(
        self,
        function: FunctionProto,
        call: NodeProto,
        inputs: Sequence[Tensor | None],
        opsets: Mapping[str, int],
        depth: int,
    ) -> list[Tensor | None]:
        scope: Scope = {name: t for name, t in zip(function.input, inputs, strict=False) if t}
        nodes = [schemas.without(node, set(function.input) - set(scope)) for node in function.node]
        for tensor in filter(None, inputs):
            self._b.share(tensor)
        defaults = (*function.attribute_proto, *schemas.defaults(call, opsets))
        arguments = {stored.name: stored for stored in (*defaults, *call.attribute)}
        outputs = [
            own if name else "" for own, name in zip(function.output, call.output, strict=False)
        ]
        return self._run(
            nodes, scope, outputs, {**opsets, **schemas.opsets_of(function)}, arguments, depth + 1
        )

    def _stand_ins(
        self, index: int, node: NodeProto, scope: Scope, obstacle: Obstacle
    ) -> list[Tensor | None]:
        """Records a failure. The nodes after it are still checked, where their shapes are known."""
        kind = kind_of(node).removeprefix(dynamic.JOINED)
        remedy = EXPORT_AGAIN if obstacle.remedy == errors.EXPORT_AGAIN else obstacle.remedy
        fault = Obstacle(f"{kind}: {obstacle.cause}", remedy)
        inputs = {name: t for name in node.input if isinstance(t := scope.get(name), Tensor)}
        types = {**self._stored, **schemas.inferred(node, inputs, self._opsets)}
        encodings = (schemas.fixed(types[name]) if name in types else None for name in node.output)
        results = [
            encoding and self._b.tensor(Encoding(encoding[0]), encoding[1])
            for encoding in encodings
        ]
        outputs = tuple(filter(None, results)) or (self._b.tensor(Encoding(DType.FLOAT32), ()),)
        op = Op(index, kind, tuple(inputs.values()), outputs, custom=True, faults=(fault,))
        self.faulty.append(replace(op, label=_label(node)))
        self._b.shared.update(tensor.id for tensor in outputs)
        return results
