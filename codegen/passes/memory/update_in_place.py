"""Lets the layers that replace part of a variable write where it lies, so that it is not copied."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import Graph, Op, Variable
from codegen.ops import is_free_view, operator_of
from codegen.ops.storage import Storage
from codegen.passes.context import Context


def update_in_place(graph: Graph, context: Context) -> Graph:
    """A variable keeps its assignment if some layer needs a value that an update has replaced."""
    storage, makers = Storage(graph), {op.output.id: op for op in graph.ops}
    outputs = {storage.owner(tensor).id for tensor in graph.outputs}
    chains = {}
    for variable in graph.variables:
        updates = _updates(variable, makers, storage)
        if updates and not any(
            op.output.id in outputs or op.kind in context.plugged for op in updates
        ):
            chains[variable] = updates
    ops: Sequence[Op] = graph.ops
    for update in (update for updates in chains.values() for update in updates):
        ops = _delayed(ops, update, storage)

    variables = []
    for variable in graph.variables:
        updates = chains.get(variable, [])
        if updates and all(_reads_last(ops, update, storage) for update in updates):
            ops = [op for op in ops if op.output.id != variable.after.id]
            *between, after = (update.output for update in updates)
            variable = replace(variable, after=after, between=tuple(between))
        variables.append(variable)
    return replace(graph, ops=tuple(ops), variables=tuple(variables))


def _updates(variable: Variable, makers: dict[int, Op], storage: Storage) -> list[Op]:
    """The layers that lead from its old value to its new one, if each only replaces some values."""
    updates: list[Op] = []
    op = makers[variable.after.id]
    if op.kind != "ASSIGN_VARIABLE":
        return []
    while storage.fills_owner(op.input(0)):
        owner = storage.owner(op.input(0)).id
        if owner == variable.before.id:
            return updates[::-1]
        if owner not in makers or not operator_of(op := makers[owner]).updates_first_input:
            break
        updates.append(op)
    return []


def _readers(ops: Sequence[Op], update: Op, storage: Storage) -> list[Op]:
    """The layers that read what `update` writes over, each once for each operand that does."""
    replaced = storage.owner(update.input(0)).id
    coded = (op for op in ops if not is_free_view(op))
    return [op for op in coded for t in op.present_inputs if storage.owner(t).id == replaced]


def _reads_last(ops: Sequence[Op], update: Op, storage: Storage) -> bool:
    """An assignment is placed later on, so one that reads the old value may do so too late."""
    *others, last = _readers(ops, update, storage)
    return last is update and all(op is not last and op.kind != "ASSIGN_VARIABLE" for op in others)


def _delayed(ops: Sequence[Op], update: Op, storage: Storage) -> Sequence[Op]:
    """The update, and what depends on it, go after the other readers of the value it replaces."""
    first, last = ops.index(update), ops.index(_readers(ops, update, storage)[-1])
    delayed, others = {update.output.id: update}, []
    for op in ops[first + 1 : last + 1]:
        if any(tensor.id in delayed for tensor in op.present_inputs):
            delayed[op.output.id] = op
        else:
            others.append(op)
    return [*ops[:first], *others, *delayed.values(), *ops[last + 1 :]]
