"""Moves bytes: into the patches of im2col, and through a table."""

from collections.abc import Callable

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A, Q
from codegen.kernels.assembly.xtensa.pie import LOAD_AROUND, VECTOR_BYTES, Pie
from codegen.kernels.isa.pie.routines.common import NEEDS
from codegen.target import Core

_TO, _FROM, _COUNT, _TURNS, _SPARE, _LAST = A2, A3, A4, A5, A6, A7


def move_bytes(asm: Pie, to: Register, source: Register, count: Register, spare: Register) -> None:
    """Copies `count` bytes, which may be none, and leaves both pointers past them."""
    with asm.counted_loop("Each byte.", count, may_be_zero=True):
        asm("l8ui", spare, source, 0)
        asm("addi", source, source, 1)
        asm("s8i", spare, to, 0)
        asm("addi", to, to, 1)


def _in_three_parts(asm: Pie, in_bytes: Callable[[], None], in_vectors: Callable[[], None]) -> None:
    """Bytes up to an aligned vector, whole vectors, and bytes. Each has its count in `_TURNS`."""
    asm("blti", _COUNT, VECTOR_BYTES, last := asm.label())
    asm("neg", _TURNS, _TO)
    asm("extui", _TURNS, _TURNS, 0, 4)
    asm("sub", _COUNT, _COUNT, _TURNS)
    in_bytes()
    asm("srli", _TURNS, _COUNT, 4)
    in_vectors()
    asm.place(last)
    asm("extui", _TURNS, _COUNT, 0, 4)
    in_bytes()


def copy_bytes(core: Core) -> Routine:
    asm = Pie()

    def in_vectors() -> None:
        asm("addi", _LAST, _FROM, VECTOR_BYTES - 1)
        with asm.counted_loop("Each vector.", _TURNS, may_be_zero=True):
            asm(LOAD_AROUND, Q[1], _LAST, VECTOR_BYTES)
            asm(LOAD_AROUND, Q[0], _FROM, VECTOR_BYTES)
            asm("ee.src.q", Q[0], Q[0], Q[1])
            asm("ee.vst.128.ip", Q[0], _TO, VECTOR_BYTES)

    _in_three_parts(asm, lambda: move_bytes(asm, _TO, _FROM, _TURNS, _SPARE), in_vectors)
    parameters = "int8_t *to, const int8_t *from, int count"
    return Routine("Copies bytes, at any alignment.", parameters, asm.finish(), NEEDS)


def copy_rows(core: Core, size: int, rows: int, run: int, stride: int, **_: object) -> Routine:
    """For rows of less than a vector. Values of `size` bytes go in pairs, so that no store waits
    for its load."""
    asm = Pie()
    with asm.counted_loop("Each row.", _TURNS, rows):
        for first in range(0, run, 2 * size):
            pair = list(zip(range(first, run, size), (_SPARE, _LAST), strict=False))
            for mnemonic, pointer in ((f"l{8 * size}ui", _FROM), (f"s{8 * size}i", _TO)):
                for offset, value in pair:
                    asm(mnemonic, value, pointer, offset)
        asm.move(_TO, run)
        asm.move(_FROM, stride)
    summary = f"Copies {counted(rows, 'short row')} of a window end to end."
    return Routine(summary, "int8_t *to, const int8_t *from", asm.finish(), NEEDS)


def look_up(core: Core, types: tuple[DType, DType], **_: object) -> Routine:
    """A `TableLookUp` of one table. Bytes go in fours, so that nothing waits for a load."""
    asm, (table, count, turns), values = Pie(), A[4:7], A[8:12]

    def in_turns(remark: str, size: int) -> None:
        with asm.counted_loop(remark, turns, may_be_zero=True):
            for first in range(0, size, len(values)):
                group = list(zip(range(first, size), values, strict=False))
                for offset, value in group:
                    asm("l8ui", value, _FROM, offset)
                for _offset, value in group:
                    asm("add", value, value, table)
                    asm("l8ui", value, value, 0)
                for offset, value in group:
                    asm("s8i", value, _TO, offset)
            for pointer in (_FROM, _TO):
                asm("addi", pointer, pointer, size)

    asm("srli", turns, count, 4)
    in_turns("Each 16 bytes.", 16)
    asm("extui", turns, count, 0, 4)
    in_turns("Each byte that is left.", 1)
    pointers = (
        pointer_to(types[1], "out"),
        pointer_to(types[0], "in"),
        pointer_to(types[1], "table"),
    )
    parameters = "{}, const {}, const {}, int count".format(*pointers)
    return Routine("Looks each byte up in a table.", parameters, asm.finish(), NEEDS)


def fill_bytes(core: Core) -> Routine:
    asm, value = Pie(), _FROM

    def in_bytes() -> None:
        with asm.counted_loop("Each byte.", _TURNS, may_be_zero=True):
            asm("s8i", value, _TO, 0)
            asm("addi", _TO, _TO, 1)

    def in_vectors() -> None:
        with asm.counted_loop("Each vector.", _TURNS, may_be_zero=True):
            asm("ee.vst.128.ip", Q[0], _TO, VECTOR_BYTES)

    asm("addi", _SPARE, asm.push(value=value)["value"])
    asm("ee.vldbc.8", Q[0], _SPARE)
    _in_three_parts(asm, in_bytes, in_vectors)
    parameters = "int8_t *to, int value, int count"
    return Routine("Fills bytes, at any alignment.", parameters, asm.finish(), NEEDS)
