"""What a plan keeps where, what sets its size, and what other sizes would cost, as JSON data."""

from typing import Any

from codegen.plan.analysis import Analysis
from codegen.plan.memory.lifetimes import lifetimes
from codegen.plan.schedule import Plan


def buffer_reports(plan: Plan) -> list[dict[str, Any]]:
    moments = ["(start)", *(step.op.label for step in plan.schedule.steps), "(end)"]
    return [
        {
            "name": buffer.name,
            "memory": buffer.memory,
            "offset": plan.offsets[buffer],
            "bytes": buffer.size,
            "from": moments[live[0] + 1],
            "to": moments[live[-1] + 1],
        }
        for buffer, live in lifetimes(plan.schedule).items()
    ]


def peak_layers(plan: Plan) -> list[str]:
    """Those during which the most bytes are in use."""
    steps = plan.schedule.steps
    extents: list[list[tuple[str, int, int]]] = [[] for _ in steps]
    for buffer, live in lifetimes(plan.schedule).items():
        for time in range(max(live.start, 0), min(live.stop, len(steps))):
            start = plan.offsets[buffer]
            extents[time].append((buffer.memory, start, start + buffer.size))
    used = list(map(_covered, extents))
    most = max(used, default=0)
    return [step.op.label for step, size in zip(steps, used, strict=True) if size == most]


def trade_offs(analysis: Analysis) -> list[dict[str, int]]:
    return [
        {"ram_bytes": size, "estimated_instructions": instructions}
        for size, instructions in analysis.planner.trade_offs()
    ]


def _covered(extents: list[tuple[str, int, int]]) -> int:
    total = 0
    tops: dict[str, int] = {}
    for memory, start, stop in sorted(extents):
        floor = max(tops.get(memory, 0), start)
        tops[memory] = max(floor, stop)
        total += tops[memory] - floor
    return total
