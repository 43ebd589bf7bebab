"""Gathers and scatters. Constant indices become a slice, or one table of places."""

from dataclasses import replace

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import joined, sliced, taken
from codegen.ir import Array, DType, Tensor
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.scattering import ScatterAttributes
from codegen.ops.moving.views import AxisAttributes, numbers
from codegen.passes.layout.arrangement import inverse
from codegen.support.errors import BadLayer


def _from_start(b: Builder, indices: Tensor, sizes: Array | int) -> Tensor:
    """An index below 0 counts from the end."""
    is_negative = b.layer("LESS", indices, 0, encoding=DType.BOOL)
    return chosen(b, is_negative, b.layer("ADD", indices, sizes), indices)


def _gather(b: Builder, node: Node) -> Tensor:
    source, axis = node[0], node.axis(0)
    if node[1].is_constant:
        return taken(b, source, node[1].value, axis)
    indices = _from_start(b, node[1], source.shape[axis])
    return b.layer("GATHER", source, indices, own=GatherAttributes(axis=axis))


def _places(source: Tensor) -> Array:
    return np.arange(source.count).reshape(source.shape)


def _picked(b: Builder, source: Tensor, places: Array) -> Tensor:
    return taken(b, b.reshaped(source, (source.count,)), places, 0)


def _along_axis(indices: Array, axis: int) -> tuple[Array, ...]:
    index: Array = np.indices(indices.shape)
    index[axis] = indices
    return tuple(index)


def _gather_elements(b: Builder, node: Node) -> Tensor:
    source, indices, axis = node[0], node[1], node.axis(0)
    if indices.is_constant:
        return _picked(b, source, _places(source)[_along_axis(indices.value, axis)])
    others = {own: slice(size) for own, size in enumerate(indices.shape) if own != axis}
    # With the axis last, the others are ones that the data and the indices share.
    order = (*others, axis)
    values = b.transposed(sliced(b, source, others), order)
    indices = b.transposed(_from_start(b, indices, source.shape[axis]), order)
    own = GatherAttributes(axis=len(others), shared_axes=len(others))
    return b.transposed(b.layer("GATHER", values, indices, own=own), inverse(order))


def _gather_nd(b: Builder, node: Node) -> Tensor:
    source, shared = node[0], node.get("batch_dims", 0)
    if not shared:
        indices = _from_start(b, node[1], np.array(source.shape[: node[1].shape[-1]]))
        return b.layer("GATHER_ND", source, indices)
    given = np.moveaxis(node.constant(1, "indices"), -1, 0)
    return _picked(b, source, _places(source)[*np.indices(given.shape[1:])[:shared], *given])


def _scatter(b: Builder, node: Node) -> Tensor:
    data, indices, updates = node[0], node[1], node[2]
    axis = None if node.kind == "ScatterND" else node.axis(0)
    reduction = node.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    if not updates.count:
        return data
    if reduction == "mean":
        return _scattered_means(b, node)
    # A table of places copies all the data, where a SCATTER can update state in place.
    if indices.is_constant and reduction == "none" and not b.has_state:
        return _scattered_by_table(b, data, indices.value, updates, axis)
    twins = [b.twins[t.id] for t in (data, updates) if t.id in b.twins]
    if reduction == "none" and len(twins) == 2 and len(set(map(Encoding.of, twins))) == 1:
        data, updates = twins
    # PyTorch brings the indexed axes to the front, and takes them back afterwards. Writing into
    # the untransposed data lets those two transposes cancel, and the write happen in place.
    order = tuple(range(len(data.shape)))
    if (maker := b.ops.get(data.id)) and maker.kind == "TRANSPOSE":
        data, order = maker.input(0), tuple(numbers(maker, 1))
    own = ScatterAttributes(order=order, element_axis=axis, reduction=reduction)
    result = b.transposed(b.layer("SCATTER", data, indices, updates, own=own), order)
    return result if updates is node[2] else b.untwinned(result, node[0].dtype)


def _scattered_means(b: Builder, node: Node) -> Tensor:
    """Each value's mean with the updates that land on it."""
    if node[0].dtype is not DType.FLOAT32:
        raise unsupported("a mean of integers")
    adding = replace(node, attributes={**node.attributes, "reduction": "add"})
    data, updates = (b.filled(node[at].shape, np.ones((), np.float32)) for at in (0, 2))
    counts = _scatter(b, replace(adding, inputs=[data, node[1], updates]))
    return b.layer("DIV", _scatter(b, adding), counts)


def _scattered_by_table(
    b: Builder, data: Tensor, indices: Array, updates: Tensor, axis: int | None
) -> Tensor:
    index = tuple(np.moveaxis(indices, -1, 0)) if axis is None else _along_axis(indices, axis)
    places = _places(data)
    places[index] = _places(updates) + data.count
    return _picked(b, joined(b, [b.reshaped(t, (t.count,)) for t in (data, updates)], 0), places)


def _compress(b: Builder, node: Node) -> Tensor:
    kept = np.flatnonzero(node.constant(1, "condition"))
    return (
        _picked(b, node[0], kept)
        if node.get("axis") is None
        else taken(b, node[0], kept, node.axis(0))
    )


def _reverse_sequence(b: Builder, node: Node) -> Tensor:
    places = _places(node[0])
    batch_axis = node.choice("batch_axis", 1, 0)
    if node.choice("time_axis", 0, 1) == batch_axis:
        raise BadLayer("its time_axis is also its batch_axis")
    by_batch = places.swapaxes(0, batch_axis)
    for row, length in zip(by_batch, node.constant(1, "lengths"), strict=True):
        row[:length] = row[:length][::-1].copy()
    return _picked(b, node[0], places)


def _one_hot(b: Builder, node: Node) -> Tensor:
    depth, values = int(node.constant(1, "depth").item()), node.constant(2, "values")
    indices = _from_start(b, b.cast(node[0], DType.INT64), depth)
    off, on = map(b.constant, values)
    own = AxisAttributes(axis=node.get("axis", -1))
    return b.layer(
        "ONE_HOT",
        indices,
        b.constant(np.array(depth, np.int32)),
        on,
        off,
        own=own,
        encoding=on.dtype,
    )


LOWERINGS: dict[str, Lowering] = {
    "Compress": _compress,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter),
}
