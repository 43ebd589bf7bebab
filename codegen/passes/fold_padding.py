"""Lets a convolution pad its own input, in place of a PAD before it.

Both fill with the zero point, so no result changes. A PAD that nothing else reads is left dead.
"""

from dataclasses import replace

from codegen.ir import Graph, Op
from codegen.ir.geometry import Axis
from codegen.ops import operator_of
from codegen.ops.joining import PAD
from codegen.ops.sliding import Sliding, SlidingAttributes


def fold_padding(graph: Graph) -> Graph:
    pads = {op.output.id: op for op in graph.ops if operator_of(op) is PAD}
    return replace(graph, ops=tuple(_folded(op, pads) for op in graph.ops))


def _folded(op: Op, pads: dict[int, Op]) -> Op:
    operator = operator_of(op)
    pad = pads.get(op.present_inputs[0].id) if op.present_inputs else None
    if pad is None or not isinstance(operator, Sliding) or not operator.pads_with_zero:
        return op
    batch, rows, columns, channels = PAD.margins(pad)
    if any((*batch, *channels)) or PAD.value(pad) != pad.output.zero_point:
        return op
    window = operator.window(op)
    down, across = _margin(window.rows, *rows), _margin(window.columns, *columns)
    if down is None or across is None:
        return op
    source = replace(pad.input(0), quantization=pad.output.quantization)
    own = replace(SlidingAttributes.of(op), margins=(down, across))
    return replace(
        op, inputs=(source, *op.inputs[1:]), attributes=own, absorbed=(pad, *op.absorbed)
    )


def _margin(axis: Axis, before: int, after: int) -> tuple[int, int] | None:
    """None if some window would lie wholly in padding, which kernels do not expect."""
    size, before = axis.size - before - after, before + axis.before
    after = max((axis.outputs - 1) * axis.stride + axis.reach - before - size, 0)
    return (before, after) if max(before, after) < axis.reach else None
