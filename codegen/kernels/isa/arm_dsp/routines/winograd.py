"""Winograd's F(4, 3) along a row: four outputs of three taps from six products.

A segment is the six pixels under four outputs. Segments and filters are each transformed into six
points. Like points are multiplied and summed over rows and channels, and the six sums give the
outputs.
Every array of points is aligned to words, with `point_words` words from one point to the next.
"""

from functools import partial

from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import (
    LR,
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R12,
    R,
    asr,
    at,
    lsl,
    ror,
)
from codegen.kernels.isa.arm_dsp.routines.common import WEIGHTS, needs
from codegen.kernels.isa.arm_dsp.routines.requantise import Requantiser
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.target import Core

_POINTS = R0
_INVERSE_OF_3 = pow(3, -1, 2**32)


def _store_point(
    asm: Thumb, point_words: int, half: int, spare: Register, point: int, value: Register
) -> None:
    """Four channels make two words of each point: `half` 0 has the even ones, and 1 the odd."""
    asm.access("str", value, _POINTS, 4 * (point * point_words + half), spare)


def transform_inputs(core: Core, *, depth: int, point_words: int, aligned: bool) -> Routine:
    """One segment. `pixels` has 6 times `depth` bytes, a multiple of 4, on words if `aligned`."""
    asm, source, end, pixels = Thumb(core), R1, R2, R[6:12]
    asm.role("4 channels of each pixel", *pixels)
    asm.add_constant(end, source, depth, end)
    frame = asm.push(end=end)
    with asm.loop("Each 4 channels.", "bne", aligned=True):
        for index, pixel in enumerate(pixels):
            asm.load_word(pixel, at(source, index * depth), aligned)
        for half in range(2):
            asm.comment(f"Channels {half} and {half + 2}.")
            _input_points(asm, pixels, half, point_words)
        asm("ldr", end, frame["end"])
        asm("adds", _POINTS, 8)
        asm("adds", source, 4)
        asm("cmp", source, end)
    summary = (
        "The six points of six pixels a to f, two channels to a word: 4a - 5c + e, then (e - 4c) "
        "plus and minus (d - 4b), then (e - c) plus and minus 2(d - b), and 4b - 5d + f."
    )
    parameters = "uint32_t *points, const int8_t *pixels"
    return Routine(summary, parameters, asm.finish(popping=frame), needs(aligned))


def _input_points(asm: Thumb, pixels: tuple[Register, ...], half: int, point_words: int) -> None:
    """The pixels are a to f, and each value is two channels in halfwords."""
    store = partial(_store_point, asm, point_words, half, LR)

    def widened(pixel: str, register: Register) -> Register:
        asm("sxtb16", register, pixels["abcdef".index(pixel)], ror(8 * half))
        return register

    def subtract(result: Register, source: Register, value: Register, times: int = 1) -> Register:
        for turn in range(times):
            asm("ssub16", result, result if turn else source, value)
        return result

    c, e, a = widened("c", R4), widened("e", R2), widened("a", R5)
    e_less_c, point = subtract(e, e, c), subtract(a, a, c)
    asm("sadd16", point, point, point)
    asm("sadd16", point, point, point)
    asm("sadd16", point, point, e_less_c)
    store(0, point)
    e_less_4c = subtract(R3, e_less_c, c, times=3)

    b, d = widened("b", R12), widened("d", LR)
    twice_d_less_b = subtract(R4, d, b)
    d_less_4b = subtract(R5, twice_d_less_b, b, times=3)
    asm("sadd16", twice_d_less_b, twice_d_less_b, twice_d_less_b)
    point = widened("f", R12)
    subtract(point, point, d)
    store(5, subtract(point, point, twice_d_less_b, times=2))

    for index, terms in ((1, (e_less_4c, d_less_4b)), (3, (e_less_c, twice_d_less_b))):
        asm("sadd16", point, *terms)
        store(index, point)
        asm("ssub16", point, *terms)
        store(index + 1, point)


