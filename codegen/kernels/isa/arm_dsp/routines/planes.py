"""The depthwise tile that slides along planes, each of which holds one channel as int16."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Listing, Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, R0, R2, R3, R4, R5, R, at, listed
from codegen.kernels.isa.arm_dsp import sliding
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
    uses: int = 1,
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
    copies = core.pipelines_within_a_memory and _copy_pays(tile, pixels, uses)
    listing = _Tile(core, tile, pixels, PlaneStrides(*geometry), copies).build(width, repeats)
    return Routine(summary, parameters + ", int count" * repeats, listing, needs())


def _filter_words(tile: DspSliding) -> int:
    """A channel's bias, its taps and its scale."""
    return 1 + tile.rows * tile.row_words + tile.epilogue.words


def _copy_pays(tile: DspSliding, pixels: int, uses: int) -> bool:
    """Whether to copy each filter to the stack, where its loads pipeline with the plane's."""
    if _filter_words(tile) > len(_WORKING):
        return False
    batches = sliding.slide_from_stack(tile.taps, tile.stride, pixels, tile.rows)
    saved = tile.rows * sliding.cycles(tile.batches(pixels)) - sliding.cycles(batches, True)
    # The margin allows for calls with fewer rows than the most.
    return uses * saved > 2 * (2 * _filter_words(tile) + 5)


class _Tile:
    def __init__(
        self, core: Core, tile: DspSliding, pixels: int, distances: PlaneStrides, copies: bool
    ) -> None:
        self.asm, self.tile, self.pixels, self.distances = Thumb(core), tile, pixels, distances
        self.words, self.sums = (*_WORKING[:-pixels], *[WEIGHTS] * copies), _WORKING[-pixels:]
        self.copies, self.filter_words = copies, _filter_words(tile)
        # The current filter, if it has been copied to the stack.
        self.copy: Frame | None = None

    def build(self, width: int, repeats: bool) -> Listing:
        asm = self.asm
        asm.role("the plane, weights and out", _PLANE, WEIGHTS, _OUT)
        asm.role("each pixel's sum", *self.sums)
        if not self.tile.is_one_row:
            saving = self._saving_row() if repeats else nullcontext()
            with self._each_plane(width, aligned=not repeats), self._each_row(), saving:
                self._row(repeats)
        elif repeats or self.copies:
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
        """For a body that moves the pointers and counts in r3."""
        asm = self.asm
        asm("movs", R4, width)
        slots = {"plane": _PLANE, **({"weights": WEIGHTS} if self.copies else {}), "out": _OUT}
        frame = asm.push(**slots, rows=_COUNT, planes_left=R4)
        with asm.loop("Each plane.", "bne", aligned=aligned and not self.copies):
            if self.copies:
                asm.comment("Copy the filter to the stack.")
                words = _WORKING[: self.filter_words]
                asm("ldm", WEIGHTS, listed(words))
                self.copy = asm.push(**{str(index): own for index, own in enumerate(words)})
            yield
            if self.copy:
                asm.drop(self.copy)
            asm.peek(frame.registers)
            self._next_plane()
            asm("subs", R4, 1)
            for name, register in (slots | {"planes_left": R4}).items():
                asm("str", register, frame[name])
        asm.drop(frame)

    @contextmanager
    def _each_row(self) -> Iterator[None]:
        asm = self.asm
        with asm.loop("Each row.", "bne", aligned=self.copies):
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
        tile, started = self.tile, set[int]()
        if self.copies:
            whole = sliding.slide_from_stack(tile.taps, tile.stride, self.pixels, tile.rows)
            batches = [(0, batch) for batch in whole]
        else:
            batches = [(row, own) for row in range(tile.rows) for own in tile.batches(self.pixels)]
        for row, batch in batches:
            self._load(batch, row)
            if not started:
                # It follows a load of weights, from the same memory, and so takes one cycle.
                self._load_filter(self.sums[-1], 0)
            self._multiply(batch, started)

    def _load_filter(self, register: Register, word: int) -> None:
        self.asm("ldr", register, self.copy[str(word)] if self.copy else at(WEIGHTS, 4 * word))

    def _load(self, batch: Batch, first_row: int) -> None:
        for index, word in batch.loads:
            register, row = self.words[index], first_row + word.row
            if word.is_weight:
                self._load_filter(register, 1 + row * self.tile.row_words + word.position)
            else:
                offset = row * self.distances.tap_row + 4 * word.position
                self.asm.access("ldr", register, _PLANE, offset, register)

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
        first = self.filter_words - self.tile.epilogue.words
        for word, register in enumerate(requantiser.loaded, first):
            self._load_filter(register, word)
        for total in self.sums:
            requantiser.apply(total)
        for pixel, total in enumerate(self.sums):
            self.asm.access(requantiser.store, total, _OUT, pixel * self.distances.out_pixel, R4)

    def _next_plane(self) -> None:
        asm, channel_bytes = self.asm, 4 * self.filter_words
        asm.add_constant(_PLANE, _PLANE, self.distances.plane, R5)
        asm.add_constant(WEIGHTS, WEIGHTS, channel_bytes, R5)
        asm.add_constant(_OUT, _OUT, self.distances.out_channel, R5)
