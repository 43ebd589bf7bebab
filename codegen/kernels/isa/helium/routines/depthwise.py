"""The tile of integer depthwise convolution, which has a channel in each lane."""

from collections.abc import Callable

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import SIZE_LETTERS, VECTOR_BYTES, Mve, is_in_reach
from codegen.kernels.assembly.thumb.operands import LR, R0, R3, R4, R5, R6, Address, D, R, at
from codegen.kernels.isa.helium.routines import depthwise_passes as passes
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS, WEIGHTS
from codegen.kernels.isa.helium.routines.depthwise_passes import HALFWORDS, OUT, SPARE
from codegen.kernels.isa.helium.tiles import HeliumDepthwise
from codegen.kernels.nests.windows import TapGeometry
from codegen.target import Core

# The block of channels, and the end of the last. They are addresses in the first tap of an inner
# pixel, and offsets from every tap of a border pixel.
_BLOCK, _END = R0, R3
# Of inner pixels.
_FIRST_WEIGHTS, _CHANNEL_BYTES, _PIXELS = R5, R6, LR
# Of a border pixel.
_TAP_TABLE, _TAP_PAIR = R5, (R4, R6)


def depthwise_tile(
    core: Core, *, tile: HeliumDepthwise, geometry: tuple[int, ...] | None, aligned: bool
) -> Routine:
    """With a `TapGeometry`, tile(in, weights, out, channels, pixels) computes a run of pixels whose
    windows have no padding. With none, tile(taps, weights, out, channels) computes one pixel from
    the address of each tap.

    `channels` plus the tile's `overlap` is a multiple of its `width`. No count is 0.
    Packing: `tiles.pack_depthwise`, aligned to a word.
    Values need only their own alignment, whatever `aligned` says. Nothing is read or written past
    the last channel, but overlapping channels are written twice, so `out` may not be the input.
    """
    asm, dtype = Mve(core, saves=(*R[4:9], LR)), tile.epilogue.dtype
    asm.role("the weights", WEIGHTS)
    asm.role("the output", OUT)
    asm.role("this block of channels, and the end of the last", _BLOCK, _END)
    with asm.saving_floats(D[8:16] if tile.width == VECTOR_BYTES else D[8:10]):
        _set_up(asm, tile)
        if geometry:
            _inner_pixels(asm, tile, TapGeometry(*geometry))
        else:
            _border_pixel(asm, tile)
    rest = f"const uint32_t *weights, {pointer_to(dtype, 'out')}, int channels"
    if geometry:
        summary = f"A run of pixels whose {tile.taps} taps all lie inside the input"
        parameters = f"const {pointer_to(dtype, 'in')}, {rest}, int pixels"
    else:
        summary = f"One pixel, from the address of each of its {tile.taps} taps"
        parameters = f"const {pointer_to(dtype, 'const *taps')}, {rest}"
    summary += f", {tile.width} channels at a time."
    return Routine(summary, parameters, asm.finish(), INTEGER_NEEDS)


def _set_up(asm: Mve, tile: HeliumDepthwise) -> None:
    if tile.epilogue.dtype is DType.INT8:
        asm.comment("VQDMLAH by this adds a lane's top half.")
        asm("mov", passes.TOP_HALF, 2**15)
    if tile.epilogue.dtype.size == 2:
        asm("lsls", _END, 1)
    if tile.width < HALFWORDS:
        asm.activate(tile.width, 16, SPARE)
    requantise.load_shared_scale(asm, tile.epilogue.shared, passes.SHARED_SCALE)


def _inner_pixels(asm: Mve, tile: HeliumDepthwise, geometry: TapGeometry) -> None:
    size = tile.epilogue.dtype.size
    base, base_offset = _BLOCK, 0

    def address_of(tap: int) -> Address:
        nonlocal base, base_offset
        offset = size * geometry.offset(tap)
        if not is_in_reach(offset - base_offset):
            # The new base lies as far ahead as it can, to reach the most taps after this one.
            base, base_offset = SPARE, offset + 128 - size
            asm.add_constant(base, _BLOCK, base_offset, spare=base)
        return at(base, offset - base_offset)

    asm("ldr", _PIXELS, asm.argument())
    asm("mov", _FIRST_WEIGHTS, WEIGHTS)
    asm("mov", _CHANNEL_BYTES, _END)
    with asm.loop("Each pixel.", "bne"):
        asm("adds", _END, _BLOCK, _CHANNEL_BYTES)
        _over_channels(asm, tile, address_of)
        asm("mov", WEIGHTS, _FIRST_WEIGHTS)
        asm("subs", _BLOCK, _BLOCK, _CHANNEL_BYTES)
        asm("subs", OUT, OUT, _CHANNEL_BYTES)
        asm.add_constant(_BLOCK, _BLOCK, size * geometry.in_stride, SPARE)
        asm.add_constant(OUT, OUT, size * geometry.out_stride, SPARE)
        asm("subs", _PIXELS, 1)


def _border_pixel(asm: Mve, tile: HeliumDepthwise) -> None:
    def address_of(tap: int) -> Address:
        if tap % 2 == 0 and tap + 1 < tile.taps:
            asm("ldrd", *_TAP_PAIR, at(_TAP_TABLE, 4 * tap))
        elif tap % 2 == 0:
            asm("ldr", _TAP_PAIR[0], at(_TAP_TABLE, 4 * tap))
        asm("add", _TAP_PAIR[tap % 2], _BLOCK)
        return at(_TAP_PAIR[tap % 2])

    asm.role("the address of each tap", _TAP_TABLE)
    asm("mov", _TAP_TABLE, R0)
    asm("movs", _BLOCK, 0)
    _over_channels(asm, tile, address_of)


def _over_channels(asm: Mve, tile: HeliumDepthwise, address_of: Callable[[int], Address]) -> None:
    """`address_of` is asked for each tap in order, and may add instructions to work it out."""
    dtype = tile.epilogue.dtype
    if tile.width == VECTOR_BYTES:
        one_block, load = passes.sixteen_bytes, "vldrb.8"
    elif dtype is DType.INT8:
        one_block, load = passes.eight_bytes, "vldrb.s16"
    else:
        one_block, load = passes.eight_long, f"vldr{SIZE_LETTERS[dtype.size]}.u16"

    def load_tap(vector: Register, tap: int) -> None:
        address = address_of(tap)
        with asm.predicated(tile.width < HALFWORDS):
            asm(load, vector, address)

    block_bytes, overlap = tile.width * dtype.size, tile.overlap * dtype.size
    with asm.loop("Each block of channels.", "bne"):
        one_block(asm, tile, load_tap)
        asm("adds", _BLOCK, block_bytes)
        if overlap:
            asm.comment("Back up, so that the last block ends with the last channel.")
            asm("subs", SPARE, _END, _BLOCK)
            asm("cmp", SPARE, block_bytes - overlap)
            asm("itt", "eq")
            asm("subeq", _BLOCK, _BLOCK, overlap)
            asm("subeq", OUT, OUT, overlap)
        asm("cmp", _BLOCK, _END)
