"""Chooses the rounding mode that gives a layer's own bits, and the `Scale` that goes with it."""

import numpy as np

from codegen.ir import Array, DType, Op, Rounding
from codegen.kernels.requantise.epilogue import MAX_SHIFT, Epilogue, Rescale, RoundingMode, Scale
from codegen.ops.arithmetic.activation import integer_bounds
from codegen.ops.arithmetic.fixed_point import INT32_MAX, Multiplier, can_tie
from codegen.ops.elementwise.binary import largest_combined, scaling
from codegen.ops.linear.convolution import OPERATORS


def rounding_offset(zero_point: int, shift: Array | int) -> Array | int:
    return (2 * zero_point + 1) << (shift - 1)


def has_ties(op: Op, mantissa: Array | int, shift: Array | int) -> Array:
    """For each multiplier, whether the layer can meet a tie that it must take to even."""
    return can_tie(mantissa, shift, 8 * op.output.dtype.size) & (op.rounding is Rounding.ONNX)


def mode_without_ties(op: Op, shows_negatives: bool) -> RoundingMode:
    """`shows_negatives` is whether results below the zero point survive the activation."""
    is_wide = op.kind in OPERATORS and OPERATORS[op.kind].is_wide(op)
    if is_wide or op.rounding is Rounding.ONNX:
        return RoundingMode.ONCE
    return RoundingMode.TWICE if shows_negatives else RoundingMode.TWICE_UP


def scales_to_even(op: Op, mantissas: Array, shifts: Array, largest: Array | int) -> Array | None:
    """A row of `Scale` for each multiplier, written as an integer over one power of two.

    None if such an integer times the `largest` magnitude that it meets could overflow.
    """
    lowest_bits = np.frexp(mantissas & -mantissas)[1] - 1
    shift = int(np.maximum(31 - shifts - lowest_bits, 1)[mantissas > 0].max())
    if shift > _longest_shift(op):
        return None
    # The added bit makes up the half step where the result below a tie is odd.
    offset = int(rounding_offset(op.output.zero_point, shift)) - 1
    integers = np.ldexp(mantissas.astype(np.float64), shifts + shift - 31)
    if (integers * np.maximum(largest, 1)).max() + abs(offset) >= INT32_MAX:
        return None
    return np.column_stack(np.broadcast_arrays(integers.astype(np.int64), offset, shift))


def _longest_shift(op: Op) -> int:
    is_symmetric_int16 = op.output.dtype is DType.INT16 and not op.output.zero_point
    return 30 if is_symmetric_int16 else MAX_SHIFT


def shared_rescale(
    op: Op, multiplier: Multiplier, largest: int, shows_negatives: bool
) -> Rescale | None:
    """For values of at most `largest`, and 2^30, that all have one multiplier, if it allows one."""
    (mantissa, shift), zero_point, dtype = multiplier, op.output.zero_point, op.output.dtype
    if has_ties(op, mantissa, shift):
        scales = scales_to_even(op, np.array([mantissa]), np.array([shift]), largest)
        scale = None if scales is None else Scale(*scales[0].tolist())
        return Rescale(RoundingMode.TO_EVEN, scale, dtype, scale.shift) if scale else None
    if not 1 <= -shift <= (MAX_SHIFT if zero_point else 30):
        return None
    scale = Scale(mantissa, int(rounding_offset(zero_point, -shift)), -shift)
    return Rescale(mode_without_ties(op, shows_negatives), scale, dtype)


def short_epilogue(op: Op) -> Epilogue | None:
    """The epilogue of a quantised MUL, ADD or SUB, if its multiplier allows one."""
    shows_negatives = integer_bounds(op)[0] < op.output.zero_point
    rescale = shared_rescale(op, scaling(op).multiplier, largest_combined(op), shows_negatives)
    return Epilogue.of(op, rescale) if rescale else None
