"""Routines on floats with no weights, four values at a time.

Floats need only their own alignment, and nothing past an end is touched.
"""

from contextlib import nullcontext

import numpy as np

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.thumb.floats import float_bits
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R1,
    R2,
    R3,
    R4,
    R12,
    Q,
    R,
    at,
    post_indexed,
)
from codegen.kernels.isa.helium.routines import float_clamp
from codegen.kernels.isa.helium.routines.common import FLOAT_NEEDS
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.ops.arithmetic.activation import Clamp
from codegen.target import Core

_LANES, _FLOAT_BYTES = 4, 4
_EACH_VECTOR = f"Each {_LANES} values."
_OPERATIONS = {"*": "vmul.f32", "+": "vadd.f32", "-": "vsub.f32"}
_LOWEST = float(np.finfo(np.float32).min)


def float_pairs(
    core: Core, *, symbol: str, moves: tuple[bool, bool], epilogue: Epilogue
) -> Routine:
    """run(a, b, out, count) computes `count` results, which may be 0. `out` may be an input.

    An operand that does not move is the address of a single value.
    """
    asm = Mve(core, saves=(R4, LR))
    out, count, result = R2, R3, Q[2]
    operands = list(zip((R0, R1), Q[:2], moves, strict=True))
    with asm.saving_floats(float_clamp.BOUND_REGISTERS) if epilogue else nullcontext():
        float_clamp.load_bounds(asm, epilogue, spare=R4)
        for pointer, vector, is_moving in operands:
            if not is_moving:
                asm("ldr", R4, at(pointer))
                asm("vdup.32", vector, R4)
        with asm.lane_loop(_EACH_VECTOR, count, 32, may_be_empty=True):
            for pointer, vector, is_moving in operands:
                if is_moving:
                    asm("vldrw.32", vector, post_indexed(pointer, VECTOR_BYTES))
            asm(_OPERATIONS[symbol], result, *Q[:2])
            float_clamp.clamp(asm, epilogue, [result])
            asm("vstrw.32", result, post_indexed(out, VECTOR_BYTES))
    return Routine(
        f"a {symbol} b, {_LANES} values at a time.",
        "const float *a, const float *b, float *out, int count",
        asm.finish(),
        FLOAT_NEEDS,
    )


def largest_float(
    core: Core, *, strides: tuple[int, int], dtype: DType, clamp: Clamp, ragged: bool
) -> Routine:
    """largest(out, in, rows, columns, channels) takes each channel's maximum over a window.

    `strides` are the values from one row to the next, and from one pixel to the next. The window
    may be empty, and `channels` is any count but 0, whatever `ragged` says.
    As in TFLite, a NaN is never the largest, and the search starts from the clamp's low end.
    """
    assert dtype is DType.FLOAT32
    asm = Mve(core, saves=(*R[4:8], LR))
    out, block, rows, columns, row, rows_left, pixel, spare = R[:8]
    channels, (largest, values, low, high) = R12, Q[:4]
    row_stride, pixel_stride = (_FLOAT_BYTES * stride for stride in strides)

    def search_window() -> None:
        done = asm.label()
        asm("mov", row, block)
        asm("movs", rows_left, rows)
        asm("beq", done)
        with asm.loop("Each row.", "bne"):
            asm("mov", pixel, row)
            asm("wls", LR, columns, done)
            with asm.loop("Each pixel.", "le", LR):
                with asm.predicated():
                    asm.walk("vldrw.32", values, pixel, pixel_stride)
                asm.finish_walk(pixel, pixel_stride, spare, _FLOAT_BYTES)
                asm("vmaxnm.f32", largest, largest, values)
            asm.add_constant(row, row, row_stride, spare)
            asm("subs", rows_left, 1)
        asm.place(done)

    asm("ldr", channels, asm.argument())
    asm.fill(low, float_bits(_LOWEST if clamp.low is None else clamp.low), spare=R4)
    if clamp.high is not None:
        asm.fill(high, float_bits(clamp.high), spare=R4)
    with asm.loop(f"Each {_LANES} channels.", "bgt"):
        asm("vctp.32", channels)
        asm("vmov", largest, low)
        search_window()
        if clamp.high is not None:
            asm("vminnm.f32", largest, largest, high)
        with asm.predicated():
            asm("vstrw.32", largest, post_indexed(out, VECTOR_BYTES))
        asm("adds", block, VECTOR_BYTES)
        asm("subs", channels, channels, _LANES)
    return Routine(
        f"The largest of a window's values, {_LANES} channels at a time.",
        "float *out, const float *in, int rows, int columns, int channels",
        asm.finish(),
        FLOAT_NEEDS,
    )


def float_ends(core: Core) -> Routine:
    """ends(ends, values, count) finds the range that a dynamic-range layer quantises its input to.

    `count` is not 0.
    """
    asm = Mve(core, saves=(LR,))
    ends, pointer, count = R0, R1, R2
    least, greatest, values = Q[:3]
    asm("vmov.i32", least, 0)
    asm("vmov.i32", greatest, 0)
    with asm.lane_loop(_EACH_VECTOR, count, 32):
        asm("vldrw.32", values, post_indexed(pointer, VECTOR_BYTES))
        asm("vminnm.f32", least, least, values)
        asm("vmaxnm.f32", greatest, greatest, values)
    asm("movs", R2, 0)
    asm("movs", R3, 0)
    asm("vminnmv.f32", R2, least)
    asm("vmaxnmv.f32", R3, greatest)
    asm("strd", R2, R3, at(ends))
    return Routine(
        "The least and the greatest of some floats and 0. NaNs are passed over.",
        "float *ends, const float *values, int count",
        asm.finish(),
        FLOAT_NEEDS,
    )


def to_levels(core: Core, *, least: int) -> Routine:
    """to_levels(levels, values, count, line) quantises a dynamic-range layer's input to int8.

    `count` is not 0, and `least` is the lowest level.
    """
    asm = Mve(core, saves=(LR,))
    out, pointer, count, line, slope, zero_point = R0, R1, R2, R3, R3, R12
    values, low, high = Q[:3]
    asm("ldrd", slope, zero_point, at(line))
    asm("vmvn.i32", low, ~least)
    asm("vmov.i32", high, 127)
    with asm.lane_loop(_EACH_VECTOR, count, 32):
        asm("vldrw.32", values, post_indexed(pointer, VECTOR_BYTES))
        asm("vmul.f32", values, values, slope)
        asm("vadd.f32", values, values, zero_point)
        asm("vcvta.s32.f32", values, values)
        asm("vmax.s32", values, values, low)
        asm("vmin.s32", values, values, high)
        asm("vstrb.32", values, post_indexed(out, _LANES))
    return Routine(
        f"Rounds value * line[0] + line[1], from {least} to 127. Ties go away from zero.",
        "int8_t *levels, const float *values, int count, const float *line",
        asm.finish(),
        FLOAT_NEEDS,
    )
