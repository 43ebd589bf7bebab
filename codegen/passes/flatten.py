"""Turns a model's subgraphs and resource variables into one straight line of layers.

A composite is replaced by its decomposition, unless a plug-in has an operator of its name.

A loop or a branch becomes one layer, with bodies that are flattened in their turn. A loop whose
shapes depend on its counter is unrolled instead: shape inference takes each layer as it is made,
so the counter is already a constant when the condition is asked for.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import DType, Graph, Op, Shape, Tensor
from codegen.ops import BUILT_IN, OPERATORS, control, operator_of
from codegen.passes.expand_layers import Numbering
from codegen.passes.resources import Resources, without_variables
from codegen.support import limits
from codegen.support.errors import BadLayer, Obstacle

# A layer, and what stops it from being flattened.
Flattened = tuple[Op, Obstacle | None]
_Results = Generator[Flattened, None, list[Tensor]]

# Inlines one subgraph. No file can hold it, since TFLite's names are in capitals.
_CALL = "call"


@dataclass
class Shared:
    """What a model and all of its bodies have in common."""

    numbering: Numbering
    # Whether a loop with a known count stays a loop, where it can.
    prefers_loops: bool
    work: int = 0
    folded_bytes: int = 0


class Flattener:
    def __init__(
        self,
        model: Graph,
        known: Mapping[int, Tensor],
        shared: Shared,
        depth: int,
        infer: Callable[[Graph, int], Graph],
    ) -> None:
        """The caller adds each layer's inferred output to `known` before it takes the next.

        `infer` does all this for a body at some depth, and raises `BadLayer` if it cannot.
        """
        self._model, self._known, self._depth, self._infer = model, known, depth, infer
        self._shared, self._numbering = shared, shared.numbering
        self.resources = Resources(shared.numbering, self._latest)
        self.outputs: list[Tensor] = []

    def layers(self) -> Iterator[Flattened]:
        self.outputs = yield from self._inline(self._model, self._model.inputs, 0)
        yield from ((op, None) for op in self.resources.assignments())

    def _latest(self, tensor: Tensor) -> Tensor:
        return self._known.get(tensor.id, tensor)

    def _inline(self, graph: Graph, arguments: Sequence[Tensor], depth: int) -> _Results:
        """The main graph, at depth 0, keeps its numbers."""
        scope = {own.id: given for own, given in zip(graph.inputs, arguments, strict=True)}

        def renamed(tensor: Tensor) -> Tensor:
            if tensor.id not in scope:
                scope[tensor.id] = self._numbering.tensor(tensor) if depth else tensor
            return self._latest(scope[tensor.id])

        for stored in graph.ops:
            op = replace(
                stored,
                index=self._numbering.index() if depth else stored.index,
                inputs=tuple(tensor and renamed(tensor) for tensor in stored.inputs),
                outputs=tuple(map(renamed, stored.outputs)),
            )
            self._shared.work += 1
            try:
                results = yield from self._flatten(op, depth)
                if len(results) != len(op.outputs):
                    raise BadLayer(f"it gives {len(results)} results for {len(op.outputs)} outputs")
                scope.update((own.id, t) for own, t in zip(stored.outputs, results, strict=True))
            except BadLayer as error:
                if depth:
                    raise
                self.resources.initialising = False
                yield op, error.obstacle
        return list(map(renamed, graph.outputs))

    def _flatten(self, op: Op, depth: int) -> _Results:
        kind = "" if op.custom else op.kind
        if kind == "WHILE":
            return (yield from self._loop(op, depth))
        if kind == "IF":
            return (yield from self._branch(op, depth))
        if kind == "STABLEHLO_COMPOSITE":
            return (yield from self._composite(op, depth))
        if kind == _CALL:
            return (yield from self._call(op, op.options["role"], op.present_inputs, depth))
        if kind == "CALL_ONCE":
            self.resources.initialising = True
            yield from self._call(op, "init", [], depth)
            self.resources.initialising = False
            return []
        if kind == "VAR_HANDLE":
            parts = (op.options.get(key) or b"" for key in ("container", "shared_name"))
            name = b"/".join(parts).decode(errors="replace").lstrip("/")
            return [replace(handle, name=name) for handle in op.outputs]
        if kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            yield from ((reading, None) for reading in self.resources.access(op))
            return list(op.outputs)
        yield op, None
        return list(op.outputs)

    def _subgraph(self, op: Op, role: str, arguments: Sequence[Tensor]) -> Graph:
        index: int = op.options.get(f"{role}_subgraph_index", 0)
        graphs = self._model.subgraphs
        if not 0 <= index < len(graphs) or len(graphs[index].inputs) != len(arguments):
            raise BadLayer(f"its {role} subgraph is missing, or has other inputs")
        return graphs[index]

    def _call(self, op: Op, role: str, arguments: Sequence[Tensor], depth: int) -> _Results:
        graph = self._subgraph(op, role, arguments)
        self._shared.work += 1
        if self._shared.work > limits.OPERATORS or self._depth + depth >= limits.NESTING:
            raise BadLayer(
                f"unrolled, the model passes {limits.OPERATORS:,} operators "
                f"or {limits.NESTING} levels",
                "Shorten the sequence, or run one step for each call and keep the state.",
            )
        return (yield from self._inline(graph, arguments, depth + 1))

    def _composite(self, op: Op, depth: int) -> _Results:
        name = op.options.get("name", "")
        if name in OPERATORS and name not in BUILT_IN:
            yield replace(op, kind=name, custom=True, options=op.options["attributes"]), None
            return list(op.outputs)
        inside = self._subgraph(op, "decomposition", op.present_inputs)
        arguments = yield from self._handed(op.present_inputs, inside.inputs)
        results = yield from self._call(op, "decomposition", arguments, depth)
        return (yield from self._handed(results, op.outputs))

    def _handed(self, tensors: Sequence[Tensor], places: Sequence[Tensor]) -> _Results:
        """Bytes cross a composite's edge as they are, and each side has its own scales for them."""
        if [t.dtype for t in tensors] != [t.dtype for t in places]:
            raise BadLayer("its inputs and outputs are not those of its decomposition")
        handed = []
        for tensor, place in zip(tensors, places, strict=True):
            # The model's outputs also keep their names.
            if place in self._model.outputs or (
                place.is_quantised and place.quantization != tensor.quantization
            ):
                sizes = np.array(tensor.shape, np.int32)
                shape = self._numbering.tensor(Tensor(0, "", DType.INT32, sizes.shape, data=sizes))
                view = self._numbering.tensor(place)
                yield self._numbering.layer("RESHAPE", [tensor, shape], view), None
                tensor = self._latest(view)
            handed.append(tensor)
        return handed

    def _loop(self, op: Op, depth: int) -> _Results:
        carried, unrolls = list(op.present_inputs), not self._shared.prefers_loops
        while True:
            flag = _flag((yield from self._call(op, "cond", carried, depth)))
            if flag.is_constant and not flag.value.all():
                return carried
            if not (flag.is_constant and unrolls):
                try:
                    turn = self._turn(op, carried, depth)
                except BadLayer:
                    if not flag.is_constant:
                        raise
                    unrolls = True
                else:
                    return (yield from self._enter_loop(op, flag, carried, turn))
            carried = yield from self._call(op, "body", carried, depth)

    def _changing(self, op: Op, carried: Sequence[Tensor]) -> list[int]:
        body = self._subgraph(op, "body", carried)
        if len(body.outputs) != len(carried):
            raise BadLayer("its body has more or fewer results than inputs")
        return [i for i, own in enumerate(body.inputs) if body.outputs[i].id != own.id]

    def _turn(self, op: Op, carried: Sequence[Tensor], depth: int) -> Graph:
        """The body and then the condition, with the tensors that change listed first."""
        changing = self._changing(op, carried)
        old = [self._parameter(t, i in changing) for i, t in enumerate(carried)]
        new = [self._parameter(t, True) for t in carried]
        flag = self._parameter(Tensor(0, "", DType.BOOL, ()))
        calls = (self._calling(op, "body", old, new), self._calling(op, "cond", new, [flag]))
        inputs = [*(old[i] for i in changing), *(old[i] for i in self._fixed(op, carried))]
        turn = self._apart(op, inputs, [*(new[i] for i in changing), flag], calls, depth)
        _flag(turn.outputs[-1:])
        if _forms(turn.outputs[:-1]) != _forms(turn.inputs[: len(changing)]):
            raise BadLayer(
                "its number of turns depends on the data, and a tensor's size changes with each",
                "Give the loop a fixed count, or its tensors fixed sizes.",
            )
        return turn

    def _fixed(self, op: Op, carried: Sequence[Tensor]) -> list[int]:
        changing = self._changing(op, carried)
        return [i for i, t in enumerate(carried) if i not in changing and _is_data(t)]

    def _enter_loop(self, op: Op, flag: Tensor, carried: list[Tensor], turn: Graph) -> _Results:
        changing = self._changing(op, carried)
        arguments = [carried[i] for i in (*changing, *self._fixed(op, carried))]
        results = yield from self._enter(op, flag, arguments, [turn])
        for position, result in zip(changing, results, strict=True):
            carried[position] = result
        return carried

    def _branch(self, op: Op, depth: int) -> _Results:
        flag, arguments = _flag(op.present_inputs[:1]), op.present_inputs[1:]
        if flag.is_constant:
            role = "then" if flag.value.all() else "else"
            return (yield from self._call(op, role, arguments, depth))
        given = [self._parameter(tensor) for tensor in arguments]
        inputs = list(filter(_is_data, given))
        outputs = [self._parameter(tensor, True) for tensor in op.outputs]
        branches = [
            self._apart(op, inputs, outputs, [self._calling(op, role, given, outputs)], depth)
            for role in ("then", "else")
        ]
        if _forms(branches[0].outputs) != _forms(branches[1].outputs):
            raise BadLayer("its branches give results of different shapes")
        return (yield from self._enter(op, flag, list(filter(_is_data, arguments)), branches))

    def _parameter(self, argument: Tensor, changes: bool = False) -> Tensor:
        """Constants and handles are seen as they are, from inside a body."""
        if not changes and not _is_data(argument):
            return argument
        return self._numbering.tensor(replace(argument, data=None))

    def _calling(
        self, op: Op, role: str, arguments: Sequence[Tensor], results: Sequence[Tensor]
    ) -> Op:
        options = {**op.options, "role": role}
        return Op(self._numbering.index(), _CALL, tuple(arguments), tuple(results), options)

    def _apart(
        self, op: Op, inputs: list[Tensor], outputs: list[Tensor], calls: Sequence[Op], depth: int
    ) -> Graph:
        graph = Graph(tuple(inputs), tuple(outputs), tuple(calls), (), self._model.subgraphs)
        body = self._infer(graph, self._depth + depth + 1)
        for inner in body.ops:
            if operator_of(inner).initial_state(inner):
                raise BadLayer(
                    f"{inner.kind} keeps state of its own inside {op.kind}",
                    "Move that layer out, or keep its state in a variable.",
                )
        return body

    def _enter(
        self, op: Op, flag: Tensor, arguments: Sequence[Tensor], bodies: Sequence[Graph]
    ) -> _Results:
        """Variables that a body uses go in and come out as its first tensors."""
        used = {v.before.name: v.before for body in bodies for v in body.variables}
        resources = self.resources.changed_at_run_time(used)
        bodies = [without_variables(body, used, self._numbering) for body in bodies]
        inputs = (flag, *(self._latest(resource.current) for resource in resources), *arguments)
        places = control.results(op.kind, bodies[0])
        if not places:
            return []
        size = sum(tensor.nbytes for tensor, _ in places)
        packed = self._numbering.tensor(Tensor(0, "", DType.UINT8, (size,)))
        yield replace(op, inputs=inputs, outputs=(packed,), bodies=tuple(bodies)), None
        results = []
        for tensor, offset in places:
            results.append(self._numbering.tensor(replace(tensor, name="", data=None)))
            yield (
                self._numbering.layer(control.TAKE_RESULT, [packed], results[-1], offset=offset),
                None,
            )
        for resource, result in zip(resources, results, strict=False):
            resource.current = result
        return list(map(self._latest, results[len(resources) :]))


def _flag(tensors: Sequence[Tensor]) -> Tensor:
    if [(tensor.dtype, tensor.count) for tensor in tensors] != [(DType.BOOL, 1)]:
        raise BadLayer("it needs one bool as its condition")
    return tensors[0]


def _is_data(tensor: Tensor) -> bool:
    return not tensor.is_constant and tensor.dtype is not DType.RESOURCE


def _forms(tensors: Sequence[Tensor]) -> list[tuple[DType, Shape]]:
    return [(tensor.dtype, tensor.shape) for tensor in tensors]
