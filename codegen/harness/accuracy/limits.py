"""Judges whether a quantised model keeps the float model's results, on other data too.

Samples only estimate what a model loses, and the best of many mixes was partly lucky on them. So a
figure has to stay within its limit by a margin, which shrinks as the samples grow in number.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from codegen.external.runtimes import Results
from codegen.harness.accuracy.scores import Task
from codegen.ir import Array, DType, Graph
from codegen.ops.parts import output_parts

DEFAULT_ERROR = 0.1
# The share of the samples by which the right answers may fall.
ACCURACY_LOSS = 0.01
_STANDARD_ERRORS = 2
# Processors differ in a float's last bits, and those must not decide between two mixes.
_DIGITS = 3


@dataclass(frozen=True)
class Measurement:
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
    """Compares with `expected`, the float model's outputs. `labels` belong to those samples."""

    def __init__(
        self,
        graph: Graph,
        expected: Results,
        max_error: float | None,
        task: Task | None = None,
        labels: Sequence[Array] = (),
    ) -> None:
        self._graph, self._expected, self._labels = graph, expected, labels
        self._task = task if task and task.classifier else None
        self._is_limit_given = max_error is not None
        self.max_error = DEFAULT_ERROR if max_error is None else max_error
        self._parts = [[part for _, part in output_parts(graph, end)] for end in graph.outputs]
        self._right = self._right_answers(expected)

    @property
    def accuracy(self) -> float | None:
        """The float model's, if there are classes."""
        return float(self._right.mean()) if self._task else None

    def measure(self, found: Results) -> Measurement:
        errors, bounds = self._errors(found, self._expected)
        right = self._right_answers(found)
        lost, gained = int((self._right & ~right).sum()), int((right & ~self._right).sum())
        return Measurement(errors, bounds, right.size, lost, gained)

    def error(self, found: Results, chosen: slice) -> float:
        """Of the worst output, on those of the samples."""
        return max(self._errors(found, self._expected[chosen])[0])

    def accepts(self, found: Measurement, is_selected: bool) -> bool:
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

    def _right_answers(self, results: Results) -> Array:
        if not (task := self._task) or not task.classifier:
            return np.zeros(0, bool)
        end = self._graph.outputs[task.position]
        answers = [task.classifier.classes(outputs[task.position], end) for outputs in results]
        truth = [task.true_classes(label) for label in self._labels]
        return np.asarray(np.concatenate(answers) == np.concatenate(truth))

    def _errors(self, found: Results, expected: Results) -> tuple[list[float], list[float]]:
        """Integers, such as an arg max, are judged only if no floats show what led to them."""
        are_floats = [end.dtype is DType.FLOAT32 for end in self._graph.outputs]
        errors, bounds = [], []
        for position, is_float in enumerate(are_floats):
            ours, theirs = (
                np.stack([np.ravel(outputs[position]) for outputs in results])
                for results in (found, expected)
            )
            shares = [(0.0, 0.0)]
            if is_float:
                parts = self._parts[position]
                shares += (_float_error(ours[:, part], theirs[:, part]) for part in parts)
            elif not any(are_floats):
                shares.append(_ratio((ours != theirs).mean(axis=1), np.ones(len(ours))))
            errors.append(max(error for error, _ in shares))
            bounds.append(max(bound for _, bound in shares))
        return errors, bounds


def _float_error(actual: Array, expected: Array) -> tuple[float, float]:
    """Each has a row for each sample. What is not finite in float either is passed over."""
    is_finite = np.isfinite(expected)
    actual, expected = (np.where(is_finite, x, 0).astype(np.float64) for x in (actual, expected))
    if not np.isfinite(actual).all():
        return math.inf, math.inf
    return _ratio(np.square(actual - expected).sum(axis=1), np.square(expected).sum(axis=1))


def _ratio(squared_errors: Array, squared_values: Array) -> tuple[float, float]:
    """The root of the ratio of their sums, and the same with the margin. Zeros have no size."""
    if not (total := squared_values.sum()):
        return 0.0, 0.0
    ratio = squared_errors.sum() / total
    standard_error = np.linalg.norm(squared_errors - ratio * squared_values) / total
    error, bound = np.sqrt([ratio, ratio + _STANDARD_ERRORS * standard_error])
    return float(f"{error:.{_DIGITS}g}"), float(f"{bound:.{_DIGITS}g}")
