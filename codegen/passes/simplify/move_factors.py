"""Moves a constant factor from the larger operand of a float matrix product to the smaller.

PyTorch exports attention with a factor on both the queries and the keys. For one token, the keys
are the whole cache, and scaling them would make a second copy of it.
"""

from dataclasses import replace

from codegen.ir import DType, Graph, Op, Tensor
from codegen.ops.arithmetic.activation import Activation, activation
from codegen.passes.context import Context


def move_factors(graph: Graph, context: Context) -> Graph:
    """The layers that this leaves unused are still there."""
    numbering, readers = context.numbering, graph.readers
    makers, results = {op.output.id: op for op in graph.ops}, {t.id for t in graph.results}

    def rewritten(op: Op) -> tuple[Op, ...]:
        if op.kind != "BATCH_MATMUL" or any(
            t.dtype is not DType.FLOAT32 for t in op.present_inputs
        ):
            return (op,)
        small, large = sorted(op.present_inputs, key=lambda tensor: tensor.count)
        scaling = makers.get(large.id)
        is_private = len(readers[large.id]) == 1 and large.id not in results
        if small.is_constant or small.count == large.count or not (scaling and is_private):
            return (op,)
        if not (operands := _value_and_factor(scaling, small)):
            return (op,)
        scaled = numbering.tensor(small)
        moved = replace(
            scaling, index=numbering.index(), inputs=(small, operands[1]), outputs=(scaled,)
        )
        product = op.reading({small.id: scaled, large.id: operands[0]})
        return context.labeller.labelled(moved, f"{scaling.label}_moved"), product

    return replace(graph, ops=tuple(new for op in graph.ops for new in rewritten(op)))


def _value_and_factor(op: Op, other: Tensor) -> tuple[Tensor, Tensor] | None:
    """If the layer only multiplies a tensor by one number, and could do the same to `other`."""
    if op.kind != "MUL" or activation(op) is not Activation.NONE:
        return None
    value, factor = sorted(op.present_inputs, key=lambda tensor: tensor.is_constant)
    is_number = factor.is_constant and factor.count == 1 and len(factor.shape) <= len(other.shape)
    return (value, factor) if is_number and value.shape == op.output.shape else None
