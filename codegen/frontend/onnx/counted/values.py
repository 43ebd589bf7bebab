"""Arithmetic, reductions and sorting, of counted tensors."""

from collections.abc import Sequence

import numpy as np

from codegen.frontend.onnx.counted.rows import Rows, Rule, common, filled, integers, least
from codegen.frontend.onnx.lengths import uncountable
from codegen.frontend.onnx.operators import elementwise
from codegen.ir import DType, Tensor

_LOWEST, _HIGHEST = -np.inf, np.inf
# What padding must hold to have no effect on each reduction.
_NEUTRAL = {
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean"), 0.0),
    **dict.fromkeys(("ReduceSum", "ReduceSumSquare"), 0.0),
    **dict.fromkeys(("ArgMax", "ReduceLogSumExp", "ReduceMax"), _LOWEST),
    **dict.fromkeys(("ArgMin", "ReduceMin"), _HIGHEST),
    "ReduceProd": 1.0,
}


def _neutralised(rows: Rows, value: float) -> Tensor:
    """The first input, whose padding holds this value, or the nearest that its type has."""
    dtype = rows.node[0].dtype
    if dtype is not DType.FLOAT32 and np.isinf(value):
        value = (dtype.limits if dtype.is_integer else (0, 1))[value > 0]
    return filled(rows.b, rows.first, value)


def _each_value(rows: Rows) -> Sequence[Tensor]:
    node, first = rows.node, common(rows.counted)
    axis = first.axis - len(first.padded.shape)
    for own, tensor in zip(rows.counted, node.inputs, strict=True):
        if own and own.axis - len(own.padded.shape) != axis:
            raise uncountable("a second counted axis")
        if not own and tensor and len(tensor.shape) >= -axis and tensor.shape[axis] != 1:
            raise uncountable("an operand with a fixed count of rows")
    divisor = rows.counted[1] if node.kind in ("Div", "Mod") else None
    if divisor and divisor.padded.dtype.is_integer:
        # A 0 in the padding would make the run fail.
        return rows.results(axis, first.length, {1: filled(rows.b, divisor, 1)})
    return rows.results(axis, first.length)


def _of_first(rows: Rows) -> Sequence[Tensor]:
    """The node's other inputs are settings, and it works on each value alone."""
    if any(tensor.count > 1 for tensor in rows.node.present[1:]):
        raise uncountable()
    return rows.results(rows.first.axis, rows.first.length)


def _cast_like(rows: Rows) -> Sequence[Tensor]:
    own = rows.counted[0]
    return rows.results(own.axis, own.length) if own else rows.lowered()


def _reduction(rows: Rows) -> Sequence[Tensor]:
    b, node, own = rows.b, rows.node, rows.first
    every = [] if node.get("noop_with_empty_axes") else list(range(len(own.padded.shape)))
    axes = [node.axis(0)] if node.kind.startswith("Arg") else node.axes(1) or every
    if own.axis not in axes:
        dropped = 0 if node.get("keepdims", 1) else sum(axis < own.axis for axis in axes)
        return rows.results(own.axis - dropped, own.length)
    is_mean = node.kind == "ReduceMean"
    if node.get("select_last_index") or (is_mean and own.padded.dtype is not DType.FLOAT32):
        raise uncountable()
    (result,) = rows.lowered({0: _neutralised(rows, _NEUTRAL[node.kind])})
    if not is_mean:
        return [result]
    count = b.layer("MAXIMUM", b.cast(own.length.tensor, DType.FLOAT32), 1)
    return [b.layer("MUL", result, b.layer("DIV", own.padded.shape[own.axis], count))]


def _softmax(rows: Rows) -> Sequence[Tensor]:
    node, own = rows.node, rows.first
    axis = node.axis(-1 if node.opset >= 13 else 1)
    # Before opset 13, a row is all the axes from the given one on.
    if own.axis == axis or (own.axis > axis and node.opset < 13):
        return rows.results(own.axis, own.length, {0: _neutralised(rows, _LOWEST)})
    return rows.results(own.axis, own.length)


def _product(rows: Rows) -> Sequence[Tensor]:
    own = rows.first
    if own.axis == len(own.padded.shape) - 1 or len(rows.node[1].shape) != 2:
        raise uncountable()
    return rows.results(own.axis, own.length)


def _top_k(rows: Rows) -> Sequence[Tensor]:
    """Where there are fewer than k rows, it gives those that there are."""
    b, node, (own,) = rows.b, rows.node, rows.only(0)
    (most,), varying = rows.sizes(1)
    axis, length = node.axis(-1), varying.get(0)
    if own and own.axis != axis:
        if length:
            raise uncountable("a second counted axis")
        return rows.results(own.axis, own.length)
    changed = {}
    if own:
        length = least(b, own.length, length.tensor if length else integers(b, most))
        most = int(length.values.max())
        changed[0] = _neutralised(rows, _LOWEST if node.get("largest", 1) else _HIGHEST)
    return rows.results(axis, length, {**changed, 1: integers(b, [most])})


RULES: dict[str, Rule] = {
    **dict.fromkeys(elementwise.LOWERINGS, _each_value),
    **dict.fromkeys(("DequantizeLinear", "Dropout", "Identity", "QuantizeLinear"), _of_first),
    **dict.fromkeys(_NEUTRAL, _reduction),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    "CastLike": _cast_like,
    "MatMul": _product,
    "TopK": _top_k,
}
