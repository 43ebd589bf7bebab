"""Rolls a sequence of similar iterations into loops, so that planners can think in calls."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from codegen.plan.schedule import Access, Call, Copy, Group, Loop, Node, leaves, map_accesses

Iteration = tuple[Node, ...]
Advances = list[tuple[int, int]]


def roll(iterations: Sequence[Iteration], alternating: bool = False) -> Iteration:
    """The same calls in the same order. Iterations unlike their neighbours are left as they are.

    Iterations that are `alternating` between two buffers may be alike only in pairs.
    """
    if not alternating:
        return _roll(iterations)
    ways = [iterations]
    for start in (0, 1):
        pairs = (sum(iterations[i : i + 2], ()) for i in range(start, len(iterations), 2))
        ways.append([*iterations[:start], *pairs])
    return min(map(_roll, ways), key=lambda nodes: len(list(leaves(nodes))))


def _roll(iterations: Sequence[Iteration]) -> Iteration:
    nodes: list[Node] = []
    steps = [_advances(*pair) for pair in pairwise(iterations)]
    start = 0
    while start < len(iterations):
        step = steps[start] if start < len(steps) else None
        if step is None:
            nodes += iterations[start]
            start += 1
            continue
        last = start + 1
        while last < len(steps) and steps[last] == step:
            last += 1
        nodes.append(_loop(last + 1 - start, iterations[start], step))
        start = last + 1
    return tuple(nodes)


def _advances(first: Iteration, second: Iteration) -> Advances | None:
    """How far each access moves between two iterations, or None if anything else differs."""
    if list(map(_outline, first)) != list(map(_outline, second)):
        return None
    advances: Advances = []
    for a, b in zip(first, second, strict=True):
        if isinstance(a, Loop | Group) or isinstance(b, Loop | Group):
            assert isinstance(a, Loop) and isinstance(b, Loop)
            if (inner := _advances(a.body, b.body)) is None:
                return None
            advances += inner
            continue
        advances += (
            (y.region.origin - x.region.origin, y.placed.origin - x.placed.origin)
            for x, y in zip(a.accesses, b.accesses, strict=True)
        )
    return advances


def _outline(node: Node) -> object:
    """All of a node but its body and its accesses' origins."""
    if isinstance(node, Loop | Group):
        return node.count if isinstance(node, Loop) else node
    own = node.arguments if isinstance(node, Call) else isinstance(node, Copy) and node.immediate
    return getattr(node, "step", None), own, list(map(_access_outline, node.accesses))


def _access_outline(a: Access) -> object:
    return a.parameter, a.use, a.buffer, a.value, a.region.form, a.placed.form, a.advances


def _loop(count: int, first: Iteration, advances: Advances) -> Loop:
    remaining = iter(advances)
    body = map_accesses(first, lambda a: replace(a, advances=(next(remaining), *a.advances)))
    return Loop(count, body)
