"""The tile of int8 BATCH_MATMUL: one row by up to eight columns.

It multiplies the bytes as they are, and then takes off what the zero points have added:

    sum (a - a_zero)(b - b_zero) = sum ab - (a_zero sum b - depth a_zero b_zero) - b_zero sum a

The bracket is a column's correction, and the last term a row's.
"""

from collections.abc import Callable
from dataclasses import dataclass

from codegen.kernels.assembly.listing import Routine, counted
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import REACH
from codegen.kernels.assembly.thumb.mve import ACCUMULATORS, VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import (
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R9,
    R11,
    D,
    Q,
    post_indexed,
)
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS
from codegen.kernels.requantise.epilogue import Rescale
from codegen.target import Core

_PANEL, _ROW, _OUT, _ROWS, _TURNS = R1, R3, R7, R9, R11
_ROW_CORRECTION, _COLUMN_CORRECTIONS = R5, Q[4:6]
# Columns take turns at q0 and q1, which then take the even and the odd columns' sums.
_RESULTS, _ROW_VALUES = Q[:2], Q[2]
# While they hold no sums.
_MANTISSA, _OFFSET, _ONE = R0, R2, R4
# A sum of more chunks than this is a loop.
_MOST_UNROLLED = 3


def panel_tile(
    core: Core,
    *,
    width: int,
    depth: int,
    zeros: tuple[int, int],
    rescale: Rescale,
    out_stride: int,
    **_: object,
) -> Routine:
    """tile(a, panel, out, rows) multiplies `rows` rows, which is not 0, by `width` columns.

    Rows lie end to end, as do the panel's columns, and each has `depth` values, fewer than 4096.
    `zeros` are the zero points of `a` and of the panel, and `rescale` has one scale for them all.
    `out_stride` is the bytes from one row's outputs to the next. It needs no other keyword.
    Nothing needs to be aligned, and nothing is read or written past an end.
    """
    asm = Mve(core)
    _Tile(asm, width, depth, *zeros, rescale, out_stride).build()
    return Routine(
        f"`rows` rows by {counted(width, 'column')}, over {depth} inputs.",
        "const int8_t *a, const int8_t *panel, int8_t *out, int rows",
        asm.finish(),
        INTEGER_NEEDS,
    )


