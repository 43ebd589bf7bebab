"""Searches for the cheapest mix that keeps a model's results, if the narrowest does not.

1. Each layer is quantised alone, to see what it loses, and is priced at each precision.
2. Squared errors roughly add up. That gives an order in which to widen layers: the most error
   removed for its cost goes first. Bisection finds how far along that order the limit is met.
3. Each widened layer is tried narrower again, the dearest first, since later ones may have made
   it needless.

The first stage only guides. What is accepted was measured and priced as a whole.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping

from codegen.driver.quantization.trials import Trials
from codegen.external.layers import Mix, Precision
from codegen.external.mixes import Mixer
from codegen.support import progress
from codegen.support.errors import Refusal

# In a model with more free layers, neighbours share a precision. With `_MOST_NARROWINGS`, this
# bounds the search by a count, so that its result does not depend on the machine's speed.
_MOST_GROUPS = 48
_MOST_NARROWINGS = 32
# An error past this many times the values says no more than this does.
_USELESS = 100.0

# Free layers that share a precision.
_Group = tuple[str, ...]
_Choice = Mapping[_Group, Precision]


def cheapest_mix(mixer: Mixer, trials: Trials) -> Mix:
    """The precision of each free layer."""
    return _Search(mixer, trials).run()


class _Search:
    def __init__(self, mixer: Mixer, trials: Trials) -> None:
        self._mixer, self._trials, free = mixer, trials, mixer.free
        size = -(-len(free) // _MOST_GROUPS) or 1
        self._groups = [tuple(free[start : start + size]) for start in range(0, len(free), size)]
        self._precisions = [each for each in Precision if each >= mixer.least]
        # By a group and its precision.
        self._squared_errors: dict[tuple[_Group, Precision], float] = defaultdict(float)
        self._costs: dict[tuple[_Group, Precision], int] = defaultdict(int)

    def run(self) -> Mix:
        widest = self._trials.measurement(self._mix(dict.fromkeys(self._groups, Precision.FLOAT)))
        if not self._trials.judge.accepts(widest, is_selected=False):
            raise Refusal(
                f"With the layers of --int16, the model's error is {widest.error:.2%} even if all "
                "others stay in float, and that loses too much. Name them in --keep-float instead, "
                "or raise --max-error."
            )
        self._measure_groups()
        self._price_groups()
        progress.now("Widening the layers that lose most")
        order = list(self._widenings())
        first = bisect_left(order, True, hi=len(order) - 1, key=self._passes)
        return _by_layer(self._narrowed(order[first]))

    def _mix(self, choice: _Choice) -> Mix:
        return self._mixer.mix(_by_layer(choice))

    def _passes(self, choice: _Choice) -> bool:
        return self._trials.passes(self._mix(choice))

    def _measure_groups(self) -> None:
        progress.now("Measuring what each layer loses alone")
        for group in progress.counted(self._groups, len(self._groups)):
            for precision in self._precisions[:-1]:
                error = self._trials.rough_error(self._mixer.alone(dict.fromkeys(group, precision)))
                self._squared_errors[group, precision] = min(error, _USELESS) ** 2

    def _price_groups(self) -> None:
        """A wider layer always counts as dearer, so that none is widened for no gain."""
        progress.now("Pricing each layer")
        groups = {name: group for group in self._groups for name in group}
        least = dict.fromkeys(self._groups, 0)
        for precision in self._precisions:
            mix = self._mixer.alone(dict.fromkeys(groups, precision))
            for name, cost in self._trials.layer_costs(mix).items():
                if group := groups.get(self._mixer.leaders.get(name or "", "")):
                    self._costs[group, precision] += cost
            for group in self._groups:
                self._costs[group, precision] = max(self._costs[group, precision], least[group])
                least[group] = self._costs[group, precision] + 1

    def _widenings(self) -> Iterator[_Choice]:
        """From the narrowest choice to all in float, with one group wider in each."""
        choice = dict.fromkeys(self._groups, self._mixer.least)

        def worth(change: tuple[_Group, Precision]) -> float:
            now = change[0], choice[change[0]]
            gain = self._squared_errors[now] - self._squared_errors[change]
            return gain / (self._costs[change] - self._costs[now])

        while True:
            yield dict(choice)
            changes = [(g, wider) for g in self._groups for wider in Precision if wider > choice[g]]
            if not changes:
                return
            group, choice[group] = max(changes, key=worth)

    def _narrowed(self, choice: _Choice) -> _Choice:
        progress.now("Narrowing layers again")
        changes = [(g, own) for g in self._groups for own in self._precisions if own < choice[g]]
        # A layer that alone loses well over what is allowed for all is not worth a trial.
        error = max(self._trials.judge.max_error, self._trials.measurement(self._mix(choice)).error)
        changes = [change for change in changes if self._squared_errors[change] < 4 * error**2]
        changes.sort(
            key=lambda change: self._costs[change] - self._costs[change[0], choice[change[0]]]
        )
        del changes[_MOST_NARROWINGS:]
        # One change can cost a conversion that the next removes, so the costs are compared last.
        passed = [choice]
        for group, precision in progress.counted(changes, len(changes)):
            other = {**choice, group: precision}
            if precision < choice[group] and self._passes(other):
                passed.append(choice := other)
        return min(reversed(passed), key=lambda each: self._trials.cost(self._mix(each)))


def _by_layer(choice: _Choice) -> Mix:
    return {name: precision for group, precision in choice.items() for name in group}
