"""SUPPRESS_BOXES: ONNX's non-maximum suppression."""

from collections.abc import Iterator, Sequence

import numpy as np

from codegen.ir import Array, Attributes, DType, Op, Shape, format_shape
from codegen.ops.base import Operator, Signature
from codegen.ops.classical.trees import keys_of
from codegen.support.errors import BadLayer


class SuppressionAttributes(Attributes):
    # Whether a box is its centre and its sides, and not two opposite corners.
    by_centres: bool = False


class SuppressBoxes(Operator):
    """Takes each class's best box, drops those that overlap it too much, and goes on.

    The inputs are boxes [batch, box, 4], scores [batch, class, box], the most boxes for a class,
    the most overlap, and optionally a score that a box must exceed. Of equal scores the first
    wins, and a NaN is never chosen. Each row of the output is a batch, a class and a box, and
    zeros follow those. One more row starts with their count.
    """

    attribute_class = SuppressionAttributes
    signatures = {
        "float32": Signature(("float32", "float32", "int64", "float32", "float32"), "int64", 1)
    }
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        boxes, scores, most, *_ = op.present_inputs
        if len(scores.shape) != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            shapes = format_shape(boxes.shape), format_shape(scores.shape)
            raise BadLayer("its boxes ({}) do not fit its scores ({})".format(*shapes))
        if any(setting.count != 1 for setting in op.present_inputs[2:]):
            raise BadLayer("its limit and its thresholds must each be one value")
        batches, classes, count = scores.shape
        each = min(max(most.value.item(), 0), count) if most.is_constant else count
        return batches * classes * each + 1, 3

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        boxes, scores, most, overlap, *least = inputs
        corners = _corners(boxes, SuppressionAttributes.of(op).by_centres)
        keys = keys_of(scores, DType.INT32.limits[0])
        floor = keys_of(least[0]).item() if least else DType.INT32.limits[0]
        rows = [
            (batch, label, box)
            for batch, label in np.ndindex(scores.shape[:2])
            for _, box in zip(
                range(most.item()),
                _chosen(corners[batch], keys[batch, label], floor, overlap.reshape(())),
                strict=False,
            )
        ]
        result = np.zeros(op.output.shape, np.int64)
        result[: len(rows)], result[-1, 0] = np.reshape(rows, (-1, 3)), len(rows)
        return result


def _corners(boxes: Array, by_centres: bool) -> Array:
    """[..., lower or upper, axis]"""
    first, second = boxes[..., :2], boxes[..., 2:]
    if by_centres:
        return np.stack([first - second / 2, first + second / 2], axis=-2)
    is_in_order = first < second
    pair = np.where(is_in_order, first, second), np.where(is_in_order, second, first)
    return np.stack(pair, axis=-2)


def _chosen(corners: Array, keys: Array, floor: int, most_overlap: Array) -> Iterator[int]:
    areas = (corners[:, 1] - corners[:, 0]).prod(axis=1)
    waiting = np.flatnonzero(keys > floor)
    while waiting.size:
        yield (best := int(waiting[keys[waiting].argmax()]))
        waiting = waiting[waiting != best]
        lower = np.maximum(corners[waiting, 0], corners[best, 0])
        upper = np.minimum(corners[waiting, 1], corners[best, 1])
        shared = np.maximum(upper - lower, 0).prod(axis=1)
        overlaps = shared / (areas[best] + areas[waiting] - shared)
        overlaps = np.where((areas[best] > 0) & (areas[waiting] > 0), overlaps, 0)
        waiting = waiting[~(overlaps > most_overlap)]


OPERATORS: dict[str, Operator] = {"SUPPRESS_BOXES": SuppressBoxes()}