def transform_filters(core: Core, *, point_words: int) -> Routine:
    """One block of `pack_winograd`, in which each three words are 4 inputs of three taps."""
    asm, source, end, taps = Thumb(core, saves=(*R[4:10], LR)), R1, LR, R[7:10]
    a, b, c, outer, point = R[2:7]
    asm.role("a, b and c", a, b, c)
    asm.add_constant(end, _POINTS, 4 * point_words, end)
    with asm.loop("Each 4 inputs.", "bne", aligned=True):
        asm.take(source, taps)
        for half in range(2):
            store = partial(_store_point, asm, point_words, half, R12)
            for value, tap in zip((a, b, c), taps, strict=True):
                asm("sxtb16", value, tap, ror(8 * half))
            store(0, a)
            store(5, c)
            asm("sadd16", outer, a, c)
            for index in (1, 3):
                if index == 3:
                    # From a + c and b, to a + 4c and 2b.
                    asm("sadd16", outer, outer, c)
                    asm("sadd16", c, c, c)
                    asm("sadd16", outer, outer, c)
                    asm("sadd16", b, b, b)
                asm("sadd16", point, outer, b)
                store(index, point)
                asm("ssub16", point, outer, b)
                store(index + 1, point)
        asm("adds", _POINTS, 8)
        asm("cmp", _POINTS, end)
    summary = (
        "The six points of each three taps a, b and c: "
        "a, a + b + c, a - b + c, a + 2b + 4c, a - 2b + 4c and c."
    )
    return Routine(summary, "uint32_t *points, const uint32_t *taps", asm.finish(), needs())


def multiply(core: Core, *, rows: int, depth: int, turn: int, row_bytes: int) -> Routine:
    """One point of `count` times 4 segments, by that point of 2 filters. `count` is at least 1.

    segments    `depth` halfwords for each segment, and `row_bytes` between the rows under a filter.
             All 4 segments of the last tile are read, even if some have no outputs.
    filters  For each turn of the loop and each row, `turn` words of each channel.
    sums     Takes [segment, channel].
    """
    summary = f"One point of `count` times 4 segments, by that of 2 filters of {rows} by {depth}."
    parameters = "const uint32_t *segments, const uint32_t *filters, int32_t *sums, int count"
    asm = Thumb(core)
    _Product(asm, rows, depth, turn, row_bytes).build()
    return Routine(summary, parameters, asm.finish(), needs())


