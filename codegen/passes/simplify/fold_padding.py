"""Lets a convolution or an STFT pad its own input, in place of a PAD before it.

Both fill with the zero point, so no result changes. An STFT can also mirror its signal, in place of
a MIRROR_PAD. Padding that nothing else reads is left dead.
Between the two may lie a TRANSPOSE, or the view that makes one dimension into an image.
"""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import Graph, Op, Tensor
from codegen.ir.geometry import Axis
from codegen.ops import operator_of
from codegen.ops.linear.sliding import Sliding, SlidingAttributes
from codegen.ops.moving.joining import PAD
from codegen.ops.moving.remapping import MirrorAttributes
from codegen.ops.moving.selection import TRANSPOSE
from codegen.ops.moving.views import margins_of, numbers
from codegen.ops.signal.spectra import SHORT_TIME, StftAttributes
from codegen.passes.context import Context

Margin = tuple[int, int]

_MOST_MOVES = 3


class _Padded(NamedTuple):
    """A PAD's result, after some moves. Each has the margins of its output."""

    pad: Op
    margins: list[Margin]
    moves: tuple[tuple[Op, list[Margin]], ...] = ()


def fold_padding(graph: Graph, context: Context) -> Graph:
    padded: dict[int, _Padded] = {}
    ops: list[Op] = []
    for op in graph.ops:
        operator, folded = operator_of(op), []
        source = padded.get(op.present_inputs[0].id) if op.present_inputs else None
        if operator is PAD and PAD.value(op) == op.output.zero_point:
            padded[op.output.id] = _Padded(op, PAD.margins(op))
        elif op.attributes == MirrorAttributes(repeats_edge=False):
            padded[op.output.id] = _Padded(op, list(margins_of(op, 1, len(op.output.shape))))
        elif source and isinstance(operator, Sliding) and operator.pads_with_zero:
            folded = list(_into_convolution(op, operator, source, context))
        elif source and operator is SHORT_TIME:
            folded = list(_into_transform(op, source, context))
        elif source and len(source.moves) < _MOST_MOVES and (margins := _moved(op, source.margins)):
            padded[op.output.id] = _Padded(source.pad, margins, (*source.moves, (op, margins)))
        ops += folded or [op]
    return replace(graph, ops=tuple(ops))


def _moved(op: Op, margins: list[Margin]) -> list[Margin]:
    """Empty unless the layer only reorders axes, or adds and drops those of 1."""
    operator, source = operator_of(op), op.input(0)
    if source.quantization != op.output.quantization:
        return []
    if operator is TRANSPOSE:
        return [margins[axis] for axis in numbers(op, 1)]
    long = [pair for pair in zip(source.shape, margins, strict=True) if pair[0] > 1]
    if not operator.is_view or [n for n, _ in long] != [n for n in op.output.shape if n > 1]:
        return []
    return [long.pop(0)[1] if size > 1 else (0, 0) for size in op.output.shape]


def _into_convolution(op: Op, operator: Sliding, padded: _Padded, context: Context) -> Iterator[Op]:
    pad, (batch, rows, columns, channels), _ = padded
    window = operator.window(op)
    down, across = _margin(window.rows, *rows), _margin(window.columns, *columns)
    if operator_of(pad) is not PAD or any((*batch, *channels)) or down is None or across is None:
        return
    source = yield from _unpadded(padded, context)
    own = replace(SlidingAttributes.of(op), margins=(down, across))
    yield replace(op, inputs=(source, *op.inputs[1:]), attributes=own, absorbed=(pad, *op.absorbed))


def _into_transform(op: Op, padded: _Padded, context: Context) -> Iterator[Op]:
    pad, (batch, samples, parts), _ = padded
    margin = _margin(SHORT_TIME.window(op).rows, *samples)
    if any((*batch, *parts)) or margin is None or not SHORT_TIME.fft(op).is_real:
        return
    source = yield from _unpadded(padded, context)
    own = replace(StftAttributes.of(op), margin=margin, mirrors=operator_of(pad) is not PAD)
    yield replace(op, inputs=(source, *op.inputs[1:]), attributes=own, absorbed=(pad, *op.absorbed))


def _unpadded(padded: _Padded, context: Context) -> Generator[Op, None, Tensor]:
    """Makes the moves again on the values from before the padding, and returns their result."""
    (pad, _, moves), numbering, labeller = padded, context.numbering, context.labeller
    source = replace(pad.input(0), quantization=pad.output.quantization)
    for move, margins in moves:
        shape = tuple(n - sum(m) for n, m in zip(move.output.shape, margins, strict=True))
        kind, inputs = (
            ("TRANSPOSE", [move.input(1)]) if move.kind == "TRANSPOSE" else ("RESHAPE", [])
        )
        layer = numbering.layer(
            kind, [source, *inputs], numbering.tensor(replace(source, shape=shape))
        )
        yield labeller.labelled(replace(layer, absorbed=(move,)), move.label)
        source = layer.output
    return source


def _margin(axis: Axis, before: int, after: int) -> Margin | None:
    """None if some window would lie wholly in padding, which kernels do not expect."""
    size, before = axis.size - before - after, before + axis.before
    after = max((axis.outputs - 1) * axis.stride + axis.reach - before - size, 0)
    return (before, after) if max(before, after) < axis.reach else None
