"""Functions of one value. Where that value is a byte, the C looks the reference's results up."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from codegen.ir import Array, Attributes, DType, Op, Rounding
from codegen.ops.arithmetic import curves
from codegen.ops.arithmetic.activation import bounds_in_steps
from codegen.ops.arithmetic.fixed_point import (
    Multiplier,
    rescale,
    round_half_away,
    rounding_shift,
    short_mantissa,
)
from codegen.ops.arithmetic.scales import multiplier_obstacles, requantised, symmetry_obstacles
from codegen.ops.base import KeepsShape, alike
from codegen.ops.elementwise.quantize import quantize
from codegen.support.errors import Obstacle

Real = Callable[[Array], Array]


class Unary(KeepsShape):
    """Quantised values go through the real function in float32, unless a subclass knows better."""

    def __init__(self, function: Real, *types: str) -> None:
        self.function = function
        self.signatures = alike(1, "float32", *types)

    def real(self, op: Op, values: Array) -> Array:
        return self.function(values)

    def table(self, op: Op) -> Array | None:
        """If it is an int16 function that is interpolated between 513 values."""
        return None

    def steps(self, op: Op, centred: Array) -> Array:
        """From the output's zero point, given those from the input's."""
        reals = self.real(op, (centred.astype(np.float32) * op.input(0).scale).astype(np.float64))
        steps = reals.astype(np.float32) * (1 / np.float32(op.output.scale))
        return round_half_away(np.fmin(np.fmax(steps, -(2**17)), 2**17)).astype(np.int64)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        source, values = op.input(0), inputs[0]
        if not source.is_quantised:
            return self.real(
                op, values.astype(np.float64) if source.dtype is DType.FLOAT32 else values
            )
        if (table := self.table(op)) is not None:
            return curves.look_up_16(table, values.astype(np.int64))
        steps = self.steps(op, np.atleast_1d(values).astype(np.int64) - source.zero_point)
        return np.asarray(steps + op.output.zero_point).clip(*op.output.dtype.limits)


class Internal(Unary):
    """A function that TFLite lacks."""

    is_internal = True


class Rescaled(Unary):
    """Has two slopes, each a multiplier, and then a clamp."""

    def __init__(
        self, function: Real, *types: str, bounds: tuple[int | None, int | None] = (None, None)
    ) -> None:
        super().__init__(function, *types)
        self._bounds = bounds

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        if op.output.is_quantised:
            ratio = op.input(0).scale / op.output.scale
            yield from multiplier_obstacles(op, ratio * max(abs(self.slope(op)), 1), 2.0**14)

    def slope(self, op: Op) -> float:
        """Below zero."""
        return -1.0 if op.kind == "ABS" else 1.0

    def multipliers(self, op: Op) -> tuple[Multiplier, Multiplier]:
        """Above zero, and the magnitude of the one below."""
        above, below = (
            Multiplier.of(op.input(0).scale * slope / op.output.scale)
            for slope in (1, abs(self.slope(op)))
        )
        return above, below

    def limits(self, op: Op) -> tuple[int, int]:
        return bounds_in_steps(op.output, *self._bounds, op.rounding)

    def steps(self, op: Op, centred: Array) -> Array:
        above, below = self.multipliers(op)
        if op.kind == "ABS":
            centred = np.abs(centred)
        negative = requantised(op, centred, *below) * (-1 if self.slope(op) < 0 else 1)
        steps = np.where(centred >= 0, requantised(op, centred, *above), negative)
        low, high = (limit - op.output.zero_point for limit in self.limits(op))
        return steps.clip(low, high)


class LeakyAttributes(Attributes):
    slope: float = 1.0


class LeakyRelu(Rescaled):
    attribute_class = LeakyAttributes

    def slope(self, op: Op) -> float:
        return LeakyAttributes.of(op).slope

    def real(self, op: Op, values: Array) -> Array:
        return np.where(values > 0, values, values * self.slope(op))


class Relu6(Rescaled):
    def limits(self, op: Op) -> tuple[int, int]:
        output = op.output
        to_even = op.rounding is Rounding.ONNX
        six = quantize(np.array(6), output.scale, output.zero_point, output.dtype, to_even)
        return output.zero_point, int(six)


class Sigmoid(Unary):
    """LOGISTIC or TANH. As in TFLite, the output's scale is taken as given by its type."""

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        output = op.output
        if not output.is_quantised:
            return
        yield from symmetry_obstacles(op)
        is_unsigned = op.kind == "LOGISTIC" and output.dtype.size == 1
        steps = 2 ** (8 * output.dtype.size - (not is_unsigned))
        zero = output.dtype.limits[0] + (0 if is_unsigned else steps)
        if output.zero_point != zero or abs(output.scale * steps - 1) > 1e-3:
            yield Obstacle(
                f"{output.dtype} {op.kind} needs an output scale of 1/{steps} and zero point {zero}"
            )
        yield from multiplier_obstacles(
            op, op.input(0).scale, 4 if output.dtype.size > 1 else 2.0**16
        )

    def gain(self, op: Op) -> tuple[int, int]:
        """A factor and a right shift, which take an int16 input to the steps of the table."""
        scale = op.input(0).scale
        power = round(math.log2(scale))
        if abs(math.log2(scale) - power) < 1e-3 and 0 <= power + 12 <= (op.kind == "TANH"):
            return 3 << (power + 12), 0
        factor, shift = scale * 4096 * 3, 0
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
        return int(factor), shift

    def steps(self, op: Op, centred: Array) -> Array:
        is_tanh = op.kind == "TANH"
        if op.output.dtype is DType.INT16:
            factor, shift = self.gain(op)
            thirds = (centred * factor + (1 << shift >> 1)) >> shift
            return (curves.tanh_16 if is_tanh else curves.logistic_16)(thirds)
        if op.output.dtype is DType.UINT8:
            return super().steps(op, centred)
        multiplier = Multiplier.of(op.input(0).scale * 2**27)
        radius = math.floor(15 * 2.0 ** (27 - multiplier.shift))
        q4 = rescale(np.where(np.abs(centred) < radius, centred, 0), *multiplier)
        q0 = curves.tanh_q0(q4) if is_tanh else curves.logistic_q0(q4)
        inside = rounding_shift(q0, 23 + is_tanh)
        return np.where(centred <= -radius, -256, np.where(centred >= radius, 256, inside))


