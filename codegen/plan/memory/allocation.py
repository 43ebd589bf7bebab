"""Gives blocks offsets so that no two that are live together overlap, in as few bytes as it can.

The problem is NP-hard, and the sum of the blocks live at the busiest moment is its lower bound.
A backtracking search for exactly that bound nearly always succeeds on neural networks. It is
limited by a count of attempts, not by time, so that every machine gives the same answer.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

_SPARE_ATTEMPTS = 4000
_BISECTIONS = 6


class Block(NamedTuple):
    size: int
    live: range


# For pairs of blocks that may partly overlap: the first one's offset less the second's must not
# lie strictly between two bounds.
Clashes = Mapping[tuple[int, int], tuple[int, int]]


def peak_live_size(blocks: Sequence[Block], clashes: Clashes | None = None) -> int:
    savings = []
    for (i, j), (low, high) in (clashes or {}).items():
        (size, live), (other, other_live) = blocks[i], blocks[j]
        distances = (min(low, 0), max(high, other - size))
        together = min(max(other, d + size) - min(d, 0) for d in distances)
        both = range(max(live.start, other_live.start), min(live.stop, other_live.stop))
        savings.append(Block(together - size - other, both))
    changes: Counter[int] = Counter()
    for block in (*blocks, *savings):
        changes[block.live.start] += block.size
        changes[block.live.stop] -= block.size
    return max(accumulate(changes[time] for time in sorted(changes)), default=0)


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((o + block.size for block, o in zip(blocks, offsets, strict=True)), default=0)


def offsets_of(blocks: Sequence[Block], clashes: Clashes | None = None) -> list[int]:
    clashes = clashes or {}
    allocator = _Allocator(blocks, clashes)
    indices = range(len(blocks))
    by_size = sorted(indices, key=lambda i: -blocks[i].size)
    orders = (
        sorted(by_size, key=lambda i: blocks[i].live.start),
        sorted(by_size, key=lambda i: -blocks[i].live.stop),
        sorted(by_size, key=lambda i: -len(blocks[i].live)),
        by_size,
    )
    best = allocator.lowest_first(by_size)
    too_small = peak_live_size(blocks, clashes) - 1
    limit = too_small + 1
    # Offsets are sums of sizes, so a limit that is one keeps every block aligned.
    unit = math.gcd(*(block.size for block in blocks), *chain(*clashes.values())) or 1
    for _ in range(1 + _BISECTIONS):
        if not too_small < limit < extent(blocks, best):
            break
        found = next(filter(None, (allocator.search(order, limit) for order in orders)), None)
        if found:
            best = found
        else:
            too_small = limit
        limit = (too_small + extent(blocks, best)) // 2 // unit * unit
    return best


class _Allocator:
    def __init__(self, blocks: Sequence[Block], clashes: Clashes) -> None:
        self._blocks = blocks
        # For each block, those that are live with it, and the distances at which they clash.
        self._neighbours: list[list[tuple[int, int, int]]] = [[] for _ in blocks]
        # Backtracking often returns to a block whose neighbours lie just as they did before.
        self._positions_among = cache(self._gap_ends)
        live: list[int] = []
        for index in sorted(range(len(blocks)), key=lambda i: blocks[i].live.start):
            live = [other for other in live if blocks[other].live.stop > blocks[index].live.start]
            for other in live:
                i, j = (other, index) if (other, index) in clashes else (index, other)
                low, high = clashes.get((i, j), (-blocks[i].size, blocks[j].size))
                self._neighbours[i].append((j, low, high))
                self._neighbours[j].append((i, -high, -low))
            live.append(index)

    def lowest_first(self, order: Sequence[int]) -> list[int]:
        """Places each block in the lowest gap that holds it, which always succeeds."""
        offsets: dict[int, int] = {}
        enough = sum(block.size for block in self._blocks)
        for index in order:
            offsets[index] = min(self._positions(index, offsets, enough))
        return [offsets[index] for index in range(len(order))]

    def search(self, order: Sequence[int], limit: int) -> list[int] | None:
        """Places the blocks in this order below `limit`, each against one end of a gap."""
        offsets: dict[int, int] = {}
        untried: list[Iterator[int]] = []
        for _ in range(len(order) + _SPARE_ATTEMPTS):
            if len(offsets) == len(order):
                return [offsets[index] for index in range(len(order))]
            index = order[len(offsets)]
            if len(untried) == len(offsets):
                untried.append(iter(self._positions(index, offsets, limit)))
            offset = next(untried[-1], None)
            if offset is not None:
                offsets[index] = offset
            elif offsets:
                untried.pop()
                offsets.popitem()
            else:
                break
        return None

    def _positions(self, index: int, offsets: dict[int, int], limit: int) -> list[int]:
        placed = tuple([offsets.get(other) for other, _, _ in self._neighbours[index]])
        return self._positions_among(index, placed, limit)

    def _gap_ends(self, index: int, placed: tuple[int | None, ...], limit: int) -> list[int]:
        """The offsets that a block may take, given the offset of each neighbour that has one.

        The best comes first: beside whatever will stay longest, so that freed space joins up.
        """
        size, live = self._blocks[index]
        taken = sorted(
            (
                (min(offset + low + size, limit), offset + high, self._blocks[other].live)
                for (other, low, high), offset in zip(self._neighbours[index], placed, strict=True)
                if offset is not None and low < high
            ),
            key=lambda barred: barred[:2],
        )
        ranked = []
        floor, below = 0, live
        for start, stop, above in (*taken, (limit, limit, live)):
            if start - floor >= size:
                ranked.append((-_shared_time(live, below), floor))
                ranked.append((-_shared_time(live, above), start - size))
            if stop > floor:
                floor, below = stop, above
        return list(dict.fromkeys(offset for _, offset in sorted(ranked)))


def _shared_time(a: range, b: range) -> int:
    return min(a.stop, b.stop) - max(a.start, b.start)
