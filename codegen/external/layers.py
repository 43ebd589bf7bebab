"""A float model as a quantiser describes it. Both formats do so, and so follow the same rules."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codegen.external.ranges import Extremes, ValueRange
from codegen.ir import Array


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
    ROOT = auto()
    SOFTMAX = auto()
    WEIGHTED = auto()  # A convolution or a matrix product.
    RECURRENT = auto()
    OTHER = auto()


MOVING_ROLES = (Role.JOIN, Role.CUT, Role.MOVE)
_UNBOUNDED_ROLES = (Role.PRODUCT, Role.SUM, Role.WEIGHTED)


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
    extremes: Mapping[str, Extremes]
    # The layer that does the work of each node of the user's file, by the node's position there.
    origins: Sequence[str | None]
    # The same by the nodes' own names, where those differ from the layers'.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Tensors that follow from a choice of the best, as of boxes. The least change can reorder them.
    picked: Collection[str] = ()

    @cached_property
    def ranges(self) -> dict[str, ValueRange]:
        """What each float tensor took on the samples."""
        return {name: self._settled(name, own.seen) for name, own in self.extremes.items()}

    def span(self, name: str, precision: Precision) -> ValueRange:
        """What a tensor's integers are to hold."""
        seen, (low, high) = self.ranges[name], self.extremes[name].expected(precision)
        if not (name in self.writers and self.writers[name].role in _UNBOUNDED_ROLES):
            # What stayed within 1 may be bound to, and a probability is known by its range.
            low = max(low, -1) if seen.low >= -1 else low
            high = min(high, 1) if seen.high <= 1 else high
        return self._settled(name, ValueRange(low, high))

    def _settled(self, name: str, values: ValueRange) -> ValueRange:
        """The samples are the same on every machine, so only a computed range is rounded."""
        is_given = name in self.inputs and name not in self.state
        return values if is_given and values == self.extremes[name].seen else values.rounded()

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
