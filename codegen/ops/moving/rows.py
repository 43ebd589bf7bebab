"""The layers that `passes/rows/` adds, which pick rows and keep them from one run to the next.

Each sees a tensor as [planes, rows, width]: the axes before the one that is followed, that axis,
and the axes after it.
"""

from collections.abc import Sequence
from dataclasses import field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from codegen import ops
from codegen.ir import Array, Attributes, Op
from codegen.ops.arithmetic.activation import Fused
from codegen.ops.base import ANY, Alias, Prepared, State, Stateful

TAKE_ROWS, RING, RUNNING_TOTAL = "TAKE_ROWS", "RING", "RUNNING_TOTAL"


class Pick(NamedTuple):
    """Adjacent rows of one input. They are taken `times` over, each time `stride` rows further."""

    source: int
    first: int
    rows: int
    times: int = 1
    stride: int = 0

    @property
    def indices(self) -> Array:
        starts = self.first + np.arange(self.times) * self.stride
        return np.add.outer(starts, np.arange(self.rows)).reshape(-1)


def picks_of(sources: Array, rows: Array) -> tuple[Pick, ...]:
    """Few picks that give these rows of these inputs, in order."""
    starts = [0, *(np.flatnonzero((np.diff(sources) != 0) | (np.diff(rows) != 1)) + 1).tolist()]
    picks: list[Pick] = []
    for start, stop in zip(starts, (*starts[1:], len(rows)), strict=True):
        new = Pick(int(sources[start]), int(rows[start]), stop - start)
        if picks and ((last := picks[-1]).source, last.rows) == (new.source, new.rows):
            stride = last.stride if last.times > 1 else new.first - last.first
            if new.first == last.first + last.times * stride:
                picks[-1] = last._replace(times=last.times + 1, stride=stride)
                continue
        picks.append(new)
    return tuple(picks)


class PickAttributes(Attributes):
    planes: int
    width: int
    picks: tuple[Pick, ...]


class _Added(Prepared):
    is_internal = True

    def signature(self, op: Op) -> str | None:
        return ANY


class TakeRows(_Added):
    """Each plane of the output is the picked rows of that plane of the inputs."""

    attribute_class = PickAttributes

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return _picked(PickAttributes.of(op), inputs)

    def aliases(self, op: Op) -> Sequence[Alias]:
        own, parts = PickAttributes.of(op), op.present_inputs
        if own.planes > 1:
            return ()
        if len(own.picks) == own.picks[0].times == 1:
            offset = own.picks[0].first * own.width * op.output.dtype.size
            return [Alias(op.output, parts[0], offset)]
        if own.picks != tuple(Pick(at, 0, t.count // own.width) for at, t in enumerate(parts)):
            return ()
        offsets = accumulate((part.nbytes for part in parts), initial=0)
        return [Alias(part, op.output, at) for part, at in zip(parts, offsets, strict=False)]


def _picked(own: PickAttributes, inputs: Sequence[Array]) -> Array:
    planes = [values.reshape(own.planes, -1, own.width) for values in inputs]
    return np.concatenate([planes[pick.source][:, pick.indices] for pick in own.picks], axis=1)


class RingAttributes(PickAttributes):
    # A multiple of the rows that each run adds.
    length: int


class Ring(_Added, Stateful):
    """Keeps the latest rows of input 0 without moving them, and gives the picked ones.

    Picks count from the oldest row. Input 1 is the value that every row starts with.
    """

    attribute_class = RingAttributes

    def initial_state(self, op: Op) -> State:
        rows = repeated_row(op.input(1).value, RingAttributes.of(op).length)
        return {"ring": rows, "oldest": np.zeros(1, np.int32)}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        own = RingAttributes.of(op)
        newest = inputs[0].reshape(own.planes, -1, own.width)
        state["ring"] = np.concatenate([state["ring"][:, newest.shape[1] :], newest], axis=1)
        return _picked(own, [state["ring"]])


def repeated_row(row: Array, length: int) -> Array:
    """A first value for kept rows, from [planes, 1, width]. The C stores only that one row."""
    return np.broadcast_to(row, (row.shape[0], length, row.shape[2]))


class TotalAttributes(Fused):
    # The sum, mean or average pool over all of time that this stands for.
    whole: Op = field(repr=False)
    # The elements of input 0 that join the totals.
    entering: range


class RunningTotal(_Added, Stateful):
    """An integer sum over time, which keeps the total of the rows that the next run also has.

    Input 0 has the rows that are not in the totals yet, and input 1 those that leave them after
    this run. Input 2 is the totals' first value.
    """

    attribute_class = TotalAttributes

    def initial_state(self, op: Op) -> State:
        return {"totals": op.input(2).value.copy()}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        own, totals = TotalAttributes.of(op), state["totals"]
        fresh = inputs[0].reshape(-1)
        added, entering, leaving = (
            values.reshape(-1, len(totals)).sum(axis=0, dtype=np.int32)
            for values in (fresh, fresh[own.entering.start : own.entering.stop], inputs[1])
        )
        source = own.whole.input(0)
        # The layer's own reference rounds the sums, given any input that has them.
        count = source.count // len(totals)
        mean, rest = np.divmod(totals + added, count)
        values = (mean + (np.arange(count)[:, None] < rest)).astype(source.dtype.numpy)
        totals += entering - leaving
        return ops.evaluate(own.whole, [values.reshape(source.shape)])


OPERATORS = {TAKE_ROWS: TakeRows(), RING: Ring(), RUNNING_TOTAL: RunningTotal()}
