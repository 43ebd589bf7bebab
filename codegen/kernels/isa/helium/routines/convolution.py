"""The tile of integer convolutions and fully connected layers: eight sums, fed by VMLADAVA."""

from contextlib import ExitStack
from dataclasses import dataclass

from codegen.ir import DType
from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import (
    ACCUMULATORS,
    SIZE_LETTERS,
    VECTOR_BYTES,
    Mve,
    is_in_reach,
)
from codegen.kernels.assembly.thumb.operands import (
    R0,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R9,
    D,
    Q,
    at,
    listed,
    lsl,
    post_indexed,
)
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS, WEIGHTS
from codegen.kernels.isa.helium.routines.window_walk import Chunk, Runs, WindowWalk
from codegen.kernels.isa.helium.tiles import TOP_BYTE, HeliumProduct
from codegen.kernels.nests.operands import Operands
from codegen.target import Core

# The sums take the even registers, so everything that outlasts them has an odd one.
_WINDOWS, _OUT, _OUT_END = (R3, R5), R7, R9
# Before the sums start, these add up each pixel's inputs.
_TOTALS = (R0, R2)
# Once the sums are in vectors, these take a shared scale.
_SCALE = (R4, R6)
# Filters take turns at these. A pair of int4 filters is loaded to the second.
_FILTERS, _NIBBLE_MASK = (Q[2], Q[3]), Q[4]
_LANES = 4


def conv_tile(
    core: Core,
    *,
    tile: HeliumProduct,
    pixels: int,
    width: int,
    strides: tuple[int, ...],
    aligned: bool,
) -> Routine:
    """tile(in, weights, out, channels, count) computes `count` groups of `pixels` pixels.

    Shape: 1 or 2 pixels by 1 to 4 channels, or 1 by 8. `channels` is a multiple of `width`, and
    neither it nor `count` is 0.
    Geometry: `strides` are the values from one pixel's window to the next, and from its output to
    the next. If a window is not in one piece, the number of its runs and their distance follow.
    Packing: `tiles.pack_matrix`, aligned to a word. A ragged last chunk loads a whole vector of
    each filter, which stays inside the block.
    The input may lie anywhere, whatever `aligned` says, and nothing past a window is read.
    """
    assert width <= _LANES or (pixels, width) == (1, 8)
    asm, operands = Mve(core), tile.operands
    size = operands.values.size
    in_stride, out_stride, *pieces = strides
    runs = Runs(pieces[0], pieces[1] * size) if pieces else None
    unroll = _unroll(tile, pixels, width)
    walk = WindowWalk(asm, _WINDOWS[:pixels], tile.length * size, unroll, runs)
    _Tile(asm, tile, walk, width, in_stride * size, out_stride * tile.epilogue.dtype.size).build()
    return Routine(
        f"`count` times {counted(pixels, 'pixel')}, by {counted(width, 'channel')} at a time, "
        f"over {tile.length} inputs.",
        f"const {pointer_to(operands.values, 'in')}, const uint32_t *weights, "
        f"{pointer_to(tile.epilogue.dtype, 'out')}, int channels, int count",
        asm.finish(),
        INTEGER_NEEDS,
    )


def _unroll(tile: HeliumProduct, pixels: int, width: int) -> int:
    """Chunks in a turn of the inner loop. Common lengths, as of a 3x3 window, leave none over."""
    chunks = tile.length * tile.operands.values.size // VECTOR_BYTES
    if not tile.unrolls:
        return 1
    if chunks % 9 == 0:
        return 9
    if pixels * width < len(ACCUMULATORS):
        return 4
    return 10 if pixels == 1 and chunks % 10 == 0 else 8