class _Product:
    """Eight sums leave no register to count in, so the frame has all that the loops need."""

    segments, filters = R0, R1
    weights, inputs, sums = R[2:4], R[4:6], (*R[6:13], LR)

    def __init__(self, asm: Thumb, rows: int, depth: int, turn: int, row_bytes: int) -> None:
        self.asm, self.rows, self.turn, self.row_bytes = asm, rows, turn, row_bytes
        self.segment_bytes = 2 * depth
        self.turns, self.turn_bytes = depth // 2 // turn, 8 * rows * turn

    def build(self) -> None:
        asm = self.asm
        asm.role("segments and filters", self.segments, self.filters)
        asm.role("each segment's two sums", *self.sums)
        asm.add_constant(R4, self.filters, self.turns * self.turn_bytes, R4)
        frame = asm.push(filters=self.filters, out=R2, tiles_left=R3, filters_end=R4)
        with asm.loop("Each 4 segments.", "bne", aligned=True):
            self._chunk(0, 0, starts=True)
            if self.turns > 1:
                self._inner_loop(frame)
            else:
                self._other_chunks()
            self._store(frame)
        asm.drop(frame)

    def _inner_loop(self, frame: Frame) -> None:
        """The first turn enters after its first chunk, which has started the sums."""
        asm, entry = self.asm, self.asm.label()
        asm("b", entry)
        with asm.loop(f"Each {2 * self.turn} channels.", "bne", aligned=True):
            self._chunk(0, 0)
            asm.align()
            asm.place(entry)
            self._other_chunks()
            asm("ldr", R2, frame["filters_end"])
            asm("adds", self.segments, 4 * self.turn)
            asm("adds", self.filters, self.turn_bytes)
            asm("cmp", self.filters, R2)

    def _other_chunks(self) -> None:
        for chunk in range(1, self.rows * self.turn):
            self._chunk(*divmod(chunk, self.turn))

    def _chunk(self, row: int, word: int, starts: bool = False) -> None:
        asm = self.asm
        # The filters have two words of one channel, and then two of the other.
        offset = 8 * row * self.turn + 16 * (word // 2) + 4 * (word % 2)
        for channel, weights in enumerate(self.weights):
            asm("ldr", weights, at(self.filters, offset + 8 * channel))
        for first in (0, 2):
            for segment, inputs in enumerate(self.inputs, first):
                offset = row * self.row_bytes + segment * self.segment_bytes + 4 * word
                asm("ldr", inputs, at(self.segments, offset))
            for segment, inputs in enumerate(self.inputs, first):
                for total, weights in zip(self.sums[2 * segment :], self.weights, strict=False):
                    if starts:
                        asm("smuad", total, inputs, weights)
                    else:
                        asm("smlad", total, inputs, weights, total)

    def _store(self, frame: Frame) -> None:
        """Also moves on to the next segments, and counts these off."""
        asm, out, tiles_left = self.asm, R2, R3
        asm.peek((self.filters, out, tiles_left))
        walked = self.segment_bytes if self.turns > 1 else 0
        asm.add_constant(self.segments, self.segments, 4 * self.segment_bytes - walked, R4)
        for index, total in enumerate(self.sums):
            asm("str", total, at(out, 4 * index))
        asm("adds", out, 4 * len(self.sums))
        asm("subs", tiles_left, 1)
        asm("str", out, frame["out"])
        asm("str", tiles_left, frame["tiles_left"])


def transform_outputs(
    core: Core, *, epilogue: Epilogue, point_words: int, out_stride: int, is_ragged: bool
) -> Routine:
    """One row of two channels.

    sums    As `multiply` leaves them, for each point.
    scales  For each channel, its bias and then its scale.
    out     At any address. Its pixels are `out_stride` bytes apart.
    pixels  At least 1, and a multiple of 4 unless the row `is_ragged`.
    """
    asm, out, pixels, channels, results = Thumb(core), R2, R3, R4, R[8:12]
    requantiser, row_end = Requantiser(asm, epilogue, R[4:8]), asm.label()
    asm.role("a segment's four outputs", *results)
    asm.role("the inverse of 3", LR)
    asm("movs", channels, 2)
    frame = asm.push(sums=_POINTS, out=out, pixels=pixels, channels_left=channels)
    asm.constant(LR, _INVERSE_OF_3)
    with asm.loop("Each channel.", "bne", aligned=True):
        with asm.loop("Each segment.", "bne"):
            _combine_sums(asm, results, LR, point_words)
            requantiser.begin()
            requantiser.load_channel(4)
            for pixel, result in enumerate(results):
                if is_ragged and pixel:
                    asm("cmp", pixels, pixel)
                    asm("beq", row_end)
                requantiser.apply(result)
                asm.access("strb", result, out, pixel * out_stride, R12)
            asm("adds", _POINTS, 8)
            asm.add_constant(out, out, 4 * out_stride, R4)
            asm("subs", pixels, 4)
        if is_ragged:
            asm.place(row_end)
        asm.pop(frame)
        asm("adds", _POINTS, 4)
        asm("adds", WEIGHTS, 4 * (1 + epilogue.words))
        asm("adds", out, 1)
        asm("subs", channels, 1)
        asm.push_again(frame)
    asm.drop(frame)
    summary = (
        "A row of two channels, from their six sums m0 to m5 for each segment. With a and b as m1 "
        "plus and minus m2, and c and d the same of m3 and m4, its outputs are (6 m0 + c - 4a) / "
        "24, (d - 2b) / 12, (c - a) / 6 and (2d - b) / 6 + m5. Those divisions leave nothing "
        "over, so each is a shift and a product with the inverse of 3 modulo 2^32."
    )
    parameters = "const int32_t *sums, const uint32_t *scales, int8_t *out, int pixels"
    return Routine(summary, parameters, asm.finish(), needs())


def _combine_sums(
    asm: Thumb, results: tuple[Register, ...], third: Register, point_words: int
) -> None:
    """Loads a segment's six sums, and leaves its four outputs, with the bias, in `results`."""
    y0, y1, y2, y3 = results
    m0, m1, m2, m3, m4, m5 = y0, R4, R5, R6, R7, y3
    bias = R12
    for point, total in enumerate((m0, m1, m2, m3, m4, m5)):
        asm.access("ldr", total, _POINTS, 4 * point * point_words, total)
    asm("ldr", bias, at(WEIGHTS))
    a, b, c, d = m1, y1, m3, m2
    asm("sub", b, m1, m2)
    asm("add", a, m1, m2)
    asm("sub", d, m3, m4)
    asm("add", c, m3, m4)
    # The numerators, of which those of y0 and y3 still lack m0 and m5.
    first, last = c, m4
    asm("sub", y2, c, a)
    asm("sub", first, c, a, lsl(2))
    asm("rsb", last, b, d, lsl(1))
    asm("sub", y1, d, b, lsl(1))
    asm("mul", first, first, third)
    asm("add", y0, first, m0, lsl(1))
    for numerator in (y1, y2, last):
        asm("mul", numerator, numerator, third)
    for result, bits in ((y0, 3), (y1, 2), (y2, 1)):
        asm("add", result, bias, result, asr(bits))
    asm("add", y3, m5, bias)
    asm("add", y3, y3, last, asr(1))
