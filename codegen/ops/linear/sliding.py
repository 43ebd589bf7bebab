"""What convolutions and pools share: a window that slides over an image."""

from abc import abstractmethod
from collections.abc import Iterator
from enum import StrEnum
from typing import ClassVar

from codegen.ir import Op, Shape, Tensor, format_shape
from codegen.ir.geometry import Axis, Window
from codegen.ops.arithmetic.activation import Fused
from codegen.ops.base import Operator
from codegen.support import limits
from codegen.support.errors import LARGER_INPUT, BadLayer

Index = tuple[slice, slice, slice]


class Padding(StrEnum):
    SAME = "SAME"
    VALID = "VALID"


class SlidingAttributes(Fused):
    """Each pair is for the rows, and then the columns."""

    strides: tuple[int, int]
    dilations: tuple[int, int] = (1, 1)
    padding: Padding = Padding.VALID
    # Before and after each of the two. If they are set, they take the place of `padding`.
    margins: tuple[tuple[int, int], ...] | None = None


class Sliding(Operator):
    # Padding counts as the real value 0, and is not left out.
    pads_with_zero: ClassVar[bool] = False

    @abstractmethod
    def window(self, op: Op) -> Window:
        """The layer's geometry. Raises `BadLayer` if it has none."""

    def output_shape(self, op: Op) -> Shape:
        return self.window(op).output_shape


def require_rank(tensor: Tensor, rank: int, role: str) -> Shape:
    if len(tensor.shape) != rank:
        raise BadLayer(f"its {role} is {format_shape(tensor.shape)}, and needs {rank} dimensions")
    return tensor.shape


def sliding_axes(op: Op, kernel_height: int, kernel_width: int) -> tuple[Axis, Axis]:
    images, height, width, _ = require_rank(op.input(0), 4, "input")
    if images > limits.IMAGES:
        raise BadLayer(
            f"its batch holds {images:,} images, and the limit is {limits.IMAGES:,}",
            "Use a smaller batch, and run the model more often.",
        )
    own = SlidingAttributes.of(op)
    return _axis(own, 0, height, kernel_height), _axis(own, 1, width, kernel_width)


def _axis(own: SlidingAttributes, side: int, size: int, kernel: int) -> Axis:
    stride, dilation = own.strides[side], own.dilations[side]
    for name, value in (("window size", kernel), ("stride", stride), ("dilation", dilation)):
        if not 1 <= value <= limits.WINDOW_EXTENT:
            raise BadLayer(f"its {name} is {value}, outside 1 to {limits.WINDOW_EXTENT:,}")
    if own.margins:
        return Axis(size, kernel, stride, dilation, *own.margins[side])
    axis = (Axis.same if own.padding is Padding.SAME else Axis)(size, kernel, stride, dilation)
    if axis.outputs < 1:
        raise BadLayer(
            f"its window spans {axis.reach} pixels, and its input has {size}",
            LARGER_INPUT,
        )
    return axis


def window_taps(window: Window) -> Iterator[tuple[int, int, Index, Index]]:
    """Each tap's row and column, the outputs that it reaches and the inputs that it reads."""
    every_batch = slice(None)
    columns = list(window.columns.taps())
    for y, out_rows, in_rows in window.rows.taps():
        for x, out_columns, in_columns in columns:
            yield y, x, (every_batch, out_rows, out_columns), (every_batch, in_rows, in_columns)
