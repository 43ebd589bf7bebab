"""Writes the graph that meets a demand: layers in pieces, and the histories between them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from codegen.ir import Array, Attributes, Graph, Op, Tensor, Variable
from codegen.ops import evaluate
from codegen.ops.moving.rows import (
    RING,
    TAKE_ROWS,
    PickAttributes,
    RingAttributes,
    picks_of,
    repeated_row,
)
from codegen.ops.moving.views import SHIFT_IN, ShiftAttributes
from codegen.passes.context import Context
from codegen.passes.rows.demand import Demand, History
from codegen.passes.rows.links import LayerPiece, Link, Picked, Rows, Source, Track
from codegen.passes.simplify.remove_dead_layers import without_dead_layers

# Where each row of a tensor is: [row, way, (store, row of that store)]. A store is a tensor of the
# new graph, by its number. The first way takes what this run computed, and the second prefers the
# history, where old and new rows lie side by side. A row that is nowhere has the store -1.
_Places = Array


def rewritten(demand: Demand, context: Context) -> Graph:
    return _Rewriter(demand, context).graph()


class _Rewriter:
    def __init__(self, demand: Demand, context: Context) -> None:
        self._timeline, self._demand = demand.timeline, demand
        self._numbering, self._labeller = context.numbering, context.labeller
        self._ops: list[Op] = []
        self._variables = list(demand.timeline.graph.variables)
        self._stores: list[Tensor] = []
        self._places: dict[int, _Places] = {}
        # The labels of the old graph's tensors that the new one does not have whole, by id.
        self._scattered: dict[int, str] = {}
        self._gathered: dict[object, Tensor] = {}

    def graph(self) -> Graph:
        old, window = self._timeline.graph, self._timeline.window
        inputs = (self._hop_of(window), *old.inputs[1:]) if window else old.inputs
        for op in old.ops:
            if (link := self._timeline.links.get(op.output.id)) is None:
                self._add_whole(op)
            elif pieces := self._demand.pieces.get(op.output.id):
                self._add_by_rows(link, pieces)
            else:
                self._scattered[op.output.id] = op.label
                self._places[op.output.id] = _nowhere(link.track)
        self._make_whole(old.results)
        new = replace(old, inputs=inputs, ops=tuple(self._ops), variables=tuple(self._variables))
        return _with_own_channels(without_dead_layers(new))

    def _hop_of(self, window: Tensor) -> Tensor:
        """The new input 0."""
        track, hop = self._timeline.tracks[window.id], self._timeline.hop or 0
        newest = self._like(window, track, hop)
        self._scattered[window.id], self._places[window.id] = "window", _nowhere(track)
        self._store(window, newest, np.arange(track.rows - hop, track.rows))
        self._keep(window, "window")
        return newest

    def _add_whole(self, op: Op) -> None:
        self._make_whole(op.present_inputs)
        self._ops.append(op)

    def _make_whole(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if not tensor.is_constant and (label := self._scattered.pop(tensor.id, None)):
                track = self._timeline.tracks[tensor.id]
                self._gather(self._places[tensor.id], track, tensor, f"{label}_rows")

    def _add_by_rows(self, link: Link, pieces: list[Rows]) -> None:
        op, output, track = link.op, link.op.output, link.track
        is_moved = isinstance(link, Picked) and link.is_free
        history = self._demand.histories.get(output.id)
        if is_moved:
            takes_whole = not any(source.tensor.id in self._scattered for source in link.sources)
        else:
            takes_whole = _reads_all(link, pieces[0])
        if takes_whole and len(pieces[0]) == track.rows and not history:
            self._add_whole(op)
            return
        self._scattered[output.id] = op.label
        if is_moved:
            # No layer is needed: readers find these rows where they already are.
            (read,) = link.reads(np.arange(track.rows))
            self._places[output.id] = self._places_from(link, 0)[read.rows]
            return
        self._make_whole(link.whole_inputs)
        self._places[output.id] = _nowhere(track)
        for number, rows in enumerate(pieces):
            label = self._labeller.labelled(op, f"{op.label}_part").label if number else op.label
            operands = [self._operand(link, *read, label) for read in link.reads(rows)]
            piece = LayerPiece(rows, operands, self._like(output, track, len(rows)))
            for layer in link.layers(piece, self._numbering):
                if layer.label:
                    self._ops.append(replace(layer, label=label))
                else:
                    self._ops.append(self._labeller.labelled(layer, f"{label}_view"))
            self._store(output, piece.output, rows)
        self._keep(output, op.label)

    def _operand(self, link: Link, source: int, rows: Rows, label: str) -> Tensor:
        tensor, track, _ = link.sources[source]
        places = self._places_from(link, source)[rows]
        key = places.tobytes(), track.resized(tensor.shape, len(rows)), tensor.quantization
        if key not in self._gathered:
            operand = self._like(tensor, track, len(rows))
            self._gathered[key] = self._gather(places, track, operand, f"{label}_in", True)
        return self._gathered[key]

    def _places_from(self, link: Link, first: int) -> _Places:
        return np.concatenate([self._places_of(source) for source in link.sources[first:]])

    def _places_of(self, source: Source) -> _Places:
        tensor, track, _ = source
        if self._timeline.by_rows(source) and tensor.id in self._places:
            return self._places[tensor.id]
        places = _nowhere(track)
        if tensor.id in self._scattered and not tensor.is_constant:
            if (self._places[tensor.id][:, 1, 0] < 0).any():
                # No piece reads this source, or all of it would have been demanded.
                return places
            self._make_whole([tensor])
        # The row that a PAD fills with is no tensor of the graph as yet.
        store = self._numbering.tensor(tensor) if source.position is None else tensor
        places[:] = self._rows_of(store, track.rows)
        return places

    def _rows_of(self, store: Tensor, count: int) -> _Places:
        """The places of a store's rows, for either way."""
        known = next((at for at, other in enumerate(self._stores) if other is store), None)
        if known is None:
            known = len(self._stores)
            self._stores.append(store)
        return np.stack([np.full(count, known), np.arange(count)], axis=1)[:, None]

    def _store(self, tensor: Tensor, store: Tensor, rows: Rows) -> None:
        self._places[tensor.id][rows] = self._rows_of(store, len(rows))

    def _keep(self, tensor: Tensor, label: str) -> None:
        if not (history := self._demand.histories.get(tensor.id)):
            return
        track, places = self._timeline.tracks[tensor.id], self._places[tensor.id]
        newest = self._like(tensor, track, len(history.newest))
        newest = self._gather(places[history.newest], track, newest, f"{label}_new", True)
        add = self._add_ring if history.is_ring else self._add_shift
        kept = add(history, newest, self._timeline.resting_row(tensor), f"{label}_history")
        places[history.rows, 1] = kept[:, 0]

    def _add_shift(self, history: History, newest: Tensor, row: Array, label: str) -> _Places:
        initial = repeated_row(row, history.length)
        kept = replace(newest, name=label, shape=initial.shape)
        before, after = self._numbering.tensor(kept), self._numbering.tensor(kept)
        self._variables.append(Variable(before, after, initial))
        self._add(SHIFT_IN, [before, newest], after, label, ShiftAttributes(rows=len(row)))
        return self._rows_of(after, history.length)[history.places]

    def _add_ring(self, history: History, newest: Tensor, row: Array, label: str) -> _Places:
        (planes, _, width), count = row.shape, len(history.rows)
        picks = picks_of(np.zeros(count, int), history.places)
        own = RingAttributes(planes=planes, width=width, picks=picks, length=history.length)
        read = self._numbering.tensor(replace(newest, name=label, shape=(planes, count, width)))
        self._add(RING, [newest, self._numbering.constant(row)], read, label, own)
        return self._rows_of(read, count)

    def _gather(
        self, places: _Places, track: Track, output: Tensor, label: str, may_differ: bool = False
    ) -> Tensor:
        """Puts these rows in `output`. If it `may_differ`, an equal tensor can stand for it."""
        computed, kept = places[:, 0], places[:, 1]
        stores, rows = (computed if computed.min() >= 0 else kept).T
        assert stores.min() >= 0
        numbers = list(dict.fromkeys(stores.tolist()))
        inputs = [self._stores[number] for number in numbers]
        positions = np.argsort(numbers)[np.searchsorted(sorted(numbers), stores)]
        width = output.count // (track.planes * len(rows))
        own = PickAttributes(planes=track.planes, width=width, picks=picks_of(positions, rows))
        first: Tensor = inputs[0]
        if output.is_constant:
            layer = Op(0, TAKE_ROWS, (first,), (output,), own)
            return replace(output, data=evaluate(layer, [first.value]))
        is_all = first.count == output.count and len(own.picks) == own.picks[0].times == 1
        is_alike = (first.shape, first.quantization) == (output.shape, output.quantization)
        if not is_all or first.is_constant:
            self._add(TAKE_ROWS, inputs, output, label, own)
        elif may_differ and is_alike:
            return first
        else:
            self._add("RESHAPE", inputs, output, label)
        return output

    def _like(self, tensor: Tensor, track: Track, rows: int) -> Tensor:
        return self._numbering.tensor(replace(tensor, shape=track.resized(tensor.shape, rows)))

    def _add(
        self,
        kind: str,
        inputs: list[Tensor],
        output: Tensor,
        label: str,
        own: Attributes | None = None,
    ) -> None:
        layer = self._numbering.layer(kind, inputs, output, own)
        self._ops.append(self._labeller.labelled(layer, label))


def _nowhere(track: Track) -> _Places:
    return np.full((track.rows, 2, 2), -1)


def _reads_all(link: Link, rows: Rows) -> bool:
    reads = link.reads(rows)
    return len(reads) == len(link.sources) and all(
        np.array_equal(read.rows, np.arange(link.sources[read.source].track.rows)) for read in reads
    )


def _with_own_channels(graph: Graph) -> Graph:
    """`verify` follows this graph and not the user's, so no tensor counts as narrowed any more."""
    narrowed = (op.output for op in graph.ops if op.output.channels)
    return graph.renewed({tensor.id: replace(tensor, channels=None) for tensor in narrowed})
