"""Starts fetching a layer's constants during the last call of the layer before it."""

from collections import Counter
from dataclasses import replace
from itertools import takewhile

from codegen.plan.memory.lifetimes import lifetimes, timed_nodes
from codegen.plan.schedule import Call, Copy, Group, Node, Schedule, steps_of
from codegen.plan.search.estimate import Banks


def prefetch_constants(schedule: Schedule, banks: Banks) -> Schedule:
    """Only where their bank has room. The wait stays where it was."""
    used: Counter[tuple[str, int]] = Counter()
    for buffer, live in lifetimes(schedule).items():
        if buffer.memory in banks.names:
            used.update(
                dict.fromkeys(((buffer.memory, t) for t in live), banks.padded(buffer.size))
            )
    sizes: dict[str, int] = dict(zip(banks.names, banks.sizes, strict=True))

    body = list(schedule.body)
    for index, (times, _) in enumerate(list(timed_nodes(schedule))[:-1]):
        host, following, time = body[index], body[index + 1], times[-1]
        if not isinstance(following, Group):
            continue
        nodes = host.body if isinstance(host, Group) else (host,)
        last_call = max((i for i, node in enumerate(nodes) if isinstance(node, Call)), default=None)
        if last_call is None:
            continue
        early: list[Node] = []
        for copy in takewhile(lambda node: isinstance(node, Copy), following.body):
            assert isinstance(copy, Copy)
            slot = copy.target.buffer
            needed = used[slot.memory, time] + banks.padded(slot.size)
            if copy.source.buffer.constant and needed <= sizes[slot.memory]:
                used[slot.memory, time] = needed
                early.append(copy)
        if early:
            body[index] = Group(steps_of(host), (*nodes[:last_call], *early, *nodes[last_call:]))
            remaining = (node for node in following.body if not any(node is c for c in early))
            body[index + 1] = replace(following, body=tuple(remaining))
    return replace(schedule, body=tuple(body))
