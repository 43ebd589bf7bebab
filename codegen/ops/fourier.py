"""SignalRfft on int16: a real FFT of radix 4 and 2, which scales down at each stage."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np

from codegen.ir import Array, Attributes, Op, Shape, format_shape
from codegen.ops.base import Operator, alike
from codegen.support.errors import BadLayer

# Complex values here are arrays whose last axis is the real and the imaginary part.


def _unit(turns: Array) -> Array:
    angles = -2 * np.pi * turns
    parts = np.stack([np.cos(angles), np.sin(angles)], -1)
    return np.asarray(np.floor(0.5 + 32767 * parts), np.int64)


def _wrapped(values: Array) -> Array:
    return values.astype(np.int16).astype(np.int64)


def _divided(values: Array, divisor: int) -> Array:
    return np.asarray((values * (32767 // divisor) + 2**14) >> 15)


def _times(a: Array, b: Array) -> Array:
    parts = [
        a[..., 0] * b[..., 0] - a[..., 1] * b[..., 1],
        a[..., 0] * b[..., 1] + a[..., 1] * b[..., 0],
    ]
    return _wrapped((np.stack(parts, -1) + 2**14) >> 15)


class FourierAttributes(Attributes):
    transform_size: Annotated[int, range(2**31)]


class RealFourier(Operator):
    attribute_class = FourierAttributes
    signatures = alike(1, "raw int16")
    is_custom = True

    def points(self, op: Op) -> int:
        """Of the complex transform, which takes the real values in pairs."""
        return FourierAttributes.of(op).transform_size // 2

    def output_shape(self, op: Op) -> Shape:
        length, shape = FourierAttributes.of(op).transform_size, op.input(0).shape
        if length not in [2**bits for bits in range(2, 16)] or not shape or shape[-1] > length:
            raise BadLayer(
                f"its length must be a power of two that holds a row of {format_shape(shape)}"
            )
        return *shape[:-1], length + 2

    def stages(self, op: Op) -> Iterator[tuple[int, int]]:
        """The radix of each, and the length of the transforms that it joins."""
        points, length = self.points(op), 1
        while length < points:
            radix = 2 if (points // length).bit_length() % 2 == 0 else 4
            yield radix, length
            length *= radix

    def order(self, op: Op) -> Array:
        """The input pair that starts at each place."""
        radices = [radix for radix, _ in self.stages(op)]
        return np.arange(self.points(op)).reshape(radices).T.reshape(-1)

    def twiddles(self, op: Op) -> tuple[Array, Array]:
        """Of the complex transform, and of the step that untangles the real one from it."""
        points = self.points(op)
        return _unit(np.arange(points) / points), _unit(
            np.arange(1, points // 2 + 1) / points / 2 + 0.25
        )

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        points, (twiddles, untangling) = self.points(op), self.twiddles(op)
        rows = inputs[0].reshape(-1, op.input(0).shape[-1]).astype(np.int64)
        padded = np.pad(rows, ((0, 0), (0, 2 * points - rows.shape[1])))
        values = padded.reshape(len(rows), points, 2)[:, self.order(op)]
        for radix, length in self.stages(op):
            first, *rest = np.moveaxis(_divided(values, radix).reshape(-1, radix, length, 2), 1, 0)
            stride = np.arange(length) * (points // (radix * length))
            turned = [_times(part, twiddles[stride * k]) for k, part in enumerate(rest, 1)]
            if radix == 2:
                joined = [first + turned[0], first - turned[0]]
            else:
                even, odd = first + turned[1], first - turned[1]
                total, across = turned[0] + turned[2], (turned[0] - turned[2])[..., ::-1] * (1, -1)
                joined = [even + total, odd + across, even - total, odd - across]
            values = _wrapped(np.stack(joined, 1))
        halves = _divided(values.reshape(len(rows), points, 2), 2)
        low = halves[:, 1 : points // 2 + 1]
        high = _divided(values.reshape(halves.shape)[:, : points // 2 - 1 : -1] * (1, -1), 2)
        total, turn = _wrapped(low + high), _times(_wrapped(low - high), untangling)
        spectrum = np.zeros((len(rows), points + 1, 2), np.int64)
        spectrum[:, 0, 0], spectrum[:, points, 0] = halves[:, 0].sum(-1), halves[:, 0] @ (1, -1)
        spectrum[:, 1 : points // 2 + 1] = (total + turn) >> 1
        spectrum[:, points - 1 : points // 2 - 1 : -1] = ((total - turn) * (1, -1)) >> 1
        return spectrum


RFFT = RealFourier()

OPERATORS = {"SignalRfft": RFFT}
