"""The `GemmTile` for one pixel, where widening every weight would cost more than its product.

A stored halfword is 256 times one channel's weight, plus another's with 128 added. A pass over the
top bytes alone gives 256 times the first sum. A pass over the halfwords as they are stored gives
that again, plus the second sum, plus 128 times the sum of the inputs.
"""

from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A9, A10, A11, A
from codegen.kernels.isa.mac16.common import (
    INPUTS,
    LOW_BYTES,
    NEEDS,
    WEIGHTS,
    WORD,
    MacSeries,
    in_turns,
    requantiser_for,
    store_output,
)
from codegen.kernels.isa.mac16.packing import OFFSET, ROUND, TOP_BYTE, Mac16Vector, in_rounds
from codegen.target import Core

EACH_BLOCK = "Each two channels."
# The top bytes for this many rounds are put on the stack at a time, two words for each.
_ROUNDS_IN_A_TURN = 8

_INPUTS, _STORED, _TO, _MASKED, _MASK, _WEIGHTS, _TOTAL, _SPARE = A2, A3, A4, A5, A6, A7, A8, A9
_SOURCE, _OTHER = A10, A11


def dense_tile(core: Core, tile: Mac16Vector, width: int, **_: object) -> Routine:
    """The nest gathers one window at a time for it, so `count` is always 1."""
    asm, dtype, rounds = Xtensa(), tile.scaling.epilogue.dtype, in_rounds(tile.inputs) // ROUND
    asm.role("the inputs", _INPUTS)
    asm.role("the stored weights", _STORED)
    asm.role("the outputs", _TO)
    asm.role("the weights' top bytes, on the stack", _MASKED)
    asm("add", A5, _TO, A5)
    asm("addi", _WEIGHTS, _INPUTS, -WORD)
    asm("movi", _TOTAL, 0)
    with asm.counted_loop("Adds up the inputs.", _SPARE, tile.inputs):
        asm("l16ui", _OTHER, _INPUTS, 0)
        asm("addi", _INPUTS, _INPUTS, 2)
        asm("add", _TOTAL, _TOTAL, _OTHER)
    asm("slli", _TOTAL, _TOTAL, OFFSET.bit_length() - 1)
    frame = asm.push(end=A5, inputs=_WEIGHTS, offsets=_TOTAL)
    asm("addi", _MASKED, asm.reserve_vectors(_ROUNDS_IN_A_TURN // 2))
    asm.constant(_MASK, LOW_BYTES << TOP_BYTE)
    requantiser = requantiser_for(asm, tile.scaling, _SPARE, iter(A[12:]))
    requantiser.begin()
    start, series = requantiser.registers["bias"], MacSeries(asm, _INPUTS, _WEIGHTS)
    numbers = WORD * len(tile.scaling.words)

    def mask_words(count: int) -> None:
        for index in range(0, count, 2):
            pair = ((_TOTAL, WORD * index), (_OTHER, WORD * (index + 1)))
            for register, offset in pair:
                asm("l32i", register, _SOURCE, offset)
            for register, offset in pair:
                asm("and", register, register, _MASK)
                asm("s32i", register, _MASKED, offset)
        asm("addi", _WEIGHTS, _MASKED, -WORD)
        asm("addi", _SOURCE, _SOURCE, WORD * count)

    def begin_pass() -> None:
        asm("ldinc", WEIGHTS[1], _WEIGHTS)
        asm("ldinc", INPUTS[0], _INPUTS)
        asm("ldinc", WEIGHTS[0], _WEIGHTS)
        asm("ldinc", INPUTS[1], _INPUTS)

    def masked_rounds(count: int) -> None:
        mask_words(2 * count)
        series.products(*[*range(ROUND)] * count)

    with asm.loop(EACH_BLOCK, "bne", _TO, _SPARE):
        asm("l32i", _INPUTS, frame["inputs"])
        asm("mov", _SOURCE, _STORED)
        # The numbers come after the weights, which have one word more than the inputs.
        asm.add_constant(_STORED, _STORED, WORD * (2 * rounds + 1), _SPARE)
        if width == 2:
            requantiser.load_channel(_STORED, numbers)
            mask_words(2)
            asm("wsr.acclo", start)
            begin_pass()
            turn, turns, rest = in_turns(rounds, _ROUNDS_IN_A_TURN)
            with asm.counted_loop("The top bytes alone.", _SPARE, turns):
                masked_rounds(turn)
            if rest:
                masked_rounds(rest)
            asm("l32i", _INPUTS, frame["inputs"])
            asm("rsr.acclo", _TOTAL)
            asm("mov", _OTHER, _TOTAL)
            store_output(requantiser, _TOTAL, TOP_BYTE, _TO, dtype.size)
        asm("l32i", _TOTAL, frame["offsets"])
        requantiser.load_channel(_STORED)
        asm("sub", start, start, _TOTAL)
        if width == 2:
            asm("sub", start, start, _OTHER)
        asm("wsr.acclo", start)
        asm.add_constant(_WEIGHTS, _STORED, -WORD * (2 * rounds + 2), _SPARE)
        begin_pass()
        with asm.counted_loop("The whole halfwords.", _SPARE, rounds):
            series.products(*range(ROUND))
        asm("addi", _STORED, _STORED, width * numbers)
        asm("rsr.acclo", _TOTAL)
        store_output(requantiser, _TOTAL, 0, _TO)
        asm("l32i", _SPARE, frame["end"])
        asm("addi", _TO, _TO, width * dtype.size)

    summary = f"Computes one pixel from a widened window of {tile.inputs} values."
    out = pointer_to(dtype, "out")
    parameters = f"const int16_t *in, const uint32_t *weights, {out}, int channels, int count"
    return Routine(summary, parameters, asm.finish(), NEEDS)
