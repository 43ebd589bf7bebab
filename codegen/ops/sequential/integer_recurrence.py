"""INTEGER_RECURRENCE: what RECURRENCE computes, in fixed point.

A file rounds such a layer's inputs and outputs, and nothing inside it. So everything inside is kept
much finer than those: the hidden state has 16 bits, and the cell and the gates' sums have 32.

The inputs are those of RECURRENCE, without peepholes. The first state and the first cell are int16
with a power of two as their scale, and the hidden state keeps the first state's scale throughout.
"""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op, Shape, Tensor
from codegen.ops.arithmetic.curves import logistic_16, tanh_16
from codegen.ops.arithmetic.fixed_point import INT32_MAX, Multiplier, multiply_high, rescale
from codegen.ops.base import Operator, Signature, spelled
from codegen.ops.sequential.sequences import USUAL_CURVES, Cell, Recurrence, RecurrenceAttributes
from codegen.support.errors import Obstacle

INTEGER_RECURRENCE = "INTEGER_RECURRENCE"
# Positions among the inputs.
WEIGHTS, RECURRENT, FIRST, FIRST_CELL = 1, 2, 5, 6

# The fraction bits of a gate, of the cell, and at most of the hidden state.
FRACTION_BITS = 15
# A gate's sum has this many steps in 1, which is how `logistic_16` and `tanh_16` take it.
SUM_STEPS = 3 * 4096
# A Relu's state must span at least this, so that one of its steps is larger than one of a sum's.
LEAST_RELU_RANGE = 4
# The real value that the cell may reach, and the steps that each of a sum's three terms may.
_LARGEST_CELL = 2**14
_LARGEST_TERM = 2**29


class Result(IntEnum):
    """The layer's parts."""

    SEQUENCE = 0
    LAST_STATE = 1
    LAST_CELL = 2


class RowScaling(NamedTuple):
    """How a row's sum of products becomes a term of its gate: sum * gain * multiplier / 2^31."""

    gain: int
    multipliers: Array

    def scaled(self, sums: Array, rows: slice = slice(None)) -> Array:
        return multiply_high(sums * self.gain, self.multipliers[rows])


def _shifted(values: Array, bits: int) -> Array:
    """values / 2^bits, with ties rounded up."""
    return np.asarray((values + (1 << bits >> 1)) >> bits)


def _gated(values: Array, gate: Array) -> Array:
    return _shifted(values * gate, FRACTION_BITS)


def largest_steps(tensor: Tensor) -> int:
    """The greatest distance from its zero point that a value can have."""
    return max(abs(limit - tensor.zero_point) for limit in tensor.dtype.limits)


