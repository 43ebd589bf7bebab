"""Weights of 4 and 2 bits, as `portable/helpers/unpack.c.j2` reads them."""

import numpy as np

from codegen.ir import Array, Quantization
from codegen.kernels.protocol import Constant


def packed(rows: Array, bits: int) -> Array:
    """Each row starts on a byte."""
    fields = np.unpackbits(rows.astype(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(fields.reshape(len(rows), -1), axis=1, bitorder="little")


def block_scales(quantization: Quantization) -> Constant:
    """The bits of the file's float16 values, since there are too many to widen."""
    return Constant("block_scales", np.array(quantization.scales, np.float16).view(np.uint16))
