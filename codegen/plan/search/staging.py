"""Finds the cheapest way to pass one layer's operands through the free part of the banks."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple

from codegen.kernels.protocol import MAC_OPERANDS, OUTPUT, Candidate, Constant, Lowering
from codegen.plan.slices.tiling import Footprints, Tiling, channel_block, operand_types
from codegen.support import limits

# Between plans that move equal bytes, these weigh other costs against that of a call.
_COPIES_PER_CALL = 16
SHARED_BANK_CALLS = 64
_NO_OVERLAP_FACTOR = 3


@dataclass(frozen=True)
class Staging:
    tiling: Tiling = field(default_factory=Tiling)
    # The bank that holds each operand's current slice. Other operands are used where they lie.
    banks: Mapping[str, str] = field(default_factory=dict)
    # Operands that change with every call get room for two slices, so that copies overlap calls.
    double_buffered: bool = False


class Cost(NamedTuple):
    """Compared in this order."""

    moved_bytes: int = 0
    # Calls, weighted as above.
    effort: int = 0
    bank_bytes: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))


class Option(NamedTuple):
    cost: Cost
    staging: Staging


class Banks(NamedTuple):
    """The fast memories, as the planner sees them."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    # Every buffer takes a multiple of this.
    unit: int
    dma: bool

    def padded(self, size: int) -> int:
        return size + -size % self.unit

    def capped(self, most: int) -> "Banks":
        sizes = (min(size, most) for size in self.sizes)
        return self._replace(sizes=tuple(size - size % self.unit for size in sizes))


class _Mode(NamedTuple):
    # A MAC's two operands must be in different banks.
    apart: bool
    double_buffered: bool


# Free bytes in each bank, and the bank's index for each operand that already lies in one.
Free = tuple[int, ...]
Resident = tuple[tuple[str, int], ...]
# Cuts a count into at most so many parts, whose size the function accepts.
_Cutter = Callable[[int, int, Callable[[int], Option | None]], Option | None]


def fetched_constants(lowering: Lowering) -> list[Constant]:
    """Those that go through a bank. Scales and the like are read where they lie."""
    return [c for c in lowering.constants if c.model_bytes or c.name in lowering.fast]


def staging_key(step: Candidate) -> Hashable:
    """Layers with equal keys can share one search."""
    lowering = step.lowering
    constants = tuple((c.data.size, c.along, c.stride, c.model_bytes) for c in lowering.constants)
    slicing = (lowering.layout, lowering.channel_block, lowering.splits_image, lowering.fast)
    return slicing, tuple(operand_types(step).items()), constants, lowering.scratch


