"""The pools. As in TFLite, integers are pooled without rescaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.ops.activation import Activation, Fused, output_clamp
from codegen.ops.base import alike
from codegen.ops.sliding import Sliding, SlidingAttributes, sliding_axes, window_taps


class PoolAttributes(SlidingAttributes):
    window: tuple[int, int]


class Pool(Sliding):
    attribute_class = PoolAttributes
    signatures = alike(1, "float32", "int8", "uint8", "int16")

    def window(self, op: Op) -> Window:
        rows, columns = sliding_axes(op, *PoolAttributes.of(op).window)
        batches, *_, channels = op.input(0).shape
        return Window(batches, rows, columns, channels, channels, groups=channels)


class MaxPool(Pool):
    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        window, image = self.window(op), inputs[0]
        lowest = (
            np.finfo(np.float32).min
            if op.output.dtype is DType.FLOAT32
            else op.output.dtype.limits[0]
        )
        largest = np.full(window.output_shape, lowest, image.dtype)
        for _, _, outputs, pixels in window_taps(window):
            largest[outputs] = np.fmax(largest[outputs], image[pixels])
        return output_clamp(op).apply(largest)


class AveragePool(Pool):
    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        window = self.window(op)
        is_float = op.output.dtype is DType.FLOAT32
        sums = np.zeros(window.output_shape, np.float32 if is_float else np.int64)
        counts = np.zeros_like(sums[..., :1])
        for _, _, outputs, pixels in window_taps(window):
            sums[outputs] += inputs[0][pixels]
            counts[outputs] += 1
        if is_float:
            return output_clamp(op).apply(sums / counts)
        return output_clamp(op).apply(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


class L2Pool(AveragePool):
    signatures = alike(1, "float32")

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        unclamped = replace(op, attributes=replace(Fused.of(op), activation=Activation.NONE))
        return output_clamp(op).apply(np.sqrt(super().reference(unclamped, [inputs[0] ** 2])))


OPERATORS: dict[str, Pool] = {
    "L2_POOL_2D": L2Pool(),
    "AVERAGE_POOL_2D": AveragePool(),
    "MAX_POOL_2D": MaxPool(),
}
