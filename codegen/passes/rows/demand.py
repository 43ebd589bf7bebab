"""Works back from the outputs to the rows that each layer must compute, and prices that."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Op, Tensor
from codegen.ops import is_free_view
from codegen.ops.moving.rows import picks_of
from codegen.passes.rows.links import Link, Motion, Rows, RowsRead, Track
from codegen.passes.rows.timeline import Timeline
from codegen.target.copying import copy_cycles

# What a layer costs besides its rows: its call, its set-up and its tiles that are not full.
_CYCLES_PER_PIECE = 200
# A ring copies out what is read, so it needs more RAM than rows that are shifted and read in place.
_RING_GAIN = 3


class History(NamedTuple):
    """The rows of a tensor that are kept, oldest first. Each run appends the `newest`."""

    newest: Rows
    length: int
    # The steady rows that this run reads, and the place of each.
    rows: Rows
    places: Rows
    # Whether the rows stay where they are written, and are not shifted in each run.
    is_ring: bool
    cycles: float
    nbytes: int


def _history(
    tensor: Tensor, track: Track, motion: Motion, needed: Rows, is_input: bool
) -> History | None:
    """None if no row that is needed was computed in an earlier run."""
    rows = needed[(motion.steady.start <= needed) & (needed < motion.steady.stop)]
    if not len(rows):
        return None
    shift, period = motion.shift.as_integer_ratio()
    # An input brings all its new rows. A layer computes only those that will be read.
    last = track.rows - 1 if is_input else int(rows[-1])
    spacing = 1 if is_input else math.gcd(shift, int(np.gcd.reduce(last - rows)))
    added = shift // spacing
    turns, within = np.divmod((last - rows) // spacing, added)
    ages = turns * period * added + within
    if not turns.any():
        return None
    newest, length = last - spacing * np.arange(added)[::-1], int(ages[0]) + 1
    row_bytes = tensor.nbytes // track.rows
    shifting = copy_cycles(1 + track.planes, length * row_bytes)
    picks = picks_of(np.zeros_like(ages), -ages)
    copies = 1 + sum(pick.times * min(pick.rows, 2) for pick in picks)
    turning = copy_cycles(copies * track.planes, (added + len(rows)) * row_bytes)
    if is_ring := _RING_GAIN * turning < shifting:
        length += -length % added
    cycles = turning if is_ring else shifting
    return History(newest, length, rows, length - 1 - ages, is_ring, cycles, length * row_bytes)


@dataclass(frozen=True, eq=False)
class Demand:
    """Both mappings are by tensor id. A followed layer that has no pieces is not needed."""

    timeline: Timeline
    pieces: Mapping[int, list[Rows]]
    histories: Mapping[int, History]
    # Estimates, for a run.
    cycles: float
    ram: int

    @property
    def kept_bytes(self) -> int:
        return sum(history.nbytes for history in self.histories.values())


class Pricing:
    """Gives the demand on a timeline, for any choice of the tensors whose rows may be kept."""

    def __init__(self, timeline: Timeline, cycles: Callable[[Op], float]) -> None:
        """`cycles` is that of a whole layer."""
        self.timeline, self._cycles = timeline, cycles
        self._work = cache(self._work_for)

    @property
    def whole_cycles(self) -> float:
        """With every layer whole."""
        return sum(self._cycles(op) + _CYCLES_PER_PIECE for op in self.timeline.graph.ops)

    def demand(self, may_keep: Collection[int] = ()) -> Demand:
        timeline = self.timeline
        needs = {tensor: np.zeros(track.rows, bool) for tensor, track in timeline.tracks.items()}
        pieces, histories, cycles, peak = {}, {}, 0.0, 0

        def need_whole(tensors: Collection[Tensor]) -> None:
            for tensor in tensors:
                if tensor.id in needs and not tensor.is_constant:
                    needs[tensor.id][:] = True

        need_whole(timeline.graph.results)
        for op in reversed(timeline.graph.ops):
            made = op.output.id
            if (link := timeline.links.get(made)) is None:
                need_whole(op.present_inputs)
                cycles += self._cycles(op) + _CYCLES_PER_PIECE
                operands = (t for t in (*op.present_inputs, op.output) if not t.is_constant)
                peak = max(peak, 0 if is_free_view(op) else sum(t.nbytes for t in operands))
            elif needs[made].any():
                work = self._work(link, needs[made].tobytes(), made in may_keep)
                pieces[made], cycles = work.pieces, cycles + work.cycles
                peak = max(peak, work.ram)
                if work.history:
                    histories[made] = work.history
                need_whole(link.whole_inputs)
                for source, rows in zip(link.sources, work.needs, strict=True):
                    if timeline.by_rows(source):
                        needs[source.tensor.id] |= rows
                    elif rows.any():
                        need_whole([source.tensor])
        if window := timeline.window:
            track, motion = timeline.tracks[window.id], timeline.motions[window.id]
            if history := _history(window, track, motion, np.flatnonzero(needs[window.id]), True):
                histories[window.id], cycles = history, cycles + history.cycles
        return Demand(
            timeline, pieces, histories, cycles, peak + sum(h.nbytes for h in histories.values())
        )

    def _work_for(self, link: Link, needed: bytes, may_keep: bool) -> "_Work":
        output, rows = link.op.output, np.flatnonzero(np.frombuffer(needed, bool))
        history, row_bytes, cycles = None, output.nbytes // link.track.rows, 0.0
        if may_keep:
            history = _history(output, link.track, self.timeline.motions[output.id], rows, False)
        if history:
            unsteady = np.setdiff1d(rows, history.rows)
            # The readers' operands are then put together from the history and the new rows.
            joining = copy_cycles(3, len(rows) * row_bytes) if len(unsteady) else 0
            rows, cycles = np.union1d(unsteady, history.newest), history.cycles + joining
        per_row = self._cycles(link.op) / link.track.rows
        pieces = link.pieces(rows, int(_CYCLES_PER_PIECE / max(per_row, 1)))
        reads = [read for piece in pieces for read in link.reads(piece)]
        needs = _needs(link, reads)
        if link.is_free:
            return _Work(pieces, None, needs, 0, 0)
        computed = sum(map(len, pieces))
        pairs = zip(link.sources, needs, strict=True)
        read_bytes = sum(s.tensor.nbytes // s.track.rows * int(mask.sum()) for s, mask in pairs)
        cycles += computed * per_row + len(pieces) * _CYCLES_PER_PIECE
        return _Work(pieces, history, needs, cycles, computed * row_bytes + read_bytes)


class _Work(NamedTuple):
    """What one layer does, to give the rows that are needed of it."""

    pieces: list[Rows]
    history: History | None
    # For each source, whether each row is read.
    needs: list[Array]
    cycles: float
    ram: int


def _needs(link: Link, reads: list[RowsRead]) -> list[Array]:
    starts = np.cumsum([0, *(source.track.rows for source in link.sources)])
    is_read = np.zeros(starts[-1], bool)
    for source, rows in reads:
        is_read[starts[source] + rows] = True
    return np.split(is_read, starts[1:-1])
