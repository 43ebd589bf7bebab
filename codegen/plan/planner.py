"""Picks, from what the search can find, the plan that the user's goal and budgets ask for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from codegen.ir import Graph
from codegen.kernels.choice import Candidate, Choice
from codegen.plan.build.scheduler import Layer
from codegen.plan.schedule import Plan, Shortfall
from codegen.plan.search.allowance import within_allowances
from codegen.plan.search.edges import Edges
from codegen.plan.search.estimate import Banks
from codegen.plan.search.forms import LayerForms, Offer, leanest
from codegen.plan.search.frontier import Frontier, Solution, size_then_speed
from codegen.plan.search.path import PathSearch, Route
from codegen.plan.search.spill import Spill
from codegen.plan.search.staging import Staging, StagingSearch
from codegen.plan.shrinking import for_less_ram
from codegen.plan.slices.tiling import Tiling, operand_types
from codegen.plan.slices.usage import Usage
from codegen.support import limits
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target import MAIN_MEMORY
from codegen.target.options import Goal, Options

# Each try for a smaller plan may use this share of the bank bytes that the last try used.
_SHRINK = 0.6
# A form that spends RAM on speed may keep 32-bit words there.
_SPARE_ALIGNMENT = 4


class Planner:
    def __init__(self, graph: Graph, choices: Sequence[Choice], options: Options) -> None:
        self._graph, self._choices, self._options = graph, choices, options
        self._target = target = options.target
        self._main_size = limits.MEMORY_BYTES if target.ram.size is None else target.ram.size
        self._budget = limits.MEMORY_BYTES if options.ram is None else options.ram
        self._offers = cache(self._offers_in)
        self._frontier_for, self._edges = cache(self._new_frontier), cache(self._edges_of)
        self._best_offers = tuple(choice.rivals(choice.candidates[0]) for choice in choices)
        self._banks = Banks.of(target, _widest_scalar(graph, self._best_offers))
        self._no_banks = self._banks._replace(names=(), sizes=())

    def plan(self) -> Plan:
        goal = self._options.goal
        if goal is Goal.SPEED and self._options.ram is None and self._excess(self.default) <= 0:
            return self.default.finished()
        if (
            goal is not Goal.RAM
            and self._excess(fastest := self._frontier(self._banks).fastest) <= 0
        ):
            return fastest.finished()
        tried = list(self._tries())
        if self._target.slow and all(self._excess(solution) > 0 for solution in tried):
            tried += self._spilled()
        if not (fitting := [solution for solution in tried if self._excess(solution) <= 0]):
            raise UnsupportedModel([self._obstacle([solution.allocated for solution in tried])])
        if goal is Goal.RAM:
            least = min(solution.allocated.total_size for solution in fitting)
            fitting = [solution for solution in fitting if solution.allocated.total_size == least]
        return min(fitting, key=lambda solution: (solution.cycles, solution.size)).finished()

    def sliced(self, tilings: Mapping[str, Tiling]) -> Plan:
        """A plan that runs layer by layer in main memory, sliced as given for each label."""
        steps = map(_unstaged, self._choices)
        layers = tuple(Layer(s, Staging(tilings.get(s.op.label, Tiling()))) for s in steps)
        return self._bankless.solution_of(Route(layers)).allocated

    def trade_offs(self) -> list[tuple[int, int]]:
        """Bytes of RAM and estimated cycles of the plans on offer, if there are no banks."""
        if self._target.banks:
            return []
        solutions = [self.default, *self._bankless.trade_offs()]
        points: list[tuple[int, int]] = []
        for size, cycles in sorted(map(size_then_speed, solutions)):
            if not points or cycles < points[-1][1]:
                points.append((size, cycles))
        return points

    @cached_property
    def default(self) -> Solution:
        """The solution for `--optimize speed` with no budget.

        Banks that are no faster than main memory are used only if that makes neither the cycles nor
        the size of main memory worse.
        """
        frontier = self._frontier(self._banks, is_default=True)
        if not self._banks.names or self._banks.are_faster or self._needs_banks:
            return frontier.default
        plain = self._frontier(self._no_banks, is_default=True).default
        best = frontier.smallest_within(min(plain.cycles, frontier.affordable))
        if best.size > plain.size:
            best = frontier.within(lambda solution: solution.size - plain.size)
        return best if best.cycles <= plain.cycles and best.size <= plain.size else plain

    @property
    def _bankless(self) -> Frontier:
        return self._frontier(self._no_banks)

    @property
    def _needs_banks(self) -> bool:
        return any(map(_needs_a_bank, self._offers(self._banks)))

    def _excess(self, solution: Solution) -> int:
        """Bytes by which it is over the tightest budget. It fits if that is not above 0."""
        excess = max(solution.size - self._main_size, solution.allocated.total_size - self._budget)
        return max(excess, 1) if self._overflowing(solution.allocated) else excess

    def _overflowing(self, plan: Plan) -> list[str]:
        """The slow memories that are too small for the plan."""
        slow = self._target.slow.items()
        return [name for name, m in slow if m.size is not None and plan.sizes[name] > m.size]

    def _spilled(self) -> Iterator[Solution]:
        """Solutions with some buffers moved to slow memory, and one with main memory as a bank."""
        frontier = self._frontier(self._banks) if self._needs_banks else self._bankless
        for solution in (frontier.fastest, frontier.default, frontier.smallest):
            yield Spill(frontier, solution, self._options).best()
        # A kernel that needs a bank cannot make do with main memory.
        if not any(map(_needs_a_bank, self._best_offers)):
            frontier = self._frontier(self._banks.over_slow(self._target))
            yield Spill(frontier, frontier.fastest, self._options).best()

    def _tries(self) -> Iterator[Solution]:
        """Solutions that use ever less of the banks, for as long as the same kernels can run."""
        is_least = self._options.goal is Goal.RAM

        def best(frontier: Frontier) -> Solution:
            return frontier.smallest if is_least else frontier.within(self._excess)

        banks = self._banks
        while any(banks.sizes) and self._offers(banks) == self._offers(self._banks):
            frontier = self._frontier(banks)
            yield from (best(frontier), frontier.fastest)
            most = max(frontier.fastest.allocated.sizes[name] for name in banks.names)
            banks = banks.capped(int(_SHRINK * most))
        if not self._needs_banks:
            yield (solution := best(self._bankless))
            # The one arena may lie whole in a bank, with the model's inputs and outputs.
            for name, size in self._target.banks.items():
                if (
                    moved := self._bankless.solution_of(solution.route, name)
                ).allocated.total_size <= size:
                    yield moved

    def _offers_in(self, banks: Banks) -> tuple[Offer, ...]:
        """Each layer's best kernels, or its next best if those need more of the banks than exists.

        That is judged with the banks empty, so that no neighbour can force a layer out of them.
        """
        return tuple(
            best
            if not _needs_a_bank(best) or StagingSearch(leanest(best), banks).fits
            else choice.rivals(_unstaged(choice))
            for choice, best in zip(self._choices, self._best_offers, strict=True)
        )

    def _frontier(self, banks: Banks, is_default: bool = False) -> Frontier:
        offers = self._offers(banks)
        return self._frontier_for(banks, tuple(within_allowances(offers)) if is_default else offers)

    def _new_frontier(self, banks: Banks, offers: tuple[Offer, ...]) -> Frontier:
        shortfalls: dict[Candidate, Shortfall] = {}
        for offer, best in zip(offers, self._best_offers, strict=True):
            if banks.names and offer[0] not in best:
                growth = StagingSearch(leanest(best), banks).least_growth
                shortfalls.update(dict.fromkeys(offer, Shortfall(*growth)))
        edges = self._edges(offers, banks.are_faster)
        search = PathSearch(edges, banks, self._options.goal is Goal.FLASH)
        return Frontier(search, shortfalls, self._options)

    def _edges_of(self, offers: tuple[Offer, ...], all_chains: bool) -> Edges:
        keep_io, is_stepped = self._options.keep_io, self._options.step_cycles is not None
        usage = Usage(self._graph, list(map(leanest, offers)), keep_io, is_stepped)
        forms = [LayerForms(offer, usage.storage, self._target.flash) for offer in offers]
        widest = (tensor.dtype.scalar.size for tensor in usage.tensors.values())
        return Edges(usage, forms, max([self._target.ram.alignment, *widest]), all_chains)

    def _obstacle(self, tried: Sequence[Plan]) -> Obstacle:
        in_main = [plan for plan in tried if plan.main_size <= self._main_size]
        least = min(plan.total_size for plan in in_main or tried)
        if least > self._budget and self._options.ram is not None:
            return Obstacle(
                f"the smallest plan needs {least:,} bytes, which is more than {self._budget:,}",
                f"Use --ram {least}, or {for_less_ram(self._graph, self._options)}.",
                layer="--ram",
            )
        name, needed = MAIN_MEMORY, min(plan.main_size for plan in tried)
        if spilled := [plan for plan in in_main if self._overflowing(plan)]:
            name = list(self._target.slow)[-1]
            needed = min(plan.sizes[name] for plan in spilled)
        size = self._target.memories[name].size or 0
        return Obstacle(
            f"the model needs {needed:,} bytes, and {self._target.name} has {size:,}",
            f"Give it more with --memory {name}={needed}, "
            f"or {for_less_ram(self._graph, self._options)}.",
            layer=f"memory {name}",
        )


def _widest_scalar(graph: Graph, offers: Sequence[Offer]) -> int:
    """Bytes of the largest type that a buffer may hold."""
    types = [dtype for offer in offers for dtype in operand_types(leanest(offer)).values()]
    types += (tensor.dtype for tensor in graph.tensors.values() if tensor.dtype.has_c_type)
    has_spare = any(step.kernel.speed.spare_bytes for offer in offers for step in offer)
    return max([_SPARE_ALIGNMENT if has_spare else 1, *(dtype.scalar.size for dtype in types)])


def _needs_a_bank(offer: Offer) -> bool:
    return bool(leanest(offer).lowering.fast)


def _unstaged(choice: Choice) -> Candidate:
    """The best candidate that can work outside the banks."""
    return next(candidate for candidate in choice.candidates if not candidate.lowering.fast)
