"""Chooses the layers that a quantiser must leave in float, because one scale would ruin them.

A quantiser gives each tensor one scale, from its range. That fails where a tensor holds parts of
very different sizes, and where the next layer needs values that are tiny beside the range.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from codegen.external.layers import MOVING_ROLES, Role, SourceLayer, Survey
from codegen.external.ranges import ValueRange

# A part of a model's input or output is kept apart if sharing would cost it more than one bit.
_END_RATIO = 2
# Float costs more inside a model, and gains differ a little anyway, so these may cost four bits.
_INNER_RATIO = 16
# A value within this many steps of 0 is too coarse to divide by, or to take the logarithm of.
_POLE_STEPS = 4
# A softmax's input that spans more than this holds a mask, such as attention's -10000.
_MASKED_WIDTH = 1000


def float_layers(survey: Survey, bits: int) -> set[SourceLayer]:
    model = _Model(survey, bits)
    return {
        *model.joining_parts(),
        *model.cutting_inputs(),
        *model.guarding_poles(),
        *model.taking_magnitudes(),
        *model.holding_extremes(),
    }


class _Model:
    def __init__(self, survey: Survey, bits: int) -> None:
        self.layers, self.outputs, self.bits = survey.layers, set(survey.outputs), bits
        seen = {name: extremes.seen for name, extremes in survey.extremes.items()}
        self.ranges = defaultdict(lambda: ValueRange(0, 0), seen)
        self.writers, self.readers = survey.writers, survey.readers
        self._before, self._after = survey.before, survey.after

    def joining_parts(self) -> set[SourceLayer]:
        """From where unlike parts meet to the model's output, or to where they part again."""
        at_end, inside = [], []
        # The width of the narrowest part in each tensor that was joined or moved.
        narrowest: dict[str, float] = {}
        for layer in self.layers:
            if layer.role is Role.RECURRENT:
                # Its states are finer than other tensors, and floats hand them on with no loss.
                narrowest.update(dict.fromkeys(layer.outputs, 0.0))
            elif _has_uneven_gains(layer):
                at_end.append(layer)
            elif layer.role in MOVING_ROLES:
                parts = [narrowest.get(name, self._part_width(name)) for name in layer.inputs]
                parts += [
                    float(np.abs(part).max(initial=0)) or math.inf for part in layer.constants
                ]
                least = min(parts, default=math.inf)
                if layer.role is not Role.CUT or not least:
                    narrowest.update(dict.fromkeys(layer.outputs, least))
                if layer.role is Role.JOIN and layer.outputs:
                    whole = self.ranges[layer.outputs[0]].width
                    at_end += [layer] * (whole > _END_RATIO * least)
                    inside += [layer] * (whole > _INNER_RATIO * least > 0)
        last = [self.writers[name] for name in self.outputs if name in self.writers]
        cuts = [layer for layer in self.layers if layer.role is Role.CUT]
        return self._between(at_end, last) | self._between(inside, cuts)

    def cutting_inputs(self) -> set[SourceLayer]:
        """From an input that holds unlike parts to where they are cut apart or made alike."""
        first = [
            layer
            for layer in self.layers
            if any(name not in self.writers for name in layer.inputs)
            and layer.role is not Role.JOIN
        ]
        recurrent = [layer for layer in self.layers if layer.role is Role.RECURRENT]
        giving_state = reached(recurrent, self._before, lambda layer: layer.role in MOVING_ROLES)
        # The width of the widest tensor that each was cut or moved from.
        widest: dict[str, float] = {}
        parting = []
        for layer in self.layers:
            if layer.role in (Role.CUT, Role.MOVE) and layer.inputs:
                whole = widest.get(layer.inputs[0], self.ranges[layer.inputs[0]].width)
                widest.update(dict.fromkeys(layer.outputs, whole))
                least = min(map(self._part_width, layer.outputs), default=math.inf)
                if layer.role is Role.CUT and (whole > _END_RATIO * least or layer in giving_state):
                    parting.append(layer)
            elif layer.inputs and layer.gains.size > 1:
                # If the largest gain meets only small values, the input's range is set by others.
                before, after = (
                    self.ranges[ends[0]].width for ends in (layer.inputs, layer.outputs)
                )
                if before * layer.gains[-1] > _INNER_RATIO * after:
                    parting.append(layer)
        found = self._between(first, parting)
        # A cut beside those would otherwise round its piece at the scale of the whole.
        wholes = {name for layer in found for name in layer.inputs}
        beside = [layer for name in wholes for layer in self.readers[name]]
        cuts = [layer for layer in self.layers if layer.role is Role.CUT]
        return found | self._between(beside, cuts)

    def guarding_poles(self) -> set[SourceLayer]:
        """Those that keep a value from 0, as `log(x + 1e-6)` does. Rounding would undo that."""
        poles = [
            layer
            for layer in self.layers
            if layer.role is Role.POLE and any(map(self._nears_zero, layer.inputs[-1:]))
        ]
        floors = {
            layer
            for layer in self.layers
            for name in layer.outputs
            if layer.role is Role.CLAMP and self.ranges[name].gap and self._nears_zero(name)
        }
        return reached(poles, self._small_sources) | floors

    def taking_magnitudes(self) -> set[SourceLayer]:
        """From squares to the root of their sum. A rounded square keeps only half of its bits."""
        found: set[SourceLayer] = set()
        for root in (layer for layer in self.layers if layer.role is Role.ROOT):
            own = reached([root], self._small_sources, lambda x: x.role is not Role.WEIGHTED)
            if any(x.role in (Role.SUM, Role.OTHER) and not x.is_function for x in own):
                found |= own
        return found

    def holding_extremes(self) -> set[SourceLayer]:
        """Those that read or write infinity, NaN, or the huge values that mask a softmax."""

        def masks(layer: SourceLayer) -> list[str]:
            return [name for name in layer.inputs if self.ranges[name].width > _MASKED_WIDTH]

        softmaxes = [layer for layer in self.layers if layer.role is Role.SOFTMAX and masks(layer)]
        masking = reached(
            softmaxes,
            lambda layer: self._writers(masks(layer)),
            lambda layer: layer.role is not Role.WEIGHTED,
        )
        return masking | {
            layer
            for layer in self.layers
            if any(self.ranges[name].width == math.inf for name in layer.inputs + layer.outputs)
        }

    def _between(
        self, starts: Iterable[SourceLayer], ends: Iterable[SourceLayer]
    ) -> set[SourceLayer]:
        """The layers on the paths from a start to an end, of those that keep parts throughout."""

        def keeps_parts(layer: SourceLayer) -> bool:
            return layer.keeps_parts

        after = reached(filter(keeps_parts, starts), self._after, keeps_parts)
        return after & reached(filter(keeps_parts, ends), self._before, keeps_parts)

    def _small_sources(self, layer: SourceLayer) -> Iterable[SourceLayer]:
        """Those that give it a divisor that comes near 0, or a size that does."""
        if layer.role is Role.POLE:
            return self._writers(filter(self._nears_zero, layer.inputs[-1:]))
        if layer.role is Role.WEIGHTED:
            return ()
        sizes = (name for name in layer.inputs if self.ranges[name].low >= 0)
        return self._writers(filter(self._nears_zero, sizes))

    def _writers(self, names: Iterable[str]) -> Iterator[SourceLayer]:
        return (self.writers[name] for name in names if name in self.writers)

    def _part_width(self, name: str) -> float:
        """A part that is all zeros is exact at any scale."""
        return self.ranges[name].width or math.inf

    def _nears_zero(self, name: str) -> bool:
        found = self.ranges[name]
        return found.gap < _POLE_STEPS * found.width / (1 << self.bits)


def _has_uneven_gains(layer: SourceLayer) -> bool:
    """Whether it changes units, as from shares of a picture to pixels for some channels."""
    gains = layer.gains
    # Among many learnt gains one is near 0 by chance, so more of them must differ by more.
    return bool(gains.size > 1 and gains[-1] > _INNER_RATIO * (gains.size - 1) * gains[0])


def reached(
    starts: Iterable[SourceLayer],
    neighbours: Callable[[SourceLayer], Iterable[SourceLayer]],
    is_passed: Callable[[SourceLayer], bool] = lambda _: True,
) -> set[SourceLayer]:
    """The starts, and all that can be reached from them through layers that `is_passed` takes."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        for layer in neighbours(waiting.pop()):
            if layer not in found and is_passed(layer):
                found.add(layer)
                waiting.append(layer)
    return found
