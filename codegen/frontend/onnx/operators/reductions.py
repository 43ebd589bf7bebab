"""Reductions, and the other operators that work along one axis."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.node import Lowering, Node
from codegen.frontend.onnx.operators.moving import sliced
from codegen.ir import DType, Tensor
from codegen.ops.linear.matrices import CumulativeAttributes
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.views import AxisAttributes, normalised_axis
from codegen.ops.reducing.reductions import ReductionAttributes
from codegen.ops.reducing.softmax import SoftmaxAttributes
from codegen.passes.layout.arrangement import inverse

_LOGICAL = {"REDUCE_MAX": "REDUCE_ANY", "REDUCE_MIN": "REDUCE_ALL"}
# The function before the reduction, the reduction, and the function after it.
_REDUCTIONS = {
    "ReduceL1": ("ABS", "SUM", ""),
    "ReduceL2": ("SQUARE", "SUM", "SQRT"),
    "ReduceLogSum": ("", "SUM", "LOG"),
    "ReduceMax": ("", "REDUCE_MAX", ""),
    "ReduceMean": ("", "MEAN", ""),
    "ReduceMin": ("", "REDUCE_MIN", ""),
    "ReduceProd": ("", "REDUCE_PROD", ""),
    "ReduceSum": ("", "SUM", ""),
    "ReduceSumSquare": ("SQUARE", "SUM", ""),
}


def _reduced(b: Builder, node: Node, kind: str, source: Tensor, keeps_rank: bool = False) -> Tensor:
    by_default = [] if node.get("noop_with_empty_axes") else range(len(source.shape))
    axes = node.axes(1) or by_default
    keeps_rank = bool(node.get("keepdims", 1)) or keeps_rank
    own = ReductionAttributes(keeps_rank=keeps_rank, keeps_nan=True)
    kind = _LOGICAL.get(kind, kind) if source.dtype is DType.BOOL else kind
    return b.layer(kind, source, axes, own=own) if axes else source


def _reduction(before: str, kind: str, after: str, b: Builder, node: Node) -> Tensor:
    result = _reduced(b, node, kind, b.layer(before, node[0]) if before else node[0])
    return b.layer(after, result) if after else result


def _log_sum_exp(b: Builder, node: Node) -> Tensor:
    largest = float(np.finfo(np.float32).max)
    peak = _reduced(b, node, "REDUCE_MAX", node[0], keeps_rank=True)
    # An infinite peak would leave no number when it is taken away.
    peak = b.layer("MINIMUM", b.layer("MAXIMUM", peak, -largest), largest)
    sums = _reduced(b, node, "SUM", b.layer("EXP", b.layer("SUB", node[0], peak)))
    return b.layer("ADD", b.layer("LOG", sums), b.reshaped(peak, sums.shape))


def _position(kind: str, b: Builder, node: Node) -> Tensor:
    source, axis, is_last = node[0], node.axis(0), node.get("select_last_index")
    if (twin := b.twins.get(source.id)) and twin.dtype is DType.INT8:
        source = twin
    source = sliced(b, source, {axis: slice(None, None, -1 if is_last else 1)})
    result = b.layer(kind, source, [axis], encoding=DType.INT64)
    if is_last:
        result = b.layer("SUB", source.shape[axis] - 1, result)
    kept = (*result.shape[:axis], 1, *result.shape[axis:])
    return b.reshaped(result, kept) if node.get("keepdims", 1) else result


def _to_last(axis: int, rank: int) -> list[int]:
    return [*(other for other in range(rank) if other != axis), axis]


def _by_rows(function: Callable[[Builder, Tensor], Tensor], b: Builder, node: Node) -> Tensor:
    """Before opset 13, a row is all the axes from the given one on."""
    source, axis = node[0], node.axis(-1 if node.opset >= 13 else 1)
    if node.opset < 13:
        rows = b.reshaped(source, (*source.shape[:axis], math.prod(source.shape[axis:])))
        return b.reshaped(function(b, rows), source.shape)
    order = _to_last(axis, len(source.shape))
    return b.transposed(function(b, b.transposed(source, order)), inverse(order))


def _softmax(b: Builder, rows: Tensor) -> Tensor:
    return b.layer("SOFTMAX", rows, own=SoftmaxAttributes(beta=1.0))


def _hardmax(b: Builder, rows: Tensor) -> Tensor:
    best = b.layer("ARG_MAX", rows, [-1], encoding=DType.INT32)
    on, off = (b.constant(np.array(value, rows.dtype.numpy)) for value in (1, 0))
    own = AxisAttributes(axis=-1)
    return b.layer("ONE_HOT", best, rows.shape[-1], on, off, own=own, encoding=rows.dtype)


def _cumulative_sum(b: Builder, node: Node) -> Tensor:
    axis = normalised_axis(node.constant(1, "axis").item(), len(node[0].shape))
    own = CumulativeAttributes(
        exclusive=bool(node.get("exclusive")), reverse=bool(node.get("reverse"))
    )
    return b.layer("CUMSUM", node[0], [axis], own=own)


def _top_k(b: Builder, node: Node) -> list[Tensor]:
    order, is_largest = _to_last(node.axis(-1), len(node[0].shape)), node.get("largest", 1)
    # Where any order is allowed, the sorted one is too.
    node.ignore("sorted")
    count = [node.get("k")] if "k" in node.attributes else node.numbers(1, "K") or []
    rows = b.transposed(node[0], order)
    # One less than the negative reverses the order of integers, and cannot overflow.
    mirror = 0 if rows.dtype is DType.FLOAT32 else sum(rows.dtype.limits)
    ranked = rows if is_largest else b.layer("SUB", mirror, rows)
    indices = b.layer("TOPK_V2", ranked, count, encoding=DType.INT64, part=1)
    own = GatherAttributes(axis=-1, shared_axes=len(order) - 1)
    return [
        b.transposed(t, inverse(order))
        for t in (b.layer("GATHER", rows, indices, own=own), indices)
    ]


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_reduction, *steps) for name, steps in _REDUCTIONS.items()},
    "ArgMax": partial(_position, "ARG_MAX"),
    "ArgMin": partial(_position, "ARG_MIN"),
    "CumSum": _cumulative_sum,
    "Hardmax": partial(_by_rows, _hardmax),
    "LogSoftmax": partial(_by_rows, lambda b, rows: b.layer("LOG_SOFTMAX", rows)),
    "ReduceLogSumExp": _log_sum_exp,
    "Softmax": partial(_by_rows, _softmax),
    "TopK": _top_k,
}
