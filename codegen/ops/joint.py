"""The parts of a layer with several outputs, as the pass `join_parts` puts them together again.

The output holds each part's bytes, and a TAKE_RESULT layer reads each.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np

from codegen import ops
from codegen.ir import Array, DType, Op
from codegen.ops.base import Prepared, State


def word(parts: Sequence[Op]) -> DType:
    """The output's type. Each part starts on one of these, so that it is aligned."""
    return DType.UINT64 if any(part.output.dtype.size > 4 for part in parts) else DType.UINT32


def places(parts: Sequence[Op]) -> Iterator[tuple[Op, slice]]:
    """Each part, and the words that it lies in."""
    end, size = 0, word(parts).size
    for part in parts:
        start, end = end, end - (-part.output.nbytes // size)
        yield part, slice(start, end)


def _value(output: Array, part: Op, words: slice) -> Array:
    return output[words].view(part.output.dtype.numpy)[: part.output.count]


class Joint(Prepared):
    def signature(self, op: Op) -> str | None:
        return ops.operator_of(op.joined[0]).signature(op.joined[0])

    def macs(self, op: Op) -> int:
        return ops.operator_of(op.joined[0]).macs(op.joined[0])

    def initial_state(self, op: Op) -> State:
        return ops.operator_of(op.joined[0]).initial_state(op.joined[0])

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return self.step(op, inputs, self.initial_state(op))

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        output = np.zeros(op.output.shape, op.output.dtype.numpy)
        for part, words in places(op.joined):
            # Each part's reference moves the state on, and it must move once.
            own = state if part is op.joined[-1] else deepcopy(state)
            _value(output, part, words)[:] = ops.evaluate(part, inputs, own).reshape(-1)
        return output

    def pieces(self, op: Op, output: Array) -> Iterator[Array]:
        return (_value(output, part, words) for part, words in places(op.joined))


JOINT = Joint()
