"""Shares a solution's buffers out between main memory and the slow ones, the busiest first."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from codegen.kernels.cost import Cost
from codegen.plan.memory.allocation import Block, peak_live_size
from codegen.plan.memory.lifetimes import lifetimes
from codegen.plan.schedule import Buffer, Call, Copy, counted
from codegen.plan.search.estimate import bytes_touched, slow_price
from codegen.plan.search.frontier import Frontier, Solution
from codegen.support import limits
from codegen.target import KEPT_MEMORY, MAIN_MEMORY
from codegen.target.options import Arena, Options

# Allocation leaves gaps, so each try fills a memory that overflowed less.
_TRIES = 8


class Spill:
    def __init__(self, frontier: Frontier, solution: Solution, options: Options) -> None:
        self._frontier, self._solution, target = frontier, solution, options.target
        self._is_borrowed = options.arena is Arena.CALLER
        memories = {MAIN_MEMORY: target.ram, **target.slow}
        self._sizes = {
            name: limits.MEMORY_BYTES if memory.size is None else memory.size
            for name, memory in memories.items()
        }
        self._prices = {name: slow_price(target, name) for name in target.slow}
        self._unit = max(frontier.banks.unit, *(memory.alignment for memory in memories.values()))
        schedule = solution.finished().schedule
        self._lives = {b: live for b, live in lifetimes(schedule).items() if _tier(b) in memories}
        # What the search has put in main memory as in a bank stays there.
        staged = (b for b in self._lives if b.memory in frontier.banks.names)
        self._pinned = dict.fromkeys(staged, MAIN_MEMORY)

        self._traffic: Counter[Buffer] = Counter()
        # The far sides of copies into main memory.
        self._far: set[Buffer] = set()
        uses = {}
        for leaf, times in counted(schedule.body):
            for access in leaf.accesses:
                if isinstance(leaf, Call):
                    uses[leaf.step, access.parameter] = access.buffer
                else:
                    self._traffic[access.buffer] += times * access.region.count * access.dtype.size
            if isinstance(leaf, Copy) and any(a.buffer in self._pinned for a in leaf.accesses):
                self._far.update(access.buffer for access in leaf.accesses)
        for (step, name), buffer in uses.items():
            size = step.tensors[name].nbytes if name in step.tensors else buffer.size
            self._traffic[buffer] += bytes_touched(step, name, size, target.flash)

        # Bytes that two buffers have in common, if they are in one memory.
        self._shared: dict[Buffer, dict[Buffer, int]] = defaultdict(dict)
        overwrites = ((*pair, 0, 0) for pair in schedule.overwrites.items())
        for result, source, low, high in (*overwrites, *schedule.trails):
            pair = [Block(buffer.size, range(1)) for buffer in (result, source)]
            size = result.size + source.size - peak_live_size(pair, {(0, 1): (low, high)})
            self._shared[result][source] = self._shared[source][result] = max(size, 0)

    def best(self) -> Solution:
        """It overflows only if the last memory is too small."""
        capacities = dict(self._sizes)
        for attempt in range(_TRIES + 1):
            homes = self._homes(capacities)
            moved = {b.name: self._memory(b, name) for b, name in homes.items()}
            solution = self._frontier.relocated(self._solution, moved)
            sizes = {**solution.allocated.sizes, MAIN_MEMORY: solution.size}
            full = [name for name in list(capacities)[:-1] if sizes[name] > self._sizes[name]]
            if not full:
                break
            for name in full:
                less = (sizes[name] - self._sizes[name]) << attempt // 2
                capacities[name] = capacities[name] - less if attempt + 1 < _TRIES else 0
        cycles = sum(
            self._traffic[b] * (self._prices.get(name, 0) - self._prices.get(b.memory, 0))
            for b, name in homes.items()
        )
        cost = solution.route.cost.plus(Cost(round(cycles)))
        return solution._replace(route=solution.route._replace(cost=cost))

    def _memory(self, buffer: Buffer, tier: str) -> str:
        is_kept = tier == MAIN_MEMORY and buffer.persistent and self._is_borrowed
        return KEPT_MEMORY if is_kept else tier

    def _homes(self, capacities: Mapping[str, int]) -> dict[Buffer, str]:
        # Time starts at -1, which is thus the last element.
        moments = max((live.stop for live in self._lives.values()), default=0) + 1
        loads = {name: np.zeros(moments, np.int64) for name in capacities}
        homes: dict[Buffer, str] = {}
        movable = (buffer for buffer in self._lives if buffer not in self._pinned)
        busiest = sorted(movable, key=lambda b: -self._traffic[b] / max(b.size, 1))
        for buffer in (*self._pinned, *busiest):
            times = np.array(self._lives[buffer])
            choices = [
                name for name in capacities if name != MAIN_MEMORY or buffer not in self._far
            ]
            for name in [MAIN_MEMORY] if buffer in self._pinned else choices:
                load = loads[name][times] + buffer.size + -buffer.size % self._unit
                for other, size in self._shared[buffer].items():
                    if homes.get(other) == name:
                        load[np.isin(times, self._lives[other])] -= size
                if load.max() <= capacities[name]:
                    break
            homes[buffer], loads[name][times] = name, load
        return homes


def _tier(buffer: Buffer) -> str:
    return MAIN_MEMORY if buffer.memory == KEPT_MEMORY else buffer.memory