@dataclass(frozen=True)
class _Products:
    """Multiplies the windows by a block of filters.

    Loads alternate with products, so a chunk leaves its last product until the next one has loaded.
    """

    asm: Mve
    walk: WindowWalk
    operands: Operands
    # By pixel, and then by channel.
    sums: list[tuple[Register, ...]]

    def chunk(self, chunk: Chunk) -> None:
        if not chunk.is_ragged:
            self.walk.load(0, chunk)
        if chunk.follows:
            self.finish()
        self._load_filter(0, chunk)
        self._first_channel(chunk)
        for channel in range(1, len(self.sums[0])):
            self._multiply(1, channel - 1)
            self._load_filter(channel, chunk)
            self._multiply(0, channel)
        for pixel in range(len(self.sums)):
            self.walk.move_on(pixel, chunk)

    def finish(self) -> None:
        self._multiply(1, len(self.sums[0]) - 1)

    def _first_channel(self, chunk: Chunk) -> None:
        """A ragged chunk loads its inputs here, so that one predicated block serves both pixels."""
        has_two_pixels = len(self.sums) == 2
        with self.asm.predicated(chunk.is_ragged):
            if chunk.is_ragged:
                self.walk.load(0, chunk)
            if has_two_pixels:
                self._multiply(0, 0)
                self.walk.load(1, chunk)
        if not has_two_pixels:
            self._multiply(0, 0)

    def _multiply(self, pixel: int, channel: int) -> None:
        """Does nothing for a pixel that the tile does not have."""
        if pixel < len(self.sums):
            lanes = "u8" if self.operands.is_unsigned else f"s{8 * self.operands.values.size}"
            total = self.sums[pixel][channel]
            self.asm(f"vmladava.{lanes}", total, Q[pixel], _FILTERS[channel % 2])

    def _load_filter(self, channel: int, chunk: Chunk) -> None:
        asm, size, vector = self.asm, self.operands.values.size, _FILTERS[channel % 2]
        load = "vldrb.8" if size == 1 else "vldrb.s16"
        source = post_indexed(WEIGHTS, chunk.size // size)
        if not self.operands.is_packed:
            asm(load, vector, source)
            return
        # An int4 weight is used in the top half of a byte, as 16 times itself.
        pair = _FILTERS[1]
        if channel % 2 == 0:
            asm(load, pair, source)
            asm("vand", vector, pair, _NIBBLE_MASK)
        else:
            asm("vshl.i8", vector, pair, 4)
        if size > 1:
            asm("vmovlb.s8", vector, vector)


@dataclass(frozen=True)
class _Totals:
    """Adds up each window of uint8 values."""

    asm: Mve
    walk: WindowWalk

    def chunk(self, chunk: Chunk) -> None:
        for pixel in range(len(self.walk.pointers)):
            with self.asm.predicated(chunk.is_ragged):
                self.walk.load(pixel, chunk)
            self.asm("vaddva.u8", _TOTALS[pixel], Q[pixel])
            self.walk.move_on(pixel, chunk)

    def finish(self) -> None:
        """A chunk leaves nothing over."""


class _Tile:
    def __init__(
        self,
        asm: Mve,
        tile: HeliumProduct,
        walk: WindowWalk,
        width: int,
        in_stride: int,
        out_stride: int,
    ) -> None:
        """The strides are in bytes."""
        self.asm, self.tile, self.walk, self.epilogue = asm, tile, walk, tile.epilogue
        self.pixels, self.width = len(walk.pointers), width
        self.in_stride, self.out_stride = in_stride, out_stride
        self.sums = [ACCUMULATORS[_LANES * pixel :][:width] for pixel in range(self.pixels)]
        # The sums end up in these: a vector for each pixel, or two for a pixel of 8 channels.
        self.results = Q[: 2 if width > _LANES else self.pixels]
        self.channels_to_bytes = lsl(self.epilogue.dtype.size.bit_length() - 1)

    def build(self) -> None:
        asm = self.asm
        self._describe_registers()
        with ExitStack() as on_return:
            frame, corrections = self._enter(on_return)
            done = asm.label()
            with asm.loop("Each group of pixels.", "b"):
                if self.pixels == 2:
                    asm.add_constant(_WINDOWS[1], _WINDOWS[0], self.in_stride, spare=_WINDOWS[1])
                if corrections:
                    self._find_corrections(corrections)
                with asm.loop("Each block of channels.", "bne"):
                    self._start_from_biases()
                    self._multiply()
                    asm.comment("Requantise and store.")
                    self._move_sums_to_vectors(corrections)
                    self._requantise(frame)
                    self._store()
                    self.walk.rewind(spare=R0)
                    asm("cmp", _OUT, _OUT_END)
                asm("ldr", R0, asm.argument())
                asm("subs", R0, 1)
                asm("beq", done)
                asm("str", R0, asm.argument())
                self._next_pixels(frame)
            asm.place(done)
            asm.drop(corrections or frame)

    def _describe_registers(self) -> None:
        for pixel, sums in enumerate(self.sums):
            self.asm.role(f"the sums of pixel {pixel}", *sums)
        self.asm.role("the weights", WEIGHTS)
        self.asm.role("each pixel's window", *self.walk.pointers)
        self.asm.role("the output, and the end of its channels", _OUT, _OUT_END)

    def _enter(self, on_return: ExitStack) -> tuple[Frame, Frame | None]:
        """Returns the frame of the arguments and any shared scale, and that of any corrections."""
        asm, operands = self.asm, self.tile.operands
        scale = {"mantissa": R4, "offset": R5} if self.epilogue.shared else {}
        requantise.load_shared_scale(asm, self.epilogue.shared, list(scale.values()))
        if operands.is_packed:
            on_return.enter_context(asm.saving_floats(D[8:10]))
            asm("vmov.i8", _NIBBLE_MASK, 0xF0)
        corrections = asm.reserve("first", "second") if operands.weight_zero else None
        frame = asm.push(weights=WEIGHTS, channels=R3, **scale)
        asm("add", _OUT_END, R2, R3, self.channels_to_bytes)
        asm("mov", _WINDOWS[0], R0)
        asm("mov", _OUT, R2)
        self._activate_tail()
        return frame, corrections

    def _activate_tail(self) -> None:
        if self.walk.tail:
            self.asm.activate(self.walk.tail, 8, spare=R0)

    def _find_corrections(self, corrections: Frame) -> None:
        """uint8 weights keep their zero point, which adds itself times the window's total."""
        asm = self.asm
        asm.comment("What the weights' zero point adds to each pixel's sums.")
        for total in _TOTALS:
            asm("movs", total, 0)
        self.walk.over_windows(_Totals(asm, self.walk))
        self.walk.rewind(spare=R4)
        asm("movs", R4, self.tile.operands.weight_zero)
        for total in _TOTALS:
            asm("muls", total, R4)
        asm("strd", *_TOTALS, corrections["first"])

    def _start_from_biases(self) -> None:
        if self.pixels == 2 and self.width > 1:
            self.asm("ldm", WEIGHTS, listed(self.sums[1]))
        elif self.pixels == 2:
            self.asm("ldr", self.sums[1][0], at(WEIGHTS))
        self.asm.take(WEIGHTS, self.sums[0])

    def _multiply(self) -> None:
        self.walk.over_windows(_Products(self.asm, self.walk, self.tile.operands, self.sums))
        if gap := self.tile.gap(self.width):
            self.asm("adds", WEIGHTS, gap)

    def _move_sums_to_vectors(self, corrections: Frame | None) -> None:
        for index, vector in enumerate(self.results):
            self.asm.to_vector(vector, ACCUMULATORS[_LANES * index :][:_LANES])
        if corrections:
            self.asm("ldrd", *_TOTALS, corrections["first"])
            for index, vector in enumerate(self.results):
                self.asm("vsub.i32", vector, vector, _TOTALS[index % self.pixels])

    def _requantise(self, frame: Frame) -> None:
        asm, epilogue = self.asm, self.epilogue
        if not epilogue.narrows:
            return
        if epilogue.shared:
            asm("ldrd", *_SCALE, frame["mantissa"])
        # Each four channels' scales are packed together, and two pixels share them.
        for vectors in [self.results] if self.pixels == 2 else [[own] for own in self.results]:
            requantise.requantise_channels(
                asm,
                epilogue,
                vectors,
                shared=_SCALE,
                spare_vector=Q[2],
                spare=R0,
                same_channels=True,
            )
        if epilogue.dtype is DType.INT8:
            for vector in self.results:
                asm("vshr.s32", vector, vector, TOP_BYTE)
            requantise.clamp(asm, epilogue, self.results, 32, spare=R0)
        else:
            requantise.narrow_to_halfwords(asm, epilogue, self.results, spare=R0)

    def _store(self) -> None:
        asm, size, is_ragged = self.asm, self.epilogue.dtype.size, self.width < _LANES
        store, second_pixel = f"vstr{SIZE_LETTERS[size]}.32", at(_OUT, self.out_stride)
        if self.pixels == 2 and not is_in_reach(self.out_stride):
            asm.add_constant(R2, _OUT, self.out_stride, spare=R2)
            second_pixel = at(R2)
        if is_ragged:
            asm.activate(self.width, 32, spare=R0)
        with asm.predicated(is_ragged):
            if self.pixels == 2:
                asm(store, self.results[1], second_pixel)
            for vector in self.results[:1] if self.pixels == 2 else self.results:
                asm(store, vector, post_indexed(_OUT, min(self.width, _LANES) * size))
        if is_ragged:
            self._activate_tail()

    def _next_pixels(self, frame: Frame) -> None:
        asm, channels = self.asm, R2
        asm("ldrd", WEIGHTS, channels, frame["weights"])
        asm.add_constant(_WINDOWS[0], _WINDOWS[0], self.pixels * self.in_stride, spare=R0)
        asm.add_constant(_OUT_END, _OUT_END, self.pixels * self.out_stride, spare=R0)
        asm("sub", _OUT, _OUT_END, channels, self.channels_to_bytes)
