"""What the tuned kernels of every back end share: their rules, and the loops around their tiles."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.protocol import Constant, Lowering, Rule, Scratch
from codegen.ops.linear import OPERATORS

# Depthwise tiles unroll their taps, whose addresses must stay within reach of LDRD.
_MAX_TAPS = 128


class Stream(NamedTuple):
    """A constant that a tile reads from start to end, with a part for each block of channels."""

    name: str
    blocks: Sequence[Array]
    model_bytes: int

    def constant(self, groups: int = 1) -> Constant:
        data = np.concatenate([block.reshape(-1) for block in self.blocks])
        stride = self.blocks[0].size if groups == 1 else data.size // groups
        return Constant(self.name, data, "channels", stride, self.model_bytes)


def window_of(op: Op) -> Window:
    return OPERATORS[op.kind].window(op)


def _is_depthwise(op: Op) -> bool:
    window = window_of(op)
    return window.in_channels == window.groups == window.out_channels


ONE_GROUP = Rule("every output to see every input channel", lambda op: window_of(op).groups == 1)
WIDE_GROUPS = Rule(
    "one group, or several outputs in each",
    lambda op: window_of(op).groups == 1 or window_of(op).channel_group > 1,
)
DEPTHWISE = (
    Rule("a depth multiplier of 1", _is_depthwise),
    Rule(f"at most {_MAX_TAPS} taps", lambda op: window_of(op).taps <= _MAX_TAPS),
)


def channel_blocks(window: Window, width: int) -> list[range]:
    """No block spans two groups, so the last of each group may be narrower."""
    size = window.out_channels // window.groups
    groups = (range(first, first + size) for first in range(0, window.out_channels, size))
    return [group[first : first + width] for group in groups for first in range(0, size, width)]


def slice_unit(window: Window, width: int) -> int:
    """The channels at whose multiples a layer with such blocks may be cut."""
    return width if window.groups == 1 else window.channel_group


def blocked_lowering(
    op: Op,
    backend: str,
    tile: Hashable,
    shape: tuple[int, int],
    streams: Sequence[Stream],
    slack: int = 0,
    patch_type: DType | None = None,
) -> Lowering:
    """Runs the back end's `conv_tile` on some pixels by some channels.

    A window that is not one run of the input is first copied to a patch, with `slack` to spare.
    With a `patch_type`, every window is, and is widened to that.
    """
    window, (pixels, width) = window_of(op), shape
    is_padded = any(axis.before or axis.after for axis in (window.rows, window.columns))
    gathers = window.taps > 1 or is_padded or patch_type is not None
    patch = Scratch(
        "patch", patch_type or op.input(0).dtype, pixels * window.taps * window.depth + slack
    )
    constants = [stream.constant(window.groups) for stream in streams]
    parameters = {
        "window": window,
        "backend": backend,
        "tile": tile,
        "block_sizes": [stream.blocks[0].size for stream in streams],
        "pixels": pixels,
        "width": width,
        "gathers": gathers,
        "widens": patch_type is not None,
        "streams": {constant.name: constant.stride for constant in constants},
    }
    return Lowering(
        "portable/blocked.c.j2",
        window,
        {"in": op.input(0)},
        parameters,
        tuple(constants),
        (patch,) * gathers,
        channel_block=slice_unit(window, width),
    )


def depthwise_lowering(
    op: Op, backend: str, tile: Hashable, constants: Sequence[Constant], channel_block: int
) -> Lowering:
    """Runs the back end's `depthwise_tile`, in one form for interiors and one for borders."""
    window, source = window_of(op), op.input(0)
    parameters = {
        "window": window,
        "backend": backend,
        "tile": tile,
        "streams": [constant.name for constant in constants],
    }
    if any(axis.before or axis.after for axis in (window.rows, window.columns)):
        count = window.out_channels + -window.out_channels % 4
        zeros = np.full(count, source.zero_point, source.dtype.numpy)
        # Bytes are stored as words, so that they are aligned like the pixels that they stand for.
        words = zeros.view(np.uint32) if source.dtype.size == 1 else zeros
        constants = (*constants, Constant("padding", words))
    template, inputs = "portable/split_borders.c.j2", {"in": source}
    return Lowering(
        template, window, inputs, parameters, tuple(constants), channel_block=channel_block
    )
