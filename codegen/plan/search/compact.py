"""Plans in one memory, from the fastest to the smallest."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from codegen.plan.build.scheduler import Layer, Placement, Scheduler
from codegen.plan.memory.arena import allocate
from codegen.plan.schedule import Plan
from codegen.plan.search.fusion import Cover, FusionSearch
from codegen.plan.search.staging import Staging
from codegen.plan.slices.stream import Stream
from codegen.plan.slices.usage import Usage
from codegen.target import MAIN_MEMORY, Target

# The default plan may take this many times the instructions of the fastest, by the estimate. That
# leaves a margin under 2%.
_AFFORDABLE = 1.015
# Packing can leave gaps, so the search's neighbouring answers are packed too.
_RETRIES = 6
_TRADE_OFFS = 6


class Draft(NamedTuple):
    """A packed plan that still lacks its streams' calls."""

    cover: Cover
    scheduler: Scheduler
    packed: Plan

    @property
    def size(self) -> int:
        return self.packed.total_size

    def finished(self) -> Plan:
        return self.scheduler.finished(self.packed)


class CompactPlans:
    def __init__(self, usage: Usage, target: Target) -> None:
        self._usage, self._target = usage, target
        widest = (tensor.dtype.scalar.size for tensor in usage.tensors.values())
        self._search = FusionSearch(usage, max([target.ram.alignment, *widest]))
        self._packed = cache(self.pack)

    @property
    def unfused(self) -> Draft:
        return self._packed(self._search.unfused)

    @cached_property
    def default(self) -> Draft:
        most = self._search.unfused.instructions * _AFFORDABLE
        return self._best_from(self._search.smallest(lambda cover: cover.instructions <= most))

    @cached_property
    def smallest(self) -> Draft:
        return min(self.default, self._best_from(self._search.smallest()), key=_size_then_speed)

    def within(self, budget: int) -> Draft:
        """The fastest that fits, or else the smallest."""
        if self.unfused.size <= budget:
            return self.unfused
        fitting = [d for d in (self.smallest, self.default) if d.size <= budget]
        asked = budget
        for _ in range(_RETRIES if fitting else 0):
            if (cover := self._search.fastest(asked)) is None:
                break
            if (draft := self._packed(cover)).size <= budget:
                fitting.append(draft)
                break
            asked = cover.peak - max((draft.size - budget) // 2, 1)
        return min(fitting or [self.smallest], key=lambda draft: draft.cover.instructions)

    def trade_offs(self) -> Iterator[Draft]:
        """From the smallest to the fastest, each faster than the one before."""
        low, high = self.smallest.size, self.unfused.size
        budgets = (round(low * (high / low) ** (i / _TRADE_OFFS)) for i in range(_TRADE_OFFS + 1))
        slowest = float("inf")
        for draft in sorted((self.default, *map(self.within, budgets)), key=_size_then_speed):
            if draft.cover.instructions < slowest:
                slowest = draft.cover.instructions
                yield draft

    def pack(self, cover: Cover, memory: str = MAIN_MEMORY) -> Draft:
        parts = [
            part if isinstance(part, Stream) else Layer(part, Staging())
            for part in self._search.parts(cover)
        ]
        scheduler = Scheduler(self._usage, Placement(parts, main=memory))
        return Draft(cover, scheduler, allocate(scheduler.outline, self._target))

    def _best_from(self, cover: Cover) -> Draft:
        """If its packing wastes room, a faster cover may come out no larger."""
        best = self._packed(cover)
        least, waste = cover.peak, best.size - cover.peak
        for attempt in range(1, _RETRIES + 1) if waste else ():
            budget = least + waste * 2**attempt // 2**_RETRIES
            if budget <= best.size and (other := self._search.fastest(budget)):
                best = min(best, self._packed(other), key=_size_then_speed)
        if best.size >= self._search.unfused.peak:
            return min(best, self.unfused, key=_size_then_speed)
        return best


def _size_then_speed(draft: Draft) -> tuple[int, float]:
    return draft.size, draft.cover.instructions
