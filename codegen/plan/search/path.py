"""The one search: the cheapest way through the layers, within a budget of main memory.

It is a shortest path over `Edges`, and it chooses each layer's slices, its form and its memories
together. Its state is the live tensors that lie in a bank, and the bytes that they leave free
decide what each edge costs. With no banks there is one state. A chain of layers has few, so there
too the search is exhaustive.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import cache, cached_property
from heapq import heapify, heappop, heappush
from itertools import product
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.kernels.code_size import CALL_BYTES
from codegen.kernels.cost import Cost
from codegen.kernels.protocol import OUTPUT
from codegen.plan.build.scheduler import Layer
from codegen.plan.search.edges import Edge, Edges
from codegen.plan.search.estimate import MAIN_WEIGHT, Banks, copy_cycles
from codegen.plan.search.forms import PricedForm
from codegen.plan.search.lines import ChainStaging
from codegen.plan.search.staging import Free, StagingSearch, staging_key
from codegen.plan.slices.cascade import Cascade

# The search goes on from at most this many states after each layer.
_BEAM = 48
# Cascades are tried from this many of the best states, besides the one with empty banks.
_CASCADE_BEAM = 2
# The most tensors that one layer, and one cascade, may bring into the banks to stay.
_LAYER_ARRIVALS, _CASCADE_ARRIVALS = 3, 2
# A layer in a cascade is called before, in and after the loop, and each time its rows are moved.
_CASCADED_CODE_BYTES = 6 * CALL_BYTES
# What a byte of flash weighs in cycles, when flash is the goal.
_FLASH_FIRST = 2**40
_UNBOUNDED = 2**50

# Tensor ids, each with the index of its bank.
_State = frozenset[tuple[int, int]]


# An edge's first layer, the one after its last, and its height.
Stretch = tuple[int, int, int | None]


class Route(NamedTuple):
    """A path through the edges: how each layer runs, and in which bank each tensor stays."""

    parts: tuple[Layer | Cascade, ...] = ()
    homes: _State = frozenset()
    cost: Cost = Cost()
    # Bytes of main memory, if its buffers can be allocated with no gaps.
    peak: int = 0
    # Each part's own peak, and its edge.
    peaks: tuple[tuple[int, Stretch], ...] = ()


class _Transition(NamedTuple):
    """An edge, taken from one state to another."""

    edge: Edge
    # The tensors that lie in banks while it runs, and those that are still there afterwards.
    homes: _State
    after: _State
    # What it costs in any forms: code for its calls, and copies of the model's inputs and outputs.
    fixed: Cost
    # A lower bound on the cycles that memories add to its forms' net cycles.
    least_waits: int


class PathSearch:
    def __init__(self, edges: Edges, banks: Banks, flash_first: bool) -> None:
        self.edges, self.banks, self._flash_weight = edges, banks, flash_first * _FLASH_FIRST
        self._usage = edges.usage
        # Tensors and the banks that they may not stay in.
        self.forbidden: set[tuple[int, int]] = set()
        self._stagings: dict[Hashable, StagingSearch] = {}
        self._staging, self._chain_staging = cache(self._staging_of), cache(self._staging_of_chain)
        self._fastest_staging = cache(self._staging_of_fastest)
        self._transitions = cache(lambda *at: list(self._all_transitions(*at)))
        self._layer, self._cascade = cache(self._as_layer), cache(self._as_cascade)
        self._held = cache(self._held_bytes)

    def cheapest(self, budget: int = _UNBOUNDED, barred: Stretch | None = None) -> Route | None:
        """The cheapest route within this many bytes of main memory, if there is one.

        An input that comes by rows is held whole only if there is no other way. The route does
        not take the edge `barred`.
        """
        if budget < self.edges.ends_bytes:
            return None
        reader = self._usage.row_reader
        if reader is not None and (
            found := self._search(budget, {*self._cascading, reader}, barred, True)
        ):
            return found
        return self._search(budget, self._cascading, barred)

    @cached_property
    def _cascading(self) -> set[int]:
        """A cascade starts only at a layer that would otherwise have an operand in main memory."""
        layered, usage = self._search(_UNBOUNDED, ()), self._usage
        assert layered is not None
        settled = {tensor for tensor, _ in layered.homes}
        settled |= usage.ends if layered.peak <= self.edges.ends_bytes else set()
        return {t for t, own in enumerate(usage.operands) if not settled.issuperset(own.values())}

    def _search(
        self,
        budget: int,
        cascading: Collection[int],
        barred: Stretch | None = None,
        by_rows: bool = False,
    ) -> Route | None:
        in_banks, count = sum(self.banks.sizes), len(self.edges.whole)
        pending: dict[int, list[tuple[Route, _Transition]]] = defaultdict(list)
        routes: dict[_State, Route] = {frozenset(): Route(peak=self.edges.ends_bytes)}
        for time in range(count):
            ranked = sorted(routes, key=lambda state: self._rank(routes[state].cost))
            # With the banks empty, there is always a way on.
            states = dict.fromkeys((*[frozenset()] * (frozenset() in routes), *ranked[:_BEAM]))
            for rank, state in enumerate(states):
                before = routes[state]
                for transition in self._transitions(
                    time, state, rank <= _CASCADE_BEAM and time in cascading
                ):
                    if transition.edge[:3] == barred or (
                        by_rows and self._holds_input(transition.edge)
                    ):
                        continue
                    least = transition.edge.least_bytes + transition.edge.least_scratch
                    if least - in_banks <= budget and self.forbidden.isdisjoint(transition.homes):
                        pending[transition.edge.stop].append((before, transition))
            routes = self._settled(pending.pop(time + 1, []), budget)
        return routes.get(frozenset())

    def _holds_input(self, edge: Edge) -> bool:
        """Whether the edge reads the input's rows, and yet leaves the whole input in memory."""
        reader = self._usage.row_reader
        if reader is None or not edge.start <= reader < edge.stop:
            return False
        return edge.stop <= max(self._usage.dies[self._usage.operands[reader][OUTPUT]], reader + 1)

    def _rank(self, cost: Cost) -> tuple[int, int, int]:
        return cost.cycles + cost.flash * self._flash_weight, cost.flash, cost.ram

    def _settled(self, tries: list[tuple[Route, _Transition]], budget: int) -> dict[_State, Route]:
        """The best route for each state.

        Working a transition out is slow. So the one with the lowest bound on its cost has that
        bound tightened, and is worked out only if its last bound still says that it may win.
        """
        routes: dict[_State, Route] = {}
        bounds = [self._bounds(before, transition, budget) for before, transition in tries]
        queue = [(next(own), index) for index, own in enumerate(bounds)]
        heapify(queue)
        while queue:
            bound, index = heappop(queue)
            before, transition = tries[index]
            if (best := routes.get(transition.after)) and self._rank(best.cost)[0] < bound:
                continue
            if (tighter := next(bounds[index], None)) is not None:
                heappush(queue, (tighter, index))
            elif own := self._cheapest_forms(transition, budget):
                cost = before.cost.plus(own.cost)
                if not best or self._rank(cost) < self._rank(best.cost):
                    parts, peak = before.parts + own.parts, max(before.peak, own.peak)
                    homes, peaks = before.homes | own.homes, before.peaks + own.peaks
                    routes[transition.after] = Route(parts, homes, cost, peak, peaks)
        return routes

    def _bounds(self, before: Route, transition: _Transition, budget: int) -> Iterator[int]:
        """Lower bounds on the rank afterwards, each tighter and slower to find than the last."""
        edge = transition.edge
        base = self._rank(before.cost)[0] + self._rank(transition.fixed)[0] + transition.least_waits
        yield base + round(edge.least_cycles + edge.slide_cycles)
        if edge.height is None or self.banks.names:
            return
        layers, free = self.edges.forms(edge.start, edge.stop), budget - edge.least_bytes
        cycles = sum(layer.least_cycles(edge.height, free) for layer in layers)
        yield base + round(cycles + edge.slide_cycles)
        pairs = zip(layers, self._held(transition), strict=True)
        cycles = sum(layer.least_cycles(edge.height, budget - held) for layer, held in pairs)
        yield base + round(cycles + edge.slide_cycles)

    def _cheapest_forms(self, transition: _Transition, budget: int) -> Route | None:
        """The edge in the forms that cost least within the budget, if it fits in any."""
        ways = self._layer_ways if transition.edge.height is None else self._cascade_ways
        fitting = (way for way in ways(transition, budget) if way and way.peak <= budget)
        return min(fitting, key=lambda way: self._rank(way.cost), default=None)

    def _layer_ways(self, transition: _Transition, budget: int) -> Iterator[Route | None]:
        """Ever smaller forms, until one fits with none of its scratch in slow memory."""
        edge = transition.edge
        (layer,) = self.edges.forms(edge.start, edge.stop)
        for form in layer.within(None, budget + sum(self.banks.sizes) - edge.least_bytes):
            yield (way := self._layer(transition, form))
            if self._is_unhindered(way, budget):
                return

    def _is_unhindered(self, way: Route | None, budget: int) -> bool:
        """Whether it fits with no scratch in slow memory, so that smaller forms cannot gain."""
        if way is None or way.peak > budget:
            return False
        if not self.banks.are_faster:
            return True
        (part,) = way.parts
        if isinstance(part, Layer):
            return all(s.name in part.staging.banks for s in part.step.lowering.scratch)
        steps = enumerate(part.chain.steps)
        return all((i, s.name) in part.banks for i, step in steps for s in step.lowering.scratch)

    def _cascade_ways(self, transition: _Transition, budget: int) -> Iterator[Route | None]:
        """The forms that fit main memory. With banks, a few other sets of forms are tried too."""
        edge = transition.edge
        if not self.banks.names:
            if max(held := self._held(transition)) <= budget:
                yield self._cascade(transition, self.edges.fitting_forms(edge, held, budget))
            return
        layers = self.edges.forms(edge.start, edge.stop)
        fastest, lean = (tuple(own.priced(edge.height)[i] for own in layers) for i in (0, -1))
        yield (way := self._cascade(transition, fastest))
        if fastest == lean or self._is_unhindered(way, budget):
            return
        if way and way.peak > budget:
            (cascade,) = way.parts
            assert isinstance(cascade, Cascade)
            held = self.edges.held_bytes(edge, dict(transition.homes), cascade.banks)
            yield (way := self._cascade(transition, self.edges.fitting_forms(edge, held, budget)))
        # In a bank, each layer's scratch has bytes of its own, so they share what is free.
        share = sum(self._free(dict(transition.homes))) // len(layers)
        yield self._cascade(transition, self.edges.fitting_forms(edge, [0] * len(layers), share))
        if way is None or way.peak > budget:
            yield self._cascade(transition, lean)

    def _all_transitions(self, start: int, state: _State, cascades: bool) -> Iterator[_Transition]:
        usage, banks = self._usage, self.banks
        stretches: dict[tuple[int, bool], list[Edge]] = defaultdict(list)
        for edge in (self.edges.whole[start], *(self.edges.cascades[start] if cascades else ())):
            stretches[edge.stop, edge.height is not None].append(edge)
        for (stop, is_cascade), edges in stretches.items():
            flash = _CASCADED_CODE_BYTES * (stop - start) if is_cascade else 0
            for homes in self._placements(start, stop, state, is_cascade):
                free, after = self._free(dict(homes)), self._lasting(homes, stop)
                if min(free, default=0) < 0:
                    continue
                waits = self._least_waits(start, stop, free, homes) if is_cascade else 0
                if waits is None:
                    continue
                # The model's inputs and outputs lie outside the banks, so each is copied once.
                ends = (usage.tensors[t].nbytes for t, _ in homes - state if t in usage.ends)
                copies = round(sum(copy_cycles(size, banks.ram_price) for size in ends))
                for edge in edges:
                    yield _Transition(edge, homes, after, Cost(copies, 0, flash), waits)

    def _least_waits(self, start: int, stop: int, free: Free, homes: _State) -> int | None:
        """A lower bound on what memories add to a cascade, or None if it cannot fit the banks."""
        if self.banks.names:
            staging, saved = self._fastest_staging(start, stop)
            cycles = staging.least_cycles(free, dict(homes))
            return None if cycles is None else cycles + saved
        # With one memory the layers do not compete, so a chain's waits are the sum of its layers'.
        return int(sum(self._unstaged_waits[start:stop]))

    @cached_property
    def _unstaged_waits(self) -> list[float]:
        """The cycles that memories add to each layer in its leanest form, if nothing is staged."""
        chains = (self.edges.chain(time, time + 1) for time in range(len(self.edges.whole)))
        return [ChainStaging(chain, self._usage, self.banks).unstaged_cycles for chain in chains]

    def _lasting(self, homes: _State, stop: int) -> _State:
        return frozenset(home for home in homes if self._usage.last_use[home[0]] >= stop)

    def _placements(
        self, start: int, stop: int, state: _State, is_cascade: bool
    ) -> Iterator[_State]:
        """Each way to add to `state` the tensors that these layers are the first to use."""
        usage, banks = self._usage, [i for i, size in enumerate(self.banks.sizes) if size]
        # Only a layer on its own copies the model's input or output to or from a bank.
        written = {operands[OUTPUT] for operands in usage.operands[start:stop]} & usage.ends
        if is_cascade and any(tensor in written for tensor, _ in state):
            return
        used = (tensor for operands in usage.operands[start:stop] for tensor in operands.values())
        # A tensor that no later layer reads gains nothing from staying.
        arriving = [
            tensor
            for tensor in dict.fromkeys(used if banks else ())
            if usage.first_use[tensor] >= start
            and usage.last_use[tensor] >= stop
            and not (tensor in usage.ends and (is_cascade or self.banks.ram_price <= 0))
        ]
        most = _CASCADE_ARRIVALS if is_cascade else _LAYER_ARRIVALS
        places = [[None, *((tensor, bank) for bank in banks)] for tensor in arriving[-most:]]
        yield from (state | frozenset(filter(None, chosen)) for chosen in product(*places))

    def _free(self, homes: Mapping[int, int]) -> tuple[int, ...]:
        free = list(self.banks.sizes)
        for tensor, bank in homes.items():
            free[bank] -= self.banks.padded(self._usage.tensors[tensor].nbytes)
        return tuple(free)

    def _staging_of(self, step: Candidate) -> StagingSearch:
        if (key := staging_key(step)) not in self._stagings:
            self._stagings[key] = StagingSearch(step, self.banks)
        return self._stagings[key]

    def _staging_of_chain(
        self, start: int, stop: int, steps: tuple[Candidate, ...]
    ) -> ChainStaging:
        return ChainStaging(
            self.edges.chain(start, stop).with_steps(steps), self._usage, self.banks
        )

    def _staging_of_fastest(self, start: int, stop: int) -> tuple[ChainStaging, int]:
        """For a chain in its fastest forms, with the waits that their net cycles have taken off."""
        forms = [layer.priced(None)[0] for layer in self.edges.forms(start, stop)]
        saved = sum(form.cycles - form.net_cycles for form in forms)
        return self._chain_staging(start, stop, tuple(form.step for form in forms)), int(saved)

    def _held_bytes(self, transition: _Transition) -> list[int]:
        return self.edges.held_bytes(transition.edge, (), ())

    def _as_layer(self, transition: _Transition, form: PricedForm) -> Route | None:
        homes, step = dict(transition.homes), form.step
        owners = ((name, self._usage.storage.owner(t).id) for name, t in step.tensors.items())
        resident = tuple((name, homes[owner]) for name, owner in owners if owner in homes)
        if not (option := self._staging(step).best(self._free(homes), resident)):
            return None
        staging = option.staging
        peak = self.edges.layer_peak(transition.edge, step, homes, staging.banks, staging.is_cut)
        return self._taken(transition, Layer(step, staging), form.cycles, option.cost, peak)

    def _as_cascade(self, transition: _Transition, forms: tuple[PricedForm, ...]) -> Route | None:
        edge, homes = transition.edge, dict(transition.homes)
        assert edge.height is not None
        steps = tuple(form.step for form in forms)
        chain = self.edges.chain(edge.start, edge.stop).with_steps(steps)
        staging = self._chain_staging(edge.start, edge.stop, steps)
        if not (found := staging.best(Cascade(chain, edge.height), self._free(homes), homes)):
            return None
        (added, cascade), cycles = found, sum(form.cycles for form in forms) + edge.slide_cycles
        return self._taken(
            transition, cascade, cycles, added, self.edges.cascade_peak(edge, cascade, homes)
        )

    def _taken(
        self, transition: _Transition, part: Layer | Cascade, cycles: float, added: Cost, peak: int
    ) -> Route:
        """`cycles` are the kernels' own, and `added` is what slices and memories add to them."""
        in_banks = sum(self.banks.sizes) - sum(self._free(dict(transition.homes)))
        own = Cost(round(cycles), MAIN_WEIGHT * peak + in_banks)
        cost = transition.fixed.plus(added).plus(own)
        return Route((part,), transition.homes, cost, peak, ((peak, transition.edge[:3]),))
