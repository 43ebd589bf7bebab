"""Shares a plan's calls out among instalments, or finds the least budget with which it could."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ops.sequential.control import known_turns
from codegen.plan.instalments.cutting import CallCutter
from codegen.plan.instalments.parts import (
    Instalments,
    SharedIterations,
    SingleInstalment,
    SplitIterations,
)
from codegen.plan.instalments.pricing import Pricer
from codegen.plan.schedule import Call, Copy, Group, Loop, Node, Plan, leaves
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target import Target

_OPTION = "--step-cycles"


class LeastBudget(NamedTuple):
    cycles: int
    # The title of the layer that needs them.
    layer: str

    @property
    def obstacle(self) -> Obstacle:
        cause = f"{self.layer} cannot be cut finer than {self.cycles:,} cycles"
        return Obstacle(cause, f"Use {_OPTION} {self.cycles} or more.", _OPTION)


def entry_cycles(layers: int) -> int:
    """For `NAME_step` to start, find its place and return. It passes a few tests for each layer."""
    return 200 + 10 * layers


def greater_need(plan: Plan, target: Target, budget: int) -> LeastBudget | None:
    """The least budget that the plan can be cut for, if that is more than `budget`."""
    if obstacles := list(_unbounded(plan)):
        raise UnsupportedModel(obstacles)
    pricer, entry = Pricer(target, plan.body_cycles), entry_cycles(len(plan.schedule.steps))
    cutter, needs = CallCutter(plan.schedule, pricer), [LeastBudget(entry, "a run")]
    for leaf in leaves(plan.schedule.body):
        if isinstance(leaf, Call | Copy) and entry + (cycles := pricer.of([leaf])) > budget:
            cycles = cutter.least_cycles(leaf) if isinstance(leaf, Call) else cycles
            needs.append(LeastBudget(entry + cycles, leaf.step.op.title))
    return max(needs) if max(needs).cycles > budget else None


def in_instalments(plan: Plan, target: Target, budget: int) -> Plan:
    """The plan with its long calls cut, and its instalments. It must have no `greater_need`."""
    pricer, entry = Pricer(target, plan.body_cycles), entry_cycles(len(plan.schedule.steps))
    schedule = CallCutter(plan.schedule, pricer).within(budget - entry)
    parts = _divided(schedule.body, pricer, budget - entry) or (SingleInstalment(()),)
    added = pricer.of(schedule.body) - pricer.of(plan.schedule.body)
    added += entry * sum(part.count for part in parts)
    return replace(
        plan,
        schedule=schedule,
        cycles=plan.cycles + max(added, 0),
        instalments=parts,
        longest_instalment=entry + _longest(parts, pricer),
    )


def _unbounded(plan: Plan) -> Iterator[Obstacle]:
    for step in plan.all_steps:
        if step.lowering.mapped:
            cause = f"{_OPTION} does not work with {step.backend}, whose graph runs as a whole"
            yield Obstacle(cause, "Add --kernels portable, or leave it out.", step.op.title)
        if step.op.kind == "WHILE" and known_turns(step.op) is None:
            yield Obstacle(
                f"{_OPTION} cannot bound this loop, since its turns cannot be counted in advance",
                "Give the loop a small, fixed count, or leave the option out.",
                step.op.title,
            )


def _divided(nodes: Iterable[Node], pricer: Pricer, budget: int) -> tuple[Instalments, ...]:
    """Each instalment takes as many nodes as fit. A loop too long for one has some to itself."""
    parts: list[Instalments] = []
    used = 0
    for node in _ungrouped(nodes):
        cycles, last = pricer.of([node]), parts[-1] if parts else None
        if isinstance(last, SingleInstalment) and used + cycles <= budget:
            parts[-1], used = SingleInstalment((*last.nodes, node)), used + cycles
        elif cycles <= budget:
            parts.append(SingleInstalment((node,)))
            used = cycles
        else:
            assert isinstance(node, Loop)
            parts.append(_divided_loop(node, pricer, budget))
    return tuple(parts)


def _divided_loop(loop: Loop, pricer: Pricer, budget: int) -> Instalments:
    if most := budget // pricer.of(loop.body):
        return SharedIterations(loop, math.ceil(loop.count / math.ceil(loop.count / most)))
    return SplitIterations(loop, _divided(loop.body, pricer, budget))


def _ungrouped(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from _ungrouped(node.body) if isinstance(node, Group) else (node,)


def _longest(parts: Sequence[Instalments], pricer: Pricer) -> int:
    def cycles(part: Instalments) -> int:
        match part:
            case SingleInstalment():
                return pricer.of(part.nodes)
            case SharedIterations():
                return part.iterations * pricer.of(part.loop.body)
            case SplitIterations():
                return _longest(part.parts, pricer)

    return max(map(cycles, parts))
