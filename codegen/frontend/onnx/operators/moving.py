"""Operators that move values, and those that work on shapes."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.files import element_type
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.ir import Array, DType, Tensor, format_shape
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.selection import SliceAttributes
from codegen.ops.moving.views import AxisAttributes
from codegen.support import limits
from codegen.support.errors import BadLayer

Margins = Sequence[tuple[int, int]]


def sliced(b: Builder, source: Tensor, parts: dict[int, slice]) -> Tensor:
    """By axis, with Python's meaning."""
    spans = [range(size)[parts.get(axis, slice(None))] for axis, size in enumerate(source.shape)]
    starts, counts = [span.start for span in spans], list(map(len, spans))
    steps = [span.step if len(span) > 1 else 1 for span in spans]
    if 0 in counts:
        return b.constant(np.zeros(counts, source.dtype.numpy))
    if set(steps) <= {1}:
        is_whole = tuple(counts) == source.shape
        return source if is_whole else b.layer("SLICE", source, starts, counts)
    ends = [span[-1] + (1 if step > 0 else -1) for span, step in zip(spans, steps, strict=True)]
    own = SliceAttributes(to_end=tuple(axis for axis, end in enumerate(ends) if end < 0))
    return b.layer("STRIDED_SLICE", source, starts, ends, steps, own=own)


def joined(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.count] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len({part.dtype for part in parts}) > 1:
        raise BadLayer("its inputs are not of one type")
    twins, own = [b.twins[t.id] for t in parts if t.id in b.twins], AxisAttributes(axis=axis)
    if len(twins) == len(parts) and len(set(map(Encoding.of, twins))) == 1:
        return b.untwinned(b.layer("CONCATENATION", *twins, own=own), parts[0].dtype)
    return b.layer("CONCATENATION", *parts, own=own)


def taken(b: Builder, source: Tensor, indices: Array, axis: int) -> Tensor:
    """As `numpy.take`. Evenly spaced indices become a slice."""
    size, flat = source.shape[axis], indices.reshape(-1).astype(np.int64)
    if ((flat < -size) | (flat >= size)).any():
        raise BadLayer(f"it has an index outside its axis of {size}")
    flat, shape = flat % size, (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    steps = np.unique(np.diff(flat)) if flat.size > 1 else np.ones(1, int)
    if flat.size and steps.size == 1 and steps[0]:
        stop = flat[-1] + steps[0]
        part = slice(int(flat[0]), int(stop) if stop >= 0 else None, int(steps[0]))
        return b.reshaped(sliced(b, source, {axis: part}), shape)
    own = GatherAttributes(axis=axis)
    return b.reshaped(b.layer("GATHER", source, b.constant(flat.astype(np.int32)), own=own), shape)


def padded(b: Builder, source: Tensor, margins: Margins, value: Array | float = 0) -> Tensor:
    """A margin below 0 crops."""
    sizes = [size + sum(margin) for size, margin in zip(source.shape, margins, strict=True)]
    source, margins = _cropped(b, source, margins)
    if not source.count:
        return b.filled(sizes, np.array(value, source.dtype.numpy))
    if not np.any(margins):
        return source
    if np.any(value):
        return b.layer("PADV2", source, margins, np.reshape(value, ()))
    return b.layer("PAD", source, margins)


def _cropped(b: Builder, source: Tensor, margins: Margins) -> tuple[Tensor, Margins]:
    crops = {
        axis: slice(max(-before, 0), max(size + min(after, 0), 0))
        for axis, (size, (before, after)) in enumerate(zip(source.shape, margins, strict=True))
    }
    return sliced(b, source, crops), [(max(before, 0), max(after, 0)) for before, after in margins]


def _pad(b: Builder, node: Node) -> Tensor:
    source, amounts = node[0], node.numbers(1, "pads") or []
    mode, fill = node.choice("mode", "constant", "reflect", "edge", "wrap"), node.get("value", 0)
    axes = node.axes(3) or range(len(source.shape))
    given = dict(
        zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True)
    )
    margins: Margins = [given.get(axis, (0, 0)) for axis in range(len(source.shape))]
    if mode == "constant":
        value = node.constant(2, "value") if node.optional(2) else fill
        twin = b.twins.get(source.id)
        if twin and source.dtype.is_integer:
            zero = twin.zero_point + source.dtype.limits[0] - twin.dtype.limits[0]
            if np.all(value == zero):
                return b.untwinned(padded(b, twin, margins), source.dtype)
        return padded(b, source, margins, value)
    source, margins = _cropped(b, source, margins)
    pairs = list(zip(source.shape, margins, strict=True))
    if mode == "reflect" and all(max(margin) < size for size, margin in pairs):
        return b.layer("MIRROR_PAD", source, margins)
    for axis, (size, margin) in enumerate(pairs):
        limits.check_limit("padded values in a row", sum(margin), limits.WINDOW_EXTENT)
        source = taken(b, source, np.pad(np.arange(size), margin, mode), axis)
    return source


