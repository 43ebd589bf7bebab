"""Follows single values through the layers that only move them.

Such a layer's reference works as well on an array that numbers the values as on the values.
"""

from collections.abc import Mapping

import numpy as np

from codegen.ir import Array, Op, Tensor
from codegen.ops import operator_of
from codegen.ops.arithmetic.scales import has_output_scale
from codegen.ops.moving.indexing import Gathering
from codegen.ops.moving.joining import Concatenation
from codegen.ops.moving.scattering import Scatter, ScatterAttributes
from codegen.ops.moving.selection import Selection
from codegen.ops.moving.views import View


def moved_inputs(op: Op) -> tuple[Tensor, ...]:
    """The inputs whose values make up the output, if the compiler knows where each one goes."""
    operator, inputs = operator_of(op), op.present_inputs
    if isinstance(operator, View | Selection):
        return (op.input(operator.source),)
    if isinstance(operator, Concatenation):
        return inputs if all(has_output_scale(op, part) for part in inputs) else ()
    if isinstance(operator, Gathering):
        source, indices = op.input(operator.source), op.input(1 - operator.source)
        is_known = indices.is_constant and not operator.fails(op, [indices.value] * 2)
        return (source,) if is_known and source.dtype is op.output.dtype else ()
    if isinstance(operator, Scatter) and ScatterAttributes.of(op).reduction == "none":
        data, indices, updates = inputs
        is_known = indices.is_constant and not operator.fails(op, [indices.value] * 3)
        return (data, updates) if is_known else ()
    return ()


def origins_of_output(op: Op, origins: Mapping[int, Array]) -> Array:
    """The number of each value of the output. `origins` has those of each moved input, by id."""
    moved = {tensor.id for tensor in moved_inputs(op)}
    inputs = [origins[t.id] if t.id in moved else t.value for t in op.present_inputs]
    return np.reshape(operator_of(op).reference(op, inputs), op.output.shape)


def numbered(tensor: Tensor, first: int = 0) -> Array:
    return np.arange(first, first + tensor.count).reshape(tensor.shape)
