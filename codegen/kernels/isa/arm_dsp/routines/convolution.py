"""The convolution tile: up to 3 pixels by 2 channels, with two inputs to each SMLAD."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.kernels.assembly.builder import Frame, Slot
from codegen.kernels.assembly.listing import Listing, Routine, counted
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import REACH, Thumb
from codegen.kernels.assembly.thumb.operands import LR, R11, R12, R, at, lsl, pre_indexed
from codegen.kernels.isa.arm_dsp.packing import MIXED_BITS
from codegen.kernels.isa.arm_dsp.routines.common import (
    WEIGHTS,
    ChannelPair,
    built_for,
    load_key,
    load_weights,
    needs,
    needs_key,
    product_parameters,
    unpack,
)
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.isa.arm_dsp.tiles import DspConvolution
from codegen.target import Core

_IN, _OUT = R[0], R[2]
# r3 arrives with the channels. It then holds weights or their key, and between those a loop's end.
_CHANNELS = _KEY = _END = R[3]
# While the sums are made, these hold a word of weights and one of each pixel's input.
_WORD, _INPUTS = R[4], R[5:8]
# A tile that needs r2 for weights, widened or not, keeps `out` in its frame meanwhile.
_WIDENED = _OUT
_SPARE = R[4]
_FIRST_SUMS, _SECOND_SUMS = R[8:11], (R11, R12, LR)


def conv_tile(
    core: Core,
    *,
    tile: DspConvolution,
    pixels: int,
    width: int,
    strides: tuple[int, int],
    aligned: bool = True,
) -> Routine:
    """`count` times `pixels` pixels, by `channels` channels in blocks of `width`.

    in        int16 values, laid out as `tile` says. They are in scratch, which is aligned to words
              whatever `aligned` says of the layer's input. Only the pixels' own chunks are read.
    weights   A block of `pack_block` for each `width` channels. A lone channel is packed as a pair.
    out       At any address. Its pixels are `strides[1]` elements apart.
    channels  A multiple of `width`. Neither it nor `count` may be 0.
    """
    summary = (
        f"`count` times {counted(pixels, 'pixel')}, by {counted(width, 'channel')} at a time, "
        f"over {2 * tile.chunks} widened inputs."
    )
    listing = built_for(core, lambda own: _Tile(own, tile, pixels, width, strides[1]).build())
    return Routine(summary, product_parameters("void *in", tile.epilogue.dtype), listing, needs())


class _Tile:
    """Single loads that follow each other take a cycle each, where an LDM would take one more.

    The first load from another memory takes two, so the weights of several chunks are loaded
    together.
    """

    def __init__(
        self, core: Core, tile: DspConvolution, pixels: int, width: int, out_stride: int
    ) -> None:
        if pixels < 3 and tile.rare_turn:
            tile = replace(tile, turn=tile.rare_turn)
        self.asm, self.tile, self.pixels, self.width = Thumb(core), tile, pixels, width
        operands = self.operands = tile.operands
        self.has_key = needs_key(operands)
        self.inputs = _INPUTS[:pixels]
        first, second = _FIRST_SUMS[:pixels], _SECOND_SUMS[: pixels if width > 1 else 0]
        self.sums = ChannelPair(first, second, tile.mixed, _KEY if operands.is_unsigned else None)
        # Whether each load is paired with a multiply, for a core that issues both at once.
        self.overlaps = core.dual_issue and tile.mixed and len(second) == 3 and not self.has_key
        self.has_two_biases = bool(second) and (tile.is_raised or not tile.mixed)
        # The first chunk stands before the inner loop, and any that are left over after it.
        self.turns = (tile.chunks - 1) // tile.turn if tile.turn else 0
        self.widens_apart = self.overlaps or (bool(second) and not tile.mixed)
        self.words: Sequence[Register] = (_WORD,)
        # If r9 is reserved, r3 does its work.
        if not (self.has_key or self.overlaps or core.reserves_r9):
            # The spilling of `out` is repaid only by long sums, whose weights are in flash.
            takes_out = self.turns and not (self.widens_apart or tile.is_copied)
            self.words = (_OUT, _END, _WORD) if takes_out else (_END, _WORD)
        # With one tile of pixels, the loop over blocks is the only one around the sums.
        self.is_alone = tile.is_alone and pixels == 3
        self.spills_out = self.widens_apart or _OUT in self.words
        # Distances in bytes.
        self.out_size = tile.epilogue.dtype.size
        self.out_stride = out_stride * self.out_size
        self.in_stride = tile.tile_bytes if pixels == 3 else pixels * tile.pixel_bytes
        self.bias_bytes = 4 if tile.mixed and not tile.is_raised else 8
        self.weight_bytes = 4 * -(-tile.chunks // operands.per_byte)
        self.looped_bytes = 4 * (self.turns * tile.turn // operands.per_byte)
        self.looped_inputs = self.turns * self._input_offset(tile.turn)
        # Each of the two channels has a bias and a scale.
        other_words = operands.stores_zero + 2 * (1 + tile.epilogue.words)
        self.block_bytes = self.weight_bytes + 4 * other_words

    def build(self) -> Listing:
        asm = self.asm
        self._name_registers()
        asm("add", _CHANNELS, _OUT, _CHANNELS, lsl(self.out_size // 2))
        asm("adds", WEIGHTS, self.bias_bytes + 4 * self.operands.stores_zero)
        frame = self._enter_alone() if self.is_alone else self._enter()
        with asm.loop("Each block of channels.", "bne", aligned=True):
            if self.is_alone:
                self._add_up(frame)
                self._store(frame)
                self._next_block_alone(frame)
            else:
                with asm.loop("Each tile of pixels.", "bne"):
                    self._add_up(frame)
                    self._store(frame)
                    self._next_tile(frame)
                self._next_block(frame)
        asm.drop(frame)
        return asm.finish()

    def _name_registers(self) -> None:
        self.asm.role("in, weights and out", _IN, WEIGHTS, _OUT)
        self.asm.role("words of weights", *self.words)
        self.asm.role("a word of each pixel", *self.inputs)
        self.asm.role("the first channel's sums", *self.sums.first)
        self.asm.role("the second channel's sums", *self.sums.second)

    def _enter(self) -> Frame:
        """`end` is where the input ends, and `turns_end` where the inner loop's weights do."""
        asm, in_end, in_stride = self.asm, R[4], R[5]
        asm("ldr", in_end, asm.argument(0))
        asm.constant(in_stride, self.in_stride)
        asm("mla", in_end, in_end, in_stride, _IN)
        slots = {"source": _IN, "block_out": _OUT, "out_end": _CHANNELS, "end": in_end}
        if self.spills_out:
            slots["tile_out"] = R[5]
            asm("mov", R[5], _OUT)
        if self.turns:
            slots["turns_end"] = R[6]
            asm.add_constant(R[6], WEIGHTS, self.looped_bytes, R[6])
        return asm.push(**slots)

    def _enter_alone(self) -> Frame:
        """`end` is where the output ends, and `turns_end` where the inner loop's inputs do."""
        self.asm.add_constant(R[4], _IN, self.looped_inputs, R[4])
        return self.asm.push(tile_out=_OUT, end=_CHANNELS, turns_end=R[4])

    def _add_up(self, frame: Frame) -> None:
        """Makes the sums, and leaves `out` in r2 and the frame's `end` in r3."""
        asm, tile = self.asm, self.tile
        if self.operands.stores_zero:
            asm("ldr", _KEY, at(WEIGHTS, -self.bias_bytes - 4))
        else:
            load_key(asm, _KEY, self.operands)
        restored = {_END: frame["end"]} | ({_OUT: frame["tile_out"]} if self.spills_out else {})
        if self.turns:
            self._chunks(range(1), {})
            self._inner_loop(frame["turns_end"])
        rest = range(bool(self.turns), tile.chunks - self.turns * tile.turn)
        self._chunks(rest, restored)

    def _inner_loop(self, turns_end: Slot) -> None:
        asm, end = self.asm, _END if self.overlaps or _END in self.words else _SPARE
        if self.overlaps:
            asm("ldr", end, turns_end)
        with asm.loop(f"Each {2 * self.tile.turn} inputs.", "bne", aligned=True):
            chunks = range(1, self.tile.turn + 1)
            self._chunks(chunks, {} if self.overlaps else {end: turns_end}, advances=True)
            asm("cmp", _IN if self.is_alone else WEIGHTS, end)

    def _chunks(self, chunks: range, slots: dict[Register, Slot], advances: bool = False) -> None:
        """Also loads `slots`. If it `advances`, both pointers move on to the last chunk."""
        # A register that is idle in the last chunk is loaded beside its inputs, in one cycle.
        idle = {_END} & set(self.words) | (set() if self.widens_apart else {_OUT})
        early = {own: slot for own, slot in slots.items() if chunks and own in idle}
        for first in chunks[:: len(self.words)]:
            group = range(first, min(first + len(self.words), chunks.stop))
            is_last = group.stop == chunks.stop
            if self.overlaps:
                self._overlapped_chunk(first, advances and is_last)
            else:
                self._group(group, early if is_last else {}, advances and is_last)
        if self.overlaps and slots:
            self.asm.comment("The first channel catches up.")
            for total, pixel in zip(self.sums.first, self.inputs, strict=True):
                self.asm("smlad", total, _WIDENED, pixel, total)
        for register, slot in slots.items():
            if register not in early:
                self.asm("ldr", register, slot)

    def _load_biases(self) -> tuple[Register, Register]:
        """They lie just before the weights, and the first chunk adds its products to them."""
        first = second = self.sums.first[-1]
        self.asm("ldr", first, at(WEIGHTS, -self.bias_bytes))
        if self.has_two_biases:
            second = self.sums.second[-1]
            self.asm("ldr", second, at(WEIGHTS, -4))
        return first, second

    def _input_offset(self, chunk: int) -> int:
        runs, rest = divmod(chunk, self.tile.run)
        return runs * self.tile.run_bytes + rest * self.tile.chunk_bytes

    def _load_input(self, chunk: int, pixel: int) -> None:
        offset = self._input_offset(chunk) + pixel * self.tile.pixel_bytes
        self.asm.access("ldr", self.inputs[pixel], _IN, offset, self.inputs[pixel])

    def _load_word(self, word: Register, chunk: int, advances: bool) -> None:
        offset = 4 * (chunk // self.operands.per_byte)
        self.asm("ldr", word, pre_indexed(WEIGHTS, offset) if advances else at(WEIGHTS, offset))

    def _group(self, chunks: range, slots: dict[Register, Slot], advances: bool) -> None:
        """Chunks whose weights are loaded together. Each takes two inputs of each pixel."""
        asm, last = self.asm, chunks[-1]
        words = dict(zip(chunks, self.words[-len(chunks) :], strict=True))
        offset = self._input_offset(last)
        load_advances = advances and offset < 256
        for index, word in words.items():
            for pixel in range(1, self.pixels):
                self._load_input(index, pixel)
            if index == last and load_advances:
                asm("ldr", self.inputs[0], pre_indexed(_IN, offset))
            else:
                self._load_input(index, 0)
            for register, slot in slots.items() if index == last else ():
                asm("ldr", register, slot)
            biases = None if index else self._load_biases()
            for own in chunks if index == chunks[0] else ():
                self._load_word(words[own], own, advances and own == last)
            if self.operands.is_packed:
                unpack(asm, word, _KEY, index)
            self.sums.multiply(asm, word, _WIDENED, self.inputs, biases)
        if advances and not load_advances:
            asm.add_constant(_IN, _IN, offset, _SPARE)

    def _overlapped_chunk(self, index: int, advances: bool) -> None:
        """The first channel lags a chunk behind, so that a multiply stands beside each load."""
        asm, first, second, inputs = self.asm, self.sums.first, self.sums.second, self.inputs
        first_bias, bias = (None, None) if index else self._load_biases()

        def multiply_second(pixel: int) -> None:
            asm("smlad", second[pixel], _WORD, inputs[pixel], bias or second[pixel])

        self._load_word(_WORD, index, advances)
        for pixel in range(3):
            if index:
                asm("smlad", first[pixel], _WIDENED, inputs[pixel], first[pixel])
            if pixel == 2:
                multiply_second(0)
            self._load_input(index, pixel)
        multiply_second(1)
        asm("sxtb16", _WIDENED, _WORD)
        multiply_second(2)
        if first_bias:
            for total in first[:-1]:
                asm("mov", total, first_bias)
        if advances:
            asm.add_constant(_IN, _IN, self._input_offset(index), _SPARE)

    def _store(self, frame: Frame) -> None:
        """Requantises and stores both channels. r3 keeps the frame's `end`."""
        asm, sums, epilogue = self.asm, self.sums, self.tile.epilogue
        requantiser = Requantiser(asm, epilogue, R[4:8])

        def store(channel: int, own: Requantiser = requantiser) -> None:
            for pixel, total in enumerate(sums.second if channel else sums.first):
                own.apply(total)
                offset = pixel * self.out_stride + channel * self.out_size
                asm.access(own.store, total, _OUT, offset, _END)

        requantiser.begin()
        after_weights = self.weight_bytes - self.looped_bytes
        pairs = list(zip(sums.first, sums.second, strict=False))
        if self.tile.is_raised and pairs:
            # The two channels' slopes and offsets fill the four registers.
            load_weights(asm, R[4:8], after_weights)
            for own, other in pairs:
                asm("sub", other, other, own)
            store(0, Requantiser(asm, epilogue, R[3:7]))
            store(1, Requantiser(asm, epilogue, R[5:9], MIXED_BITS))
        else:
            # A second bias that the sums did not start from comes before the channels' scales.
            has_late_bias = sums.is_mixed and not self.tile.is_raised
            scales = after_weights + 4 * has_late_bias
            if has_late_bias and pairs:
                requantiser.load_channel(after_weights, pairs)
            else:
                requantiser.load_channel(scales)
            store(0)
            if pairs:
                requantiser.load_channel(scales + 4 * epilogue.words)
                store(1)
        if (self.pixels - 1) * self.out_stride + self.out_size >= REACH:
            # A far store has overwritten it.
            asm("ldr", _END, frame["end"])

    def _next_tile(self, frame: Frame) -> None:
        asm = self.asm
        asm.add_constant(_IN, _IN, self.in_stride - self.looped_inputs, _SPARE)
        asm.add_constant(WEIGHTS, WEIGHTS, -self.looped_bytes, _SPARE)
        asm.add_constant(_OUT, _OUT, self.pixels * self.out_stride, _SPARE)
        if self.spills_out:
            asm("str", _OUT, frame["tile_out"])
        asm("cmp", _IN, _END)

    def _next_block_alone(self, frame: Frame) -> None:
        asm = self.asm
        asm.add_constant(_IN, _IN, -self.looped_inputs, _SPARE)
        asm.add_constant(WEIGHTS, WEIGHTS, self.block_bytes - self.looped_bytes, _SPARE)
        asm("adds", _OUT, self.width * self.out_size)
        if self.spills_out:
            asm("str", _OUT, frame["tile_out"])
        asm("cmp", _OUT, _END)

    def _next_block(self, frame: Frame) -> None:
        asm = self.asm
        asm.add_constant(WEIGHTS, WEIGHTS, self.block_bytes, _SPARE)
        asm.peek((_IN, _OUT, _END))
        asm("adds", _OUT, self.width * self.out_size)
        asm("str", _OUT, frame["block_out"])
        if self.spills_out:
            asm("str", _OUT, frame["tile_out"])
        if self.turns:
            asm.add_constant(_SPARE, WEIGHTS, self.looped_bytes, _SPARE)
            asm("str", _SPARE, frame["turns_end"])
        asm("cmp", _OUT, _END)