class HardSwish(Unary):
    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from multiplier_obstacles(op, op.input(0).scale / op.output.scale, 128)

    def steps(self, op: Op, centred: Array) -> Array:
        def times(values: Array, multiplier: Multiplier) -> Array:
            return np.asarray((values * short_mantissa(multiplier.mantissa) + 2**14) >> 15)

        def shifted(values: Array, bits: int) -> Array:
            # TFLite's mask for the remainder has 16 bits, so longer shifts round away from zero.
            return np.where(values < 0, -1, 1) if 16 <= bits < 32 else rounding_shift(values, bits)

        # Only LiteRT has uint8, and it works these ratios out in float32.
        precision = np.float32 if op.output.dtype is DType.UINT8 else np.float64
        fine, scale = centred << 7, op.input(0).scale / 128
        output, knee = (
            Multiplier.of(float(precision(scale / s))) for s in (op.output.scale, 3 / 32768)
        )
        if knee.shift > 0:
            ramp = times((fine << min(knee.shift - 1, 16)).clip(-32768, 32767), knee) * 2
        else:
            ramp = shifted(times(fine, knee), -knee.shift)
        product = ((ramp.clip(-32768, 32767) + 2**15) >> 1) * times(fine, output)
        return shifted(np.sign(product) * (np.abs(product) >> 15), -output.shift)


class SquareRoot(Unary):
    def steps(self, op: Op, centred: Array) -> Array:
        """LiteRT truncates here, where it rounds for other functions."""
        roots = np.sqrt(np.maximum(centred, 0).astype(np.float32) * np.float32(op.input(0).scale))
        return np.asarray(np.minimum(roots / np.float32(op.output.scale), 2**17), np.int64)


