"""Splits the layers that do several things, so that later stages see one output to a layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from codegen.ir import Graph, Op, Tensor
from codegen.ops import OPERATORS, dynamic_range
from codegen.ops.selection import PART, PARTS


class Numbering:
    """Numbers the layers and tensors that lite2c adds, after all of a graph's own."""

    def __init__(self, graph: Graph) -> None:
        self.index = count(max((op.index for op in graph.all_ops), default=-1) + 1).__next__
        self._ids = count(max(graph.tensors, default=-1) + 1)

    def tensor(self, like: Tensor) -> Tensor:
        return replace(like, id=next(self._ids))

    def layer(self, kind: str, inputs: Sequence[Tensor], output: Tensor, **options: object) -> Op:
        return Op(self.index(), kind, tuple(inputs), (output,), options)


def expanded(op: Op, numbering: Numbering) -> Iterator[Op]:
    """Of a layer with parts, the first keeps the number."""
    operator = OPERATORS.get(op.kind)
    if operator and operator.has_parts and op.outputs:
        for part, output in enumerate(op.outputs):
            options = {**op.options, PART: part, PARTS: len(op.outputs)}
            index = numbering.index() if part else op.index
            yield replace(op, index=index, outputs=(output,), options=options)
    elif options := dynamic_range.input_rounding(op):
        inputs, position = list(op.inputs), dynamic_range.rounded_input(op)
        source = op.input(position)
        inputs[position] = rounded = numbering.tensor(replace(source, name="", data=None))
        yield numbering.layer(dynamic_range.ROUND_TO_INT8, [source], rounded, **options)
        yield replace(op, inputs=tuple(inputs))
    else:
        yield op
