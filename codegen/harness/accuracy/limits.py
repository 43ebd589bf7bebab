"""Judges whether a quantised model keeps the float model's results, on other data too.

Samples only estimate what a model loses, and the best of many mixes was partly lucky on them. So a
figure has to stay within its limit by a margin, which shrinks as the samples grow in number.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from codegen.external.runtimes import Results, as_numbers
from codegen.harness.accuracy.scores import Task
from codegen.ir import Array, Graph
from codegen.ops.parts import output_parts

DEFAULT_ERROR = 0.1
# The share of the samples by which the right answers may fall.
ACCURACY_LOSS = 0.01
_STANDARD_ERRORS = 2
# Processors differ in a float's last bits, and those must not decide between two mixes.
_DIGITS = 3


@dataclass(frozen=True)
class Losses:
    """What one mix loses, against the float model."""

    # Of each output's worst part, as an RMS and a share of the float model's: on the samples, and
    # with the margin. An output that is not judged by its error has 0.
    errors: Sequence[float]
    bounds: Sequence[float]
    # With labels: how many answers there are, and how many were right or wrong only in float.
    answers: int = 0
    lost: int = 0
    gained: int = 0

    @property
    def error(self) -> float:
        return max(self.errors)


class Judge:
    """Compares with `expected`, the float model's outputs. `labels` belong to those samples.

    The outputs at the positions `picked` are not judged by their error. The tensors that they are
    picked from are, and follow the graph's outputs in each result.
    """

    def __init__(
        self,
        graph: Graph,
        expected: Results,
        picked: Collection[int],
        max_error: float | None,
        task: Task | None = None,
        labels: Sequence[Array] = (),
    ) -> None:
        self._ends, self._picked, self._labels = graph.user_outputs, picked, labels
        self._expected = self._as_numbers(expected)
        self._task = task if task and task.classifier else None
        self._is_limit_given = max_error is not None
        self.max_error = DEFAULT_ERROR if max_error is None else max_error
        self._parts = {
            position: [part for _, part in output_parts(graph, end.tensor)]
            for position, end in enumerate(self._ends)
        }
        self._right = self._right_answers(self._expected)

    @property
    def accuracy(self) -> float | None:
        """The float model's, if there are classes."""
        return float(self._right.mean()) if self._task else None

    def measure(self, found: Results) -> Losses:
        found = self._as_numbers(found)
        errors, bounds = self._errors(found, self._expected)
        right = self._right_answers(found)
        lost, gained = int((self._right & ~right).sum()), int((right & ~self._right).sum())
        return Losses(errors, bounds, right.size, lost, gained)

    def error(self, found: Results, chosen: slice) -> float:
        """Of the worst output, on those of the samples."""
        return max(self._errors(self._as_numbers(found), self._expected[chosen])[0])

    def accepts(self, found: Losses, is_selected: bool) -> bool:
        """`is_selected` says that the mix was picked by these same samples."""
        bounds = dict(enumerate(found.bounds))
        if not self._task:
            return max(bounds.values()) <= self.max_error
        is_close = bounds.pop(self._task.position) <= self.max_error
        if max(bounds.values(), default=0) > self.max_error or math.inf in found.errors:
            return False
        changed = found.lost + found.gained
        if is_close:
            margin = math.sqrt(changed) * is_selected
        elif self._is_limit_given:
            return False
        else:
            # Only the answers speak for this mix, and even none that changed is a small sample.
            margin = _STANDARD_ERRORS * math.sqrt(changed + 1)
        return found.lost - found.gained + margin <= ACCURACY_LOSS * found.answers

    def _as_numbers(self, results: Results) -> Results:
        classes = defaultdict(tuple, enumerate(end.classes for end in self._ends))
        return [[as_numbers(value, classes[at]) for at, value in enumerate(row)] for row in results]

    def _right_answers(self, results: Results) -> Array:
        if not (task := self._task) or not task.classifier:
            return np.zeros(0, bool)
        end = self._ends[task.position].tensor
        answers = [task.classifier.classes(outputs[task.position], end) for outputs in results]
        truth = [task.true_classes(label) for label in self._labels]
        return np.asarray(np.concatenate(answers) == np.concatenate(truth))

    def _errors(self, found: Results, expected: Results) -> tuple[list[float], list[float]]:
        """Outputs that are integers are judged only if no floats show what led to them."""
        judged = [at for at in range(len(expected[0])) if at not in self._picked]
        floats = [at for at in judged if expected[0][at].dtype.kind in "fc"]
        errors, bounds = [0.0] * len(expected[0]), [0.0] * len(expected[0])
        for position in floats or judged:
            ours, theirs = (
                np.stack([np.ravel(outputs[position]) for outputs in results])
                for results in (found, expected)
            )
            if floats:
                parts = self._parts.get(position, [np.arange(ours.shape[1])])
                shares = [_float_error(ours[:, part], theirs[:, part]) for part in parts]
            else:
                shares = [_ratio((ours != theirs).mean(axis=1), np.ones(len(ours)))]
            errors[position], bounds[position] = map(max, zip(*shares, strict=True))
        return errors, bounds


def _float_error(actual: Array, expected: Array) -> tuple[float, float]:
    """Each has a row for each sample. What is not finite in float either is passed over."""
    is_finite = np.isfinite(expected)
    wide = np.result_type(expected, np.float64)
    actual, expected = (np.where(is_finite, x, 0).astype(wide) for x in (actual, expected))
    if not np.isfinite(actual).all():
        return math.inf, math.inf
    return _ratio(*((np.abs(rows) ** 2).sum(axis=1) for rows in (actual - expected, expected)))


def _ratio(squared_errors: Array, squared_values: Array) -> tuple[float, float]:
    """The root of the ratio of their sums, and the same with the margin. Zeros have no size."""
    if not (total := squared_values.sum()):
        return 0.0, 0.0
    ratio = squared_errors.sum() / total
    standard_error = np.linalg.norm(squared_errors - ratio * squared_values) / total
    error, bound = np.sqrt([ratio, ratio + _STANDARD_ERRORS * standard_error])
    return float(f"{error:.{_DIGITS}g}"), float(f"{bound:.{_DIGITS}g}")
