"""Products with two MACs in one multiplication, for a core that cannot multiply and add in one.

Two inputs share a word as x0 + 2^16 x1, and their weights as w1 + 2^16 w0. The top half of the
32-bit product is then x0 w0 + x1 w1, less a borrow if x0 w1 is negative. There are two ways to be
rid of that borrow:

raised   x0 has 129 added. The borrow then depends on w1 alone, so the bias can cancel it. The top
         half overflows if 2|w0| + |w1| > 255, so 64 is taken off the magnitude of such a w0.
         Those *excesses* are in a list, and are multiplied apart.
rounded  2^15 is added to each product, which takes one more instruction and suits any weights. Both
         inputs have 1 added, since (-128)^2 twice over would not fit.

Flash has a byte for each weight. A block is expanded into RAM before its turn.
"""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.scalar import tiles
from codegen.kernels.isa.scalar.finishing import finished
from codegen.kernels.nests.matrix import pixels_of
from codegen.kernels.nests.microkernel import Blocks, Geometry, Movers, Packing
from codegen.kernels.nests.windows import ONE_GROUP, window_of
from codegen.kernels.protocol import Rule
from codegen.kernels.requantise.channels import channels_of
from codegen.ops.arithmetic.fixed_point import INT32_MAX
from codegen.target import Core

PIXELS = 4
# What is added to the first and the second input of a pair.
_RAISED, _ROUNDED = (129, 0), (1, 1)
_EXCESS = 64
# If more than this share of the pairs have an excess, rounding is faster.
_SLOWING_SHARE = 0.2
# Excesses take flash, so a layer may have only this share of them, or this many.
_AFFORDABLE_SHARE, _AFFORDABLE_COUNT = 0.1, 256
# An excess names its pair in 15 bits, and a sum of so many top halves fits 32.
_MOST_INPUTS = 2**15
# Where pairs span a window's rows, the helper that makes them has no loop.
_MOST_UNROLLED = 80

RULES = (
    ONE_GROUP,
    Rule(f"at least {PIXELS} pixels", lambda op: pixels_of(window_of(op)) >= PIXELS),
    Rule(f"at most {_MOST_INPUTS} inputs to a sum", lambda op: pairs_in(op) <= _MOST_INPUTS // 2),
)


@dataclass(frozen=True)
class PairedTile:
    # Its length counts pairs.
    plain: tiles.ScalarTile
    # The channels in a block, of which the layer's last block may use fewer.
    block_width: int
    is_rounded: bool
    # Whether each block's scales start with its place in the stream `excesses`.
    has_excesses: bool


def pairs_in(op: Op) -> int:
    window = window_of(op)
    return -(-window.taps * window.depth // 2)


def geometry(op: Op, core: Core) -> Geometry:
    """As many channels as leave registers for their weights, two products and the pointers."""
    fitting = (core.registers - 7) // (PIXELS + 1)
    most = min(fitting, window_of(op).out_channels)
    return Geometry(PIXELS, next(width for width in (4, 2, 1) if width <= max(most, 1)))


def scratch_bytes(op: Op, core: Core) -> int:
    """Of one tile of pixels and one block of weights."""
    return 4 * pairs_in(op) * (PIXELS + geometry(op, core).channels)


def _split(filters: Array) -> tuple[Array, Array]:
    """The first and the second weight of each pair."""
    even = np.pad(filters, ((0, 0), (0, filters.shape[1] % 2)))
    return even[:, ::2], even[:, 1::2]


def _excesses(first: Array, second: Array) -> Array:
    """What must be taken off each pair's first weight."""
    return np.asarray(_EXCESS * np.sign(first) * (2 * np.abs(first) + np.abs(second) > 255))


def excess_share(op: Op) -> float | None:
    """The share of pairs with an excess, or None if the layer's products are rounded instead."""
    channels = channels_of(op)
    # Raising moves a bias by less than twice the largest sum, as does a staircase.
    if channels.is_general or channels.largest_sum > INT32_MAX // 8:
        return None
    excesses = _excesses(*_split(channels.filters))
    count = np.count_nonzero(excesses)
    most = max(_AFFORDABLE_SHARE * excesses.size, _AFFORDABLE_COUNT)
    return count / excesses.size if count <= min(most, _SLOWING_SHARE * excesses.size) else None


def _stored(first: Array, second: Array, width: int) -> list[Array]:
    """Blocks of [pair, channel], with 128 added to each weight. Two pairs share a word, so that a
    mask leaves either one's weights in their halves."""
    halves = (second + 128) + ((first + 128) << 16)
    halves = np.pad(halves, ((0, -len(halves) % width), (0, 0)))
    blocks = halves.reshape(-1, width, halves.shape[1]).transpose(0, 2, 1)
    flat = blocks.reshape(len(blocks), -1)
    flat = np.pad(flat, ((0, 0), (0, flat.shape[1] % 2)))
    return list((flat[:, ::2] + (flat[:, 1::2] << 8)).astype(np.uint32))


def _listed(excesses: Array, width: int) -> tuple[Array, list[int]]:
    """The list of excesses, and where each block's part of it starts.

    An entry counts its pair from 1, and has the sign of the excess. A 0 ends each channel's
    entries. Blocks that have none share the first part.
    """
    entries, places = [0] * width, []
    for block in np.split(excesses, range(width, len(excesses), width)):
        places.append(len(entries) if block.any() else 0)
        for own in block if places[-1] else ():
            at = np.flatnonzero(own)
            entries += [*((at + 1) * np.sign(own[at])).tolist(), 0]
    return np.array(entries, np.int16), places


def pack(op: Op, core: Core) -> Packing:
    channels, width = finished(op, core), geometry(op, core).channels
    first, second = _split(channels.filters)
    is_rounded = excess_share(op) is None
    offsets = _ROUNDED if is_rounded else _RAISED
    bias = channels.bias - offsets[0] * first.sum(axis=1) - offsets[1] * second.sum(axis=1)
    excesses = np.zeros_like(first) if is_rounded else _excesses(first, second)
    borrows = 0 if is_rounded else (second < 0).sum(axis=1)
    words, has_excesses = np.column_stack([bias + borrows, channels.scales]), bool(excesses.any())
    entries, places = _listed(excesses, width)
    scales = [
        np.append([place] * has_excesses, own).astype(np.int64).astype(np.int32)
        for place, own in zip(places, np.split(words, range(width, len(words), width)), strict=True)
    ]
    streams = [
        Blocks("weights", _stored(first - excesses, second, width), channels.filters.size),
        Blocks("scales", scales, channels.model_bytes - channels.filters.size),
        *[Blocks("excesses", [entries], 0, is_shared=True)] * has_excesses,
    ]
    manner = "rounded" if is_rounded else "raised"
    movers = Movers(
        copy=f"scalar/pair_{manner}",
        fill=f"scalar/fill_{manner}",
        copy_rows=f"scalar/window_{manner}",
        takes_rows=lambda run, length: run % 2 == 0 or run == length or length <= _MOST_UNROLLED,
        interleave=2,
        copy_block="scalar/expand_pairs",
        expansion=2,
    )
    plain = tiles.ScalarTile(pairs_in(op), op.input(1).dtype, channels.epilogue)
    return Packing(
        PairedTile(plain, width, is_rounded, has_excesses), streams, width, PIXELS, movers
    )
