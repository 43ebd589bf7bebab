"""The tiles of float layers with weights. Each has a channel in each lane."""

from collections.abc import Callable
from dataclasses import dataclass

from codegen.kernels.assembly.listing import Routine, counted
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, VECTOR_REACH, Mve, is_in_reach
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R12,
    Address,
    D,
    Q,
    R,
    at,
    post_indexed,
)
from codegen.kernels.isa.helium.routines import float_clamp
from codegen.kernels.isa.helium.routines.common import FLOAT_NEEDS, WEIGHTS
from codegen.kernels.nests.matrix import PlainTile
from codegen.kernels.nests.windows import TapGeometry
from codegen.target import Core

_LANES, _FLOAT_BYTES = 4, 4
_IN, _OUT, _CHANNELS = R0, R2, R3
# Of the product: each pixel's next four inputs, and the two vectors that take turns at weights.
_INPUTS, _WEIGHT_VECTORS = (R[4:8], R[8:12]), Q[6:]
# Its second pixel's input, and then that pixel's output.
_SECOND_PIXEL = R12
# Of the depthwise tile. `_BLOCK` is an address in the first tap, or an offset from every tap.
_NEXT_WEIGHTS, _BLOCK, _NEXT_OUT, _TAP, _PIXELS = R4, R5, R6, R7, R12


def float_tile(
    core: Core, *, tile: PlainTile, pixels: int, width: int, strides: tuple[int, int], aligned: bool
) -> Routine:
    """tile(in, weights, out, channels, count) computes `count` groups of `pixels` pixels.

    Shape: 1 pixel by up to 24 channels, or 2 by up to 12. `channels` is a multiple of `width`, and
    neither it nor `count` is 0.
    `strides` are the values from one pixel's inputs to the next, and from its outputs to the next.
    Packing: each block has a row of biases, and then a row for each input, padded to whole vectors.
    Floats need only their own alignment, whatever `aligned` says. Nothing past an end is touched.
    """
    asm = Mve(core)
    with asm.saving_floats(D[8:]):
        _Product(asm, tile, pixels, width, *(_FLOAT_BYTES * stride for stride in strides)).build()
    return Routine(
        f"`count` times {counted(pixels, 'pixel')}, by {counted(width, 'channel')} at a time, "
        f"over {tile.length} inputs.",
        "const float *in, const float *weights, float *out, int channels, int count",
        asm.finish(),
        FLOAT_NEEDS,
    )


