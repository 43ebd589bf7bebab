"""An int8 ADD or SUB as one affine map of its operands, in place of three rescalings.

Two int8 operands have only 65,536 pairs of values, so a map is checked against every result.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Op, Rounding
from codegen.ops.arithmetic.activation import Clamp, output_clamp
from codegen.ops.arithmetic.fixed_point import INT32_MAX, Multiplier, rescale, rescale_to_even
from codegen.ops.elementwise.binary import Term, scaling

# Every value of the first operand, as a column, and of the second, as a row.
FIRSTS, SECONDS = np.arange(-128, 128, dtype=np.int64)[:, None], np.arange(-128, 128, dtype=np.int64)
_FUNCTIONS = {"+": np.add, "-": np.subtract, "*": np.multiply}
# The furthest that a slope is moved from its nearest integer, in search of an exact map.
_MOST_NUDGE = 4


class Arithmetic(NamedTuple):
    """All that decides the results of a MUL, ADD or SUB of int8 values."""

    symbol: str
    terms: tuple[Term, Term]
    multiplier: Multiplier
    rounding: Rounding
    zero_point: int
    clamp: Clamp

    @classmethod
    def of(cls, op: Op) -> "Arithmetic":
        scales, symbol = scaling(op), {"MUL": "*", "ADD": "+", "SUB": "-"}[op.kind]
        output = op.output.zero_point, output_clamp(op)
        return cls(symbol, scales.terms, scales.multiplier, op.rounding, *output)

    def results(self) -> Array:
        """The exact result of each of `FIRSTS` with each of `SECONDS`."""
        first, second = self.terms[0].apply(FIRSTS), self.terms[1].apply(SECONDS)
        scale = rescale_to_even if self.rounding is Rounding.ONNX else rescale
        steps = scale(_FUNCTIONS[self.symbol](first, second), *self.multiplier)
        return self.clamp.apply(steps.astype(np.int64) + self.zero_point).astype(np.int64)

    def slopes(self) -> tuple[float, float]:
        """How far a sum's result moves with one step of each operand, before any rounding."""
        first, second = (t.gain * _real(t.multiplier) * _real(self.multiplier) for t in self.terms)
        return first, -second if self.symbol == "-" else second


def _real(multiplier: Multiplier | None) -> float:
    return multiplier.mantissa * 2.0 ** (multiplier.shift - 31) if multiplier else 1.0


class WordMap(NamedTuple):
    """result = clamp((a * slopes[0] + b * slopes[1] + intercept) >> shift), all within 32 bits."""

    slopes: tuple[int, int]
    intercept: int
    shift: int


@lru_cache(maxsize=256)
def word_map(arithmetic: Arithmetic) -> WordMap | None:
    """Of an ADD or a SUB. There is none if, for one, ties go away from zero on both sides."""
    levels, reals, clamp = arithmetic.results(), arithmetic.slopes(), arithmetic.clamp
    zeros = (real * term.zero_point for real, term in zip(reals, arithmetic.terms, strict=True))
    largest = 128 * sum(map(abs, reals)) + abs(arithmetic.zero_point - sum(zeros)) + 2
    shift = 31 - int(np.frexp(largest)[1])
    # Beyond an end of the clamp, the map is free to be any lower or any higher.
    reached, short = levels != clamp.low, levels != clamp.high
    if shift < 1 or not reached.any() or not short.any():
        return None
    nearest = [round(real * 2**shift) for real in reals]
    rests = (levels << shift) - FIRSTS * nearest[0] - SECONDS * nearest[1]
    span = range(-_MOST_NUDGE, _MOST_NUDGE + 1)
    nudges = np.array([(first, second) for first in span for second in span])
    least = _largest_after(nudges, rests, reached)
    most = (1 << shift) - 1 - _largest_after(-nudges, -rests, short)
    for index in np.flatnonzero(least <= most):
        (first, second), intercept = (nearest + nudges[index]).tolist(), int(least[index])
        if 128 * (abs(first) + abs(second)) + abs(intercept) <= INT32_MAX:
            return WordMap((first, second), intercept, shift)
    return None


def _largest_after(nudges: Array, rests: Array, counts: Array) -> Array:
    """For each pair of nudges, the largest of the `rests` that count, less what the nudges add."""
    # The nudges move two rests by no more than this against each other.
    contends = counts & (rests >= rests[counts].max() - 2 * 255 * _MOST_NUDGE)
    operands = np.argwhere(contends) - 128
    return np.asarray((rests[contends][:, None] - operands @ nudges.T).max(axis=0))
