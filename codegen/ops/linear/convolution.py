"""CONV_2D, DEPTHWISE_CONV_2D and FULLY_CONNECTED: all grouped convolutions, in other layouts."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import ClassVar

import numpy as np

from codegen.ir import Array, DType, Op, Rounding, Shape, Tensor, format_shape
from codegen.ir.geometry import Axis, Window
from codegen.ops.arithmetic import scales
from codegen.ops.arithmetic.activation import Fused, output_clamp
from codegen.ops.arithmetic.fixed_point import MULTIPLIER_LIMIT, round_half_away, wrap32
from codegen.ops.arithmetic.scales import multiplier_obstacles
from codegen.ops.base import INDEX, PACKED, Signature, spelled
from codegen.ops.linear.sliding import (
    Sliding,
    SlidingAttributes,
    require_rank,
    sliding_axes,
    window_taps,
)
from codegen.support.errors import BadLayer, Obstacle

FRACTION_BITS = 16

_BIASES = {"float32": "float32", "int8": "int32", "uint8": "int32", "int16": INDEX}


class LinearAttributes(Fused):
    # Whether int16 sums have 32 bits, where there is no bias whose type says so.
    narrow_sums: bool = False
    # Whether a float input is first rounded to 8 bits, if the weights are integers.
    rounds_input: bool = field(default=True, repr=False)
    # An ONNX file may leave a bias in float. For each channel, this is what rounding it to an
    # integer lost, with `FRACTION_BITS` bits. Only ONNX's rounding takes it into account.
    bias_fractions: tuple[int, ...] = field(default=(), repr=False)


class ConvolutionAttributes(LinearAttributes, SlidingAttributes):
    pass


class DenseAttributes(LinearAttributes):
    keeps_rank: bool = False
    # Whether a float input is rounded around a zero point, if the weights are integers.
    asymmetric_inputs: bool = False


def _signature(values: str, weights: str) -> Signature:
    inputs = spelled(values), spelled(weights), _BIASES[values]
    return Signature(inputs, spelled(values), optional=1)


class Linear(Sliding):
    signatures = {
        **{name: _signature(name, name) for name in ("float32", "int8", "uint8")},
        "int16": _signature("int16", "int8"),
        "float32 by int8": _signature("float32", "int8"),
        **{
            f"{values} by {weights}": _signature(values, weights)
            for values in ("float32", "int8", "int16")
            for weights in PACKED
        },
    }
    constant_inputs = {1: "weights", 2: "bias"}
    per_channel_inputs = (1,)
    # The axis of the stored weights that counts output channels.
    channel_axis: ClassVar[int] = 0

    @abstractmethod
    def filters(self, op: Op) -> Array:
        """The weights as [output channel, row, column, input channel of its group]."""

    def bias(self, op: Op) -> Array:
        bias = op.optional_input(2)
        if bias is not None:
            return bias.value.reshape(-1)
        dtype = np.float32 if op.output.dtype is DType.FLOAT32 else np.int32
        return np.zeros(op.input(1).shape[self.channel_axis], dtype)

    def bias_fractions(self, op: Op) -> Array | None:
        fractions = LinearAttributes.of(op).bias_fractions
        return np.array(fractions) if any(fractions) and op.rounding is Rounding.ONNX else None

    def scales_in_double(self, op: Op) -> bool:
        """Whether sums are scaled as LiteRT's round(sum * multiplier), in double precision."""
        return False

    def is_wide(self, op: Op) -> bool:
        """Whether sums have 64 bits."""
        bias = op.optional_input(2)
        narrow = bias.dtype is DType.INT32 if bias else LinearAttributes.of(op).narrow_sums
        return op.output.dtype is DType.INT16 and not narrow

    real_multipliers = staticmethod(scales.real_multipliers)
    multipliers = staticmethod(scales.multipliers)

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        quantization = op.input(1).quantization
        if quantization is None or quantization.block:
            return
        if op.output.dtype is DType.UINT8:
            if quantization.per_channel:
                yield Obstacle("its uint8 weights have a scale for each channel")
        elif any(quantization.zero_points):
            yield Obstacle(
                "its int8 weights have a zero point other than 0",
                "Quantise the weights symmetrically, as the TFLite converter does.",
            )
        if quantization.per_channel and quantization.axis != self.channel_axis:
            yield Obstacle("its weights' scales do not run along the output channels")
        is_fine = op.output.dtype is DType.INT16 and self.scales_in_double(op)
        limit = 128 if self.is_wide(op) or is_fine else MULTIPLIER_LIMIT
        yield from multiplier_obstacles(op, self.real_multipliers(op).max(), limit)

    def output_shape(self, op: Op) -> Shape:
        shape = super().output_shape(op)
        bias = op.optional_input(2)
        if bias is not None and bias.count != shape[-1]:
            raise BadLayer(f"it has {shape[-1]} output channels and {bias.count} biases")
        return shape

    def macs(self, op: Op) -> int:
        window = self.window(op)
        return op.output.count * window.taps * window.depth

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        window = self.window(op)
        image = inputs[0].reshape(
            window.batches, window.rows.size, window.columns.size, window.groups, window.depth
        )
        filters, quantization = self.filters(op), op.input(1).quantization
        if quantization and quantization.block:
            gains = np.array(quantization.scales, np.float32).repeat(quantization.block)
            filters = filters * gains.reshape(filters.shape)
        filters = filters.reshape(window.groups, -1, *filters.shape[1:])
        if op.output.dtype is DType.FLOAT32:
            return self.finish(op, _float_sums(window, image, filters))
        centred = image.astype(np.float64) - op.input(0).zero_point
        weights = filters.astype(np.int16) - op.input(1).zero_point
        return self.finish(op, _integer_sums(window, centred, weights))

    def finish(self, op: Op, sums: Array) -> Array:
        """The output, given the sums of products."""
        if op.output.dtype is DType.FLOAT32:
            if op.input(1).is_quantised and not op.input(1).block:
                sums = sums * self.real_multipliers(op).astype(np.float32)
            return output_clamp(op).apply(sums + self.bias(op))
        sums = sums.astype(np.int64) + self.bias(op)
        sums = sums if self.is_wide(op) else wrap32(sums)
        mantissas, shifts = self.multipliers(op)
        if (fractions := self.bias_fractions(op)) is not None:
            sums, shifts = (sums << FRACTION_BITS) + fractions, shifts - FRACTION_BITS
        if self.scales_in_double(op):
            scaled = round_half_away(sums * self.real_multipliers(op))
        else:
            scaled = scales.requantised(op, sums, mantissas, shifts, self.is_wide(op))
        return output_clamp(op).apply(scaled + op.output.zero_point)


