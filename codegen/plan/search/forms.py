"""The forms that the search may give one layer, priced for each height of slice.

A form's scratch is live only during the layer's own calls. Under a budget, each layer of an edge
can therefore take the fastest form that fits beside the tensors, whatever its neighbours take.
"""

from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from codegen.kernels.choice import Candidate
from codegen.kernels.cost import Calls, weight_traffic
from codegen.ops.storage import Storage
from codegen.plan.search.estimate import calls_of, layer_cycles
from codegen.plan.slices.bands import bands_of
from codegen.target import Memory

# Of the forms that run a whole layer within this many times the cycles of the fastest, only the one
# with the least RAM is offered. A smaller gain is within the error of the estimate.
_AS_FAST = 1.01

# The candidates among which the search may choose for one layer, the best for a whole layer first.
Offer = tuple[Candidate, ...]


class PricedForm(NamedTuple):
    step: Candidate
    # The kernel's own cycles, without the waits that depend on where its operands lie.
    cycles: float
    # Those cycles, less the waits for weights in flash that it saves over the leanest form.
    net_cycles: float
    # The part of its scratch that only buys speed, which is known without lowering the layer.
    spare_bytes: int


class LayerForms:
    """One layer's forms. The leanest, which spends the least RAM on speed, gives the geometry."""

    def __init__(self, offer: Offer, storage: Storage, flash: Memory) -> None:
        self._storage, self._flash = storage, flash
        self.leanest = leanest(offer)
        larger = (step for step in offer if _spare(step) > _spare(self.leanest))
        self._others = sorted(larger, key=_spare)
        self.bands = bands_of(self.leanest, storage)
        self.priced = cache(self._priced)
        self._can_cascade = cache(lambda step: _geometry(step) == _geometry(self.leanest))
        self._waits = cache(self._weight_waits)

    @cached_property
    def in_pieces(self) -> "LayerForms":
        """The forms for a chain, in which a reduction keeps running totals."""
        step = self.leanest.in_pieces
        return self if step is self.leanest else LayerForms((step,), self._storage, self._flash)

    def within(self, height: int | None, free_bytes: int) -> Iterator[PricedForm]:
        """Fastest first, the forms whose spare bytes fit. The leanest always comes last."""
        *others, last = self.priced(height)
        for form in others:
            if form.spare_bytes <= free_bytes and (height is None or self._can_cascade(form.step)):
                yield form
        yield last

    def least_cycles(self, height: int, free_bytes: int) -> float:
        """A lower bound on the net cycles of a form that fits, found without lowering any."""
        for form in self.priced(height):
            if form.spare_bytes <= free_bytes:
                break
        return form.net_cycles

    def _priced(self, height: int | None) -> list[PricedForm]:
        """For calls of `height` bands, or for the whole layer if that is None.

        The fastest comes first, and each later one is slower but needs less RAM.
        """
        if height is None:
            return self._worth_their_ram(list(self._whole.values()))
        calls = calls_of(self.bands, height)
        forms = [self._price(self.leanest, calls)]
        # A form that is not worth its RAM for the whole layer is not worth it for a slice.
        most = self.priced(None)[0].spare_bytes
        for step in self._filled_by(max(pixels for _, pixels in calls)):
            # Slices are no faster than one call, so a form that is slower even then is not priced.
            if _spare(step) <= most and self._whole[step].net_cycles < forms[-1].net_cycles:
                form = self._price(step, calls)
                if form.net_cycles < forms[-1].net_cycles:
                    forms.append(form)
        return forms[::-1]

    @cached_property
    def _whole(self) -> dict[Candidate, PricedForm]:
        calls = calls_of(self.bands, self.bands.count)
        return {step: self._price(step, calls) for step in (self.leanest, *self._others)}

    def _worth_their_ram(self, forms: list[PricedForm]) -> list[PricedForm]:
        """Fastest first, the forms that no smaller one nearly matches. `forms` rise in size."""
        waits = self._waits(self.leanest)
        kept: list[PricedForm] = []
        while forms:
            enough = _AS_FAST * (min(form.net_cycles for form in forms) + waits)
            kept.append(next(form for form in forms if form.net_cycles + waits <= enough))
            forms = [form for form in forms if form.spare_bytes < kept[-1].spare_bytes]
        return kept

    def _filled_by(self, pixels: int) -> Iterator[Candidate]:
        """Leaves out a form if a smaller one of its kind already holds all of a call's pixels."""
        large_enough: set[Hashable] = set()
        for step in (self.leanest, *self._others):
            speed = step.kernel.speed
            kind = step.backend, step.kernel.name, speed.block_bytes
            if step is not self.leanest and not (speed.panel > pixels and kind in large_enough):
                yield step
            if speed.panel >= pixels:
                large_enough.add(kind)

    def _price(self, step: Candidate, calls: Calls) -> PricedForm:
        cycles = layer_cycles(step, calls, self._flash)
        saved = self._waits(self.leanest) - self._waits(step)
        return PricedForm(step, cycles, cycles - saved, _spare(step))

    def _weight_waits(self, step: Candidate) -> float:
        return weight_traffic(step, [(1, step.pixels)], self._flash) * self._flash.price


def leanest(offer: Offer) -> Candidate:
    """The best of the candidates that spend the least RAM on speed."""
    return min(offer, key=_spare)


def _spare(step: Candidate) -> int:
    return step.kernel.speed.spare_bytes


def _geometry(step: Candidate) -> Hashable:
    """Forms that agree in this make the same calls in a cascade, and need the same line buffers."""
    lowering = step.lowering
    carried = tuple(scratch for scratch in lowering.scratch if scratch.carried)
    return lowering.layout, lowering.splits_image, tuple(lowering.inputs), carried
