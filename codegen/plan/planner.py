"""From ranked kernels to the plan that the user's options ask for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from codegen.ir import Graph
from codegen.kernels.protocol import Choice
from codegen.plan.build.scheduler import Layer, Placement, Scheduler
from codegen.plan.memory.arena import allocate
from codegen.plan.schedule import Plan
from codegen.plan.search.banked import plan_in_banks, target_banks
from codegen.plan.search.compact import CompactPlans, Draft
from codegen.plan.search.residency import unstaged_kernel
from codegen.plan.search.staging import Staging
from codegen.plan.slices.tiling import Tiling
from codegen.plan.slices.usage import Usage
from codegen.support import limits
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target import MAIN_MEMORY
from codegen.target.options import Goal, Options

# Each try for a smaller plan in banks uses this share of the room that the last one took.
_SHRINK = 0.6


class Planner:
    def __init__(self, graph: Graph, choices: Sequence[Choice], options: Options) -> None:
        self._graph, self._choices, self._options = graph, choices, options
        self._target = target = options.target
        self._main_size = limits.MEMORY_BYTES if target.ram.size is None else target.ram.size
        self._budget = limits.MEMORY_BYTES if options.ram is None else options.ram

    def plan(self) -> Plan:
        tried = []
        for plan in self._banked_plans() if self._target.banks else [self._compact_plan()]:
            tried.append(plan)
            if self._fits(plan) and self._options.goal is not Goal.RAM:
                return plan
        fitting = [plan for plan in tried if self._fits(plan)]
        if not fitting:
            raise UnsupportedModel([self._obstacle(tried)])
        return min(fitting, key=lambda plan: plan.total_size)

    def sliced(self, tilings: Mapping[str, Tiling]) -> Plan:
        """Layer by layer in main memory, with these slices for the layers of these labels."""
        usage = self._usage
        layers = [Layer(s, Staging(tilings.get(s.op.label, Tiling()))) for s in usage.steps]
        return allocate(Scheduler(usage, Placement(layers)).outline, self._target)

    def trade_offs(self) -> list[tuple[int, int]]:
        """Bytes of RAM and estimated instructions. In banks, bytes moved matter more than these."""
        drafts = () if self._target.banks else self._compact.trade_offs()
        return [(draft.size, round(draft.cover.instructions)) for draft in drafts]

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self._graph, list(map(unstaged_kernel, self._choices)), self._options.keep_io)

    @cached_property
    def _compact(self) -> CompactPlans:
        return CompactPlans(self._usage, self._target)

    def _fits(self, plan: Plan) -> bool:
        return plan.sizes[MAIN_MEMORY] <= self._main_size and plan.total_size <= self._budget

    def _compact_plan(self) -> Plan:
        draft = self._draft
        return draft.finished() if self._fits(draft.packed) else draft.packed

    @property
    def _draft(self) -> Draft:
        plans, goal, budget = self._compact, self._options.goal, min(self._budget, self._main_size)
        if goal is Goal.RAM:
            return plans.smallest
        if goal is Goal.SPEED and self._options.ram is None and plans.default.size <= budget:
            return plans.default
        return plans.within(budget)

    def _banked_plans(self) -> Iterator[Plan]:
        """In ever less of the banks, for as long as the same layers can use them."""
        graph, options, target = self._graph, self._options, self._target
        banks, fuse = target_banks(graph, self._choices, target), options.goal is not Goal.FLASH
        first = plan = plan_in_banks(graph, self._choices, target, banks, options.keep_io, fuse)
        while len(plan.schedule.shortfalls) == len(first.schedule.shortfalls):
            yield plan
            if not (most := max(plan.sizes[name] for name in banks.names)):
                break
            banks = banks.capped(int(most * _SHRINK))
            plan = plan_in_banks(graph, self._choices, target, banks, options.keep_io, True)
        if not any(step.lowering.fast for step in first.schedule.steps):
            # Kernels that work from any memory can share one arena, in a bank if one holds it.
            cover = self._draft.cover
            for name, size in (*target.banks.items(), (MAIN_MEMORY, limits.MEMORY_BYTES)):
                if (draft := self._compact.pack(cover, name)).size <= size:
                    yield draft.finished()
                    break

    def _obstacle(self, tried: Sequence[Plan]) -> Obstacle:
        in_main = [plan for plan in tried if plan.sizes[MAIN_MEMORY] <= self._main_size]
        least = min(plan.total_size for plan in in_main or tried)
        if least > self._budget and self._options.ram is not None:
            return Obstacle(
                f"the smallest plan needs {least:,} bytes, which is more than {self._budget:,}",
                f"Use --ram {least}, or shrink the largest tensors.",
                layer="--ram",
            )
        needed = min(plan.sizes[MAIN_MEMORY] for plan in tried)
        return Obstacle(
            f"the model needs {needed:,} bytes, and {self._target.name} has {self._main_size:,}",
            f"Give it more with --memory {MAIN_MEMORY}={needed}, or shrink the largest tensors.",
            layer=f"memory {MAIN_MEMORY}",
        )
