"""The depthwise tile that reads its input where it lies: 4 channels of one pixel at a time."""

from collections.abc import Sequence

from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Listing, Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import REACH, Thumb
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R2,
    R3,
    R4,
    R12,
    R,
    asr,
    at,
    lsl,
    post_indexed,
    ror,
)
from codegen.kernels.isa.arm_dsp.routines.common import WEIGHTS, needs
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.isa.arm_dsp.tiles import DspDepthwise
from codegen.kernels.nests.windows import TapGeometry
from codegen.target import Core

# Inside the input, r0 is the first tap's address and r2 the output's. At a border, r0 is the
# channel's number, and r2 the table of each tap's address.
_CURSOR, _OUT, _TAPS = R0, R2, R2
# r3 arrives with the channels. It then holds inputs, and after the sums where the cursor ends.
_CHANNELS = _END = R3
_SPARE = R4
_SUMS, _WORDS = R[4:8], R[8:12]


def depthwise_tile(
    core: Core, *, tile: DspDepthwise, geometry: tuple[int, ...] | None, aligned: bool
) -> Routine:
    """With a `TapGeometry`, a run of `pixels` pixels, at least 1. Without, one pixel at a border.

    in, taps  The first tap's address, or each tap's. If `aligned`, all are on words' boundaries.
    weights   A block of `pack_depthwise` for each 4 channels.
    out       At any address.
    channels  At least 4. The last block overlaps the one before by `tile.overlap` channels, so
              nothing past a pixel's end is read or written.
    """
    rest = "const uint32_t *weights, int8_t *out, int channels"
    if geometry:
        summary = f"A run of pixels whose {tile.taps} taps all lie inside the input"
        parameters = f"const int8_t *in, {rest}, int pixels"
        listing = _Tile(core, tile, TapGeometry(*geometry), aligned).build()
    else:
        summary = f"One pixel, from the address of each of its {tile.taps} taps"
        parameters = f"const int8_t *const *taps, {rest}"
        listing = _Tile(core, tile, None, aligned).build()
    return Routine(f"{summary}, 4 channels at a time.", parameters, listing, needs(aligned))


class _Tile:
    def __init__(
        self, core: Core, tile: DspDepthwise, geometry: TapGeometry | None, is_aligned: bool
    ) -> None:
        self.asm, self.tile, self.geometry = Thumb(core), tile, geometry
        self.is_aligned = is_aligned

    def build(self) -> Listing:
        asm = self.asm
        if self.geometry:
            asm.role("in, weights and out", _CURSOR, WEIGHTS, _OUT)
        else:
            asm.role("the channel, weights and taps", _CURSOR, WEIGHTS, _TAPS)
        asm.role("each channel's sum", *_SUMS)
        asm.role("each channel's weights", *_WORDS)
        asm.drop(self._run_of_pixels(self.geometry) if self.geometry else self._border_pixel())
        return asm.finish()

    def _run_of_pixels(self, geometry: TapGeometry) -> Frame:
        asm = self.asm
        asm("ldr", _SPARE, asm.argument(0))
        frame = asm.push(end=_CURSOR, weights=WEIGHTS, channels=_CHANNELS, pixels_left=_SPARE)
        with asm.loop("Each pixel.", "bne"):
            asm("add", _SPARE, _CURSOR, _CHANNELS)
            asm("str", _SPARE, frame["end"])
            self._channels(frame)
            asm("ldrd", WEIGHTS, _CHANNELS, frame["weights"])
            asm("subs", _CURSOR, _CURSOR, _CHANNELS)
            asm("subs", _OUT, _OUT, _CHANNELS)
            asm.add_constant(_CURSOR, _CURSOR, geometry.in_stride, _SPARE)
            asm.add_constant(_OUT, _OUT, geometry.out_stride, _SPARE)
            asm.count_down(frame["pixels_left"], _SPARE)
        return frame

    def _border_pixel(self) -> Frame:
        asm = self.asm
        asm("mov", _SPARE, _OUT)
        frame = asm.push(end=_CHANNELS, out=_SPARE)
        asm("mov", _TAPS, R0)
        asm("movs", _CURSOR, 0)
        self._channels(frame)
        return frame

    def _channels(self, frame: Frame) -> None:
        asm, taps = self.asm, self.tile.taps
        with asm.loop("Each 4 channels.", "bne"):
            asm.take(WEIGHTS, _SUMS)
            for tap in range(0, taps - 1, 2):
                self._two_taps(tap)
            if taps % 2:
                self._last_tap(taps - 1)
            self._next_channels(self._store(frame))

    def _load_taps(self, first: int, registers: Sequence[Register]) -> None:
        """A word of 4 channels from each of the taps from `first` on."""
        asm = self.asm
        if not self.geometry:
            asm("ldrd" if len(registers) == 2 else "ldr", *registers, at(_TAPS, 4 * first))
        for tap, register in enumerate(registers, first):
            if not self.geometry:
                address = at(register, _CURSOR)
            elif (offset := self.geometry.offset(tap)) < REACH:
                address = at(_CURSOR, offset)
            else:
                asm.constant(register, offset)
                address = at(_CURSOR, register)
            asm.load_word(register, address, self.is_aligned)

    def _two_taps(self, first: int) -> None:
        """Regroups the bytes so that each SMLAD takes both taps of one channel."""
        asm, low_channels, high_channels = self.asm, R12, LR
        asm.comment(f"Taps {first} and {first + 1}.")
        self._load_taps(first, (R3, LR))
        asm("pkhbt", low_channels, R3, LR, lsl(16))
        asm("pkhtb", high_channels, LR, R3, asr(16))
        asm.take(WEIGHTS, _WORDS)
        for channel, (total, weights) in enumerate(zip(_SUMS, _WORDS, strict=True)):
            asm("sxtb16", R3, low_channels if channel < 2 else high_channels, ror(channel % 2 * 8))
            asm("smlad", total, R3, weights, total)

    def _last_tap(self, tap: int) -> None:
        asm, even_and_odd = self.asm, (R3, LR)
        asm.comment(f"Tap {tap}.")
        self._load_taps(tap, (LR,))
        asm.take(WEIGHTS, _WORDS[:2])
        for half, inputs in enumerate(even_and_odd):
            asm("sxtb16", inputs, LR, ror(8 * half))
        for channel, total in enumerate(_SUMS):
            mnemonic = "smlabb" if channel < 2 else "smlatt"
            asm(mnemonic, total, even_and_odd[channel % 2], _WORDS[channel % 2], total)

    def _store(self, frame: Frame) -> Register:
        """Loads the cursor's end too, and returns the register that points past the outputs."""
        asm, out = self.asm, _OUT if self.geometry else R12
        if self.geometry:
            asm("ldr", _END, frame["end"])
        else:
            asm("ldrd", _END, out, frame["end"])
            asm("add", out, _CURSOR)
        requantiser = Requantiser(asm, self.tile.epilogue, _WORDS)
        requantiser.begin()
        for total in _SUMS:
            requantiser.load_channel()
            requantiser.apply(total)
            asm("strb", total, post_indexed(out, 1))
        return out

    def _next_channels(self, out: Register) -> None:
        asm, overlap = self.asm, self.tile.overlap
        asm("adds", _CURSOR, 4)
        if overlap:
            asm.comment("Back up, so that the last word ends with the last channel.")
            asm("subs", _SPARE, _END, _CURSOR)
            asm("cmp", _SPARE, 4 - overlap)
            asm("itt", "eq")
            asm("subeq", _CURSOR, _CURSOR, overlap)
            asm("subeq", out, out, overlap)
        asm("cmp", _CURSOR, _END)
