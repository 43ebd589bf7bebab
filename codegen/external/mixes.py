"""Gives every layer a precision, from those of the few that have a choice."""

from collections.abc import Iterator

from codegen.external.float_layers import float_layers, reached
from codegen.external.layers import Bond, Mix, Precision, SourceLayer, Survey


class Mixer:
    """`least` is the narrowest precision on offer, and `by_hand` has the user's own choices."""

    def __init__(self, survey: Survey, least: Precision, by_hand: Mix) -> None:
        self.survey, self.least = survey, least
        ruled_out = {
            *float_layers(survey, least),
            *(x for x in survey.layers if not x.can_be_integer),
        }
        named = {layer.name: layer for layer in survey.layers}
        self.by_hand = {
            part.name: precision
            for name, precision in by_hand.items()
            for part in self._merged_with(named[name])
            if part.can_be_integer
        }
        self._fixed = dict.fromkeys((layer.name for layer in ruled_out), Precision.FLOAT)
        self._fixed |= self.by_hand
        # For each layer, the one whose precision it takes: itself, if it has no bond to another.
        self.leaders: dict[str, str] = {}
        order = {layer: position for position, layer in enumerate(survey.layers)}
        for layer in survey.layers:
            sources = survey.before(layer) if layer.bond and layer.name not in self._fixed else []
            latest = max(sources, key=order.__getitem__, default=layer)
            self.leaders[layer.name] = self.leaders.get(latest.name, layer.name)

    @property
    def free(self) -> list[str]:
        """The layers whose precision is open, in the order that they run."""
        return [
            layer.name
            for layer in self.survey.layers
            if self.leaders[layer.name] == layer.name
            and not (layer.name in self._fixed or self._moves_an_input(layer))
        ]

    @property
    def narrowest(self) -> Mix:
        """Each free layer, at the least precision."""
        return dict.fromkeys(self.free, self.least)

    def mix(self, chosen: Mix) -> Mix:
        """From the precision of each free layer."""
        mix = self._spread({**chosen, **self._fixed})
        return mix | dict.fromkeys(self._stranded(mix), Precision.FLOAT)

    def alone(self, chosen: Mix) -> Mix:
        """With only these free layers in integers, to measure what they lose."""
        return self._spread(
            dict.fromkeys((*self.free, *self._fixed), Precision.FLOAT) | dict(chosen)
        )

    def _spread(self, given: Mix) -> dict[str, Precision]:
        mix = {name: given[leader] for name, leader in self.leaders.items() if leader in given}
        # What is left only moves the model's inputs, as finely as its readers need them.
        for layer in reversed(self.survey.layers):
            if layer.name not in mix:
                readers = (
                    mix[reader.name] for reader in self.survey.after(layer) if reader.outputs
                )
                mix[layer.name] = max(readers, default=max(given.values(), default=self.least))
        return mix

    def _moves_an_input(self, layer: SourceLayer) -> bool:
        return layer.bond is Bond.MOVES and bool(layer.inputs) and not self.survey.before(layer)

    def _merged_with(self, layer: SourceLayer) -> set[SourceLayer]:
        """Those that compile to one layer with it, and so to one name for the user."""

        def is_merged(own: SourceLayer) -> bool:
            return own.bond is Bond.CONTINUES

        def partners(own: SourceLayer) -> Iterator[SourceLayer]:
            yield from filter(is_merged, self.survey.after(own))
            yield from (x for x in self.survey.before(own) if is_merged(own) and x.is_function)

        return reached([layer], partners)

    def _stranded(self, mix: Mix) -> Iterator[str]:
        """Integer layers beside float ones that no layer with weights is among.

        To convert their values would cost more than integers save, and would lose precision.
        """

        def neighbours(layer: SourceLayer) -> list[SourceLayer]:
            return [x for x in (*self.survey.before(layer), *self.survey.after(layer)) if x.outputs]

        def is_integer(layer: SourceLayer) -> bool:
            return mix[layer.name] is not Precision.FLOAT

        seen: set[SourceLayer] = set()
        for start in filter(is_integer, self.survey.layers):
            if start not in seen:
                seen |= (island := reached([start], neighbours, is_integer))
                is_wanted = any(x.has_weights or x.name in self.by_hand for x in island)
                if not is_wanted and not all(is_integer(y) for x in island for y in neighbours(x)):
                    yield from (layer.name for layer in island)
