"""The tile of convolutions and fully connected layers: one pixel by 8 channels.

A chunk of the window stays in registers while each channel's weights stream past, so every load of
weights is part of a multiply-accumulate. ACCX is cleared only once for a chunk. Each channel's
total thus includes those of the channels before it, which are taken off at the end.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from codegen.ir import DType
from codegen.kernels.assembly.builder import Slot
from codegen.kernels.assembly.listing import Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.operands import A, Q
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES, Pie
from codegen.kernels.isa.pie.lines import LineShape
from codegen.kernels.isa.pie.packing import LANES, ProductTile, WindowPart
from codegen.kernels.isa.pie.routines import common
from codegen.kernels.isa.pie.routines.common import IN, OUT, PIXELS, SHARED, SPARE, WEIGHTS, WORDS
from codegen.kernels.isa.pie.routines.requantise import by_lines, one_by_one, set_shifts
from codegen.target import Core

# The address of the shared constants is on the stack, and its register counts the chunks.
_CHUNKS = SHARED


def conv_tile(
    core: Core,
    tile: ProductTile,
    width: int,
    strides: tuple[int, ...],
    alignments: tuple[int, int],
    **_: object,
) -> Routine:
    """A `GemmTile`, for weights from `pack_product`."""
    asm, size, sums = Pie(), tile.dtype.size, A[8 : 8 + width]
    asm.role("the sums", *sums)
    frame = asm.push(source=IN, shared=SHARED, out=OUT, channels=SPARE, pixels=PIXELS)
    # In a patch, the runs lie end to end.
    run_bytes = size * (strides[3] if strides[2:] else tile.run) * (tile.runs > 1)
    window = _Window(
        asm, tile, sums, run_bytes, math.gcd(alignments[0], run_bytes), frame["shared"]
    )
    with common.each_block(asm, frame, LANES, (0, LANES * size)):
        asm("l32i", PIXELS, frame["pixels"])
        with asm.counted_loop(common.EACH_PIXEL, PIXELS):
            block_bytes = window.add_up()
            asm.move(IN, size * strides[0])
            if isinstance(tile.finish, LineShape):
                asm("l32i", SHARED, frame["shared"])
                for lane, total in enumerate(sums):
                    asm("ee.movi.32.q", WORDS[lane // 4], total, lane % 4)
                set_shifts(asm, tile.finish)
                block_bytes += by_lines(asm, tile.finish, tile.dtype, width, alignments[1])
            else:
                stored = asm.push(**{str(total): total for total in sums})
                block_bytes += one_by_one(asm, tile.finish, stored[str(sums[0])], width)
                asm.drop(stored)
            asm.move(OUT, size * strides[1])
            asm.move(WEIGHTS, -block_bytes)
        asm.add_constant(WEIGHTS, WEIGHTS, block_bytes, SPARE)
    summary = f"Each pixel by {counted(width, 'channel')}, over {tile.runs * tile.run} inputs."
    source = f"const {pointer_to(tile.dtype, 'in')}"
    parameters = common.tile_parameters(source, tile.dtype, ", int count")
    return Routine(summary, parameters, asm.finish(), common.NEEDS)


class _Window:
    """Adds up one window's products for each channel of a block."""

    def __init__(
        self,
        asm: Pie,
        tile: ProductTile,
        sums: Sequence[Register],
        run_bytes: int,
        alignment: int,
        shared: Slot,
    ) -> None:
        self._asm, self._tile, self._sums, self._shared = asm, tile, sums, shared
        self._run_bytes, self._alignment = run_bytes, alignment

    def add_up(self) -> int:
        """Moves the weights past the filters, and returns their bytes."""
        asm, sums, chunks = self._asm, self._sums, self._tile.chunks
        filter_bytes = len(sums) * len(self._tile.parts) * VECTOR_BYTES
        if self._tile.dtype is DType.INT16:
            self._add_chunks(partial(self._fetch_halves, is_high=True), is_first=True)
            for total in sums:
                asm("slli", total, total, 8)
            asm.move(WEIGHTS, -filter_bytes)
            self._add_chunks(partial(self._fetch_halves, is_high=False), is_first=False)
        elif chunks.times or len(chunks.rest) > 1:
            self._add_chunks(self._fetch, is_first=True)
        else:
            self._fetch(chunks.rest[0])
            reads = [sums[0], *(SPARE if c % 2 else _CHUNKS for c in range(1, len(sums)))]
            differences = zip(sums[1:], reads[1:], reads, strict=False)
            later = [None, *(partial(asm, "sub", *own) for own in differences)]
            self._multiply(len(chunks.rest[0]), reads, later)
            return filter_bytes
        for c in reversed(range(1, len(sums))):
            asm("sub", sums[c], sums[c], sums[c - 1])
        return filter_bytes

    def _add_chunks(self, fetch: Callable[[list[WindowPart]], None], is_first: bool) -> None:
        asm, sums, chunks = self._asm, self._sums, self._tile.chunks
        adding = [SPARE] * len(sums), [partial(asm, "add", own, own, SPARE) for own in sums]
        if chunks.times:
            for total in sums if is_first else ():
                asm("movi", total, 0)
            stride = self._offset(WindowPart(chunks.runs, chunks.values, 0))
            with asm.counted_loop("Each part of the window.", _CHUNKS, chunks.times):
                for chunk in chunks.looped:
                    fetch(chunk)
                    self._multiply(len(chunk), *adding)
                asm.move(IN, stride)
            asm.move(IN, -stride * chunks.times)
        for index, chunk in enumerate(chunks.rest):
            fetch(chunk)
            starts = is_first and not chunks.times and not index
            self._multiply(len(chunk), *((sums, [None] * len(sums)) if starts else adding))

    def _multiply(
        self, vectors: int, reads: Sequence[Register], later: Sequence[Callable[[], None] | None]
    ) -> None:
        """Reads each channel's total into one of `reads`. What is to be done with it `later` fills
        the cycle in which the next total is not yet ready."""
        asm = self._asm
        asm("ee.zero.accx")
        for c, total in enumerate(reads):
            for index in range(vectors):
                weights = Q[6 + (c * vectors + index) % 2]
                asm.take(weights, WEIGHTS)
                asm("ee.vmulas.s8.accx", Q[index], weights)
            if c and (pending := later[c - 1]):
                pending()
            asm("rur.accx_0", total)
        if pending := later[-1]:
            pending()

    def _offset(self, part: WindowPart) -> int:
        return part.run * self._run_bytes + part.start * self._tile.dtype.size

    def _fetch(self, chunk: list[WindowPart]) -> None:
        for _, run in groupby(zip(chunk, Q, strict=False), lambda pair: pair[0].run):
            parts, vectors = zip(*run, strict=True)
            offset, size = self._offset(parts[0]), sum(part.size for part in parts)
            self._asm.move(IN, offset)
            self._asm.fetch(vectors, IN, size, self._alignment, Q[6 + parts[0].run % 2])
            self._asm.move(IN, -offset)

    def _fetch_halves(self, chunk: list[WindowPart], is_high: bool) -> None:
        asm = self._asm
        for part, vector in zip(chunk, Q, strict=False):
            asm.move(IN, self._offset(part))
            common.fetch_half(asm, vector, IN, part.size, self._alignment, is_high)
            asm.move(IN, -self._offset(part))
        if not is_high:
            asm("l32i", SPARE, self._shared)
            asm.load(Q[7], SPARE)
            for vector in Q[: len(chunk)]:
                asm("ee.xorq", vector, vector, Q[7])
