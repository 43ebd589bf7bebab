"""The file of --weights separate. `docs/firmware.md` gives its format."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np

from codegen.ir import Array, DType
from codegen.support.errors import InternalError

MAGIC, VERSION = b"L2CW", 1
ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class BlobLayout:
    """The C sees the blob as a struct with these members: flat arrays, and single numbers."""

    values: Mapping[str, Array]
    # The arrays that vectors are loaded from. Each is a multiple of `ALIGNMENT` bytes long.
    aligned: frozenset[str] = frozenset()
    header_bytes: ClassVar[int] = 32

    @classmethod
    def of(cls, members: Sequence[tuple[str, Array]], aligned: Sequence[str] = ()) -> "BlobLayout":
        values = dict(members)
        for name, value in members:
            if values[name].tobytes() != value.tobytes():
                raise InternalError(f"two constants are both named {name}")
        for name in aligned:
            values[name] = np.pad(values[name], (0, -values[name].size % ALIGNMENT))
        return cls(values, frozenset(aligned))

    @cached_property
    def members(self) -> list[tuple[str, DType, Array]]:
        """The most aligned come first, so that no compiler puts padding between them."""
        named = sorted(self.values.items(), key=lambda item: (-item[1].itemsize, item[1].ndim))
        named.sort(key=lambda item: item[0] not in self.aligned)
        return [(name, DType(value.dtype.name), value) for name, value in named]

    @cached_property
    def offsets(self) -> dict[str, int]:
        sizes = (value.nbytes for *_, value in self.members)
        starts = accumulate(sizes, initial=self.header_bytes)
        return {name: start for (name, *_), start in zip(self.members, starts, strict=False)}

    @property
    def spare(self) -> int:
        return -sum(value.nbytes for value in self.values.values()) % ALIGNMENT

    @property
    def size(self) -> int:
        return self.header_bytes + sum(value.nbytes for value in self.values.values()) + self.spare

    @property
    def start(self) -> bytes:
        """The header, up to the checksum."""
        return struct.pack("<4sII", MAGIC, VERSION, self.size)

    def content(self, digest: str) -> bytes:
        parts = (value.astype(value.dtype.newbyteorder("<")) for *_, value in self.members)
        rest = b"".join((digest.encode(), *(part.tobytes() for part in parts), bytes(self.spare)))
        return self.start + struct.pack("<I", zlib.crc32(rest)) + rest


@dataclass(frozen=True, eq=False)
class Blob:
    layout: BlobLayout
    # A digest of the C text that reads this blob. Other code refuses to load it.
    digest: str
    # The constant memory that it is meant for.
    memory: str

    @cached_property
    def content(self) -> bytes:
        return self.layout.content(self.digest)
