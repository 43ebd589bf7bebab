"""The contract between each nest and its microkernel.

A nest asks for a microkernel with one of these records, as `helper(micro, name, record)`. The
routine's builder, or its C template, receives the record's fields by name, and equal records share
one function. Each docstring has the C signature, in which `T` is the type of the layer's values.

These hold unless a contract says otherwise:

- Strides count elements, and no count is 0.
- Tensors are aligned only to their own type. So are constants and scratch, so a microkernel that
  loads words must pack its weights as words.
- `tile` is what the microkernel's own `Packing` gave, and CONSTANTS are that packing's streams, in
  order, each from the first block of channels that the call computes. The nest never looks inside.
- A microkernel writes only its outputs, and reads nothing past the end of a tensor. If it reads
  past its weights, its packing must pad them. If it reads past scratch, `Movers.slack` says by how
  much.

A set with an `alignment` is promised more. Its constants and every buffer start on a multiple of
that, so its microkernels may read the whole of any aligned vector that holds a byte of a tensor.
`GemmTile`, `DepthwiseTile`, `BinaryRun`, `WindowMaximum` and `PixelSums` then also come with
`alignments`: for each pointer to a tensor, in the order inputs and output, the bytes that every
pixel or run is known to start on a multiple of.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codegen.ir import DType, Rounding
from codegen.kernels.nests.recurrent import GateScales
from codegen.kernels.nests.windows import TapGeometry
from codegen.kernels.requantise.epilogue import Epilogue, Rescale
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.elementwise.binary import Term


@dataclass(frozen=True)
class Contract:
    """What a microkernel's code may depend on."""


@dataclass(frozen=True)
class GemmTile(Contract):
    """void tile(const T *in, CONSTANTS, T *out, int channels, int count)

    Computes `count` times `pixels` pixels, by `channels` channels, which is a multiple of `width`.
    It serves the nests `product`, `direct`, `dynamic`, `float_panels` and `lstm`. If the epilogue
    does not requantise, `out` takes int32 sums.

    `in` has a whole window for each pixel, with padding already set to the zero point. It is the
    layer's input, or scratch in the layout that the packing's `Movers` write.
    """

    tile: Hashable
    # The packing's own, or fewer for what is left over at the end of a row or of a group.
    pixels: int
    width: int
    # From one pixel's window to the next, and from its outputs to the next. Where the packing
    # `reads_runs`, the count of a window's runs and their stride may follow.
    strides: tuple[int, ...]
    # Whether every pixel of the layer's input starts on a word, and is whole words.
    aligned: bool = True


@dataclass(frozen=True)
class DepthwiseTile(Contract):
    """void interior(const T *in, CONSTANTS, T *out, int channels, int pixels)
    void border(const T *const *taps, CONSTANTS, T *out, int channels)

    The first computes a run of pixels whose windows have no padding. The second computes one pixel
    from the address of each tap, where padding points at a row of zero points, aligned to a word.

    If the layer's channels are not a multiple of the packing's width, each call has them all, so
    the last block may overlap the one before it. `channels` counts outputs.
    `out` is never the input.
    """

    tile: Hashable
    # None asks for the border's function.
    geometry: TapGeometry | None
    # Whether every pixel of the input starts on a word, and is whole words.
    aligned: bool


class PlaneStrides(NamedTuple):
    """In bytes."""

    # In the planes: between the filter's rows, between output rows, and between channels.
    tap_row: int
    in_row: int
    plane: int
    out_pixel: int
    out_row: int
    out_channel: int


@dataclass(frozen=True)
class PlaneTile(Contract):
    """void tile(const uint32_t *planes, const uint32_t *weights, T *out, int rows[, int count])

    Slides each of `width` filters along `rows` rows of its own plane, for `pixels` outputs in each.
    A plane is one channel's padded input, two 16-bit values to a word, with each row on a word. A
    row may be read to the end of the word that holds its last tap.
    """

    tile: Hashable
    pixels: int
    width: int
    # Whether it takes `count`, and computes that many times `pixels` outputs in each row.
    repeats: bool
    geometry: PlaneStrides
    # The most tiles that one call computes from each plane. It guides only the choice of code.
    uses: int = 1


