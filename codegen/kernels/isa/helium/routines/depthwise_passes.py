"""The three ways in which the depthwise tile computes one block of a pixel's channels.

Each starts its 32-bit sums from the biases, in vectors from q0 on. The vectors take the channels
in turn: with two, q0 has the even channels and q1 the odd ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from codegen.ir import DType
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import SIZE_LETTERS, Mve
from codegen.kernels.assembly.thumb.operands import R2, R4, R7, R8, R12, Q, at, post_indexed
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import WEIGHTS
from codegen.kernels.isa.helium.tiles import HeliumDepthwise

OUT, SPARE, SHARED_SCALE = R2, R4, (R7, R8)
# Holds 2^15, by which VQDMLAH adds the top half of each 32-bit lane.
TOP_HALF = R12
# The 16-bit lanes of a vector.
HALFWORDS = 8

# Loads the block's channels of one tap into a vector.
TapLoader = Callable[[Register, int], None]


@dataclass(frozen=True)
class _Widening:
    """Adds a vector of 16-bit sums to two of 32-bit sums, in three parts that can be spread out."""

    asm: Mve
    short: Register
    even: Register
    odd: Register

    def add_odd_lanes(self) -> None:
        self.asm("vqdmlah.s32", self.odd, self.short, TOP_HALF)

    def extend_even_lanes(self) -> None:
        self.asm("vmovlb.s16", self.short, self.short)

    def add_even_lanes(self) -> None:
        self.asm("vadd.i32", self.even, self.even, self.short)

    def all_at_once(self) -> None:
        self.add_odd_lanes()
        self.extend_even_lanes()
        self.add_even_lanes()


def eight_bytes(asm: Mve, tile: HeliumDepthwise, load_tap: TapLoader) -> None:
    """Up to 8 int8 channels. A product is added, or a sum widened, among the next tap's loads."""
    sums, short, values, product = Q[:2], Q[2], Q[3], Q[4]
    widening = _Widening(asm, short, *sums)
    _load_biases(asm, sums)
    has_product = False
    for group in tile.sums:
        for tap in group:
            widens = tap == group[0] and group is not tile.sums[0]
            load_tap(values, tap)
            if has_product:
                asm("vadd.i16", short, short, product)
            if widens:
                widening.add_odd_lanes()
                widening.extend_even_lanes()
            asm("vldrb.s16", product, post_indexed(WEIGHTS, HALFWORDS))
            if widens:
                widening.add_even_lanes()
            # A group's first product starts its 16-bit sum.
            has_product = tap != group[0]
            asm("vmul.i16", product if has_product else short, values, product)
    if has_product:
        asm("vadd.i16", short, short, product)
    widening.all_at_once()

    _requantise(asm, tile, sums, spare_vector=short)
    requantise.join_top_bytes(asm, *sums)
    requantise.clamp(asm, tile.epilogue, sums[1:], 16, SPARE)
    _store_halfword_lanes(asm, tile, sums[1])


def eight_long(asm: Mve, tile: HeliumDepthwise, load_tap: TapLoader) -> None:
    """Up to 8 uint8 or int16 channels, whose products need 32 bits."""
    even, odd, product, values, weights = Q[:5]
    _load_biases(asm, (even, odd))
    for tap in range(tile.taps):
        load_tap(values, tap)
        if tap:
            asm("vadd.i32", odd, odd, product)
        if tile.epilogue.dtype is DType.UINT8:
            asm("vldrh.16", weights, post_indexed(WEIGHTS, 2 * HALFWORDS))
        else:
            asm("vldrb.s16", weights, post_indexed(WEIGHTS, HALFWORDS))
        asm("vmullb.s16", product, values, weights)
        asm("vadd.i32", even, even, product)
        asm("vmullt.s16", product, values, weights)
    asm("vadd.i32", odd, odd, product)

    _requantise(asm, tile, (even, odd), spare_vector=product)
    requantise.narrow_to_halfwords(asm, tile.epilogue, [even], SPARE, odd)
    _store_halfword_lanes(asm, tile, even)


