"""The tile of the `columns` nest: one channel by eight pixels of a row."""

from dataclasses import dataclass

from codegen.kernels.assembly.listing import Routine, counted
from codegen.kernels.assembly.thumb.mve import ACCUMULATORS, VECTOR_BYTES, Mve
from codegen.kernels.assembly.thumb.operands import R0, R2, R3, R5, R7, R9, R11, R12, Q, at, listed
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS, WEIGHTS
from codegen.kernels.nests.contracts import ColumnStrides
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.target import Core

PIXELS = len(ACCUMULATORS)

_WINDOW, _OUT = R3, R7
_TURNS, _CHANNELS, _LEFT_IN_PLANE = R5, R9, R11
# Pixels' inputs take turns at q0 and q1, which then take the even and the odd pixels' sums.
_EVEN, _ODD, _FILTER, _OUT_OFFSETS = Q[:4]


@dataclass(frozen=True)
class HeliumRow:
    # Vectors in a sum.
    chunks: int
    epilogue: Epilogue

    @property
    def scalars(self) -> int:
        """Words before a channel's filter: its bias, any gain, its mantissa, offset and shift."""
        return 4 + self.epilogue.has("amplify")


def row_tile(core: Core, *, tile: HeliumRow, pixels: int, geometry: tuple[int, ...]) -> Routine:
    """tile(planes, weights, out, channels) computes `pixels` int8 outputs of each channel.

    `channels` is not 0. Eight pixels' outputs span less than 64 KiB, and their windows less than 4.
    Packing: `rows._pack`, aligned to a word. Each filter is padded with zeros to whole vectors.
    The planes may lie anywhere. Windows are read in whole vectors, so up to 15 bytes past the last.
    """
    asm, layout = Mve(core), ColumnStrides(*geometry)
    turns, rest = divmod(pixels, PIXELS)
    _set_up(asm, layout, rest)
    with asm.loop("Each channel.", "bne"):
        if turns > 1:
            asm.constant(_TURNS, turns)
            with asm.loop(f"Each {PIXELS} pixels.", "bne"):
                _some_pixels(asm, tile, layout, PIXELS)
                asm("subs", _TURNS, 1)
        elif turns:
            _some_pixels(asm, tile, layout, PIXELS)
        if rest:
            _some_pixels(asm, tile, layout, rest)
        _next_channel(asm, tile, layout, pixels)
        asm("subs", _CHANNELS, 1)
    return Routine(
        f"A row of {counted(pixels, 'pixel')}, one channel at a time, "
        f"over {VECTOR_BYTES * tile.chunks} inputs.",
        "const int8_t *planes, const uint32_t *weights, int8_t *out, int channels",
        asm.finish(),
        INTEGER_NEEDS,
    )


def _set_up(asm: Mve, layout: ColumnStrides, rest: int) -> None:
    asm.role("each pixel's sum", *ACCUMULATORS)
    asm.role("the weights, the window and the output", WEIGHTS, _WINDOW, _OUT)
    asm.role("where each pixel's output lies", _OUT_OFFSETS)
    asm("mov", _CHANNELS, R3)
    asm("mov", _WINDOW, R0)
    asm("mov", _OUT, R2)
    asm.number_lanes(_OUT_OFFSETS, spare=R0)
    asm("movw", R0, layout.out_stride)
    asm("vmul.i16", _OUT_OFFSETS, _OUT_OFFSETS, R0)
    if rest:
        asm.activate(rest, 16, spare=R0)
    if layout.channels_per_plane > 1:
        asm("movw", _LEFT_IN_PLANE, layout.channels_per_plane)


def _some_pixels(asm: Mve, tile: HeliumRow, layout: ColumnStrides, count: int) -> None:
    """Moves the window past them, and the output too if they are a whole eight."""
    _multiply(asm, tile, layout.in_stride, count)
    asm.comment("Requantise and store.")
    _requantise(asm, tile)
    with asm.predicated(count < PIXELS):
        asm("vstrb.16", _ODD, at(_OUT, _OUT_OFFSETS))
    if count == PIXELS:
        asm.add_constant(_OUT, _OUT, PIXELS * layout.out_stride, spare=R0)


def _multiply(asm: Mve, tile: HeliumRow, in_stride: int, count: int) -> None:
    """Each vector of the filter meets every pixel's window, which one pointer visits in turn."""
    for chunk in range(tile.chunks):
        asm("vldrw.32", _FILTER, at(WEIGHTS, 4 * tile.scalars + VECTOR_BYTES * chunk))
        # After the last pixel, the pointer goes to the first one's next vector, or the next pixel.
        to_next_vector = VECTOR_BYTES - (count - 1) * in_stride
        turn = to_next_vector if chunk + 1 < tile.chunks else in_stride - VECTOR_BYTES * chunk
        for pixel, total in enumerate(ACCUMULATORS[:count]):
            onward = in_stride if pixel + 1 < count else turn
            asm.walk("vldrb.8", Q[pixel % 2], _WINDOW, onward)
            asm("vmladava.s8" if chunk else "vmladav.s8", total, Q[pixel % 2], _FILTER)
            asm.finish_walk(_WINDOW, onward, spare=None)


def _requantise(asm: Mve, tile: HeliumRow) -> None:
    """Leaves the results in the 16-bit lanes of `_ODD`."""
    requantiser = requantise.VectorRequantiser(asm, requantise.rescale_of(tile.epilogue), one=R12)
    bias, *gains, mantissa, offset, shift = scalars = ACCUMULATORS[: tile.scalars]
    asm.to_vector(_EVEN, ACCUMULATORS[::2])
    asm.to_vector(_ODD, ACCUMULATORS[1::2])
    asm("ldm", WEIGHTS, listed(scalars))
    requantiser.load_one("mov")
    for vector in (_EVEN, _ODD):
        asm("vadd.i32", vector, vector, bias)
        for gain in gains:
            requantiser.amplify(vector, gain)
        requantiser.multiply(vector, mantissa)
        requantiser.fix_ties(vector)
        requantiser.send_ties_to_even(vector, _FILTER)
    for vector in (_EVEN, _ODD):
        requantiser.add_offset(vector, offset)
        requantiser.shift_by(vector, shift)
    requantise.join_top_bytes(asm, _EVEN, _ODD)
    requantise.clamp(asm, tile.epilogue, [_ODD], 16, spare=R0)


def _next_channel(asm: Mve, tile: HeliumRow, layout: ColumnStrides, pixels: int) -> None:
    plane = layout.plane if layout.channels_per_plane == 1 else 0
    asm.add_constant(_WINDOW, _WINDOW, plane - pixels * layout.in_stride, spare=R0)
    asm.add_constant(_OUT, _OUT, 1 - (pixels - pixels % PIXELS) * layout.out_stride, spare=R0)
    asm("adds", WEIGHTS, 4 * tile.scalars + VECTOR_BYTES * tile.chunks)
    if layout.channels_per_plane > 1:
        same_plane = asm.label()
        asm("subs", _LEFT_IN_PLANE, 1)
        asm("bne", same_plane)
        asm("movw", _LEFT_IN_PLANE, layout.channels_per_plane)
        asm.add_constant(_WINDOW, _WINDOW, layout.plane, spare=R0)
        asm.place(same_plane)
