"""Finds the cheapest way to pass one layer's operands through the free part of the banks."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.kernels.cost import Cost, work
from codegen.kernels.protocol import MAC_OPERANDS, OUTPUT
from codegen.plan.search.estimate import MAIN_WEIGHT, Banks, copy_cycles, slicing_cycles
from codegen.plan.slices.tiling import Footprints, Tiling, channel_block, operand_types, slice_sizes
from codegen.support import limits


@dataclass(frozen=True)
class Staging:
    tiling: Tiling = field(default_factory=Tiling)
    # The bank that holds each operand's current slice. Other operands are used where they lie.
    banks: Mapping[str, str] = field(default_factory=dict)
    # Operands that change with every call get room for two slices, so that copies overlap calls.
    double_buffered: bool = False

    @property
    def is_cut(self) -> bool:
        return self.tiling != Tiling()


class Option(NamedTuple):
    cost: Cost
    staging: Staging


class _Mode(NamedTuple):
    staged: tuple[str, ...]
    # A MAC's two operands must be in different banks.
    apart: bool = False
    double_buffered: bool = False


# Free bytes in each bank, and the bank's index for each operand that already lies in one.
Free = tuple[int, ...]
Resident = tuple[tuple[str, int], ...]
# Cuts a count into at most so many parts, whose size the function accepts.
_Cutter = Callable[[int, int, Callable[[int], Option | None]], Option | None]


def staging_key(step: Candidate) -> Hashable:
    """Layers with equal keys can share one search."""
    lowering = step.lowering
    constants = tuple((c.data.size, c.along, c.stride, c.model_bytes) for c in lowering.constants)
    slicing = (lowering.layout, lowering.channel_block, lowering.splits_image, lowering.fast)
    types = tuple(operand_types(step).items())
    return slicing, types, constants, lowering.scratch, step.kernel.speed, step.op.kind


class StagingSearch:
    """Its costs are the cycles that slices, memories and copies add to the kernel's own."""

    def __init__(self, step: Candidate, banks: Banks) -> None:
        self._step, self._banks, self._lowering = step, banks, step.lowering
        self._footprints = Footprints(step)
        self._whole = self._footprints.of(Tiling())
        self._required = tuple(name for name in self._whole if name in step.lowering.fast)
        self._work = work(step)
        self._prices = {name: banks.price(step, name) for name in self._whole}
        self._in_place = {n: banks.in_place(step, n, f.moved_bytes) for n, f in self._whole.items()}
        self._paying = [
            name
            for name, cycles in self._in_place.items()
            if any(banks.sizes)
            and cycles > copy_cycles(self._whole[name].moved_bytes, self._prices[name])
            and name not in self._required
            and all(name != scratch.name for scratch in step.lowering.scratch)
        ]
        self.best = cache(self._best)

    @property
    def fits(self) -> bool:
        return self._fits(self._banks.sizes, _fewest)

    def _fits(self, free: Free, cut: _Cutter) -> bool:
        return any(self._options(free, (), _Mode(self._required), lambda _: True, cut))

    @cached_property
    def least_growth(self) -> tuple[str, int]:
        """The bank that must grow least for the layer to be staged, and its size then."""
        banks = self._banks
        enough = sum(banks.padded(f.slice_bytes) for f in self._footprints.of(Tiling()).values())
        sizes = range(0, enough + 1, banks.unit)

        def needed(bank: int) -> int:
            def works(size: int) -> bool:
                return self._fits((*banks.sizes[:bank], size, *banks.sizes[bank + 1 :]), _most)

            return sizes[bisect_left(sizes, True, key=works)]

        needs = list(map(needed, range(len(banks.names))))
        bank = min(range(len(needs)), key=lambda i: needs[i] - banks.sizes[i])
        return banks.names[bank], needs[bank]

    def _best(self, free: Free, resident: Resident) -> Option | None:
        layout, homes = self._lowering.layout, dict(resident)
        by_rows = layout.skips_rows and len(layout.whole.rows) <= limits.SLICES
        best: Option | None = None

        def promising(mode: _Mode, channel_slices: int) -> bool:
            tilings = [Tiling(), *[Tiling(rows=1)] * by_rows]
            floor = min(self._traffic(tiling, homes, mode, least=True) for tiling in tilings)
            calls = (channel_slices - 1) * self._step.kernel.speed.per_call
            return best is None or round(floor + calls) <= best.cost.cycles

        for mode in self._modes(homes):
            for option in self._options(free, resident, mode, partial(promising, mode), _fewest):
                best = option if best is None or option.cost < best.cost else best
        return best

    def _modes(self, homes: Mapping[str, int]) -> Iterator[_Mode]:
        """Each set of operands that may pass through the banks, the most promising first."""
        choices: list[tuple[tuple[str, ...], ...]] = [
            ((name,), ()) for name in self._paying if name not in homes
        ]
        if scratch := tuple(s.name for s in self._lowering.scratch if s.name not in self._required):
            choices.append((scratch, ()))
        required = tuple(name for name in self._required if name not in homes)
        for chosen in product(*choices):
            staged = sum(chosen, required)
            can_part = self._banks.shared(self._step) and {*MAC_OPERANDS} <= {*staged, *homes}
            for apart in (True, False) if can_part else (False,):
                if self._banks.dma and {*staged} - {*scratch}:
                    # DMA can then carry the output off too.
                    output = (OUTPUT,) * (OUTPUT not in (*staged, *homes))
                    yield _Mode((*staged, *output), apart, double_buffered=True)
                yield _Mode(staged, apart)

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

        if all(self._whole[name].moved_bytes == 0 for name in mode.staged):
            yield from filter(None, [fitted(Tiling())])
            return
        for blocks in slice_sizes(math.ceil(len(whole.channels) / block)):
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
        sizes = {
            name: self._banks.padded(
                footprints[name].slice_bytes
                * (2 if mode.double_buffered and footprints[name].changes else 1)
            )
            for name in mode.staged
        }
        if sum(sizes.values()) > sum(free):
            return None
        placed = _assign(list(sizes.items()), list(free), homes, mode.apart)
        if placed is None:
            return None
        step, (batches, rows, columns, channels) = self._step, self._footprints.slices(tiling)
        cycles = self._traffic(tiling, dict(resident), mode)
        cycles += slicing_cycles(step, batches, rows * columns, channels, self._banks.flash)
        if placed.get(MAC_OPERANDS[0], -1) == placed.get(MAC_OPERANDS[1]):
            cycles += self._banks.shared(step)
        left = (s.count * s.dtype.size for s in self._lowering.scratch if s.name not in sizes)
        cost = Cost(round(cycles), sum(sizes.values()) + MAIN_WEIGHT * sum(left))
        banks = {name: self._banks.names[placed[name]] for name in sizes}
        return Option(cost, Staging(tiling, banks, mode.double_buffered))

    def _traffic(
        self, tiling: Tiling, homes: Mapping[str, int], mode: _Mode, least: bool = False
    ) -> float:
        """With `least`, a bound for every tiling that moves no fewer bytes."""
        cycles = overlapped = 0.0
        for name, (_, moved, changes, copies) in self._footprints.of(tiling).items():
            if name in mode.staged:
                own = copy_cycles(moved, self._prices[name], min(copies, 1) if least else copies)
                cycles += own
                overlapped += own * (mode.double_buffered and (changes or least))
            elif name not in homes:
                cycles += max(self._in_place[name], self._banks.waits(self._step, name, moved))
        # Calls hide copies, though never so well that moving more bytes is free.
        return cycles - min(overlapped / 2, self._work)


def _most(count: int, most_parts: int, fitted: Callable[[int], Option | None]) -> Option | None:
    return fitted(math.ceil(count / most_parts))


def _fewest(count: int, most_parts: int, fitted: Callable[[int], Option | None]) -> Option | None:
    """The largest of `slice_sizes` that fits. Few parts are tried first, being cheap to judge."""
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
    for bank, available in enumerate(free):
        if size <= available:
            left = [*free[:bank], available - size, *free[bank + 1 :]]
            if (found := _assign(sizes[1:], left, {**homes, name: bank}, apart)) is not None:
                return found
    return None
