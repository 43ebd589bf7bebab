"""Running totals of how a model's outputs compare with labels, or with other outputs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from codegen.harness.accuracy.probabilities import probabilities
from codegen.harness.inputs.datasets import Dataset, Rows
from codegen.harness.inputs.fitting import real_values, squeezed
from codegen.ir import Array, DType, Graph, Op, Shape, Tensor, format_shape
from codegen.ir.graph import Classes
from codegen.ops import operator_of
from codegen.ops.parts import output_parts
from codegen.support.errors import Refusal

_CHOOSERS = ("ARG_MAX", "ARG_MIN")
_CONVERTERS = ("CAST", "DEQUANTIZE", "QUANTIZE", "TRANSPOSE")
_BOX_VALUES = 4

# Of each part that was joined to make an output: its name, and the flat indices of its values.
Parts = Sequence[tuple[str, Array]]


@dataclass
class Error:
    """Totals of the differences between two sets of real values. One NaN makes them NaN."""

    count: int = 0
    absolute: float = 0.0
    squared: float = 0.0
    signal: float = 0.0
    largest: float = 0.0

    def add(self, actual: Array, expected: Array) -> None:
        wide = np.result_type(actual, expected, np.float64)
        ours, theirs = np.ravel(actual).astype(wide), np.ravel(expected).astype(wide)
        with np.errstate(all="ignore"):
            errors = np.where(ours == theirs, 0, np.abs(ours - theirs))
            self.count += errors.size
            self.absolute += float(errors.sum())
            self.squared += float(errors @ errors)
            self.signal += float(np.sum(np.abs(theirs) ** 2))
            self.largest = float(errors.max(initial=self.largest))

    @property
    def relative(self) -> float:
        """The error's root mean square, as a share of the expected values'."""
        if not self.signal:
            return math.inf if self.squared else 0.0
        return math.sqrt(self.squared / self.signal)


class OutputError:
    """The error of a whole output, and of each part if several were joined to make it.

    Beside boxes in pixels, scores from 0 to 1 can be wholly wrong and hardly show in the whole.
    """

    def __init__(self, parts: Parts = ()) -> None:
        self.whole = Error()
        self._parts = parts if len(parts) > 1 else ()
        self.parts = [(name, Error()) for name, _ in self._parts]

    def add(self, actual: Array, expected: Array) -> None:
        self.whole.add(actual, expected)
        ours, theirs = np.ravel(actual), np.ravel(expected)
        for (_, indices), (_, error) in zip(self._parts, self.parts, strict=True):
            error.add(ours[indices], theirs[indices])

    @property
    def relative(self) -> float:
        """The relative error of the part that is worst for its own size."""
        return float(np.max([error.relative for _, error in self.parts] or self.whole.relative))


@dataclass(frozen=True)
class Classifier:
    """How to read a class from an output, or a class for each of its places, such as pixels."""

    position: int
    # Unknown if the output holds the class's number.
    count: int | None
    # The axis of the scores, among those that are not 1. Without one, each value is a class.
    axis: int | None = None
    # Of one score for two classes: the real value above which it is class 1.
    threshold: float | None = None
    # If only a part of the output holds the scores: their flat indices.
    indices: Array | None = None

    def classes(self, output: Array, tensor: Tensor) -> Array:
        if self.indices is not None:
            output = np.ravel(output)[self.indices]
        if self.threshold is not None:
            return np.ravel(real_values(output, tensor) > self.threshold).astype(np.int64)
        if self.axis is None:
            return np.ravel(output).astype(np.int64)
        scores = np.squeeze(output)
        if scores.dtype.kind == "f":
            scores = np.where(np.isnan(scores), -np.inf, scores)
        return np.ravel(scores.argmax(self.axis))


@dataclass
class Confusion:
    # The count of samples for each pair of a true class and the class that the model gave.
    counts: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, true: Array, found: Array) -> None:
        self.counts.update(zip(true.tolist(), found.tolist(), strict=True))

    @property
    def accuracy(self) -> float:
        return sum(n for (a, b), n in self.counts.items() if a == b) / self.counts.total()


@dataclass(frozen=True)
class Task:
    """What a data set's labels are labels of."""

    position: int
    # None if the labels are the values that the output should have.
    classifier: Classifier | None
    is_one_hot: bool = False
    # If the labels are not the classes' numbers: the label of each class.
    labels: Classes = ()

    def true_classes(self, label: Array) -> Array:
        if self.labels:
            return np.array([self.labels.index(np.asarray(label).item())])
        return np.ravel(np.argmax(label) if self.is_one_hot else label).astype(np.int64)


