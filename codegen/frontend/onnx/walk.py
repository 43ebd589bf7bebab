"""Lowers a graph's nodes in turn, and those of the functions and branches that they call."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from codegen.frontend.onnx import classical, control, counted, schemas
from codegen.frontend.onnx.builder import Builder, Encoding, NotConstant
from codegen.frontend.onnx.files import (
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
    sequences,
    spectra,
    windows,
)
from codegen.frontend.onnx.rewriting import Place
from codegen.frontend.onnx.wiring import live_nodes, reads
from codegen.frontend.tflite.options import plugin_options
from codegen.ir import DType, Op, Tensor
from codegen.ops.base import Operator
from codegen.passes.prepare.name_layers import identifier
from codegen.passes.prepare.ways_out import (
    Wiring,
    constant_remedy,
    cut_advice,
    fixing_options,
    for_input_sizes,
    with_cut,
)
from codegen.support import limits
from codegen.support.errors import BadLayer, Obstacle

_FAMILIES = dynamic, elementwise, matrices, moving, normalisation, quantised, recurrent, reductions
LOWERINGS: Mapping[str, Lowering] = {
    kind: lower
    for family in (*_FAMILIES, classical, counted, indexed, resizing, sequences, spectra, windows)
    for kind, lower in family.LOWERINGS.items()
}
_TAKE_SEQUENCES = frozenset((*sequences.LOWERINGS, *control.LOWERINGS, "Identity"))
# What numpy and Python raise when shapes, lists and attributes do not fit together.
_MISFITS = ArithmeticError, AttributeError, LookupError, TypeError, ValueError

# The value of each name. It is None after a node that failed, if even its shape is not known.
Scope = MutableMapping[str, Tensor | TensorProto | None]


def kind_of(node: NodeProto | FunctionProto) -> str:
    name = text(node.op_type if isinstance(node, NodeProto) else node.name)
    return name if node.domain in ("", "ai.onnx") else f"{text(node.domain)}.{name}"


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
        # The branch that each If with a known condition takes, and the place of the current node.
        self.taken: dict[Place, str] = {}
        self._place: Place = ()
        # Layers' numbers that no node of the main graph has, nor the layers at its outputs.
        self.spare_numbers = count(len(model.graph.node) + 1)

    def outputs(
        self, graph: GraphProto, inputs: Mapping[str, Tensor | None]
    ) -> list[Tensor | None]:
        scope: Scope = {**{stored.name: stored for stored in graph.initializer}, **inputs}
        names = [output.name for output in graph.output]
        nodes = dynamic.joined(graph.node)
        results = self._run(nodes, scope, names, self._opsets, {}, 0)
        if self.faulty:
            self._advise(
                nodes, scope, [t for t in inputs.values() if t and not t.is_constant], names
            )
        return results

    def _advise(
        self,
        nodes: Sequence[NodeProto],
        scope: Scope,
        inputs: Sequence[Tensor],
        outputs: Sequence[str],
    ) -> None:
        """Adds the options that would help to each faulty node's remedy."""

        def at_run_time(names: Iterable[str]) -> list[str]:
            values = ((name, scope.get(name)) for name in names if name)
            return [text(n) for n, t in values if not (isinstance(t, Tensor) and t.is_constant)]

        failed = {op.index for op in self.faulty}
        wiring = (
            Wiring(at_run_time(reads(node)), at_run_time(node.output), index in failed)
            for index, node in live_nodes(nodes, outputs)
        )
        advice = cut_advice(wiring, at_run_time(outputs))
        for at, op in enumerate(self.faulty):
            faults = (with_cut(for_input_sizes(fault, inputs), advice) for fault in op.faults)
            self.faulty[at] = replace(op, faults=tuple(faults))

    def _run(
        self,
        nodes: Sequence[NodeProto],
        scope: Scope,
        outputs: Sequence[str],
        opsets: Mapping[str, int],
        arguments: Mapping[str, AttributeProto],
        depth: int,
        is_graph: bool = True,
    ) -> list[Tensor | None]:
        """A node inside another fails for that one. `arguments` are a function's attributes.

        A graph's nodes name their layers. Those of a function leave that to the node that calls it.
        """
        self._work += len(nodes)
        outer_node, outer_place = self._b.node, self._place
        limits.check_limit("nodes with its functions inlined", self._work, limits.ONNX_NODES)
        live = live_nodes(nodes, outputs)
        limits.check_limit("levels of functions and branches", depth, limits.NESTING)
        # Several QuantizeLinear of one tensor are one reader, as they give one result.
        readers = Counter(
            name
            for name, _ in {
                (name, node.op_type if node.op_type == "QuantizeLinear" else (index, position))
                for index, node in live
                for position, name in enumerate(reads(node))
                if node.op_type not in moving.READ_SHAPES
            }
        )
        readers.update(outputs)
        needed = {*outputs, *(name for _, node in live for name in reads(node))}
        for index, node in live:
            self._place = (*outer_place, index)
            if is_graph:
                self._b.node = next(self.spare_numbers) if depth else index, _label(node)
            wanted = [name in needed for name in node.output]
            try:
                results = self._results(
                    schemas.bound(node, arguments), wanted, scope, opsets, arguments, depth
                )
            except BadLayer as error:
                if depth:
                    raise BadLayer(f"{kind_of(node)}: {error}", error.obstacle.remedy) from error
                results = self._stand_ins(index, node, scope, error.obstacle)
            finally:
                self._b.node, self._place = outer_node, outer_place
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
        arguments: Mapping[str, AttributeProto],
        depth: int,
    ) -> Sequence[Tensor | None]:
        kind = kind_of(proto)
        plugin = self._plugins.get(kind) if proto.domain else None
        is_known = kind in LOWERINGS or kind in self._functions or kind in control.LOWERINGS
        if not (plugin or is_known or schemas.has_body(proto, opsets)):
            raise BadLayer("this operator is not supported", REPLACE_NODE)
        inputs = [self._value(name, scope) if name else None for name in proto.input]
        if any(scope.get(name, True) is None for name in reads(proto)):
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
            if kind not in _TAKE_SEQUENCES and any(t.id in self._b.sequences for t in node.present):
                raise BadLayer("it is not supported for a sequence", REPLACE_NODE)
            if kind in control.LOWERINGS:
                if kind == "If" and node[0].is_constant:
                    self.taken[self._place] = control.taken_branch(node[0])
                inline = partial(self._inlined, scope, opsets, arguments, depth)
                return control.LOWERINGS[kind](self._b, node, inline)
            if kind not in LOWERINGS:
                return self._called(
                    schemas.body(proto, inputs, opsets), proto, inputs, opsets, depth
                )
            results = counted.lowered(self._b, node, LOWERINGS[kind])
            schemas.require_handled(proto, node.handled, opsets)
        except NotConstant as error:
            options = fixing_options(error.tensors, self._b.ops, self._b.input_names)
            raise BadLayer(str(error), constant_remedy(options)) from error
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

    def _inlined(
        self,
        scope: Scope,
        opsets: Mapping[str, int],
        arguments: Mapping[str, AttributeProto],
        depth: int,
        graph: GraphProto,
        inputs: Sequence[Tensor],
    ) -> list[Tensor]:
        """The outputs of a branch or of a loop's body, which also sees the names around it."""
        own: Scope = {stored.name: stored for stored in graph.initializer}
        own.update(zip((info.name for info in graph.input), inputs, strict=True))
        around = (scope.get(name) for node in graph.node for name in reads(node))
        # No layer inside may be merged into one outside, which would then run again there.
        for tensor in (*inputs, *(value for value in around if isinstance(value, Tensor))):
            self._b.share(tensor)
        names, nodes = [output.name for output in graph.output], dynamic.joined(graph.node)
        results = self._run(nodes, ChainMap(own, scope), names, opsets, arguments, depth + 1)
        return [tensor for tensor in results if tensor]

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
        opsets = {**opsets, **schemas.opsets_of(function)}
        return self._run(nodes, scope, outputs, opsets, arguments, depth + 1, is_graph=False)

    def _stand_ins(
        self, index: int, node: NodeProto, scope: Scope, obstacle: Obstacle
    ) -> list[Tensor | None]:
        """Records a failure. The nodes after it are still checked, where their shapes are known."""
        kind = kind_of(node).removeprefix(dynamic.JOINED)
        fault = Obstacle(f"{kind}: {obstacle.cause}", obstacle.remedy)
        inputs = {name: t for name in node.input if isinstance(t := scope.get(name), Tensor)}
        inputs = {name: t for name, t in inputs.items() if t.id not in self._b.sequences}
        # The shape of a counted tensor is only its room, so nothing is inferred from it.
        inputs = {name: t for name, t in inputs.items() if t.id not in self._b.counted}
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
