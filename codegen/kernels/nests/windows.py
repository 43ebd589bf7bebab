"""The nests of layers with weights: the matrix product, and depthwise convolution."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.nests.general_tiles import IN_PACKED_WEIGHTS
from codegen.kernels.nests.microkernel import Microkernel, Packing
from codegen.kernels.protocol import Constant, Form, Kernel, Lowering, Rule, Scratch, Speed
from codegen.ops import operator_of
from codegen.ops.linear.convolution import OPERATORS
from codegen.ops.linear.sliding import Sliding

# Depthwise tiles unroll their taps, and a border pixel keeps each tap's address on the stack.
_MAX_TAPS = 128
# The most tiles of pixels that `product` gathers before it multiplies any.
_MOST_TILES = 32


class TapGeometry(NamedTuple):
    """Where a depthwise filter's taps lie, and how far apart its pixels are, in elements."""

    columns: int
    tap_row_stride: int
    tap_column_stride: int
    in_stride: int
    out_stride: int

    def offset(self, tap: int) -> int:
        row, column = divmod(tap, self.columns)
        return row * self.tap_row_stride + column * self.tap_column_stride


@lru_cache(maxsize=8)
def window_of(op: Op) -> Window:
    operator = operator_of(op)
    assert isinstance(operator, Sliding)
    return operator.window(op)


def depth_multiplier(window: Window) -> int:
    """The outputs for each input channel, or 0 if an output sees more than one of those."""
    return window.out_channels // window.groups if window.depth == 1 else 0


ONE_GROUP = Rule("every output to see every input channel", lambda op: window_of(op).groups == 1)
# A nest that can trade scratch for speed offers a form for each of these sizes, in bytes.
SCRATCH_SIZES = (384, 768, 1152, 1536, 2304, 3072, 4608, 6144, 7680, 9728, 12288, 15360, 20480)


def channel_blocks(window: Window, width: int) -> list[range]:
    """No block spans two groups, so the last of each group may be narrower."""
    size = window.out_channels // window.groups
    groups = (range(first, first + size) for first in range(0, window.out_channels, size))
    return [group[first : first + width] for group in groups for first in range(0, size, width)]


def unpadded_share(window: Window) -> float:
    """The share of a layer's windows that lie wholly inside its input."""
    return math.prod(
        max(1 - (math.ceil(a.before / a.stride) + math.ceil(a.after / a.stride)) / a.outputs, 0)
        for a in (window.rows, window.columns)
    )


def keeps_shape(window: Window) -> bool:
    axes = window.rows, window.columns
    is_same = all(axis.stride == 1 and axis.outputs == axis.size for axis in axes)
    return is_same and window.in_channels == window.out_channels


def over_its_input(lowering: Lowering) -> Lowering:
    """Lets the output take the input's place, as the kernel copies each part before it writes."""
    return replace(lowering, in_place=frozenset({"in"}), in_place_whole=True)


def constants_of(packing: Packing, groups: int = 1) -> Iterator[Constant]:
    for name, parts, model_bytes, is_shared in packing.streams:
        data = np.concatenate([part.reshape(-1) for part in parts])
        stride = parts[0].size if groups == 1 else data.size // groups
        own = Constant(name, data, "channels", stride, model_bytes)
        yield replace(own, along=None, stride=0) if is_shared else own


def as_one_group(op: Op) -> Window:
    """For a packing that gives each channel weights of 0 for the inputs of the other groups."""
    return replace(window_of(op), groups=1)


