"""The fully connected tile: one vector, read where it lies, by up to 4 channels."""

from collections.abc import Sequence

from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Listing, Routine, counted, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R2,
    R3,
    R4,
    R12,
    R,
    at,
    post_indexed,
    ror,
)
from codegen.kernels.isa.arm_dsp.packing import CHUNK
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
    widen,
)
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.isa.arm_dsp.tiles import DspProduct
from codegen.target import Core

_IN, _OUT, _CHANNELS = R0, R2, R3
# While the sums are made, r2 counts the inner loop's turns or holds the weights' key, and r3
# holds widened weights or the next chunk's inputs.
_TURNS = _KEY = R2
_WIDENED = R3
_SPARE = R4
_WORDS, _SUMS = R[4:8], R[8:12]
# A chunk's four inputs, as two pairs of halfwords.
_INPUTS = (R12, LR)
# The chunks that fit a code cache of 1 KiB.
_MOST_CHUNKS = 9
# A line of the Cortex-M7's data cache, and how far ahead of the loads the next ones are asked for.
_LINE = 32
_PRELOADED_BYTES = 2 * _LINE


def dense_tile(
    core: Core,
    *,
    tile: DspProduct,
    pixels: int,
    width: int,
    strides: tuple[int, int],
    aligned: bool,
) -> Routine:
    """`count` vectors, one at a time, by `channels` channels in blocks of `width`.

    in        Vectors of at least 4 values, `strides[0]` elements apart. If `aligned`, every word
              that is loaded lies on a word's boundary. Nothing past a vector's end is read.
    weights   A block of `pack_block` for each `width` channels.
    out       At any address. Its vectors are `strides[1]` elements apart.
    channels  A multiple of `width`. Neither it nor `count` may be 0.
    """
    assert pixels == 1
    summary = (
        f"{counted(width, 'output')} in each block, "
        f"from each of `count` vectors of {tile.inputs} inputs."
    )
    parameters = product_parameters(pointer_to(tile.operands.values, "in"), tile.epilogue.dtype)
    listing = built_for(core, lambda own: _Tile(own, tile, width, aligned).build(*strides))
    return Routine(summary, parameters, listing, needs(aligned))


def _chunks_in_turn(tile: DspProduct, width: int) -> int:
    """The longest turn that, with the chunks after the loop, fits the code cache."""
    chunks, least = tile.inputs // CHUNK, tile.operands.per_byte
    most = _MOST_CHUNKS - (tile.inputs % CHUNK > 0)
    lengths = range(least, 9 if width == 4 else 5, least) if tile.unrolls else ()
    return max((n for n in lengths if min(chunks, n + chunks % n) <= most), default=least)


