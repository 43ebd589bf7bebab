"""The nodes that choose a number of rows: NonMaxSuppression and NonZero."""

import math
from collections.abc import Sequence

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.counted.rows import (
    Rows,
    Rule,
    common,
    filled,
    integers,
    new_length,
    stand_in,
)
from codegen.frontend.onnx.lengths import uncountable
from codegen.frontend.onnx.node import Lowering, Node
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import joined, sliced
from codegen.ir import DType, Tensor
from codegen.ops.linear.matrices import CumulativeAttributes
from codegen.ops.moving.scattering import ScatterAttributes
from codegen.ops.reducing.suppression import SuppressionAttributes
from codegen.support.errors import BadLayer


def _suppression(b: Builder, node: Node) -> Tensor:
    most = node.optional(2) or integers(b, 0)
    overlap = node.optional(3) or b.constant(np.zeros((), np.float32))
    if overlap.is_constant and not 0 <= overlap.value.item() <= 1:
        raise BadLayer("its iou_threshold is outside 0 to 1")
    own = SuppressionAttributes(by_centres=bool(node.choice("center_point_box", 0, 1)))
    inputs = node[0], node[1], most, overlap, *filter(None, [node.optional(4)])
    found = b.layer("SUPPRESS_BOXES", *inputs, own=own, encoding=DType.INT64)
    room = found.shape[0] - 1
    count = b.reshaped(sliced(b, found, {0: slice(room, None), 1: slice(1)}), ())
    if found.is_constant:
        return sliced(b, found, {0: slice(count.value.item())})
    return stand_in(b, sliced(b, found, {0: slice(room)}), 0, new_length(b, count, room))


def _suppression_of_counted(rows: Rows) -> Sequence[Tensor]:
    boxes, scores = rows.only(0, 1)
    if not (boxes and scores) or (boxes.axis, scores.axis) != (1, 2):
        raise uncountable()
    common([boxes, scores])
    # A NaN is never chosen.
    return rows.lowered({1: filled(rows.b, scores, np.nan)})


def _non_zero(b: Builder, node: Node) -> Tensor:
    """PyTorch repeats the node for each use of a mask, and all those must have one count."""
    if node[0].is_constant:
        return b.constant(np.array(node[0].value.nonzero(), np.int64))
    if (key := (node[0].id, node.kind)) not in b.made:
        b.made[key] = _coordinates(b, node[0])
    return b.made[key]


def _non_zero_of_counted(rows: Rows) -> Sequence[Tensor]:
    b, (padded, _, length) = rows.b, rows.first
    if (key := (padded.id, (rows.node.kind, length.tensor.id))) not in b.made:
        b.made[key] = _coordinates(b, filled(b, rows.first, 0))
    return [b.made[key]]


def _coordinates(b: Builder, source: Tensor) -> Tensor:
    """[axis, value], of the values that are not 0."""
    size = source.count
    is_set = b.reshaped(b.cast(source, DType.BOOL), (size,))
    ranks = b.layer("CUMSUM", b.cast(is_set, DType.INT32), [0], own=CumulativeAttributes())
    # Each value that is set writes its place at its rank, from 1 up. The others write at 0.
    ranks_or_0 = chosen(b, is_set, ranks, b.constant(np.zeros((), np.int32)))
    every = b.constant(np.arange(size, dtype=np.int32))
    own = ScatterAttributes(order=(0,), element_axis=0)
    places = b.layer(
        "SCATTER", b.constant(np.zeros(size + 1, np.int32)), ranks_or_0, every, own=own
    )
    places = b.reshaped(sliced(b, places, {0: slice(1, None)}), (1, size))
    coordinates = []
    for axis, extent in enumerate(source.shape):
        stride = math.prod(source.shape[axis + 1 :])
        whole = b.layer("FLOOR_DIV", places, stride) if stride > 1 else places
        coordinates.append(b.layer("FLOOR_MOD", whole, extent) if axis else whole)
    count = b.cast(b.reshaped(sliced(b, ranks, {0: slice(-1, None)}), ()), DType.INT64)
    result = b.cast(joined(b, coordinates, 0), DType.INT64)
    return stand_in(b, result, 1, new_length(b, count, size))


def rows_or_none(
    b: Builder, condition: Tensor, then: Sequence[Tensor], otherwise: Sequence[Tensor]
) -> list[Tensor] | None:
    """An If that gives no rows if its condition holds, as `batched_nms` has for no boxes.

    The other branch always runs, and the condition chooses only the count. None for any other If.
    """
    counted = list(filter(None, (b.counted.get(tensor.id) for tensor in otherwise)))
    if any(tensor.count for tensor in then) or len(counted) < len(otherwise):
        return None
    first = common(counted)
    count = chosen(b, b.reshaped(condition, ()), integers(b, 0), first.length.tensor)
    length = new_length(b, count, first.padded.shape[first.axis])
    return [stand_in(b, own.padded, own.axis, length) for own in counted]


LOWERINGS: dict[str, Lowering] = {"NonMaxSuppression": _suppression, "NonZero": _non_zero}
RULES: dict[str, Rule] = {
    "NonMaxSuppression": _suppression_of_counted,
    "NonZero": _non_zero_of_counted,
}
