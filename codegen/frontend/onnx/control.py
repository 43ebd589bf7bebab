"""If, Loop, Scan and SequenceMap: the nodes that hold graphs.

A branch whose condition is known is inlined. Any other branch, and a loop, becomes a layer that
calls subgraphs, as in a .tflite file, and `passes/prepare/flatten.py` takes it from there. The
outer tensors that a body reads become further inputs of it. A loop is unrolled instead if only
that makes its shapes or its sequences known.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from codegen.frontend.onnx.builder import Builder, Encoding, NotConstant
from codegen.frontend.onnx.counted.choosing import rows_or_none
from codegen.frontend.onnx.lengths import uncountable
from codegen.frontend.onnx.node import Node
from codegen.frontend.onnx.operators.moving import sliced, taken
from codegen.frontend.onnx.operators.sequences import sequence_of, stacked
from codegen.ir import Attributes, DType, Graph, Op, Tensor
from codegen.ops.checks import MAKE_CONSTANT
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.views import normalised_axis
from codegen.passes.prepare.flatten import Branch, Callee, LoopAttributes
from codegen.passes.prepare.ways_out import constant_remedy, fixing_options
from codegen.passes.simplify.remove_dead_layers import without_dead_layers
from codegen.support import limits
from codegen.support.errors import BadLayer

# Adds the layers of one of a node's graphs, given its inputs, and returns its outputs.
Inliner = Callable[[GraphProto, Sequence[Tensor]], list[Tensor]]


class _Turn(NamedTuple):
    """What one turn of a loop gives."""

    goes_on: Tensor
    carried: Sequence[Tensor]
    # This turn's row of each scan output.
    rows: Sequence[Tensor]


# Adds the layers of a turn, given its number as an int32 and the carried tensors.
_Body = Callable[[Tensor, Sequence[Tensor]], _Turn]


class _TooLong(BadLayer):
    """Raised for a loop that unrolling would not help."""


def taken_branch(condition: Tensor) -> str:
    """The attribute that an If with this constant condition runs."""
    return "then_branch" if condition.value.item() else "else_branch"


def _if(b: Builder, node: Node, inline: Inliner) -> list[Tensor]:
    graphs = {name: node.get(name) for name in ("then_branch", "else_branch")}
    if node[0].is_constant:
        return inline(graphs[taken_branch(node[0])], ())
    if node[0].id in b.varying:
        then_results, else_results = (inline(graph, ()) for graph in graphs.values())
        if counted := rows_or_none(b, node[0], then_results, else_results):
            return counted
    try:
        branches = []
        for graph in graphs.values():
            start, results = len(b.ops), inline(graph, ())
            kept = [t for t, is_wanted in zip(results, node.wanted, strict=True) if is_wanted]
            branches.append(_since(b, start, (), kept))
    except BadLayer as error:
        if options := fixing_options([node[0]], b.ops, b.input_names):
            raise BadLayer(str(error), f"Choose one branch with {options}.") from error
        raise
    if not _are_alike(branches[0].outputs, branches[1].outputs):
        raise NotConstant(
            "its branches give sequences or different shapes, so its condition", node[0]
        )
    outer = tuple({t.id: t for branch in branches for t in branch.inputs}.values())
    then, otherwise = (
        _callee(b, role, replace(branch, inputs=outer))
        for role, branch in zip(("then", "else"), branches, strict=True)
    )
    own = Branch(then=then, otherwise=otherwise)
    found = iter(_layer(b, "IF", own, (node[0], *outer), branches[0].outputs))
    # Nothing reads an output that is not wanted, so any tensor can stand for it.
    return [next(found) if is_wanted else node[0] for is_wanted in node.wanted]


def _loop(b: Builder, node: Node, inline: Inliner) -> list[Tensor]:
    graph, initial = node.get("body"), [node[at] for at in range(2, len(node.inputs))]
    # A turn runs only if its condition holds, so inside the body that is a constant.
    true = b.constant(np.array(True))

    def body(turn: Tensor, carried: Sequence[Tensor]) -> _Turn:
        goes_on, *results = inline(graph, [b.cast(turn, DType.INT64), true, *carried])
        return _Turn(b.reshaped(goes_on, ()), results[: len(carried)], results[len(carried) :])

    most, starts = (t and b.reshaped(t, ()) for t in (node.optional(0), node.optional(1)))
    return _repeated(b, body, most, starts or true, initial)


def _scan(b: Builder, node: Node, inline: Inliner) -> list[Tensor]:
    if node.opset < 9:
        raise BadLayer("it is not supported in opset 8", "Export the model with opset 11 or later.")
    graph, states = node.get("body"), len(node.inputs) - node.get("num_scan_inputs")

    def scanning(
        role: str, tensors: Sequence[Tensor]
    ) -> list[tuple[Tensor, int, dict[int, slice]]]:
        """Each tensor, its scanned axis, and the slice that puts its rows in the turns' order."""
        axes, backwards = (
            node.get(f"scan_{role}_{name}") or [0] * len(tensors) for name in ("axes", "directions")
        )
        return [
            (t, normalised_axis(axis, len(t.shape)), {0: slice(None, None, -1 if back else 1)})
            for t, axis, back in zip(tensors, axes, backwards, strict=True)
        ]

    sources = [
        sliced(b, _axis_moved(b, tensor, axis, 0), order)
        for tensor, axis, order in scanning("input", node.present[states:])
    ]
    (length,) = {source.shape[0] for source in sources}

    def body(turn: Tensor, carried: Sequence[Tensor]) -> _Turn:
        rows = (
            taken(b, source, turn.value, 0)
            if turn.is_constant
            else b.layer("GATHER", source, turn, own=GatherAttributes(axis=0))
            for source in sources
        )
        results = inline(graph, [*carried, *rows])
        return _Turn(true, results[:states], results[states:])

    true, most = b.constant(np.array(True)), b.constant(np.array(length, np.int64))
    results = _repeated(b, body, most, true, node.present[:states])
    scanned = scanning("output", results[states:])
    moved = (_axis_moved(b, sliced(b, t, order), 0, axis) for t, axis, order in scanned)
    return [*results[:states], *moved]


