"""A planned model with its C."""

from collections.abc import Mapping
from dataclasses import dataclass

from codegen.emit.sources import constant_bytes, render_sources
from codegen.ir import Graph
from codegen.plan.analysis import Analysis, plan_memory
from codegen.plan.schedule import Plan
from codegen.plan.slices.tiling import Tiling
from codegen.support import progress
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target import FLASH
from codegen.target.options import Options


@dataclass(frozen=True, eq=False)
class Build:
    analysis: Analysis
    plan: Plan
    # Each C file's name and text.
    sources: Mapping[str, str]

    @property
    def options(self) -> Options:
        return self.analysis.options

    @property
    def graph(self) -> Graph:
        return self.analysis.graph


def build(analysis: Analysis, tilings: Mapping[str, Tiling] | None = None) -> Build:
    plan = plan_memory(analysis, tilings) if tilings else analysis.plan
    room = analysis.options.target.memories[FLASH].size
    if room is not None and (needed := constant_bytes(plan)) > room:
        cause = (
            f"the constants need {needed:,} bytes, and {analysis.options.target.name} has {room:,}"
        )
        remedy = f"Give it more with --memory {FLASH}={needed}, or shrink the weights."
        raise UnsupportedModel([Obstacle(cause, remedy, f"memory {FLASH}")])
    progress.now("Writing C")
    return Build(analysis, plan, render_sources(analysis.graph, plan, analysis.options))
