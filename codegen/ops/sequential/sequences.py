"""RECURRENCE: an LSTM, a GRU or a plain RNN over a whole sequence, from a state that it is given.

The inputs are the sequence [steps, batch, inputs], the weights [gates * units, inputs] and
[gates * units, units], a bias for each of those, the first output and, for an LSTM, the first cell
and the peepholes. The result has each step's output, and after those an LSTM's last cell.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum

import numpy as np

from codegen.ir import Array, Attributes, Op, Shape, format_shape
from codegen.ops.base import Operator, Signature, spelled
from codegen.ops.linear.sliding import require_rank
from codegen.support.errors import BadLayer

RECURRENCE = "RECURRENCE"
OPERANDS = ("in", "weights", "recurrent", "bias", "recurrent_bias", "first", "first_cell", "peeps")

CURVES: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


class Cell(StrEnum):
    # Its gates are input, output, forget and candidate.
    LSTM = "LSTM"
    # Update, reset and candidate.
    GRU = "GRU"
    RNN = "RNN"

    @property
    def gates(self) -> int:
        return {Cell.LSTM: 4, Cell.GRU: 3, Cell.RNN: 1}[self]


USUAL_CURVES = {
    Cell.LSTM: ("sigmoid", "tanh", "tanh"),
    Cell.GRU: ("sigmoid", "tanh"),
    Cell.RNN: ("tanh",),
}


class RecurrenceAttributes(Attributes):
    cell: Cell
    # Keys of `CURVES`: for the gates, the candidate and an LSTM's output.
    curves: tuple[str, ...]
    backwards: bool = False
    # The largest magnitude of a gate's sum.
    limit: float | None = None
    # Whether a GRU's reset gate scales its recurrent sum, and not the values that go into it.
    resets_sum: bool = True


class Recurrence(Operator):
    attribute_class = RecurrenceAttributes
    signatures = {
        name: Signature(("float32", *[spelled(weights)] * 2, *["float32"] * 5), "float32", 2)
        for name, weights in (("float32", "float32"), ("float32 by int8", "int8"))
    }
    constant_inputs = {1: "weights", 2: "weights", 3: "bias", 4: "bias", 7: "peepholes"}
    per_channel_inputs = (1, 2)
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        steps, batch, depth = require_rank(op.input(0), 3, "input")
        units, cell = require_rank(op.input(2), 2, "weights tensor")[1], self.cell(op)
        rows, state = cell.gates * units, (batch, units)
        wanted = (rows, depth), (rows, units), (rows,), (rows,), state, state, (3, units)
        if any(t.shape != shape for t, shape in zip(op.present_inputs[1:], wanted, strict=False)):
            given = format_shape(op.input(0).shape)
            raise BadLayer(f"its weights and first state do not fit its input ({given})")
        return steps + (cell is Cell.LSTM), *state

    def cell(self, op: Op) -> Cell:
        return RecurrenceAttributes.of(op).cell

    def macs(self, op: Op) -> int:
        steps, batch, _ = op.input(0).shape
        return steps * batch * (op.input(1).count + op.input(2).count)

    def row_scales(self, op: Op, position: int) -> Array:
        weights = op.input(position)
        scales = weights.quantization.scales if weights.quantization else (1.0,)
        return np.broadcast_to(np.array(scales, np.float32), weights.shape[:1])

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        own = RecurrenceAttributes.of(op)
        sequence, weights, recurrent, bias, other_bias, hidden, *rest = (
            values.astype(np.float64) for values in inputs
        )
        weights, recurrent = (
            matrix * self.row_scales(op, position)[:, None]
            for position, matrix in ((1, weights), (2, recurrent))
        )

        def curve(which: int, sums: Array) -> Array:
            limited = sums if own.limit is None else sums.clip(-own.limit, own.limit)
            return np.asarray(CURVES[own.curves[which]](limited))

        output, units = np.empty(op.output.shape), hidden.shape[1]
        output[-1] = rest[0] if rest else 0
        peeps = rest[1] if rest[1:] else np.zeros(3)
        for step in range(len(sequence))[:: -1 if own.backwards else 1]:
            direct = np.hsplit(sequence[step] @ weights.T + bias, own.cell.gates)
            fed_back = np.hsplit(hidden @ recurrent.T + other_bias, own.cell.gates)
            sums = np.add(direct, fed_back)
            if own.cell is Cell.LSTM:
                taken, kept = (curve(0, sums[g] + peeps[g] * output[-1]) for g in (0, 2))
                output[-1] = kept * output[-1] + taken * curve(1, sums[3])
                shown = curve(0, sums[1] + peeps[1] * output[-1])
                hidden = shown * CURVES[own.curves[2]](output[-1])
            elif own.cell is Cell.GRU:
                kept, reset = curve(0, sums[:2])
                recalled = reset * fed_back[2]
                if not own.resets_sum:
                    recalled = (reset * hidden) @ recurrent[-units:].T + other_bias[-units:]
                hidden = (1 - kept) * curve(1, direct[2] + recalled) + kept * hidden
            else:
                hidden = curve(0, sums[0])
            output[step] = hidden
        return output


RECURRENT_LAYER = Recurrence()

OPERATORS: dict[str, Operator] = {RECURRENCE: RECURRENT_LAYER}
