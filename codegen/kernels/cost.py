"""The one cost that selection, slicing, fusion and placement all minimise."""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.kernels.protocol import Candidate
from codegen.target.options import Goal

# Of memcpy and memmove.
CYCLES_PER_COPY = 30
CYCLES_PER_COPIED_BYTE = 0.8
# Under --optimize flash, a smaller kernel may take this many times the cycles of the fastest.
_SLOWER_FOR_FLASH = 3


class Cost(NamedTuple):
    """Whole numbers keep ties the same on every machine."""

    cycles: int = 0
    ram: int = 0
    flash: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(self[0] + other[0], self[1] + other[1], self[2] + other[2])


def work(step: Candidate) -> float:
    """Cycles, with every tile full and no call counted."""
    op, speed = step.op, step.kernel.speed
    inputs = sum(tensor.count for tensor in op.present_inputs if not tensor.is_constant)
    return step.macs * speed.per_mac + inputs * speed.per_input + op.output.count * speed.per_output


def whole_layer(step: Candidate) -> Cost:
    op, speed = step.op, step.kernel.speed
    pixels = op.output.count // (op.output.shape or (1,))[-1]
    ragged = 1 + speed.leftover * (pixels % speed.tile) / pixels
    return Cost(round(work(step) * ragged + speed.per_call), 0, speed.code_bytes)


def ranked(steps: Sequence[Candidate], goal: Goal) -> list[Candidate]:
    """The best for the goal first."""
    costs = {step: whole_layer(step) for step in steps}
    affordable = _SLOWER_FOR_FLASH * min(costs.values(), default=Cost()).cycles
    order = sorted(steps, key=costs.__getitem__)
    if goal is Goal.FLASH:
        order.sort(key=lambda step: (costs[step].cycles > affordable, costs[step].flash))
    return order
