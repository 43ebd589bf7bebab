"""The trade between cycles and main memory, for one set of banks.

The search finds the cheapest route within a budget. Here that budget is varied to suit the goal,
and the routes are allocated, since only allocation gives their true size.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.plan.build.prefetch import prefetch_constants
from codegen.plan.build.scheduler import Placement, Scheduler
from codegen.plan.memory.arena import allocate
from codegen.plan.memory.lifetimes import lifetimes
from codegen.plan.schedule import Plan, Shortfall
from codegen.plan.search.path import PathSearch, Route
from codegen.target import KEPT_MEMORY, MAIN_MEMORY
from codegen.target.options import Arena, Options

# The default plan may take this many times the cycles of the fastest, by the estimate. That keeps
# the measured cost under 2%.
_AFFORDABLE = 1.015
# Where allocation leaves gaps, the routes for up to this many nearby budgets are allocated too.
_RETRIES = 6
# Gaps of more than this share of the peak are worth the time to search again with that peak.
_TOLERABLE_WASTE = 0.05
# Intervals between the smallest and the fastest plan, in the list that `inspect` shows.
_TRADE_OFFS = 6


class Solution(NamedTuple):
    """A route whose buffers have addresses. `finished` adds its cascades' calls, which is slow."""

    route: Route
    scheduler: Scheduler
    allocated: Plan

    @property
    def size(self) -> int:
        return self.allocated.main_size

    @property
    def cycles(self) -> int:
        return self.route.cost.cycles

    def finished(self) -> Plan:
        return replace(self.scheduler.finished(self.allocated), cycles=self.cycles)


def size_then_speed(solution: Solution) -> tuple[int, int]:
    return solution.size, solution.cycles


