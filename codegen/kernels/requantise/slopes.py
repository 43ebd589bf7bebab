"""Replaces a `Rescale` with the cheaper `Slope`, where a line gives every channel's very bits."""

from dataclasses import replace

import numpy as np

from codegen.ir import Op
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import MAX_SHIFT, AddBias, Epilogue, RoundingMode, Slope
from codegen.kernels.requantise.sums import sums_of
from codegen.kernels.requantise.thresholds import fit
from codegen.ops.arithmetic.fixed_point import INT32_MAX


def may_slope(channels: Channels) -> bool:
    """Ties that go away from zero or to even bend the stairs, so that no line fits them."""
    stages, rescale = channels.epilogue, channels.epilogue.rescale
    is_bent = rescale and rescale.rounding in (RoundingMode.TWICE, RoundingMode.TO_EVEN)
    return stages.dtype.size == 1 and not stages.has("amplify") and not is_bent


def sloped(op: Op) -> Channels:
    """With a `Slope` in place of the `Rescale`, if every channel has one."""
    channels, sums = channels_of(op), sums_of(op)
    if not may_slope(channels):
        return channels
    moving = [c for c, (first, last) in enumerate(sums.ends) if first < last]
    shift = min((-int(sums.shifts[c]) - 1 for c in moving), default=0)
    if not 0 <= shift <= MAX_SHIFT:
        return channels
    bias = sums.bias.copy()
    scales = np.array([(0, first << shift) for first, _ in sums.ends])
    for c in moving:
        stairs, lost = sums.stairs(c), -int(sums.shifts[c]) - 1 - shift
        slope = int(sums.mantissas[c]) >> lost
        if sums.ends[c][1] - sums.ends[c][0] == 1:
            # One step needs no particular slope, and a steep one is the easiest to place.
            slope = min((1 << 32 + shift) // int(sums.most[c] - sums.least[c] + 1), INT32_MAX - 2)
        slopes = (slope + nudge for nudge in (0, 1, -1, 2) if 0 < slope + nudge <= INT32_MAX)
        fits = (fit(stairs, slope, 32, shift, 0) for slope in slopes)
        room = INT32_MAX // 2 - int(sums.extent[c])
        if not (found := next((f for f in fits if f and f.start + abs(f.offset) < room), None)):
            return channels
        bias[c] += found.start
        scales[c] = found.slope, found.offset
    epilogue = Epilogue.of(op, AddBias(), Slope(shift, op.output.dtype))
    return replace(channels, bias=bias, scales=scales, epilogue=epilogue)
