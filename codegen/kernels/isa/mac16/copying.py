"""Widens bytes to halfwords for the patches of im2col, and fills those with padding."""

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A9
from codegen.kernels.isa.mac16.common import LOW_BYTES, NEEDS, WORD
from codegen.kernels.isa.mac16.packing import OFFSET, ROUND
from codegen.target import Core

EACH_UNIT = "Each byte or word."
_TO, _FROM, _COUNT, _FLIP, _MASK, _VALUE, _OTHER = A2, A3, A4, A5, A6, A7, A8


def _move_bytes(asm: Xtensa, dtype: DType, moves: list[tuple[int, int]]) -> None:
    """Each move is an index in `_FROM` and one in `_TO`. Loads go two at a time, so none waits."""
    for first in range(0, len(moves), 2):
        pair = list(zip((_VALUE, _OTHER), moves[first : first + 2], strict=False))
        for register, (source, _) in pair:
            asm("l8ui", register, _FROM, source)
        for register, (_, to) in pair:
            if dtype is DType.INT8:
                asm("xor", register, register, _FLIP)
            asm("s16i", register, _TO, 2 * to)


def _routine(asm: Xtensa, dtype: DType, action: str, parameters: str) -> Routine:
    summary = f"{action}{f', with {OFFSET} added' if dtype is DType.INT8 else ''}."
    return Routine(summary, f"int16_t *to, {parameters}", asm.finish(), NEEDS)


def widen_bytes(core: Core, dtype: DType) -> Routine:
    asm = Xtensa()
    asm("movi", _FLIP, OFFSET)
    with asm.counted_loop(EACH_UNIT, _COUNT, may_be_zero=True):
        _move_bytes(asm, dtype, [(0, 0)])
        asm("addi", _FROM, _FROM, 1)
        asm("addi", _TO, _TO, 2)
    return _routine(asm, dtype, "Widens bytes", f"const {pointer_to(dtype, 'from')}, int count")


def widen_words(core: Core, dtype: DType) -> Routine:
    asm = Xtensa()
    asm("srli", _COUNT, _COUNT, 2)
    asm("movi", _FLIP, OFFSET)
    asm("extui", A9, _FROM, 0, 2)
    asm("bnez", A9, unaligned := asm.label())
    asm.constant(_MASK, LOW_BYTES)
    if dtype is DType.INT8:
        asm("slli", A9, _FLIP, 16)
        asm("add", _FLIP, _FLIP, A9)
        asm("slli", A9, _FLIP, 8)
        asm("add", _FLIP, _FLIP, A9)
    with asm.counted_loop(EACH_UNIT, _COUNT, may_be_zero=True):
        asm("l32i", _VALUE, _FROM, 0)
        asm("addi", _FROM, _FROM, WORD)
        if dtype is DType.INT8:
            asm("xor", _VALUE, _VALUE, _FLIP)
        asm("and", _OTHER, _VALUE, _MASK)
        asm("s32i", _OTHER, _TO, 0)
        asm("srli", _VALUE, _VALUE, 8)
        asm("and", _VALUE, _VALUE, _MASK)
        asm("s32i", _VALUE, _TO, WORD)
        asm("addi", _TO, _TO, 2 * WORD)
    asm("retw")
    asm.place(unaligned)
    with asm.counted_loop("The same, from an address that is no word's.", _COUNT, may_be_zero=True):
        _move_bytes(asm, dtype, [(0, 0), (2, 1), (1, 2), (3, 3)])
        asm("addi", _FROM, _FROM, WORD)
        asm("addi", _TO, _TO, 2 * WORD)
    action = "Widens each four bytes, in the order 0, 2, 1, 3"
    return _routine(asm, dtype, action, f"const {pointer_to(dtype, 'from')}, int count")


def widen_window(core: Core, widens: bool, rows: int, run: int, stride: int) -> Routine:
    asm = Xtensa()
    asm("movi", _FLIP, OFFSET)
    for row in range(rows):
        if row:
            asm.add_constant(_FROM, _FROM, stride, _VALUE)
        _move_bytes(asm, DType.INT8, [(i, row * run + i) for i in range(run)])
    return _routine(asm, DType.INT8, f"Widens {rows} runs of {run} bytes", "const int8_t *from")


def fill(core: Core, dtype: DType) -> Routine:
    """Windows in scratch are spaced by whole rounds, so the last may be filled up."""
    asm, value = Xtensa(), _FROM
    asm.add_constant(value, value, OFFSET if dtype is DType.INT8 else 0)
    asm("slli", _OTHER, value, 16)
    asm("add", value, value, _OTHER)
    asm("addi", _COUNT, _COUNT, ROUND - 1)
    asm("srli", _COUNT, _COUNT, 2)
    with asm.counted_loop(EACH_UNIT, _COUNT):
        asm("s32i", value, _TO, 0)
        asm("s32i", value, _TO, WORD)
        asm("addi", _TO, _TO, 2 * WORD)
    return _routine(asm, dtype, "Fills a window with one value", "int32_t value, int count")