class InverseSquareRoot(Unary):
    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from symmetry_obstacles(op)
        yield from multiplier_obstacles(op, self.gain(op))

    def gain(self, op: Op) -> float:
        return 1 / (math.sqrt(op.input(0).scale) * op.output.scale)

    def table(self, op: Op) -> Array | None:
        def function(x: Array) -> Array:
            roots = np.sqrt(np.where(x > 0, x, 1).astype(np.float32))
            return np.where(x > 0, 1 / roots, 32767 * np.float32(op.output.scale))

        return _table_16(op, function) if op.rounding is Rounding.LITERT else None

    def steps(self, op: Op, centred: Array) -> Array:
        """TFLite stops at a negative input. Here it gives what zero gives, the highest value."""
        mantissa, shift = Multiplier.of(self.gain(op))
        values, places = np.unique(centred, return_inverse=True)
        mantissas, shifts = np.array([curves.inverse_square_root(v) for v in values.tolist()]).T
        steps = rescale(rescale(np.ones_like(values), mantissas, shifts + 20), mantissa, shift - 20)
        return np.where(values > 0, steps, 2**16)[places].reshape(centred.shape)


class GeluAttributes(Attributes):
    uses_tanh: bool = False


class Gelu(Unary):
    attribute_class = GeluAttributes

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from symmetry_obstacles(op)

    def table(self, op: Op) -> Array | None:
        def function(values: Array) -> Array:
            """Rounded to float32 where LiteRT's is, since 16 bits show the difference."""
            x = values.astype(np.float32)
            if not GeluAttributes.of(op).uses_tanh:
                return np.asarray(x / 2 * _erfc(x * -math.sqrt(0.5)).astype(np.float32))
            inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
            return np.asarray(x / 2 * (1 + np.tanh(inner, dtype=np.float64).astype(np.float32)))

        return _table_16(op, function)

    def real(self, op: Op, values: Array) -> Array:
        if not GeluAttributes.of(op).uses_tanh:
            return self.function(values)
        inner = math.sqrt(2 / math.pi) * (values + 0.044715 * values**3)
        return np.asarray(values / (1 + np.exp(-2 * inner)))


def _table_16(op: Op, function: Real) -> Array | None:
    if op.output.dtype is not DType.INT16:
        return None
    return curves.table_16(function, op.input(0).scale, 0, op.output.scale)


_erfc = np.vectorize(math.erfc)


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * _erfc(-x / math.sqrt(2)))


def _relu(kind: type[Rescaled], low: int, high: int | None, *types: str) -> Rescaled:
    return kind(lambda x: np.clip(x, low, high), "int8", "uint8", *types, bounds=(low, high))


_QUANTISED = ("int8", "uint8", "int16")

OPERATORS: dict[str, Unary] = {
    "ABS": Rescaled(np.abs, "int8", "int16", "raw int16", "int32"),
    "ATAN": Internal(np.arctan),
    "CEIL": Unary(np.ceil),
    "COS": Unary(np.cos),
    "ELU": Unary(lambda x: np.where(x < 0, np.expm1(x), x), "int8"),
    "ERF": Internal(np.vectorize(math.erf, otypes=[float])),
    "EXP": Unary(np.exp, "int8"),
    "EXPM1": Internal(np.expm1),
    "FLOOR": Unary(np.floor),
    "GELU": Gelu(_gelu, *_QUANTISED),
    "HARD_SWISH": HardSwish(lambda x: x * np.clip(x + 3, 0, 6) / 6, "int8", "uint8"),
    "LEAKY_RELU": LeakyRelu(np.positive, *_QUANTISED),
    "LOG": Unary(np.log, "int8"),
    "LOG1P": Internal(np.log1p),
    "LOGISTIC": Sigmoid(lambda x: 1 / (1 + np.exp(-x)), *_QUANTISED),
    "NEG": Unary(np.negative, "int32", "int64"),
    "RELU": _relu(Rescaled, 0, None, "int16"),
    "RELU6": _relu(Relu6, 0, 6, "int16"),
    "RELU_0_TO_1": _relu(Rescaled, 0, 1),
    "RELU_N1_TO_1": _relu(Rescaled, -1, 1),
    "ROUND": Unary(np.rint),
    "RSQRT": InverseSquareRoot(lambda x: 1 / np.sqrt(x), "int8", "int16"),
    "SIGN": Unary(np.sign, "int32"),
    "SIN": Unary(np.sin),
    "SOFTPLUS": Internal(lambda x: np.logaddexp(x, 0)),
    "SQRT": SquareRoot(np.sqrt, "int8", "int16"),
    "SQUARE": Unary(np.square),
    "TANH": Sigmoid(np.tanh, *_QUANTISED),
}
