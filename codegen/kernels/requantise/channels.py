"""Gives each channel of an integer layer a bias and a scale that any tile finishes cheaply."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from codegen.ir import Array, DType, Op, Rounding
from codegen.kernels.protocol import SYMMETRIC, Rule
from codegen.kernels.requantise.epilogue import (
    MAX_SHIFT,
    AddBias,
    Amplify,
    Bound,
    Epilogue,
    Rescale,
    RoundingMode,
    Scale,
    WideRescale,
)
from codegen.kernels.requantise.modes import (
    has_ties,
    mode_without_ties,
    rounding_offset,
    scales_to_even,
)
from codegen.kernels.requantise.sums import Sums, sums_of
from codegen.kernels.requantise.thresholds import fit
from codegen.ops.arithmetic.activation import Activation, activation, integer_bounds
from codegen.ops.arithmetic.fixed_point import INT32_MAX, multiply_high, short_mantissa
from codegen.ops.linear.convolution import OPERATORS

# The largest sum of int4 weights, which a tile works out as 16 times itself.
MOST_WITH_NIBBLES = INT32_MAX >> 4
RECTIFIERS = (Activation.RELU, Activation.RELU6)
# The mantissa of 1/2.
_HALF = 2**30


@dataclass(frozen=True, eq=False)
class Channels:
    # [channel, tap and input channel], as int64, less their zero point.
    filters: Array
    # With the input's zero point folded in, so padding must be given that value.
    bias: Array
    # [channel, word]: what the epilogue's stages take, or no words if it is shared.
    scales: Array
    epilogue: Epilogue
    # Bytes of the model's own weights and bias.
    model_bytes: int
    # Whether the code must suit any other weights too.
    is_general: bool = False
    # The largest magnitude of an input.
    largest_input: int = 128

    @property
    def worst(self) -> Array:
        """The filters that a choice of code must allow for."""
        return np.full_like(self.filters, -128) if self.is_general else self.filters

    @property
    def largest_sum(self) -> int:
        """The largest magnitude of a sum that the code must allow for."""
        return INT32_MAX if self.is_general else self.own_largest_sum

    @property
    def own_largest_sum(self) -> int:
        products = self.largest_input * np.abs(self.filters).sum(axis=1)
        return int((np.abs(self.bias) + products).max())


def _refitted(sums: Sums, c: int) -> tuple[int, int, Scale] | None:
    """What to add to the bias, the gain and the scale of a channel whose own scale will not do."""
    first, last = sums.ends[c]
    extent, stairs = int(sums.extent[c]), sums.stairs(c)
    if last == first + 1 and sums.most[c] - sums.least[c] < 2**MAX_SHIFT - 1:
        # As with a tiny multiplier. One step needs no particular slope.
        return -int(stairs.reached[1][0]) - 1, 1, Scale(_HALF, last << MAX_SHIFT, MAX_SHIFT)
    mantissa, shift = int(sums.mantissas[c]), int(sums.shifts[c])
    gain, right = 1 << max(shift + 1, 0), max(-shift, 1)
    if right > MAX_SHIFT or extent * gain > INT32_MAX:
        return None
    # Sums on the stairs are kept from going negative, where a tile may break ties.
    least_start = 1 - int(stairs.reached[1].min())
    found = fit(stairs, mantissa * gain, 31, right, least_start, sums.is_onnx)
    if not found or (extent + abs(found.start)) * gain + abs(found.offset) >= INT32_MAX:
        return None
    return found.start, gain, Scale(mantissa, found.offset, right)


@lru_cache(maxsize=2)
def prepare_channels(op: Op) -> Channels | None:
    """None if some channel's arithmetic does not fit a `Rescale`."""
    sums, zero_point = sums_of(op), op.output.zero_point
    if op.output.dtype is DType.INT16 and not op.specialises:
        return _split(sums)
    if (sums.extent > INT32_MAX >> np.maximum(sums.shifts, 0)).any():
        return None
    if op.specialises and (channels := _to_even(sums)):
        return channels
    if op.output.dtype is DType.INT16:
        return _to_int16(sums)
    filters, bias, gains = sums.filters.copy(), sums.bias.copy(), np.ones_like(sums.bias)
    right = np.clip(-sums.shifts, 1, MAX_SHIFT)
    offsets = rounding_offset(zero_point, right)
    scales = np.stack([sums.mantissas, offsets, right], axis=1)
    largest = multiply_high(sums.extent, sums.mantissas) + np.abs(offsets)
    fits = (right == -sums.shifts) & (largest < INT32_MAX) & sums.keeps_own_scale
    if op.input(1).is_int4:
        # Refitting takes a large bias away.
        fits &= sums.extent <= MOST_WITH_NIBBLES
    for c in np.flatnonzero(~fits).tolist():
        first, last = sums.ends[c]
        if first == last:
            filters[c], bias[c], scales[c] = 0, 0, (_HALF, last << MAX_SHIFT, MAX_SHIFT)
        elif found := _refitted(sums, c):
            start, gains[c], scales[c] = found
            bias[c] += start
        else:
            return None

    if not op.specialises:
        # `kernels/general.py` adds the activation.
        mode = mode_without_ties(op, shows_negatives=activation(op) not in RECTIFIERS)
        stages = Epilogue((AddBias(), Amplify(), Rescale(mode, None, op.output.dtype)))
        words = np.column_stack([gains, scales])
        return Channels(filters, bias, words, stages, weight_bytes_of(op), True, _largest_input(op))
    # A refitted channel's sums are never negative where its output rises.
    mode = mode_without_ties(op, integer_bounds(op)[0] < zero_point and bool(fits.any()))
    return _rescaled(op, filters, bias, np.column_stack([gains, scales]), mode)


