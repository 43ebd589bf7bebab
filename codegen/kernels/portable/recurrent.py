"""Recurrent layers, SVDF, and the copies that update a variable."""

from dataclasses import replace

import numpy as np

from codegen.ir import DType, Op
from codegen.kernels.arguments import from_scales
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.weighted.linear import SPEED
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Scratch, Speed
from codegen.ops.arithmetic import curves
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.base import ANY
from codegen.ops.moving.views import SHIFT_IN
from codegen.ops.sequential import sequences
from codegen.ops.sequential.recurrent import BIASES, LSTM, RECURRENT, SVDF, WEIGHTS


def with_gates(speed: Speed) -> Speed:
    """An LSTM's output takes eight sums and five curves."""
    return replace(speed, per_output=8 * speed.per_output + 500)


def lower_lstm(op: Op) -> Lowering:
    parts = {"weights": WEIGHTS, "recurrent": RECURRENT, "bias": BIASES}
    stacks = {name: LSTM.stacked(op, positions) for name, positions in parts.items()}
    tables = [Constant(name, stack, model_bytes=stack.nbytes) for name, stack in stacks.items()]
    batches, steps, depth, units = LSTM.sizes(op)
    parameters: dict[str, object] = {
        "sizes": (batches, steps, depth, units),
        "limits": LSTM.cell_limits(op),
    }
    if op.output.is_quantised:
        tables += (
            Constant("scales", np.array(LSTM.gate_multipliers(op), np.int32)),
            Constant("table", curves.logistic_table().astype(np.uint16)),
        )
        shift, limits = LSTM.cell_shift(op), LSTM.cell_limits(op)
        parameters.update(
            products=LSTM.product_multipliers(op),
            to_thirds=(
                from_scales(op, "cell_gain", 3 << max(shift, 0)),
                from_scales(op, "cell_bits", max(-shift, 0)),
            ),
            limits=limits
            and (from_scales(op, "cell_low", limits[0]), from_scales(op, "cell_high", limits[1])),
        )
    return whole_lowering(op, "portable/lstm.c.j2", {"in": op.input(0)}, parameters, *tables)


def lower_recurrence(op: Op) -> Lowering:
    operands = dict(zip(sequences.OPERANDS, op.present_inputs, strict=False))
    tables = [
        Constant(f"{name}_scales", sequences.RECURRENT_LAYER.row_scales(op, position).copy())
        for position, name in ((1, "weights"), (2, "recurrent"))
        if op.input(position).is_quantised
    ]
    recalled = Scratch("recalled", DType.FLOAT32, op.output.shape[-1])
    scratch = () if sequences.RecurrenceAttributes.of(op).resets_sum else (recalled,)
    return whole_lowering(op, "portable/recurrence.c.j2", operands, {}, *tables, scratch=scratch)


def lower_svdf(op: Op) -> Lowering:
    operands = dict(zip(("in", "weights", "times", "bias"), op.present_inputs, strict=False))
    multipliers = SVDF.multipliers(op) if op.output.is_quantised else None
    parameters = {"multipliers": multipliers, "clamp": output_clamp(op)}
    return whole_lowering(op, "portable/svdf.c.j2", operands, parameters)


def _lower_assignment(op: Op) -> Lowering:
    return whole_lowering(op, "portable/assign.c.j2", {"in": op.input(0)}, {})


def _lower_shift(op: Op) -> Lowering:
    operands = {"window": op.input(0), "in": op.input(1)}
    return whole_lowering(
        op, "portable/shift_in.c.j2", operands, {}, in_place=frozenset(["window"])
    )


KERNELS = taking_arguments(
    (
        Kernel("shift_in", (SHIFT_IN,), (ANY,), _lower_shift, speed=Speed(per_output=1)),
        Kernel(
            "assign", ("ASSIGN_VARIABLE",), (ANY,), _lower_assignment, speed=Speed(per_output=1)
        ),
        *by_type("recurrence", sequences.RECURRENCE, lower_recurrence, speed=with_gates(SPEED)),
        *by_type("svdf", "SVDF", lower_svdf, speed=SPEED),
        *by_type("lstm", "UNIDIRECTIONAL_SEQUENCE_LSTM", lower_lstm, speed=with_gates(SPEED)),
    )
)
