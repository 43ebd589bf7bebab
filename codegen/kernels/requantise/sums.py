"""The sums that an integer layer with weights can reach, and the outputs that they give."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from codegen.ir import Array, Op, Rounding
from codegen.kernels.requantise.modes import has_ties
from codegen.kernels.requantise.thresholds import (
    Stairs,
    rounded_in_double,
    rounded_to_even,
    rounded_twice,
)
from codegen.ops.arithmetic.activation import integer_bounds
from codegen.ops.arithmetic.fixed_point import rescale, rescale_to_even, round_half_away
from codegen.ops.linear.convolution import FRACTION_BITS, OPERATORS


@dataclass(frozen=True, eq=False)
class Sums:
    """Each array has an entry for each output channel."""

    op: Op
    filters: Array
    bias: Array
    # The bounds of each channel's sum.
    least: Array
    most: Array
    mantissas: Array
    shifts: Array
    # Only if the layer scales in double precision.
    reals: Array | None
    # Of each channel's bias.
    fractions: Array

    @classmethod
    def of(cls, op: Op) -> "Sums":
        operator = OPERATORS[op.kind]
        count = operator.window(op).out_channels
        filters = operator.filters(op).reshape(count, -1).astype(np.int64)
        filters -= op.input(1).zero_point
        # A 64-bit bias is still too large when clipped, and cannot overflow here.
        bias = np.clip(operator.bias(op).astype(np.int64), -(2**60), 2**60)
        bias -= op.input(0).zero_point * filters.sum(axis=1)
        rising, falling = np.maximum(filters, 0).sum(axis=1), np.minimum(filters, 0).sum(axis=1)
        low, high = op.input(0).dtype.limits
        least, most = bias + low * rising + high * falling, bias + high * rising + low * falling
        mantissas, shifts = (np.broadcast_to(part, count) for part in operator.multipliers(op))
        reals = np.broadcast_to(operator.real_multipliers(op), count)
        doubles = reals if operator.scales_in_double(op) else None
        fractions = operator.bias_fractions(op)
        fractions = np.zeros_like(bias) if fractions is None else fractions
        return cls(op, filters, bias, least, most, mantissas, shifts, doubles, fractions)

    @property
    def is_onnx(self) -> bool:
        return self.op.rounding is Rounding.ONNX

    @cached_property
    def keeps_own_scale(self) -> Array:
        """For each channel, whether a `Rescale` by its own multiplier gives the right bits."""
        if self.is_onnx:
            ties = has_ties(self.op, self.mantissas, self.shifts)
            return np.asarray(~ties & (self.fractions == 0))
        return np.full(len(self.bias), self.reals is None)

    @cached_property
    def extent(self) -> Array:
        """The largest magnitude of each channel's sum."""
        return np.asarray(np.maximum(-self.least, self.most))

    def results(self, sums: Array, c: int | slice = slice(None)) -> Array:
        if self.is_onnx:
            exact = (sums << FRACTION_BITS) + self.fractions[c]
            scaled = rescale_to_even(exact, self.mantissas[c], self.shifts[c] - FRACTION_BITS)
        elif self.reals is None:
            scaled = rescale(sums, self.mantissas[c], self.shifts[c])
        else:
            scaled = round_half_away(sums * self.reals[c]).astype(np.int64)
        return np.asarray(np.clip(scaled + self.op.output.zero_point, *integer_bounds(self.op)))

    @cached_property
    def ends(self) -> list[tuple[int, int]]:
        """Each channel's least and greatest output."""
        return list(zip(*(self.results(s).tolist() for s in (self.least, self.most)), strict=True))

    def thresholds(self, c: int, levels: Array) -> Array:
        """The least sums at which the output of a channel is at least each of `levels`."""
        steps = levels - self.op.output.zero_point
        mantissa, shift = int(self.mantissas[c]), int(self.shifts[c])
        if self.is_onnx:
            return rounded_to_even(steps, mantissa, shift, int(self.fractions[c]))
        if self.reals is None:
            return rounded_twice(steps, mantissa, shift)
        return rounded_in_double(steps, self.reals[c])

    def stairs(self, c: int) -> Stairs:
        """Where the output of a channel rises, which it must do at least once."""
        first, last = self.ends[c]
        levels = np.arange(first + 1, last + 1, dtype=np.int64)
        sums = self.thresholds(c, levels)
        # Where no clamp ends the stairs, the bounds of the sum do.
        low, high = integer_bounds(self.op)
        reached = np.append(levels, first), np.append(sums, self.least[c])
        short = np.append(levels, last + 1), np.append(sums - 1, self.most[c])
        return Stairs(
            reached if first > low else (levels, sums), short if last < high else (levels, sums - 1)
        )


@lru_cache(maxsize=2)
def sums_of(op: Op) -> Sums:
    return Sums.of(op)