def _axis_moved(b: Builder, tensor: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(len(tensor.shape)) if axis != source]
    order.insert(destination, source)
    return b.transposed(tensor, order)


def _map(b: Builder, node: Node, inline: Inliner) -> list[Tensor]:
    graph, length = node.get("body"), len(b.sequences[node[0].id])
    columns = [b.sequences.get(tensor.id, (tensor,) * length) for tensor in node.present]
    results = [inline(graph, items) for items in zip(*columns, strict=True)]
    return [sequence_of(b, [own[at] for own in results]) for at in range(len(graph.output))]


def _repeated(
    b: Builder, body: _Body, most: Tensor | None, starts: Tensor, initial: Sequence[Tensor]
) -> list[Tensor]:
    """The final carried tensors, and then the scan outputs. `most` limits the turns."""
    is_short = most and most.is_constant and most.value <= 1
    if is_short and (results := _unrolled(b, body, most, starts, initial)) is not None:
        return results
    try:
        return _rolled(b, body, most, starts, initial)
    except _TooLong:
        raise
    except BadLayer as error:
        deciding = [tensor for tensor in (most, starts) if tensor and not tensor.is_constant]
        if deciding and error.obstacle.remedy == MAKE_CONSTANT:
            # Unrolling would make whatever follows from the turn's number a constant.
            options = fixing_options(deciding, b.ops, b.input_names)
            raise BadLayer(str(error), constant_remedy(options)) from error
        if deciding or (results := _unrolled(b, body, most, starts, initial)) is None:
            raise
        return results


def _unrolled(
    b: Builder, body: _Body, most: Tensor | None, goes_on: Tensor, carried: Sequence[Tensor]
) -> list[Tensor] | None:
    """None if the data decides whether some turn runs."""
    rows = []
    for number in range(most.value.item()) if most else count():
        if not goes_on.is_constant:
            return None
        if not goes_on.value:
            break
        limits.check_limit("turns in an unrolled loop", number + 1, limits.OPERANDS)
        goes_on, carried, row = body(b.constant(np.array(number, np.int32)), carried)
        rows.append(row)
    return [*carried, *(stacked(b, column, 0) for column in zip(*rows, strict=True))]


