"""Plans for a target with fast banks."""

from collections.abc import Sequence

from codegen.ir import Graph
from codegen.kernels.protocol import Choice
from codegen.plan.build.prefetch import prefetch_constants
from codegen.plan.build.scheduler import Scheduler
from codegen.plan.memory.arena import allocate
from codegen.plan.memory.lifetimes import lifetimes
from codegen.plan.schedule import Plan
from codegen.plan.search.residency import ResidencySearch
from codegen.plan.search.staging import Banks
from codegen.plan.slices.tiling import operand_types
from codegen.target import Target


def target_banks(graph: Graph, choices: Sequence[Choice], target: Target) -> Banks:
    steps = (step for choice in choices for step in choice.candidates)
    types = {dtype for step in steps for dtype in operand_types(step).values()}
    types.update(tensor.dtype for tensor in graph.tensors.values() if not tensor.is_constant)
    alignments = (target.memories[name].alignment for name in target.banks)
    unit = max([*(dtype.scalar.size for dtype in types), *alignments])
    sizes = tuple(target.banks.values())
    return Banks(tuple(target.banks), sizes, unit, target.dma).capped(max(sizes))


def plan_in_banks(
    graph: Graph, choices: Sequence[Choice], target: Target, banks: Banks, keep_io: bool, fuse: bool
) -> Plan:
    """The search counts bytes, and gaps between buffers can make its answer too large to pack.

    One tensor is then barred from that bank. This ends, since slices alone leave no gaps.
    """
    search = ResidencySearch(graph, choices, banks, keep_io)
    sizes = dict(zip(banks.names, banks.sizes, strict=True))
    forbidden: set[tuple[int, str]] = set()
    while True:
        scheduler = Scheduler(search.usage, search.place(forbidden, fuse))
        prefetching = [prefetch_constants(scheduler.outline, banks)] if banks.dma else []
        for schedule in (*prefetching, scheduler.outline):
            plan = allocate(schedule, target)
            full = [name for name, size in sizes.items() if plan.sizes[name] > size]
            if not full:
                return scheduler.finished(plan)
        forbidden.add((_tensor_in_the_way(plan, full[0], sizes[full[0]]), full[0]))


def _tensor_in_the_way(plan: Plan, bank: str, size: int) -> int:
    """The longest-lived of those that are in the bank when it overflows."""
    spans = {b: live for b, live in lifetimes(plan.schedule).items() if b.memory == bank}
    moments = {t for b, live in spans.items() if plan.offsets[b] + b.size > size for t in live}
    residents = (buffer for buffer in plan.schedule.residents if buffer.memory == bank)
    culprit = max(residents, key=lambda b: (not moments.isdisjoint(spans[b]), len(spans[b])))
    return plan.schedule.residents[culprit]
