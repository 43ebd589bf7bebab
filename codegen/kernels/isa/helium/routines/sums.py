"""Routines whose integer sums stay whole, with no requantisation."""

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.thumb.mve import ACCUMULATORS, VECTOR_BYTES, Mve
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
    R9,
    R11,
    R12,
    Advancing,
    Q,
    at,
    listed,
    post_indexed,
)
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS, WEIGHTS
from codegen.kernels.nests.matrix import PlainTile
from codegen.target import Core

# `whole_sums` loops over a longer vector than this many chunks.
_MOST_UNROLLED = 4


def whole_sums(
    core: Core, *, tile: PlainTile, pixels: int, width: int, strides: tuple[int, int], aligned: bool
) -> Routine:
    """tile(in, weights, out, channels, count) multiplies `count` vectors by an int8 matrix.

    The vectors are int8, or else int16 with a length that is a multiple of 8.
    Shape: 1 vector by 8 channels. `channels` is a multiple of 8, and neither it nor `count` is 0.
    `strides` are the values from one vector to the next, and from its sums to the next one's.
    Packing: `recurrent._pack`, aligned to a word. It is read up to 15 bytes past the last filter.
    The input may lie anywhere, whatever `aligned` says, and nothing past its end is read.
    """
    assert (pixels, width) == (1, len(ACCUMULATORS))
    asm, (in_stride, out_stride) = Mve(core), strides
    values, out, channels, first_value, turns_left = R3, R5, R7, R9, R11
    is_wide, lanes = tile.values is DType.INT16, VECTOR_BYTES // tile.values.size
    whole, tail = divmod(tile.length, lanes)
    assert not (is_wide and tail)
    turns = whole // 2 if whole > _MOST_UNROLLED else 0

    def multiply(size: int) -> None:
        with asm.predicated(size < lanes):
            load = "vldrh.16" if is_wide else "vldrb.8"
            asm(load, Q[0], post_indexed(values, size * tile.values.size))
        for channel, total in enumerate(ACCUMULATORS):
            weights = Q[1 + channel % 2]
            asm("vldrb.s16" if is_wide else "vldrb.8", weights, post_indexed(WEIGHTS, size))
            asm("vmladava.s16" if is_wide else "vmladava.s8", total, Q[0], weights)

    def one_block() -> None:
        asm("mov", values, first_value)
        asm.take(WEIGHTS, ACCUMULATORS)
        if turns:
            asm.constant(turns_left, turns)
            with asm.loop(f"Each {2 * lanes} inputs.", "bne"):
                with asm.repeated(2):
                    multiply(lanes)
                asm("subs", turns_left, 1)
        with asm.repeated(whole - 2 * turns):
            multiply(lanes)
        if tail:
            multiply(tail)
        asm("stm", Advancing(out), listed(ACCUMULATORS))

    asm.role("the sums", *ACCUMULATORS)
    asm.role("the weights, the input and the output", WEIGHTS, values, out)
    if tail:
        asm.activate(tail, 8, spare=R4)
    with asm.loop("Each vector.", "bne"):
        arguments = asm.push(values=R0, weights=R1, out=R2, channels=R3)
        asm("mov", first_value, R0)
        asm("mov", out, R2)
        asm("mov", channels, R3)
        with asm.loop("Each block of channels.", "bne"):
            one_block()
            asm("subs", channels, width)
        asm.pop(arguments)
        asm.add_constant(R0, R0, in_stride * tile.values.size, spare=R4)
        asm.add_constant(R2, R2, 4 * out_stride, spare=R4)
        asm.count_down(asm.argument(), spare=R4)
    return Routine(
        f"{width} sums in each block, from each of `count` vectors of {tile.length} inputs.",
        f"const {pointer_to(tile.values, 'in')}, const uint32_t *weights, int32_t *out, "
        "int channels, int count",
        asm.finish(),
        INTEGER_NEEDS,
    )


