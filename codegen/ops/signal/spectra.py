"""Fourier transforms of floats, of any size, and the parts of their complex results.

TFLite's operators have the type complex64. In STFT and IRFFT, which the ONNX front end makes, a
complex value is a real and an imaginary part along the last axis.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from codegen.ir import Array, Attributes, DType, Op, Shape, format_shape
from codegen.ir.geometry import Axis, MirroredAxis, Window
from codegen.ops.base import KeepsShape, Operator, Signature, alike
from codegen.ops.linear.sliding import require_rank
from codegen.ops.moving.views import numbers
from codegen.ops.signal.fft import LONGEST, Fft, can_take_pairs
from codegen.ops.signal.fourier import FourierAttributes, Inverse
from codegen.support.errors import LARGER_INPUT, BadLayer, Obstacle

STFT, IRFFT, RFFT2D = "STFT", "IRFFT", "RFFT2D"


class BinValue(StrEnum):
    """What an STFT gives for each frequency."""

    COMPLEX = "complex"
    POWER = "power"
    MAGNITUDE = "magnitude"


class StftAttributes(Attributes):
    transform_size: int
    # Zeros follow a frame's samples, up to the size of the transform.
    frame_length: int
    frame_hop: int
    # An inverse transform is divided by its size.
    is_inverse: bool = False
    # Whether the bins past the middle, which mirror the others, are left out.
    is_one_sided: bool = False
    # Passes set the rest: the padding of the signal, which is mirrored or else 0, and the result.
    margin: tuple[int, int] = (0, 0)
    mirrors: bool = False
    gives: BinValue = BinValue.COMPLEX


def _size_obstacles(size: int) -> Iterator[Obstacle]:
    if not 0 < size <= LONGEST:
        yield Obstacle(
            f"its length is {size:,}, and must be from 1 to {LONGEST:,}",
            "Transform the signal in shorter frames.",
        )


class ShortTimeTransform(Operator):
    """[batch, samples, 1 or 2] becomes [batch, frames, bins, 2], or 1 for a real result.

    The second input, if there is one, is the window function. A DFT of each row of a matrix is an
    STFT whose hop is the length of a row.
    """

    attribute_class = StftAttributes
    signatures = {"float32": Signature(("float32", "float32"), "float32", optional=1)}
    constant_inputs = {1: "window"}
    is_internal = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from _size_obstacles(StftAttributes.of(op).transform_size)

    def fft(self, op: Op) -> Fft:
        own = StftAttributes.of(op)
        is_real = op.input(0).shape[-1] == 1 and not own.is_inverse
        size = own.transform_size
        return Fft(size, DType.FLOAT32, own.is_inverse, is_real and can_take_pairs(size))

    def bins(self, op: Op) -> int:
        own = StftAttributes.of(op)
        return own.transform_size // 2 + 1 if own.is_one_sided else own.transform_size

    def window(self, op: Op) -> Window:
        """Each sample is a row of one pixel, and each frame is a row of the output."""
        own, (batches, samples, parts) = StftAttributes.of(op), op.input(0).shape
        axis = MirroredAxis if own.mirrors else Axis
        frames = axis(samples, own.frame_length, own.frame_hop, 1, *own.margin)
        width = self.bins(op) * (2 if own.gives is BinValue.COMPLEX else 1)
        return Window(batches, frames, Axis(1), parts, width)

    def output_shape(self, op: Op) -> Shape:
        own, (_, samples, parts) = StftAttributes.of(op), require_rank(op.input(0), 3, "input")
        if parts > 2:
            raise BadLayer("its signal's last axis must be 1 for real values, or 2 for complex")
        if own.frame_hop < 1 or not 0 < own.frame_length <= own.transform_size:
            raise BadLayer("its frames must have a length and a step of 1 or more")
        if own.frame_length > samples + sum(own.margin):
            raise BadLayer(
                f"its frames have {own.frame_length:,} samples, and its signal only {samples:,}",
                LARGER_INPUT,
            )
        if (weights := op.optional_input(1)) and weights.shape != (own.frame_length,):
            raise BadLayer(f"its window must be a list of {own.frame_length:,} values")
        batches, frames, _, width = self.window(op).output_shape
        return batches, frames, self.bins(op), width // self.bins(op)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        own, values = StftAttributes.of(op), np.ascontiguousarray(inputs[0], np.float64)
        signal: Array = (values.view(np.complex128) if values.shape[-1] == 2 else values)[..., 0]
        signal = np.pad(signal, ((0, 0), own.margin), "reflect" if own.mirrors else "constant")
        frames: Array = sliding_window_view(signal, own.frame_length, 1)[:, :: own.frame_hop]
        frames = frames * inputs[1] if len(inputs) > 1 else frames
        transform = np.fft.ifft if own.is_inverse else np.fft.fft
        bins = transform(frames, own.transform_size)[..., : self.bins(op)]
        if own.gives is BinValue.COMPLEX:
            return np.stack([bins.real, bins.imag], -1)
        power = (bins.real**2 + bins.imag**2).astype(np.float32)
        return np.asarray(power if own.gives is BinValue.POWER else np.sqrt(power))


class RealInverse(Inverse):
    """As SignalIrfft of floats, for any size whose values can be taken in pairs."""

    signatures = alike(1, "float32")
    is_custom, is_internal = False, True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from _size_obstacles(FourierAttributes.of(op).transform_size)


class RealTransform(Operator):
    """RFFT2D of matrices that have one row, as the converter writes `tf.signal.rfft` and `stft`."""

    signatures = {"float32": Signature(("float32", "int32"), "complex64")}
    constant_inputs = {1: "fft_length"}

    def fft(self, op: Op) -> Fft:
        size = numbers(op, 1)[1]
        return Fft(size, DType.FLOAT32, is_inverse=False, is_real=can_take_pairs(size))

    def output_shape(self, op: Op) -> Shape:
        shape = op.input(0).shape
        if len(shape) < 2 or op.input(1).shape != (2,):
            raise BadLayer(
                f"its input is {format_shape(shape)}, and it needs a matrix and 2 lengths"
            )
        height, size = numbers(op, 1)
        if (shape[-2], height) != (1, 1):
            raise BadLayer(
                "it transforms along two axes",
                "Use tf.signal.rfft or stft, or export the model as ONNX.",
            )
        for obstacle in _size_obstacles(size):
            raise BadLayer(obstacle.cause, obstacle.remedy)
        return *shape[:-1], size // 2 + 1

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return np.fft.rfft(inputs[0].astype(np.float64), self.fft(op).size)


class ComplexPart(KeepsShape):
    signatures = {"complex64": Signature(("complex64",), "float32")}

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self._function = function

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return self._function(inputs[0])


SHORT_TIME = ShortTimeTransform()
COMPLEX_PARTS = {
    "COMPLEX_ABS": ComplexPart(lambda z: np.sqrt(z.real**2 + z.imag**2)),
    "IMAG": ComplexPart(np.imag),
    "REAL": ComplexPart(np.real),
}
OPERATORS: dict[str, Operator] = {
    STFT: SHORT_TIME,
    IRFFT: RealInverse(),
    RFFT2D: RealTransform(),
    **COMPLEX_PARTS,
}
