"""Operators with indices. One that is out of range gives zeros, and makes the run fail."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op, Shape, format_shape
from codegen.ops.base import (
    ANY,
    INDEX,
    PACKED,
    Alias,
    Moving,
    Operator,
    Signature,
    by_first,
    same_type_obstacles,
    spelled,
)
from codegen.ops.elementwise.binary import QUANTISED
from codegen.ops.moving.views import AxisAttributes, normalised_axis, one_number
from codegen.support.errors import BadLayer, Obstacle


class Lookup(NamedTuple):
    """The data is [batches, outer, *limits, run], and the indices [batches, picks, len(limits)]."""

    batches: int
    outer: int
    limits: Shape
    run: int
    picks: int


class Gathering(Moving):
    """The input that is not the source holds the indices."""

    signatures = {ANY: Signature((ANY, INDEX), ANY)}

    def scales(self, op: Op) -> Array | None:
        """If the values are int8 and the output is float."""
        return None

    @abstractmethod
    def lookup(self, op: Op) -> Lookup: ...

    def fails(self, op: Op, inputs: Sequence[Array]) -> bool:
        return not self._positions(op, inputs[1 - self.source])[1].all()

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        batches, outer, _, run, _ = self.lookup(op)
        positions, valid = self._positions(op, inputs[1 - self.source])
        values = inputs[self.source].reshape(batches, outer, -1, run)
        picked = np.take_along_axis(values, positions[:, None, :, None], axis=2)
        return np.where(valid[:, None, :, None], picked, np.zeros((), values.dtype))

    def aliases(self, op: Op) -> Sequence[Alias]:
        lookup, indices = self.lookup(op), op.input(1 - self.source)
        if op.input(self.source).dtype is not op.output.dtype:
            return ()
        if not indices.is_constant or lookup.batches * lookup.outer * lookup.picks > 1:
            return ()
        position, valid = self._positions(op, indices.value)
        offset = position.item() * op.output.nbytes
        return [Alias(op.output, op.input(self.source), offset)] * valid.item()

    def _positions(self, op: Op, indices: Array) -> tuple[Array, Array]:
        lookup = self.lookup(op)
        indices = indices.reshape(lookup.batches, lookup.picks, -1)
        valid = ((indices >= 0) & (indices < lookup.limits)).all(axis=2)
        positions = np.ravel_multi_index(tuple(indices.T), lookup.limits, mode="clip")
        return np.transpose(positions), np.asarray(valid)


class GatherAttributes(AxisAttributes):
    # Leading axes that the data and the indices have in common.
    shared_axes: int = 0


class Gather(Gathering):
    attribute_class = GatherAttributes

    def _axes(self, op: Op) -> tuple[int, int]:
        shape, indices = op.input(self.source).shape, op.input(1 - self.source).shape
        own = GatherAttributes.of(op)
        axis, shared = normalised_axis(own.axis, len(shape)), own.shared_axes
        shared += len(indices) * (shared < 0)
        if not 0 <= shared <= min(axis, len(indices)) or shape[:shared] != indices[:shared]:
            raise BadLayer(f"its indices do not fit {format_shape(shape)}")
        return axis, shared

    def output_shape(self, op: Op) -> Shape:
        (axis, shared), shape = self._axes(op), op.input(self.source).shape
        return *shape[:axis], *op.input(1 - self.source).shape[shared:], *shape[axis + 1 :]

    def lookup(self, op: Op) -> Lookup:
        (axis, shared), shape = self._axes(op), op.input(self.source).shape
        batches, outer, run = map(
            math.prod, (shape[:shared], shape[shared:axis], shape[axis + 1 :])
        )
        return Lookup(
            batches, outer, (shape[axis],), run, op.input(1 - self.source).count // batches
        )


class EmbeddingLookup(Gather):
    """A dynamic-range model stores its table as integers, with scales that follow its rows."""

    signatures = {
        ANY: Signature(("int32", ANY), ANY),
        **{f"float32 by {n}": Signature(("int32", spelled(n)), "float32") for n in PACKED},
    }
    source = 1
    per_channel_inputs = (1,)
    takes_blocks = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        table = op.input(1).quantization
        if self.scales(op) is None or (table and any((table.axis, *table.zero_points))):
            yield from super().obstacles(op)

    def scales(self, op: Op) -> Array | None:
        table = op.input(1)
        if table.quantization is None or (table.dtype, op.output.dtype) != (
            DType.INT8,
            DType.FLOAT32,
        ):
            return None
        return np.array(table.quantization.scales, np.float32)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        indices, table = inputs
        if (scales := self.scales(op)) is not None:
            table = table.reshape(len(scales), -1) * scales[:, None]
        return super().reference(op, [indices, table])


class GatherNd(Gathering):
    def output_shape(self, op: Op) -> Shape:
        shape, indices = op.input(0).shape, op.input(1).shape
        if not indices or indices[-1] > len(shape):
            raise BadLayer(f"its indices do not fit {format_shape(shape)}")
        return *indices[:-1], *shape[indices[-1] :]

    def lookup(self, op: Op) -> Lookup:
        shape, (*picks, depth) = op.input(0).shape, op.input(1).shape
        return Lookup(1, 1, shape[:depth], math.prod(shape[depth:]), math.prod(picks))


class UpdateSlice(Operator):
    """As in TFLite, a start that is out of range moves to the nearest that fits."""

    signatures = {ANY: Signature((ANY, ANY, INDEX), ANY)}
    updates_first_input = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        for tensor in op.present_inputs[:2]:
            yield from same_type_obstacles(op, tensor)

    def output_shape(self, op: Op) -> Shape:
        shape, part, starts = (tensor.shape for tensor in op.present_inputs)
        if (
            not shape
            or starts != (len(shape),)
            or len(part) != len(shape)
            or np.greater(part, shape).any()
        ):
            raise BadLayer(f"{format_shape(part)} does not fit into {format_shape(shape)}")
        return shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        whole, part = inputs[0].copy(), inputs[1]
        starts = inputs[2].clip(0, np.subtract(whole.shape, part.shape))
        whole[tuple(map(slice, starts, starts + part.shape))] = part
        return whole


class OneHot(Operator):
    attribute_class = AxisAttributes
    signatures = {ANY: Signature((INDEX, "int32", ANY, ANY), ANY)}
    constant_inputs = {1: "depth", 2: "on value", 3: "off value"}

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        for tensor in (op.input(2), op.input(3)):
            yield from same_type_obstacles(op, tensor)
            if tensor.count != 1 or tensor.dtype.numpy.kind == "c":
                yield Obstacle("ONE_HOT needs one real value for on, and one for off")

    def axis(self, op: Op) -> int:
        return normalised_axis(AxisAttributes.of(op).axis, len(op.input(0).shape) + 1)

    def output_shape(self, op: Op) -> Shape:
        shape, axis = op.input(0).shape, self.axis(op)
        return *shape[:axis], one_number(op, 1, "depth"), *shape[axis:]

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        indices, depth, on, off = inputs
        is_on = np.moveaxis(indices[..., None] == np.arange(depth.item()), -1, self.axis(op))
        return np.where(is_on, on.reshape(()), off.reshape(()))


class TopK(Operator):
    """Part 0 is the values, and part 1 their indices. Of equal values, the first comes first."""

    signatures = by_first(("float32", *QUANTISED, "int32", "int64"), INDEX, output=ANY)
    constant_inputs = {1: "k"}
    has_parts = parts_share_work = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        if op.part > 1:
            yield Obstacle(f"TOPK_V2 has two outputs, and this layer has {op.parts}")
        elif op.part == 0:
            yield from same_type_obstacles(op, op.input(0))
        elif not op.output.dtype.is_integer or op.output.dtype.size < 4:
            yield Obstacle("TOPK_V2's indices must be int32 or int64")

    def output_shape(self, op: Op) -> Shape:
        shape, k = op.input(0).shape, one_number(op, 1, "k")
        if not shape or k > shape[-1]:
            raise BadLayer(f"it takes {k} values from rows of {format_shape(shape)}")
        return *shape[:-1], k

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        values = inputs[0]
        falling = -values if values.dtype.kind == "f" else ~values
        order = np.argsort(falling, axis=-1, kind="stable")[..., : op.output.shape[-1]]
        return order if op.part else np.take_along_axis(values, order, axis=-1)


GATHERS: dict[str, Gathering] = {
    "EMBEDDING_LOOKUP": EmbeddingLookup(),
    "GATHER": Gather(),
    "GATHER_ND": GatherNd(),
}
ONE_HOT = OneHot()

OPERATORS: dict[str, Operator] = {
    **GATHERS,
    "DYNAMIC_UPDATE_SLICE": UpdateSlice(),
    "ONE_HOT": ONE_HOT,
    "TOPK_V2": TopK(),
}
