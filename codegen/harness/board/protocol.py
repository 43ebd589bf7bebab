"""What the PC and the monitor say to each other. The monitor's C is printed from these numbers.

A packet starts with `FLAG`. A request is a header and its CRC-32, and for `WRITE` then the data and
theirs. A reply is the request's two numbers, an answer, any data, a CRC-32 and another `FLAG`.

The packets, `START` and `READ` of `IDENTITY` must never change, since they are how one version of
lite2c learns that a firmware is from another.
"""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

from codegen.emit.build import Build
from codegen.target import MAIN_MEMORY
from codegen.target.options import Arena

# Neither is in ASCII, so a boot log seldom holds one.
FLAG, ESCAPE = 0xC0, 0xDB
# An escaped byte is sent with this bit flipped.
FLIPPED = 0x20
# Consoles rewrite line ends and swallow XON and XOFF, so those are escaped too.
ESCAPED = (ESCAPE, FLAG, 0x0A, 0x0D, 0x11, 0x13)

# The request's number, the attempt's, the command, a place, an offset in it and a count of bytes.
HEADER = struct.Struct("<BBBHIH")
# Whether the build has the hooks, the status of loading the blob, the blob's own checksum, and the
# length of the identity.
GREETING = struct.Struct("<Ii4sI")
# The run's status, its cycles, those of its longest instalment, and the calls of layers so far.
PROGRESS = struct.Struct("<iIII")
# How many layers one run can time, which keeps the monitor's table small.
TIMED_LAYERS = 8
COUNTER_PERIOD = 2**32
# Where a blob's header has its checksum, which tells one set of weights from another.
BLOB_CHECKSUM_AT = 12
# The first places that can be read. The inputs, the outputs and the memories follow.
IDENTITY, LAYER_CYCLES, FIRST_INPUT = range(3)

_CHECKSUM_BYTES = 4


class Command(IntEnum):
    # Opens a session. A board that has restarted has none, and so refuses every other command.
    START = 1
    READ = 2
    WRITE = 3
    RESET = 4
    # Starts a run, or goes on with a paused one. It pauses after each call of a layer if the place
    # is 1, and times `count` layers from the one that `offset` numbers.
    RUN = 5
    COUNTER = 6


class Answer(IntEnum):
    """None has a command's number, so the echo of a request is never taken for a reply."""

    DONE = 0x81
    PAUSED = 0x82
    NO_SESSION = 0x83
    REFUSED = 0x84


class Anchor(NamedTuple):
    """A memory is private to the model, so the monitor finds it from an end that lies in it."""

    # The end's function, without the prefix. It is None for the arena that the monitor binds.
    accessor: str | None
    offset: int


class Places(NamedTuple):
    """The numbers by which requests name a model's outputs, and the memories that can be read."""

    first_output: int
    memories: dict[str, int]
    anchors: dict[str, Anchor]

    @classmethod
    def of(cls, build: Build) -> "Places":
        first_output, anchors = FIRST_INPUT + len(build.graph.inputs), _anchors(build)
        numbered = enumerate(anchors, first_output + len(build.graph.outputs))
        return cls(first_output, {memory: place for place, memory in numbered}, anchors)


def _anchors(build: Build) -> dict[str, Anchor]:
    plan, schedule = build.plan, build.plan.schedule
    inputs = [f"input_{index}" for index in range(len(schedule.inputs))]
    ends = zip(
        (*schedule.inputs, *schedule.outputs), inputs + build.graph.output_accessors, strict=True
    )
    found = {MAIN_MEMORY: Anchor(None, 0)} if build.options.arena is Arena.CALLER else {}
    for buffer, accessor in ends:
        if not buffer.constant:
            found.setdefault(buffer.memory, Anchor(accessor, plan.offsets[buffer]))
    return found


def encoded(*parts: bytes) -> bytes:
    """A request as it is sent, with a checksum after each part."""
    data = b"".join(part + _checksum(part) for part in parts)
    for byte in ESCAPED:
        data = data.replace(bytes([byte]), bytes([ESCAPE, byte ^ FLIPPED]))
    return bytes([FLAG]) + data


def decoded(data: bytes) -> bytes | None:
    """What came between two flags, without its checksum, or None if it is damaged."""
    for byte in reversed(ESCAPED):
        data = data.replace(bytes([ESCAPE, byte ^ FLIPPED]), bytes([byte]))
    content = data[:-_CHECKSUM_BYTES]
    return content if data[-_CHECKSUM_BYTES:] == _checksum(content) else None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")
