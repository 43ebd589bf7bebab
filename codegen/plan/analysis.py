"""A model whose kernels are chosen, and the plan that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir import Graph
from codegen.kernels.backend import Backend
from codegen.kernels.choice import Choice
from codegen.passes.rows.streaming import Streamed
from codegen.plan.check.checker import check_plan, check_sizes
from codegen.plan.instalments.dividing import (
    LeastBudget,
    entry_cycles,
    greater_need,
    in_instalments,
)
from codegen.plan.instalments.kernels import suited_to_slices
from codegen.plan.memory.alignment import library_obstacles
from codegen.plan.planner import Planner
from codegen.plan.rows import with_row_reader
from codegen.plan.schedule import Plan
from codegen.plan.slices.tiling import Tiling
from codegen.support import progress
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target.options import Options


@dataclass(frozen=True, eq=False)
class Analysis:
    """What is known about a model before it is planned, even if it cannot be compiled."""

    options: Options
    backends: tuple[Backend, ...]
    # The user's model, layer for layer, with its true shapes.
    source: Graph
    # What is left to run on the device.
    graph: Graph
    choices: tuple[Choice, ...]
    obstacles: tuple[Obstacle, ...]
    # Of each loop and branch, by the layer's index.
    bodies: Mapping[int, tuple["Analysis", ...]]
    # The graph after each pass that ran, by the pass's name.
    after_pass: Mapping[str, Graph]
    # The graph whose layers `verify` follows. It is `source`, unless layers were cut into rows.
    followed: Graph
    stream: Streamed | None = None

    @cached_property
    def plan(self) -> Plan:
        return plan_memory(self)

    @cached_property
    def planner(self) -> Planner:
        if self.obstacles:
            raise UnsupportedModel(self.obstacles)
        by_rows = self.options.input_rows
        choices = with_row_reader(self.graph, self.choices) if by_rows else self.choices
        if (budget := self.options.step_cycles) is not None:
            budget -= entry_cycles(len(choices))
            choices = tuple(suited_to_slices(choices, self.options, budget))
        return Planner(self.graph, choices, self.options)


def plan_memory(analysis: Analysis, tilings: Mapping[str, Tiling] | None = None) -> Plan:
    """`tilings` takes the place of the search, so that tests can try any slices."""
    progress.now("Planning memory")
    plan = _searched(analysis, tilings)
    if (budget := analysis.options.step_cycles) is not None:
        if need := greater_need(plan, analysis.options.target, budget):
            raise UnsupportedModel([_confirmed(need, analysis).obstacle])
        plan = in_instalments(plan, analysis.options.target, budget)
    check_plan(plan, analysis.graph, analysis.options.keep_io)
    if not tilings:
        check_sizes(plan, analysis.options.target)
    libraries = [own.name for own in analysis.backends if own.library or own.needs_unaligned]
    if obstacles := list(library_obstacles(plan, analysis.options.target, libraries)):
        raise UnsupportedModel(obstacles)
    return plan


def _searched(analysis: Analysis, tilings: Mapping[str, Tiling] | None = None) -> Plan:
    plan = analysis.planner.sliced(tilings) if tilings else analysis.planner.plan()
    bodies = {index: tuple(b.plan for b in parts) for index, parts in analysis.bodies.items()}
    return replace(plan, bodies=bodies)


def _confirmed(need: LeastBudget, analysis: Analysis) -> LeastBudget:
    """The budget has a say in the choice of kernels, so one is tried before a refusal names it."""
    retry = replace(analysis, options=replace(analysis.options, step_cycles=need.cycles))
    greater = greater_need(_searched(retry), analysis.options.target, need.cycles)
    return _confirmed(greater, analysis) if greater else need