def _integer_sums(window: Window, image: Array, filters: Array) -> Array:
    """Sums stay far below 2^53, so float64 is exact, and numpy multiplies it much faster."""
    sums = np.zeros((*window.output_shape[:3], *filters.shape[:2]))
    for y, x, outputs, pixels in window_taps(window):
        tap = filters[:, :, y, x].astype(np.float64)
        if window.groups == 1:
            sums[outputs][..., 0, :] += image[pixels][..., 0, :] @ tap[0].T
        else:
            sums[outputs] += np.einsum("nhwgd,gcd->nhwgc", image[pixels], tap)
    return sums.astype(np.int64).reshape(window.output_shape)


def _float_sums(window: Window, image: Array, filters: Array) -> Array:
    """Added one product at a time, in TFLite's order, so that any machine gives the same bits."""
    sums = np.zeros((*window.output_shape[:3], *filters.shape[:2]), np.float32)
    for y, x, outputs, pixels in window_taps(window):
        for i in range(window.depth):
            sums[outputs] += image[pixels][..., i, None] * filters[:, :, y, x, i]
    return sums.reshape(window.output_shape)


class Convolution(Linear):
    attribute_class = ConvolutionAttributes
    pads_with_zero = True

    def window(self, op: Op) -> Window:
        channels, height, width, depth = require_rank(op.input(1), 4, "weights tensor")
        rows, columns = sliding_axes(op, height, width)
        batches, *_, in_channels = op.input(0).shape
        if in_channels % depth or channels % (in_channels // depth):
            raise channel_mismatch(op)
        return Window(batches, rows, columns, in_channels, channels, in_channels // depth)

    def filters(self, op: Op) -> Array:
        return op.input(1).value


class Depthwise(Linear):
    attribute_class = ConvolutionAttributes
    channel_axis = 3
    pads_with_zero = True

    def window(self, op: Op) -> Window:
        # The depth multiplier follows from the shapes; the stored option is sometimes stale.
        leading, height, width, channels = require_rank(op.input(1), 4, "weights tensor")
        rows, columns = sliding_axes(op, height, width)
        batches, *_, in_channels = op.input(0).shape
        if leading != 1 or channels % in_channels:
            raise channel_mismatch(op)
        return Window(batches, rows, columns, in_channels, channels, in_channels)

    def filters(self, op: Op) -> Array:
        return op.input(1).value.transpose(3, 1, 2, 0)


class FullyConnected(Linear):
    attribute_class = DenseAttributes
    takes_blocks = True

    def window(self, op: Op) -> Window:
        channels, depth = require_rank(op.input(1), 2, "weights tensor")
        rows, rest = divmod(op.input(0).count, depth)
        if rest:
            raise channel_mismatch(op)
        return Window(1, Axis(rows), Axis(1), depth, channels)

    def filters(self, op: Op) -> Array:
        return op.input(1).value[:, None, None, :]

    def scales_in_double(self, op: Op) -> bool:
        if op.rounding is Rounding.ONNX:
            return False
        is_in_tflm = self.signature(op) in ("int8", "int16", "int8 by int4")
        return op.output.is_quantised and (op.rounding is Rounding.LITERT or not is_in_tflm)

    def output_shape(self, op: Op) -> Shape:
        _, rows, _, channels = super().output_shape(op)
        if not DenseAttributes.of(op).keeps_rank:
            return rows, channels
        leading = op.input(0).shape[:-1]
        if math.prod(leading) != rows:
            raise channel_mismatch(op)
        return *leading, channels


def is_mostly_zeros(weights: Tensor) -> bool:
    """Whether a float product is faster for skipping the zeros, as with a matrix of mel bands.

    Skipping costs about five times as much for each weight that is left.
    """
    is_large = weights.is_constant and weights.count >= 256 and not weights.packed_bits
    return is_large and 6 * int(np.count_nonzero(weights.value)) <= weights.count


def channel_mismatch(op: Op) -> BadLayer:
    source, weights = (format_shape(op.input(position).shape) for position in (0, 1))
    return BadLayer(f"its weights ({weights}) do not fit its input ({source})")


OPERATORS: dict[str, Linear] = {
    "CONV_2D": Convolution(),
    "DEPTHWISE_CONV_2D": Depthwise(),
    "FULLY_CONNECTED": FullyConnected(),
}
