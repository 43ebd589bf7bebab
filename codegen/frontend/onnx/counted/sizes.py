"""Works out the shape arithmetic that follows from a count, for every value of that count."""

from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.lengths import Varying, uncountable
from codegen.ir import Array, DType, Op, Tensor
from codegen.ops import evaluate
from codegen.passes.layout.reorder_axes import is_elementwise
from codegen.support import limits

# A larger tensor is no shape, and is not followed.
_MOST_VALUES = 2 * limits.RANK
_MOVES = ("CONCATENATION", "RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE")


def _followed(b: Builder, op: Op) -> Varying | None:
    """None unless the layer's output is small, and is made from constants and one count."""
    if op.plugin or op.kind in ("IF", "WHILE") or op.output.count > _MOST_VALUES:
        return None
    known = [b.varying.get(t.id) for t in op.present_inputs if not t.is_constant]
    if not (known and (first := known[0])):
        return None
    if not all(own and own.source == first.source for own in known):
        return None
    inputs = [
        np.broadcast_to(t.value, (len(first.values), *t.shape))
        if t.is_constant
        else b.varying[t.id].values
        for t in op.present_inputs
    ]
    return Varying(op.output, first.source, _for_each_count(op, inputs))


def _for_each_count(op: Op, inputs: list[Array]) -> Array:
    """The inputs and the result have a first axis for the count, which may reach a million."""
    counts, shape = len(inputs[0]), op.output.shape
    if is_elementwise(op):
        aligned = [
            x.reshape(counts, *[1] * (len(shape) + 1 - x.ndim), *x.shape[1:]) for x in inputs
        ]
        stacked = tuple(
            replace(t, shape=x.shape) for t, x in zip(op.present_inputs, aligned, strict=True)
        )
        output = replace(op.output, shape=(counts, *shape))
        return evaluate(replace(op, inputs=stacked, outputs=(output,)), aligned)
    if op.kind in _MOVES and op.output.dtype is DType.INT64:
        # Run once on the values' own numbers, it shows where each goes.
        data = len(inputs) if op.kind == "CONCATENATION" else 1
        sources, settings = op.present_inputs[:data], op.present_inputs[data:]
        starts = accumulate((t.count for t in sources), initial=0)
        numbers = [
            np.arange(t.count).reshape(t.shape) + at for t, at in zip(sources, starts, strict=False)
        ]
        places = evaluate(op, [*numbers, *(t.value for t in settings)])
        return np.hstack([x.reshape(counts, -1) for x in inputs[:data]])[:, places]
    flat = np.hstack(
        [
            x.reshape(counts, -1)
            for x, t in zip(inputs, op.present_inputs, strict=True)
            if not t.is_constant
        ]
    )
    _, firsts, places = np.unique(flat, axis=0, return_index=True, return_inverse=True)
    distinct = [evaluate(op, [np.asarray(x[count]) for x in inputs]) for count in firsts]
    return np.array(distinct)[places.reshape(-1)]


def _follow(b: Builder, tensor: Tensor) -> Varying | None:
    """Follows the layers that have been made since the last call, and looks this tensor up."""
    fresh = list(takewhile(lambda key: key > b.last_followed, reversed(b.ops)))
    for key in reversed(fresh):
        if key not in b.varying and (found := _followed(b, b.ops[key])):
            b.varying[key] = found
    b.last_followed = max(fresh, default=b.last_followed)
    return b.varying.get(tensor.id)


def varying_of(b: Builder, tensor: Tensor) -> Varying:
    if (found := _follow(b, tensor)) is None:
        raise uncountable("a size that follows from two counts")
    return found


def settled(b: Builder, tensor: Tensor) -> Tensor:
    """A constant, if the tensor comes from a count and yet is the same for all, as a width is."""
    found = _follow(b, tensor)
    return b.constant(found.values[0]) if found and found.is_fixed else tensor
