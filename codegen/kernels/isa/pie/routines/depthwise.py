"""The depthwise tile: 16 sums in the lanes of QACC, of one pixel or of a few narrow ones."""

import math
from collections.abc import Callable

from codegen.ir import DType
from codegen.kernels.assembly.builder import Slot
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.operands import A10, A11, A12, A13, Q
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES, Pie
from codegen.kernels.isa.pie.lines import LineShape
from codegen.kernels.isa.pie.packing import LANES, LanesTile
from codegen.kernels.isa.pie.routines import common
from codegen.kernels.isa.pie.routines.common import IN, OUT, PIXELS, SHARED, SPARE, WEIGHTS, WORDS
from codegen.kernels.isa.pie.routines.requantise import by_lines, one_by_one, set_shifts
from codegen.kernels.nests.windows import TapGeometry
from codegen.target import Core

SIDE_BY_SIDE = "Each few pixels, side by side."
# A border pixel has its taps' addresses where a run has its count, and a block's offset in `IN`.
_TAPS = PIXELS
_FOUR, _TOTAL, _ADDRESSES = A10, A11, (A12, A13)
# A run has no taps' addresses, and keeps the tile's `pixels` in one of their registers.
_JOINED = A12
# L32I takes offsets below this.
_WORD_REACH = 1024
# Given a tap's turn, a pointer and a count, it loads that many inputs.
_Fetch = Callable[[int, Register, int], None]


def depthwise_tile(
    core: Core,
    tile: LanesTile,
    geometry: TapGeometry | None,
    alignments: tuple[int, int],
    **_: object,
) -> Routine:
    """A `DepthwiseTile`, for weights from `pack_depthwise`. Its last block overlaps no other."""
    asm, size = Pie(), tile.dtype.size
    if not geometry:
        asm("mov", _TAPS, IN)
        asm("movi", IN, 0)
    frame = asm.push(source=IN, out=OUT, channels=SPARE, pixels=PIXELS)
    pixel = _Pixel(asm, tile, geometry, alignments)

    def compute(geometry: TapGeometry, width: int, pixels: int) -> int:
        block_bytes = pixel.compute(pixels * width)
        asm.move(IN, pixels * size * geometry.in_stride)
        asm.move(OUT, pixels * size * geometry.out_stride)
        asm.move(WEIGHTS, -block_bytes)
        return block_bytes

    def block(width: int) -> None:
        if not geometry:
            pixel.compute(width)
            return
        asm("l32i", PIXELS, frame["pixels"])
        are_joined = tile.pixels > 1 and geometry.in_stride == geometry.out_stride == width
        if are_joined:
            asm("movi", _JOINED, tile.pixels)
            asm("blt", PIXELS, _JOINED, singly := asm.label())
            with asm.loop(SIDE_BY_SIDE, "bge", PIXELS, _JOINED):
                compute(geometry, width, tile.pixels)
                asm("sub", PIXELS, PIXELS, _JOINED)
            asm.place(singly)
        with asm.counted_loop(common.EACH_PIXEL, PIXELS, may_be_zero=are_joined):
            block_bytes = compute(geometry, width, 1)
        asm.add_constant(WEIGHTS, WEIGHTS, block_bytes)

    if VECTOR_BYTES in tile.widths:
        strides = VECTOR_BYTES * size // tile.multiplier, VECTOR_BYTES * size
        with common.each_block(asm, frame, VECTOR_BYTES, strides):
            block(VECTOR_BYTES)
    if rest := tile.widths[-1] % VECTOR_BYTES:
        block(rest)
    summary = "A run of pixels" if geometry else "One pixel, from its taps' addresses"
    source = f"const {pointer_to(tile.dtype, 'in' if geometry else 'const *taps')}"
    parameters = common.tile_parameters(source, tile.dtype, ", int pixels" if geometry else "")
    return Routine(f"{summary}, with {tile.taps} taps.", parameters, asm.finish(), common.NEEDS)


