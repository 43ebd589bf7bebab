"""The nests of recurrent layers: two matrix products, and then the gates."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Axis, Window
from codegen.kernels.nests.matrix import Matrix
from codegen.kernels.nests.microkernel import Microkernel, Packing
from codegen.kernels.nests.windows import constants_of
from codegen.kernels.portable.recurrent import lower_lstm, lower_recurrence
from codegen.kernels.protocol import (
    TAKES_ARGUMENTS,
    Constant,
    Form,
    Kernel,
    Lowering,
    Rule,
    Scratch,
    Speed,
)
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.sequential.recurrent import BIASES, LSTM, RECURRENT, WEIGHTS
from codegen.ops.sequential.sequences import RECURRENCE, USUAL_CURVES, Cell, RecurrenceAttributes

_GATES = 4
# Each gate has one sum from the input, and one from the last output.
SUMS_PER_UNIT = 2 * _GATES
# The rows of RECURRENCE's gates, in the order of the fused LSTM's.
_AS_FUSED = [0, 2, 3, 1]
# The plain loops' constants that the tiles have in their own form.
_PACKED = ("weights", "recurrent", "bias", "recurrent_bias", "scales")


def _sums_fit(op: Op) -> bool:
    largest_bias = np.abs(LSTM.stacked(op, BIASES).astype(np.int64)).max()
    return bool(largest_bias + 2**17 * max(LSTM.sizes(op)[2:]) < 2**31)


# For tiles in C, where a sum must not wrap.
SUMS_FIT = Rule("sums that stay clear of 32-bit overflow", _sums_fit)


# Places among `GateScales.multipliers`, after the gates' own eight: those for what the cell keeps,
# for what it takes in, and for the output.
KEEPING, TAKING, SHOWING = 8, 9, 10
# Offsets in bytes of the last three of `GateScales.words`.
CELL_SHIFT_AT, CELL_LIMIT_AT, ZERO_AT = 88, 92, 96


class GateScales(NamedTuple):
    """What an integer LSTM's gates need of its scales."""

    # Four from the input, four from the last output, and then the cell's three.
    multipliers: tuple[Multiplier, ...]
    cell_shift: int
    cell_limit: int
    zero: int

    @classmethod
    def of(cls, op: Op) -> "GateScales":
        multipliers = (*LSTM.gate_multipliers(op), *LSTM.product_multipliers(op))
        _, limit = LSTM.cell_limits(op) or (0, 0)
        return cls(multipliers, LSTM.cell_shift(op), int(limit), op.output.zero_point)

    @classmethod
    def typical(cls) -> "GateScales":
        """For the specimen that a routine is priced on."""
        return cls((Multiplier(0x5A827999, -3),) * (SHOWING + 1), 1, 0, 1)

    def words(self) -> Array:
        """Each multiplier's mantissa and shift, and then the other fields.

        A shift is a byte for the left, and then one for the right.
        """

        def both_ways(shift: int) -> int:
            return shift if shift >= 0 else -shift << 8

        # Shifting every bit out serves a tile that cannot multiply by 0.
        pairs = [(m.mantissa, both_ways(m.shift) if m.mantissa else 32) for m in self.multipliers]
        rest = [both_ways(self.cell_shift), self.cell_limit, self.zero]
        return np.append(pairs, rest).astype(np.int32)


def _in_turn(gates: Array, lanes: int) -> Array:
    """From [gate, unit, input], rows of the four gates of `lanes` units, and then of the next."""
    whole, depth = np.pad(gates, ((0, 0), (0, -gates.shape[1] % lanes), (0, 0))), gates.shape[2]
    return whole.reshape(_GATES, -1, lanes, depth).swapaxes(0, 1).reshape(-1, depth)


def over_steps(filters: Array, bias: Array, steps: int, model_bytes: int) -> Matrix:
    """A matrix for the vectors of this many time steps at once, whose sums stay whole."""
    window = Window(1, Axis(steps), Axis(1), filters.shape[1], len(filters))
    return Matrix(window, filters, bias, Epilogue((AddBias(),)), model_bytes)


def _matrix(op: Op, positions: range, steps: int, lanes: int, shortest: int) -> Matrix:
    is_direct = positions == WEIGHTS
    weights, biases = LSTM.stacked(op, positions), LSTM.stacked(op, BIASES)
    filters = np.pad(_in_turn(weights, lanes), ((0, 0), (0, max(shortest - weights.shape[2], 0))))
    bias = (
        _in_turn(biases[..., None], lanes)[:, 0]
        if is_direct
        else np.zeros(len(filters), biases.dtype)
    )
    if op.output.is_quantised:
        filters, source = filters.astype(np.int64), op.input(0) if is_direct else op.output
        # The reference's sums wrap too.
        bias = (bias - source.zero_point * filters.sum(axis=1)).astype(np.int32)
    size = weights.nbytes + biases.nbytes * is_direct
    return over_steps(filters, bias, steps, size)._replace(is_general=not op.specialises)


