"""Packs the bytes of a tile's stream, which it reads as words."""

from collections.abc import Iterable, Sequence

import numpy as np

from codegen.ir import Array
from codegen.kernels.nests.channels import Channels, mantissa_of

LANES = 4
VECTOR_BYTES = 16


def words(parts: Iterable[Array]) -> Array:
    return np.frombuffer(b"".join(part.tobytes() for part in parts), "<u4")


def in_lanes(values: Array, dtype: str) -> Array:
    return np.pad(values, (0, -len(values) % LANES)).astype(dtype)


def scale_vectors(channels: Channels, members: Sequence[int]) -> list[Array]:
    """Mantissas, offsets, and the left shifts that put each result in its lane's top byte."""
    if channels.epilogue.shared:
        return []
    factors, offsets, shifts = channels.scales[list(members)].T
    return [
        in_lanes(mantissa_of(factors), "<i4"),
        in_lanes(offsets, "<i4"),
        in_lanes(24 - shifts, "i1"),
    ]
