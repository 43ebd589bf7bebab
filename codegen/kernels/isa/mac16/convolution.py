"""The `GemmTile` for many pixels, which widens one channel's weights and uses them for all."""

from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A9, A
from codegen.kernels.isa.mac16.common import (
    INPUTS,
    LOW_BYTES,
    NEEDS,
    WEIGHTS,
    WORD,
    MacSeries,
    in_turns,
    requantiser_for,
    stepper,
    store_output,
    with_bounds,
)
from codegen.kernels.isa.mac16.packing import ROUND, TOP_BYTE, Mac16Product
from codegen.target import Core

EACH_CHANNEL, EACH_PIXEL = "Each channel.", "Each pixel."
# A sum of up to so many rounds is unrolled, so that the loop over pixels has no overhead.
_MOST_UNROLLED_ROUNDS = 16
# Few enough for a zero-overhead loop, which alone leaves its counter free.
_WORDS_IN_A_TURN = 4
_SIGNS = 0x80008000

_INPUTS, _STORED, _TO, _WIDENED, _COUNT, _WEIGHTS, _TOTAL, _SPARE = A2, A3, A4, A5, A6, A7, A8, A9


def conv_tile(core: Core, tile: Mac16Product, strides: tuple[int, ...], **_: object) -> Routine:
    asm, free, dtype = Xtensa(), iter(A[10:]), tile.scaling.epilogue.dtype
    asm.role("the inputs", _INPUTS)
    asm.role("the stored weights", _STORED)
    asm.role("the outputs", _TO)
    asm.role("the widened weights, which lie after the last window", _WIDENED)
    out_stride = strides[1] * dtype.size
    asm("addi", _INPUTS, _INPUTS, -WORD)
    asm.add_constant(_TO, _TO, -out_stride, _SPARE)
    frame = asm.push(inputs=_INPUTS, out=_TO, channels=A5, count=_COUNT)
    asm.constant(_SPARE, 2 * tile.length)
    asm("mull", _SPARE, _SPARE, _COUNT)
    constants = _widening_constants(tile)
    slots = asm.reserve(*constants)
    asm("add", _WIDENED, _INPUTS, _SPARE)
    for name, value in constants.items():
        asm.constant(_SPARE, value)
        asm("s32i", _SPARE, slots[name])
    requantiser = requantiser_for(asm, tile.scaling, _SPARE, free)
    next_pixel = stepper(asm, _TO, out_stride, _SPARE, free)
    requantiser = with_bounds(requantiser, free)
    requantiser.begin()
    start, series = requantiser.registers["bias"], MacSeries(asm, _INPUTS, _WEIGHTS)

    with asm.loop(EACH_CHANNEL, "bnez", _SPARE):
        held = dict(zip(constants, (_INPUTS, _TO, start), strict=False))
        for name, register in held.items():
            asm("l32i", register, slots[name])
        _widen(asm, tile, held)
        asm("l32i", _INPUTS, frame["inputs"])
        asm("l32i", _TO, frame["out"])
        asm("l32i", _COUNT, frame["count"])
        asm("ldinc", WEIGHTS[1], _WEIGHTS)
        asm("mov", _WEIGHTS, _WIDENED)
        asm("ldinc", INPUTS[0], _INPUTS)
        asm("ldinc", WEIGHTS[0], _WEIGHTS)
        asm("ldinc", INPUTS[1], _INPUTS)
        requantiser.load_channel(_STORED)
        asm("addi", _STORED, _STORED, WORD * len(tile.scaling.words))
        asm("addi", _SPARE, _TO, dtype.size)
        asm("s32i", _SPARE, frame["out"])
        asm("wsr.acclo", start)
        # Each pixel's first product is made during the requantisation of the pixel before.
        series.products(0)
        with asm.counted_loop(EACH_PIXEL, _COUNT):
            rounds = tile.length // ROUND - 1
            unrolled = rounds if rounds < _MOST_UNROLLED_ROUNDS else 1
            with asm.counted_loop("Each four products.", _SPARE, rounds // max(unrolled, 1)):
                series.products(*(1, 2, 3, 0) * unrolled)
            asm("mov", _WEIGHTS, _WIDENED)
            series.products(1, 2, 3)
            next_pixel()
            asm("rsr.acclo", _TOTAL)
            asm("wsr.acclo", start)
            store_output(requantiser, _TOTAL, tile.raised_bits, _TO, 0, lambda: series.products(0))
        asm("l32i", _SPARE, frame["channels"])
        asm("addi", _SPARE, _SPARE, -1)
        asm("s32i", _SPARE, frame["channels"])

    summary = f"Computes `count` pixels from widened windows of {tile.length} values."
    out = pointer_to(dtype, "out")
    parameters = f"int16_t *in, const uint32_t *weights, {out}, int channels, int count"
    return Routine(summary, parameters, asm.finish(), NEEDS)


def _widening_constants(tile: Mac16Product) -> dict[str, int]:
    """The addend takes the zero point off a halfword and adds its sign bit, so none borrows."""
    mask = LOW_BYTES << tile.raised_bits
    if tile.weight_zero is None:
        return {"mask": mask}
    addend = _SIGNS - (tile.weight_zero << tile.raised_bits) * 0x00010001
    return {"mask": mask, "addend": addend, "signs": _SIGNS}


def _widen(asm: Xtensa, tile: Mac16Product, held: dict[str, Register]) -> None:
    """Leaves `_STORED` past the channel's weights, and `_WEIGHTS` ready to load their last word."""

    def widen_words(count: int) -> None:
        # Two registers take turns, so that no instruction waits for a load. The loop has already
        # read its count.
        words = (_TOTAL, _COUNT)
        asm("l32i", words[0], _STORED, 0)
        for index in range(count):
            if index + 1 < count:
                asm("l32i", words[(index + 1) % 2], _STORED, WORD * (index + 1))
            else:
                asm("addi", _STORED, _STORED, WORD * count)
            for half, shift in enumerate((tile.raised_bits - TOP_BYTE, tile.raised_bits)):
                source = words[index % 2]
                if shift:
                    asm("slli" if shift > 0 else "srli", _SPARE, source, abs(shift))
                asm("and", _SPARE, _SPARE if shift else source, held["mask"])
                if "addend" in held:
                    asm("add", _SPARE, _SPARE, held["addend"])
                    asm("xor", _SPARE, _SPARE, held["signs"])
                asm("s32i", _SPARE, _WEIGHTS, WORD * (2 * index + half))
        asm("addi", _WEIGHTS, _WEIGHTS, 2 * WORD * count)

    turn, turns, rest = in_turns(tile.length // ROUND, _WORDS_IN_A_TURN)
    asm("addi", _WEIGHTS, _WIDENED, WORD)
    with asm.counted_loop("Widens the weights.", _COUNT, turns):
        widen_words(turn)
    if rest:
        widen_words(rest)
    asm("addi", _WEIGHTS, _WEIGHTS, -2 * WORD)
