"""Finds the memories of a plan in which an unaligned access may fault."""

from collections.abc import Collection, Iterator

from codegen.plan.schedule import Buffer, Plan, calls
from codegen.support.errors import Obstacle
from codegen.target import KEPT_MEMORY, MAIN_MEMORY, Target


def aligned_only_memories(plan: Plan, target: Target) -> list[str]:
    """Those that the plan uses. If there is one, the C makes no unaligned access anywhere."""
    return sorted({name for buffer in plan.all_buffers for name in _faulting(buffer, target)})


def library_obstacles(plan: Plan, target: Target, libraries: Collection[str]) -> Iterator[Obstacle]:
    """For each layer that hands such a memory to one of these back ends. lite2c has no say in how
    a vendor's library reads and writes, and some of its own vector code starts at any address."""
    found = {}
    for call in calls(plan.schedule.body):
        # A loop or a branch keeps its bodies' tensors in its own scratch.
        bodies = plan.bodies.get(call.step.op.index, ())
        steps = (call.step, *(step for body in bodies for step in body.all_steps))
        for backend in (step.backend for step in steps if step.backend in libraries):
            for access in call.accesses:
                for name in _faulting(access.buffer, target):
                    found[call.step.op.title] = backend, name
    for layer, (backend, name) in found.items():
        yield Obstacle(
            f"{backend} may make unaligned accesses to memory {name}, where they can fault",
            f"If that memory takes them, set memories.{name}.unaligned_access = true in the "
            "target file. Otherwise use kernels that make none, as with --kernels portable.",
            layer,
        )


def _faulting(buffer: Buffer, target: Target) -> list[str]:
    """Of the memories that a buffer may lie in. Constants are placed after planning."""
    home = MAIN_MEMORY if buffer.memory == KEPT_MEMORY else buffer.memory
    homes = list(target.constant) if buffer.constant else [home]
    return [name for name in homes if not target.memories[name].takes_unaligned]
