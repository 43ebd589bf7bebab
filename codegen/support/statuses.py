"""The statuses that the generated C returns. Its header, the docs and messages share this table."""

from enum import IntEnum

# `NAME_OK` would clash with a macro of POSIX, zlib, Windows, AUTOSAR, ESP-IDF or the STM32 HAL.
_PREFIXES_IN_USE = frozenset({"F", "R", "W", "X", "Z", "S", "E", "ESP", "HAL"})


class Status(IntEnum):
    """Users' firmware holds these numbers, so none may change."""

    OK = 0
    BAD_VALUE = 1
    VENDOR_ERROR = 2
    NOT_READY = 3
    BAD_WEIGHTS = 4
    MORE = 5
    VENDOR_MISMATCH = -1

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Status.OK: "success",
    Status.BAD_VALUE: "an index is out of range, a divisor is 0, or a loop does not end",
    Status.VENDOR_ERROR: "ACL or TIM-VX reported an error",
    Status.NOT_READY: "the model was run before it was given its arena or its weights",
    Status.BAD_WEIGHTS: "the blob is misaligned, cut short, damaged or made for other code",
    Status.MORE: "a stepped run has more to do",
    Status.VENDOR_MISMATCH: "the build of CMSIS-NN does not suit this C",
}


def status_macros(model_name: str) -> dict[str, str]:
    """The macro that stands for each status in a model's C, by the status's own name."""
    prefix = model_name.upper()
    if prefix in _PREFIXES_IN_USE:
        prefix += "_STATUS"
    return {status.name: f"{prefix}_{status.name}" for status in Status}