def _reshape(b: Builder, node: Node) -> Tensor:
    source, wanted = node[0], node.numbers(1, "shape") or []
    if not node.get("allowzero"):
        wanted = [size or source.shape[axis] for axis, size in enumerate(wanted)]
    return b.reshaped(source, wanted)


def _flatten(b: Builder, node: Node) -> Tensor:
    shape, axis = node[0].shape, node.get("axis", 1)
    if abs(axis) > len(shape):
        raise BadLayer(f"its axis {axis} is outside the {len(shape)} dimensions")
    return b.reshaped(node[0], (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(b: Builder, node: Node) -> Tensor:
    shape = node[0].shape
    axes = node.axes(1) or [axis for axis, size in enumerate(shape) if size == 1]
    return b.reshaped(node[0], [size for axis, size in enumerate(shape) if axis not in axes])


def _unsqueeze(b: Builder, node: Node) -> Tensor:
    shape = list(node[0].shape)
    for axis in sorted(node.axes(1, len(shape) + len(node.numbers(1, "axes") or ())) or ()):
        shape.insert(axis, 1)
    return b.reshaped(node[0], shape)


def _transpose(b: Builder, node: Node) -> Tensor:
    rank = len(node[0].shape)
    order = node.get("perm") or range(rank)[::-1]
    if sorted(order) != list(range(rank)):
        raise BadLayer(f"{order} is not an order of the axes of {format_shape(node[0].shape)}")
    return b.transposed(node[0], order)


def _slice(b: Builder, node: Node) -> Tensor:
    starts, ends = node.numbers(1, "starts") or [], node.numbers(2, "ends") or []
    axes, steps = node.axes(3) or range(len(starts)), node.numbers(4, "steps") or [1] * len(starts)
    parts = {
        # Going backwards from before the first value, ONNX still takes that one.
        axis: slice(max(start, -node[0].shape[axis]), end, step)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return sliced(b, node[0], parts)


def _split(b: Builder, node: Node) -> list[Tensor]:
    axis, count = node.axis(0), len(node.wanted)
    size = node[0].shape[axis]
    if node.get("num_outputs", count) != count:
        raise BadLayer(f"its num_outputs is {node.get('num_outputs')}, and it has {count} outputs")
    most = -(-size // count)
    sizes = node.numbers(1, "split") or [min(most, max(size - most * i, 0)) for i in range(count)]
    if (len(sizes), sum(sizes)) != (count, size) or min(sizes) < 0:
        raise BadLayer(f"its {count} parts do not add up to its axis of {size}")
    edges = pairwise(accumulate(sizes, initial=0))
    return [sliced(b, node[0], {axis: slice(*edge)}) for edge in edges]


def _expand(b: Builder, node: Node) -> Tensor:
    shape = np.broadcast_shapes(node[0].shape, tuple(node.numbers(1, "shape") or ()))
    if math.prod(shape) == node[0].count:
        return b.reshaped(node[0], shape)
    return b.layer("BROADCAST_TO", node[0], shape)


def _has_depth_last(node: Node) -> bool:
    """Whether the channels are ordered by place in the block first, and then by depth."""
    return bool(node.choice("mode", "DCR", "CRD") == "DCR")


def _depth_to_space(b: Builder, node: Node) -> Tensor:
    (batch, _, rows, columns), block = node[0].shape, node.get("blocksize")
    if _has_depth_last(node):
        depth, order = (block, block, -1), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (-1, block, block), (0, 1, 4, 2, 5, 3)
    moved = b.transposed(b.reshaped(node[0], (batch, *depth, rows, columns)), order)
    return b.reshaped(moved, (batch, -1, rows * block, columns * block))


def _space_to_depth(b: Builder, node: Node) -> Tensor:
    (batch, depth, height, width), block = node[0].shape, node.get("blocksize")
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if _has_depth_last(node) else (0, 1, 3, 5, 2, 4)
    moved = b.transposed(b.reshaped(node[0], (batch, depth, rows, block, columns, block)), order)
    return b.reshaped(moved, (batch, -1, rows, columns))


def _triangle(b: Builder, node: Node) -> Tensor:
    ones, diagonal = np.ones(node[0].shape[-2:], bool), (node.numbers(1, "k") or [0])[0]
    kept = (np.triu if node.get("upper", 1) else np.tril)(ones, diagonal)
    return chosen(b, b.constant(kept), node[0], b.constant(np.zeros((), node[0].dtype.numpy)))


def _dropout(b: Builder, node: Node) -> list[Tensor]:
    # Outside training, nothing is dropped.
    node.ignore("ratio", "seed")
    is_training = node.optional(2) and node.constant(2, "training mode").any()
    if is_training and (node.numbers(1, "rate") or [0.5]) != [0]:
        raise BadLayer("it is in training mode", "Call model.eval() before exporting.")
    masks = (b.filled(node[0].shape, np.array(True)) for wanted in node.wanted[1:] if wanted)
    return [node[0], *masks]


def _constant(b: Builder, node: Node) -> Tensor:
    (name,) = node.attributes
    value = node.get(name)
    if isinstance(value, Tensor):
        return value
    if not name.startswith(("value_float", "value_int")):
        raise unsupported(f"the attribute {name!a}")
    return b.constant(np.array(value, np.float32 if "float" in name else np.int64))


def _constant_of_shape(b: Builder, node: Node) -> Tensor:
    value = node.get("value")
    return b.filled(
        node.numbers(0, "shape") or (), value.value if value else np.zeros((), np.float32)
    )


def _range(b: Builder, node: Node) -> Tensor:
    if node[0].dtype is DType.FLOAT16:
        node.require_float32("stash_type")
    # The standard gives it no effect on other types.
    node.ignore("stash_type")
    start, limit, delta = (node.constant(i, "start, limit and delta").item() for i in range(3))
    count = max(math.ceil((limit - start) / delta), 0)
    first = b.filled([count], node[0].value)
    return b.constant((first.value + np.arange(count) * delta).astype(first.dtype.numpy))


def _eye(b: Builder, node: Node) -> Tensor:
    dtype = element_type(node.get("dtype")) if node.get("dtype") else node[0].dtype
    rows, columns = node[0].shape
    return b.constant(np.eye(rows, columns, node.get("k", 0), dtype.numpy))


def _shape(b: Builder, node: Node) -> Tensor:
    return b.constant(np.array(node[0].shape[node.get("start") : node.get("end")], np.int64))


# These read nothing of their input but its shape and type.
READ_SHAPES = ("EyeLike", "Shape", "Size")

LOWERINGS: dict[str, Lowering] = {
    "Concat": lambda b, node: joined(b, node.present, node.axis(0)),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": _expand,
    "EyeLike": _eye,
    "Flatten": _flatten,
    "Identity": lambda _, node: node[0],
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda b, node: b.constant(np.array(node[0].count, np.int64)),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda b, node: b.layer("TILE", node[0], node.numbers(1, "repeats") or []),
    "Transpose": _transpose,
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
