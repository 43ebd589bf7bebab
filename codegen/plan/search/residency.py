"""Chooses which tensors stay in fast memory from one layer to the next, and which layers to fuse.

A beam search walks the layers. Its state is the live tensors that lie in a bank, and the room
that they leave decides what each layer costs. A chain of layers has few states, so there the
search is exhaustive.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from codegen.ir import Graph
from codegen.kernels.protocol import Candidate, Choice
from codegen.plan.build.scheduler import Layer, Placement
from codegen.plan.schedule import Shortfall
from codegen.plan.search.bank_runs import BankRuns
from codegen.plan.search.staging import Banks, Cost, Resident, StagingSearch, staging_key
from codegen.plan.slices.stream import Stream
from codegen.plan.slices.usage import Usage

_BEAM = 48
# States from which fused runs are tried too, besides the one with empty banks.
_FUSING_BEAM = 2
# Tensors that one layer or run may bring into the banks.
_ARRIVALS = 3

# Tensor ids, each with the index of its bank.
_State = frozenset[tuple[int, int]]
_Forbidden = Collection[tuple[int, str]]


class _Path(NamedTuple):
    cost: Cost
    part: Layer | Stream
    moved_in: _State
    before: "_Path | None"


def unstaged_kernel(choice: Choice) -> Candidate:
    return next(candidate for candidate in choice.candidates if not candidate.lowering.fast)


class ResidencySearch:
    def __init__(
        self, graph: Graph, choices: Sequence[Choice], banks: Banks, keep_io: bool
    ) -> None:
        self._banks = banks
        self._layers: list[StagingSearch] = []
        self._shortfalls: dict[Candidate, Shortfall] = {}
        searches: dict[Hashable, StagingSearch] = {}

        def search_for(step: Candidate) -> StagingSearch:
            return searches.setdefault(staging_key(step), StagingSearch(step, banks))

        steps = []
        for choice in choices:
            step, search = choice.candidates[0], search_for(choice.candidates[0])
            # Judged with the banks empty, so that no neighbour can force a layer out of them.
            if search.best(banks.sizes, ()) is None:
                step = unstaged_kernel(choice)
                self._shortfalls[step] = Shortfall(*search.least_growth)
                search = search_for(step)
            steps.append(step)
            self._layers.append(search)
        self.usage = Usage(graph, steps, keep_io)

    def place(self, forbidden: _Forbidden, fuse: bool) -> Placement:
        """`forbidden` pairs tensors with banks that they may not stay in."""
        placement = self._search(forbidden, ())
        spilled = self.usage.tensors.keys() - self.usage.ends - placement.homes.keys()
        return self._search(forbidden, spilled) if fuse and spilled else placement

    @cached_property
    def _runs(self) -> BankRuns:
        barred = {time for time, step in enumerate(self.usage.steps) if step in self._shortfalls}
        return BankRuns(self.usage, self._banks, barred)

    def _search(self, forbidden: _Forbidden, spilled: Collection[int]) -> Placement:
        """Fusion is tried only where it could save the traffic of a `spilled` tensor."""
        reached: list[dict[_State, _Path]] = [{} for _ in range(len(self._layers) + 1)]
        for time in range(len(self._layers)):
            paths = reached[time]
            ranked = sorted(paths, key=lambda state: paths[state].cost)
            stops = list(self._runs.stops(time, spilled)) if spilled else []
            # With the banks empty, there is always a way on.
            for rank, state in enumerate(dict.fromkeys((frozenset(), *ranked[:_BEAM]))):
                for stop in (time + 1, *(stops if rank <= _FUSING_BEAM else ())):
                    found = reached[stop]
                    for after, path in self._moves(time, stop, state, paths.get(state), forbidden):
                        if after not in found or path.cost < found[after].cost:
                            found[after] = path
            paths.clear()

        parts, homes = [], {}
        last = reached[-1].get(frozenset())
        while last is not None:
            parts.append(last.part)
            homes.update({tensor: self._banks.names[i] for tensor, i in sorted(last.moved_in)})
            last = last.before
        return Placement(parts[::-1], homes, self._shortfalls)

    def _moves(
        self, start: int, stop: int, state: _State, before: _Path | None, forbidden: _Forbidden
    ) -> Iterator[tuple[_State, _Path]]:
        usage, is_run = self.usage, stop > start + 1
        used = (tensor for operands in usage.operands[start:stop] for tensor in operands.values())
        # A tensor that no later layer reads gains nothing from staying.
        arriving = [
            tensor
            for tensor in dict.fromkeys(used)
            if usage.first_use[tensor] >= start
            and usage.last_use[tensor] >= stop
            and not (is_run and tensor in usage.ends)
        ]
        banks = list(enumerate(self._banks.names))
        places = [
            [None, *((tensor, i) for i, name in banks if (tensor, name) not in forbidden)]
            for tensor in arriving[-_ARRIVALS:]
        ]
        for chosen in product(*places):
            moved_in = frozenset(filter(None, chosen))
            homes = dict(state | moved_in)
            option = self._option(start, stop, homes)
            if option is None:
                continue
            # The model's ends are in slow memory, so a resident one is copied once.
            copied = sum(usage.tensors[t].nbytes for t, _ in moved_in if t in usage.ends)
            cost = option[0].plus(Cost(copied)).plus(before.cost if before else Cost())
            after = frozenset(home for home in homes.items() if usage.last_use[home[0]] >= stop)
            yield after, _Path(cost, option[1], moved_in, before)

    def _option(
        self, start: int, stop: int, homes: Mapping[int, int]
    ) -> tuple[Cost, Layer | Stream] | None:
        free = list(self._banks.sizes)
        for tensor, bank in homes.items():
            free[bank] -= self._banks.padded(self.usage.tensors[tensor].nbytes)
        if min(free) < 0:
            return None
        if stop > start + 1:
            return self._runs.best(start, stop, free, homes)
        layer, operands = self._layers[start], self.usage.operands[start]
        resident: Resident = tuple((name, homes[t]) for name, t in operands.items() if t in homes)
        step = self.usage.steps[start]
        unstaged = step in self._shortfalls
        option = layer.unstaged(resident) if unstaged else layer.best(tuple(free), resident)
        return option and (option.cost, Layer(step, option.staging))