def _to_even(sums: Sums) -> Channels | None:
    """For a layer that meets ties, as one whose scales are all powers of two does."""
    op = sums.op
    if not has_ties(op, sums.mantissas, sums.shifts).any() or sums.fractions.any():
        return None
    scales = scales_to_even(op, sums.mantissas, sums.shifts, sums.extent)
    if scales is None:
        return None
    words = np.column_stack([np.ones_like(sums.bias), scales])
    return _rescaled(op, sums.filters, sums.bias, words, RoundingMode.TO_EVEN)


def _largest_input(op: Op) -> int:
    return max(map(abs, op.input(0).dtype.limits))


def _to_int16(sums: Sums) -> Channels | None:
    """There are too many steps to fit a scale to, so each channel's own must do."""
    op, is_wide = sums.op, OPERATORS[sums.op.kind].is_wide(sums.op)
    # Such a multiplier takes any 32-bit sum to 0.
    is_live = sums.mantissas > 0
    mantissas = (
        short_mantissa(sums.mantissas) << 16 if is_wide and not sums.is_onnx else sums.mantissas
    )
    mantissas, shifts = np.where(is_live, mantissas, 2**30), np.where(is_live, sums.shifts, -1)
    gains, right = 1 << np.maximum(shifts + 1, 0), np.maximum(-shifts, 1)
    offsets = rounding_offset(0, right)
    raised = sums.extent * gains
    if not sums.keeps_own_scale.all() or raised.max() > INT32_MAX:
        return None
    mode = mode_without_ties(op, shows_negatives=integer_bounds(op)[0] < 0)
    # The gain leaves a shift of 1, which would round again where TFLite Micro does not.
    if gains.max() > 1 and mode is not RoundingMode.ONCE:
        return None
    if (multiply_high(raised, mantissas) + offsets).max() >= INT32_MAX:
        return None
    scales = np.column_stack([gains, mantissas, offsets, right])
    return _rescaled(op, sums.filters * is_live[:, None], sums.bias * is_live, scales, mode)


def _split(sums: Sums) -> Channels | None:
    """For any 48-bit bias. Its top is a multiple of 2^16, so rescaling that apart loses nothing."""
    op, mantissas = sums.op, short_mantissa(sums.mantissas).astype(np.int64)
    right = np.where(mantissas > 0, -1 - sums.shifts, 1).astype(np.int64)
    if not can_split(op) or right.min() < 1 or np.abs(sums.bias).max() >= 2**47:
        return None
    top = (sums.bias >> 16) * mantissas + (1 << right - 1)
    if np.abs(top >> right).max() >= 2**30:
        return None
    words = np.column_stack([mantissas << 16, top % (1 << right), right, top >> right])
    floor = [Bound(0, None)] * (activation(op) in RECTIFIERS)
    stages, size = Epilogue((AddBias(), WideRescale(), *floor)), weight_bytes_of(op)
    return Channels(sums.filters, sums.bias & 0xFFFF, words, stages, size, True, _largest_input(op))


def can_split(op: Op) -> bool:
    """Whether the products of an int16 layer with 64-bit sums fit 32 bits, for any weights."""
    operator = OPERATORS[op.kind]
    is_short = op.input(1).count // operator.window(op).out_channels < 2**9
    # The coarse steps of int4 weights often need a multiplier beyond `WideRescale`.
    is_plain = SYMMETRIC.holds(op) and not op.input(1).is_int4 and op.rounding is not Rounding.ONNX
    return is_short and operator.is_wide(op) and is_plain


def weight_bytes_of(op: Op) -> int:
    return sum(tensor.nbytes for tensor in op.present_inputs[1:])


def _rescaled(op: Op, filters: Array, bias: Array, words: Array, mode: RoundingMode) -> Channels:
    """`words` has each channel's gain, and then its `Scale`."""
    amplifies, scales = bool((words[:, 0] > 1).any()), words[:, 1:]
    shared = Scale(*scales[0].tolist()) if (scales == scales[0]).all() and not amplifies else None
    even_bit = Scale(*scales[0].tolist()).shift if mode is RoundingMode.TO_EVEN else 0
    rescale = Rescale(mode, shared, op.output.dtype, even_bit)
    return Channels(
        filters=filters,
        bias=bias,
        scales=words[:, 4 if shared else 1 - amplifies :],
        epilogue=Epilogue.of(op, AddBias(), *[Amplify()] * amplifies, rescale),
        model_bytes=weight_bytes_of(op),
        largest_input=_largest_input(op),
    )


SCALING_RULES = (
    SYMMETRIC,
    Rule(
        "sums that stay clear of 32-bit overflow, and scales that a 31-bit multiplier can match",
        lambda op: prepare_channels(op) is not None,
    ),
)


def channels_of(op: Op) -> Channels:
    """Of a layer that has passed `SCALING_RULES`."""
    channels = prepare_channels(op)
    assert channels is not None
    return channels