class ColumnStrides(NamedTuple):
    # From one pixel's window to the next, and from its output to the next.
    in_stride: int
    out_stride: int
    # From one group's plane to the next.
    plane: int
    # Channels that read each plane, or 0 if there is only one plane.
    channels_per_plane: int


@dataclass(frozen=True)
class RowTile(Contract):
    """void tile(const T *planes, const uint32_t *weights, T *out, int channels)

    Computes `pixels` outputs along a row, for one channel after another. In the planes of the nest
    `columns` each window is contiguous, column by column. The weights have a block for a channel.
    """

    tile: Hashable
    pixels: int
    geometry: ColumnStrides


@dataclass(frozen=True)
class WinogradInputs(Contract):
    """void transform(uint32_t *transformed, const int8_t *pixels), as the helper MICRO_inputs

    Transforms a segment of 6 pixels of `depth` values. Each of the 6 results has `depth` halfwords.
    """

    depth: int
    # From one of the 6 results to the next, here and in the two transforms below.
    point_words: int
    # Whether `pixels` starts on a word.
    aligned: bool


@dataclass(frozen=True)
class WinogradFilters(Contract):
    """void transform(uint32_t *filters, const uint32_t *block), as the helper MICRO_filters

    Transforms one block's filters, from 3 taps of bytes to 6 results of halfwords. In the block,
    each channel's bias and scale follow those bytes.
    """

    point_words: int


@dataclass(frozen=True)
class WinogradTile(Contract):
    """void tile(const uint32_t *segments, const uint32_t *filters, int32_t *sums, int count)

    Multiplies one of the 6 results of `count` tiles of segments by that of a block's filters, and
    stores [segment, channel]. The scratch holds whole tiles, so the last may read unused segments.
    """

    # The filter's rows, and the input's channels.
    rows: int
    depth: int
    # Words of each row in one iteration of its loop, as the packing chose.
    turn: int
    # Between the rows of segments under one filter.
    row_bytes: int


@dataclass(frozen=True)
class WinogradOutputs(Contract):
    """void finish(const int32_t *sums, const uint32_t *scales, int8_t *out, int pixels), as the
    helper MICRO_outputs

    Turns each segment's 6 sums into 4 outputs, for one row of one block's channels.
    """

    epilogue: Epilogue
    point_words: int
    out_stride: int
    # Whether `pixels` may be other than a multiple of 4.
    is_ragged: bool


@dataclass(frozen=True)
class PanelPack(Contract):
    """void pack(PANEL *panel, const int8_t *b[, int32_t zero]), as the helper MICRO_pack

    Lays out `width` columns of `depth` values for a `PanelTile`: as one column of bytes after
    another or, if the nest `widens`, as halfwords in any order, with `depth` rounded up to fours
    and `width` to the geometry's `lanes`.
    """

    width: int
    depth: int
    # In `b`: along a column, and from one column to the next.
    strides: tuple[int, int]
    # The zero point of `b`. If None, it is the last argument.
    zero: int | None


@dataclass(frozen=True)
class PanelTile(Contract):
    """void tile(const int8_t *a, const PANEL *panel, int8_t *out, int rows)

    Multiplies rows of `depth` values, which lie end to end, by `width` columns. A panel of bytes
    may be a part of `b` itself.
    """

    width: int
    depth: int
    out_stride: int
    # The zero points of `a` and `b`, and the requantisation. If both are None, four arguments
    # follow: the zero points of `a` and `out`, and the multiplier's mantissa and shift.
    zeros: tuple[int, int] | None
    rescale: Rescale | None
    rounding: Rounding


@dataclass(frozen=True)
class DotProduct(Contract):
    """SUM dot(const A *a, const B *b, int count[, int32_t a_zero, int32_t b_zero])

    Returns the sum of the products, each side less its zero point. `count` may be 0. SUM is int64_t
    if `a` is int16, which has no zero point, and otherwise int32_t.
    """

    types: tuple[DType, DType]
    # If None, they are the last two arguments.
    zeros: tuple[int, int] | None


@dataclass(frozen=True)
class FloatGates(Contract):
    """void gates(const float *direct, const float *fed_back, float *cell, float *hidden)

    Makes one time step's state from its sums. For as many units as the geometry has `lanes`, those
    have the input, forget, cell and output gates in turn, and then the same for the next units.
    They are padded to whole lanes. `cell` is updated in place, and it and `hidden` are not padded.
    """

    units: int
    # If set, they clip the cell.
    limits: tuple[float, float] | None


