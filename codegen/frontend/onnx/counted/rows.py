"""What the rules for counted tensors are written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.counted.sizes import varying_of
from codegen.frontend.onnx.lengths import Counted, Varying, uncountable
from codegen.frontend.onnx.node import Lowering, Node, known
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import sliced
from codegen.ir import Array, DType, Tensor
from codegen.support import limits


class Rows:
    """A node, with padded tensors in the place of its counted inputs."""

    def __init__(self, b: Builder, node: Node, lower: Lowering) -> None:
        self.b, self._lower = b, lower
        self.counted = [b.counted.get(tensor.id) if tensor else None for tensor in node.inputs]
        pairs = zip(self.counted, node.inputs, strict=True)
        self.node = replace(node, inputs=[own.padded if own else t for own, t in pairs])

    def only(self, *positions: int) -> list[Counted | None]:
        """These inputs, where they are counted. No other may be."""
        if any(own for at, own in enumerate(self.counted) if at not in positions):
            raise uncountable()
        return [self.counted[at] for at in positions]

    @property
    def first(self) -> Counted:
        """The first input, which must be the one that is counted."""
        if (own := self.only(0)[0]) is None:
            raise uncountable()
        return own

    def lowered(self, changed: Mapping[int, Tensor] | None = None) -> Sequence[Tensor]:
        """By the ordinary lowering, with other inputs at these positions."""
        inputs = [(changed or {}).get(at, tensor) for at, tensor in enumerate(self.node.inputs)]
        found = self._lower(self.b, replace(self.node, inputs=inputs))
        return [found] if isinstance(found, Tensor) else found

    def results(
        self, axis: int, length: Varying | None, changed: Mapping[int, Tensor] | None = None
    ) -> list[Tensor]:
        """The same, each with this length along that axis."""
        return [stand_in(self.b, result, axis, length) for result in self.lowered(changed)]

    def sizes(self, position: int) -> tuple[list[int], dict[int, Varying]]:
        """An input that lists sizes: the most that each can be, and those that vary, by place."""
        b, given = self.b, self.node[position]
        if given.id not in b.varying:
            return known(given, "size").value.reshape(-1).tolist(), {}
        flat = b.reshaped(b.cast(given, DType.INT64), (given.count,))
        each = [b.reshaped(sliced(b, flat, {0: slice(i, i + 1)}), ()) for i in range(given.count)]
        sizes = [varying_of(b, size) for size in each]
        most = [int(size.values.max()) for size in sizes]
        return most, {place: size for place, size in enumerate(sizes) if not size.is_fixed}


Rule = Callable[[Rows], Sequence[Tensor]]


def integers(b: Builder, values: int | Sequence[int]) -> Tensor:
    return b.constant(np.array(values, np.int64))


def stand_in(b: Builder, padded: Tensor, axis: int, length: Varying | None) -> Tensor:
    """What the walk holds for a counted tensor. One whose length never varies is ordinary."""
    if length is None or not padded.count:
        return padded
    axis %= len(padded.shape)
    if length.values.min() < 0 or length.values.max() != padded.shape[axis]:
        raise uncountable("a size that can be negative, or too large,")
    if length.is_fixed:
        return padded
    b.share(padded)
    result = b.tensor(Encoding.of(padded), padded.shape)
    b.counted[result.id] = Counted(padded, axis, length)
    return result


def new_length(b: Builder, count: Tensor, most: int) -> Varying:
    """A count that follows from no earlier one."""
    limits.check_limit("rows that can be chosen", most, limits.COUNTED_ROWS)
    b.varying[count.id] = Varying(count, count.id, np.arange(most + 1))
    return b.varying[count.id]


def least(b: Builder, length: Varying, bound: Tensor) -> Varying:
    return varying_of(b, b.layer("MINIMUM", length.tensor, bound))


def filled(b: Builder, own: Counted, value: Array | float) -> Tensor:
    """With this value in the padding."""
    source, later = own.padded, len(own.padded.shape) - 1 - own.axis
    places = np.arange(source.shape[own.axis], dtype=np.int32).reshape(-1, *[1] * later)
    count = b.cast(own.length.tensor, DType.INT32)
    is_real = b.layer("LESS", b.constant(places), count, encoding=DType.BOOL)
    return chosen(b, is_real, source, b.constant(np.array(value, source.dtype.numpy).reshape(())))


def common(rows: Sequence[Counted | None]) -> Counted:
    """One of the counted tensors, which must all have one length."""
    first, *others = filter(None, rows)
    if not all(first.length.equals(other.length) for other in others):
        raise uncountable("a second count")
    return first
