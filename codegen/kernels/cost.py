"""The one cost that selection, slicing, fusion and placement all minimise."""

from collections.abc import Sequence
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.target import Memory

# How many calls a layer makes with each count of pixels.
Calls = Sequence[tuple[int, int]]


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
    per_mac = speed.per_mac + speed.per_mac_from_flash
    return step.macs * per_mac + inputs * speed.per_input + op.output.count * speed.per_output


def cycles_of(step: Candidate, calls: Calls, flash: Memory, part: float = 1) -> float:
    """With the waits for its code, and none for its weights. The calls do `part` of the layer."""
    speed = step.kernel.speed
    lone = sum(count * (pixels % speed.tile) for count, pixels in calls)
    share = lone / max(sum(count * pixels for count, pixels in calls), 1)
    per_call = speed.per_call + min(speed.fetched_bytes, flash.code_cache) * flash.price
    return (
        part * work(step) * (1 + share * speed.leftover)
        + sum(count for count, _ in calls) * per_call
        + _parts(calls, speed.panel) * speed.per_panel
    )


def weight_traffic(step: Candidate, calls: Calls, flash: Memory) -> int:
    """Bytes of its weights that a layer reads from beyond the data cache."""
    speed = step.kernel.speed
    size = speed.weight_bytes or sum(t.nbytes for t in step.op.present_inputs if t.is_constant)
    if not step.macs or size < flash.data_cache:
        return size * (sum(count for count, _ in calls) if step.macs else 1)
    if speed.panel and speed.block_bytes <= max(flash.data_cache - flash.line, 0):
        # The pixels that fill no tile make a pass of their own.
        rests = sum(count for count, pixels in calls if pixels % speed.tile and speed.leftover)
        return size * (_parts(calls, speed.panel) + rests)
    return size * _parts(calls, speed.tile)


def not_preloaded(step: Candidate, traffic: int, flash: Memory) -> int:
    """Of `traffic` bytes of weights, those that cannot reach the cache while the layer works."""
    if not (step.kernel.speed.preloads and flash.data_cache and flash.price):
        return traffic
    return max(traffic - round(work(step) / flash.price), 0)


def _parts(calls: Calls, size: int) -> int:
    return sum(count * -(-pixels // size) for count, pixels in calls) if size else 0


def whole_layer(step: Candidate, flash: Memory) -> Cost:
    calls, speed = [(1, step.pixels)], step.kernel.speed
    awaited = not_preloaded(step, weight_traffic(step, calls, flash), flash)
    cycles = cycles_of(step, calls, flash) + awaited * flash.price
    return Cost(round(cycles), speed.spare_bytes)