def product(
    micro: Microkernel,
    block_bytes: Callable[[Op], int] = lambda _: 0,
    window_on: Callable[[Op], Window] = window_of,
) -> Iterator[Kernel]:
    """Convolution and fully connected layers as a GEMM on a `GemmTile`, with im2col if needed.

    A tile whose speed has a `panel` takes its blocks of weights in the outer loop, and gains from
    being given many widened pixels at once. `block_bytes` is RAM that every form spends on speed.
    """

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        if not speed.panel or not speed.spare_bytes:
            yield Form(replace(speed, spare_bytes=speed.spare_bytes + block_bytes(op)), lower)
            return
        window, tile, cycles = window_on(op), micro.geometry_of(op), micro.cycles
        pixels, tile_bytes = window.rows.outputs * window.columns.outputs, speed.spare_bytes
        counts = (
            min(limit // tile_bytes, pixels // tile.pixels, _MOST_TILES) for limit in SCRATCH_SIZES
        )
        blocks = -(-window.out_channels // tile.channels)
        for tiles in sorted({1, *filter(None, counts)}):
            spare = (tiles - 1) * tile_bytes + block_bytes(op)
            own = replace(speed, panel=tiles * tile.pixels, spare_bytes=spare)
            yield Form(own, partial(lower, tiles=tiles))
            if tiles > 1 and own.block_bytes:
                copying = blocks * (cycles.copy_block + cycles.copy_word * own.block_bytes / 4)
                own = replace(own, spare_bytes=own.spare_bytes + own.block_bytes, block_bytes=0)
                own = replace(own, per_panel=own.per_panel + copying, per_mac_from_flash=0)
                own = replace(own, per_panel_for_weights=copying)
                yield Form(own, partial(lower, tiles=tiles, copies=True))

    def lower(op: Op, tiles: int = 1, copies: bool = False) -> Lowering:
        window, packing = window_on(op), micro.packing(op)
        special = packing.copied_tile if copies else packing.only_tile if tiles == 1 else None
        packing = packing._replace(tile=special or packing.tile)
        movers, length = packing.movers, window.taps * window.depth
        # A window that is not one run of the input is first copied to a patch.
        patches = (
            tiles * packing.pixels * (window.taps > 1 or window.is_padded or bool(movers.dtype))
        )
        scratch = []
        if chunk := movers.interleave:
            # Two values to a word. Taps that are not whole chunks are first put side by side.
            length += -length % chunk
            scratch.append(Scratch("lanes", DType.UINT32, length // 2 * packing.pixels * tiles))
            patches = int(window.taps > 1 and window.depth % chunk != 0)
        if patches:
            dtype, pitch = movers.dtype or op.input(0).dtype, length + -length % movers.spacing
            scratch.append(Scratch("patch", dtype, patches * pitch + movers.slack))
        if copies or packing.expanded or movers.expansion:
            copied = packing.streams[0].block_size * (movers.expansion or 1)
            words = max(packing.expanded, default=copied)
            scratch.append(
                Scratch("block", DType.FLOAT32 if packing.stored_as else DType.UINT32, words)
            )
        constants = tuple(constants_of(packing, window.groups))
        block = packing.width if window.groups == 1 else window.channel_group
        if packing.expanded:
            # Its blocks differ in size, so the layer is not cut by channel.
            constants, block = (replace(constants[0], along=None),), window.out_channels
        parameters = {
            **packing._asdict(),
            "window": window,
            "gathers": bool(patches),
            "panel": tiles * packing.pixels,
            "copies": copies,
            "block_sizes": [stream.block_size for stream in packing.streams],
            "last_block": constants[0].data.size - packing.streams[0].parts[-1].size,
            "streams": {constant.name: constant.stride for constant in constants},
        }
        template, inputs = "nests/product.c.j2", {"in": op.input(0)}
        own = Lowering(template, window, inputs, parameters, constants, tuple(scratch), {}, block)
        is_copied = (movers.interleave or movers.spacing > 1) and window.taps == window.groups == 1
        return over_its_input(own) if is_copied and keeps_shape(window) else own

    (family,) = micro.families or ("conv",)
    wide_groups = Rule(
        "one group, or several outputs in each",
        lambda op: window_on(op).groups == 1 or window_on(op).channel_group > 1,
    )
    return (
        micro.kernel(
            family, OPERATORS, types, lower, wide_groups, forms=forms, arguments=IN_PACKED_WEIGHTS
        )
        for types in micro.types
    )


def depthwise(micro: Microkernel, multipliers: tuple[int, ...] = (1,)) -> Iterator[Kernel]:
    """Depthwise convolution on a `DepthwiseTile`, which reads the input where it lies.

    The tile takes these depth `multipliers`, each of which must divide its packing's width.
    """
    rules = (
        Rule(
            f"a depth multiplier of {' or '.join(map(str, multipliers))}",
            lambda op: depth_multiplier(window_of(op)) in multipliers,
        ),
        Rule(f"at most {_MAX_TAPS} taps", lambda op: window_of(op).taps <= _MAX_TAPS),
    )

    def lower(op: Op) -> Lowering:
        window, source, packing = window_of(op), op.input(0), micro.packing(op)
        constants, block = list(constants_of(packing)), packing.width
        if window.out_channels % block:
            # The last block overlaps the one before it, so the layer is not sliced by channel.
            block = window.out_channels
            constants = [replace(constant, stride=constant.data.size) for constant in constants]
        parameters = {
            "window": window,
            "tile": packing.tile,
            "streams": [c.name for c in constants],
        }
        if window.is_padded:
            count = window.out_channels + -window.out_channels % 4
            zeros = np.full(count, source.zero_point, source.dtype.numpy)
            # Bytes are stored as words, to be aligned like the pixels that they stand for.
            constants.append(
                Constant("padding", zeros.view("u4") if zeros.itemsize == 1 else zeros)
            )
        template, inputs = "nests/depthwise.c.j2", {"in": source}
        return Lowering(template, window, inputs, parameters, tuple(constants), channel_block=block)

    return (
        micro.kernel(
            "depthwise", ["DEPTHWISE_CONV_2D"], t, lower, *rules, arguments=IN_PACKED_WEIGHTS
        )
        for t in micro.types
    )