class StagingSearch:
    def __init__(self, step: Candidate, banks: Banks) -> None:
        self._banks = banks
        self._lowering = lowering = step.lowering
        self._footprints = Footprints(step)
        constants = (constant.name for constant in fetched_constants(lowering))
        self._fetched = (*lowering.inputs, *constants, *(s.name for s in lowering.scratch))
        self._is_mac = set(MAC_OPERANDS) <= set(self._fetched)
        self.best = cache(self._best)

    def unstaged(self, resident: Resident) -> Option:
        return Option(Cost(self._moved_bytes(Tiling(), resident), 1), Staging())

    @cached_property
    def least_growth(self) -> tuple[str, int]:
        """The bank that must grow least for the layer to be staged, and its size then."""
        banks = self._banks
        enough = sum(banks.padded(f.slice_bytes) for f in self._footprints.of(Tiling()).values())
        sizes = range(0, enough + 1, banks.unit)

        def needed(bank: int) -> int:
            def works(size: int) -> bool:
                free = (*banks.sizes[:bank], size, *banks.sizes[bank + 1 :])
                return any(self._options(free, (), _Mode(False, False), lambda _: True, _most))

            return sizes[bisect_left(sizes, True, key=works)]

        needs = list(map(needed, range(len(banks.names))))
        bank = min(range(len(needs)), key=lambda i: needs[i] - banks.sizes[i])
        return banks.names[bank], needs[bank]

    def _best(self, free: Free, resident: Resident) -> Option | None:
        layout = self._lowering.layout
        by_rows = layout.skips_rows and len(layout.whole.rows) <= limits.SLICES
        tilings = [Tiling(), *[Tiling(rows=1)] * by_rows]
        floor = min(self._moved_bytes(tiling, resident) for tiling in tilings)
        best: Option | None = None

        def promising(mode: _Mode, calls: int) -> bool:
            return best is None or (floor, self._effort(calls, mode)) <= best.cost[:2]

        for apart in (True, False) if self._is_mac else (False,):
            for double_buffered in (True, False) if self._banks.dma else (False,):
                mode = _Mode(apart, double_buffered)
                for option in self._options(
                    free, resident, mode, partial(promising, mode), _fewest
                ):
                    if best is None or option.cost < best.cost:
                        best = option
        return best

    def _options(
        self,
        free: Free,
        resident: Resident,
        mode: _Mode,
        promising: Callable[[int], bool],
        cut: _Cutter,
    ) -> Iterator[Option]:
        """For each count of channel slices, the tallest slices that fit."""
        whole, block = self._lowering.layout.whole, channel_block(self._lowering)

        def fitted(tiling: Tiling) -> Option | None:
            return self._fitted(tiling, free, resident, mode)

        for blocks in _slice_sizes(math.ceil(len(whole.channels) / block)):
            channels = blocks * block
            slices = math.ceil(len(whole.channels) / channels)
            allowed = limits.SLICES // slices
            if not allowed or not promising(slices):
                return
            allowed = allowed if self._lowering.splits_image else 1
            for outermost in (True, False) if slices > 1 else (True,):
                yield from self._image_options(fitted, cut, channels, outermost, allowed)

    def _image_options(
        self,
        fitted: Callable[[Tiling], Option | None],
        cut: _Cutter,
        channels: int,
        outer: bool,
        allowed: int,
    ) -> Iterator[Option]:
        layout = self._lowering.layout
        height, width = len(layout.whole.rows), len(layout.whole.columns)
        by_rows = cut(height, allowed, lambda n: fitted(Tiling(n, None, channels, outer)))
        if by_rows:
            yield by_rows
        if height <= allowed and (layout.skips_rows or not by_rows):
            most = allowed // height
            by_columns = cut(width, most, lambda n: fitted(Tiling(1, n, channels, outer)))
            if by_columns:
                yield by_columns

    def _fitted(self, tiling: Tiling, free: Free, resident: Resident, mode: _Mode) -> Option | None:
        footprints, homes = self._footprints.of(tiling), dict(resident)
        # An output is written once, so staging it gains nothing unless DMA then carries it off.
        stages_output = OUTPUT in self._lowering.fast or mode.double_buffered
        sizes = {
            name: self._banks.padded(
                footprints[name].slice_bytes
                * (2 if mode.double_buffered and footprints[name].streams else 1)
            )
            for name in (*self._fetched, *[OUTPUT] * stages_output)
            if name not in homes
        }
        if sum(sizes.values()) > sum(free):
            return None
        placed = _assign(list(sizes.items()), list(free), homes, mode.apart)
        if placed is None:
            return None
        extra_calls = sum(footprints[name].extra_copies for name in sizes) // _COPIES_PER_CALL
        effort = self._effort(self._footprints.calls(tiling) + extra_calls, mode)
        cost = Cost(self._moved_bytes(tiling, resident), effort, sum(sizes.values()))
        banks = {name: self._banks.names[placed[name]] for name in sizes}
        return Option(cost, Staging(tiling, banks, mode.double_buffered))

    def _moved_bytes(self, tiling: Tiling, resident: Resident) -> int:
        homes = dict(resident)
        return sum(f.moved_bytes for n, f in self._footprints.of(tiling).items() if n not in homes)

    def _effort(self, calls: int, mode: _Mode) -> int:
        if self._banks.dma and calls > 1 and not mode.double_buffered:
            calls *= _NO_OVERLAP_FACTOR
        return calls + SHARED_BANK_CALLS * (self._is_mac and not mode.apart)


def _slice_sizes(count: int) -> Iterator[int]:
    """The sizes that cut `count` into ever more parts, each as even as it can be."""
    size = count
    while size > 1:
        yield size
        size = math.ceil(count / math.ceil(count / (size - 1)))
    yield 1


def _most(count: int, most_parts: int, fitted: Callable[[int], Option | None]) -> Option | None:
    return fitted(math.ceil(count / most_parts))


def _fewest(count: int, most_parts: int, fitted: Callable[[int], Option | None]) -> Option | None:
    """The largest of `_slice_sizes` that fits. Few parts are tried first, being cheap to judge."""
    parts = range(1, min(count, most_parts) + 1)

    def attempt(index: int) -> Option | None:
        return fitted(math.ceil(count / parts[index]))

    low = high = 0
    while not attempt(high):
        if high == len(parts) - 1:
            return None
        low, high = high + 1, min(2 * high + 1, len(parts) - 1)
    return attempt(bisect_left(range(high), True, low, key=lambda i: bool(attempt(i))))


def _assign(
    sizes: Sequence[tuple[str, int]], free: list[int], homes: dict[str, int], apart: bool
) -> dict[str, int] | None:
    """Adds a bank for each operand to `homes`, preferring those that the target lists first."""
    if not sizes:
        return None if apart and len({homes[name] for name in MAC_OPERANDS}) == 1 else homes
    name, size = sizes[0]
    for bank, room in enumerate(free):
        if size <= room:
            left = [*free[:bank], room - size, *free[bank + 1 :]]
            if (found := _assign(sizes[1:], left, {**homes, name: bank}, apart)) is not None:
                return found
    return None
