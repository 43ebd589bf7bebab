"""Interleaves consecutive layers, a few bands at a time, and measures the memory that this takes.

The last layers ask for rows, and each earlier one computes just what is asked of it. No row is
computed twice: it stays in its line buffer until every reader has passed it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT
from codegen.plan.slices.bands import FINISHED, Bands
from codegen.plan.slices.usage import Usage


class Move(NamedTuple):
    """One call: a layer's position in the chain, and its bands."""

    layer: int
    first: int
    stop: int


class Line(NamedTuple):
    """What a tensor needs if only its current rows are held."""

    size: int
    # The layers that run while it holds something.
    live: range


class Trace(NamedTuple):
    """A cascade's calls in order, and the memory that this order needs."""

    moves: Sequence[Move]
    lines: Mapping[int, Line]
    # How far before the chain's `source` its `result` must start, to share memory with it.
    lead: int


class Progress:
    """How far each layer of a chain has got."""

    def __init__(self, layers: Sequence[Bands]) -> None:
        self.done = [0] * len(layers)
        self.readers: dict[int, list[tuple[int, Sequence[int]]]] = defaultdict(list)
        for position, layer in enumerate(layers):
            for reading in layer.reads:
                self.readers[reading.owner].append((position, reading.starts))

    def first_needed(self, tensor: int) -> int:
        done, first = self.done, FINISHED
        for position, starts in self.readers[tensor]:
            if starts[done[position]] < first:
                first = starts[done[position]]
        return first


@dataclass(frozen=True, eq=False)
class Chain:
    """Consecutive layers that take turns, or one layer whose output overwrites its input."""

    layers: tuple[Bands, ...]
    # Tensors that no layer outside the chain uses, so that they need never be whole.
    inner: frozenset[int]
    # The largest tensor that ends here and the largest that starts here, which may overlap.
    source: int | None
    result: int | None
    # The trace for each height, once it has been measured.
    traces: dict[int, Trace] = field(default_factory=dict)

    @classmethod
    def of(cls, usage: Usage, start: int, layers: Sequence[Bands]) -> "Chain":
        times = range(start, start + len(layers))
        made = [usage.operands[time][OUTPUT] for time in times if usage.is_new(time)]
        inner = frozenset(tensor for tensor in made if usage.dies[tensor] in times)
        read = (reading.owner for layer in layers for reading in layer.reads)
        ending = [t for t in read if usage.dies[t] in times and usage.last_write.get(t, -1) < start]
        source, result = (
            max(tensors, key=lambda tensor: usage.tensors[tensor].nbytes, default=None)
            for tensors in (ending, [tensor for tensor in made if tensor not in inner])
        )
        return cls(tuple(layers), inner, source, result)

    @property
    def steps(self) -> tuple[Candidate, ...]:
        return tuple(layer.step for layer in self.layers)

    def with_steps(self, steps: Sequence[Candidate]) -> "Chain":
        """The same chain in other forms. They make the same calls, so the traces are shared."""
        pairs = zip(self.layers, steps, strict=True)
        layers = (own if own.step is step else replace(own, step=step) for own, step in pairs)
        return replace(self, layers=tuple(layers))

    def mirrored(self) -> "Chain":
        layers = tuple(layer.mirrored() for layer in self.layers)
        return Chain(layers, self.inner, self.source, self.result)


@dataclass(frozen=True, eq=False)
class Cascade:
    """A chain, with the height of its calls and the banks that it uses."""

    chain: Chain
    # The most bands in one call.
    height: int
    # The bank of each line buffer, by tensor, and of each layer's constants and scratch. Inner
    # tensors and scratch that are not named are in main memory.
    banks: Mapping[int | tuple[int, str], str] = field(default_factory=dict)

    @property
    def trace(self) -> Trace:
        if self.height not in self.chain.traces:
            self.chain.traces[self.height] = _measure(
                self.chain, _order(self.chain.layers, self.height)
            )
        return self.chain.traces[self.height]


def _order(layers: Sequence[Bands], height: int) -> list[Move]:
    makers = {layer.step.op.output.id: position for position, layer in enumerate(layers)}
    feeds = [
        [
            (makers[r.owner], layers[makers[r.owner]].ends, r.stops)
            for r in layer.reads
            if r.owner in makers
        ]
        for layer in layers
    ]
    heights = [layer.per_call(height) for layer in layers]
    done, moves = [0] * len(layers), []

    def advance(position: int, goal: int) -> None:
        while done[position] < goal:
            first = done[position]
            stop = min(first + heights[position], goal)
            for maker, ends, stops in feeds[position]:
                advance(maker, bisect_left(ends, stops[stop - 1]))
            moves.append(Move(position, first, stop))
            done[position] = stop

    read = {maker for sources in feeds for maker, _, _ in sources}
    counts = {i: layer.count for i, layer in enumerate(layers) if i not in read}
    while counts:
        behind = min(counts, key=lambda position: done[position] / counts[position])
        advance(behind, min(done[behind] + heights[behind], counts[behind]))
        if done[behind] == counts[behind]:
            del counts[behind]
    # Rows that no window reaches are computed too, so that every layer can be verified whole.
    for position in reversed(range(len(layers))):
        advance(position, layers[position].count)
    return moves


def _measure(chain: Chain, moves: Sequence[Move]) -> Trace:
    progress = Progress(chain.layers)
    first_needed, order = progress.first_needed, [move.layer for move in moves]
    outputs = [layer.step.op.output.id for layer in chain.layers]
    sizes: dict[int, int] = defaultdict(int)
    written: dict[int, int] = defaultdict(int)
    visitors: dict[int, set[int]] = defaultdict(set)
    # For each buffer that holds something, the move since which it has.
    since: dict[int, int] = {}
    lead = -FINISHED
    for time, (position, first, stop) in enumerate(moves):
        layer, output = chain.layers[position], outputs[position]
        touched = [(r.owner, r.stops[stop - 1], FINISHED) for r in layer.reads]
        touched.append((output, layer.ends[stop], layer.ends[first]))
        for tensor, end, start in touched:
            written[tensor] = end = max(written[tensor], end)
            sizes[tensor] = max(sizes[tensor], end - min(first_needed(tensor), start))
            since.setdefault(tensor, time)
        if output == chain.result and chain.source is not None:
            lead = max(lead, layer.ends[stop] - first_needed(chain.source))
        progress.done[position] = stop
        for tensor, _, _ in touched:
            if tensor in since and first_needed(tensor) >= written[tensor]:
                visitors[tensor].update(order[since.pop(tensor) : time + 1])
    lines = {t: Line(sizes[t], range(min(seen), max(seen) + 1)) for t, seen in visitors.items()}
    return Trace(moves, lines, lead)
