"""Tells the tapping hooks which bytes each call uses, and reads back what they saw."""

from bisect import bisect_right
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Op, Tensor
from codegen.plan.memory.lifetimes import lifetimes, timed_nodes
from codegen.plan.schedule import Buffer, Call, Plan, Stretch, Use, unrolled


class HookSpan(NamedTuple):
    """`struct span` in the hooks."""

    use: str
    memory: int
    start: int
    size: int


@dataclass(frozen=True)
class Observation:
    """What one run wrote."""

    tensors: dict[int, Array]
    # The outputs of layers that changed a byte which was not theirs.
    trespassers: frozenset[int]


class Taps:
    # What the hooks write before a call's output, if the call has changed only its own bytes.
    STAYED_INSIDE = b"\1"

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._memories = plan.used_memories
        self._calls: list[Call] = []
        self.trace: list[list[HookSpan]] = []
        spans = lifetimes(plan.schedule)
        for times, node in timed_nodes(plan.schedule):
            live = [b for b, s in spans.items() if s.start < times.stop and times.start < s.stop]
            dead = list(self._dead_spans(live))
            for call in unrolled([node]):
                if isinstance(call, Call):
                    self._calls.append(call)
                    self.trace.append([*dead, *self._used_spans(call)])
                    dead = []
        sizes = (
            1 + sum(run.size for run in _written(call)) + sum(t.nbytes for t in _inner(call))
            for call in self._calls
        )
        self._ends = list(accumulate(sizes))
        # How much the hooks write in one run.
        self.size = self._ends[-1] if self._ends else 0

    def running_after(self, written_bytes: int) -> Op | None:
        """The layer that was under way when the hooks had written this much."""
        index = bisect_right(self._ends, written_bytes)
        return self._calls[index].step.op if index < len(self._calls) else None

    def written_stretches(self) -> Iterator[list[tuple[str, int, int]]]:
        """For each call: the memory, start and size of each stretch that `observe` expects."""
        for spans in self.trace:
            written = (span for span in spans if span.use in ("WRITE", "REWRITE"))
            yield [(self._memories[span.memory], span.start, span.size) for span in written]

    def written_outside(self, memories: Container[str]) -> list[Op]:
        """The layers that write some of their output to other memories than these."""
        pairs = zip(self._calls, self.written_stretches(), strict=True)
        return [call.step.op for call, own in pairs if any(m not in memories for m, _, _ in own)]

    def observe(self, data: bytes) -> Observation:
        outputs = {call.step.op.output.id: call.step.op.output for call in self._calls}
        contents = {tensor.id: bytearray(tensor.nbytes) for tensor in outputs.values()}
        trespassers = set()
        position = 0
        for call in self._calls:
            for tensor in _inner(call):
                outputs[tensor.id] = tensor
                contents[tensor.id] = bytearray(data[position : position + tensor.nbytes])
                position += tensor.nbytes
            if not data[position]:
                trespassers.add(call.step.op.output.id)
            position += 1
            for _, origin, size in _written(call):
                part = data[position : position + size]
                contents[call.step.op.output.id][origin : origin + size] = part
                position += size
        tensors = {
            t.id: np.frombuffer(contents[t.id], t.dtype.numpy).reshape(t.shape)
            for t in outputs.values()
        }
        return Observation(tensors, frozenset(trespassers))

    def _used_spans(self, call: Call) -> Iterator[HookSpan]:
        read = set()
        for access in call.accesses:
            if not access.buffer.constant:
                memory = self._memories.index(access.buffer.memory)
                base = self._plan.offsets[access.buffer]
                for run in access.runs():
                    place = (memory, base + run.offset, run.size)
                    in_place = access.use is Use.WRITE and place in read
                    yield HookSpan("REWRITE" if in_place else access.use.name, *place)
                    read.add(place)

    def _dead_spans(self, live: list[Buffer]) -> Iterator[HookSpan]:
        for memory, name in enumerate(self._memories):
            taken = sorted((self._plan.offsets[b], b.size) for b in live if b.memory == name)
            floor = 0
            for start, length in (*taken, (self._plan.sizes[name], 0)):
                if start > floor:
                    yield HookSpan("DEAD", memory, floor, start - floor)
                floor = max(floor, start + length)


def _inner(call: Call) -> Iterator[Tensor]:
    """A vendor's graph writes out each of its layers' outputs itself, before the hooks do."""
    return (mapper.op.output for mapper in call.step.lowering.mappers)


def _written(call: Call) -> Iterator[Stretch]:
    return (run for access in call.accesses if access.use is Use.WRITE for run in access.runs())
