"""Gathers whose data or indices are counted."""

from collections.abc import Sequence

import numpy as np

from codegen.frontend.onnx.counted.rows import Rows, Rule, common, filled, integers
from codegen.frontend.onnx.lengths import Counted, uncountable
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.ir import Array, DType, Tensor


def _safe_indices(rows: Rows, into_counted: Array | bool) -> Tensor:
    """Padding becomes 0, so that it cannot fail. `into_counted` marks the indices that go into the
    data's counted axis: these count from its real end, and fail if they point at its padding."""
    b, (data, own), indices = rows.b, rows.only(0, 1), rows.node[1]
    if data and np.any(into_counted):
        count, given = data.length.tensor, b.cast(indices, DType.INT64)
        is_negative = b.layer("LESS", given, 0, encoding=DType.BOOL)
        at = chosen(b, is_negative, b.layer("ADD", given, count), given)
        tests = (
            b.layer(*test, encoding=DType.BOOL)
            for test in (("GREATER_EQUAL", at, 0), ("LESS", at, count))
        )
        beyond = integers(b, data.padded.shape[data.axis])
        indices = chosen(b, b.layer("LOGICAL_AND", *tests), at, beyond)
        if not np.all(into_counted):
            indices = chosen(b, b.constant(np.asarray(into_counted)), indices, given)
    return filled(b, own._replace(padded=indices), 0) if own else indices


def _gathered(rows: Rows, indexed: range, index_axes: int, into: Array | bool) -> Sequence[Tensor]:
    """The result has `index_axes` axes of the indices in the place of the data's `indexed` ones."""
    data, indices = rows.only(0, 1)
    changed = {1: _safe_indices(rows, into)}
    if data and data.axis not in indexed:
        if indices:
            raise uncountable("a second counted axis")
        shift = index_axes - len(indexed) if data.axis > indexed.start else 0
        return rows.results(data.axis + shift, data.length, changed)
    if indices and indices.axis >= index_axes:
        raise uncountable()
    return (
        rows.results(indexed.start + indices.axis, indices.length, changed)
        if indices
        else rows.lowered(changed)
    )


def _is_along(data: Counted | None, axis: int) -> bool:
    return data is not None and data.axis == axis


def _gather(rows: Rows) -> Sequence[Tensor]:
    axis, rank = rows.node.axis(0), len(rows.node[1].shape)
    return _gathered(rows, range(axis, axis + 1), rank, _is_along(rows.counted[0], axis))


def _gather_nd(rows: Rows) -> Sequence[Tensor]:
    if rows.node.get("batch_dims"):
        raise uncountable("batch_dims")
    *picks, depth = rows.node[1].shape
    into = np.array([_is_along(rows.counted[0], axis) for axis in range(depth)])
    return _gathered(rows, range(depth), len(picks), into)


def _gather_elements(rows: Rows) -> Sequence[Tensor]:
    (data, indices), axis = rows.only(0, 1), rows.node.axis(0)
    if data and data.axis != axis:
        if not _is_along(indices, data.axis):
            raise uncountable()
        common([data, indices])
    changed = {1: _safe_indices(rows, _is_along(data, axis))}
    return rows.results(indices.axis, indices.length, changed) if indices else rows.lowered(changed)


RULES: dict[str, Rule] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
}
