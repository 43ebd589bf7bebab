"""Replaces a `Rescale` with a `Staircase`, for a core that has no long multiply.

An 8-bit output has at most 255 steps. One multiplication by the slope counts those that a sum has
climbed, or one too few. A second, by the width of a step, finds where the next one starts, and
settles it. That one may wrap, since only its distance from the sum matters. 16 bits of fraction are
enough to place 255 evenly spaced steps at the right whole sums.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import AddBias, Epilogue, RoundingMode, Staircase
from codegen.kernels.requantise.sums import sums_of
from codegen.ops.arithmetic.activation import integer_bounds
from codegen.ops.arithmetic.fixed_point import INT32_MAX

_TREAD_ONE = 1 << Staircase.TREAD_BITS
# The distance from a sum to the next step must fit an int32, with its fraction. Rounding makes
# some steps a few sums wider than their slope says.
_WIDEST_STEP = INT32_MAX // _TREAD_ONE - 16


@lru_cache(maxsize=2)
def stepped(op: Op) -> Channels:
    """With a `Staircase` in place of the `Rescale` and the clamp, if every channel has one."""
    channels, sums = channels_of(op), sums_of(op)
    rescale, (low, high) = channels.epilogue.rescale, integer_bounds(op)
    if channels.is_general or not rescale or rescale.dtype.size > 1 or high - low < 2:
        return channels
    first, last = np.array(sums.ends).T
    moves = first < last
    # A channel whose output never changes gets no weights, and a step at every sum.
    slopes = np.where(moves, sums.mantissas * np.exp2(sums.shifts - 31.0), 1)
    if rescale.rounding is RoundingMode.TO_EVEN or slopes.min() * _WIDEST_STEP < 1:
        return channels
    levels = np.arange(low + 1, high + 1, dtype=np.int64)
    starts = np.array(
        [sums.thresholds(c, levels) if own else levels for c, own in enumerate(moves)]
    )
    origin = starts[:, 0]
    bias = np.where(moves, sums.bias, first) - origin
    reach = np.maximum(sums.extent, np.abs(sums.bias)) + np.abs(origin)
    if (reach[moves] > INT32_MAX).any():
        return channels

    starts = starts - origin[:, None]
    rough = np.floor(slopes * 2**Staircase.SLOPE_BITS).astype(np.int64)
    if not _counts_closely(starts, rough):
        return channels
    # Where ties go away from zero, the steps up to the zero point lie on a line of their own.
    steps, below_zero = np.arange(len(levels) - 1), op.output.zero_point - low - 1
    for bend in (0, *[below_zero] * (0 < below_zero < len(steps))):
        parts = np.split(steps, [bend] if bend else [])
        lines = (_line(part, starts[:, part + 1], slopes) for part in parts)
        found = [line for line in lines if line is not None]
        if len(found) == len(parts):
            return replace(
                channels,
                filters=sums.filters * moves[:, None],
                bias=bias,
                scales=np.column_stack([starts[:, -1], rough, *found]),
                epilogue=Epilogue((AddBias(), Staircase(low, high, bend, rescale.dtype))),
            )
    return channels


def _counts_closely(starts: Array, rough: Array) -> bool:
    """Whether the rough slope counts the steps, or one too few, at both ends of every step."""
    steps = np.arange(starts.shape[1] - 1)
    least, most = (
        sums * rough[:, None] >> Staircase.SLOPE_BITS
        for sums in (starts[:, :-1], starts[:, 1:] - 1)
    )
    return bool((least >= steps - 1).all() and (most <= steps).all() and rough.max() <= INT32_MAX)


def _line(steps: Array, ends: Array, slopes: Array) -> Array | None:
    """Each channel's tread and edge, by which each of `steps` ends at the sum in `ends`."""
    lines, is_found = np.zeros((len(ends), 2), np.int64), np.zeros(len(ends), bool)
    for nudge in (0, 1, -1, 2):
        treads = np.floor(_TREAD_ONE / slopes).astype(np.int64) + nudge
        edges = ends * _TREAD_ONE - treads[:, None] * steps
        fits = np.ptp(edges, axis=1) < _TREAD_ONE
        lines[fits] = np.column_stack([treads, edges.min(axis=1)])[fits]
        is_found |= fits
        if is_found.all():
            return lines
    return None