class _Pixel:
    def __init__(
        self, asm: Pie, tile: LanesTile, geometry: TapGeometry | None, alignments: tuple[int, int]
    ) -> None:
        self._asm, self._tile, self._geometry = asm, tile, geometry
        self._in_alignment, self._out_alignment = alignments
        if VECTOR_BYTES in tile.widths:
            stride = VECTOR_BYTES * tile.dtype.size // tile.multiplier
            self._in_alignment = math.gcd(self._in_alignment, stride)
        self._spilled = common.SpilledSums(asm)
        # Whether the sums go from QACC to the lines with no scalar code in between.
        self._is_direct = isinstance(tile.finish, LineShape) and tile.dtype is DType.INT8
        # Whether a block's inputs are one aligned word for each tap.
        self._in_words = tile.dtype is DType.INT8 and tile.multiplier == self._in_alignment == 4
        if self._is_direct:
            self._spilled.begin()
            asm("movi", _FOUR, 4)
        else:
            self._sums = asm.reserve_vectors(4)
        if isinstance(tile.finish, LineShape):
            set_shifts(asm, tile.finish)

    def compute(self, width: int) -> int:
        """Moves the weights past the block, and returns its bytes."""
        asm, finish, size = self._asm, self._tile.finish, self._tile.dtype.size
        block_bytes = self._tile.taps * VECTOR_BYTES
        if self._is_direct:
            self._add_up(width, self._fetch)
        else:
            self._store_sums(width)
        for first in range(0, width, LANES):
            count = min(width - first, LANES)
            asm.move(OUT, first * size)
            if isinstance(finish, LineShape):
                self._load_words(first, count)
                block_bytes += by_lines(
                    asm, finish, self._tile.dtype, count, self._out_alignment, self._is_direct
                )
            else:
                block_bytes += one_by_one(asm, finish, self._slot(first), count)
            asm.move(OUT, -first * size)
        return block_bytes

    def _load_words(self, first: int, count: int) -> None:
        if self._is_direct:
            self._spilled.load(first // LANES, _FOUR)
            return
        for lane in range(count):
            self._asm("l32i", _TOTAL, self._slot(first + lane))
            self._asm("ee.movi.32.q", WORDS[lane // 4], _TOTAL, lane % 4)

    def _slot(self, lane: int) -> Slot:
        return Slot(self._sums.position + 4 * lane)

    def _store_sums(self, width: int) -> None:
        """As words on the stack. An int16 takes a pass for its high byte and one for its low."""
        asm, is_wide = self._asm, self._tile.dtype is DType.INT16
        self._spilled.begin()
        if is_wide:
            self._add_up(width, self._fetch_high)
            for lane, total in self._spilled.each(width, (_FOUR, _TOTAL)):
                asm("slli", total, total, 8)
                asm("s32i", total, self._slot(lane))
            asm.move(WEIGHTS, -self._tile.taps * VECTOR_BYTES)
            asm.load(Q[4], SHARED)
        self._add_up(width, self._fetch_low if is_wide else self._fetch)
        for lane, total in self._spilled.each(width, (_FOUR, _TOTAL)):
            if is_wide:
                asm("l32i", SPARE, self._slot(lane))
                asm("add", total, total, SPARE)
            asm("s32i", total, self._slot(lane))

    def _add_up(self, width: int, fetch: _Fetch) -> None:
        """Taps take turns between two sets of registers, so that one loads as the other is used."""
        asm, geometry, taps = self._asm, self._geometry, self._tile.taps
        inputs = width // self._tile.multiplier
        if not geometry:
            asm("l32i", _ADDRESSES[0], _TAPS, 0)
        asm("ee.zero.qacc")
        for tap in range(taps):
            turn = tap % 2
            asm.take(Q[2 + turn], WEIGHTS)
            if geometry:
                offset = geometry.offset(tap) * self._tile.dtype.size
                self._fetch_at(fetch, turn, IN, offset, inputs)
            else:
                asm("add", _ADDRESSES[turn], _ADDRESSES[turn], IN)
                self._fetch_at(fetch, turn, _ADDRESSES[turn], 0, inputs)
                if tap + 1 < taps:
                    asm("l32i", _ADDRESSES[1 - turn], _TAPS, 4 * (tap + 1))
            if not self._in_words:
                self._repeat_inputs(Q[turn], Q[5])
                asm("ee.vmulas.s8.qacc", Q[turn], Q[2 + turn])
            elif turn or tap + 1 == taps:
                # Two taps' words lie side by side in q0, and spread out to a vector each.
                self._repeat_inputs(Q[0], Q[1])
                for own in range(turn + 1):
                    asm("ee.vmulas.s8.qacc", Q[own], Q[2 + own])
        self._spilled.store(halves=1 + (width > LANES))

    def _repeat_inputs(self, vector: Register, following: Register) -> None:
        """Gives each input once for each of its outputs, by interleaving it with a copy."""
        for _ in range(self._tile.multiplier.bit_length() - 1):
            self._asm("ee.andq", following, vector, vector)
            self._asm("ee.vzip.8", vector, following)

    def _fetch_at(
        self, fetch: _Fetch, turn: int, pointer: Register, offset: int, count: int
    ) -> None:
        asm, near = self._asm, offset % _WORD_REACH if self._in_words else 0
        asm.move(pointer, offset - near)
        if self._in_words:
            asm("l32i", _TOTAL, pointer, near)
            asm("ee.movi.32.q", Q[0], _TOTAL, turn)
        else:
            fetch(turn, pointer, count)
        asm.move(pointer, near - offset)

    def _fetch(self, turn: int, pointer: Register, count: int) -> None:
        self._asm.fetch([Q[turn]], pointer, count, self._in_alignment, Q[6 + turn])

    def _fetch_high(self, turn: int, pointer: Register, count: int) -> None:
        common.fetch_half(self._asm, Q[turn], pointer, count, self._in_alignment, True)

    def _fetch_low(self, turn: int, pointer: Register, count: int) -> None:
        common.fetch_half(self._asm, Q[turn], pointer, count, self._in_alignment, False)
        self._asm("ee.xorq", Q[turn], Q[turn], Q[4])
