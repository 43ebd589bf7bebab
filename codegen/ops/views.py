"""Operators that change a shape and move no data."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.ir import Array, Op, Shape, Tensor, format_shape
from codegen.ops.base import ANY, INDEX, Alias, Operator, Signature, State, Stateful
from codegen.support.errors import BadLayer, Obstacle

# An option that lite2c sets to say whether a layer's `aliases` take the place of its code.
SHARES = "shares"
SHIFT_IN = "SHIFT_IN"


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


def same_type_obstacles(op: Op, source: Tensor) -> Iterator[Obstacle]:
    if source.dtype is not op.output.dtype:
        yield Obstacle(f"{op.kind} cannot turn {source.dtype} into {op.output.dtype}")


class View(Operator):
    is_view = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from same_type_obstacles(op, op.input(0))

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return inputs[0]

    def aliases(self, op: Op) -> Sequence[Alias]:
        return (Alias(op.output, op.input(0), 0),)


class Reshape(View):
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
        option: Shape | None = op.options.get("new_shape")
        if option is None:
            # Nothing else says what the shape is.
            return op.output.shape
        # Early converters wrote a scalar as [0].
        return () if option == (0,) else option


class Squeeze(View):
    signatures = {ANY: Signature((ANY,), ANY)}

    def output_shape(self, op: Op) -> Shape:
        shape = op.input(0).shape
        named = {normalised_axis(a, len(shape)) for a in op.options.get("squeeze_dims") or ()}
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


class ReadVariable(View):
    """Flattening has replaced its handle with the variable's current value."""

    signatures = {ANY: Signature((ANY,), ANY)}

    def output_shape(self, op: Op) -> Shape:
        return op.input(0).shape


class AssignVariable(Stateful):
    """Flattening leaves one for each variable. Its output is the variable in the next run."""

    signatures = {ANY: Signature((ANY,), ANY)}

    def output_shape(self, op: Op) -> Shape:
        return op.output.shape

    def initial_state(self, op: Op) -> State:
        return {}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        return inputs[0]


class ShiftIn(Operator):
    """Drops a variable's oldest values, and appends new ones."""

    signatures = {ANY: Signature((ANY, ANY), ANY)}
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        return op.input(0).shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return np.append(inputs[0].reshape(-1)[inputs[1].size :], inputs[1])


OPERATORS = {
    SHIFT_IN: ShiftIn(),
    "ASSIGN_VARIABLE": AssignVariable(),
    "READ_VARIABLE": ReadVariable(),
    "RESHAPE": Reshape(),
    "SQUEEZE": Squeeze(),
    "EXPAND_DIMS": ExpandDims(),
}
