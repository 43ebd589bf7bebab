"""The float depthwise tile: one channel at a time, with its weights in registers if they fit."""

from codegen.kernels.assembly.listing import Listing, Routine
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, R12, Advancing, R, S, at, listed
from codegen.kernels.isa.arm_dsp.routines import fpu
from codegen.kernels.isa.arm_dsp.routines.common import WEIGHTS
from codegen.kernels.nests.matrix import PlainTile
from codegen.kernels.nests.windows import TapGeometry
from codegen.target import Core

# At a border, r0 is the table of each tap's address.
_IN = _TAPS = R[0]
_OUT, _CHANNELS = R[2], R[3]
# Inside the input: one channel's walk along the pixels, and a pointer to taps that are far away.
_PIXELS_LEFT, _PIXEL_IN, _PIXEL_OUT, _FAR = R[4:8]
_PIXELS = R12
# At a border: the addresses of four taps, and the channel's offset from each.
_ADDRESSES, _CHANNEL_OFFSET = R[4:8], R12
# This walks the weights of a filter that is too long to be held.
_STREAM = LR
_SUM = S[29]
_MOST_HELD = 25


def float_depthwise(
    core: Core, *, tile: PlainTile, geometry: tuple[int, ...] | None, aligned: bool
) -> Routine:
    """With a `TapGeometry`, a run of `pixels` pixels, at least 1. Without, one pixel at a border.

    in, taps  The first tap's address, or each tap's. Only the taps' own floats are read.
    weights   For each channel: its `tile.length` taps, and then its bias.
    channels  At least 1.

    Floats are aligned to words whatever `aligned` says.
    """
    rest = "const float *weights, float *out, int channels"
    if geometry:
        summary = (
            f"A run of pixels whose {tile.length} taps all lie inside the input, "
            "one channel at a time."
        )
        parameters = f"const float *in, {rest}, int pixels"
    else:
        summary = f"One pixel, from the address of each of its {tile.length} taps."
        parameters = f"const float *const *taps, {rest}"
    listing = _Tile(core, tile, TapGeometry(*geometry) if geometry else None).build()
    return fpu.float_routine(summary, parameters, listing, "arm_dsp/float_depthwise.c.j2")


class _Tile:
    def __init__(self, core: Core, tile: PlainTile, geometry: TapGeometry | None) -> None:
        self.asm = Thumb(core, saves=(*R[4:8], LR))
        self.taps, self.epilogue, self.geometry = tile.length, tile.epilogue, geometry
        self.holds = self.taps <= _MOST_HELD
        # Below the sum lie the weights, with the bias if they are held, and then the inputs.
        self.weights = S[: self.taps + 1 if self.holds else 14]
        self.inputs = S[len(self.weights) : _SUM.number if self.holds else 28]
        # The register that taps are loaded from, and its distance in bytes from the first tap.
        self.base, self.base_offset = _PIXEL_IN, 0

    def build(self) -> Listing:
        asm = self.asm
        asm.role("the sum", _SUM)
        if self.geometry:
            asm.role("the pixel's input and output", _PIXEL_IN, _PIXEL_OUT)
            asm("ldr", _PIXELS, asm.argument(0))
        else:
            asm.role("the channel's offset from each tap", _CHANNEL_OFFSET)
            asm("mov", _CHANNEL_OFFSET, 0)
        with asm.saving_floats(S[16:]):
            fpu.load_clamp(asm, self.epilogue, R[4])
            with asm.loop("Each channel.", "bne", aligned=True):
                self._channel()
                asm("subs", _CHANNELS, 1)
        return asm.finish()

    def _channel(self) -> None:
        if self.holds:
            self.asm("vldmia", Advancing(WEIGHTS), listed(self.weights))
        if self.geometry:
            self._run_of_pixels(self.geometry)
        else:
            self._border_pixel()
        if not self.holds:
            self.asm("add", WEIGHTS, _STREAM, 4)

    def _run_of_pixels(self, geometry: TapGeometry) -> None:
        asm = self.asm
        asm("mov", _PIXEL_IN, _IN)
        asm("mov", _PIXEL_OUT, _OUT)
        asm("mov", _PIXELS_LEFT, _PIXELS)
        with asm.loop("Each pixel.", "bne", aligned=True):
            self._add_up()
            asm.add_constant(_PIXEL_IN, _PIXEL_IN, 4 * geometry.in_stride, _FAR)
            fpu.clamp(asm, self.epilogue, [_SUM])
            asm("vstr", _SUM, at(_PIXEL_OUT))
            asm.add_constant(_PIXEL_OUT, _PIXEL_OUT, 4 * geometry.out_stride, _FAR)
            asm("subs", _PIXELS_LEFT, 1)
        asm("adds", _IN, 4)
        asm("adds", _OUT, 4)

    def _border_pixel(self) -> None:
        self._add_up()
        self.asm("add", _CHANNEL_OFFSET, _CHANNEL_OFFSET, 4)
        fpu.clamp(self.asm, self.epilogue, [_SUM])
        self.asm("vstmia", Advancing(_OUT), listed([_SUM]))

    def _add_up(self) -> None:
        """As many taps at a time as there are registers for their inputs, and then the bias."""
        asm = self.asm
        if not self.holds:
            asm("mov", _STREAM, WEIGHTS)
        for first in range(0, self.taps, len(self.inputs)):
            taps = range(first, min(first + len(self.inputs), self.taps))
            if not self.holds:
                asm("vldmia", Advancing(_STREAM), listed(self.weights[: len(taps)]))
            if self.geometry:
                self._load_at_offsets(taps, self.geometry)
            else:
                self._load_through_table(taps)
            self._multiply(taps)
        if not self.holds:
            asm("vldr", self.weights[0], at(_STREAM))
        asm("vadd.f32", _SUM, _SUM, self.weights[-1 if self.holds else 0])

    def _load_at_offsets(self, taps: range, geometry: TapGeometry) -> None:
        for tap, register in zip(taps, self.inputs, strict=False):
            offset = 4 * geometry.offset(tap)
            if abs(offset - self.base_offset) > fpu.FLOAT_REACH:
                self.base, self.base_offset = _FAR, offset + fpu.FLOAT_REACH
                self.asm.add_constant(_FAR, _PIXEL_IN, self.base_offset, _FAR)
            self.asm("vldr", register, at(self.base, offset - self.base_offset))

    def _load_through_table(self, taps: range) -> None:
        for start in range(0, len(taps), len(_ADDRESSES)):
            some = list(zip(taps[start:], _ADDRESSES, strict=False))
            for tap, address in some:
                self.asm("ldr", address, at(_TAPS, 4 * tap))
            for _, address in some:
                self.asm("add", address, _CHANNEL_OFFSET)
            for tap, address in some:
                self.asm("vldr", self.inputs[tap - taps[0]], at(address))

    def _multiply(self, taps: range) -> None:
        """A product is added after the next is made, so neither waits. Tap 0's starts the sum."""
        asm, inputs = self.asm, self.inputs
        for index, tap in enumerate(taps):
            weight = self.weights[tap if self.holds else index]
            asm("vmul.f32", inputs[index] if tap else _SUM, inputs[index], weight)
            if index and tap > 1:
                asm("vadd.f32", _SUM, _SUM, inputs[index - 1])
        if taps[-1]:
            asm("vadd.f32", _SUM, _SUM, inputs[len(taps) - 1])
