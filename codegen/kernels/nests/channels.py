"""Rewrites an int8 linear layer's channels into the form that every tile finishes cheaply."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.nests.epilogue import AddBias, Epilogue, Rescale, Scale
from codegen.kernels.protocol import SPECIALISES, Rule
from codegen.ops.activation import integer_bounds
from codegen.ops.binary import scaling
from codegen.ops.fixed_point import INT32_MAX, multiply_high, rescale
from codegen.ops.linear import OPERATORS

# The largest shift for which an int8 value, shifted left, still leaves room in an int32.
MAX_SHIFT = 22


@dataclass(frozen=True, eq=False)
class Channels:
    # [channel, tap and input channel], as int64.
    filters: Array
    # With the input's zero point folded in, so padding must be given that value.
    bias: Array
    # [channel, word]: a `Scale`, or no words if it is shared.
    scales: Array
    epilogue: Epilogue
    # Bytes of the model's own weights and bias.
    model_bytes: int

    @property
    def largest_sum(self) -> int:
        """In magnitude, whatever the input."""
        return int((np.abs(self.bias) + 128 * np.abs(self.filters).sum(axis=1)).max())


def smmlar_factor(mantissa: Array | int) -> Array | int:
    """Twice the mantissa needs 33 bits. SMMLAR adds the top one back through its accumulator."""
    return 2 * mantissa - 2**32


def rounding_offset(zero_point: int, shift: Array | int) -> Array | int:
    return (2 * zero_point + 1) << (shift - 1)


@lru_cache(maxsize=2)
def prepare_channels(op: Op) -> Channels | None:
    """None if some channel's arithmetic does not fit the form above."""
    operator = OPERATORS[op.kind]
    count = operator.window(op).out_channels
    filters = operator.filters(op).reshape(count, -1).astype(np.int64)
    bias = operator.bias(op) - op.input(0).zero_point * filters.sum(axis=1)
    mantissas, shifts = (np.broadcast_to(part, count) for part in operator.multipliers(op))
    zero_point, (low, high) = op.output.zero_point, integer_bounds(op)

    least = bias + np.minimum(filters * -128, filters * 127).sum(axis=1)
    most = bias + np.maximum(filters * -128, filters * 127).sum(axis=1)
    extent = np.maximum(-least, most)
    if (extent > INT32_MAX >> np.maximum(shifts, 0)).any():
        return None

    right = np.clip(-shifts, 1, MAX_SHIFT)
    offsets = rounding_offset(zero_point, right)
    scales = np.stack([smmlar_factor(mantissas), offsets, right], axis=1)
    fits = (right == -shifts) & (multiply_high(extent, mantissas) + np.abs(offsets) < INT32_MAX)
    for c in np.flatnonzero(~fits):

        def result(x: int, c: np.intp = c) -> int:
            scaled = int(rescale(np.array(x), mantissas[c], shifts[c]))
            return min(max(scaled + zero_point, low), high)

        # Such a channel nearly always has a tiny multiplier, so its output takes one or two
        # values. Any scale that steps at the same sum then gives the same bits.
        sums = range(least[c], most[c] + 1)
        first, last = result(sums[0]), result(sums[-1])
        if first == last:
            filters[c], bias[c] = 0, 0
        elif last == first + 1 and len(sums) < 2**MAX_SHIFT:
            bias[c] -= sums[bisect_left(sums, last, key=result)] + 1
        else:
            return None
        scales[c] = smmlar_factor(2**30), last << MAX_SHIFT, MAX_SHIFT

    shared = Scale(*scales[0].tolist()) if (scales == scales[0]).all() else None
    return Channels(
        filters=filters,
        bias=bias,
        scales=scales[:, :0] if shared else scales,
        epilogue=Epilogue.of(op, AddBias(), Rescale(low < zero_point, shared)),
        model_bytes=sum(tensor.nbytes for tensor in op.present_inputs[1:]),
    )


SCALING_RULES = (
    SPECIALISES,
    Rule("TFLite Micro's rounding", lambda op: not OPERATORS[op.kind].rounds_once(op)),
    Rule(
        "multipliers below 1/2, and sums that stay clear of 32-bit overflow",
        lambda op: prepare_channels(op) is not None,
    ),
)


def channels_of(op: Op) -> Channels:
    """Of a layer that has passed `SCALING_RULES`."""
    channels = prepare_channels(op)
    assert channels is not None
    return channels


def short_epilogue(op: Op) -> Epilogue | None:
    """The same form for MUL, ADD or SUB, if the multiplier allows it. Values are within 2^30."""
    mantissa, shift = scaling(op).multiplier
    zero_point, (low, _) = op.output.zero_point, integer_bounds(op)
    if not 1 <= -shift <= (MAX_SHIFT if zero_point else 30):
        return None
    scale = Scale(int(smmlar_factor(mantissa)), int(rounding_offset(zero_point, -shift)), -shift)
    return Epilogue.of(op, Rescale(low < zero_point, scale))
