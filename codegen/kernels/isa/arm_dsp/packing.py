"""Packs weights into the words that SMLAD tiles read, in the order in which they read them."""

from dataclasses import replace

import numpy as np

from codegen.ir import Array, DType
from codegen.kernels.nests.operands import INT8, Operands, in_nibbles
from codegen.kernels.requantise.channels import Channels
from codegen.kernels.requantise.epilogue import Epilogue, Rescale, RoundingMode, Slope
from codegen.kernels.requantise.modes import rounding_offset

# Inputs that one chunk of a tile consumes: the bytes of one word.
CHUNK = 4
# Below this many inputs, separating the sums costs more than mixing them saves.
_MIXING_PAYS_FROM = 8
# A mixed pair's second weight lies this far above its first.
MIXED_BITS = 8


def can_mix(filters: Array, operands: Operands) -> bool:
    """Whether pairs of channels can share a halfword as 256 * second + first.

    SMLAD then takes the packed word as it is, which saves one SXTB16 in two, and the second
    channel's sum is recovered as (mixed - first) / 256. That sum must fit 24 bits.
    """
    second = filters[1::2]
    return bool(
        operands == INT8
        and filters.shape[1] >= _MIXING_PAYS_FROM
        and (second > -128).all()
        and (np.abs(second).sum(axis=1) * 128 < 2**23).all()
    )


def shifting_by_product(channels: Channels) -> Channels:
    """With one SMMLAR in place of a `Rescale`'s addition and shift, if the offsets only round."""
    rescale = channels.epilogue.rescale
    if not rescale or rescale.shared or channels.is_general or channels.epilogue.has("amplify"):
        return channels
    multipliers, offsets, shifts = channels.scales.T.astype(np.int64)
    if rescale.rounding is RoundingMode.TO_EVEN or shifts.min() < 2:
        return channels
    zero_point = int(offsets[0] >> shifts[0])
    if (offsets != rounding_offset(zero_point, shifts)).any():
        return channels
    scales = np.column_stack([multipliers, 1 << 32 - shifts])
    faster = replace(rescale, zero_point=zero_point)
    stages = Epilogue(faster if stage is rescale else stage for stage in channels.epilogue)
    return replace(channels, scales=scales, epilogue=stages)


def raised(channels: Channels, pair: list[int]) -> Channels | None:
    """A mixed pair alone, with its second sum left at 256 times itself, if that cannot overflow.

    One subtraction then separates the sums, as the `Slope`'s own shift also divides by 256. The
    second bias is mixed like the weights, and the second offset holds the half that rounds.
    """
    slope, second = channels.epilogue[1], pair[1]
    if not isinstance(slope, Slope) or slope.shift + MIXED_BITS > 31:
        return None
    largest = abs(channels.bias[second]) + 128 * np.abs(channels.filters[second]).sum()
    if largest >= 2**23 or abs(channels.scales[second, 1]) >= 2**22 - 1:
        return None
    bias, scales = channels.bias[pair], channels.scales[pair]
    bias[1] = (bias[1] << MIXED_BITS) + bias[0]
    scales[1, 1] = (2 * scales[1, 1] + 1) << MIXED_BITS - 1
    return replace(channels, filters=channels.filters[pair], bias=bias, scales=scales)


def pack_raised(pair: Channels, filters: Array) -> Array:
    """The stream of a `raised` pair: both biases, the weights, and both scales."""
    return np.concatenate([pair.bias, pair_words(filters, mixed=True), pair.scales.reshape(-1)])


def encoded_multiplier(rescale: Rescale, multiplier: Array | int) -> Array | int:
    """SMMLA takes twice the mantissa. That has 33 bits, and the accumulator gives the top one."""
    return multiplier if rescale.rounding is RoundingMode.TO_EVEN else 2 * multiplier - 2**32


def scale_words(channels: Channels, members: list[int] | slice = slice(None)) -> Array:
    """Each channel's scale data, as the tiles load it."""
    words, rescale = channels.scales[members].copy(), channels.epilogue.rescale
    if rescale and not rescale.shared:
        place = -3 if rescale.zero_point is None else -2
        words[:, place] = encoded_multiplier(rescale, words[:, place])
    return words


def halfwords(low: Array, high: Array) -> Array:
    words: Array = (low & 0xFFFF) | (high & 0xFFFF) << 16
    return words


def in_chunks(filters: Array, operands: Operands) -> Array:
    """As [channel, chunk, 2], in the order in which SXTB16 widens a word: 0 and 2, then 1 and 3."""
    if operands.values is DType.INT16:
        return filters.reshape(len(filters), -1, 2)
    return filters.reshape(len(filters), -1, 2, 2).swapaxes(2, 3).reshape(len(filters), -1, 2)


def pair_words(pair: Array, mixed: bool) -> Array:
    """A word of two filters for each chunk."""
    first, second = pair
    return halfwords(*(second * 256 + (first if mixed else first & 0xFF)).T)


def stored_key(operands: Operands) -> Array:
    """Minus the weights' zero point in both halves of a word, unless the code has that."""
    zero = np.full(int(operands.stores_zero), -operands.weight_zero)
    return halfwords(zero, zero)


def pack_block(
    channels: Channels, filters: Array, members: list[int], mixed: bool, row: int, key: Array
) -> Array:
    """The stream for one pass of a tile: any key, first sums, weights, and each channel's scale.

    `filters` are [channel, chunk, 2]. `members` are taken in pairs, and may end with a single.
    If the weights are int4, they are packed `row` words at a time.
    """
    heads, chunks, tails = [], [], []
    for start in range(0, len(members), 2):
        group = members[start : start + 2]
        early = group[:1] if mixed else group
        heads.append(channels.bias[early])
        if len(group) == 2:
            chunks.append(pair_words(filters[group], mixed).reshape(-1, 1 + (len(members) > 2)))
        else:
            # Its two chunks share a word.
            words = pair_words(filters[group[0]].reshape(-1, 2, 2).swapaxes(0, 1), False)
            chunks.append(words.reshape(-1, 1))
        tails += [channels.bias[group[len(early) :]], scale_words(channels, group).reshape(-1)]
    words = np.hstack(chunks).reshape(-1, row)
    words = in_nibbles(words) if channels.epilogue.has("reduce") else words
    return np.concatenate([key, *heads, words.reshape(-1), *tails])
