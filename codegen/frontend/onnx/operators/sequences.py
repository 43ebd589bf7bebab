"""Sequences of tensors. Their lengths and positions are known, so they exist only at build time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.node import Lowering, Node
from codegen.frontend.onnx.operators.moving import joined, sliced
from codegen.ir import DType, Tensor
from codegen.support import limits
from codegen.support.errors import BadLayer


def sequence_of(b: Builder, items: Sequence[Tensor]) -> Tensor:
    """A tensor that no layer writes, which stands for these."""
    limits.check_limit("tensors in a sequence", len(items), limits.OPERANDS)
    for item in items:
        b.share(item)
    result = b.tensor(Encoding(DType.VARIANT), ())
    b.sequences[result.id] = tuple(items)
    return result


def stacked(b: Builder, items: Sequence[Tensor], axis: int) -> Tensor:
    """As `numpy.stack`."""
    return joined(b, [b.reshaped(t, (*t.shape[:axis], 1, *t.shape[axis:])) for t in items], axis)


def _items(b: Builder, node: Node) -> list[Tensor]:
    return list(b.sequences[node[0].id])


def _position(node: Node, input_position: int, length: int, last: int) -> int:
    """Counted from the start. If the node gives none it is `last`, the latest that is allowed."""
    is_given = node.optional(input_position)
    position = int(node.constant(input_position, "position").item()) if is_given else last
    if not -length <= position <= last:
        raise BadLayer(f"its position {position} is outside its sequence of {length}")
    return position + length * (position < 0)


def _at(b: Builder, node: Node) -> Tensor:
    items = _items(b, node)
    return items[_position(node, 1, len(items), len(items) - 1)]


def _insert(b: Builder, node: Node) -> Tensor:
    items = _items(b, node)
    items.insert(_position(node, 2, len(items), len(items)), node[1])
    return sequence_of(b, items)


def _erase(b: Builder, node: Node) -> Tensor:
    items = _items(b, node)
    del items[_position(node, 1, len(items), len(items) - 1)]
    return sequence_of(b, items)


def _empty(b: Builder, node: Node) -> Tensor:
    # The tensors that are inserted have types of their own.
    node.ignore("dtype")
    return sequence_of(b, ())


def _split(b: Builder, node: Node) -> Tensor:
    source, axis = node[0], node.axis(0)
    size, keeps_axis = source.shape[axis], node.get("keepdims", 1) or node.optional(1)
    split = node.constant(1, "split") if node.optional(1) else np.array(1)
    if split.min() < (split.ndim == 0) or (split.ndim and split.sum() != size):
        raise BadLayer(f"its parts do not add up to its axis of {size}")
    starts = (split.cumsum() - split).tolist() if split.ndim else range(0, size, split.item())
    limits.check_limit("tensors in a sequence", len(starts), limits.OPERANDS)
    b.share(source)
    parts = [sliced(b, source, {axis: slice(*edges)}) for edges in pairwise((*starts, size))]
    without_axis = (*source.shape[:axis], *source.shape[axis + 1 :])
    return sequence_of(b, parts if keeps_axis else [b.reshaped(t, without_axis) for t in parts])


def _concatenate(b: Builder, node: Node) -> Tensor:
    items, adds_axis = _items(b, node), node.choice("new_axis", 0, 1)
    axis = node.axis(0, len(items[0].shape) + adds_axis)
    return stacked(b, items, axis) if adds_axis else joined(b, items, axis)


LOWERINGS: dict[str, Lowering] = {
    "ConcatFromSequence": _concatenate,
    "SequenceAt": _at,
    "SequenceConstruct": lambda b, node: sequence_of(b, node.present),
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda b, node: b.constant(np.array(len(_items(b, node)), np.int64)),
    "SplitToSequence": _split,
}
