"""The gates of an int8 LSTM, one unit at a time, in TFLite's fixed-point arithmetic."""

from codegen.kernels.assembly.listing import Listing, Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, R, asr, at, lsl, post_indexed
from codegen.kernels.isa.arm_dsp.routines.common import needs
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

_DIRECT, _FED_BACK, _CELL, _HIDDEN = R[:4]
_GATES = R[4:8]
_INPUT_GATE, _FORGET_GATE, _CANDIDATE, _OUTPUT_GATE = _GATES
_SPARE = R[8]
# While a value is rescaled, these hold its shift and its multiplier.
_SHIFT, _MULTIPLIER = R[9], R[10]
_TABLE, _SCALES, _UNITS = R[11], R[12], LR


def gates(core: Core, *, units: int, fixed: GateScales | None, is_limited: bool) -> Routine:
    """One time step of `units` units. The cell is clamped to its limit if it `is_limited`.

    direct    Four sums from the input for each unit: its input, forget, cell and output gates.
    fed_back  The same from the last output.
    cell      Updated in place.
    hidden    Takes the output.
    table     TFLite's table of the sigmoid.
    scales    `GateScales.words`, unless the scales are `fixed` in the code.

    Each is aligned to its type, and nothing past its end is read.
    """
    summary = f"One time step of {units} units, from the two sums of each of their gates."
    parameters = (
        "const int32_t *direct, const int32_t *fed_back, int16_t *cell, int8_t *hidden, "
        f"const uint16_t *table{'' if fixed else ', const int32_t *scales'}"
    )
    return Routine(summary, parameters, _Gates(core, fixed).build(units, is_limited), needs())


