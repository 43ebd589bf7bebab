"""Element types."""

from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class DType(StrEnum):
    """Every element type that a file can name, whether or not an operator accepts it."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"
    INT4 = "int4"
    INT2 = "int2"
    BFLOAT16 = "bfloat16"
    STRING = "string"
    RESOURCE = "resource"
    VARIANT = "variant"
    UNKNOWN = "unknown"

    @property
    def has_array(self) -> bool:
        """Whether numpy can hold values of this type."""
        return self not in _WITHOUT_ARRAY

    @property
    def has_c_type(self) -> bool:
        """Whether the generated C can hold values of this type."""
        return self.has_array and self not in (DType.FLOAT16, DType.FLOAT64, DType.COMPLEX128)

    @property
    def is_integer(self) -> bool:
        return self.has_array and self.numpy.kind in "iu"

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def scalar(self) -> "DType":
        """What C stores this type as: complex values are pairs of floats, and bool is a byte."""
        return {DType.COMPLEX64: DType.FLOAT32, DType.BOOL: DType.UINT8}.get(self, self)

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest value of an integer type."""
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


PACKED_BITS = {DType.INT4: 4, DType.INT2: 2}

_WITHOUT_ARRAY = frozenset(
    (*PACKED_BITS, DType.BFLOAT16, DType.STRING, DType.RESOURCE, DType.VARIANT, DType.UNKNOWN)
)
