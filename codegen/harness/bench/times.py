"""What the cycle model finds."""

from dataclasses import dataclass
from typing import NamedTuple


class Time(NamedTuple):
    """`stalls` are those of the cycles in which the core waited for memory."""

    cycles: int = 0
    stalls: int = 0

    def plus(self, other: "Time") -> "Time":
        return Time(self.cycles + other.cycles, self.stalls + other.stalls)


@dataclass(frozen=True)
class TimedRun:
    total: Time
    # Of each call, if the image has the hooks of `timing.c`.
    calls: list[Time]
    outputs: list[bytes]
    # The cycles of each call of `NAME_step`, if the model has that.
    instalments: list[int]
