"""A planned model with its C."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from codegen.emit.blob import Blob
from codegen.emit.sources import constant_memory, render_sources
from codegen.ir import Graph
from codegen.plan.analysis import Analysis, plan_memory
from codegen.plan.schedule import Plan
from codegen.plan.shrinking import for_less_flash
from codegen.plan.slices.tiling import Tiling
from codegen.support import progress
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target import MAIN_MEMORY
from codegen.target.options import Arena, Options


@dataclass(frozen=True, eq=False)
class Build:
    analysis: Analysis
    plan: Plan
    # Each C file's name and text.
    sources: Mapping[str, str]
    blob: Blob | None = None
    # An estimate of what the C compiles to, without its constants and any library.
    code_bytes: int = 0

    @property
    def digest(self) -> str:
        """Of all the C, apart from lite2c's version. The C has it in a symbol's name."""
        if self.blob:
            return self.blob.digest
        name = self.options.name
        found = re.search(rf"\b{name}_weights_([0-9a-f]{{16}});", self.sources[f"{name}_private.h"])
        assert found is not None
        return found[1]

    @property
    def blob_file(self) -> str:
        return f"{self.options.name}_weights.bin"

    @property
    def constant_memory(self) -> dict[str, int]:
        """Bytes in each constant memory."""
        if self.blob is None:
            return constant_memory(self.plan, self.options.target)
        empty = dict.fromkeys(self.options.target.constant, 0)
        return empty | {self.blob.memory: self.blob.layout.size}

    @property
    def options(self) -> Options:
        return self.analysis.options

    @property
    def graph(self) -> Graph:
        return self.analysis.graph


def build(analysis: Analysis, tilings: Mapping[str, Tiling] | None = None) -> Build:
    plan = plan_memory(analysis, tilings) if tilings else analysis.plan
    target = analysis.options.target
    if analysis.options.arena is Arena.INSTANCE and (found := list(_outside_instance(plan))):
        raise UnsupportedModel(found)
    progress.now("Writing C")
    built = Build(
        analysis, plan, *render_sources(analysis.graph, plan, analysis.options, analysis.stream)
    )
    for name, needed in built.constant_memory.items():
        if (room := target.memories[name].size) is not None and needed > room:
            cause = f"the constants need {needed:,} bytes, and {target.name} has {room:,}"
            advice = for_less_flash(analysis.graph, needed)
            remedy = f"Give it more with --memory {name}={needed}, or {advice}."
            raise UnsupportedModel([Obstacle(cause, remedy, f"memory {name}")])
    return built


def _outside_instance(plan: Plan) -> Iterator[Obstacle]:
    for backend in sorted({step.backend for step in plan.all_steps if step.lowering.mapped}):
        yield Obstacle(
            f"--arena instance does not work with {backend}, whose graph has memory of its own",
            "Add --kernels portable, or leave it out.",
        )
    for memory in (memory for memory in plan.used_memories if memory != MAIN_MEMORY):
        yield Obstacle(
            "--arena instance keeps everything in one struct, and so cannot use this memory",
            "Use a target whose only writable memory is ram, or leave it out.",
            f"memory {memory}",
        )
