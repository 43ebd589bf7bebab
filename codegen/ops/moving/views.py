"""Operators that change a shape and move no data."""

import math
from collections.abc import Sequence

import numpy as np

from codegen.ir import Array, Attributes, Op, Shape, format_shape
from codegen.ops.base import (
    ANY,
    INDEX,
    Alias,
    KeepsShape,
    Moving,
    Prepared,
    Signature,
    State,
    Stateful,
)
from codegen.support.errors import BadLayer

SHIFT_IN = "SHIFT_IN"


class AxisAttributes(Attributes):
    axis: int = 0


def normalised_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise BadLayer(f"its axis {axis} is outside the {rank} dimensions")
    return axis % rank


def numbers(op: Op, position: int) -> list[int]:
    """The values of a constant input."""
    return [int(number) for number in op.input(position).value.flat]


def one_number(op: Op, position: int, role: str) -> int:
    if op.input(position).count != 1:
        raise BadLayer(f"it needs exactly one {role}")
    return numbers(op, position)[0]


def margins_of(op: Op, position: int, count: int) -> list[tuple[int, int]]:
    """The values of a constant input that has a pair for each axis: before it, and after it."""
    margins = op.input(position).value
    if margins.shape != (count, 2) or (margins < 0).any():
        raise BadLayer(f"its padding does not fit {format_shape(op.input(0).shape)}")
    return [(before, after) for before, after in margins.tolist()]


class View(Moving):
    is_view = True

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return inputs[0]

    def aliases(self, op: Op) -> Sequence[Alias]:
        return (Alias(op.output, op.input(0), 0),)


class ReshapeAttributes(Attributes):
    # Used if no input gives it.
    shape: Shape | None = None


class Reshape(View):
    attribute_class = ReshapeAttributes
    signatures = {ANY: Signature((ANY, INDEX), ANY, optional=1)}
    constant_inputs = {1: "new shape"}

    def output_shape(self, op: Op) -> Shape:
        source, wanted = op.input(0), self._wanted(op)
        known = math.prod(size for size in wanted if size != -1)
        shape = tuple(source.count // known if size == -1 and known else size for size in wanted)
        if wanted.count(-1) > 1 or min(shape, default=1) < 0 or math.prod(shape) != source.count:
            raise BadLayer(
                f"{format_shape(source.shape)} cannot be reshaped to {format_shape(wanted)}"
            )
        return shape

    @staticmethod
    def _wanted(op: Op) -> Shape:
        tensor = op.optional_input(1)
        if tensor is not None and len(tensor.shape) == 1:
            return tuple(tensor.value.tolist())
        shape = ReshapeAttributes.of(op).shape
        # If nothing else says what the shape is, the stored one stands.
        return op.output.shape if shape is None else shape


class SqueezeAttributes(Attributes):
    # If there are none, every axis of size 1 goes.
    squeezed: tuple[int, ...] = ()


class Squeeze(View):
    attribute_class = SqueezeAttributes

    def output_shape(self, op: Op) -> Shape:
        shape = op.input(0).shape
        named = {normalised_axis(a, len(shape)) for a in SqueezeAttributes.of(op).squeezed}
        axes = named or {axis for axis, size in enumerate(shape) if size == 1}
        if any(shape[axis] != 1 for axis in axes):
            raise BadLayer(f"it removes a dimension of {format_shape(shape)} that is not 1")
        return tuple(size for axis, size in enumerate(shape) if axis not in axes)


class ExpandDims(View):
    signatures = {ANY: Signature((ANY, INDEX), ANY)}
    constant_inputs = {1: "axis"}

    def output_shape(self, op: Op) -> Shape:
        shape = op.input(0).shape
        axis = normalised_axis(one_number(op, 1, "axis"), len(shape) + 1)
        return *shape[:axis], 1, *shape[axis:]


class ReadVariable(View, KeepsShape):
    """Flattening has replaced its handle with the variable's current value."""


class AssignVariable(Prepared, Stateful):
    """Flattening leaves one for each variable. Its output is the variable in the next run."""

    def initial_state(self, op: Op) -> State:
        return {}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        return inputs[0]


class ShiftAttributes(Attributes):
    # Both inputs have this many rows, and each row is shifted on its own.
    rows: int = 1


class ShiftIn(KeepsShape):
    """Drops a variable's oldest values, and appends new ones."""

    attribute_class = ShiftAttributes
    signatures = {ANY: Signature((ANY, ANY), ANY)}
    is_internal = True

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        window, newest = (values.reshape(ShiftAttributes.of(op).rows, -1) for values in inputs)
        return np.append(window[:, newest.shape[1] :], newest, axis=1)


OPERATORS = {
    SHIFT_IN: ShiftIn(),
    "ASSIGN_VARIABLE": AssignVariable(),
    "READ_VARIABLE": ReadVariable(),
    "RESHAPE": Reshape(),
    "SQUEEZE": Squeeze(),
    "EXPAND_DIMS": ExpandDims(),
}