def on_tiles(
    plain: Lowering, matrices: Mapping[str, Matrix], pack: Callable[[Matrix], Packing], total: DType
) -> Lowering:
    """Each matrix's sums go to scratch of its name. `fed_back` is the one that is read most."""
    packings = {name: pack(matrix) for name, matrix in matrices.items()}
    constants = [
        replace(own, name=f"{name}_{own.name}".removeprefix("fed_back_"), along=None, stride=0)
        for name, packing in packings.items()
        for own in constants_of(packing)
    ]
    windows = {name: matrix.window for name, matrix in matrices.items()}
    scratch = [Scratch(n, total, p.pixels * windows[n].out_channels) for n, p in packings.items()]
    return replace(
        plain,
        parameters={**plain.parameters, "packings": packings, "windows": windows},
        constants=(*constants, *(c for c in plain.constants if c.name not in _PACKED)),
        scratch=(*scratch, *plain.scratch),
    )


def lstm(
    micro: Microkernel, pack: Callable[[Matrix], Packing], gates: str = "", shortest: int = 1
) -> Iterator[Kernel]:
    """The microkernel is a `GemmTile` that gives int32 or float sums. It takes the inputs of as
    many time steps as it has pixels, so that their weights are read once.

    Vectors of fewer than `shortest` values are padded to that length. `gates` is the path of
    `FloatGates` or `IntegerGates`. Without it, plain C computes the gates.
    """

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        _, _, depth, units = LSTM.sizes(op)
        # The last output's weights are read again at every step.
        size = _GATES * units * (units + depth / speed.tile) * op.input(WEIGHTS[0]).dtype.size
        yield Form(replace(speed, tile=1, weight_bytes=round(size)), lower)

    def lower(op: Op) -> Lowering:
        plain, steps = lower_lstm(op), min(LSTM.sizes(op)[1], micro.geometry.pixels)
        matrices = {
            "direct": _matrix(op, WEIGHTS, steps, micro.geometry.lanes, shortest),
            "fed_back": _matrix(op, RECURRENT, 1, micro.geometry.lanes, shortest),
        }
        own = on_tiles(
            plain, matrices, pack, DType.INT32 if op.output.is_quantised else DType.FLOAT32
        )
        parameters, constants = {**own.parameters, "gates": gates, "fixed": None}, own.constants
        if op.output.is_quantised:
            scales = GateScales.of(op)
            parameters["multipliers"] = scales.multipliers
            if op.specialises:
                parameters["fixed"] = scales
            elif gates:
                constants += (Constant("scales", scales.words()),)
        return replace(own, template="nests/lstm.c.j2", parameters=parameters, constants=constants)

    kinds = ["UNIDIRECTIONAL_SEQUENCE_LSTM"]
    for types in micro.types:
        yield micro.kernel("lstm", kinds, types, lower, forms=forms, arguments=TAKES_ARGUMENTS)
        if types == "float32":
            yield _recurrence(micro, pack, gates)


def _recurrence(micro: Microkernel, pack: Callable[[Matrix], Packing], gates: str) -> Kernel:
    """The same tiles and gates, for a layer that is given its state."""

    def takes_gates(op: Op) -> bool:
        own, usual = RecurrenceAttributes.of(op), USUAL_CURVES[Cell.LSTM]
        is_usual = (own.cell, own.curves, own.limit) == (Cell.LSTM, usual, None)
        return bool(gates) and is_usual and op.optional_input(7) is None

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        size = round(op.input(2).nbytes + op.input(1).nbytes / speed.tile)
        curves = (
            speed.per_output if takes_gates(op) else 90 * RecurrenceAttributes.of(op).cell.gates
        )
        yield Form(replace(speed, tile=1, per_output=curves, weight_bytes=size), lower)

    def lower(op: Op) -> Lowering:
        own, units = RecurrenceAttributes.of(op), op.output.shape[-1]

        def matrix(position: int, rows: slice = slice(None), steps: int = 1) -> Matrix:
            both = np.column_stack([op.input(position + 2).value, op.input(position).value])[rows]
            size = both.nbytes
            if takes_gates(op):
                both = _in_turn(both.reshape(_GATES, units, -1)[_AS_FUSED], micro.geometry.lanes)
            return over_steps(both[:, 1:], both[:, 0], steps, size)

        matrices = {"direct": matrix(1, steps=min(op.input(0).shape[0], micro.geometry.pixels))}
        if own.resets_sum:
            matrices["fed_back"] = matrix(2)
        else:
            matrices |= {
                "fed_back": matrix(2, slice(-units)),
                "reset": matrix(2, slice(-units, None)),
            }
        tiled = on_tiles(lower_recurrence(op), matrices, pack, DType.FLOAT32)
        return replace(tiled, parameters={**tiled.parameters, "gates": gates * takes_gates(op)})

    return micro.kernel("recurrence", [RECURRENCE], "float32", lower, forms=forms)