@dataclass(frozen=True)
class _Tile:
    asm: Mve
    width: int
    depth: int
    row_zero: int
    column_zero: int
    rescale: Rescale
    out_stride: int

    def build(self) -> None:
        asm = self.asm
        asm.role("each column's sum", *ACCUMULATORS[: self.width])
        asm.role("the panel, the row and the output", _PANEL, _ROW, _OUT)
        with asm.saving_floats(D[8:12]):
            asm("mov", _ROWS, R3)
            asm("mov", _ROW, R0)
            asm("mov", _OUT, R2)
            requantise.load_shared_scale(asm, self.rescale.shared, (_MANTISSA, _OFFSET))
            self._requantiser.load_one()
            frame = asm.push(mantissa=_MANTISSA, offset=_OFFSET, one=_ONE, unused=R6)
            self._activate_first_chunk()
            if self.row_zero:
                self._find_column_corrections()
            with asm.loop("Each row.", "bne"):
                if self.column_zero:
                    self._find_row_correction()
                self._multiply_columns(loads_row=True)
                asm.comment("Requantise and store.")
                self._requantise()
                self._store()
                asm("subs", _ROWS, 1)
            asm.drop(frame)

    @property
    def _requantiser(self) -> requantise.VectorRequantiser:
        return requantise.VectorRequantiser(self.asm, self.rescale, _ONE)

    def _activate_first_chunk(self) -> None:
        if self.depth % VECTOR_BYTES:
            self.asm.activate(self.depth % VECTOR_BYTES, 8, spare=R0)

    def _over_depth(self, chunk: Callable[[int, bool], None]) -> None:
        """`chunk` is told its bytes, and whether it is the first. Only the first can be ragged."""
        asm, later = self.asm, (self.depth - 1) // VECTOR_BYTES
        chunk(self.depth - VECTOR_BYTES * later, True)
        if later < _MOST_UNROLLED:
            for _ in range(later):
                chunk(VECTOR_BYTES, False)
            return
        asm("movw", _TURNS, later)
        with asm.loop(f"Each {VECTOR_BYTES} inputs.", "bne"):
            chunk(VECTOR_BYTES, False)
            asm("subs", _TURNS, 1)

    def _load_row(self, size: int) -> None:
        with self.asm.predicated(size < VECTOR_BYTES):
            self.asm("vldrb.8", _ROW_VALUES, post_indexed(_ROW, size))

    def _multiply_columns(self, loads_row: bool) -> None:
        """Multiplies each column by the row, or else by the constant that `_ROW_VALUES` holds."""
        asm = self.asm

        def chunk(size: int, is_first: bool) -> None:
            if loads_row:
                self._load_row(size)
            # A ragged row's spare lanes are 0, so a column may fill them, if it is long enough.
            is_masked = size < VECTOR_BYTES and (not loads_row or self.depth < VECTOR_BYTES)
            to_first_column = size - (self.width - 1) * self.depth
            for column, total in enumerate(ACCUMULATORS[: self.width]):
                onward = self.depth if column + 1 < self.width else to_first_column
                with asm.predicated(is_masked):
                    asm.walk("vldrb.8", Q[column % 2], _PANEL, onward)
                asm("vmladav.s8" if is_first else "vmladava.s8", total, Q[column % 2], _ROW_VALUES)
                _finish_walk_with_no_spare(asm, _PANEL, onward)

        self._over_depth(chunk)
        asm.to_vector(_RESULTS[0], ACCUMULATORS[::2])
        asm.to_vector(_RESULTS[1], ACCUMULATORS[1::2])
        asm.add_constant(_PANEL, _PANEL, -self.depth, spare=R0)

    def _find_column_corrections(self) -> None:
        asm = self.asm
        asm.role("what the rows' zero point adds to each column's sum", *_COLUMN_CORRECTIONS)
        asm("vmov.i8", _ROW_VALUES, self.row_zero % 256)
        self._multiply_columns(loads_row=False)
        asm.constant(R0, self.depth * self.row_zero * self.column_zero)
        for correction, vector in zip(_COLUMN_CORRECTIONS, _RESULTS, strict=True):
            asm("vsub.i32", correction, vector, R0)

    def _find_row_correction(self) -> None:
        """It leaves out the zero point's sign, as the magnitude takes one instruction to load."""
        asm, total = self.asm, R0

        def chunk(size: int, is_first: bool) -> None:
            self._load_row(size)
            asm("vaddv.s8" if is_first else "vaddva.s8", total, _ROW_VALUES)

        asm.role("the row's total, times the magnitude of the panel's zero point", _ROW_CORRECTION)
        self._over_depth(chunk)
        asm.add_constant(_ROW, _ROW, -self.depth, spare=_ROW_CORRECTION)
        asm.constant(_ROW_CORRECTION, abs(self.column_zero))
        asm("mul", _ROW_CORRECTION, total, _ROW_CORRECTION)

    def _requantise(self) -> None:
        asm, requantiser = self.asm, self._requantiser
        asm.peek((_MANTISSA, _OFFSET, _ONE))
        for vector, correction in zip(_RESULTS, _COLUMN_CORRECTIONS, strict=True):
            if self.row_zero:
                asm("vsub.i32", vector, vector, correction)
            if self.column_zero:
                take_off = "vsub.i32" if self.column_zero > 0 else "vadd.i32"
                asm(take_off, vector, vector, _ROW_CORRECTION)
            requantiser.multiply(vector, _MANTISSA)
        for vector in _RESULTS:
            requantiser.fix_ties(vector)
            requantiser.send_ties_to_even(vector, _ROW_VALUES)
            requantiser.add_offset(vector, _OFFSET)
            requantiser.shift_to_top_byte(vector)
        requantise.join_top_bytes(asm, *_RESULTS)

    def _store(self) -> None:
        asm, is_ragged = self.asm, self.width < len(ACCUMULATORS)
        if is_ragged:
            asm.activate(self.width, 16, spare=R0)
        with asm.predicated(is_ragged):
            asm.walk("vstrb.16", _RESULTS[1], _OUT, self.out_stride)
        asm.finish_walk(_OUT, self.out_stride, spare=R0)
        if is_ragged:
            self._activate_first_chunk()


def _finish_walk_with_no_spare(asm: Mve, pointer: Register, stride: int) -> None:
    """Only the stride back to the first column can be too long for one instruction."""
    if stride > -REACH:
        asm.finish_walk(pointer, stride, spare=None)
    else:
        asm("sub", pointer, pointer, -stride // 256 * 256)
        asm("subw", pointer, pointer, -stride % 256)
