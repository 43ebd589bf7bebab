"""How an integer layer's values and weights are stored, for the tiles that take several types."""

from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.portable.weighted.sparse import stays_sparse
from codegen.kernels.protocol import Rule
from codegen.kernels.requantise.channels import MOST_WITH_NIBBLES, Channels, channels_of
from codegen.kernels.requantise.epilogue import Epilogue, Reduce

_NIBBLE = 4


@dataclass(frozen=True)
class Operands:
    values: DType = DType.INT8
    # Of uint8 weights. The tile takes it off, since the difference needs 9 bits.
    weight_zero: int = 0
    # int4 weights stay packed. The tile masks each in the top half of a byte, as 16 times itself.
    is_packed: bool = False
    # Whether a weight of 0 must stay a byte of 0.
    is_sparse: bool = False
    # Whether `weight_zero` is stored with the weights, and may not be in the code.
    stores_zero: bool = False

    @classmethod
    def of(cls, op: Op) -> "Operands":
        dtype, weights = op.input(0).dtype, op.input(1)
        stores_zero = dtype is DType.UINT8 and not op.specialises
        return cls(dtype, weights.zero_point, weights.is_int4, stays_sparse(op), stores_zero)

    @property
    def in_code(self) -> "Operands":
        return replace(self, weight_zero=0) if self.stores_zero else self

    @property
    def is_unsigned(self) -> bool:
        return self.values is DType.UINT8

    @property
    def per_byte(self) -> int:
        return 1 + self.is_packed

    def as_bytes(self, filters: Array) -> Array:
        """Each weight as the byte that the tile sees."""
        return filters << _NIBBLE if self.is_packed else filters + self.weight_zero

    def stored_epilogue(self, epilogue: Epilogue) -> Epilogue:
        """Sums of int4 weights are 16 times too large, and are first shifted down."""
        bias, *others = epilogue
        return Epilogue((bias, Reduce(_NIBBLE), *others)) if self.is_packed else epilogue

    def stored(self, channels: Channels) -> Channels:
        """With the bias and the epilogue that suit those bytes."""
        if not self.is_packed:
            return channels
        return replace(
            channels,
            bias=channels.bias << _NIBBLE,
            epilogue=self.stored_epilogue(channels.epilogue),
            model_bytes=channels.model_bytes - channels.filters.size // 2,
        )


INT8 = Operands()


def in_nibbles(rows: Array) -> Array:
    """Of rows of such bytes: each second one goes in the low halves of the one before."""
    even = np.pad(rows, ((0, len(rows) % 2), (0, 0)))
    return np.asarray(even[::2] | even[1::2] >> _NIBBLE)


ROOM_FOR_NIBBLES = Rule(
    "sums of int4 weights that fit 28 bits",
    lambda op: not op.input(1).is_int4 or channels_of(op).own_largest_sum <= MOST_WITH_NIBBLES,
)
FIXED_OR_INT8 = Rule(
    "int8 values, or weights that are fixed when compiling",
    lambda op: op.specialises or op.output.dtype is DType.INT8,
)
