"""What a tile does to a finished sum: a list of stages, stated as arithmetic.

Each instruction set has its own instructions for the stages, and its own encoding of their numbers.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar, NamedTuple

from codegen.ir import DType, Op
from codegen.ops.arithmetic.activation import output_clamp

# The largest shift for which an 8-bit value, shifted left, still leaves room in an int32.
MAX_SHIFT = 22


class RoundingMode(StrEnum):
    """How a `Rescale` makes `high` from a sum `x`, before it adds its offset and shifts.

    TWICE        high = round(x * multiplier / 2^31), less 1 if that is negative
    TWICE_UP     high = round(x * multiplier / 2^31)
    ONCE         high = floor(x * multiplier / 2^31)
    TO_EVEN      high = x * multiplier, plus the bit of that which the shift leaves lowest
    """

    # TFLite Micro's. Its second rounding takes ties away from zero.
    TWICE = "twice"
    # The same where an activation hides negative results, so that ties may go up.
    TWICE_UP = "twice up"
    # ONNX's where no tie can arise, and TFLite's for 64-bit sums.
    ONCE = "once"
    # ONNX's where the multiplier is a small integer over a power of two, so that ties do arise.
    TO_EVEN = "to even"


class Scale(NamedTuple):
    """The numbers of a `Rescale`, for one channel or for all."""

    multiplier: int
    # The output's zero point, shifted left, plus the half step that makes the shift round.
    offset: int
    shift: int


@dataclass(frozen=True)
class AddBias:
    """A tile may instead start its sums from the bias."""

    kind: ClassVar[str] = "bias"


@dataclass(frozen=True)
class Reduce:
    """Shifts a sum right, where the weights and the bias were shifted left."""

    kind: ClassVar[str] = "reduce"
    bits: int


@dataclass(frozen=True)
class Amplify:
    """Multiplies by each channel's own power of two, for multipliers of 1/2 or more."""

    kind: ClassVar[str] = "amplify"


@dataclass(frozen=True)
class Rescale:
    """out = saturate((high + offset) >> shift), where `rounding` defines `high`."""

    kind: ClassVar[str] = "rescale"
    rounding: RoundingMode
    # Set if all channels have one scale, which is then in the code and not among the weights.
    shared: Scale | None
    dtype: DType = DType.INT8
    # With `TO_EVEN` every channel has this shift, so the bit that breaks a tie has a fixed place.
    even_bit: int = 0
    # Set if a second product rounds, shifts and adds this zero point, as some cores can in one
    # instruction. A channel's words are then its multiplier and 2^(32 - shift).
    zero_point: int | None = None


@dataclass(frozen=True)
class Slope:
    """A `Rescale` with one shift for all channels, which a multiply-accumulate can do in one.

    out = saturate((round(x * slope / 2^32) + offset) >> shift)
    """

    kind: ClassVar[str] = "slope"
    shift: int
    dtype: DType = DType.INT8


@dataclass(frozen=True)
class Staircase:
    """A `Rescale` and its clamp, in two 32-bit multiplications. `staircase.py` explains it.

    The bias makes x 0 where the output first rises above `low`. From `span` on, it is `high`.

    steps = x * slope >> SLOPE_BITS
    out   = low + 1 + steps, plus 1 if x << TREAD_BITS >= steps * tread + edge
    """

    kind: ClassVar[str] = "staircase"
    SLOPE_BITS: ClassVar[int] = 23
    TREAD_BITS: ClassVar[int] = 16
    low: int
    high: int
    # If not 0, a second `tread` and `edge` hold from this many steps on.
    bend: int = 0
    dtype: DType = DType.INT8


@dataclass(frozen=True)
class WideRescale:
    """The rescaling of a 64-bit sum. The tile has all of it but the top of the bias, whose share
    of the result is already in `offset` and `base`.

    out = saturate(((floor(x * slope / 2^32) + offset) >> shift) + base)
    """

    kind: ClassVar[str] = "wide rescale"
    dtype: DType = DType.INT16


@dataclass(frozen=True)
class Bound:
    """A clamp. Each end is None unless it is inside the type's own."""

    kind: ClassVar[str] = "clamp"
    low: float | None
    high: float | None


Stage = AddBias | Reduce | Amplify | Rescale | Slope | Staircase | WideRescale | Bound


class Epilogue(tuple[Stage, ...]):
    @classmethod
    def of(cls, op: Op, *stages: Stage) -> "Epilogue":
        """With the layer's activation at the end."""
        dtype = op.output.dtype
        ends = zip(
            output_clamp(op), dtype.limits if dtype.is_integer else (None, None), strict=True
        )
        bound = Bound(*(None if end == limit else end for end, limit in ends))
        return cls((*stages, *[bound] * (bound != Bound(None, None))))

    @property
    def rescale(self) -> Rescale | None:
        return next((stage for stage in self if isinstance(stage, Rescale)), None)

    @property
    def shared(self) -> Scale | None:
        return self.rescale.shared if self.rescale else None

    @property
    def dtype(self) -> DType:
        """The type that an integer tile stores. Sums that are not scaled stay int32."""
        scaling = (s for s in self if isinstance(s, Rescale | Slope | Staircase | WideRescale))
        return next((stage.dtype for stage in scaling), DType.INT32)

    def has(self, kind: str) -> bool:
        return any(stage.kind == kind for stage in self)

    @property
    def narrows(self) -> bool:
        """Whether the tile requantises its sums. Otherwise it stores them whole."""
        return self.dtype is not DType.INT32

    @property
    def words(self) -> int:
        """Words of scale data stored for each channel, after its bias."""
        if self.shared or not self.narrows:
            return 0
        counts = {"amplify": 1, "rescale": 3, "slope": 2, "staircase": 4, "wide rescale": 4}
        if self.rescale and self.rescale.zero_point is not None:
            counts["rescale"] = 2
        bends = sum(isinstance(stage, Staircase) and stage.bend > 0 for stage in self)
        return sum(counts.get(stage.kind, 0) for stage in self) + 2 * bends
