"""The depthwise tile that slides along planes, each of which holds one channel as int16."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from codegen.kernels.assembly.listing import Listing, Routine, counted, pointer_to
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, R0, R2, R3, R4, R5, R, at
from codegen.kernels.isa.arm_dsp.routines.common import WEIGHTS, needs
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.isa.arm_dsp.sliding import Batch
from codegen.kernels.isa.arm_dsp.tiles import DspSliding
from codegen.kernels.nests.contracts import PlaneStrides
from codegen.target import Core

# r3 counts the innermost loop, which is over rows or over the tiles of one.
_PLANE, _OUT, _COUNT = R0, R2, R3
# The last of these hold each pixel's sum, and the others the words that `sliding` loads.
_WORKING = (*R[4:13], LR)


def plane_tile(
    core: Core,
    *,
    tile: DspSliding,
    pixels: int,
    width: int,
    repeats: bool,
    geometry: tuple[int, ...],
) -> Routine:
    """`rows` rows of `pixels` pixels, `count` times over if it `repeats`, from `width` planes.

    planes    Aligned to words, and padded already. `geometry` has the `PlaneStrides`. A row is read
              to the end of the word that holds its last tap.
    weights   For each plane, as `pack_planes` has it: the bias, the pairs of taps and the scale.
    out       At any address.
    rows      Neither it nor `count` may be 0.
    """
    summary = (
        f"`rows` rows of {'`count` times ' * repeats}{counted(pixels, 'pixel')}, "
        f"from each of {counted(width, 'plane')}."
    )
    out = pointer_to(tile.epilogue.dtype, "out")
    parameters = f"const uint32_t *planes, const uint32_t *weights, {out}, int rows"
    listing = _Tile(core, tile, pixels, PlaneStrides(*geometry)).build(width, repeats)
    return Routine(summary, parameters + ", int count" * repeats, listing, needs())


class _Tile:
    def __init__(self, core: Core, tile: DspSliding, pixels: int, distances: PlaneStrides) -> None:
        self.asm, self.tile, self.pixels, self.distances = Thumb(core), tile, pixels, distances
        self.words, self.sums = _WORKING[:-pixels], _WORKING[-pixels:]
        # A channel's scale lies after its bias and its taps.
        self.scale_offset = 4 * (1 + tile.rows * tile.row_words)

    def build(self, width: int, repeats: bool) -> Listing:
        asm = self.asm
        asm.role("the plane, weights and out", _PLANE, WEIGHTS, _OUT)
        asm.role("each pixel's sum", *self.sums)
        if not self.tile.is_one_row:
            with self._each_plane(width, aligned=not repeats), self._each_row():
                with self._saving_row() if repeats else nullcontext():
                    self._row(repeats)
        elif repeats:
            with self._each_plane(width, aligned=False):
                self._row(repeats)
        else:
            asm("movs", _COUNT, width)
            with asm.loop("Each plane.", "bne", aligned=True):
                self._row(repeats)
                self._next_plane()
                asm("subs", _COUNT, 1)
        return asm.finish()

    @contextmanager
    def _each_plane(self, width: int, aligned: bool) -> Iterator[None]:
        """For a body that moves both pointers and counts in r3."""
        asm = self.asm
        asm("movs", R4, width)
        frame = asm.push(plane=_PLANE, out=_OUT, rows=_COUNT, planes_left=R4)
        with asm.loop("Each plane.", "bne", aligned=aligned):
            yield
            asm.peek(frame.registers)
            self._next_plane()
            asm("subs", R4, 1)
            for name, register in (("plane", _PLANE), ("out", _OUT), ("planes_left", R4)):
                asm("str", register, frame[name])
        asm.drop(frame)

    @contextmanager
    def _each_row(self) -> Iterator[None]:
        asm = self.asm
        with asm.loop("Each row.", "bne"):
            yield
            asm.add_constant(_PLANE, _PLANE, self.distances.in_row, R4)
            asm.add_constant(_OUT, _OUT, self.distances.out_row, R4)
            asm("subs", _COUNT, 1)

    @contextmanager
    def _saving_row(self) -> Iterator[None]:
        row = self.asm.push(plane=_PLANE, out=_OUT, rows_left=_COUNT)
        yield
        self.asm.pop(row)

    def _row(self, repeats: bool) -> None:
        asm = self.asm
        if not repeats:
            self._add_up()
            self._store()
            return
        asm("ldr", _COUNT, asm.argument(0))
        with asm.loop(f"Each {counted(self.pixels, 'pixel')}.", "bne", aligned=True):
            self._add_up()
            self._store()
            asm("adds", _PLANE, 2 * self.pixels * self.tile.stride)
            asm.add_constant(_OUT, _OUT, self.pixels * self.distances.out_pixel, R4)
            asm("subs", _COUNT, 1)

    def _add_up(self) -> None:
        """The bias is loaded as the last pixel's sum, and the others' first products add to it."""
        started: set[int] = set()
        for row in range(self.tile.rows):
            for batch in self.tile.batches(self.pixels):
                self._load(batch, row)
                if not started:
                    # It follows a load of weights, from the same memory, and so takes one cycle.
                    self.asm("ldr", self.sums[-1], at(WEIGHTS))
                self._multiply(batch, started)

    def _load(self, batch: Batch, row: int) -> None:
        for index, word in batch.loads:
            if word.is_weight:
                base, start = WEIGHTS, 4 * (1 + row * self.tile.row_words)
            else:
                base, start = _PLANE, row * self.distances.tap_row
            register = self.words[index]
            self.asm.access("ldr", register, base, start + 4 * word.position, register)

    def _multiply(self, batch: Batch, started: set[int]) -> None:
        """`started` has the pixels whose sums already have the bias, and gains this batch's."""
        asm, sums, last = self.asm, self.sums, self.pixels - 1
        for mnemonic, pixel, value, weight in batch.multiplies:
            if pixel == last:
                # The bias is about to be overwritten, so any sum that has not begun takes it now.
                for other in sorted(set(range(last)) - started):
                    asm("mov", sums[other], sums[last])
                    started.add(other)
            addend = sums[pixel if pixel in started else last]
            asm(mnemonic, sums[pixel], self.words[value], self.words[weight], addend)
            started.add(pixel)

    def _store(self) -> None:
        requantiser = Requantiser(self.asm, self.tile.epilogue, self.words[:4])
        requantiser.begin()
        requantiser.load_channel(self.scale_offset)
        for total in self.sums:
            requantiser.apply(total)
        for pixel, total in enumerate(self.sums):
            self.asm.access(requantiser.store, total, _OUT, pixel * self.distances.out_pixel, R4)

    def _next_plane(self) -> None:
        asm, channel_bytes = self.asm, self.scale_offset + 4 * self.tile.epilogue.words
        asm.add_constant(_PLANE, _PLANE, self.distances.plane, R5)
        asm.add_constant(WEIGHTS, WEIGHTS, channel_bytes, R5)
        asm.add_constant(_OUT, _OUT, self.distances.out_channel, R5)
