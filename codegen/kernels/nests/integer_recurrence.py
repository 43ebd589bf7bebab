"""The nest of INTEGER_RECURRENCE: products of int16 vectors on a tile, and then the gates in C."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.arguments import from_scales
from codegen.kernels.nests.matrix import Matrix
from codegen.kernels.nests.microkernel import Geometry, Microkernel, Packing
from codegen.kernels.nests.recurrent import on_tiles, over_steps
from codegen.kernels.portable.whole import part_places, whole_lowering
from codegen.kernels.protocol import (
    TAKES_ARGUMENTS,
    Constant,
    Form,
    Kernel,
    Lowering,
    Scratch,
    Speed,
)
from codegen.ops.arithmetic.curves import logistic_table
from codegen.ops.sequential.integer_recurrence import (
    FIRST,
    FIRST_CELL,
    INTEGER_LAYER,
    INTEGER_RECURRENCE,
    RECURRENT,
    WEIGHTS,
    Result,
)
from codegen.ops.sequential.sequences import Cell, RecurrenceAttributes
from codegen.target import Core

# Cycles of the C for each gate of each unit, with and without a long multiply.
_GATE_CYCLES = {True: 75, False: 190}
# Cycles to widen one input.
_WIDENING_CYCLES = 7


def integer_recurrence(micro: Microkernel, pack: Callable[[Matrix], Packing]) -> Iterator[Kernel]:
    """The microkernel is a `GemmTile` that takes one int16 vector, and gives int32 sums.

    With zero weights, each matrix is padded to whole blocks of the geometry's `channels`, and each
    of its rows to whole `lanes`. The microkernel's speed is that of the tile alone.
    """

    def lower(op: Op) -> Lowering:
        return on_tiles(_lowered(op, micro.geometry), _matrices(op, micro), pack, DType.INT32)

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        yield Form(_with_gates(op, speed, micro.core), lower)

    for types in INTEGER_LAYER.signatures:
        yield micro.kernel(
            "recurrence", [INTEGER_RECURRENCE], types, lower, forms=forms, arguments=TAKES_ARGUMENTS
        )


def _with_gates(op: Op, tile: Speed, core: Core) -> Speed:
    """The work is all counted for the call, since the output's size depends on its parts."""
    (time_steps, batch, depth), rows = op.input(0).shape, op.input(WEIGHTS).shape[0]
    gates = _GATE_CYCLES[core.long_multiply] * rows + _WIDENING_CYCLES * depth
    each = 2 * (tile.per_call + tile.per_output * rows) + gates * core.table.c_factor
    return replace(tile, per_output=0, per_call=each * time_steps * batch)


def _rounded_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _matrices(op: Op, micro: Microkernel) -> dict[str, Matrix]:
    def matrix(weights: Array) -> Matrix:
        rows, length = weights.shape
        margins = (0, -rows % micro.geometry.channels), (0, -length % micro.geometry.lanes)
        filters = np.pad(weights.astype(np.int64), margins)
        own = over_steps(filters, np.zeros(len(filters), np.int32), 1, weights.nbytes)
        return own._replace(is_general=not op.specialises)

    parts = {"direct": op.input(WEIGHTS).value, "fed_back": op.input(RECURRENT).value}
    if not RecurrenceAttributes.of(op).resets_sum:
        parts["fed_back"], parts["reset"] = np.split(parts["fed_back"], [-op.input(FIRST).shape[1]])
    return {name: matrix(weights) for name, weights in parts.items()}


def _lowered(op: Op, geometry: Geometry) -> Lowering:
    """All but the products."""
    own, layer = RecurrenceAttributes.of(op), INTEGER_LAYER
    depth, units = op.input(0).shape[2], op.input(FIRST).shape[1]
    direct, fed_back = (layer.product(op, position) for position in (WEIGHTS, RECURRENT))
    biases, reset_biases = layer.biases(op)
    rows = np.column_stack([direct.multipliers, fed_back.multipliers, biases])
    by_unit = np.hstack(np.split(rows, own.cell.gates))
    if reset_biases.size:
        by_unit = np.column_stack([by_unit, reset_biases])
    tables = [Constant("terms", by_unit.astype(np.int32))]
    numbers = {
        "direct_gain": direct.gain,
        "fed_back_gain": fed_back.gain,
        "coarseness": layer.coarseness(op),
    }
    if layer.rectifies(op):
        numbers["relu_multiplier"] = layer.relu_multiplier(op)
    else:
        tables.append(Constant("table", logistic_table().astype(np.uint16)))

    lengths = {"widened": depth, "hidden": units} | ({} if own.resets_sum else {"recalled": units})
    vectors = {name: (n, _rounded_up(n, geometry.lanes)) for name, n in lengths.items()}
    scratch = [Scratch(name, DType.INT16, padded) for name, (_, padded) in vectors.items()]
    operands = {"in": op.input(0), "first": op.input(FIRST)}
    if own.cell is Cell.LSTM:
        operands["first_cell"], numbers["cell_gain"] = op.input(FIRST_CELL), layer.cell_gain(op)
        scratch.append(Scratch("cell", DType.INT32, units))

    parts = {Result(part.part).name.lower(): part for part in op.joined or (op,)}
    parameters = {
        **{name: from_scales(op, name, value) for name, value in numbers.items()},
        "parts": part_places(op),
        "multipliers": {name: layer.output_multiplier(part) for name, part in parts.items()},
        "zeros": {n: from_scales(op, f"{n}_zero", p.output.zero_point) for n, p in parts.items()},
        "types": {name: part.output.dtype for name, part in parts.items()},
        "vectors": vectors,
        "terms_per_unit": by_unit.shape[1],
        "sum_limit": layer.sum_limit(op),
    }
    template = "nests/integer_recurrence.c.j2"
    return whole_lowering(op, template, operands, parameters, *tables, scratch=tuple(scratch))
