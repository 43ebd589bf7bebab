"""Turns a streaming model's read, concatenate, slice and assign into one move, in place.

The variable holds the whole window, so the window needs no memory of its own.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from codegen.ir import Graph, Op, Tensor
from codegen.ops import is_free_view, operator_of
from codegen.ops.moving.joining import Concatenation
from codegen.ops.moving.views import SHIFT_IN, ShiftAttributes
from codegen.ops.storage import Storage
from codegen.passes.context import Context
from codegen.passes.simplify.origins import moved_inputs, numbered, origins_of_output


def shift_histories(graph: Graph, context: Context) -> Graph:
    """The layers that this leaves unused are still there."""
    storage, makers = Storage(graph), {op.output.id: op for op in graph.ops}
    read = (t for op in graph.ops if not is_free_view(op) for t in op.present_inputs)
    readers = Counter(storage.owner(tensor).id for tensor in (*read, *graph.outputs))

    def maker(tensor: Tensor) -> Op | None:
        return makers.get(storage.owner(tensor).id)

    def join_and_history(last: Op | None) -> tuple[Op, Tensor] | None:
        """The oldest values are cut off either before the new ones are joined on, or after."""
        if last and _rows(last) and (cut := maker(last.input(0))):
            is_shift = readers[cut.output.id] == 1 and _drops_oldest(cut, last)
            return (last, moved_inputs(cut)[0]) if is_shift else None
        if last and len(whole := moved_inputs(last)) == 1 and (join := maker(whole[0])):
            # A window that is mostly new would take more RAM to keep than to build.
            is_shift = _rows(join) > 0 and join.input(1).count <= join.input(0).count
            return (join, join.input(0)) if is_shift and _drops_oldest(last, join) else None
        return None

    variables, shifts = [], {}
    for variable in graph.variables:
        found, old = join_and_history(maker(makers[variable.after.id].input(0))), variable.before
        if not found or storage.owner(found[1]).id != old.id or readers[old.id] != 1:
            variables.append(variable)
            continue
        join, rows = found[0], _rows(found[0])
        window, history = join.output, variable.initial.reshape(rows, -1)
        before = context.numbering.tensor(replace(window, name=old.name))
        unread = np.resize(history, (rows, (window.count - history.size) // rows))
        initial = np.append(unread, history, axis=1).reshape(-1)
        variables.append(replace(variable, before=before, after=window, initial=initial))
        shifts[join] = replace(
            join,
            kind=SHIFT_IN,
            inputs=(before, join.input(1)),
            attributes=ShiftAttributes(rows=rows),
            absorbed=(join,),
        )
    ops = tuple(shifts.get(op, op) for op in graph.ops)
    return replace(graph, ops=ops, variables=tuple(variables))


def _rows(op: Op) -> int:
    """If the layer sets two tensors side by side: in how many rows. Otherwise 0."""
    operator = operator_of(op)
    is_join = op.kind == "CONCATENATION" and len(moved_inputs(op)) == 2
    return operator.rows(op) if is_join and isinstance(operator, Concatenation) else 0


def _drops_oldest(cut: Op, join: Op) -> bool:
    """Whether `cut` drops from the start of each row as many values as `join` adds at its end."""
    moved, rows = moved_inputs(cut), _rows(join)
    if len(moved) != 1 or moved[0].count % rows:
        return False
    places = numbered(moved[0])
    kept = places.reshape(rows, -1)[:, join.input(1).count // rows :]
    return np.array_equal(origins_of_output(cut, {moved[0].id: places}).ravel(), kept.ravel())
