"""Routines that lay a layer's input out as a tile reads it. Their bytes may lie anywhere."""

from codegen.kernels.assembly.listing import Routine, counted
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import LR, R0, R1, R2, R3, R12, Q, at, post_indexed
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS
from codegen.target import Core

_TO, _FROM = R0, R1
_VALUES, _PADDING, _OFFSETS = Q[:3]
# A scatter with 16-bit offsets stores this many bytes.
_SCATTERED = 8


def copy_rows(core: Core, *, rows: int, run: int, stride: int, widens: bool) -> Routine:
    """copy(to, from) puts `rows` rows of `run` bytes, which start `stride` bytes apart, end to end.

    It reads only the rows. It stores whole vectors, so it writes up to 15 bytes past the last.
    """
    assert not widens
    asm = Mve(core, saves=())
    whole, tail = divmod(run, VECTOR_BYTES)
    to_next_row = stride - VECTOR_BYTES * whole
    if tail:
        asm.activate(tail, 8, spare=R2)
    for row in range(rows):
        with asm.repeated(whole):
            asm("vldrb.8", _VALUES, post_indexed(_FROM, VECTOR_BYTES))
            asm("vstrb.8", _VALUES, post_indexed(_TO, VECTOR_BYTES))
        if tail:
            with asm.predicated():
                asm.walk("vldrb.8", _VALUES, _FROM, to_next_row)
            asm("vstrb.8", _VALUES, post_indexed(_TO, tail))
        if row + 1 < rows and tail:
            asm.finish_walk(_FROM, to_next_row, spare=R2)
        elif row + 1 < rows:
            asm.add_constant(_FROM, _FROM, to_next_row, spare=R2)
    summary = f"Copies {rows} rows of {run} bytes end to end."
    summary += " It writes up to 15 bytes past them." if tail else ""
    return Routine(summary, "int8_t *to, const int8_t *from", asm.finish(), INTEGER_NEEDS)


def spread_row(
    core: Core, *, groups: int, depth: int, plane: int, strides: tuple[int, int], zero: int
) -> Routine:
    """spread(planes, in, before, count, after) puts a row of pixels in each group's plane.

    That is `before` pixels of the value `zero`, `count` from `in`, and `after` more of `zero`. Any
    of them may be 0. A pixel has `groups` groups of `depth` bytes: at most 8 bytes in all, unless
    there is one group. Planes start `plane` bytes apart, and together span less than 64 KiB.
    `strides` are the bytes from one pixel to the next in the input, and in a plane.
    It reads and writes only the pixels' own bytes.
    """
    asm, (in_stride, out_stride) = Mve(core, saves=(LR,)), strides
    lanes = _SCATTERED if groups > 1 else VECTOR_BYTES
    tail = groups * depth % lanes

    def scatter_pixel(vector: Register) -> None:
        with asm.predicated(tail > 0):
            if vector == _VALUES:
                asm.walk("vldrb.u16", vector, _FROM, in_stride)
            asm("vstrb.16", vector, at(_TO, _OFFSETS))
        asm("adds", _TO, out_stride)
        if vector == _VALUES:
            asm.finish_walk(_FROM, in_stride, spare=R12)

    def store_pixel(vector: Register) -> None:
        for done in range(0, depth, VECTOR_BYTES):
            is_last = done + VECTOR_BYTES >= depth
            in_move = in_stride - done if is_last else VECTOR_BYTES
            out_move = out_stride - done if is_last else VECTOR_BYTES
            with asm.predicated(is_last and tail > 0):
                if vector == _VALUES:
                    asm.walk("vldrb.8", vector, _FROM, in_move)
                asm.walk("vstrb.8", vector, _TO, out_move)
            if vector == _VALUES:
                asm.finish_walk(_FROM, in_move, spare=R12)
            asm.finish_walk(_TO, out_move, spare=R12)

    def pixels(remark: str, count: Register, vector: Register) -> None:
        """Stores `_PADDING`, or `_VALUES` as it loads them."""
        with asm.counted_loop(remark, count, may_be_empty=True):
            (scatter_pixel if groups > 1 else store_pixel)(vector)

    asm("vmov.i8", _PADDING, zero % 256)
    if groups > 1:
        _find_offsets(asm, depth, plane)
    if tail:
        asm.activate(tail, 8 * VECTOR_BYTES // lanes, spare=R12)
    pixels("Each pixel of padding before.", R2, _PADDING)
    pixels("Each pixel of input.", R3, _VALUES)
    asm("ldr", R2, asm.argument())
    pixels("Each pixel of padding after.", R2, _PADDING)
    return Routine(
        f"Puts a row of {counted(groups, 'group')} of {counted(depth, 'channel')} in its columns, "
        "between two runs of padding.",
        "int8_t *planes, const int8_t *in, int before, int count, int after",
        asm.finish(),
        INTEGER_NEEDS,
    )


def _find_offsets(asm: Mve, depth: int, plane: int) -> None:
    """Lane i goes to byte i % depth of plane i / depth, at i + i / depth * (plane - depth)."""
    asm.role("where each byte of a pixel goes", _OFFSETS)
    asm.number_lanes(_OFFSETS, spare=R12)
    groups = Q[3] if depth > 1 else _OFFSETS
    if depth > 1:
        asm.comment("Each lane's group, by a multiplication that divides.")
        asm("movw", R12, -(-(2**15) // depth))
        asm("vqdmulh.s16", groups, _OFFSETS, R12)
    asm("movw", R12, plane - depth)
    asm("vmla.s16", _OFFSETS, groups, R12)