class _Tile:
    def __init__(self, core: Core, tile: DspProduct, width: int, is_aligned: bool) -> None:
        self.asm, self.tile, self.width, self.is_aligned = Thumb(core), tile, width, is_aligned
        self.operands, self.in_size = tile.operands, tile.operands.values.size
        self.sums, self.words = _SUMS[:width], _WORDS[:width]
        self.turn = _chunks_in_turn(tile, width)
        chunks = tile.inputs // CHUNK
        self.turns = chunks // self.turn if chunks > self.turn else 0

    def build(self, in_stride: int, out_stride: int) -> Listing:
        asm = self.asm
        asm.role("in and weights", _IN, WEIGHTS)
        asm.role("a chunk's weights", *self.words)
        asm.role("each channel's sum", *self.sums)
        asm.role("a chunk's inputs", *_INPUTS)
        call = asm.push(weights=WEIGHTS, out=_OUT, channels=_CHANNELS)
        with asm.loop("Each vector.", "bne"):
            vector = asm.push(source=_IN, out=_OUT, channels_left=_CHANNELS)
            with asm.loop("Each block of channels.", "bne"):
                asm("ldr", _IN, vector["source"])
                self._start_sums()
                self._inner_loop(vector)
                self._last_chunks()
                self._store(vector)
            asm.pop(vector)
            self._next_vector(call, in_stride, out_stride)
        asm.drop(call)
        return asm.finish()

    def _start_sums(self) -> None:
        """A mixed pair starts from its first channel's bias."""
        asm, sums, operands = self.asm, self.sums, self.operands
        biased = sums[::2] if self.tile.mixed else sums
        asm.take(WEIGHTS, (_KEY, *biased) if operands.stores_zero else biased)
        if self.tile.mixed:
            for first, second in zip(sums[::2], sums[1::2], strict=False):
                asm("mov", second, first)
        if not operands.stores_zero:
            load_key(asm, _KEY, operands)

    def _weight_bytes(self, chunks: int) -> int:
        return 4 * self.width * -(-chunks // self.operands.per_byte)

    def _inner_loop(self, vector: Frame) -> None:
        if not self.turns:
            return
        asm, has_key = self.asm, needs_key(self.operands)
        turn_bytes = CHUNK * self.turn * self.in_size
        if not has_key:
            asm.constant(_TURNS, self.turns)
        with asm.loop(f"Each {CHUNK * self.turn} inputs.", "bne", aligned=True):
            self._chunks(self.turn)
            asm("adds", _IN, turn_bytes)
            asm("adds", WEIGHTS, self._weight_bytes(self.turn))
            if has_key:
                in_end = R3
                asm("ldr", in_end, vector["source"])
                asm.add_constant(in_end, in_end, self.turns * turn_bytes, _SPARE)
                asm("cmp", _IN, in_end)
            else:
                asm("subs", _TURNS, 1)

    def _last_chunks(self) -> None:
        whole, rest = divmod(self.tile.inputs - self.turns * self.turn * CHUNK, CHUNK)
        self._chunks(whole)
        if rest:
            self.asm.comment("Back up, so that the last word ends with the vector.")
            self._load_inputs(whole, _INPUTS[-self.in_size :], back=CHUNK - rest)
            self._chunk(whole)
        self.asm.add_constant(WEIGHTS, WEIGHTS, self._weight_bytes(whole + (rest > 0)), _KEY)

    def _chunks(self, count: int) -> None:
        """Mixed pairs leave r3 free, so two chunks' inputs are loaded together."""
        is_free = self.tile.mixed and self.width % 2 == 0 and not self.asm.core.reserves_r9
        together = 2 if is_free else 1
        for index in range(count):
            if index % together:
                self._chunk(index, _WIDENED)
                continue
            self._load_inputs(index, _INPUTS[-self.in_size :])
            if together == 2 and index + 1 < count:
                self._load_inputs(index + 1, [_WIDENED])
            self._chunk(index)

    def _load_inputs(self, index: int, registers: Sequence[Register], back: int = 0) -> None:
        for word, register in enumerate(registers):
            offset = (CHUNK * index - back) * self.in_size + 4 * word
            self.asm.load_word(register, at(_IN, offset), self.is_aligned)

    def _chunk(self, index: int, source: Register = _INPUTS[1]) -> None:
        """Its inputs are loaded already, into `source` if they are bytes."""
        asm, operands = self.asm, self.operands
        offset = 4 * self.width * (index // operands.per_byte)
        if offset % _LINE < 4 * self.width and index % operands.per_byte == 0:
            self._preload(offset)
        load_weights(asm, self.words, offset)
        if operands.is_packed:
            for weights in self.words:
                unpack(asm, weights, _KEY, index)
        if self.in_size == 1:
            extend = "uxtb16" if operands.is_unsigned else "sxtb16"
            asm(extend, _INPUTS[0], source)
            asm(extend, _INPUTS[1], source, ror(8))
        for channel in range(0, self.width, 2):
            self._multiply(channel)

    def _preload(self, offset: int) -> None:
        """Each weight is used once, so the cache is asked for it before it is needed. PLD is a
        hint, and does not fault past the end of the weights."""
        if self.asm.core.table.preloads:
            self.asm("pld", at(WEIGHTS, offset + _PRELOADED_BYTES))

    def _multiply(self, channel: int) -> None:
        """Two channels share a word for each pair of inputs. A lone one has a single word."""
        asm, sums, words = self.asm, self.sums[channel:][:2], self.words[channel:]
        zero = _KEY if self.operands.is_unsigned else None
        for half, inputs in enumerate(_INPUTS):
            if len(sums) == 2:
                pair = ChannelPair(sums[:1], sums[1:], self.tile.mixed, zero)
                pair.multiply(asm, words[half], _WIDENED, [inputs])
            else:
                widen(asm, _WIDENED, words[0], half == 1, zero)
                asm("smlad", sums[0], _WIDENED, inputs, sums[0])

    def _store(self, vector: Frame) -> None:
        """Also counts the block's channels off."""
        asm, epilogue = self.asm, self.tile.epilogue
        requantiser = Requantiser(asm, epilogue, _WORDS)
        asm("ldrd", _OUT, _CHANNELS, vector["out"])
        self._preload(0)
        requantiser.begin()
        for channel, total in enumerate(self.sums):
            starts_pair = self.tile.mixed and channel % 2 == 0 and channel + 1 < self.width
            requantiser.load_channel(mixed=[(total, self.sums[channel + 1])] if starts_pair else [])
            requantiser.apply(total)
            asm(requantiser.store, total, post_indexed(_OUT, epilogue.dtype.size))
        asm("subs", _CHANNELS, self.width)
        asm("strd", _OUT, _CHANNELS, vector["out"])

    def _next_vector(self, call: Frame, in_stride: int, out_stride: int) -> None:
        asm, count = self.asm, self.asm.argument(0)
        asm.peek((WEIGHTS, _OUT, _CHANNELS))
        asm.add_constant(_IN, _IN, in_stride * self.in_size, _SPARE)
        asm.add_constant(_OUT, _OUT, out_stride * self.tile.epilogue.dtype.size, _SPARE)
        asm.count_down(count, _SPARE)
        asm("str", _OUT, call["out"])
