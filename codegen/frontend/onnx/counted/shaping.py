"""Nodes that reshape, cut or join counted tensors, or that take a size which varies."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.counted.rows import (
    Rows,
    Rule,
    common,
    filled,
    integers,
    least,
    new_length,
    stand_in,
)
from codegen.frontend.onnx.counted.sizes import settled, varying_of
from codegen.frontend.onnx.lengths import Counted, Varying, uncountable
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import joined
from codegen.ir import DType, Tensor
from codegen.ops.moving.indexing import GatherAttributes

# The position of the input that may hold a size which varies.
SIZE_INPUTS = {
    **dict.fromkeys(("Expand", "Pad", "Range", "Reshape", "TopK"), 1),
    "ConstantOfShape": 0,
    "Slice": 2,
}


def _one(varying: dict[int, Varying]) -> tuple[int, Varying]:
    if len(varying) != 1:
        raise uncountable("a second counted axis")
    return next(iter(varying.items()))


def _shape(rows: Rows) -> Sequence[Tensor]:
    b, own = rows.b, rows.first
    sizes = [integers(b, [size]) for size in own.padded.shape]
    sizes[own.axis] = b.reshaped(own.length.tensor, (1,))
    return [settled(b, joined(b, sizes[rows.node.get("start") : rows.node.get("end")], 0))]


def _times(b: Builder, length: Varying, factor: int, divisor: int = 1) -> Varying:
    shared = math.gcd(factor, divisor)
    result = length.tensor if factor == shared else b.layer("MUL", length.tensor, factor // shared)
    if divisor > shared:
        narrow = b.layer("FLOOR_DIV", b.cast(result, DType.INT32), divisor // shared)
        result = b.cast(narrow, DType.INT64)
    return varying_of(b, result)


def _size(rows: Rows) -> Sequence[Tensor]:
    padded, axis, length = rows.first
    return [_times(rows.b, length, padded.count // padded.shape[axis]).tensor]


def _regrouped(b: Builder, own: Counted, result: Tensor, axis: int) -> list[Tensor]:
    """The same values in another shape. Padding stays at the end only if no axis crosses it."""
    before, after = own.padded.shape, result.shape
    if math.prod(before[: own.axis]) != math.prod(after[:axis]):
        raise uncountable("merging a counted axis with an earlier one")
    inner = math.prod(before[own.axis + 1 :]), math.prod(after[axis + 1 :])
    return [stand_in(b, result, axis, _times(b, own.length, *inner))]


def _reshape(rows: Rows) -> Sequence[Tensor]:
    own, (sizes, varying) = rows.first, rows.sizes(1)
    if varying:
        axis, _ = _one(varying)
    elif sizes[own.axis : own.axis + 1] == [0] and not rows.node.get("allowzero"):
        axis = own.axis
    elif -1 in sizes:
        axis = sizes.index(-1)
    else:
        raise uncountable("a fixed shape")
    (result,) = rows.lowered({1: integers(rows.b, sizes)})
    (result,) = _regrouped(rows.b, own, result, axis)
    if varying and not varying[axis].equals(rows.b.counted[result.id].length):
        raise uncountable("a second count")
    return [result]


def _flatten(rows: Rows) -> Sequence[Tensor]:
    own, (result,) = rows.first, rows.lowered()
    leading = own.padded.shape[: rows.node.get("axis", 1)]
    return _regrouped(rows.b, own, result, int(own.axis >= len(leading)))


def _squeeze(rows: Rows) -> Sequence[Tensor]:
    """With no axes given, the counted one stays, even in a run that has one row."""
    (padded, counted, length), b = rows.first, rows.b
    ones = [axis for axis, size in enumerate(padded.shape) if size == 1 and axis != counted]
    if counted in (axes := rows.node.axes(1) or ones):
        raise uncountable()
    result = b.reshaped(padded, [n for axis, n in enumerate(padded.shape) if axis not in axes])
    return [stand_in(b, result, counted - sum(axis < counted for axis in axes), length)]


def _unsqueeze(rows: Rows) -> Sequence[Tensor]:
    own, (result,) = rows.first, rows.lowered()
    added = rows.node.axes(1, len(result.shape)) or ()
    kept = [axis for axis in range(len(result.shape)) if axis not in added]
    return [stand_in(rows.b, result, kept[own.axis], own.length)]


def _transpose(rows: Rows) -> Sequence[Tensor]:
    own = rows.first
    order = rows.node.get("perm") or range(len(own.padded.shape))[::-1]
    return rows.results(order.index(own.axis), own.length)


def _split(rows: Rows) -> Sequence[Tensor]:
    if rows.node.axis(0) == rows.first.axis:
        raise uncountable()
    return rows.results(rows.first.axis, rows.first.length)


def _slice(rows: Rows) -> Sequence[Tensor]:
    b, node, (own,) = rows.b, rows.node, rows.only(0)
    starts = node.numbers(1, "starts") or []
    axes = node.axes(3) or list(range(len(starts)))
    ends, varying = rows.sizes(2) if node.optional(2) else (node.get("ends"), {})
    axis = own.axis if own else axes[_one(varying)[0]]
    if any(axes[place] != axis for place in varying):
        raise uncountable("a second counted axis")
    if own and axis not in axes:
        return rows.results(axis, own.length)
    place, room = axes.index(axis), node[0].shape[axis]
    lowest_end = varying[place].values.min() if varying else ends[place]
    if (
        min(starts[place], lowest_end) < 0
        or (node.numbers(4, "steps") or [1] * len(axes))[place] != 1
    ):
        raise uncountable("a slice that has a step, or counts from the end,")
    end = varying[place].tensor if varying else integers(b, min(ends[place], room))
    length = least(b, own.length, end) if own else least(b, varying[place], integers(b, room))
    ends[place] = int(length.values.max())
    if starts[place]:
        rest = b.layer("MAXIMUM", b.layer("SUB", length.tensor, starts[place]), 0)
        length = varying_of(b, rest)
    return rows.results(axis, length, {2: integers(b, ends)})


def _concat(rows: Rows) -> Sequence[Tensor]:
    b, axis = rows.b, rows.node.axis(0)
    counted_axis, *others = {own.axis for own in rows.counted if own}
    if others:
        raise uncountable("a second counted axis")
    if counted_axis == axis:
        pairs = zip(rows.counted, rows.node.present, strict=True)
        parts = [stand_in(b, *own) if own else tensor for own, tensor in pairs if tensor.count]
        return [reduce(lambda head, tail: _appended(b, head, tail, axis), parts)]
    if not all(rows.counted):
        raise uncountable("an operand with a fixed count of rows")
    return rows.results(counted_axis, common(rows.counted).length)


def _appended(b: Builder, head: Tensor, tail: Tensor, axis: int) -> Tensor:
    """The tail's rows start where the head's real ones end."""
    first, second = (b.counted.get(tensor.id) for tensor in (head, tail))
    both = joined(b, [first.padded if first else head, second.padded if second else tail], axis)
    if not (first or second):
        return both
    start, extra = (
        own.length.tensor if own else integers(b, tensor.shape[axis])
        for own, tensor in ((first, head), (second, tail))
    )
    total, room = b.layer("ADD", start, extra), both.shape[axis]
    is_related = not (first and second) or first.length.source == second.length.source
    length = varying_of(b, total) if is_related else new_length(b, total, room)
    if first:
        places, start = np.arange(length.values.max(), dtype=np.int32), b.cast(start, DType.INT32)
        in_head = b.layer("LESS", b.constant(places), start, encoding=DType.BOOL)
        moved = b.layer("MINIMUM", b.layer("SUB", places + head.shape[axis], start), room - 1)
        picks = chosen(b, in_head, b.constant(places), moved)
        both = b.layer("GATHER", both, picks, own=GatherAttributes(axis=axis))
    return stand_in(b, both, axis, length)


def _pad(rows: Rows) -> Sequence[Tensor]:
    """Exporters pad detections to a fixed count, by an amount that varies."""
    b, node, own = rows.b, rows.node, rows.first
    amounts, varying = rows.sizes(1)
    axes = node.axes(3) or list(range(len(own.padded.shape)))
    after = axes.index(own.axis) + len(axes) if own.axis in axes else None
    if set(varying) - {after} or node.get("mode", "constant") != "constant":
        raise uncountable()
    if after is None:
        return rows.results(own.axis, own.length)
    before, room = amounts[after - len(axes)], own.padded.shape[own.axis]
    added = varying[after].tensor if varying else integers(b, amounts[after])
    end = varying_of(b, b.layer("ADD", own.length.tensor, added))
    amounts[after] = int(end.values.max()) - room
    value = node.constant(2, "value") if node.optional(2) else 0
    length = varying_of(b, b.layer("ADD", end.tensor, before)) if before else end
    return rows.results(own.axis, length, {0: filled(b, own, value), 1: integers(b, amounts)})


def _expand(rows: Rows) -> Sequence[Tensor]:
    (own,), (sizes, varying) = rows.only(0), rows.sizes(1)
    shape, lengths = rows.node[0].shape, {at - len(sizes): size for at, size in varying.items()}
    if own and not lengths.setdefault(own.axis - len(shape), own.length).equals(own.length):
        raise uncountable("a second count")
    axis, length = _one(lengths)
    fixed = [sizes] * (not varying) + [list(shape)] * (not own)
    if any(len(other) >= -axis and other[axis] != 1 for other in fixed):
        raise uncountable("an operand with a fixed count of rows")
    return rows.results(axis, length, {1: integers(rows.b, sizes)})


def _constant_of_shape(rows: Rows) -> Sequence[Tensor]:
    rows.only()
    sizes, varying = rows.sizes(0)
    return rows.results(*_one(varying), {0: integers(rows.b, sizes)})


def _range(rows: Rows) -> Sequence[Tensor]:
    b, node = rows.b, rows.node
    settings = [node.constant(at, "start and delta").item() for at in (0, 2)]
    if settings != [0, 1] or not node[1].dtype.is_integer:
        raise uncountable("a Range that does not count from 0 in whole ones")
    (most,), varying = rows.sizes(1)
    return rows.results(*_one(varying), {1: b.cast(integers(b, most), node[1].dtype)})


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _size,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
