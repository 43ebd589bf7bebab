"""Which link each kind of layer has. The followed axis ends at a layer that has none."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from codegen.ir import Array, Op, Tensor
from codegen.ir.geometry import Axis, MirroredAxis
from codegen.ops import operator_of
from codegen.ops.arithmetic.scales import has_output_scale
from codegen.ops.elementwise.pointwise import Division
from codegen.ops.elementwise.table import CURVE, TABLE
from codegen.ops.linear.dynamic_dense import DYNAMIC_DENSE
from codegen.ops.linear.dynamic_range import ROUND_TO_INT8, RoundingAttributes
from codegen.ops.linear.matrices import CUMSUM, HADAMARD_ROTATION, MatmulAttributes
from codegen.ops.linear.sliding import Padding, Sliding, SlidingAttributes
from codegen.ops.moving import selection
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.joining import JOINS, PAD
from codegen.ops.moving.remapping import MirrorAttributes
from codegen.ops.moving.views import margins_of, numbers
from codegen.ops.reducing import pooling, reductions
from codegen.ops.reducing.standardise import STANDARDISE
from codegen.ops.signal.spectra import IRFFT, SHORT_TIME, STFT, StftAttributes
from codegen.passes.layout.reorder_axes import is_elementwise
from codegen.passes.prepare.expand_layers import Numbering
from codegen.passes.rows.links import (
    LayerPiece,
    Link,
    Motion,
    Picked,
    Regrouped,
    SameRows,
    Slides,
    Source,
    Totalled,
    Track,
)

SLICES = ("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK")


class _Entry:
    """A layer, and the input through which the followed axis reaches it."""

    def __init__(self, op: Op, position: int, track: Track, axis: int) -> None:
        self.op, self.position, self.track, self.axis = op, position, track, axis
        self.tensor = op.input(position)
        self.source = Source(self.tensor, track, position)
        self.rank, self.width = len(self.tensor.shape), track.width(self.tensor)
        # Whether the followed axis is all of the input's own axis.
        self.fills_axis = self.tensor.shape[axis] == track.rows

    def track_in(self, tensor: Tensor, axis: int) -> Track:
        """Of a tensor that has the same axis at another place."""
        merged = self.track.planes // math.prod(self.tensor.shape[: self.axis])
        return Track(math.prod(tensor.shape[:axis]) * merged, self.track.rows)

    def same_rows(self, output_axis: int) -> Link:
        return SameRows(self.op, self.track_in(self.op.output, output_axis), (self.source,))


def link_of(op: Op, position: int, track: Track) -> Link | None:
    """`track` is that of the input at `position`."""
    axis = track.axis(op.input(position).shape)
    if axis is None or track.rows == 1 or op.plugin or op.bodies:
        return None
    entry, operator = _Entry(op, position, track, axis), operator_of(op)
    if is_elementwise(op) and op.kind not in (TABLE, CURVE):
        # A divisor of 0 makes each run fail for as long as it is anywhere in the window.
        may_fail = isinstance(operator, Division) and op.output.dtype.is_integer
        return None if may_fail else _broadcast(entry)
    if op.kind in _ANY_INPUT:
        return _ANY_INPUT[op.kind](entry)
    if position:
        return None
    if operator.is_view:
        return _view(entry)
    if isinstance(operator, Sliding) and op.kind not in _FIRST_INPUT:
        return _sliding(entry, operator)
    return _FIRST_INPUT[op.kind](entry) if op.kind in _FIRST_INPUT else None


def _broadcast(entry: _Entry) -> Link | None:
    op, from_end = entry.op, entry.rank - entry.axis
    sources = tuple(
        Source(tensor, entry.track_in(tensor, len(tensor.shape) - from_end), position)
        for position, tensor in enumerate(op.present_inputs)
        if len(tensor.shape) >= from_end and tensor.shape[-from_end] > 1
    )
    return SameRows(op, entry.track_in(op.output, len(op.output.shape) - from_end), sources)


def _view(entry: _Entry) -> Link | None:
    op, (planes, rows), shape = entry.op, entry.track, entry.op.output.shape
    if entry.track.axis(shape) is not None:
        return Picked(op, entry.track, (entry.source,), np.arange(rows))
    for axis in range(len(shape)):
        groups, rest = divmod(math.prod(shape[: axis + 1]), planes)
        if groups > 1:
            fits = not rest and rows % groups == 0 and Track(planes, groups).axis(shape) == axis
            return Regrouped(op, Track(planes, groups), (entry.source,)) if fits else None
    return None


def _vectors(length: Callable[[Op], int | None]) -> Callable[[_Entry], Link | None]:
    """The rule of a layer that works on each run of `length` adjacent values on its own."""

    def rule(entry: _Entry) -> Link | None:
        size, track = length(entry.op), entry.track
        fits = size and entry.width % size == 0 and track.axis(entry.op.output.shape) is not None
        return SameRows(entry.op, track, (entry.source,)) if fits else None

    return rule


def _sliding(entry: _Entry, operator: Sliding) -> Link | None:
    op, side = entry.op, entry.axis - 1
    if side < 0:
        return entry.same_rows(0)
    if side > 1:
        return None
    window = operator.window(op)
    axes = window.rows, window.columns
    axis = axes[side]
    if axis == Axis(axis.size, dilation=axis.dilation):
        return entry.same_rows(entry.axis)
    # The multiplier of a pool that rescales depends on the sizes of all its windows.
    rescales = getattr(op.attributes, "rescales", False) and (axis.before or axis.after)
    if not entry.fills_axis or not _reaches_all(axis) or rescales:
        return None

    def with_axis(layer: Op, new: Axis) -> Op:
        rows, columns = (axes[0], new) if side else (new, axes[1])
        margins = (rows.before, rows.after), (columns.before, columns.after)
        own = replace(
            SlidingAttributes.of(layer),
            strides=(rows.stride, columns.stride),
            dilations=(rows.dilation, columns.dilation),
            padding=Padding.VALID,
            margins=margins if np.any(margins) else None,
        )
        return replace(layer, attributes=own)

    return Slides(op, Track.along(op.output.shape, entry.axis), (entry.source,), axis, with_axis)


def _reaches_all(axis: Axis) -> bool:
    """Whether every window has a tap that is not padding, so that any piece has an input."""
    reached = np.zeros(axis.outputs, bool)
    for _, outputs, _ in axis.taps():
        reached[outputs] = True
    return bool(reached.all())


def _frames(entry: _Entry) -> Link | None:
    op, axis = entry.op, SHORT_TIME.window(entry.op).rows
    if entry.axis != 1:
        return None if entry.axis else entry.same_rows(0)
    if not entry.fills_axis:
        # A DFT of each row of a matrix has frames that lie end to end.
        are_apart = axis == Axis(axis.size, axis.kernel, axis.kernel)
        fits = are_apart and entry.width % (axis.kernel * entry.tensor.shape[2]) == 0
        return SameRows(op, entry.track, (entry.source,)) if fits else None

    def with_axis(layer: Op, new: Axis) -> Op:
        margin, mirrors = (new.before, new.after), isinstance(new, MirroredAxis)
        own = replace(StftAttributes.of(op), frame_hop=new.stride, margin=margin, mirrors=mirrors)
        return replace(layer, attributes=own)

    track = Track.along(op.output.shape, 1)
    return Slides(op, track, (entry.source,), axis, with_axis) if _reaches_all(axis) else None


def _matrix_product(entry: _Entry) -> Link | None:
    own, from_end = MatmulAttributes.of(entry.op), entry.rank - entry.axis
    if from_end > 2:
        return _broadcast(entry)
    # Counted from the end: the rows of the first matrix, or the columns of the second.
    free = 1 + own.transposes_b if entry.position else 2 - own.transposes_a
    output_axis = len(entry.op.output.shape) - 2 + entry.position
    return entry.same_rows(output_axis) if from_end == free else None


def _reduction(entry: _Entry) -> Link | None:
    axes = reductions.OPERATORS[entry.op.kind].axes(entry.op)
    if entry.axis in axes:
        return None
    keeps_rank = len(entry.op.output.shape) == entry.rank
    return entry.same_rows(entry.axis - (0 if keeps_rank else sum(a < entry.axis for a in axes)))


def _standardise(entry: _Entry) -> Link | None:
    is_free = entry.axis == 0 or (entry.axis == 2 and entry.op.input(1).shape[1] == 1)
    return entry.same_rows(entry.axis) if is_free else None


def _transpose(entry: _Entry) -> Link | None:
    return entry.same_rows([axis % entry.rank for axis in numbers(entry.op, 1)].index(entry.axis))


def _join(entry: _Entry) -> Link | None:
    op, axis, parts = entry.op, entry.axis, entry.op.present_inputs
    joined = JOINS[op.kind].axis(op)
    if op.kind == "PACK" or joined != axis:
        sources = tuple(Source(t, entry.track_in(t, axis), at) for at, t in enumerate(parts))
        moved = op.kind == "PACK" and joined <= axis
        return SameRows(op, entry.track_in(op.output, axis + moved), sources)
    if not entry.fills_axis or not all(has_output_scale(op, part) for part in parts):
        return None
    sources = tuple(Source(t, Track.along(t.shape, axis), at) for at, t in enumerate(parts))
    track = Track.along(op.output.shape, axis)
    return Picked(op, track, sources, np.arange(track.rows))


def _pad(entry: _Entry) -> Link | None:
    op, (planes, rows) = entry.op, entry.track
    margins = np.array(margins_of(op, 1, entry.rank), np.int32)
    own, margins[entry.axis] = margins[entry.axis].tolist(), 0
    if not any(own):
        return entry.same_rows(entry.axis)
    if not entry.fills_axis:
        return None
    sources = [entry.source]
    if op.kind == "MIRROR_PAD":
        repeats = MirrorAttributes.of(op).repeats_edge
        picks = np.pad(np.arange(rows), own, "symmetric" if repeats else "reflect")
    else:
        picks = np.pad(np.arange(rows), own, constant_values=rows)
        row = np.full((planes, 1, entry.width), PAD.value(op))
        filler = Tensor(-1, "", op.output.dtype, row.shape, data=row)
        sources.append(Source(filler, Track(planes, 1)))

    def other_axes(piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        inputs = (*piece.operands, numbering.constant(margins), *op.inputs[2:])
        yield replace(op, inputs=inputs, outputs=(piece.output,))

    track = Track.along(op.output.shape, entry.axis)
    return Picked(op, track, tuple(sources), picks, rest=other_axes if margins.any() else None)


def _slice(entry: _Entry) -> Link | None:
    op, axis, shape = entry.op, entry.axis, entry.tensor.shape
    if entry.position != selection.OPERATORS[op.kind].source or not entry.fills_axis:
        return None
    ranges = [_sliced_range(op, shape, at) for at in range(entry.rank)]
    if any(taken.step < 0 for taken in ranges):
        return None
    own, sizes = ranges[axis], tuple(map(len, ranges))

    def other_axes(piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        taken = [*ranges[:axis], range(len(piece.rows)), *ranges[axis + 1 :]]
        bounds = np.array([(each[0], each[-1] + 1, each.step) for each in taken], np.int32)
        inputs = (*piece.operands, *(numbering.constant(column.copy()) for column in bounds.T))
        part = numbering.tensor(replace(piece.output, shape=tuple(map(len, taken))))
        layer = numbering.layer("STRIDED_SLICE", inputs, part)
        yield replace(layer, index=op.index, label=op.label)
        yield numbering.layer("RESHAPE", [part], piece.output)

    cuts_others = math.prod(sizes) // len(own) < entry.tensor.count // shape[axis]
    rest = other_axes if cuts_others else None
    return Picked(op, Track.along(sizes, axis), (entry.source,), np.array(own), own.step, rest)


def _sliced_range(op: Op, shape: tuple[int, ...], axis: int) -> range:
    """The positions along one axis of its input that a slice takes."""
    positions = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    view = selection.OPERATORS[op.kind].select(op, np.broadcast_to(positions, shape))
    first = int(view[(0,) * view.ndim])
    for count, stride in zip(view.shape, view.strides, strict=True):
        if count > 1 and stride:
            step = stride // view.itemsize
            return range(first, first + count * step, step)
    return range(first, first + 1)


def _gather(entry: _Entry) -> Link | None:
    op, own, indices = entry.op, GatherAttributes.of(entry.op), entry.op.input(1)
    axis = own.axis % entry.rank
    if not indices.is_constant or own.shared_axes or op.output.dtype is not entry.tensor.dtype:
        return None
    picks = indices.value.reshape(-1).astype(np.int64)
    if picks.min() < 0 or picks.max() >= entry.tensor.shape[axis]:
        return None
    if axis != entry.axis:
        return entry.same_rows(entry.axis + (len(indices.shape) - 1) * (axis < entry.axis))
    if not entry.fills_axis:
        return None
    stride, *others = set(np.diff(picks).tolist()) or {1}
    if others or stride < 1 or len(picks) not in (1, *indices.shape):
        return None
    return Picked(op, Track(entry.track.planes, len(picks)), (entry.source,), picks, stride)


def running_total(
    op: Op, track: Track, motion: Motion, resting_row: Callable[[], Array]
) -> Link | None:
    """For an integer layer that adds up all rows, with one sum for each channel.

    Float sums would drift from those of the whole window, so they are made afresh.
    """
    source, channels, operator = op.input(0), op.output.count, operator_of(op)
    if isinstance(operator, reductions.TotalReduction):
        reduced = [a in operator.axes(op) for a, size in enumerate(source.shape) if size > 1]
        adds_all = reduced[0] and reduced == sorted(reduced, reverse=True)
    elif operator is pooling.AVERAGE_POOL:
        window = pooling.AVERAGE_POOL.window(op)
        sees_all = window.cut(window.whole).inputs[0].count == source.count
        adds_all = sees_all and channels == window.out_channels
    else:
        return None
    fits = source.is_quantised and source.count // channels * 256**source.dtype.size < 2**31
    shift, period = motion.shift.as_integer_ratio()
    pays = period == 1 and len(motion.steady) > 3 * shift
    if not (adds_all and fits and pays and track.planes == 1) or track.width(source) % channels:
        return None
    return Totalled(op, Track(1, 1), (Source(source, track, 0),), motion.steady, shift, resting_row)


_Rule = Callable[[_Entry], Link | None]
_LAST_AXIS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "SignalRfft", "SignalIrfft", IRFFT)

_ANY_INPUT: Mapping[str, _Rule] = {
    "BATCH_MATMUL": _matrix_product,
    **dict.fromkeys(JOINS, _join),
    **dict.fromkeys(SLICES, _slice),
}
_FIRST_INPUT: Mapping[str, _Rule] = {
    "CUMSUM": lambda e: None if CUMSUM.axis(e.op) == e.axis else e.same_rows(e.axis),
    CURVE: _vectors(lambda op: 1),
    "GATHER": _gather,
    ROUND_TO_INT8: _vectors(lambda op: RoundingAttributes.of(op).depth),
    STANDARDISE: _standardise,
    STFT: _frames,
    TABLE: _vectors(lambda op: op.input(1).shape[0]),
    "TRANSPOSE": _transpose,
    **dict.fromkeys(("FULLY_CONNECTED", DYNAMIC_DENSE), _vectors(lambda op: op.input(1).shape[1])),
    **dict.fromkeys((*_LAST_AXIS, HADAMARD_ROTATION), _vectors(lambda op: op.input(0).shape[-1])),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(reductions.OPERATORS, _reduction),
}
