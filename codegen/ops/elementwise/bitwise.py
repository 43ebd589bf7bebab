"""Operators on the bits of plain integers."""

import numpy as np

from codegen.ir import DType
from codegen.ops.base import ANY, Signature
from codegen.ops.elementwise.pointwise import Pointwise


class Bitwise(Pointwise):
    """A shift by the type's width or more, or by less than 0, moves every bit out."""

    is_internal = True


def _of_integers(inputs: int) -> dict[str, Signature]:
    names = "|".join(dtype for dtype in DType if dtype.is_integer)
    return {ANY: Signature((names,) * inputs, names)}


OPERATORS: dict[str, Pointwise] = {
    "BITS_AND": Bitwise(np.bitwise_and, _of_integers(2)),
    "BITS_NOT": Bitwise(np.invert, _of_integers(1)),
    "BITS_OR": Bitwise(np.bitwise_or, _of_integers(2)),
    "BITS_XOR": Bitwise(np.bitwise_xor, _of_integers(2)),
    "SHIFT_LEFT": Bitwise(np.left_shift, _of_integers(2)),
    "SHIFT_RIGHT": Bitwise(np.right_shift, _of_integers(2)),
}
