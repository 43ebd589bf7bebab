"""Rough instruction counts, for choosing between plans. `bench` measures the real ones."""

import math

from codegen.ir.geometry import Tile
from codegen.kernels.protocol import Candidate
from codegen.ops import operator_of
from codegen.plan.slices.bands import Bands, Reading

# Of memmove.
_PER_COPY = 30
_PER_COPIED_BYTE = 0.8


def layer_instructions(bands: Bands, height: int) -> float:
    """With `height` bands to a call."""
    speed, per_call = bands.step.kernel.speed, bands.per_call(height)
    full, rest = divmod(bands.count, per_call)

    def left_over(tile: Tile) -> int:
        return len(tile.rows) * len(tile.columns) % speed.tile

    whole = bands.step.lowering.layout.whole
    lone = full * left_over(bands.tile(0, per_call)) + (rest and left_over(bands.tile(0, rest)))
    share = lone / (len(whole.batch) * len(whole.rows) * len(whole.columns))
    return work(bands.step) * (1 + share * speed.leftover) + (full + bool(rest)) * speed.per_call


def slide_instructions(reading: Reading, height: int) -> float:
    """For moving the rows that a line buffer keeps."""
    slides = math.ceil(len(reading.stops) / height)
    return slides * (_PER_COPY + reading.halo * _PER_COPIED_BYTE) if reading.halo else 0


def work(step: Candidate) -> float:
    op, speed = step.op, step.kernel.speed
    inputs = sum(tensor.count for tensor in step.lowering.inputs.values())
    macs = operator_of(op).macs(op)
    return macs * speed.per_mac + inputs * speed.per_input + op.output.count * speed.per_output
