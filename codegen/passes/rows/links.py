"""How the rows of a layer's output depend on the rows of its inputs, along one axis.

A row is all of a tensor at one position of that axis. `rules.py` says which link a layer has.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np

from codegen.ir import Array, Op, Shape, Tensor
from codegen.ir.geometry import Axis, MirroredAxis
from codegen.ops.arithmetic.activation import activation
from codegen.ops.moving.rows import RUNNING_TOTAL, TotalAttributes
from codegen.passes.prepare.expand_layers import Numbering

# Row numbers.
Rows = Array

# A window layer with more stretches of rows than this takes them in three groups instead.
_MOST_PIECES = 3


class Track(NamedTuple):
    """Where the followed axis lies in a tensor, whose values are [planes, rows, width].

    A reshape may have merged it with its neighbours, so it can be just a part of one of the
    tensor's own axes.
    """

    planes: int
    rows: int

    @classmethod
    def along(cls, shape: Shape, axis: int) -> "Track":
        return cls(math.prod(shape[:axis]), shape[axis])

    def axis(self, shape: Shape) -> int | None:
        """The one that holds all of it."""
        for axis, size in enumerate(shape):
            before = math.prod(shape[:axis])
            if self.planes % before == 0 and before * size % (self.planes * self.rows) == 0:
                return axis
        return None

    def width(self, tensor: Tensor) -> int:
        return tensor.count // (self.planes * self.rows)

    def resized(self, shape: Shape, rows: int) -> Shape:
        if rows == self.rows:
            return shape
        axis = self.axis(shape)
        assert axis is not None
        return *shape[:axis], shape[axis] // self.rows * rows, *shape[axis + 1 :]


class Motion(NamedTuple):
    """How a tensor's rows move as the window slides.

    The `steady` rows depend on the window's values alone, and not on where its ends are. With a
    `shift` of s/p, such a row r is what row r + s was p runs ago.
    """

    steady: range
    shift: Fraction


def _motion(steady: range, shift: Fraction) -> Motion | None:
    return Motion(steady, shift) if steady else None


class Source(NamedTuple):
    """An input that a link reads by rows."""

    tensor: Tensor
    track: Track
    # Among the layer's inputs. The row that a PAD fills with has none.
    position: int | None = None


class RowsRead(NamedTuple):
    """One operand of a piece. Rows past the end of its source are those of the next sources."""

    source: int
    rows: Rows


class LayerPiece(NamedTuple):
    """Some rows of a layer's output, which one layer is to compute."""

    rows: Rows
    operands: Sequence[Tensor]
    output: Tensor


