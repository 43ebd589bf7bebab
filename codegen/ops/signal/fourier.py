"""SignalRfft and SignalIrfft: real FFTs of radix 4 and 2. Integers scale down at each stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from codegen.ir import Array, Attributes, DType, Op, Shape, format_shape
from codegen.ops.base import Operator, alike
from codegen.ops.signal.fft import Fft
from codegen.support.errors import BadLayer, Obstacle

# Complex values here are arrays whose last axis is the real and the imaginary part.
_CONJUGATE = (1, -1)


@dataclass(frozen=True)
class _Fractions:
    """Arithmetic on int64 arrays that stand for fractions of a narrower type, and wrap in it."""

    dtype: DType

    def wrapped(self, values: Array) -> Array:
        return values.astype(self.dtype.numpy).astype(np.int64)

    def _rounded(self, products: Array) -> Array:
        bits = 8 * self.dtype.size - 1
        return self.wrapped((products + 2 ** (bits - 1)) >> bits)

    def divided(self, values: Array, divisor: int) -> Array:
        return self._rounded(self.wrapped(values) * (self.dtype.limits[1] // divisor))

    def times(self, a: Array, b: Array) -> Array:
        parts = [
            a[..., 0] * b[..., 0] - a[..., 1] * b[..., 1],
            a[..., 0] * b[..., 1] + a[..., 1] * b[..., 0],
        ]
        return self._rounded(np.stack(parts, -1))


class FourierAttributes(Attributes):
    transform_size: Annotated[int, range(2**31)]


class Fourier(Operator):
    attribute_class = FourierAttributes
    signatures = alike(1, "raw int16", "int32", "float32")
    is_custom = True
    is_inverse: ClassVar[bool]

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        if FourierAttributes.of(op).transform_size not in [2**bits for bits in range(2, 16)]:
            yield Obstacle(
                "its length must be a power of two, from 4 to 32,768",
                "Raise its fft_length to the next one.",
            )

    def fft(self, op: Op) -> Fft:
        size = FourierAttributes.of(op).transform_size
        return Fft(size, op.output.dtype, self.is_inverse, is_real=True)

    def points(self, op: Op) -> int:
        """Of the complex transform, which takes the real values in pairs."""
        return self.fft(op).points

    def _transformed(self, op: Op, pairs: Array) -> Array:
        fft, q = self.fft(op), _Fractions(op.output.dtype)
        points, twiddles, values = fft.points, fft.twiddles, pairs[:, fft.order]
        for radix, length in fft.stages:
            first, *rest = np.moveaxis(q.divided(values, radix).reshape(-1, radix, length, 2), 1, 0)
            stride = np.arange(length) * (points // (radix * length))
            turned = [q.times(part, twiddles[stride * k]) for k, part in enumerate(rest, 1)]
            if radix == 2:
                joined = [first + turned[0], first - turned[0]]
            else:
                even, odd, total = first + turned[1], first - turned[1], turned[0] + turned[2]
                across = (turned[2] - turned[0])[..., ::-1] * _CONJUGATE * fft.direction
                joined = [even + total, odd + across, even - total, odd - across]
            values = q.wrapped(np.stack(joined, 1))
        return values.reshape(pairs.shape)

    def _mirrored(self, op: Op, pairs: Array, count: int) -> Array:
        """`count` bins, each mixed with its mirror image. The first and any extra one are 0."""
        points, q = self.points(op), _Fractions(op.output.dtype)
        below = np.arange(1, points // 2 + 1)
        low = q.divided(pairs[:, below], 2)
        high = q.divided(pairs[:, points - below] * _CONJUGATE, 2)
        total, turn = q.wrapped(low + high), q.times(q.wrapped(low - high), self.fft(op).untangling)
        mixed = np.zeros((len(pairs), count, 2), np.int64)
        mixed[:, below] = total + turn
        mixed[:, points - below] = (total - turn) * _CONJUGATE
        return mixed


class Forward(Fourier):
    is_inverse = False

    def output_shape(self, op: Op) -> Shape:
        length, shape = 2 * self.points(op), op.input(0).shape
        if not shape or shape[-1] > length:
            raise BadLayer(f"its length, {length}, must hold a row of {format_shape(shape)}")
        return *shape[:-1], length + 2

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        points, rows = self.points(op), inputs[0].reshape(-1, op.input(0).shape[-1])
        if not op.output.dtype.is_integer:
            return np.fft.rfft(rows.astype(np.float64), 2 * points).view(np.float64)
        padded = np.pad(rows.astype(np.int64), ((0, 0), (0, 2 * points - rows.shape[1])))
        values = self._transformed(op, padded.reshape(len(rows), points, 2))
        # The sums that are halved are C ints.
        spectrum = self._mirrored(op, values, points + 1).astype(np.int32) >> 1
        level = _Fractions(op.output.dtype).divided(values[:, 0], 2)
        spectrum[:, 0, 0], spectrum[:, points, 0] = level.sum(-1), level @ _CONJUGATE
        return spectrum


class Inverse(Fourier):
    is_inverse = True

    def output_shape(self, op: Op) -> Shape:
        length, shape = 2 * self.points(op), op.input(0).shape
        if shape[-1:] != (length + 2,):
            raise BadLayer(
                f"its input is {format_shape(shape)}, and its length needs rows of {length + 2}"
            )
        return *shape[:-1], length

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        points = self.points(op)
        if not op.output.dtype.is_integer:
            return np.fft.irfft(inputs[0].astype(np.float64).view(np.complex128))
        spectrum = inputs[0].reshape(-1, points + 1, 2).astype(np.int64)
        pairs = self._mirrored(op, spectrum, points)
        level = spectrum[:, 0, :1] + spectrum[:, points, :1] * _CONJUGATE
        pairs[:, 0] = _Fractions(op.output.dtype).divided(level, 2)
        return self._transformed(op, pairs)


OPERATORS: dict[str, Fourier] = {"SignalIrfft": Inverse(), "SignalRfft": Forward()}
