"""Searches for where fused runs start and end, and how many rows their calls take.

Tensors are whole between runs, so each run's peak and cost are its own, and the best way to
cover the layers is a shortest path. A run is acted out only when a bound says that it may help.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from codegen.kernels.protocol import OUTPUT, Candidate
from codegen.plan.search.estimate import layer_instructions, slide_instructions
from codegen.plan.slices.bands import Bands, bands_of
from codegen.plan.slices.stream import Line, Run, Stream
from codegen.plan.slices.usage import Usage

_LONGEST_RUN = 24
_FUSED_HEIGHTS = (1, 2, 3, 6)
# For a layer on its own, whose output trails its input.
_TRAILING_HEIGHTS = (1, 2, 3, 4, 6, 9, 15, 24, 48, 96, 192)


class _Edge(NamedTuple):
    start: int
    stop: int
    # None for one layer, whole.
    height: int | None
    instructions: float
    # No more than its peak.
    bound: int
    # Of the tensors that are whole while it runs, before any overlap.
    whole_bytes: int


class Cover(NamedTuple):
    """A way to run every layer."""

    edges: tuple[_Edge, ...]
    instructions: float
    # If its buffers can be packed with no gaps.
    peak: int


class FusionSearch:
    def __init__(self, usage: Usage, alignment: int) -> None:
        self._usage, self._alignment = usage, alignment
        self._sizes = {owner: self._padded(t.nbytes) for owner, t in usage.tensors.items()}
        self._sizes.update((variable.after.id, 0) for variable in usage.graph.variables)
        self._bands = [bands_of(step, usage.storage) for step in usage.steps]
        self._peaks: dict[_Edge, int] = {}
        self._by_stop: list[list[_Edge]] | None = None

        born, freed = ([0] * (len(usage.steps) + 2) for _ in range(2))
        for owner, size in self._sizes.items():
            born[usage.born[owner]] += size
            freed[usage.dies[owner]] += size
        state = sum(self._padded(v.nbytes) for s in usage.steps for v in s.lowering.state.values())
        born[-1] += state
        freed[-2] += state
        self._born = born
        self._ends_bytes = max(born[-1], freed[-2])
        # Bytes that are live as each layer starts.
        changes = (born[time] - freed[time] for time in range(-1, len(usage.steps)))
        self._live = list(accumulate(changes))
        self._whole = [self._whole_layer(time) for time in range(len(usage.steps))]
        self.unfused = self._cover(self._whole)

    def fastest(self, budget: int) -> Cover | None:
        if budget < self._ends_bytes:
            return None
        costs: list[float | None] = [0]
        last: list[_Edge | None] = [None]
        for edges in self._edges():
            ranked = sorted(
                (before + edge.instructions, index)
                for index, edge in enumerate(edges)
                if edge.bound <= budget and (before := costs[edge.start]) is not None
            )
            fitting = (pair for pair in ranked if self._peak(edges[pair[1]]) <= budget)
            found = next(fitting, None)
            costs.append(found and found[0])
            last.append(found and edges[found[1]])
        if costs[-1] is None:
            return None
        path, edge = [], last[-1]
        while edge:
            path.append(edge)
            edge = last[edge.start]
        return self._cover(path[::-1])

    def smallest(self, accepts: Callable[[Cover], bool] = lambda _: True) -> Cover:
        """The fastest of those with the least peak. `accepts` must hold for all faster ones."""
        best, too_small = self.unfused, self._ends_bytes - 1
        while too_small + self._alignment < best.peak:
            budget = (too_small + best.peak) // 2
            cover = self.fastest(budget)
            if cover and accepts(cover):
                best = cover
            else:
                too_small = budget
        return best

    def parts(self, cover: Cover) -> Iterator[Candidate | Stream]:
        for edge in cover.edges:
            yield self._usage.steps[edge.start] if edge.height is None else self._stream(edge)

    def _cover(self, edges: list[_Edge]) -> Cover:
        peak = max([self._ends_bytes, *map(self._peak, edges)])
        return Cover(tuple(edges), sum(edge.instructions for edge in edges), peak)

    def _padded(self, size: int) -> int:
        return size + -size % self._alignment

    def _scratch(self, step: Candidate) -> int:
        return sum(self._padded(s.count * s.dtype.size) for s in step.lowering.scratch)

    def _whole_layer(self, time: int) -> _Edge:
        bands, reused = self._bands[time], self._usage.overwritable(time)
        tensors = self._live[time] + (self._born[time] if reused is None else 0)
        instructions = layer_instructions(bands, bands.count)
        return _Edge(time, time + 1, None, instructions, tensors + self._scratch(bands.step), 0)

    def _edges(self) -> list[list[_Edge]]:
        """For each layer, the ways for it to end a run."""
        if self._by_stop is None:
            self._pieces = [self._in_pieces(bands) for bands in self._bands]
            self._costs = [
                {h: layer_instructions(b, h) for h in _FUSED_HEIGHTS} for b in self._pieces
            ]
            self._by_stop = [[edge] for edge in self._whole]
            for start in range(len(self._whole)):
                for edge in (*self._trailing(start), *self._fused(start)):
                    self._by_stop[edge.stop - 1].append(edge)
        return self._by_stop

    def _in_pieces(self, bands: Bands) -> Bands:
        step = bands.step.in_pieces
        return bands if step is bands.step else bands_of(step, self._usage.storage)

    def _trailing(self, time: int) -> Iterator[_Edge]:
        bands, whole = self._bands[time], self._live[time] + self._born[time]
        shared = self._most_overlap(Run.of(self._usage, time, [bands]))
        bound = whole - shared + self._scratch(bands.step)
        for height in _TRAILING_HEIGHTS if bound < self._whole[time].bound else ():
            if bands.can_stream and height < bands.count and bands.per_call(height) == height:
                yield _Edge(time, time + 1, height, layer_instructions(bands, height), bound, whole)

    def _fused(self, start: int) -> Iterator[_Edge]:
        usage, sizes = self._usage, self._sizes
        whole, unfused_peak, source, scratch = self._live[start], 0, 0, 0
        costs = dict.fromkeys(_FUSED_HEIGHTS, 0.0)
        # Line buffers that keep rows throughout, for each height.
        kept: dict[int, dict[int, int]] = {height: {} for height in _FUSED_HEIGHTS}
        results: dict[int, int] = {}
        for time in range(start, min(start + _LONGEST_RUN, len(self._pieces))):
            bands = self._pieces[time]
            if not bands.can_stream or (time > start and not usage.is_new(time - 1)):
                return
            whole += self._born[time]
            unfused_peak = max(unfused_peak, self._whole[time].bound)
            scratch = max(scratch, self._scratch(bands.step))
            for height in costs:
                costs[height] += self._costs[time][height]
            for reading in bands.reads:
                owner = reading.owner
                if owner in results and usage.dies[owner] < start + _LONGEST_RUN and reading.halo:
                    for height, lines in kept.items():
                        lines[owner] = max(lines.get(owner, 0), reading.window(height))
                        costs[height] += slide_instructions(reading, height)
            for owner in {
                reading.owner for reading in bands.reads if usage.dies[reading.owner] == time
            }:
                if owner in results:
                    whole -= results.pop(owner)
                else:
                    source = max(source, sizes[owner])
            if usage.is_new(time):
                results[usage.operands[time][OUTPUT]] = self._born[time]
            least = whole - min(source, max(results.values(), default=0)) + scratch
            for height, lines in kept.items() if time > start else ():
                bound = least + sum(size for owner, size in lines.items() if owner not in results)
                if bound < unfused_peak:
                    yield _Edge(start, time + 1, height, costs[height], bound, whole)
            if sum(kept[1].values()) >= unfused_peak:
                return

    def _most_overlap(self, run: Run) -> int:
        return min(0 if end is None else self._sizes[end] for end in (run.source, run.result))

    def _stream(self, edge: _Edge) -> Stream:
        assert edge.height is not None
        layers = self._pieces if edge.stop > edge.start + 1 else self._bands
        return Stream(Run.of(self._usage, edge.start, layers[edge.start : edge.stop]), edge.height)

    def _peak(self, edge: _Edge) -> int:
        if edge.height is None:
            return edge.bound
        if edge not in self._peaks:
            stream = self._stream(edge)
            run, trace = stream.run, stream.trace
            extra = [self._scratch(step) for step in run.steps]
            lines = [trace.lines[tensor] for tensor in run.inner]
            for position, step in enumerate(run.steps):
                if any(scratch.carried for scratch in step.lowering.scratch):
                    lines.append(Line(extra[position], range(len(extra))))
                    extra[position] = 0
            for size, live in lines:
                for position in live:
                    extra[position] += self._padded(size)
            overlap = 0
            if run.source is not None and run.result is not None:
                overlap = self._sizes[run.result] - self._padded(max(trace.lead, 0))
            self._peaks[edge] = (
                edge.whole_bytes - min(overlap, self._most_overlap(run)) + max(extra)
            )
        return self._peaks[edge]
