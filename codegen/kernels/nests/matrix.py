"""A product's weights apart from their layer, so that one tile serves several kinds of layer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.nests.windows import channel_blocks, window_of
from codegen.kernels.protocol import Rule
from codegen.kernels.requantise.channels import weight_bytes_of
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.ops.linear.convolution import OPERATORS

# Padding is multiplied like any other input, and 0 times an infinity is not 0.
FINITE = Rule("finite weights", lambda op: bool(np.isfinite(op.input(1).value).all()))
PLAIN_FLOATS = Rule(
    "finite float32 weights", lambda op: not op.input(1).is_half and FINITE.holds(op)
)
SHARED_WINDOWS = Rule(
    "several outputs to share each window",
    lambda op: window_of(op).out_channels > window_of(op).groups,
)


@dataclass(frozen=True)
class PlainTile:
    """A `Packing.tile` for a microkernel whose code depends only on these."""

    # Inputs in a sum.
    length: int
    epilogue: Epilogue
    # The type of the inputs, where the tile stores whole sums and so its epilogue names none.
    values: DType = DType.INT8


class Matrix(NamedTuple):
    window: Window
    # [channel, tap and input channel]
    filters: Array
    bias: Array
    epilogue: Epilogue
    # Bytes of the model's own weights and bias.
    model_bytes: int
    # Whether the code must suit any other weights too.
    is_general: bool = False

    @classmethod
    def of_floats(cls, op: Op) -> "Matrix":
        operator, window = OPERATORS[op.kind], window_of(op)
        filters = operator.filters(op).reshape(window.out_channels, -1)
        size = weight_bytes_of(op)
        return cls(window, filters, operator.bias(op), Epilogue.of(op, AddBias()), size)

    @property
    def tile(self) -> PlainTile:
        return PlainTile(self.filters.shape[1], self.epilogue)

    def blocks(self, width: int) -> list[tuple[Array, Array]]:
        """The filters and the biases of each block of channels."""
        cuts = (slice(block.start, block.stop) for block in channel_blocks(self.window, width))
        return [(self.filters[cut], self.bias[cut]) for cut in cuts]


def pixels_of(window: Window) -> int:
    return window.rows.outputs * window.columns.outputs
