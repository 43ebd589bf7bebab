"""The gates of an int8 LSTM, four units at a time, with the same bits as TFLite's."""

from dataclasses import dataclass

from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    R12,
    Address,
    D,
    Q,
    R,
    Shift,
    asr,
    at,
    post_indexed,
)
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS
from codegen.kernels.nests.recurrent import (
    CELL_LIMIT_AT,
    CELL_SHIFT_AT,
    KEEPING,
    SHOWING,
    TAKING,
    ZERO_AT,
    GateScales,
)
from codegen.target import Core

_DIRECT, _FED_BACK, _CELL, _HIDDEN = R0, R1, R2, R3
_TABLE, _NEXT_ENTRIES, _SCALES = R5, R6, R8
# These hold 2^15, which is 1 in a gate's output, and 3, by which the table's argument is scaled.
_UNITY, _THREE = R7, R12
_SCALAR, _SHIFTS, _SPARE = R4, R9, Q[7]
_INPUT, _FORGET, _CANDIDATE, _OUTPUT = _GATES = Q[:4]
_UNITS = 4


def gates(core: Core, *, units: int, fixed: GateScales | None, is_limited: bool) -> Routine:
    """gates(direct, fed_back, cell, hidden, table) makes one time step's state from its sums.

    `direct` and `fed_back` have four units' sums for each gate in turn, and then the next four's.
    `table` has 256 values of the logistic function. Unless the scales are `fixed`, the words of
    `GateScales` are a last argument. `is_limited` says whether the cell is clipped.
    Values need only their own alignment, and nothing past the last unit is touched.
    """
    asm = Mve(core, saves=(*R[4:8], LR) if fixed else (*R[4:10], LR))
    time_step = _TimeStep(asm, fixed)
    asm.role("the input, forget, candidate and output gates", *_GATES)
    asm.role("the table, and its second entry", _TABLE, _NEXT_ENTRIES)
    if fixed:
        asm("ldr", _TABLE, asm.argument())
    else:
        asm.role("the scales", _SCALES)
        asm("ldrd", _TABLE, _SCALES, asm.argument())
    with asm.saving_floats(D[8:]):
        asm("adds", _NEXT_ENTRIES, _TABLE, 2)
        asm("mov", _UNITY, 2**15)
        asm("mov", _THREE, 3)
        asm.constant(_SCALAR, units)
        with asm.lane_loop(f"Each {_UNITS} units.", _SCALAR, 32):
            for index in range(len(_GATES)):
                time_step.open_gate(index)
            asm.comment("What the cell keeps, and what it takes in.")
            cell = time_step.update_cell(is_limited)
            asm.comment("What it gives out.")
            time_step.show(cell)
    return Routine(
        f"One time step of {units} units, {_UNITS} at a time, from the two sums of each gate.",
        "const int32_t *direct, const int32_t *fed_back, int16_t *cell, int8_t *hidden, "
        f"const uint16_t *table{'' if fixed else ', const int32_t *scales'}",
        asm.finish(),
        INTEGER_NEEDS,
    )