class _Gates:
    def __init__(self, core: Core, fixed: GateScales | None) -> None:
        self.asm, self.fixed = Thumb(core), fixed

    def build(self, units: int, is_limited: bool) -> Listing:
        asm = self.asm
        asm.role("the input, forget, cell and output gates", *_GATES)
        if self.fixed:
            asm.role("the table", _TABLE)
            asm("ldr", _TABLE, asm.argument(0))
        else:
            asm.role("the table and the scales", _TABLE, _SCALES)
            asm("ldrd", _TABLE, _SCALES, asm.argument(0))
        asm.constant(_UNITS, units)
        with asm.loop("Each unit.", "bne"):
            self._activate_gates()
            cell = self._update_cell(is_limited)
            self._store_output(cell)
            asm("subs", _UNITS, _UNITS, 1)
        return asm.finish()

    def _activate_gates(self) -> None:
        asm = self.asm
        asm.take(_DIRECT, _GATES)
        for index, gate in enumerate(_GATES):
            asm.take(_FED_BACK, [_SPARE])
            self._rescale(gate, index)
            self._rescale(_SPARE, len(_GATES) + index)
            asm("add", gate, _SPARE)
            asm("ssat", gate, 16, gate)
            asm("add", gate, gate, gate, lsl(1))
            self._curve(gate, is_tanh=gate == _CANDIDATE)

    def _update_cell(self, is_limited: bool) -> Register:
        """Returns the register that has the new value."""
        asm, kept, cell = self.asm, _FORGET_GATE, _INPUT_GATE
        asm.comment("What the cell keeps, and what it takes in.")
        asm("ldrsh", _SPARE, at(_CELL))
        asm("mul", kept, _FORGET_GATE, _SPARE)
        asm("muls", cell, _CANDIDATE, _INPUT_GATE)
        self._rescale(kept, KEEPING)
        self._rescale(cell, TAKING)
        asm("add", cell, kept)
        if is_limited:
            self._limit(cell)
        else:
            asm("ssat", cell, 16, cell)
        asm("strh", cell, post_indexed(_CELL, 2))
        return cell

    def _limit(self, cell: Register) -> None:
        asm, limit = self.asm, _SPARE
        if self.fixed:
            asm("movw", limit, self.fixed.cell_limit)
        else:
            asm("ldr", limit, at(_SCALES, CELL_LIMIT_AT))
        asm("cmp", cell, limit)
        asm("it", "gt")
        asm("movgt", cell, limit)
        asm("cmn", cell, limit)
        asm("it", "lt")
        asm("rsblt", cell, limit, 0)

    def _store_output(self, value: Register) -> None:
        """The output gate times the tanh of the cell, which is `value`."""
        asm = self.asm
        asm.comment("What it gives out.")
        asm("add", value, value, value, lsl(1))
        if not self.fixed:
            asm("ldr", _SHIFT, at(_SCALES, CELL_SHIFT_AT))
            asm("lsl", value, value, _SHIFT)
            asm("lsrs", _SHIFT, _SHIFT, 8)
            self._shift_right(value, _SHIFT)
        elif self.fixed.cell_shift < 0:
            self._shift_right(value, -self.fixed.cell_shift)
        elif self.fixed.cell_shift:
            asm("lsls", value, value, self.fixed.cell_shift)
        self._curve(value, is_tanh=True)
        asm("muls", value, _OUTPUT_GATE, value)
        self._rescale(value, SHOWING)
        if self.fixed:
            asm.add_constant(value, value, self.fixed.zero, _SPARE)
        else:
            asm("ldr", _SPARE, at(_SCALES, ZERO_AT))
            asm("add", value, _SPARE)
        asm("ssat", value, 8, value)
        asm("strb", value, post_indexed(_HIDDEN, 1))

    def _shift_right(self, value: Register, bits: Register | int) -> None:
        """Rounds by the carry. A register of 0 keeps that, which the LSRS that made it cleared."""
        self.asm("asrs", value, value, bits)
        self.asm("adc", value, value, 0)

    def _rescale(self, value: Register, which: int) -> None:
        """TFLite's rescaling, saturated to 16 bits.

        Twice the mantissa overflows into the sign bit, and SMMLAR's addend makes up for that.
        """
        asm = self.asm
        if not self.fixed:
            self._rescale_by_stored(value, which)
            return
        mantissa, shift = self.fixed.multipliers[which]
        if not mantissa:
            asm("mov", value, 0)
            return
        if shift > 0:
            asm("lsl", value, value, shift)
        asm.constant(_MULTIPLIER, 2 * mantissa)
        asm("smmlar", value, value, _MULTIPLIER, value)
        if shift < 0:
            asm("add", value, value, value, asr(31))
            self._shift_right(value, -shift)
        asm("ssat", value, 16, value)

    def _rescale_by_stored(self, value: Register, which: int) -> None:
        """A stored shift has its count to the left in its low byte, and that to the right above."""
        asm = self.asm
        asm("ldrd", _MULTIPLIER, _SHIFT, at(_SCALES, 8 * which))
        asm("lsl", value, value, _SHIFT)
        asm("lsl", _MULTIPLIER, _MULTIPLIER, 1)
        asm("smmlar", value, value, _MULTIPLIER, value)
        asm("lsrs", _SHIFT, _SHIFT, 8)
        asm("it", "ne")
        asm("addne", value, value, value, asr(31))
        self._shift_right(value, _SHIFT)
        asm("ssat", value, 16, value)

    def _curve(self, value: Register, is_tanh: bool) -> None:
        """The sigmoid or tanh of a `value` that was tripled, interpolated from the table."""
        asm, bits = self.asm, 8 if is_tanh else 9
        fraction, result, rise = R[8:11]
        # The table's last interval gives what lies beyond it, so the magnitude is cut to that.
        asm("eor", fraction, value, value, asr(31))
        asm("sub", fraction, fraction, value, asr(31))
        asm("add", fraction, fraction, 2**bits)
        asm("usat", fraction, bits + 8, fraction)
        asm("lsr", result, fraction, bits)
        asm("add", result, _TABLE, result, lsl(1))
        asm("ubfx", fraction, fraction, 0, bits)
        asm("ldrh", rise, at(result))
        asm("ldrh", result, at(result, -2))
        asm("sub", rise, rise, result)
        asm("mul", rise, rise, fraction)
        asm("add", result, rise, result, lsl(bits))
        if is_tanh:
            asm("sub", result, result, 0x800000)
        # Round to 16 bits, and mirror the result of a negative value.
        dropped = 8 if is_tanh else 10
        asm("add", result, result, 2 ** (dropped - 1))
        asm("cmp", value, 0)
        asm("asr", value, result, dropped)
        asm("it", "lt")
        asm("rsblt", value, value, 0 if is_tanh else 32768)