@dataclass(frozen=True, eq=False)
class Link(ABC):
    op: Op
    # Of the output.
    track: Track
    sources: tuple[Source, ...]
    # Whether it does no work, so that its rows are better kept before it.
    is_free: ClassVar[bool] = False

    @property
    def whole_inputs(self) -> list[Tensor]:
        """Those that vary from run to run, and that every row depends on."""
        by_rows = {source.position for source in self.sources}
        inputs = (t for position, t in enumerate(self.op.inputs) if position not in by_rows)
        return [tensor for tensor in inputs if tensor and not tensor.is_constant]

    @abstractmethod
    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        """Of the output, given that of each source."""

    def pieces(self, rows: Rows, cheap_gap: int) -> list[Rows]:
        """Groups that one layer each can compute, and that cover these rows.

        Up to `cheap_gap` rows that nothing needs cost less than another layer does.
        """
        return [rows]

    @abstractmethod
    def reads(self, rows: Rows) -> list[RowsRead]:
        """The operands of one piece."""

    def layers(self, piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        inputs = list(self.op.inputs)
        for source, operand in zip(self.sources, piece.operands, strict=False):
            assert source.position is not None
            inputs[source.position] = operand
        yield replace(self.op, inputs=tuple(inputs), outputs=(piece.output,))


class SameRows(Link):
    """Each row comes from the same row of each source."""

    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        known = [motion for motion in motions if motion]
        if len(known) < len(motions) or len({motion.shift for motion in known}) > 1:
            return None
        start, stop = max(m.steady.start for m in known), min(m.steady.stop for m in known)
        return _motion(range(start, stop), known[0].shift)

    def reads(self, rows: Rows) -> list[RowsRead]:
        return [RowsRead(source, rows) for source in range(len(self.sources))]


@dataclass(frozen=True, eq=False)
class Picked(Link):
    """Each row is a copy of one row of a source, as in a view, a slice, a join or a PAD."""

    # For each row. They count through the sources in order.
    picks: Rows
    # Between the picks of neighbouring rows, away from the ends.
    stride: int = 1
    # Makes the layers that do what it does along the other axes, if that is anything.
    rest: Callable[[LayerPiece, Numbering], Iterator[Op]] | None = None

    @property
    def is_free(self) -> bool:  # type: ignore[override]
        return self.rest is None

    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        """The longest stretch that walks evenly through the steady rows of one source."""
        best, picks = None, self.picks
        for source, motion in zip(self.sources, motions, strict=True):
            if motion:
                inside = (motion.steady.start <= picks) & (picks < motion.steady.stop)
                goes_on = inside[:-1] & inside[1:] & (np.diff(picks) == self.stride)
                edges = np.flatnonzero(np.diff(goes_on, prepend=False, append=False))
                for start, last in edges.reshape(-1, 2).tolist():
                    if best is None or last - start >= len(best.steady):
                        best = Motion(range(start, last + 1), motion.shift / self.stride)
            picks = picks - source.track.rows
        return best

    def reads(self, rows: Rows) -> list[RowsRead]:
        return [RowsRead(0, self.picks[rows])]

    def layers(self, piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        assert self.rest is not None
        return self.rest(piece, numbering)


@dataclass(frozen=True, eq=False)
class Slides(Link):
    """Each row comes from a window of its source's rows."""

    axis: Axis
    # Gives the layer with another window along this axis.
    with_axis: Callable[[Op, Axis], Op]

    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        if not (motion := motions[0]):
            return None
        axis, steady = self.axis, motion.steady
        first = -(-(steady.start + axis.before) // axis.stride)
        last = (steady.stop + axis.before - axis.reach) // axis.stride
        return _motion(range(first, last + 1), motion.shift / axis.stride)

    def pieces(self, rows: Rows, cheap_gap: int) -> list[Rows]:
        axis = self.axis
        if axis.kernel == 1:
            return [rows]
        spacing = _spacing(rows)
        if spacing * axis.stride > axis.reach:
            spacing = 1
        breaks = np.flatnonzero(np.diff(rows) > spacing * (cheap_gap + 1)) + 1
        if len(breaks) < _MOST_PIECES:
            return [np.arange(part[0], part[-1] + 1, spacing) for part in np.split(rows, breaks)]
        at_start, at_end = self._padded(rows)
        ends = (part for part in (rows[at_start], rows[at_end & ~at_start]) if len(part))
        pieces = [np.arange(part[0], part[-1] + 1, _spacing(part)) for part in ends]
        middle = rows[~(at_start | at_end)]
        return [*pieces, middle] if len(middle) else pieces

    def reads(self, rows: Rows) -> list[RowsRead]:
        return [RowsRead(0, self._window(rows)[0])]

    def layers(self, piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        (layer,) = super().layers(piece, numbering)
        yield self.with_axis(layer, self._window(piece.rows)[1])

    def _padded(self, rows: Rows) -> tuple[Array, Array]:
        """Whether each row's window covers padding at the start, and at the end."""
        starts = rows * self.axis.stride - self.axis.before
        return starts < 0, starts + self.axis.reach > self.axis.size

    def _window(self, rows: Rows) -> tuple[Rows, Axis]:
        """The source's rows that a piece takes, and its window over just those."""
        axis, spacing = self.axis, _spacing(rows)
        starts = rows * axis.stride - axis.before
        stride = spacing * axis.stride if len(rows) > 1 else 0
        # Every tap lies a multiple of this from the first, so the rows between are left out.
        unit = math.gcd(stride, axis.dilation if axis.kernel > 1 else 0) or 1
        spanned = np.arange(starts[0], starts[-1] + axis.reach, unit)
        is_even = rows[-1] - rows[0] == (len(rows) - 1) * spacing
        is_sparse = 2 * len(rows) * axis.kernel <= len(spanned)
        if not is_even or (is_sparse and not np.any(self._padded(rows))):
            # Each window gets its own copy of its taps.
            taps = np.add.outer(starts, np.arange(axis.kernel) * axis.dilation).reshape(-1)
            return taps, Axis(len(taps), axis.kernel, axis.kernel)
        before, after = int((spanned < 0).sum()), int((spanned >= axis.size).sum())
        real = spanned[before : len(spanned) - after]
        if len(rows) == axis.outputs and 8 * len(real) > 7 * axis.size:
            return np.arange(axis.size), axis
        if isinstance(axis, MirroredAxis):
            last = axis.size - 1
            real, before, after = last - np.abs(last - np.abs(spanned)), 0, 0
        dilation = axis.dilation // unit if axis.kernel > 1 else 1
        return real, Axis(len(real), axis.kernel, stride // unit or 1, dilation, before, after)


def _spacing(rows: Rows) -> int:
    return int(np.gcd.reduce(np.diff(rows))) or 1


class Regrouped(Link):
    """A reshape that makes one row of several, such as a frame of a flat input."""

    is_free = True

    @property
    def _size(self) -> int:
        return self.sources[0].track.rows // self.track.rows

    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        if not (motion := motions[0]):
            return None
        size, steady = self._size, motion.steady
        return _motion(range(-(-steady.start // size), steady.stop // size), motion.shift / size)

    def reads(self, rows: Rows) -> list[RowsRead]:
        return [RowsRead(0, np.add.outer(rows * self._size, np.arange(self._size)).reshape(-1))]

    def layers(self, piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        view = numbering.layer("RESHAPE", piece.operands, piece.output)
        yield replace(view, index=self.op.index, label=self.op.label)


@dataclass(frozen=True, eq=False)
class Totalled(Link):
    """An integer sum over all rows. A running total stands for most of the steady ones."""

    steady: range
    # The rows that join the total in each run, and that leave it.
    shift: int
    # Gives the value of a steady row while the window is all zeros.
    resting_row: Callable[[], Array]

    def motion(self, motions: Sequence[Motion | None]) -> Motion | None:
        return None

    def reads(self, rows: Rows) -> list[RowsRead]:
        start, stop = self.steady.start, self.steady.stop
        fresh = np.r_[:start, stop - self.shift : self.sources[0].track.rows]
        return [RowsRead(0, fresh), RowsRead(0, np.arange(start, start + self.shift))]

    def layers(self, piece: LayerPiece, numbering: Numbering) -> Iterator[Op]:
        op, row = self.op, self.resting_row()
        sums = row.reshape(-1, op.output.count).sum(axis=0) * (len(self.steady) - self.shift)
        first = self.steady.start * row.size
        entering = range(first, first + self.shift * row.size)
        yield replace(
            op,
            kind=RUNNING_TOTAL,
            inputs=(*piece.operands, numbering.constant(sums.astype(np.int32))),
            outputs=(piece.output,),
            attributes=TotalAttributes(activation=activation(op), whole=op, entering=entering),
        )
