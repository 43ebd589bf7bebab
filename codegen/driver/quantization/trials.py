"""Measures and prices mixes, each of them once."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codegen.external.child import LibraryError
from codegen.external.layers import Draft, Mix, Precision
from codegen.external.quantisers import Quantiser
from codegen.harness.accuracy.limits import Judge, Losses
from codegen.ir import Op
from codegen.kernels.cost import whole_layer
from codegen.plan.analysis import Analysis

_Key = frozenset[tuple[str, Precision]]


@dataclass(frozen=True, eq=False)
class Priced:
    """A draft, as the compiler sees it."""

    draft: Draft
    analysis: Analysis

    @cached_property
    def _by_label(self) -> dict[str, str | None]:
        owners = self.draft.owners
        return {
            op.label: owners[op.index] for op in self.analysis.source.ops if op.index < len(owners)
        }

    def owner(self, op: Op) -> str | None:
        """The name of the float model's layer that a compiled one serves.

        A node's chief layer has the node's place as its number, and its others extend that label.
        """
        label = op.label
        while label and label not in self._by_label:
            label = label.rpartition("_")[0]
        return self._by_label.get(label)

    @cached_property
    def cycles(self) -> dict[Op, int]:
        """The estimate for each layer that has code, if it runs whole."""
        flash = self.analysis.options.target.flash
        best = (choice.candidates[0] for choice in self.analysis.choices)
        return {step.op: whole_layer(step, flash).cycles for step in best}

    @cached_property
    def costs(self) -> Counter[str | None]:
        """By the float model's layers: their cycles, and one more for each byte of constants.

        The bytes decide where floats are as fast as integers.
        """
        found: Counter[str | None] = Counter()
        for op, cycles in self.cycles.items():
            size = sum(tensor.nbytes for tensor in op.present_inputs if tensor.is_constant)
            found[self.owner(op)] += cycles + size
        return found


class Trials:
    """`analyse` reads the file at `scratch`. `few` picks the samples for a single layer's error."""

    def __init__(
        self,
        quantiser: Quantiser,
        judge: Judge,
        few: slice,
        analyse: Callable[[Path], Analysis],
        scratch: Path,
    ) -> None:
        self.judge, self._quantiser, self._few = judge, quantiser, few
        self._analyse, self._scratch = analyse, scratch
        self._measured: dict[_Key, Losses] = {}
        self._costs: dict[_Key, float] = {}

    @property
    def count(self) -> int:
        """Of the mixes that have been measured on all of the samples."""
        return len(self._measured)

    def priced(self, mix: Mix) -> Priced:
        draft = self._quantiser.draft(mix)
        self._scratch.write_bytes(draft.content)
        return Priced(draft, self._analyse(self._scratch))

    def cost(self, mix: Mix) -> float:
        """Infinite if it cannot be compiled."""
        if (key := frozenset(mix.items())) not in self._costs:
            priced = self.priced(mix)
            self._costs[key] = math.inf if priced.analysis.obstacles else priced.costs.total()
        return self._costs[key]

    def measurement(self, mix: Mix) -> Losses:
        if (key := frozenset(mix.items())) not in self._measured:
            self._measured[key] = self.judge.measure(self._quantiser.outputs(mix, slice(None)))
        return self._measured[key]

    def passes(self, mix: Mix) -> bool:
        """Whether it keeps the results and compiles. A library cannot write or run every mix."""
        try:
            is_accepted = self.judge.accepts(self.measurement(mix), is_selected=True)
            return is_accepted and self.cost(mix) < math.inf
        except LibraryError:
            return False

    def rough_error(self, mix: Mix) -> float:
        """On a few of the samples. Infinite if the library cannot write or run it."""
        try:
            return self.judge.error(self._quantiser.outputs(mix, self._few), self._few)
        except LibraryError:
            return math.inf

    def layer_costs(self, mix: Mix) -> Counter[str | None]:
        """Empty if the library cannot write it."""
        try:
            return self.priced(mix).costs
        except LibraryError:
            return Counter()
