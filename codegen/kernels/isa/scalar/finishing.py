"""Chooses the requantisation that takes the fewest instructions on a core."""

from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import Op
from codegen.kernels.nests.matrix import pixels_of
from codegen.kernels.nests.windows import window_of
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import Epilogue, Rescale, RoundingMode, Scale
from codegen.kernels.requantise.staircase import stepped
from codegen.target import Core

# A staircase takes more words than a channel's scale, which only pays if it serves many outputs.
_LEAST_STEPPED_PIXELS = 4
# Sums and offsets below this leave room for two more bits.
_NARROW = 2**29


@dataclass(frozen=True)
class NarrowRescale(Rescale):
    """For sums of 30 bits. `high` is the top word of sum * gain * multiplier, with no rounding."""

    gain: int = 2


def may_step(op: Op, core: Core) -> bool:
    """Whether a layer takes a `Staircase`, if its scales allow one."""
    if core.long_multiply or not op.specialises or op.output.dtype.size > 1:
        return False
    return pixels_of(window_of(op)) >= _LEAST_STEPPED_PIXELS


def finished(op: Op, core: Core) -> Channels:
    """A layer's channels, with the epilogue that suits this core."""
    if core.long_multiply:
        return _narrowed(channels_of(op))
    return stepped(op) if may_step(op, core) else channels_of(op)


def _narrowed(channels: Channels) -> Channels:
    stages, rescale, scales = channels.epilogue, channels.epilogue.rescale, channels.scales
    if not rescale or stages.has("amplify") or channels.largest_sum >= _NARROW:
        return channels
    if rescale.rounding is RoundingMode.TO_EVEN:
        return channels
    shared, gain = rescale.shared, 2 if rescale.rounding is RoundingMode.ONCE else 4
    if rescale.rounding is RoundingMode.TWICE_UP:
        # The top word has one bit more than `high`. The offset and the shift then round it too.
        own = np.array([shared]) if shared else scales
        if np.abs(own[:, 1]).max() >= _NARROW or own[:, 2].max() > 30:
            return channels
        own = own * (1, 2, 1) + (0, 1, 1)
        shared, scales = (Scale(*own[0].tolist()), scales) if shared else (None, own)
    narrow = NarrowRescale(rescale.rounding, shared, rescale.dtype, gain=gain)
    epilogue = Epilogue(narrow if stage is rescale else stage for stage in stages)
    return replace(channels, scales=scales, epilogue=epilogue)
