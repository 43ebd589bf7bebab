"""Kernels for the layers that pick rows, and keep them from one run to the next."""

from collections.abc import Iterator

from codegen.ir import Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.portable.family import taking_arguments
from codegen.kernels.portable.pooling import pool_parameters
from codegen.kernels.portable.whole import split_operands, whole_lowering
from codegen.kernels.protocol import Form, Kernel, Lowering, Speed
from codegen.ops.base import ANY
from codegen.ops.moving.rows import RING, RUNNING_TOTAL, TAKE_ROWS, PickAttributes, TotalAttributes
from codegen.ops.reducing import reductions
from codegen.target.copying import copy_cycles


def _lower_take(op: Op) -> Lowering:
    own = PickAttributes.of(op)
    parts = {f"in_{position}": tensor for position, tensor in enumerate(op.present_inputs)}
    widths = {name: tensor.count // own.planes for name, tensor in parts.items()}
    inputs, constants = split_operands(parts, widths)
    reads = tuple((widths[name], False) for name in inputs)
    layout = Rowwise(own.planes, op.output.count // own.planes, reads)
    parameters = {"widths": list(widths.values())}
    return Lowering("portable/rows/take.c.j2", layout, inputs, parameters, constants)


def _lower_ring(op: Op) -> Lowering:
    return whole_lowering(op, "portable/rows/ring.c.j2", {"in": op.input(0)}, {})


def _copying_forms(op: Op) -> Iterator[Form]:
    own, is_ring = PickAttributes.of(op), op.kind == RING
    copies = own.planes * (sum(pick.times for pick in own.picks) + is_ring)
    cycles = copy_cycles(copies, op.output.nbytes + is_ring * op.input(0).nbytes)
    speed = Speed(per_output=cycles / op.output.count)
    yield Form(speed, _lower_ring if is_ring else _lower_take)


def _lower_total(op: Op) -> Lowering:
    whole = TotalAttributes.of(op).whole
    parameters: dict[str, object] = {"count": whole.input(0).count // op.output.count}
    if whole.kind in reductions.OPERATORS:
        parameters["multiplier"] = reductions.OPERATORS[whole.kind].multiplier(whole)
    else:
        parameters |= pool_parameters(whole)
    operands = {"in": op.input(0), "leaving": op.input(1)}
    return whole_lowering(op, "portable/rows/total.c.j2", operands, parameters)


KERNELS = taking_arguments(
    (
        Kernel("take_rows", (TAKE_ROWS,), (ANY,), _lower_take, forms=_copying_forms),
        Kernel("ring", (RING,), (ANY,), _lower_ring, forms=_copying_forms),
        Kernel("running_total", (RUNNING_TOTAL,), (ANY,), _lower_total, speed=Speed(per_input=6)),
    )
)
