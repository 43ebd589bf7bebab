"""Maxima and sums of pixels, for `lanes` channels at a time."""

import math

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.xtensa.operands import A10, A11, A, Q
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES, Pie
from codegen.kernels.isa.pie.packing import QACC_BITS
from codegen.kernels.isa.pie.routines.common import EACH_PIXEL, NEEDS, SpilledSums
from codegen.ops.arithmetic.activation import Clamp
from codegen.target import Core

# So many bytes cannot saturate a lane of QACC.
_MOST_PIXELS = 2 ** (QACC_BITS - 9)


def largest(
    core: Core,
    lanes: int,
    strides: tuple[int, int],
    dtype: DType,
    clamp: Clamp,
    ragged: bool,
    alignments: tuple[int, int],
) -> Routine:
    """A `WindowMaximum`."""
    asm, size, bits = Pie(), lanes * dtype.size, 8 * dtype.size
    out, first, rows, columns, channels, row, source, counter, spare = A[2:11]
    best, values, low, high = Q[:4]
    reading, writing = (math.gcd(own, size) for own in alignments)
    slot, has_ceiling = asm.reserve("bound")["bound"], clamp.high != dtype.limits[1]
    for vector, bound in zip((low, high)[: 1 + has_ceiling], clamp, strict=False):
        assert bound is not None
        asm.spread(vector, int(bound), dtype.size, slot, spare)
    with asm.loop("Each vector of channels.", "bgei", channels, lanes) as top:
        asm(f"ee.vmax.s{bits}", best, low, low)
        asm("mov", row, first)
        asm("mov", counter, rows)
        with asm.counted_loop("Each row.", counter):
            asm("mov", source, row)
            asm.add_constant(row, row, strides[0] * dtype.size)
            with asm.counted_loop(EACH_PIXEL, columns):
                asm.fetch([values], source, size, reading, Q[4])
                asm.move(source, strides[1] * dtype.size)
                asm(f"ee.vmax.s{bits}", best, best, values)
        if has_ceiling:
            asm(f"ee.vmin.s{bits}", best, best, high)
        asm.store(best, out, size, writing, spare)
        asm.move(out, size)
        asm("addi", first, first, size)
        asm("addi", channels, channels, -lanes)
    if ragged:
        asm.comment("The last vector overlaps the one before.")
        asm("beqz", channels, end := asm.label())
        asm("addi", channels, channels, -lanes)
        for pointer in (out, first):
            asm("add" if dtype.size == 1 else "addx2", pointer, channels, pointer)
        asm("movi", channels, lanes)
        asm("j", top)
        asm.place(end)
    pointers = f"{pointer_to(dtype, 'out')}, const {pointer_to(dtype, 'in')}"
    parameters = f"{pointers}, int rows, int columns, int channels"
    return Routine("Each channel's largest value in a window.", parameters, asm.finish(), NEEDS)


def add_pixels(core: Core, lanes: int, stride: int, alignments: tuple[int]) -> Routine:
    """A `PixelSums`."""
    asm, (sums, source, left, count, spare), (ones, values) = Pie(), A[2:7], Q[4:6]
    spilled = SpilledSums(asm)
    spilled.begin()
    asm.spread(ones, 1, 1, asm.reserve("one")["one"], spare)
    with asm.loop("As many pixels as cannot saturate QACC.", "bnez", left):
        asm.constant(count, _MOST_PIXELS)
        asm("min", count, count, left)
        asm("sub", left, left, count)
        asm("ee.zero.qacc")
        with asm.counted_loop(EACH_PIXEL, count):
            asm.fetch([values], source, lanes, alignments[0], Q[6])
            asm.move(source, stride)
            asm("ee.vmulas.s8.qacc", values, ones)
        spilled.store(halves=2 * lanes // VECTOR_BYTES)
        for lane, total in spilled.each(lanes, (A10, A11)):
            asm("l32i", spare, sums, 4 * lane)
            asm("add", total, total, spare)
            asm("s32i", total, sums, 4 * lane)
    parameters = "int32_t *sums, const int8_t *in, int count"
    return Routine(f"Adds pixels to the sums of {lanes} channels.", parameters, asm.finish(), NEEDS)