def _rolled(
    b: Builder, body: _Body, most: Tensor | None, starts: Tensor, initial: Sequence[Tensor]
) -> list[Tensor]:
    """As a WHILE, which also carries its condition, the turn's number and each scan output."""

    def allows(turn: Tensor, goes_on: Tensor) -> Tensor:
        if most is None:
            return goes_on
        is_below = b.layer("LESS", b.cast(turn, DType.INT64), most, encoding=DType.BOOL)
        is_true = goes_on.is_constant and goes_on.value
        return is_below if is_true else b.layer("LOGICAL_AND", goes_on, is_below)

    zero = b.constant(np.array(0, np.int32))
    arguments = [allows(zero, starts), zero, *initial]
    deciding = [tensor for tensor in (most, starts) if tensor]
    if any(tensor.id in b.sequences or not tensor.count for tensor in initial):
        raise NotConstant("it builds a sequence, so its number of turns", *deciding)
    start = len(b.ops)
    parameters = [b.tensor(Encoding.of(tensor), tensor.shape) for tensor in arguments]
    turn = parameters[1]
    goes_on, carried, rows = body(turn, parameters[2:])
    deciding.append(goes_on)
    if not _are_alike(carried, initial):
        raise NotConstant("a tensor changes its shape, so its number of turns", *deciding)
    is_endless = starts.is_constant and goes_on.is_constant and starts.value and goes_on.value
    turns = most.value.item() if is_endless and most and most.is_constant else None
    if is_endless and (most is None or (turns or 0) > limits.TURNS):
        raise _TooLong(f"it has more than {limits.TURNS:,} turns", "Give the loop a smaller count.")
    if rows and turns is None:
        raise NotConstant("it has a scan output, so its number of turns", *deciding)
    following = b.layer("ADD", turn, 1)
    results = [allows(following, goes_on), following, *carried]
    for row in rows:
        arguments.append(b.filled((turns or 0, *row.shape), np.zeros((), row.dtype.numpy)))
        parameters.append(b.tensor(Encoding.of(row), arguments[-1].shape))
        results.append(_with_row(b, parameters[-1], row, turn))
    graph = _since(b, start, parameters, results)
    outer = graph.inputs[len(parameters) :]
    if not outer and all(tensor.is_constant for tensor in arguments):
        raise BadLayer("it has only constant inputs, and must be worked out at build time")
    own = LoopAttributes(
        cond=_callee(b, "condition", Graph(graph.inputs, graph.inputs[:1], ())),
        body=_callee(b, "body", replace(graph, outputs=(*results, *outer))),
    )
    return _layer(b, "WHILE", own, (*arguments, *outer), graph.inputs)[2 : len(parameters)]


def _with_row(b: Builder, rows: Tensor, row: Tensor, turn: Tensor) -> Tensor:
    corner = b.layer("MUL", turn, np.eye(len(rows.shape))[0])
    return b.layer("DYNAMIC_UPDATE_SLICE", rows, b.reshaped(row, (1, *row.shape)), corner)


def _are_alike(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    """Whether they could take each other's places in memory."""
    pairs = zip(some, others, strict=True)
    return all((a.dtype, a.shape) == (z.dtype, z.shape) and a.dtype.has_array for a, z in pairs)


def _since(b: Builder, start: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
    """The layers that the outputs need, of those after the builder's first `start`.

    The earlier tensors that they read follow `inputs`.
    """
    added = set(islice(reversed(b.ops.values()), len(b.ops) - start))
    ops = tuple(sorted(added, key=lambda op: op.output.id))
    graph = without_dead_layers(Graph(tuple(inputs), tuple(outputs), ops))
    own = {tensor.id for tensor in (*inputs, *(t for op in graph.ops for t in op.outputs))}
    outer = [t for t in graph.tensors.values() if t.id not in own and not t.is_constant]
    return replace(graph, inputs=(*inputs, *outer))


def _callee(b: Builder, role: str, graph: Graph) -> Callee:
    b.subgraphs.append(graph)
    return Callee(role=role, index=len(b.subgraphs) - 1)


def _layer(
    b: Builder, kind: str, own: Attributes, inputs: Sequence[Tensor], like: Sequence[Tensor]
) -> list[Tensor]:
    """Each result is a view of an output, so that it keeps its name when the layer is flattened."""
    if any(tensor.id in b.counted for tensor in inputs):
        raise uncountable()
    outputs, (index, label) = tuple(b.tensor(Encoding.of(t), t.shape) for t in like), b.node
    op = Op(index, kind, tuple(inputs), outputs, own, label=label)
    b.ops.update((tensor.id, op) for tensor in outputs)
    b.shared.update(tensor.id for tensor in outputs)
    return [b.layer("RESHAPE", tensor, tensor.shape) for tensor in outputs]


LOWERINGS: Mapping[str, Callable[[Builder, Node, Inliner], list[Tensor]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _map,
}