def task_of(graph: Graph, dataset: Dataset, only: int | None = None) -> Task | None:
    """The labels belong to the first output that they fit, unless `only` gives its position."""
    if (labels := dataset.labels) is None:
        return None
    if labels.dtype.kind not in "biuf":
        raise Refusal(f"y in {dataset.name} holds {labels.dtype}. Save it as numbers.")
    shape, survey = squeezed(labels.shape[1:]), _Survey(labels, dataset.name)
    for position, (tensor, classes, counted_axis, _) in enumerate(graph.user_outputs):
        if only not in (None, position) or counted_axis is not None:
            continue
        if classes and not shape and not isinstance(classes[0], str) and not dataset.classes:
            return _of_labelled_columns(position, classes, labels, dataset.name)
        has_its_shape = squeezed(tensor.shape) == shape
        if has_its_shape and survey.is_one_hot and len(shape) == 1:
            one_hot = Classifier(position, shape[0], 0)
            _check_classes(dataset, survey, one_hot)
            return Task(position, one_hot, is_one_hot=True)
        found = classifier_of(graph, position, shape) if survey.is_whole else None
        if found and found.axis is not None and not shape:
            found = _labelled_part(graph, found, dataset, survey)
        if found and found.threshold is not None and not dataset.has_classes:
            # Floats that happen to be 0 and 1 may be the targets of a regression.
            are_classes = survey.is_binary and (found.threshold or labels.dtype.kind != "f")
            found = found if are_classes else None
        if found:
            _check_classes(dataset, survey, found)
            return Task(position, found)
        if has_its_shape and not dataset.has_classes:
            return Task(position, None)
    outputs = " and ".join(format_shape(tensor.shape) for tensor in graph.outputs)
    kind = "whole numbers" if survey.is_whole else "fractions"
    raise Refusal(
        f"The labels in {dataset.name} are {format_shape(labels.shape)} {kind}, and the model "
        f"gives {outputs}. Give each sample its class's number, or values of an output's shape."
    )


def _of_labelled_columns(position: int, classes: Classes, labels: Rows, name: str) -> Task:
    """For an output whose file gives a number as the label of each column."""
    if unknown := {np.asarray(label).item() for label in labels} - set(classes):
        raise Refusal(
            f"{name} has the label {min(unknown):g}, and the model's labels are "
            f"{', '.join(map(str, classes[:12]))}. Give each sample one of those."
        )
    return Task(position, Classifier(position, len(classes), 0), labels=classes)


def classifier_of(graph: Graph, position: int, places: Shape = ()) -> Classifier | None:
    """`places` is the shape of one sample's classes, as for each pixel of a picture."""
    tensor = graph.outputs[position]
    shape = squeezed(tensor.shape)
    if shape == places:
        if tensor.is_quantised or tensor.dtype is DType.FLOAT32:
            is_probability = probabilities(graph, tensor).all()
            return Classifier(position, 2, threshold=0.5 if is_probability else 0.0)
        if tensor.dtype is DType.BOOL:
            return Classifier(position, 2)
        if classes := graph.user_outputs[position].classes:
            return Classifier(position, len(classes))
        maker = last.kind if (last := last_computed(graph, tensor)) else ""
        return Classifier(position, None) if maker in _CHOOSERS or not shape else None
    axes = [axis for axis in range(len(shape)) if shape[:axis] + shape[axis + 1 :] == places]
    if len(axes) > 1:
        raise Refusal(
            f"Output {position} is {format_shape(tensor.shape)}, and its classes could be on "
            "more than one axis. End the model with an arg max."
        )
    return Classifier(position, shape[axes[0]], axes[0]) if axes else None


