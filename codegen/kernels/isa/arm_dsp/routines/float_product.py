"""The float tile of matrix products: up to 5 pixels by 8 channels on the FPU."""

from codegen.kernels.assembly.listing import Listing, Routine, counted
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.floats import bounds
from codegen.kernels.assembly.thumb.operands import LR, Advancing, R, S, at, listed
from codegen.kernels.isa.arm_dsp.routines import fpu
from codegen.kernels.nests.matrix import PlainTile
from codegen.target import Core

# The arguments keep their values for a whole tile of pixels.
_IN, _ALL_WEIGHTS, _TILE_OUT, _ALL_CHANNELS = R[:4]
_WEIGHTS, _OUT = R[4], R[5]
# These walk the pixels' inputs, and then point at their outputs.
_POINTERS = R[6:11]
_TILES, _CHANNELS, _TURNS = R[11], R[12], LR
# Products pass through these two in turn. The sums, weights and inputs lie below them.
_PRODUCTS = S[30:]
# The floats between the pixels that share a pointer. With a turn's chunks, VLDR still reaches all.
_SHARED_DISTANCE = 470


def float_tile(
    core: Core, *, tile: PlainTile, pixels: int, width: int, strides: tuple[int, int], aligned: bool
) -> Routine:
    """`count` times `pixels` pixels, by `channels` channels in blocks of `width`.

    in        `tile.length` floats for each pixel, `strides[0]` apart. Nothing else is read.
    weights   For each block: [input, channel], and then the biases.
    out       Its pixels are `strides[1]` floats apart.
    channels  A multiple of `width`. Neither it nor `count` may be 0.

    Floats are aligned to words whatever `aligned` says.
    """
    summary = (
        f"`count` times {counted(pixels, 'pixel')}, by {counted(width, 'channel')} at a time, "
        f"over {tile.length} inputs."
    )
    parameters = "const float *in, const float *weights, float *out, int channels, int count"
    listing = _Tile(core, tile, pixels, width, *strides).build()
    return fpu.float_routine(summary, parameters, listing, "arm_dsp/float_tile.c.j2")


