"""Operators on the bits of plain integers."""

import numpy as np

from codegen.ir import DType
from codegen.ops.base import alike
from codegen.ops.elementwise.pointwise import Pointwise


class Bitwise(Pointwise):
    """A shift by the type's width or more, or by less than 0, moves every bit out."""

    is_internal = True


_INTEGERS = [f"raw {dtype}" for dtype in DType if dtype.is_integer]

OPERATORS: dict[str, Pointwise] = {
    "BITS_AND": Bitwise(np.bitwise_and, alike(2, *_INTEGERS)),
    "BITS_NOT": Bitwise(np.invert, alike(1, *_INTEGERS)),
    "BITS_OR": Bitwise(np.bitwise_or, alike(2, *_INTEGERS)),
    "BITS_XOR": Bitwise(np.bitwise_xor, alike(2, *_INTEGERS)),
    "SHIFT_LEFT": Bitwise(np.left_shift, alike(2, *_INTEGERS)),
    "SHIFT_RIGHT": Bitwise(np.right_shift, alike(2, *_INTEGERS)),
}
