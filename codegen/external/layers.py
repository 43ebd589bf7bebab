"""A float model as a quantiser describes it. Both formats do so, and so follow the same rules."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codegen.ir import Array

# The significant bits of a rounded range. Eight hold a pixel's 255 exactly.
_RANGE_BITS = 8
# An end that passes a round number by this share of the last bit is not raised. Saturated values,
# such as a sigmoid's 1, lie just there on one processor and just below on another.
_RANGE_SLACK = 2**-8


class ValueRange(NamedTuple):
    """The least and the greatest value that a tensor took."""

    low: float
    high: float

    @property
    def width(self) -> float:
        """What its integers must cover, which always includes 0. NaN counts as infinite."""
        if math.isnan(self.low) or math.isnan(self.high):
            return math.inf
        return max(self.high, 0) - min(self.low, 0)

    @property
    def gap(self) -> float:
        """How far its values stay from 0."""
        return max(self.low, -self.high, 0)

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    def covers(self, other: "ValueRange") -> bool:
        """Whether integers that span it can hold the other's values."""
        return min(self.low, 0) <= other.low and other.high <= max(self.high, 0)

    def rounded(self) -> "ValueRange":
        """Widened to round numbers, so that a processor's last bits do not reach the file."""
        if not 0 < self.width < math.inf:
            return self
        unit = 2.0 ** (math.frexp(self.largest)[1] - _RANGE_BITS)
        return ValueRange(
            math.floor(self.low / unit + _RANGE_SLACK) * unit,
            math.ceil(self.high / unit - _RANGE_SLACK) * unit,
        )


class Precision(IntEnum):
    """The bits of a layer's activations. Integer layers of either width have int8 weights."""

    INT8 = 8
    INT16 = 16
    FLOAT = 32

    def __str__(self) -> str:
        return "float32" if self is Precision.FLOAT else self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


# Each layer's precision, by its name.
Mix = Mapping[str, Precision]


class Role(Enum):
    JOIN = auto()  # Puts tensors side by side.
    CUT = auto()  # Takes pieces of a tensor.
    MOVE = auto()  # Reorders or repeats values.
    PRODUCT = auto()  # Multiplies value by value, or divides by a constant.
    SUM = auto()  # Adds or subtracts value by value.
    CLAMP = auto()
    POLE = auto()  # Is infinite where its last input is 0, as a logarithm or a quotient is.
    SOFTMAX = auto()
    WEIGHTED = auto()  # A convolution or a matrix product.
    RECURRENT = auto()
    OTHER = auto()


MOVING_ROLES = (Role.JOIN, Role.CUT, Role.MOVE)


class Bond(Enum):
    """Why a layer has the precision of the one before it, and none of its own."""

    MOVES = auto()  # Its results keep their input's scale.
    CLAMPS = auto()  # It can be that layer's activation.
    CONTINUES = auto()  # The two are parts of one function of one value, which one table computes.


@dataclass(frozen=True, eq=False)
class SourceLayer:
    name: str
    role: Role
    # The names of its float tensors that are computed at run time.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The values of its float inputs that are constant, unless they are weights. A divisor is given
    # as its reciprocal.
    constants: tuple[Array, ...] = ()
    can_be_integer: bool = True
    bond: Bond | None = None
    # Whether it is a function of one value, or a part of one.
    is_function: bool = False

    @property
    def has_weights(self) -> bool:
        """A layer with no float input looks its results up in a table of weights."""
        return self.role in (Role.WEIGHTED, Role.RECURRENT) or not self.inputs

    @property
    def keeps_parts(self) -> bool:
        """Whether each value of its output comes from one value of an input."""
        is_by_value = self.role in (Role.PRODUCT, Role.SUM, Role.CLAMP)
        return self.role in MOVING_ROLES or (is_by_value and len(self.inputs) == 1)

    @property
    def gains(self) -> Array:
        """The distinct sizes, other than 0, of the constants that it multiplies by, in order."""
        if self.role is not Role.PRODUCT or not self.constants:
            return np.empty(0)
        return np.unique(np.abs(self.constants[0][self.constants[0] != 0]))


@dataclass(frozen=True)
class Survey:
    """What a quantiser finds when it runs the float model on the samples."""

    # In the order that they run.
    layers: Sequence[SourceLayer]
    # The names of the model's ends, and of the output that feeds each input that is state.
    inputs: Sequence[str]
    outputs: Sequence[str]
    state: Mapping[str, str]
    ranges: Mapping[str, ValueRange]
    # The layer that does the work of each node of the user's file, by the node's position there.
    origins: Sequence[str | None]
    # The same by the nodes' own names, where those differ from the layers'.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Tensors that follow from a choice of the best, as of boxes. The least change can reorder them.
    picked: Collection[str] = ()

    @cached_property
    def writers(self) -> dict[str, SourceLayer]:
        return {name: layer for layer in self.layers for name in layer.outputs}

    @cached_property
    def readers(self) -> dict[str, list[SourceLayer]]:
        found: dict[str, list[SourceLayer]] = defaultdict(list)
        for layer in self.layers:
            for name in layer.inputs:
                found[name].append(layer)
        return found

    def before(self, layer: SourceLayer) -> list[SourceLayer]:
        return [self.writers[name] for name in layer.inputs if name in self.writers]

    def after(self, layer: SourceLayer) -> list[SourceLayer]:
        return [reader for name in layer.outputs for reader in self.readers[name]]


class Draft(NamedTuple):
    """A model's file in one mix."""

    content: bytes
    # For each of its nodes, the name of the layer that it serves.
    owners: Sequence[str | None]