def deciding_parts(graph: Graph, whole: Classifier) -> list[Classifier]:
    """Of an output that is one list of values: a classifier for each part that may hold scores.

    The top value of boxes and scores together is always a coordinate. So where some parts are
    probabilities, those alone count, unless they could be just a box from 0 to 1.
    """
    likely, others = _part_classifiers(graph, whole)
    could_be_box = [part.count for part in likely] == [_BOX_VALUES]
    return likely if likely and not could_be_box else likely + others


def _labelled_part(
    graph: Graph, whole: Classifier, dataset: Dataset, survey: "_Survey"
) -> Classifier:
    """The part that class numbers refer to, in an output that joins probabilities to other values.

    It has just as many scores as there are classes, or is else the longest list of probabilities.
    """
    likely, others = _part_classifiers(graph, whole)
    if not (likely and others):
        return whole
    classes = len(dataset.classes) or survey.highest + 1
    fitting = (part for part in (*likely, whole, *others) if part.count == classes)
    longest = max(likely, key=lambda part: part.count or 0)
    return next(fitting, longest if classes <= (longest.count or 0) else whole)


def _part_classifiers(graph: Graph, whole: Classifier) -> tuple[list[Classifier], list[Classifier]]:
    """A classifier for each part of an output: of those that are probabilities, and of the rest."""
    tensor = graph.outputs[whole.position]
    parts = [indices for _, indices in output_parts(graph, tensor)]
    is_probability = probabilities(graph, tensor)

    def classifiers(lists: list[Array], threshold: float) -> list[Classifier]:
        # Parts of one value each, as a head for each class gives, are scores of the same choice.
        if lists and all(indices.size == 1 for indices in lists):
            lists = [np.concatenate(lists)]
        return [
            replace(whole, count=indices.size, indices=indices)
            if indices.size > 1
            else Classifier(whole.position, 2, threshold=threshold, indices=indices)
            for indices in lists
        ]

    return (
        classifiers([indices for indices in parts if is_probability[indices].all()], 0.5),
        classifiers([indices for indices in parts if not is_probability[indices].all()], 0.0),
    )


def last_computed(graph: Graph, tensor: Tensor) -> Op | None:
    """The last layer that does more to a tensor than move or convert it."""
    makers = {output.id: op for op in graph.ops for output in op.outputs}
    op = makers.get(tensor.id)
    while op and (op.kind in _CONVERTERS or operator_of(op).is_view):
        op = makers.get(op.input(0).id)
    return op


class _Survey:
    """One pass over the labels, so that a bad one is refused before anything is built."""

    def __init__(self, labels: Rows, name: str) -> None:
        self.lowest, self.highest = math.inf, -math.inf
        self.is_whole = self.is_one_hot = True
        for number, row in enumerate(labels):
            values = np.ravel(row).astype(np.float64)
            if not values.size or not np.isfinite(values).all():
                raise Refusal(f"Label {number} in {name} is not a number. Remove that sample.")
            self.lowest = min(self.lowest, values.min())
            self.highest = max(self.highest, values.max())
            self.is_whole &= bool((values == np.rint(values)).all())
            self.is_one_hot &= bool(np.count_nonzero(values) == 1 == values.sum())
        self.is_binary = self.lowest >= 0 and self.highest <= 1


def _check_classes(dataset: Dataset, survey: _Survey, classifier: Classifier) -> None:
    count = classifier.count
    if dataset.classes and count not in (None, len(dataset.classes)):
        raise Refusal(
            f"The model has {count} classes, and {dataset.name} has {len(dataset.classes)}: "
            f"{', '.join(dataset.classes[:12])}. List all of the model's in order with --classes."
        )
    # An output that holds the label itself may hold any number, such as -1.
    if count is not None and (survey.lowest < 0 or survey.highest >= count):
        raise Refusal(
            f"The labels in {dataset.name} run from {survey.lowest:.0f} to {survey.highest:.0f}, "
            f"and the model's classes from 0 to {count - 1}. Number them as the model's outputs "
            "are."
        )