def dot(core: Core, *, types: tuple[DType, DType], zeros: tuple[int, int] | None) -> Routine:
    """dot(a, b, count) returns the sum of `count` products, each side less its zero point.

    Both sides are int8, or else `a` is int16 and neither has a zero point. With no `zeros`, the
    zero points are two more arguments. `count` may be 0.
    Values need only their own alignment, and nothing past an end is read.
    """
    asm, is_wide = Mve(core, saves=(R4, R5, R6, LR)), types[0] is DType.INT16
    if is_wide:
        _dot_of_halfwords(asm, types[1])
    else:
        _dot_of_bytes(asm, zeros)
    parameters = f"const {pointer_to(types[0], 'a')}, const {pointer_to(types[1], 'b')}, int count"
    return Routine(
        "The sum of the products of two runs, each less its zero point.",
        parameters if zeros else f"{parameters}, int32_t a_zero, int32_t b_zero",
        asm.finish(),
        INTEGER_NEEDS,
        returns="int64_t" if is_wide else "int32_t",
    )


def _dot_of_halfwords(asm: Mve, b_type: DType) -> None:
    a, b, count, low, high = R0, R1, R2, R4, R5
    asm.role("the 64-bit sum", low, high)
    asm("movs", low, 0)
    asm("movs", high, 0)
    with asm.lane_loop("Each 8 values.", count, 16, may_be_empty=True):
        asm("vldrh.16", Q[0], post_indexed(a, VECTOR_BYTES))
        load = "vldrh.16" if b_type is DType.INT16 else "vldrb.s16"
        asm(load, Q[1], post_indexed(b, 8 * b_type.size))
        asm("vmlaldava.s16", low, high, Q[0], Q[1])
    asm("mov", R1, high)
    asm("mov", R0, low)


def _dot_of_bytes(asm: Mve, zeros: tuple[int, int] | None) -> None:
    """sum (a - a_zero)(b - b_zero) = sum ab - a_zero sum b - b_zero sum (a - a_zero)"""
    a, b, count, zero, total, b_total, a_total = R0, R1, R2, R3, R4, R6, R12
    has_a_zero, has_b_zero = map(bool, zeros or (True, True))
    asm.role("the sum of the products", total)
    asm("movs", total, 0)
    if has_a_zero:
        asm.role("the sum of b", b_total)
        asm("movs", b_total, 0)
    if has_b_zero:
        asm.role("the sum of a, less its zero point", a_total)
        if zeros:
            asm.constant(zero, -zeros[0])
        else:
            asm("negs", R5, zero)
        asm("mul", a_total, zero if zeros else R5, count)
    with asm.lane_loop("Each 16 values.", count, 8, may_be_empty=True):
        asm("vldrb.8", Q[0], post_indexed(a, VECTOR_BYTES))
        if has_b_zero:
            asm("vaddva.s8", a_total, Q[0])
        asm("vldrb.8", Q[1], post_indexed(b, VECTOR_BYTES))
        if has_a_zero:
            asm("vaddva.s8", b_total, Q[1])
        asm("vmladava.s8", total, Q[0], Q[1])
    if has_a_zero:
        if zeros:
            asm.constant(zero, zeros[0])
        asm("mls", total, zero, b_total, total)
    if has_b_zero:
        if zeros:
            asm.constant(zero, zeros[1])
        else:
            asm("ldr", zero, asm.argument())
        asm("mls", total, zero, a_total, total)
    asm("mov", R0, total)


def add_pixels(core: Core, *, stride: int) -> Routine:
    """add_pixels(sums, in, count) adds 8 int8 channels of pixels that lie `stride` bytes apart.

    `count` is not 0. The input may lie anywhere, and only those 8 bytes of each pixel are read.
    """
    asm = Mve(core, saves=(LR,))
    sums, pixel, count = R0, R1, R2
    low_sums, high_sums, low, high = Q[:4]
    asm("vldrw.32", low_sums, at(sums))
    asm("vldrw.32", high_sums, at(sums, VECTOR_BYTES))
    with asm.counted_loop("Each pixel.", count):
        asm("vldrb.s32", high, at(pixel, 4))
        asm("vadd.i32", high_sums, high_sums, high)
        asm.walk("vldrb.s32", low, pixel, stride)
        asm.finish_walk(pixel, stride, spare=R3)
        asm("vadd.i32", low_sums, low_sums, low)
    asm("vstrw.32", low_sums, at(sums))
    asm("vstrw.32", high_sums, at(sums, VECTOR_BYTES))
    return Routine(
        "Adds eight channels of `count` pixels, which is not 0, to their sums.",
        "int32_t *sums, const int8_t *in, int count",
        asm.finish(),
        INTEGER_NEEDS,
    )
