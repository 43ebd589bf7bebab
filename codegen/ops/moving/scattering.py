"""SCATTER: a copy of a tensor, with updates written at places that indices choose."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from codegen.ir import Array, Attributes, Op, Shape, format_shape
from codegen.ops.base import ANY, INDEX, Operator, Signature, same_type_obstacles
from codegen.support.errors import BadLayer, Obstacle

Reduction = Literal["none", "add", "mul", "max", "min"]

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class ScatterAttributes(Attributes):
    # The data's axes, in the order that the indices and the updates have them.
    order: tuple[int, ...]
    # If set, each update has one index, along this axis of `order`, and keeps its other
    # coordinates. Otherwise each row of the indices chooses a block by the leading axes of `order`.
    element_axis: int | None = None
    # How an update is combined with the value that it lands on.
    reduction: Reduction = "none"


class DataAxis(NamedTuple):
    size: int
    # Between neighbours in the data, in values.
    stride: int


class ScatterLoops(NamedTuple):
    """The updates are [*picks, *block], and the indices [*picks, len(indexed)]."""

    picks: tuple[DataAxis, ...]
    indexed: tuple[DataAxis, ...]
    block: tuple[DataAxis, ...]


def _merged(axes: Sequence[DataAxis]) -> tuple[DataAxis, ...]:
    """The fewest loops that visit the same places in the same order."""
    loops: list[DataAxis] = []
    for size, stride in (axis for axis in axes if axis.size > 1):
        follows = bool(loops) and loops[-1].stride == size * stride
        loops.append(DataAxis(size * (loops.pop().size if follows else 1), stride))
    return tuple(loops)


def _offsets(axes: Sequence[DataAxis]) -> Array:
    offsets = np.zeros(1, np.int64)
    for size, stride in axes:
        offsets = np.add.outer(offsets, np.arange(size) * stride).ravel()
    return offsets


class Scatter(Operator):
    """The inputs are the data, the indices and the updates, which are applied in order.

    An index below 0 counts from the end. One that is out of range makes the run fail, and its
    update is left out.
    """

    attribute_class = ScatterAttributes
    signatures = {ANY: Signature((ANY, INDEX, ANY), ANY)}
    is_internal = updates_first_input = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        for tensor in (op.input(0), op.input(2)):
            yield from same_type_obstacles(op, tensor)

    def output_shape(self, op: Op) -> Shape:
        own = ScatterAttributes.of(op)
        data, indices, updates = (tensor.shape for tensor in op.present_inputs)
        shape = tuple(data[axis] for axis in own.order)
        if own.element_axis is None:
            fits = bool(indices) and 0 < indices[-1] <= len(shape)
            fits = fits and updates == indices[:-1] + shape[indices[-1] :]
        else:
            fits = indices == updates and len(indices) == len(shape)
            kept = (axis for axis in range(len(shape)) if axis != own.element_axis)
            fits = fits and all(indices[axis] <= shape[axis] for axis in kept)
        if not fits:
            raise BadLayer(f"its indices and updates do not fit {format_shape(shape)}")
        return data

    def loops(self, op: Op) -> ScatterLoops:
        own, data, indices = ScatterAttributes.of(op), op.input(0).shape, op.input(1).shape
        axes = tuple(DataAxis(data[axis], math.prod(data[axis + 1 :])) for axis in own.order)
        if own.element_axis is None:
            picks = [DataAxis(math.prod(indices[:-1]), 0)]
            return ScatterLoops(_merged(picks), axes[: indices[-1]], _merged(axes[indices[-1] :]))
        picks = [
            DataAxis(size, 0 if axis == own.element_axis else axes[axis].stride)
            for axis, size in enumerate(indices)
        ]
        return ScatterLoops(_merged(picks), (axes[own.element_axis],), ())

    def fails(self, op: Op, inputs: Sequence[Array]) -> bool:
        return not self._starts(op, inputs[1])[1].all()

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        starts, valid = self._starts(op, inputs[1])
        places = np.add.outer(starts[valid], _offsets(self.loops(op).block)).ravel()
        result, updates = inputs[0].flatten(), inputs[2].reshape(len(starts), -1)[valid].ravel()
        if combine := _COMBINE.get(ScatterAttributes.of(op).reduction):
            combine.at(result, places, updates)
        else:
            result[places] = updates
        return result

    def _starts(self, op: Op, indices: Array) -> tuple[Array, Array]:
        """Where each pick's block starts in the data, and whether its indices are in range."""
        loops = self.loops(op)
        sizes, strides = np.array(loops.indexed).T
        indices = indices.reshape(-1, len(sizes))
        valid = ((indices >= -sizes) & (indices < sizes)).all(axis=1)
        return _offsets(loops.picks) + (indices % sizes) @ strides, np.asarray(valid)


SCATTER = Scatter()

OPERATORS: dict[str, Operator] = {"SCATTER": SCATTER}
