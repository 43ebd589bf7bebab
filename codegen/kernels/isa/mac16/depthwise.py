"""The `PlaneTile`, in which each output is a series of products along the rows of its window."""

from collections import deque
from functools import partial
from typing import NamedTuple

from codegen.kernels.assembly.listing import Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A9, A10, A11, A
from codegen.kernels.isa.mac16.common import (
    INPUTS,
    NEEDS,
    WEIGHTS,
    WORD,
    requantiser_for,
    stepper,
    store_output,
    with_bounds,
)
from codegen.kernels.isa.mac16.packing import Mac16Sliding
from codegen.kernels.nests.contracts import PlaneStrides
from codegen.target import Core

EACH_PLANE, EACH_ROW, EACH_TILE = "Each plane.", "Each row.", "Each tile of the row."

_ROW, _FILTER, _OUT, _ROWS, _COUNT = A2, A3, A4, A5, A6
_INPUTS, _WEIGHTS, _TO, _TOTAL, _SPARE = A7, A8, A9, A10, A11


class _Words:
    """The words of one operand in the order of their use. They take turns in its two registers.

    The list goes on into the next tile, whose words lie `advance` bytes further on.
    """

    def __init__(
        self, asm: Xtensa, registers: tuple[Register, ...], pointer: Register, advance: int
    ) -> None:
        self._asm, self._registers, self._pointer, self._advance = asm, registers, pointer, advance
        self.offsets: list[int] = []
        self._loaded = 0

    def use(self, halfword: int, is_fresh: bool) -> "_Use":
        """A word that the product before has used is not loaded again, unless `is_fresh`."""
        offset = WORD * (halfword // 2)
        if is_fresh or offset != self.offsets[-1]:
            self.offsets.append(offset)
        return _Use(self, len(self.offsets) - 1, "lh"[halfword % 2])

    def register(self, index: int) -> Register:
        return self._registers[index % 2]

    def next_load(self) -> tuple[Register, Register]:
        """The operands of the next LDINC, after any instruction that its pointer needs."""
        index, self._loaded = self._loaded, self._loaded + 1
        jump = self._offset(index) - self._offset(index - 1) - WORD if index else 0
        self._asm.add_constant(self._pointer, self._pointer, jump)
        return self.register(index), self._pointer

    def _offset(self, index: int) -> int:
        tiles, index = divmod(index, len(self.offsets))
        return self.offsets[index] + tiles * self._advance


class _Use(NamedTuple):
    words: _Words
    position: int
    half: str


class _Schedule:
    """Gives each product of a tile one load, and loads a word as soon as its register is free."""

    def __init__(self, asm: Xtensa, tile: Mac16Sliding, pixels: int, tap_row: int) -> None:
        self._asm = asm
        inputs = _Words(asm, INPUTS, _INPUTS, 2 * pixels * tile.stride // WORD * WORD)
        weights = _Words(asm, WEIGHTS, _WEIGHTS, 0)
        self._products = [
            (
                inputs.use(row * tap_row // 2 + pixel * tile.stride + tap, tap == 0),
                weights.use(row * tile.taps + tap, row == tap == 0),
            )
            for pixel in range(pixels)
            for row in range(tile.rows)
            for tap in range(tile.taps)
        ]
        # Whether the registers end as they began, so that the next tile needs no loads to start.
        self.is_cyclic = len(inputs.offsets) % 2 == len(weights.offsets) % 2 == 0
        self._waiting = deque([weights, inputs, weights, inputs])
        self._done = 0

    def multiply(self, count: int = 1) -> None:
        for _ in range(count):
            value, weight = self._products[self._done]
            freed = self._freed(self._done)
            self._done += 1
            # An input is needed again sooner than a weight, as the end of a row has only one use.
            self._waiting += freed if self._keeps_a_load else reversed(freed)
            registers = (use.words.register(use.position) for use in (value, weight))
            load = self._waiting.popleft().next_load()
            self._asm(f"mula.dd.{value.half}{weight.half}.ldinc", *load, *registers)
            self.catch_up()

    @property
    def _keeps_a_load(self) -> bool:
        """Whether the next product frees no register, and so is left an input to load. The move of
        that pointer often follows, which gives the word time to arrive."""
        return not self._freed(self._done % len(self._products))

    def catch_up(self) -> None:
        while len(self._waiting) > self._keeps_a_load:
            self._asm("ldinc", *self._waiting.popleft().next_load())

    def _freed(self, index: int) -> list[_Words]:
        """The operands whose word is not used after this product, the weights first."""
        own, later = self._products[index], self._products[index + 1 : index + 2]
        return [
            own[side].words
            for side in (1, 0)
            if not later or later[0][side].position != own[side].position
        ]


def plane_tile(
    core: Core,
    tile: Mac16Sliding,
    pixels: int,
    width: int,
    repeats: bool,
    geometry: PlaneStrides,
    **_: object,
) -> Routine:
    asm, free, dtype = Xtensa(), iter(A[12:]), tile.scaling.epilogue.dtype
    asm.role("the row of the plane", _ROW)
    asm.role("the filter", _FILTER)
    asm.role("the row of outputs", _OUT)
    asm("addi", _ROW, _ROW, -WORD)
    asm.add_constant(_OUT, _OUT, -geometry.out_pixel, _SPARE)
    asm("movi", _SPARE, width)
    frame = asm.push(plane=_ROW, out=_OUT, rows=_ROWS, count=_COUNT, planes=_SPARE)
    requantiser = requantiser_for(asm, tile.scaling, _SPARE, free)
    next_pixel = stepper(asm, _TO, geometry.out_pixel, _SPARE, free)
    requantiser = with_bounds(requantiser, free)
    requantiser.begin()
    start, taps = requantiser.registers["bias"], tile.rows * tile.taps
    schedule = _Schedule(asm, tile, pixels, geometry.tap_row)
    advance = 2 * pixels * tile.stride
    # A tile that does not end as it began starts again from a pointer of its own.
    restarts = repeats and not schedule.is_cyclic

    def begin() -> None:
        asm("mov", _INPUTS, _ROW)
        asm("addi", _WEIGHTS, _FILTER, -WORD)
        schedule.catch_up()

    def outputs() -> None:
        if restarts:
            begin()
            asm.add_constant(_ROW, _ROW, advance, _SPARE)
        for pixel in range(pixels):
            # All but the first pixel have their first product made during the pixel before.
            schedule.multiply(taps - bool(pixel))
            next_pixel()
            asm("rsr.acclo", _TOTAL)
            asm("wsr.acclo", start)
            early = int(pixel + 1 < pixels)
            raised = tile.scaling.raised_bits
            store_output(requantiser, _TOTAL, raised, _TO, 0, partial(schedule.multiply, early))

    with asm.loop(EACH_PLANE, "bnez", _SPARE):
        asm.add_constant(_WEIGHTS, _FILTER, WORD * tile.words)
        requantiser.load_channel(_WEIGHTS)
        asm("wsr.acclo", start)
        with asm.loop(EACH_ROW, "bnez", _ROWS):
            if repeats:
                asm("l32i", _COUNT, frame["count"])
            row = asm.push(row=_ROW) if restarts else None
            if not row:
                begin()
            asm("mov", _TO, _OUT)
            with asm.counted_loop(EACH_TILE, _COUNT, None if repeats else 1):
                outputs()
            if row:
                asm.pop(row)
            asm("addi", _ROWS, _ROWS, -1)
            asm.add_constant(_ROW, _ROW, geometry.in_row, _SPARE)
            asm.add_constant(_OUT, _OUT, geometry.out_row, _SPARE)
        for name, register in (("plane", _ROW), ("out", _OUT), ("rows", _ROWS), ("planes", _TOTAL)):
            asm("l32i", register, frame[name])
        asm.add_constant(_ROW, _ROW, geometry.plane, _SPARE)
        asm.add_constant(_OUT, _OUT, geometry.out_channel, _SPARE)
        asm.add_constant(_FILTER, _FILTER, WORD * (tile.words + len(tile.scaling.words)))
        asm("addi", _SPARE, _TOTAL, -1)
        for name, register in (("plane", _ROW), ("out", _OUT), ("planes", _SPARE)):
            asm("s32i", register, frame[name])

    planes, each = counted(width, "plane"), counted(pixels, "pixel")
    summary = f"Slides a filter along each of {planes}, {each} at a time."
    parameters = (
        f"const uint32_t *planes, const uint32_t *weights, {pointer_to(dtype, 'out')}, int rows"
    )
    return Routine(summary, parameters + ", int count" * repeats, asm.finish(), NEEDS)
