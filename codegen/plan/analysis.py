"""A model whose kernels are chosen, and the plan that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir import Graph
from codegen.kernels.backend import Backend
from codegen.kernels.choice import Choice
from codegen.plan.check.checker import check_plan, check_sizes
from codegen.plan.instalments.dividing import in_instalments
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

    @cached_property
    def plan(self) -> Plan:
        return plan_memory(self)

    @cached_property
    def planner(self) -> Planner:
        if self.obstacles:
            raise UnsupportedModel(self.obstacles)
        by_rows = self.options.input_rows
        choices = with_row_reader(self.graph, self.choices) if by_rows else self.choices
        return Planner(self.graph, choices, self.options)


def plan_memory(analysis: Analysis, tilings: Mapping[str, Tiling] | None = None) -> Plan:
    """`tilings` takes the place of the search, so that tests can try any slices."""
    progress.now("Planning memory")
    plan = analysis.planner.sliced(tilings) if tilings else analysis.planner.plan()
    bodies = {index: tuple(b.plan for b in parts) for index, parts in analysis.bodies.items()}
    plan = replace(plan, bodies=bodies)
    if analysis.options.step_cycles is not None:
        plan = in_instalments(plan, analysis.options.target, analysis.options.step_cycles)
    check_plan(plan, analysis.graph, analysis.options.keep_io)
    if not tilings:
        check_sizes(plan, analysis.options.target)
    libraries = [backend.name for backend in analysis.backends if backend.library]
    if obstacles := list(library_obstacles(plan, analysis.options.target, libraries)):
        raise UnsupportedModel(obstacles)
    return plan
