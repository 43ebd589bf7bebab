"""The ways to run a stretch of layers, and the main memory that each needs.

Tensors are whole between stretches, so each stretch has a peak and a cost of its own. Simulating a
chain's calls is slow, so that is done only when the search asks for the chain's true peak.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT
from codegen.plan.search.estimate import slide_cycles
from codegen.plan.search.forms import LayerForms, PricedForm
from codegen.plan.slices.cascade import Cascade, Chain
from codegen.plan.slices.usage import Usage

_LONGEST_CHAIN = 24
_FUSED_HEIGHTS = (1, 2, 3, 6)
# For a layer on its own, whose output trails its input.
_TRAILING_HEIGHTS = (1, 2, 3, 4, 6, 9, 15, 24, 48, 96, 192)


class Edge(NamedTuple):
    """The layers from `start` up to `stop`, run together. The search gives each one its form."""

    start: int
    stop: int
    # The most bands in one call, or None for one layer that runs whole.
    height: int | None
    # Bytes of the tensors that are whole while it runs, before any overlap.
    whole_bytes: int
    # Lower bounds on the bytes of its tensors and line buffers, and on its scratch.
    least_bytes: int = 0
    least_scratch: int = 0
    # The net cycles of its layers in their fastest forms.
    least_cycles: float = 0
    # The cycles for moving rows within its line buffers.
    slide_cycles: float = 0


class Edges:
    def __init__(
        self, usage: Usage, forms: Sequence[LayerForms], alignment: int, all_chains: bool
    ) -> None:
        """Without `all_chains`, a chain is an edge only if it could lower a peak."""
        self.usage, self.alignment, self._all_chains = usage, alignment, all_chains
        self._forms, self._pieces = forms, [layer.in_pieces for layer in forms]
        self._sizes = {owner: self._padded(t.nbytes) for owner, t in usage.tensors.items()}
        self._sizes.update((t.id, 0) for v in usage.graph.variables for t in v.tensors[1:])
        self.chain, self._scratch = cache(self._chain), cache(self._scratch_bytes)

        born, freed = ([0] * (len(usage.steps) + 2) for _ in range(2))
        for owner, size in self._sizes.items():
            born[usage.born[owner]] += size
            freed[usage.dies[owner]] += size
        state = sum(self._padded(v.nbytes) for s in usage.steps for v in s.lowering.state.values())
        born[-1] += state
        freed[-2] += state
        self._born = born
        # No plan needs less.
        self.ends_bytes = max(born[-1], freed[-2])
        # Bytes that are live as each layer starts.
        changes = (born[time] - freed[time] for time in range(-1, len(usage.steps)))
        self._live = list(accumulate(changes))
        self.whole = [self._whole_layer(time) for time in range(len(usage.steps))]
        # A cascade can gain nothing unless it needs less than this, at one of its layers.
        self._fastest_peaks = [
            self.layer_peak(edge, layer.priced(None)[0].step, (), ())
            for edge, layer in zip(self.whole, forms, strict=True)
        ]

    @cached_property
    def cascades(self) -> list[list[Edge]]:
        """For each layer, the cascades that start at it."""
        return [[*self._trailing(start), *self._fused(start)] for start in range(len(self.whole))]

    def forms(self, start: int, stop: int) -> Sequence[LayerForms]:
        return (self._pieces if stop > start + 1 else self._forms)[start:stop]

    def layer_peak(
        self,
        edge: Edge,
        step: Candidate,
        homes: Collection[int],
        staged: Collection[str],
        is_cut: bool = False,
    ) -> int:
        """Main memory for a layer, if the tensors `homes` and the scratch `staged` are in banks."""
        usage = self.usage
        pair = usage.overwritable(edge.start, step, is_cut), usage.operands[edge.start][OUTPUT]
        in_place = pair[0] is not None and not any(tensor in homes for tensor in pair)
        shared = self._born[edge.start] if in_place else 0
        scratch = self._scratch(step, tuple(staged))
        return edge.whole_bytes - self._resident(homes) - shared + scratch

    def cascade_peak(self, edge: Edge, cascade: Cascade, homes: Collection[int]) -> int:
        """Main memory for a cascade, if the tensors `homes` are in banks."""
        held = self.held_bytes(edge, homes, cascade.banks)
        for position, step in enumerate(cascade.chain.steps):
            if not _carries(step):
                held[position] += self._scratch(step, _staged(step, position, cascade.banks))
        return max(held)

    def held_bytes(
        self, edge: Edge, homes: Collection[int], staged: Collection[object]
    ) -> list[int]:
        """Main memory in use as each layer of a cascade runs, apart from its temporary scratch.

        That is the same for every choice of forms. `staged` has the keys of `Cascade.banks`.
        """
        assert edge.height is not None
        chain = self.chain(edge.start, edge.stop)
        trace, overlap = Cascade(chain, edge.height).trace, 0
        if chain.result is not None and chain.result not in homes and chain.source not in homes:
            overlap = self._sizes[chain.result] - self._padded(max(trace.lead, 0))
        always = edge.whole_bytes - self._resident(homes) - min(overlap, self._most_overlap(chain))
        for position, step in enumerate(chain.steps):
            if _carries(step):
                always += self._scratch(step, _staged(step, position, staged))
        held = [always] * len(chain.layers)
        for size, live in (trace.lines[tensor] for tensor in chain.inner if tensor not in staged):
            padded = self._padded(size)
            for position in live:
                held[position] += padded
        return held

    def fitting_forms(self, edge: Edge, held: Sequence[int], budget: int) -> tuple[PricedForm, ...]:
        """For each layer of a cascade, its fastest form that fits the budget, or its leanest."""
        chosen = []
        for layer, used in zip(self.forms(edge.start, edge.stop), held, strict=True):
            for form in layer.within(edge.height, budget - used):
                if used + self._scratch(form.step) <= budget:
                    break
            chosen.append(form)
        return tuple(chosen)

    def _chain(self, start: int, stop: int) -> Chain:
        """With each layer in its leanest form."""
        return Chain.of(self.usage, start, [layer.bands for layer in self.forms(start, stop)])

    def _padded(self, size: int) -> int:
        return size + -size % self.alignment

    def _resident(self, homes: Collection[int]) -> int:
        """The bytes that leave main memory. An input or output keeps its place there too."""
        return sum(self._sizes[tensor] for tensor in homes if tensor not in self.usage.ends)

    def _scratch_bytes(self, step: Candidate, staged: tuple[str, ...] = ()) -> int:
        own = (scratch for scratch in step.lowering.scratch if scratch.name not in staged)
        return sum(self._padded(scratch.count * scratch.dtype.size) for scratch in own)

    def _whole_layer(self, time: int) -> Edge:
        live, born = self._live[time], self._born[time]
        cycles = self._forms[time].priced(None)[0].net_cycles
        return Edge(time, time + 1, None, live + born, live, least_cycles=cycles)

    def _trailing(self, time: int) -> Iterator[Edge]:
        """One layer in slices, so that its output can overwrite the input that it has used."""
        layer, whole = self._forms[time], self.whole[time].whole_bytes
        least = whole - self._most_overlap(self.chain(time, time + 1))
        bands, scratch = layer.bands, self._scratch(layer.leanest)
        for height in _TRAILING_HEIGHTS if least + scratch < self._fastest_peaks[time] else ():
            if bands.can_cascade and height < bands.count and bands.per_call(height) == height:
                cycles = layer.priced(height)[0].net_cycles
                yield Edge(time, time + 1, height, whole, least, scratch, cycles)

    def _fused(self, start: int) -> Iterator[Edge]:
        """Chains of two layers or more. Each bound builds on that of the chain one shorter."""
        usage, sizes = self.usage, self._sizes
        whole, unfused_peak, source, scratch = self._live[start], 0, 0, 0
        cycles, slides = dict.fromkeys(_FUSED_HEIGHTS, 0.0), dict.fromkeys(_FUSED_HEIGHTS, 0.0)
        # For each height, the bytes of the line buffers that keep rows from call to call.
        kept: dict[int, dict[int, int]] = {height: {} for height in _FUSED_HEIGHTS}
        # The bytes of each tensor that the chain has made and that a later layer still needs.
        results: dict[int, int] = {}
        is_wanted = self._all_chains or start == usage.row_reader
        for time in range(start, min(start + _LONGEST_CHAIN, len(self._pieces))):
            layer = self._pieces[time]
            bands = layer.bands
            if not bands.can_cascade or (time > start and not usage.is_new(time - 1)):
                return
            whole += self._born[time]
            unfused_peak = max(unfused_peak, self._fastest_peaks[time])
            scratch = max(scratch, self._scratch(layer.leanest))
            for height in cycles:
                cycles[height] += layer.priced(height)[0].net_cycles
            for reading in bands.reads:
                owner = reading.owner
                if owner in results and usage.dies[owner] < start + _LONGEST_CHAIN and reading.halo:
                    for height, lines in kept.items():
                        lines[owner] = max(lines.get(owner, 0), reading.window(height))
                        slides[height] += slide_cycles(reading, height)
            for owner in {
                reading.owner for reading in bands.reads if usage.dies[reading.owner] == time
            }:
                if owner in results:
                    whole -= results.pop(owner)
                else:
                    source = max(source, sizes[owner])
            if usage.is_new(time):
                results[usage.operands[time][OUTPUT]] = self._born[time]
            overlapped = whole - min(source, max(results.values(), default=0))
            for height, lines in kept.items() if time > start else ():
                least = overlapped + sum(n for owner, n in lines.items() if owner not in results)
                if least + scratch < unfused_peak or is_wanted:
                    costs = cycles[height], slides[height]
                    yield Edge(start, time + 1, height, whole, least, scratch, *costs)
            if sum(kept[1].values()) >= unfused_peak and not is_wanted:
                return

    def _most_overlap(self, chain: Chain) -> int:
        return min(0 if end is None else self._sizes[end] for end in (chain.source, chain.result))


def _carries(step: Candidate) -> bool:
    """Whether its scratch must last from call to call, and so throughout a cascade."""
    return any(scratch.carried for scratch in step.lowering.scratch)


def _staged(step: Candidate, position: int, staged: Collection[object]) -> tuple[str, ...]:
    return tuple(s.name for s in step.lowering.scratch if (position, s.name) in staged)
