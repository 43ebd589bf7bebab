"""LSTM, GRU and RNN."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.integer_recurrence import IntegerDirection
from codegen.frontend.onnx.node import Lowering, Node, known, unsupported
from codegen.frontend.onnx.operators.moving import joined, sliced, taken
from codegen.ir import Tensor
from codegen.ops.linear.sliding import require_rank
from codegen.ops.sequential.integer_recurrence import Result
from codegen.ops.sequential.sequences import (
    CURVES,
    RECURRENCE,
    USUAL_CURVES,
    Cell,
    RecurrenceAttributes,
)
from codegen.support.errors import BadLayer

# Whether each direction goes backwards.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _recurrent(cell: Cell, b: Builder, node: Node) -> list[Tensor]:
    is_by_batch = node.choice("layout", 0, 1)
    directions = _DIRECTIONS[node.choice("direction", *_DIRECTIONS)]
    swap = (1, 0, 2) if is_by_batch else (0, 1, 2)
    require_rank(node[0], 3, "input")
    sequence = b.transposed(node[0], swap)
    (steps, batch, _), (count, rows, units) = sequence.shape, require_rank(node[2], 3, "weights")
    curves = [name.lower() for name in node.get("activations") or USUAL_CURVES[cell] * count]
    if others := set(curves) - set(CURVES):
        raise unsupported(f"the activation {min(others)!a}")
    # None of the activations that are left has a parameter.
    node.ignore("activation_alpha", "activation_beta")
    if node.get("hidden_size", units) != units:
        raise BadLayer(f"its hidden_size is not the {units} of its weights")
    if node.get("input_forget"):
        raise unsupported("input_forget")
    if node.optional(4) and (node.constant(4, "sequence_lens") != steps).any():
        raise unsupported("a sequence that is shorter than its input")
    if count != len(directions) or len(curves) < count * len(USUAL_CURVES[cell]):
        raise BadLayer("its weights or activations do not fit its direction")

    def given(position: int, side: int, *shape: int) -> Tensor:
        if (tensor := node.optional(position)) is None:
            return b.filled(shape, np.zeros((), np.float32))
        tensor = b.transposed(tensor, swap) if position in (5, 6) else known(tensor, "weights")
        return b.reshaped(taken(b, tensor, np.array(side), 0), shape)

    outputs, in_integers = [], []
    for side, backwards in enumerate(directions):
        biases = given(3, side, 2, rows)
        inputs = [given(1, side, rows, -1), given(2, side, rows, units)]
        inputs += (taken(b, biases, np.array(half), 0) for half in (0, 1))
        inputs += (given(i, side, batch, units) for i in (5, 6)[: 1 + (cell is Cell.LSTM)])
        inputs += [given(7, side, 3, units)] if node.optional(7) else []
        own = RecurrenceAttributes(
            cell=cell,
            curves=tuple(curves[side * len(USUAL_CURVES[cell]) :][: len(USUAL_CURVES[cell])]),
            backwards=backwards,
            limit=node.get("clip"),
            resets_sum=cell is not Cell.GRU or bool(node.get("linear_before_reset")),
        )
        result = b.layer(RECURRENCE, sequence, *inputs, own=own)
        in_integers += [IntegerDirection(b, b.ops[result.id])] if result.id in b.ops else []
        every = sliced(b, result, {0: slice(steps)})
        ends = (0 if backwards else steps - 1, result.shape[0] - 1)
        outputs.append([every, *(sliced(b, result, {0: slice(at, at + 1)}) for at in ends)])

    def arranged(part: Result, sides: Sequence[Tensor]) -> Tensor:
        """One of the node's outputs, from that result of each direction."""
        if part is not Result.SEQUENCE:
            return b.transposed(joined(b, sides, 0), swap)
        whole = joined(b, [b.reshaped(side, (steps, 1, batch, units)) for side in sides], 1)
        return b.transposed(whole, (2, 0, 1, 3)) if is_by_batch else whole

    def integers(part: Result, encoding: Encoding) -> Tensor | None:
        sides = list(filter(None, (side.result(part, encoding) for side in in_integers)))
        return arranged(part, sides) if len(sides) == count else None

    parts = list(Result)[: 2 + (cell is Cell.LSTM)]
    results = [arranged(part, [side[part] for side in outputs]) for part in parts]
    for part, real in zip(parts, results, strict=True):
        b.integer_writers[real.id] = partial(integers, part)
    return results


LOWERINGS: dict[str, Lowering] = {cell.value: partial(_recurrent, cell) for cell in Cell}
