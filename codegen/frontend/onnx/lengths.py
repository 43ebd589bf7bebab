"""Tensors with an axis whose length only the running C knows. `counted/` has their operators."""

from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Tensor
from codegen.support.errors import BadLayer

_LEAVE_OUT = "Leave the node out of the export, and do that part in your own code."


def uncountable(what: str = "it") -> BadLayer:
    cause = f"{what} is not supported on rows whose count is known only at run time"
    return BadLayer(cause, _LEAVE_OUT)


class Varying(NamedTuple):
    """A small tensor that follows from one count alone, as a shape does."""

    tensor: Tensor
    # The id of that count, and the tensor's value for each that it can have, from 0 up.
    source: int
    values: Array

    @property
    def is_fixed(self) -> bool:
        return bool((self.values == self.values[0]).all())

    def equals(self, other: "Varying") -> bool:
        return self.source == other.source and np.array_equal(self.values, other.values)


class Counted(NamedTuple):
    """A tensor with room for the most rows. Those past its length are padding, of any value."""

    padded: Tensor
    axis: int
    # An int64 scalar.
    length: Varying