class _Tile:
    """A chunk is one input of each pixel, and a group is the chunks that are loaded together."""

    def __init__(
        self, core: Core, tile: PlainTile, pixels: int, width: int, in_stride: int, out_stride: int
    ) -> None:
        self.asm, self.epilogue, self.pixels, self.width = Thumb(core), tile.epilogue, pixels, width
        self.in_stride, self.out_stride = in_stride, out_stride
        self.sums = S[: pixels * width]
        self.free = S[pixels * width : -len(_PRODUCTS)]
        self.group = min(len(self.free) // (pixels + width), 4)
        # The chunks that fill no group come first, and start the sums.
        self.groups, rest = divmod(tile.length - 1, self.group)
        self.first_chunks = rest + 1
        # The groups in a turn of the loop are as many as fit a code cache of 1 KiB.
        has_high_end = any(beyond == "gt" for _, beyond in bounds(tile.epilogue))
        is_short = len(self.sums) * self.group <= 16 and not has_high_end
        self.turn = min(self.groups, 3 if is_short else 2)
        # The first turn skips this many groups, so that the last one ends with the inputs.
        self.skipped = -self.groups % self.turn if self.groups else 0
        # This many pixels share a pointer, which lies `middle` floats after the first one's input.
        self.sharing = min(_SHARED_DISTANCE // max(in_stride, 1) + 1, pixels)
        self.middle = (self.sharing - 1) * in_stride // 2
        self.pointers = _POINTERS[: pixels : self.sharing]

    def build(self) -> Listing:
        asm = self.asm
        asm.role("weights and out", _WEIGHTS, _OUT)
        asm.role("the pixels' inputs", *self.pointers)
        asm.role("the tiles, channels and turns that are left", _TILES, _CHANNELS, _TURNS)
        asm("ldr", _TILES, asm.argument(0))
        with asm.saving_floats(S[16:]), asm.loop("Each tile of pixels.", "bne"):
            asm("mov", _WEIGHTS, _ALL_WEIGHTS)
            asm("mov", _OUT, _TILE_OUT)
            asm("mov", _CHANNELS, _ALL_CHANNELS)
            with asm.loop("Each block of channels.", "bne"):
                self._start_sums()
                self._inner_loop()
                self._store()
                asm("subs", _CHANNELS, _CHANNELS, self.width)
            asm.add_constant(_IN, _IN, 4 * self.pixels * self.in_stride, _WEIGHTS)
            asm.add_constant(_TILE_OUT, _TILE_OUT, 4 * self.pixels * self.out_stride, _WEIGHTS)
            asm("subs", _TILES, _TILES, 1)
        return asm.finish()

    def _start_sums(self) -> None:
        """The pointers start where the first turn would, had it skipped no groups."""
        asm = self.asm
        lead = self.first_chunks - self.skipped * self.group if self.pixels > 1 else 0
        asm.add_constant(_WEIGHTS, _WEIGHTS, 4 * self.width * lead, _POINTERS[0])
        for index, pointer in enumerate(self.pointers):
            start = index * self.sharing * self.in_stride + self.middle
            asm.add_constant(pointer, _IN, 4 * (start + lead), pointer)
        if self.groups > self.turn:
            asm.constant(_TURNS, (self.groups + self.skipped) // self.turn)
        self._load(self.first_chunks, -lead)
        self._multiply(self.first_chunks, starts=True)

    def _inner_loop(self) -> None:
        asm, chunks = self.asm, self.turn * self.group
        top, entry = asm.label(f"Each {chunks} inputs."), asm.label()
        repeats = self.groups > self.turn
        if self.skipped:
            asm("b", entry)
        asm.align()
        if repeats:
            asm.place(top)
        for index in range(self.turn):
            if index and index == self.skipped:
                asm.place(entry)
            self._load(self.group, index * self.group)
            self._multiply(self.group)
        if self.pixels > 1 and self.groups:
            asm("adds", _WEIGHTS, 4 * self.width * chunks)
        if repeats:
            for pointer in self.pointers if self.pixels > 1 else ():
                asm("add", pointer, pointer, 4 * chunks)
            asm("subs", _TURNS, _TURNS, 1)
            asm("bne", top)

    def _load(self, count: int, first: int) -> None:
        """The weights, then the inputs, of `count` chunks. One pixel's loads move the pointers."""
        asm = self.asm
        weights = self.free[: count * self.width]
        inputs = self.free[len(weights) :][: count * self.pixels]
        if self.pixels == 1:
            asm("vldmia", Advancing(_WEIGHTS), listed(weights))
            asm("vldmia", Advancing(self.pointers[0]), listed(inputs))
            return
        # Single loads that follow each other take a cycle each.
        for index, register in enumerate(weights):
            asm("vldr", register, at(_WEIGHTS, 4 * (first * self.width + index)))
        for index, register in enumerate(inputs):
            chunk, pixel = divmod(index, self.pixels)
            pointer, place = divmod(pixel, self.sharing)
            offset = first + chunk + place * self.in_stride - self.middle
            asm("vldr", register, at(self.pointers[pointer], 4 * offset))

    def _multiply(self, count: int, starts: bool = False) -> None:
        """On the Cortex-M4, VMLA takes 3 cycles. A VMUL and a VADD take 2, if the next VMUL stands
        between them. The Cortex-M7 starts a VMLA in each cycle, and it rounds as those two do."""
        asm, sums, width = self.asm, self.sums, self.width
        weights, inputs = self.free, self.free[count * width :]
        if asm.core.table.dual_issue:
            for index in range(count * len(sums)):
                mnemonic = "vmul.f32" if starts and index < len(sums) else "vmla.f32"
                weight = weights[index // len(sums) * width + index % width]
                asm(mnemonic, sums[index % len(sums)], inputs[index // width], weight)
            return
        # The first chunk's products are the sums themselves.
        first_added, end = len(sums) * starts, count * len(sums)
        for index in range(end + 1):
            if index < end:
                product = sums[index] if index < first_added else _PRODUCTS[index % 2]
                weight = weights[index // len(sums) * width + index % width]
                asm("vmul.f32", product, inputs[index // width], weight)
            if index > first_added:
                total = sums[(index - 1) % len(sums)]
                asm("vadd.f32", total, total, _PRODUCTS[(index - 1) % 2])

    def _store(self) -> None:
        asm, width, biases = self.asm, self.width, self.free[: self.width]
        asm.comment("Add the biases, clamp and store.")
        for pixel in range(1, self.pixels):
            asm.add_constant(_POINTERS[pixel], _OUT, 4 * pixel * self.out_stride, _POINTERS[pixel])
        asm("vldmia", Advancing(_WEIGHTS), listed(biases))
        for index, total in enumerate(self.sums):
            asm("vadd.f32", total, total, biases[index % width])
        fpu.load_clamp(asm, self.epilogue, _TURNS)
        fpu.clamp(asm, self.epilogue, self.sums)
        for pixel in range(self.pixels):
            pointer = _POINTERS[pixel] if pixel else Advancing(_OUT)
            asm("vstmia", pointer, listed(self.sums[pixel * width :][:width]))