class Frontier:
    """The solutions from the fastest to the smallest, each found only when it is asked for."""

    def __init__(
        self, search: PathSearch, shortfalls: Mapping[Candidate, Shortfall], options: Options
    ) -> None:
        self._search, self.shortfalls, self._options = search, shortfalls, options
        self.banks = search.banks
        self._solutions: dict[tuple[object, ...], Solution] = {}

    @cached_property
    def fastest(self) -> Solution:
        return self._allocated(self._unbounded())

    @cached_property
    def _fastest_route(self) -> Route:
        """Allocation is slow, and it can change a route only by finding that a bank overflows."""
        return self.fastest.route if self.banks.names else self._unbounded()

    @cached_property
    def default(self) -> Solution:
        return self.smallest_within(self.affordable)

    @property
    def affordable(self) -> float:
        """The most cycles for the default plan.

        Main memory that is slower than the banks is plentiful, so no cycles are spent to save it.
        """
        return self._fastest_route.cost.cycles * (1 if self.banks.are_faster else _AFFORDABLE)

    @cached_property
    def smallest(self) -> Solution:
        return min(self.default, self.smallest_within(float("inf")), key=size_then_speed)

    def smallest_within(self, cycles: float) -> Solution:
        """The smallest solution that takes at most these cycles, found by bisecting the budget."""
        route, edges = self._fastest_route, self._search.edges
        too_small = edges.ends_bytes - 1
        while too_small + edges.alignment < route.peak:
            budget = (too_small + route.peak) // 2
            if (found := self._search.cheapest(budget)) and found.cost.cycles <= cycles:
                route = found
            else:
                too_small = budget
        best = self._allocated(route)
        # If the allocation has gaps, a route with a higher peak may come out smaller.
        waste = max(best.size - route.peak, 0)
        for attempt in range(1, _RETRIES + 1) if waste else ():
            budget = route.peak + waste * 2**attempt // 2**_RETRIES
            other = self._search.cheapest(budget) if budget <= best.size else None
            if other and other.cost.cycles <= cycles:
                best = min(best, self._allocated(other), key=size_then_speed)
        for other in self._detours(route, best.size - route.peak):
            if other.cost.cycles <= cycles:
                best = min(best, self._allocated(other), key=size_then_speed)
            if best.size <= route.peak:
                break
        if self._fastest_route.peak > best.size:
            return best
        return min(best, self.fastest, key=size_then_speed)

    def _detours(self, route: Route, waste: int) -> Iterator[Route]:
        """Routes with the same peak that each avoid one of its fullest edges, if much is wasted.

        A nearly full edge leaves its tensors few places, and those may not suit the edge before.
        """
        if waste <= _TOLERABLE_WASTE * route.peak:
            return
        fullest = sorted(route.peaks, key=lambda own: -own[0])[:_RETRIES]
        for peak, stretch in fullest:
            if peak + waste > route.peak and (other := self._search.cheapest(route.peak, stretch)):
                yield other

    def within(self, excess: Callable[[Solution], int]) -> Solution:
        """The fastest solution whose `excess` of bytes is not above 0, or else the smallest."""
        if excess(self.fastest) <= 0:
            return self.fastest
        fitting = [d for d in (self.smallest, self.default) if excess(d) <= 0]
        asked = self.smallest.size - excess(self.smallest)
        for _ in range(_RETRIES if fitting else 0):
            if (route := self._search.cheapest(asked)) is None:
                break
            if excess(solution := self._allocated(route)) <= 0:
                fitting.append(solution)
                break
            asked = route.peak - max(excess(solution) // 2, 1)
        return min(fitting or [self.smallest], key=lambda solution: solution.cycles)

    def trade_offs(self) -> list[Solution]:
        """The fastest solutions within budgets that rise by a constant factor."""
        low, high = self.smallest.size, self.fastest.size
        budgets = (round(low * (high / low) ** (i / _TRADE_OFFS)) for i in range(_TRADE_OFFS + 1))
        return list(map(lambda most: self.within(lambda own: own.size - most), budgets))

    def solution_of(self, route: Route, main: str | None = None) -> Solution:
        """Gives the route's buffers addresses, with `main` in place of main memory if given.

        The search counts bytes, so gaps between buffers can make a bank overflow. One tensor is
        then barred from that bank, and the search is run again. This ends, because slices alone
        leave no gaps.
        """
        search, banks = self._search, self._search.banks
        main = main or banks.outside
        is_borrowed = self._options.arena is Arena.CALLER and main == MAIN_MEMORY
        homes = {tensor: banks.names[bank] for tensor, bank in sorted(route.homes)}
        lasting = KEPT_MEMORY if is_borrowed else main
        fast = frozenset((*self._options.target.banks, *banks.names))
        placement = Placement(route.parts, homes, self.shortfalls, main, lasting, fast=fast)
        solution = self._laid_out(route, placement)
        if not (full := self._full(solution.allocated)):
            return solution
        culprit = _tensor_in_the_way(solution.allocated, *full[0])
        search.forbidden.add((culprit, banks.names.index(full[0][0])))
        return self.solution_of(search.cheapest(route.peak) or self._unbounded())

    def relocated(self, solution: Solution, moved: Mapping[str, str]) -> Solution:
        """The same route with the named buffers in the given memories, whether or not they fit."""
        return self._laid_out(solution.route, replace(solution.scheduler.placement, moved=moved))

    def _laid_out(self, route: Route, placement: Placement) -> Solution:
        scheduler, banks = Scheduler(self._search.edges.usage, placement), self.banks
        prefetching = [prefetch_constants(scheduler.outline, banks)] if banks.dma else []
        for schedule in (*prefetching, scheduler.outline):
            if not self._full(plan := allocate(schedule, self._options.target)):
                break
        return Solution(route, scheduler, plan)

    def _full(self, plan: Plan) -> list[tuple[str, int]]:
        sizes = zip(self.banks.names, self.banks.sizes, strict=True)
        return [(name, size) for name, size in sizes if plan.sizes[name] > size]

    def _allocated(self, route: Route) -> Solution:
        key = (route.homes, *map(id, route.parts))
        if key not in self._solutions:
            self._solutions[key] = self.solution_of(route)
        return self._solutions[key]

    def _unbounded(self) -> Route:
        route = self._search.cheapest()
        assert route is not None
        return route


def _tensor_in_the_way(plan: Plan, bank: str, size: int) -> int:
    """The longest-lived of the tensors that are in the bank when it overflows."""
    lives = {b: live for b, live in lifetimes(plan.schedule).items() if b.memory == bank}
    moments = {t for b, live in lives.items() if plan.offsets[b] + b.size > size for t in live}
    residents = (buffer for buffer in plan.schedule.residents if buffer.memory == bank)
    culprit = max(residents, key=lambda b: (not moments.isdisjoint(lives[b]), len(lives[b])))
    return plan.schedule.residents[culprit]