@dataclass(frozen=True)
class _TimeStep:
    asm: Mve
    fixed: GateScales | None

    def open_gate(self, index: int) -> None:
        asm, gate, fed_back = self.asm, _GATES[index], Q[4]
        asm("vldrw.32", gate, post_indexed(_DIRECT, VECTOR_BYTES))
        self._rescale(gate, index)
        asm("vldrw.32", fed_back, post_indexed(_FED_BACK, VECTOR_BYTES))
        self._rescale(fed_back, len(_GATES) + index)
        self._add_rescaled(gate, fed_back)
        asm("vmul.i32", gate, gate, _THREE)
        self._look_up(gate, is_tanh=gate == _CANDIDATE)

    def update_cell(self, is_limited: bool) -> Register:
        """Returns the vector that has the new cell."""
        asm, cell = self.asm, _INPUT
        asm("vldrh.s32", Q[4], at(_CELL))
        asm("vmul.i32", _FORGET, _FORGET, Q[4])
        self._rescale(_FORGET, KEEPING)
        asm("vmul.i32", cell, _INPUT, _CANDIDATE)
        self._rescale(cell, TAKING)
        self._add_rescaled(cell, _FORGET)
        if is_limited:
            if self.fixed:
                asm.constant(_SCALAR, self.fixed.cell_limit)
            else:
                asm("ldr", _SCALAR, at(_SCALES, CELL_LIMIT_AT))
            self._limit_by_scalar("vmin.s32", cell)
            asm("negs", _SCALAR, _SCALAR)
            self._limit_by_scalar("vmax.s32", cell)
        asm("vstrh.32", cell, post_indexed(_CELL, 2 * _UNITS))
        return cell

    def show(self, cell: Register) -> None:
        """Stores the tanh of the cell, times the output gate, as int8."""
        asm = self.asm
        asm("vmul.i32", cell, cell, _THREE)
        self._shift_cell(cell)
        self._look_up(cell, is_tanh=True)
        asm("vmul.i32", cell, cell, _OUTPUT)
        self._rescale(cell, SHOWING)
        self._add_zero_point(cell)
        asm("vqshl.s32", cell, cell, 8)
        asm("vshr.s32", cell, cell, 24)
        asm("vstrb.32", cell, post_indexed(_HIDDEN, _UNITS))

    def _rescale(self, vector: Register, index: int) -> None:
        """By one of the multipliers. The result is a saturated int16 in its lane's top half."""
        if self.fixed:
            self._rescale_by_constants(vector, *self.fixed.multipliers[index])
        else:
            self._rescale_by_words(vector, at(_SCALES, 8 * index))
        self.asm("vqshl.s32", vector, vector, 16)

    def _rescale_by_constants(self, vector: Register, mantissa: int, shift: int) -> None:
        asm = self.asm
        if shift > 0:
            asm("vshl.i32", vector, vector, shift)
        asm.constant(_SCALAR, mantissa)
        asm("vqrdmulh.s32", vector, vector, _SCALAR)
        if shift < 0:
            # Taking 1 from negative values makes the shift round ties away from zero.
            asm("vshr.s32", _SPARE, vector, 31)
            asm("vadd.i32", vector, vector, _SPARE)
            asm("vrshr.s32", vector, vector, -shift)

    def _rescale_by_words(self, vector: Register, words: Address) -> None:
        """The same from a mantissa, and a word with a left shift and then a right one as bytes."""
        asm = self.asm
        asm("ldrd", _SCALAR, _SHIFTS, words)
        asm("vshl.s32", vector, _SHIFTS)
        asm("vqrdmulh.s32", vector, vector, _SCALAR)
        # Negative values lose 1 only if there is a shift to the right.
        asm("usat", _SCALAR, 1, _SHIFTS, asr(8))
        asm("vshr.s32", _SPARE, vector, 31)
        asm("vmla.s32", vector, _SPARE, _SCALAR)
        self._shift_right_by_second_byte(vector)

    def _shift_right_by_second_byte(self, vector: Register) -> None:
        self.asm("lsr", _SHIFTS, _SHIFTS, 8)
        self.asm("neg", _SHIFTS, _SHIFTS)
        self.asm("vrshl.s32", vector, _SHIFTS)

    def _add_rescaled(self, vector: Register, other: Register) -> None:
        """Adds two results of `_rescale`, with saturation, and moves the sum to the low half."""
        self.asm("vqadd.s32", vector, vector, other)
        self.asm("vshr.s32", vector, vector, 16)

    def _limit_by_scalar(self, operation: str, vector: Register) -> None:
        self.asm("vdup.32", _SPARE, _SCALAR)
        self.asm(operation, vector, vector, _SPARE)

    def _shift_cell(self, cell: Register) -> None:
        """To the scale of the table's argument."""
        if not self.fixed:
            self.asm("ldr", _SHIFTS, at(_SCALES, CELL_SHIFT_AT))
            self.asm("vshl.s32", cell, _SHIFTS)
            self._shift_right_by_second_byte(cell)
        elif shift := self.fixed.cell_shift:
            self.asm("vshl.i32" if shift > 0 else "vrshr.s32", cell, cell, abs(shift))

    def _add_zero_point(self, vector: Register) -> None:
        """To a result of `_rescale`."""
        if not self.fixed:
            self.asm("ldr", _SCALAR, at(_SCALES, ZERO_AT))
            self.asm("lsls", _SCALAR, _SCALAR, 16)
        elif self.fixed.zero:
            self.asm.constant(_SCALAR, self.fixed.zero << 16)
        else:
            return
        self.asm("vqadd.s32", vector, vector, _SCALAR)

    def _look_up(self, x: Register, is_tanh: bool) -> None:
        """Replaces x by its logistic or its tanh, interpolated in the table. It uses q4 to q7."""
        asm, fraction, entry, rise, index = self.asm, *Q[4:]
        # tanh(x) is 2 logistic(2x) - 1, so its argument has one bit less of fraction.
        bits = 8 if is_tanh else 9
        # Anything beyond the table gives the same as the end of its last interval.
        asm("vabs.s32", fraction, x)
        asm.constant(_SCALAR, (255 << bits) - 1)
        self._limit_by_scalar("vmin.s32", fraction)

        asm("vshr.u32", index, fraction, bits)
        asm("vldrh.u32", entry, Address(_TABLE, index, shift=Shift("uxtw", 1)))
        asm("vshl.i32", fraction, fraction, 32 - bits)
        asm("vldrh.u32", rise, Address(_NEXT_ENTRIES, index, shift=Shift("uxtw", 1)))
        asm("vshr.u32", fraction, fraction, 32 - bits)
        asm("vsub.i32", rise, rise, entry)
        asm("vmul.i32", rise, rise, fraction)
        asm("vshl.i32", entry, entry, bits)
        asm("vadd.i32", entry, entry, rise)

        # That was for |x|. Of a negative x, the tanh is negated, and the logistic is taken from 1.
        asm("vcmp.s32", "lt", x, "zr")
        asm("vrshr.s32", x, entry, 8 if is_tanh else 10)
        if is_tanh:
            asm("vsub.i32", x, x, _UNITY)
        with asm.predicated():
            asm("vneg.s32", x, x)
            if not is_tanh:
                asm("vadd.i32", x, x, _UNITY)
