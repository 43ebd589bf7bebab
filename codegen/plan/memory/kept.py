"""For --arena caller: moves what lasts from run to run out of the arena, which others may use."""

from collections.abc import Iterable
from dataclasses import replace

from codegen.plan.schedule import Access, Buffer, Group, Node, Plan, map_accesses
from codegen.target import KEPT_MEMORY, MAIN_MEMORY, Target


def separate_kept(plan: Plan, target: Target) -> Plan:
    """Such a buffer shares its bytes with no other, so the arena closes up over its place."""
    main = [buffer for buffer in plan.offsets if buffer.memory == MAIN_MEMORY]
    unit = max([target.ram.alignment, *(buffer.alignment for buffer in main)])
    offsets, twins, size = dict(plan.offsets), {}, 0
    for buffer in (buffer for buffer in main if buffer.persistent):
        twins[buffer] = replace(buffer, memory=KEPT_MEMORY)
        del offsets[buffer]
        offsets[twins[buffer]] = size
        room = buffer.size + -buffer.size % unit
        size += room
        for other in main:
            if not other.persistent and plan.offsets[other] > plan.offsets[buffer]:
                offsets[other] -= room
    if not twins:
        return plan

    def moved(buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
        return tuple(twins.get(buffer, buffer) for buffer in buffers)

    def redirected(access: Access) -> Access:
        twin = twins.get(access.buffer, access.buffer)
        return replace(
            access, buffer=twin, value=twin if access.value is access.buffer else access.value
        )

    def with_lives(node: Node) -> Node:
        if not isinstance(node, Group):
            return node
        return replace(node, lives=dict(zip(moved(node.lives), node.lives.values(), strict=True)))

    old = plan.schedule
    schedule = replace(
        old,
        body=tuple(map(with_lives, map_accesses(old.body, redirected))),
        inputs=moved(old.inputs),
        outputs=moved(old.outputs),
        variables=moved(old.variables),
        end_types=dict(zip(moved(old.end_types), old.end_types.values(), strict=True)),
    )
    sizes = {**plan.sizes, MAIN_MEMORY: plan.sizes[MAIN_MEMORY] - size, KEPT_MEMORY: size}
    return Plan(schedule, offsets, sizes)
