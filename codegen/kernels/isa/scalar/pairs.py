"""Products with two MACs in one multiplication, for a core that cannot multiply and add in one.

Two inputs share a word as x0 + 2^16 x1, and their weights as w1 + 2^16 w0. The top half of the
32-bit product is then x0 w0 + x1 w1, less a borrow if x0 w1 is negative. There are two ways to be
rid of that borrow:

raised   x0 has 129 added. The borrow then depends on w1 alone, so the bias can cancel it. The top
         half overflows if 2|w0| + |w1| > 255, so such a w0 leaves 64 of itself to a list of spills.
rounded  2^15 is added to each product, which takes one more instruction and suits any weights. Both
         inputs have 1 added, since (-128)^2 twice over would not fit.

Flash has a byte for each weight. A block is expanded into RAM before its turn.
"""

from dataclasses import dataclass

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.isa.scalar import tiles
from codegen.kernels.nests.matrix import pixels_of
from codegen.kernels.nests.microkernel import Blocks, Geometry, Packing
from codegen.kernels.nests.windows import ONE_GROUP, window_of
from codegen.kernels.protocol import Rule
from codegen.kernels.requantise.channels import channels_of
from codegen.ops.arithmetic.fixed_point import INT32_MAX
from codegen.target import Core

PIXELS = 4
# What is added to the first and the second input of a pair.
_RAISED, _ROUNDED = (129, 0), (1, 1)
_SPILL = 64
# The share of pairs that may spill. More would take much flash, and gain little over rounding.
_MOST_SPILLS = 0.1
# A spill names its pair in 15 bits, and a sum of so many top halves fits 32.
_MOST_INPUTS = 2**15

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
    # Whether each channel's scale ends with its place in the stream `spills`.
    has_spills: bool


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


def _spills(first: Array, second: Array) -> Array:
    """What each pair's first weight must leave to the list."""
    return np.asarray(_SPILL * np.sign(first) * (2 * np.abs(first) + np.abs(second) > 255))


def spilled_share(op: Op) -> float | None:
    """The share of pairs that spill, or None if the layer's products are rounded instead."""
    channels = channels_of(op)
    # Raising moves a bias by less than twice the largest sum, as does a staircase.
    if channels.is_general or channels.largest_sum > INT32_MAX // 8:
        return None
    share = float(np.mean(_spills(*_split(channels.filters)) != 0))
    return share if share <= _MOST_SPILLS else None


def _stored(first: Array, second: Array, width: int) -> list[Array]:
    """Blocks of [pair, channel], with 128 added to each weight. Two pairs share a word, so that a
    mask leaves either one's weights in their halves."""
    halves = (second + 128) + ((first + 128) << 16)
    halves = np.pad(halves, ((0, -len(halves) % width), (0, 0)))
    blocks = halves.reshape(-1, width, halves.shape[1]).transpose(0, 2, 1)
    flat = blocks.reshape(len(blocks), -1)
    flat = np.pad(flat, ((0, 0), (0, flat.shape[1] % 2)))
    return list((flat[:, ::2] + (flat[:, 1::2] << 8)).astype(np.uint32))


def _listed(spills: Array) -> tuple[Array, Array]:
    """The list of spills, and where each channel's part starts, or 0 if it has none.

    A spill is twice its pair's index, plus 1 if it is negative. Each part starts with its count.
    """
    entries, places = [0], np.zeros(len(spills), np.int64)
    for c in np.flatnonzero(spills.any(axis=1)):
        at = np.flatnonzero(spills[c])
        places[c] = len(entries)
        entries += [len(at), *(2 * at + (spills[c, at] < 0)).tolist()]
    return np.array(entries, np.uint16), places


def pack(op: Op, core: Core) -> Packing:
    channels, width = tiles.finished(op, core), geometry(op, core).channels
    first, second = _split(channels.filters)
    is_rounded = spilled_share(op) is None
    offsets = _ROUNDED if is_rounded else _RAISED
    bias = channels.bias - offsets[0] * first.sum(axis=1) - offsets[1] * second.sum(axis=1)
    spills = np.zeros_like(first) if is_rounded else _spills(first, second)
    borrows = 0 if is_rounded else (second < 0).sum(axis=1)
    entries, places = _listed(spills)
    has_spills = bool(places.any())
    words = np.column_stack([bias + borrows, channels.scales, *[places] * has_spills])
    scales = np.split(words.astype(np.int32), range(width, len(words), width))
    streams = [
        Blocks("weights", _stored(first - spills, second, width), channels.filters.size),
        Blocks("scales", scales, channels.model_bytes - channels.filters.size),
        *[Blocks("spills", [entries], 0, is_shared=True)] * has_spills,
    ]
    manner = "rounded" if is_rounded else "raised"
    movers = tiles.ROW_MOVERS._replace(
        copy=f"scalar/pair_{manner}",
        fill=f"scalar/fill_{manner}",
        interleave=2,
        copy_block="scalar/expand_pairs",
        expansion=2,
    )
    plain = tiles.ScalarTile(pairs_in(op), op.input(1).dtype, channels.epilogue, tiles.is_narrow(op))
    return Packing(PairedTile(plain, width, is_rounded, has_spills), streams, width, PIXELS, movers)