class IntegerRecurrence(Recurrence):
    signatures = {
        name: Signature(
            (spelled(name), *[spelled("int8")] * 2, *["float32"] * 2, *[spelled("int16")] * 2),
            f"{spelled('int8')}|{spelled('int16')}",
            1,
        )
        for name in ("int8", "int16")
    }
    parts_share_work = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        if not (self.rectifies(op) or self.curves(op) == USUAL_CURVES[self.cell(op)]):
            yield Obstacle("its activations have no fixed-point version")
        if largest_steps(op.input(0)) > 2**15:
            yield Obstacle("its int16 input has a zero point")
        elif not self._fits(op):
            yield Obstacle("its sums could overflow 32 bits")

    def _fits(self, op: Op) -> bool:
        """Whether no input can make any value of the arithmetic pass 32 bits."""
        for position, source in ((WEIGHTS, op.input(0)), (RECURRENT, op.input(FIRST))):
            gain, multipliers = self.product(op, position)
            magnitudes = np.abs(op.input(position).value.astype(np.float64)).sum(axis=1)
            sums = magnitudes * largest_steps(source) * gain
            if sums.max() > INT32_MAX or (sums * multipliers).max() > _LARGEST_TERM * 2.0**31:
                return False
        biases = np.abs(op.input(3).value) + np.abs(op.input(4).value)
        if not biases.max() * SUM_STEPS < _LARGEST_TERM or self.coarseness(op) >= FRACTION_BITS:
            return False
        largest = 2**FRACTION_BITS * op.input(FIRST).scale
        if self.cell(op) is Cell.LSTM:
            # Each time step adds at most 1 to the cell.
            cell = self.cell_gain(op) + op.input(0).shape[0]
            if cell > _LARGEST_CELL:
                return False
            largest = cell if op.part == Result.LAST_CELL else largest
        return bool(largest / op.output.scale < _LARGEST_TERM)

    def output_shape(self, op: Op) -> Shape:
        _, *state = super().output_shape(op)
        return op.input(0).shape[0] if op.part == Result.SEQUENCE else 1, *state

    def curves(self, op: Op) -> tuple[str, ...]:
        return RecurrenceAttributes.of(op).curves

    def rectifies(self, op: Op) -> bool:
        return self.cell(op) is Cell.RNN and self.curves(op) == ("relu",)

    def product(self, op: Op, position: int) -> RowScaling:
        source = op.input(0 if position == WEIGHTS else FIRST)
        reals = self.row_scales(op, position).astype(np.float64) * source.scale * SUM_STEPS
        # A row of zeros may have any scale, which must not set the others' gain.
        reals[~op.input(position).value.any(axis=1)] = 0
        gain = 2 ** max(math.frexp(reals.max())[1], 0)
        return RowScaling(
            gain, np.minimum(np.rint(reals / gain * 2**31), INT32_MAX).astype(np.int64)
        )

    def biases(self, op: Op) -> tuple[Array, Array]:
        """Each row's, and apart from those the ones that a GRU's reset gate scales."""
        direct, fed_back = (op.input(at).value.astype(np.float64) for at in (3, 4))
        is_apart = self.cell(op) is Cell.GRU and RecurrenceAttributes.of(op).resets_sum
        joined = len(direct) - op.input(FIRST).shape[1] * is_apart
        direct[:joined] += fed_back[:joined]
        own, apart = (np.rint(b * SUM_STEPS).astype(np.int64) for b in (direct, fed_back[joined:]))
        return own, apart

    def sum_limit(self, op: Op) -> int | None:
        limit = RecurrenceAttributes.of(op).limit
        return None if limit is None else round(min(limit * SUM_STEPS, INT32_MAX))

    def coarseness(self, op: Op) -> int:
        """The fraction bits that the hidden state lacks, so that it can hold values above 1."""
        return round(math.log2(op.input(FIRST).scale)) + FRACTION_BITS

    def cell_gain(self, op: Op) -> int:
        """From the first cell's steps to the cell's own."""
        return int(op.input(FIRST_CELL).scale * 2**FRACTION_BITS)

    def relu_multiplier(self, op: Op) -> int:
        """From a sum's steps to the hidden state's, over 2^31."""
        return round(2**31 / SUM_STEPS / op.input(FIRST).scale)

    def output_multiplier(self, op: Op) -> Multiplier:
        scale = 2.0**-FRACTION_BITS if op.part == Result.LAST_CELL else op.input(FIRST).scale
        return Multiplier.of(scale / op.output.scale)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        own, limit = RecurrenceAttributes.of(op), self.sum_limit(op) or INT32_MAX
        sequence, weights, recurrent, hidden = (
            inputs[at].astype(np.int64) for at in (0, WEIGHTS, RECURRENT, FIRST)
        )
        (biases, reset_biases), coarseness = self.biases(op), self.coarseness(op)
        products = (sequence - op.input(0).zero_point) @ weights.T
        directs = self.product(op, WEIGHTS).scaled(products) + biases
        feeding, last_gate = self.product(op, RECURRENT), slice(-hidden.shape[1], None)
        cell = np.zeros_like(hidden)
        if own.cell is Cell.LSTM:
            cell = inputs[FIRST_CELL].astype(np.int64) * self.cell_gain(op)

        states = np.empty((len(sequence), *hidden.shape), np.int64)
        for step in range(len(sequence))[:: -1 if own.backwards else 1]:
            direct, fed_back = directs[step], feeding.scaled(hidden @ recurrent.T)
            sums = np.stack(np.hsplit((direct + fed_back).clip(-limit, limit), own.cell.gates))
            if own.cell is Cell.LSTM:
                taking, showing, keeping = logistic_16(sums[:3])
                cell = _gated(cell, keeping) + _gated(tanh_16(sums[3]), taking)
                squashed = tanh_16(_shifted(3 * cell, 3))
                hidden = _shifted(squashed * showing, FRACTION_BITS + coarseness)
            elif own.cell is Cell.GRU:
                keeping, reset = logistic_16(sums[:2])
                if own.resets_sum:
                    past = _gated(fed_back[:, last_gate] + reset_biases, reset)
                else:
                    past = feeding.scaled(_gated(hidden, reset) @ recurrent[last_gate].T, last_gate)
                total = (direct[:, last_gate] + past).clip(-limit, limit)
                candidate = _shifted(tanh_16(total), coarseness)
                hidden = candidate + _gated(hidden - candidate, keeping)
            elif self.rectifies(op):
                hidden = multiply_high(sums[0], self.relu_multiplier(op))
                hidden = hidden.clip(0, DType.INT16.limits[1])
            else:
                hidden = _shifted(tanh_16(sums[0]), coarseness)
            states[step] = hidden
        result = rescale((states, hidden, cell)[op.part], *self.output_multiplier(op))
        return np.asarray(result + op.output.zero_point).clip(*op.output.dtype.limits)


INTEGER_LAYER = IntegerRecurrence()

OPERATORS: dict[str, Operator] = {INTEGER_RECURRENCE: INTEGER_LAYER}