@dataclass(frozen=True)
class IntegerGates(Contract):
    """void gates(const int32_t *direct, const int32_t *fed_back, int16_t *cell, int8_t *hidden,
                  const uint16_t *table[, const int32_t *scales])

    As `FloatGates`. `table` has 256 values of the logistic function.
    """

    units: int
    # If None, the last argument has `GateScales.words`.
    fixed: GateScales | None
    # Whether the cell is clipped.
    is_limited: bool


# For an operand that moves along the run: its type, and any scaling that the run has to apply.
Side = tuple[DType, Term | None] | Literal[False]


@dataclass(frozen=True)
class BinaryRun(Contract):
    """void run(A a, B b, T *out, int count[, int runs])

    Computes `count` results of MUL, ADD or SUB. An operand that moves is a pointer, which may equal
    `out`. Any other is a single value, already scaled.

    A microkernel that `takes_runs` must need both operands to move. Where there is only one loop
    around the runs, it gets their count, and the keyword `repeated`: "a" or "b", for the operand
    that is the same in every run. The other's runs lie end to end, as those of `out` do.
    """

    # The result's type, zero point and bounds.
    output: tuple[DType, int, Clamp]
    # The operator, as C writes it.
    symbol: str
    sides: tuple[Side, Side]
    # If 0, `count` is a multiple of 8.
    rest: int
    # The result's requantisation, if it is an integer. `epilogue` states the same in its short
    # way, and is None if the multiplier does not allow that.
    multiplier: Multiplier | None
    rounding: Rounding
    epilogue: Epilogue | None


@dataclass(frozen=True)
class WindowMaximum(Contract):
    """void largest(T *out, const T *in, int rows, int columns, int channels)

    Takes each channel's maximum over the part of one window that is not padding, and clamps it.
    `channels` is at least the geometry's `lanes`.
    """

    # From one row to the next, and from one pixel to the next.
    strides: tuple[int, int]
    dtype: DType
    clamp: Clamp
    # Whether `channels` may be other than a multiple of `lanes`. The last lanes may then overlap.
    ragged: bool


@dataclass(frozen=True)
class PixelSums(Contract):
    """void add_pixels(SUM *sums, const T *in, int count)

    Adds `count` pixels to the sums of as many channels as the geometry has `lanes`. SUM is int32_t
    for int8 values, and float for floats.
    """

    # From one pixel to the next.
    stride: int


@dataclass(frozen=True)
class TableLookUp(Contract):
    """void look_up(OUT *out, const IN *in, const OUT *table, int count)

    Looks up `count` times `width` bytes, each as an unsigned index. `out` may equal `in`.
    """

    # The channels, each of which has its own 256 entries.
    width: int
    # IN and OUT.
    types: tuple[DType, DType]


@dataclass(frozen=True)
class SoftmaxRow(Contract):
    """void softmax(int8_t *out, const int8_t *in, const int32_t *exps)

    Computes one row of `depth` values. `exps` is indexed by a value's distance below the largest.
    """

    depth: int
    # The last index of `exps`, which also serves any greater distance.
    last: int


@dataclass(frozen=True)
class FloatSoftmaxRow(Contract):
    """void softmax(float *out, const float *in)

    Computes one row of `depth` values, each first multiplied by `beta`. `out` may equal `in`.
    """

    depth: int
    beta: float


@dataclass(frozen=True)
class UnaryRun(Contract):
    """void run(OUT *out, const IN *in, int count)

    Applies one formula to `count` values. `out` may equal `in`. The formulas and their numbers are:

    clamp        low and high, of which the second may be None
    curve        "exp", "gelu", "logistic" or "tanh"
    hard_swish   none
    tanh_gelu    none
    leaky_relu   the slope below 0
    quantise     the output's scale and zero point, and whether ties go to even
    dequantise   the input's scale and zero point
    requantise   the input's zero point, a shift to the left, and a `Rescale`
    """

    # IN and OUT.
    types: tuple[DType, DType]
    formula: str
    numbers: tuple[Hashable, ...]
    # Whether `count` may be other than a multiple of 8.
    is_ragged: bool