@dataclass(frozen=True)
class _Product:
    """VFMA multiplies a vector of weights by one input, which is in a core register."""

    asm: Mve
    tile: PlainTile
    pixels: int
    width: int
    # In bytes.
    in_stride: int
    out_stride: int

    @property
    def _sums(self) -> list[tuple[Register, ...]]:
        """For each four channels, a vector for each pixel."""
        vectors = -(-self.width // _LANES)
        return [Q[first : self.pixels * vectors : vectors] for first in range(vectors)]

    def build(self) -> None:
        asm = self.asm
        for pixel, sums in enumerate(zip(*self._sums, strict=True)):
            asm.role(f"the sums of pixel {pixel}", *sums)
        asm.role("the input, the weights and the output", _IN, WEIGHTS, _OUT)
        with asm.loop("Each group of pixels.", "bne"):
            arguments = asm.push(values=_IN, weights=WEIGHTS, out=_OUT, channels=_CHANNELS)
            with asm.loop("Each block of channels.", "bne"):
                asm("ldr", _IN, arguments["values"])
                self._point_at_second_pixel(_IN, self.in_stride)
                self._start_from_biases()
                self._multiply()
                asm.comment("Clamp and store.")
                self._clamp()
                self._store()
                asm("subs", _CHANNELS, self.width)
            asm.pop(arguments)
            self._next_pixels()
            asm.count_down(asm.argument(), spare=R4)

    def _point_at_second_pixel(self, first: Register, stride: int) -> None:
        if self.pixels == 2:
            self.asm.add_constant(_SECOND_PIXEL, first, stride, spare=_SECOND_PIXEL)

    def _start_from_biases(self) -> None:
        for first, *others in self._sums:
            self.asm("vldrw.32", first, post_indexed(WEIGHTS, VECTOR_BYTES))
            for other in others:
                self.asm("vmov", other, first)

    def _multiply(self) -> None:
        at_once = len(_INPUTS[0])
        turns, rest = divmod(self.tile.length, at_once)
        if turns > 1:
            self.asm.constant(LR, turns)
            with self.asm.counted_loop(f"Each {at_once} inputs.", LR):
                self._multiply_inputs(at_once)
        elif turns:
            self._multiply_inputs(at_once)
        self._multiply_inputs(rest)

    def _multiply_inputs(self, count: int) -> None:
        asm = self.asm
        for pointer, inputs in zip((_IN, _SECOND_PIXEL), _INPUTS[: self.pixels], strict=False):
            asm.take(pointer, inputs[:count])
        products = ((index, sums) for index in range(count) for sums in self._sums)
        for turn, (index, sums) in enumerate(products):
            weights = _WEIGHT_VECTORS[turn % 2]
            asm("vldrw.32", weights, post_indexed(WEIGHTS, VECTOR_BYTES))
            for pixel, total in enumerate(sums):
                asm("vfma.f32", total, weights, _INPUTS[pixel][index])

    def _clamp(self) -> None:
        """The bounds share their vectors with the weights, so each block loads them again."""
        float_clamp.load_bounds(self.asm, self.tile.epilogue, spare=R4)
        float_clamp.clamp(self.asm, self.tile.epilogue, Q[: self.pixels * len(self._sums)])

    def _store(self) -> None:
        asm = self.asm
        self._point_at_second_pixel(_OUT, self.out_stride)
        for index, sums in enumerate(self._sums):
            channels = self.width - _LANES * index
            if channels < _LANES:
                asm.activate(channels, 32, spare=R4)
            with asm.predicated(channels < _LANES):
                for pointer, total in zip((_OUT, _SECOND_PIXEL), sums, strict=False):
                    asm("vstrw.32", total, at(pointer, VECTOR_BYTES * index))
        asm("adds", _OUT, _FLOAT_BYTES * self.width)

    def _next_pixels(self) -> None:
        asm = self.asm
        asm.add_constant(_IN, _IN, self.pixels * self.in_stride, spare=R4)
        asm.add_constant(_OUT, _OUT, self.pixels * self.out_stride, spare=R4)


def float_depthwise(
    core: Core, *, tile: PlainTile, geometry: tuple[int, ...] | None, aligned: bool
) -> Routine:
    """With a `TapGeometry`, tile(in, weights, out, channels, pixels) computes a run of pixels whose
    windows have no padding. With none, tile(taps, weights, out, channels) computes one pixel from
    the address of each tap. No count is 0.

    Packing: each four channels have a vector of biases, and then a vector for each tap.
    Floats need only their own alignment, whatever `aligned` says. Nothing past an end is touched.
    """
    asm = Mve(core, saves=(*R[4:8], LR))
    asm.role(
        "the weights, this block of channels, and the output", _NEXT_WEIGHTS, _BLOCK, _NEXT_OUT
    )
    if geometry:
        asm("ldr", _PIXELS, asm.argument())
    with asm.saving_floats(float_clamp.BOUND_REGISTERS):
        float_clamp.load_bounds(asm, tile.epilogue, spare=R4)
        if geometry:
            _inner_pixels(asm, tile, TapGeometry(*geometry))
        else:
            _border_pixel(asm, tile)
    taps, rest = tile.length, "const float *weights, float *out, int channels"
    if geometry:
        summary = (
            f"A run of pixels whose {taps} taps all lie inside the input, 4 channels at a time."
        )
        parameters = f"const float *in, {rest}, int pixels"
    else:
        summary = f"One pixel, from the address of each of its {taps} taps."
        parameters = f"const float *const *taps, {rest}"
    return Routine(summary, parameters, asm.finish(), FLOAT_NEEDS)


def _inner_pixels(asm: Mve, tile: PlainTile, geometry: TapGeometry) -> None:
    base, base_offset = _BLOCK, 0

    def address_of(tap: int) -> Address:
        nonlocal base, base_offset
        offset = _FLOAT_BYTES * geometry.offset(tap)
        if not is_in_reach(offset - base_offset, _FLOAT_BYTES):
            # The new base lies as far ahead as it can, to reach the most taps after this one.
            base, base_offset = _TAP, offset + _FLOAT_BYTES * VECTOR_REACH
            asm.add_constant(base, _BLOCK, base_offset, spare=base)
        return at(base, offset - base_offset)

    with asm.loop("Each pixel.", "bne"):
        _over_channels(asm, tile, _IN, address_of)
        asm.add_constant(_IN, _IN, _FLOAT_BYTES * geometry.in_stride, spare=R4)
        asm.add_constant(_OUT, _OUT, _FLOAT_BYTES * geometry.out_stride, spare=R4)
        asm("subs", _PIXELS, _PIXELS, 1)


def _border_pixel(asm: Mve, tile: PlainTile) -> None:
    def address_of(tap: int) -> Address:
        asm("ldr", _TAP, at(_IN, 4 * tap))
        asm("add", _TAP, _BLOCK)
        return at(_TAP)

    _over_channels(asm, tile, 0, address_of)


def _over_channels(
    asm: Mve, tile: PlainTile, first_block: Register | int, address_of: Callable[[int], Address]
) -> None:
    """`address_of` is asked for each tap in order, and may add instructions to work it out."""
    sums, values, weights = Q[:3]
    asm("mov", _NEXT_WEIGHTS, WEIGHTS)
    asm("mov", _BLOCK, first_block)
    asm("mov", _NEXT_OUT, _OUT)
    with asm.lane_loop(f"Each {_LANES} channels.", _CHANNELS, 32):
        asm("vldrw.32", sums, post_indexed(_NEXT_WEIGHTS, VECTOR_BYTES))
        for tap in range(tile.length):
            asm("vldrw.32", values, address_of(tap))
            asm("vldrw.32", weights, post_indexed(_NEXT_WEIGHTS, VECTOR_BYTES))
            asm("vfma.f32", sums, values, weights)
        asm("adds", _BLOCK, VECTOR_BYTES)
        float_clamp.clamp(asm, tile.epilogue, [sums])
        asm("vstrw.32", sums, post_indexed(_NEXT_OUT, VECTOR_BYTES))
