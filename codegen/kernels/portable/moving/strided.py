"""Kernels that only move data: strided copies, concatenation and padding."""

import math
from collections.abc import Iterable
from itertools import accumulate

from codegen.ir import Op
from codegen.ir.geometry import Axis
from codegen.ir.row_layouts import Padded, Rowwise, Strided
from codegen.kernels.arguments import from_scales, has_arguments
from codegen.kernels.portable.family import taking_arguments
from codegen.kernels.portable.whole import split_operands
from codegen.kernels.protocol import Constant, Kernel, Lowering, Speed
from codegen.ops.base import ANY
from codegen.ops.moving import selection
from codegen.ops.moving.joining import JOINS, PAD
from codegen.support import limits

_SPEED = Speed(per_output=2)
# Of a sliced transposition. The plan checker follows each one.
_MOST_STRIPS = 2**19


def _merged(loops: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for count, stride in loops:
        if merged and merged[-1][1] == count * stride:
            merged[-1] = (merged[-1][0] * count, stride)
        else:
            merged.append((count, stride))
    return merged


def _lower_selection(op: Op) -> Lowering:
    operator = selection.OPERATORS[op.kind]
    source, (origin, loops) = op.input(operator.source), operator.walk(op)
    # Slices go forwards through the input, so a reversed outer axis is not cut.
    is_cut = bool(loops) and loops[0][1] > 0
    if is_cut:
        strips = math.prod(count for count, stride in loops[1:] if stride > loops[0][1])
        is_cut = strips * min(loops[0][0], limits.SLICES) <= _MOST_STRIPS
    (rows, step), *inner = loops if is_cut else ((1, source.count), *loops)
    inner = _merged(inner)
    # After a transposition, a row of the output is a strip through each of several planes.
    planes = [(count, stride) for count, stride in inner if stride > step]
    reaches = [(count - 1) * stride for count, stride in inner if stride <= step]
    behind = -sum(reach for reach in reaches if reach < 0)
    layout = Strided(
        rows,
        op.output.count // rows,
        origin - behind,
        step,
        extent=1 + sum(map(abs, reaches)),
        planes=math.prod(count for count, _ in planes),
        plane_stride=min((stride for _, stride in planes), default=source.count),
    )
    parameters = {"layout": layout, "inner": inner, "behind": behind}
    return Lowering("portable/strided_copy.c.j2", layout, {"in": source}, parameters)


def _lower_concatenation(op: Op) -> Lowering:
    operator = JOINS[op.kind]
    rows = operator.rows(op)
    parts = {f"in_{position}": tensor for position, tensor in enumerate(op.present_inputs)}
    widths = {name: tensor.count // rows for name, tensor in parts.items()}
    inputs, constants = split_operands(parts, widths)
    tables = {n: table for n, t in parts.items() if (table := operator.table(op, t)) is not None}
    constants += tuple(Constant(f"{name}_table", table) for name, table in tables.items())
    layout = Rowwise(rows, op.output.count // rows, tuple((widths[n], False) for n in inputs))
    starts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
    parameters = {"widths": widths, "starts": starts, "rescaled": set(tables)}
    return Lowering("portable/concatenate.c.j2", layout, inputs, parameters, constants)


def _lower_pad(op: Op) -> Lowering:
    source = op.input(0)
    axes = [
        Axis(size, before=before, after=after)
        for size, (before, after) in zip(source.shape, PAD.margins(op), strict=True)
    ]
    rows, *rest = [axis for axis in axes if axis.outputs > 1] or [Axis(1)]
    inner: list[Axis] = []
    for axis in rest:
        if inner and axis.outputs == axis.size:
            last, size = inner.pop(), axis.size
            axis = Axis(last.size * size, before=last.before * size, after=last.after * size)
        inner.append(axis)
    layout = Padded(rows.outputs, op.output.count // rows.outputs, rows, source.count // rows.size)
    value, dtype = PAD.value(op), op.output.dtype
    filler, stored = from_scales(op, "filler", value[()], dtype), set(value.tobytes())
    # memset can do the filling if all the value's bytes are the same.
    if has_arguments(op):
        byte = filler if dtype.size == 1 else None
    else:
        byte = stored.pop() if len(stored) == 1 else None
    parameters = {
        "layout": layout,
        "inner": inner,
        "strides": [math.prod(axis.outputs for axis in inner[i:]) for i in range(len(inner) + 1)],
        "value": filler,
        "byte": byte,
    }
    return Lowering("portable/pad.c.j2", layout, {"in": source}, parameters)


KERNELS = taking_arguments(
    (
        Kernel("strided_copy", tuple(selection.OPERATORS), (ANY,), _lower_selection, speed=_SPEED),
        Kernel("concatenate", tuple(JOINS), (ANY,), _lower_concatenation, speed=_SPEED),
        Kernel("pad", ("PAD", "PADV2"), (ANY,), _lower_pad, speed=_SPEED),
    )
)
