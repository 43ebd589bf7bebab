"""Runs a whole graph on the numpy reference."""

from collections.abc import Mapping, Sequence

from codegen.ir import Array, Graph, Op
from codegen.ops import evaluate, operator_of, values_of
from codegen.ops.base import State


def operands(op: Op, values: Mapping[int, Array]) -> list[Array]:
    return values_of(op.present_inputs, values)


class Interpreter:
    """Keeps the model's state from one run to the next."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._constants = {t.id: t.value for t in graph.tensors.values() if t.is_constant}
        self._variables = {v.before.id: v.initial.reshape(v.before.shape) for v in graph.variables}
        self._states: dict[Op, State] = {}

    def run(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """The value of every tensor, by id."""
        values = self.start(inputs)
        for op in self._graph.ops:
            values[op.output.id] = self.evaluate(op, values)
        self.finish(values)
        return values

    def start(self, inputs: Sequence[Array]) -> dict[int, Array]:
        given = {t.id: value for t, value in zip(self._graph.inputs, inputs, strict=True)}
        return self._constants | self._variables | given

    def evaluate(self, op: Op, values: Mapping[int, Array]) -> Array:
        if op not in self._states:
            self._states[op] = operator_of(op).initial_state(op)
        return evaluate(op, operands(op, values), self._states[op])

    def finish(self, values: Mapping[int, Array]) -> None:
        self._variables = {
            v.before.id: values[v.after.id].reshape(v.before.shape) for v in self._graph.variables
        }
