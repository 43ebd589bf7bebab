"""What convolutions and pools share: a window that slides over an image."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from codegen.ir import Op, Shape, Tensor, format_shape
from codegen.ir.geometry import Axis, Window
from codegen.ops.base import Operator
from codegen.support import limits
from codegen.support.errors import BadLayer

Index = tuple[slice, slice, slice]


# An option that lite2c sets in place of `padding`: before and after the rows, and the columns.
MARGINS = "margins"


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
    return _axis(op, "h", height, kernel_height), _axis(op, "w", width, kernel_width)


def _axis(op: Op, letter: str, size: int, kernel: int) -> Axis:
    stride = op.options.get(f"stride_{letter}", 0)
    dilation = op.options.get(f"dilation_{letter}_factor", 1)
    for name, value in (("window size", kernel), ("stride", stride), ("dilation", dilation)):
        if not 1 <= value <= limits.WINDOW_EXTENT:
            raise BadLayer(f"its {name} is {value}, outside 1 to {limits.WINDOW_EXTENT:,}")
    if MARGINS in op.options:
        return Axis(size, kernel, stride, dilation, *op.options[MARGINS]["hw".index(letter)])
    padding = op.options.get("padding")
    if padding not in ("SAME", "VALID"):
        raise BadLayer(f"its padding is {padding}, and not SAME or VALID")
    axis = (Axis.same if padding == "SAME" else Axis)(size, kernel, stride, dilation)
    if axis.outputs < 1:
        raise BadLayer(
            f"its window spans {axis.reach} pixels, and its input has {size}",
            "Give the model a fixed input size before converting it.",
        )
    return axis


def window_taps(window: Window) -> Iterator[tuple[int, int, Index, Index]]:
    """Each tap's row and column, the outputs that it reaches and the inputs that it reads."""
    every_batch = slice(None)
    columns = list(window.columns.taps())
    for y, out_rows, in_rows in window.rows.taps():
        for x, out_columns, in_columns in columns:
            yield y, x, (every_batch, out_rows, out_columns), (every_batch, in_rows, in_columns)