def sixteen_bytes(asm: Mve, tile: HeliumDepthwise, load_tap: TapLoader) -> None:
    """16 int8 channels. The even ones and the odd ones each have a vector of 16-bit sums."""
    sums = Q[:4]
    _load_biases(asm, sums)
    # These two swap at each group of taps, so that the last group's sums are widened meanwhile.
    odd, other = Q[7], Q[4]
    for before, group in pairwise((range(0), *tile.sums)):
        odd, other = other, odd
        load_tap(odd, group[0])
        _start_group(asm, group, before, odd, other)
        for tap in group[1:]:
            load_tap(other, tap)
            _add_tap(asm, other, odd, has_product=tap > group[1])
    _widening_of_even(asm).all_at_once()
    if len(tile.sums[-1]) > 1:
        asm("vadd.i16", odd, odd, _PRODUCT)
    _widening_of_odd(asm, odd).all_at_once()

    _requantise(asm, tile, sums, spare_vector=Q[4])
    for bytes_down, vector in enumerate(reversed(sums[:3]), 1):
        asm("vsri.32", sums[3], vector, 8 * bytes_down)
    requantise.clamp(asm, tile.epilogue, sums[3:], 8, SPARE)
    asm("vstrb.8", sums[3], post_indexed(OUT, tile.width))


# Of 16 channels: what takes each tap's weights and then its product, and the even channels' sums.
_PRODUCT, _EVEN = Q[5], Q[6]


def _widening_of_even(asm: Mve) -> _Widening:
    return _Widening(asm, _EVEN, Q[0], Q[2])


def _widening_of_odd(asm: Mve, odd: Register) -> _Widening:
    return _Widening(asm, odd, Q[1], Q[3])


def _start_group(asm: Mve, group: range, before: range, odd: Register, old_odd: Register) -> None:
    """Starts new 16-bit sums from the tap in `odd`, while it widens those of the group before."""
    of_even, of_odd = _widening_of_even(asm), _widening_of_odd(asm, old_odd)
    if before:
        of_even.add_odd_lanes()
    if len(before) > 1:
        asm("vadd.i16", old_odd, old_odd, _PRODUCT)
    asm("vldrb.8", _PRODUCT, post_indexed(WEIGHTS, 16))
    if before:
        of_even.extend_even_lanes()
        of_odd.add_odd_lanes()
        of_even.add_even_lanes()
    asm("vmullb.s8", _EVEN, odd, _PRODUCT)
    if before:
        of_odd.extend_even_lanes()
    asm("vmullt.s8", odd, odd, _PRODUCT)
    if len(group) > 1:
        asm("vldrb.8", _PRODUCT, at(WEIGHTS))
    if before:
        of_odd.add_even_lanes()


def _add_tap(asm: Mve, values: Register, odd: Register, has_product: bool) -> None:
    """Leaves its odd products for the next tap to add, as the last may have left this one its own.

    No vector is free for a product but that of the weights, so those are loaded twice.
    """
    if has_product:
        asm("vadd.i16", odd, odd, _PRODUCT)
        asm("vldrb.8", _PRODUCT, at(WEIGHTS))
    asm("vmullb.s8", _PRODUCT, values, _PRODUCT)
    asm("vadd.i16", _EVEN, _EVEN, _PRODUCT)
    asm("vldrb.8", _PRODUCT, post_indexed(WEIGHTS, 16))
    asm("vmullt.s8", _PRODUCT, values, _PRODUCT)


def _load_biases(asm: Mve, sums: Sequence[Register]) -> None:
    asm.role("the sums", *sums)
    for vector in sums:
        asm("vldrw.32", vector, post_indexed(WEIGHTS, 16))


def _requantise(
    asm: Mve, tile: HeliumDepthwise, sums: Sequence[Register], spare_vector: Register
) -> None:
    asm.comment("Requantise and store.")
    requantise.requantise_channels(
        asm, tile.epilogue, sums, shared=SHARED_SCALE, spare_vector=spare_vector, spare=SPARE
    )


def _store_halfword_lanes(asm: Mve, tile: HeliumDepthwise, results: Register) -> None:
    size = tile.epilogue.dtype.size
    with asm.predicated(tile.width < HALFWORDS):
        asm(f"vstr{SIZE_LETTERS[size]}.16", results, post_indexed(OUT, tile.width * size))
