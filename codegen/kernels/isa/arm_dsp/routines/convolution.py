"""The convolution tile: up to 3 pixels by 2 channels, with two inputs to each SMLAD."""

from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Listing, Routine, counted
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import REACH, Thumb
from codegen.kernels.assembly.thumb.operands import LR, R11, R12, R, at, lsl, pre_indexed
from codegen.kernels.isa.arm_dsp.routines.common import (
    WEIGHTS,
    ChannelPair,
    load_key,
    needs,
    needs_key,
    product_parameters,
    unpack,
)
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.isa.arm_dsp.tiles import DspConvolution
from codegen.target import Core

_IN, _OUT = R[0], R[2]
# r3 arrives with the channels. It then counts the inner loop's turns, or holds the weights' key.
_CHANNELS = _TURNS = _KEY = R[3]
# While the sums are made, these hold a word of weights and one of each pixel's input.
_WORD, _INPUTS = R[4], R[5:8]
# A tile that needs one more register for widened weights keeps `out` in its frame meanwhile.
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
    listing = _Tile(core, tile, pixels, width, strides[1]).build()
    return Routine(summary, product_parameters("void *in", tile.epilogue.dtype), listing, needs())


class _Tile:
    """Single loads that follow each other take a cycle each, where an LDM would take one more."""

    def __init__(
        self, core: Core, tile: DspConvolution, pixels: int, width: int, out_stride: int
    ) -> None:
        self.asm, self.tile, self.pixels, self.width = Thumb(core), tile, pixels, width
        operands = self.operands = tile.operands
        self.has_key = needs_key(operands)
        self.inputs = _INPUTS[:pixels]
        first, second = _FIRST_SUMS[:pixels], _SECOND_SUMS[: pixels if width > 1 else 0]
        self.sums = ChannelPair(first, second, tile.mixed, _KEY if operands.is_unsigned else None)
        # Whether each load is paired with a multiply, for a core that issues both at once.
        self.overlaps = core.dual_issue and tile.mixed and len(second) == 3 and not self.has_key
        self.has_two_biases = bool(second) and not tile.mixed
        self.spills_out = self.overlaps or self.has_two_biases
        # The first chunk stands before the inner loop, and any that are left over after it.
        self.turns = (tile.chunks - 1) // tile.turn if tile.turn else 0
        # Distances in bytes.
        self.out_size = tile.epilogue.dtype.size
        self.out_stride = out_stride * self.out_size
        self.in_stride = tile.tile_bytes if pixels == 3 else pixels * tile.pixel_bytes
        self.bias_bytes = 4 if tile.mixed else 8
        self.weight_bytes = 4 * -(-tile.chunks // operands.per_byte)
        self.looped_bytes = 4 * (self.turns * tile.turn // operands.per_byte)

    def build(self) -> Listing:
        asm = self.asm
        self._name_registers()
        frame = self._enter()
        with asm.loop("Each block of channels.", "bne", aligned=True):
            with asm.loop("Each tile of pixels.", "bne"):
                self._start_sums(frame)
                self._inner_loop(frame)
                self._last_chunks()
                self._store(frame)
                self._next_tile()
            self._next_block(frame)
        asm.drop(frame)
        return asm.finish()

    def _name_registers(self) -> None:
        self.asm.role("in, weights and out", _IN, WEIGHTS, _OUT)
        self.asm.role("a word of weights, and one of each pixel", _WORD, *self.inputs)
        self.asm.role("the first channel's sums", *self.sums.first)
        self.asm.role("the second channel's sums", *self.sums.second)

    def _enter(self) -> Frame:
        """Works out where the input and the output end, and points at the first weights."""
        asm, in_end, in_stride = self.asm, R[4], R[5]
        asm("ldr", in_end, asm.argument(0))
        asm.constant(in_stride, self.in_stride)
        asm("mla", in_end, in_end, in_stride, _IN)
        asm("add", _CHANNELS, _OUT, _CHANNELS, lsl(self.out_size // 2))
        # These two are written later, so any register makes room for them.
        later = {"tile_out": R[5]} | ({"weights_end": R[6]} if self.has_key else {})
        frame = asm.push(source=_IN, block_out=_OUT, out_end=_CHANNELS, in_end=in_end, **later)
        asm("adds", WEIGHTS, self.bias_bytes + 4 * self.operands.stores_zero)
        return frame

    def _start_sums(self, frame: Frame) -> None:
        """The first chunk adds its products to the biases, which lie just before the weights."""
        asm, sums = self.asm, self.sums
        if self.spills_out:
            asm("str", _OUT, frame["tile_out"])
        if self.operands.stores_zero:
            asm("ldr", _KEY, at(WEIGHTS, -self.bias_bytes - 4))
        else:
            load_key(asm, _KEY, self.operands)
        first = second = sums.first[-1]
        asm("ldr", first, at(WEIGHTS, -self.bias_bytes))
        if self.has_two_biases:
            second = sums.second[-1]
            asm("ldr", second, at(WEIGHTS, -4))
        self._chunk(0, biases=(first, second))

    def _inner_loop(self, frame: Frame) -> None:
        if not self.turns:
            return
        asm = self.asm
        if self.has_key:
            asm.add_constant(_SPARE, WEIGHTS, self.looped_bytes, _SPARE)
            asm("str", _SPARE, frame["weights_end"])
        else:
            asm.constant(_TURNS, self.turns)
        with asm.loop(f"Each {2 * self.tile.turn} inputs.", "bne", aligned=True):
            for index in range(1, self.tile.turn + 1):
                self._chunk(index, advances=index == self.tile.turn)
            if self.has_key:
                asm("ldr", _SPARE, frame["weights_end"])
                asm("cmp", WEIGHTS, _SPARE)
            else:
                asm("subs", _TURNS, 1)

    def _last_chunks(self) -> None:
        for index in range(1, self.tile.chunks - self.turns * self.tile.turn):
            self._chunk(index)
        if self.overlaps:
            for total, pixel in zip(self.sums.first, self.inputs, strict=True):
                self.asm("smlad", total, _WIDENED, pixel, total)

    def _input_offset(self, chunk: int) -> int:
        runs, rest = divmod(chunk, self.tile.run)
        return runs * self.tile.run_bytes + rest * self.tile.chunk_bytes

    def _load_input(self, chunk: int, pixel: int) -> None:
        offset = self._input_offset(chunk) + pixel * self.tile.pixel_bytes
        self.asm.access("ldr", self.inputs[pixel], _IN, offset, self.inputs[pixel])

    def _load_word(self, chunk: int, advances: bool) -> None:
        offset = 4 * (chunk // self.operands.per_byte)
        self.asm("ldr", _WORD, pre_indexed(WEIGHTS, offset) if advances else at(WEIGHTS, offset))

    def _chunk(
        self, index: int, advances: bool = False, biases: tuple[Register, Register] | None = None
    ) -> None:
        """Two inputs of each pixel. If it `advances`, both pointers move on to this chunk."""
        if self.overlaps:
            self._overlapped_chunk(index, advances, biases[0] if biases else None)
            return
        asm, offset = self.asm, self._input_offset(index)
        for pixel in range(1, self.pixels):
            self._load_input(index, pixel)
        load_advances = advances and offset < 256
        if load_advances:
            asm("ldr", self.inputs[0], pre_indexed(_IN, offset))
        else:
            self._load_input(index, 0)
        self._load_word(index, advances)
        if self.operands.is_packed:
            unpack(asm, _WORD, _KEY, index)
        self.sums.multiply(asm, _WORD, _WIDENED, self.inputs, biases)
        if advances and not load_advances:
            asm.add_constant(_IN, _IN, offset, _SPARE)

    def _overlapped_chunk(self, index: int, advances: bool, bias: Register | None) -> None:
        """The first channel lags a chunk behind, so that a multiply stands beside each load."""
        asm, first, second, inputs = self.asm, self.sums.first, self.sums.second, self.inputs

        def multiply_second(pixel: int) -> None:
            asm("smlad", second[pixel], _WORD, inputs[pixel], bias or second[pixel])

        self._load_word(index, advances)
        for pixel in range(3):
            if index:
                asm("smlad", first[pixel], _WIDENED, inputs[pixel], first[pixel])
            if pixel == 2:
                multiply_second(0)
            self._load_input(index, pixel)
        multiply_second(1)
        asm("sxtb16", _WIDENED, _WORD)
        multiply_second(2)
        if bias:
            for total in first[:-1]:
                asm("mov", total, bias)
        if advances:
            asm.add_constant(_IN, _IN, self._input_offset(index), _SPARE)

    def _store(self, frame: Frame) -> None:
        """Requantises and stores both channels, and leaves the input's end in r3."""
        asm, sums, epilogue = self.asm, self.sums, self.tile.epilogue
        requantiser = Requantiser(asm, epilogue, R[4:8])

        def store(channel: int) -> None:
            for pixel, total in enumerate(sums.second if channel else sums.first):
                requantiser.apply(total)
                offset = pixel * self.out_stride + channel * self.out_size
                asm.access(requantiser.store, total, _OUT, offset, R[3])

        requantiser.begin()
        if self.spills_out:
            asm("ldr", _OUT, frame["tile_out"])
        # After the weights come a mixed second channel's bias, and then each channel's scale.
        after_weights = self.weight_bytes - self.looped_bytes
        scales = after_weights + 4 * sums.is_mixed
        if sums.is_mixed and sums.second:
            requantiser.load_channel(after_weights, list(zip(sums.first, sums.second, strict=True)))
        else:
            requantiser.load_channel(scales)
        store(0)
        # Beside the scale's loads this one costs a cycle less, but a far store overwrites r3.
        is_near = (self.pixels - 1) * self.out_stride + self.out_size < REACH
        if is_near:
            asm("ldr", R[3], frame["in_end"])
        if sums.second:
            requantiser.load_channel(scales + 4 * epilogue.words)
            store(1)
        if not is_near:
            asm("ldr", R[3], frame["in_end"])

    def _next_tile(self) -> None:
        asm = self.asm
        walked = self.turns * self._input_offset(self.tile.turn)
        asm.add_constant(_IN, _IN, self.in_stride - walked, _SPARE)
        asm.add_constant(WEIGHTS, WEIGHTS, -self.looped_bytes, _SPARE)
        asm.add_constant(_OUT, _OUT, self.pixels * self.out_stride, _SPARE)
        asm("cmp", _IN, R[3])

    def _next_block(self, frame: Frame) -> None:
        asm, out_end = self.asm, R[3]
        # Each of the two channels has a bias and a scale.
        other_words = self.operands.stores_zero + 2 * (1 + self.tile.epilogue.words)
        asm.add_constant(WEIGHTS, WEIGHTS, self.weight_bytes + 4 * other_words, _SPARE)
        asm.peek((_IN, _OUT, out_end))
        asm("adds", _OUT, self.width * self.out_size)
        asm("str", _OUT, frame["block_out"])
        asm("cmp", _OUT, out_end)
