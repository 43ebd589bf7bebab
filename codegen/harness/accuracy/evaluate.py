"""Runs a model's C on every sample of a data set, a batch at a time, and keeps only totals."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice, repeat

import numpy as np

from codegen.emit.build import Build
from codegen.harness.accuracy.probabilities import probabilities
from codegen.harness.accuracy.scores import (
    Classifier,
    Confusion,
    OutputError,
    Task,
    classifier_of,
    deciding_parts,
    task_of,
)
from codegen.harness.inputs.datasets import Dataset
from codegen.harness.inputs.fitting import Reading, fitted_case, real_values, squeezed
from codegen.harness.inputs.hops import runs_of_window
from codegen.harness.run.executors import executor
from codegen.harness.run.vector_code import faster_build
from codegen.harness.run.workspace import AfterReset, Case, outputs_of
from codegen.ir import Array, Graph, Tensor, format_shape
from codegen.ops.parts import output_parts
from codegen.support import progress
from codegen.support.errors import Refusal

# A program is started for each batch. More batches give a smoother progress bar.
_BATCHES, _FEWEST_SAMPLES, _MOST_SAMPLES, _BATCH_BYTES = 25, 32, 1024, 4 * 2**20

_Outputs = Sequence[Array]


class Score:
    """One model against the labels: a confusion matrix for classes, and an error for values."""

    def __init__(self, graph: Graph, task: Task | None) -> None:
        self.graph, self.task = graph, task
        self.confusion = Confusion()
        self.error = OutputError(output_parts(graph, graph.outputs[task.position]) if task else ())

    def add(self, outputs: _Outputs, label: Array | None) -> None:
        if self.task is None or label is None:
            return
        output, tensor = outputs[self.task.position], self.graph.outputs[self.task.position]
        if classifier := self.task.classifier:
            self.confusion.add(self.task.true_classes(label), classifier.classes(output, tensor))
        else:
            self.error.add(real_values(output, tensor), label)


class BaselineComparison:
    """A model against its baseline."""

    def __init__(self, own: Score, baseline: Graph, dataset: Dataset) -> None:
        graph = own.graph
        self._graphs = graph, baseline
        self._counterparts = counterparts = _counterpart_outputs(graph, baseline)[
            : len(graph.user_outputs)
        ]
        labelled = counterparts[own.task.position] if own.task else None
        self.baseline = Score(baseline, task_of(baseline, dataset, labelled))
        # A quantiser can hide a join or add one, so the finer of the two divisions is taken.
        self.errors = [
            OutputError(
                max(output_parts(baseline, baseline.outputs[i]), output_parts(graph, t), key=len)
            )
            for t, i in zip(graph.outputs, counterparts, strict=False)
        ]
        self._classifiers = _paired_classifiers(own, self.baseline, counterparts)
        self._agreed = self._decided = 0

    def add(self, ours: _Outputs, theirs: _Outputs) -> None:
        own, other = (graph.outputs for graph in self._graphs)
        ours, theirs = (
            _without_padding(self._graphs[0], ours),
            _without_padding(self._graphs[1], theirs),
        )
        for position, (counterpart, error) in enumerate(
            zip(self._counterparts, self.errors, strict=True)
        ):
            error.add(
                real_values(ours[position], own[position]),
                real_values(theirs[counterpart], other[counterpart]),
            )
        same = [
            a.classes(ours[a.position], own[a.position])
            == b.classes(theirs[b.position], other[b.position])
            for a, b in self._classifiers
        ]
        if same:
            self._agreed += int(np.all(same, axis=0).sum())
            self._decided += same[0].size

    @property
    def agreement(self) -> float | None:
        """The share of classes that both models choose alike, in every part that has any."""
        return self._agreed / self._decided if self._decided else None


def _without_padding(graph: Graph, outputs: _Outputs) -> _Outputs:
    """With real zeros past each count of rows, so that a row which one model lacks is an error."""
    return [
        rows
        if own.count_position is None
        else np.pad(
            rows,
            [(0, most - size) for most, size in zip(t.shape, rows.shape, strict=True)],
            constant_values=t.zero_point,
        )
        for t, own, rows in zip(
            graph.outputs, graph.user_outputs, graph.trimmed(outputs), strict=False
        )
    ]


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    score: Score
    comparison: BaselineComparison | None


def sampled_graph(build: Build) -> Graph:
    """The one whose inputs a sample has: a whole window, unless samples are consecutive runs."""
    is_windowed = build.analysis.stream and not build.options.state
    return build.analysis.source if is_windowed else build.graph


def score_of(build: Build, dataset: Dataset) -> Score:
    """A score with no samples in it yet. Labels that fit no output are refused."""
    # The layers that run on the device may be fused, or hidden in a vendor's graph.
    source = build.analysis.source
    return Score(source, task_of(source, dataset))


def evaluate(build: Build, dataset: Dataset, score: Score, baseline: Build | None) -> Evaluation:
    """Under --state, the samples are consecutive runs. Otherwise each starts from a reset."""
    graph, comparison = sampled_graph(build), None
    if baseline:
        _check_inputs(graph, sampled_graph(baseline))
        comparison = BaselineComparison(score, baseline.analysis.source, dataset)
    labels = repeat(None) if dataset.labels is None else iter(dataset.labels)
    with ExitStack() as stack:
        run = _runner(faster_build(build, dataset.count), stack)
        run_baseline = baseline and _runner(faster_build(baseline, dataset.count), stack)
        for batch in _batches(dataset, build):
            cases = [fitted_case(graph, readings) for readings in batch]
            results, wanted = run(cases), list(islice(labels, len(batch)))
            for outputs, label in zip(results, wanted, strict=True):
                score.add(outputs, label)
            if baseline and comparison and run_baseline:
                other, ends = comparison.baseline, sampled_graph(baseline)
                same = (
                    map(_as_real, *pair, graph.inputs) for pair in zip(batch, cases, strict=True)
                )
                others = run_baseline([fitted_case(ends, list(each)) for each in same])
                for ours, theirs, label in zip(results, others, wanted, strict=True):
                    other.add(theirs, label)
                    comparison.add(ours, theirs)
    return Evaluation(dataset, score, comparison)


def _runner(build: Build, stack: ExitStack) -> Callable[[Sequence[Case]], Sequence[_Outputs]]:
    execute = stack.enter_context(executor(build))

    def run(samples: Sequence[Case]) -> Sequence[_Outputs]:
        if build.options.state:
            return outputs_of(build, execute(samples))
        runs = [runs_of_window(build.analysis, sample) for sample in samples]
        cases = [case for first, *rest in runs for case in (AfterReset(first), *rest)]
        outputs, hops = outputs_of(build, execute(cases)), len(runs[0])
        return outputs[hops - 1 :: hops]

    return run


def _batches(dataset: Dataset, build: Build) -> Iterator[list[list[Reading]]]:
    """State lasts only as long as the program, so samples that share it are one batch."""
    graph, stream = build.graph, build.analysis.stream
    runs = -(-stream.window // graph.inputs[0].shape[stream.axis]) if stream else 1
    fitting = _BATCH_BYTES // sum(8 * t.count for t in (*graph.inputs, *graph.outputs)) // runs
    size = max(1, min(max(dataset.count // _BATCHES, _FEWEST_SAMPLES), _MOST_SAMPLES, fitting))
    samples = progress.counted(dataset.samples(), dataset.count)
    while batch := list(islice(samples, None if build.options.state else size)):
        yield batch


def _as_real(reading: Reading, stored: Array, tensor: Tensor) -> Reading:
    """Stored values mean nothing to a model that is quantised in another way."""
    if tensor.is_quantised and not reading.is_real:
        return Reading(real_values(stored, tensor), reading.source)
    return Reading(reading.values, reading.source, "real")


def _paired_classifiers(
    own: Score, baseline: Score, counterparts: Sequence[int]
) -> list[tuple[Classifier, Classifier]]:
    """How the model and its baseline each make the choices on which they should agree.

    With labels, those are the choices that their accuracies count. Without, they are in the first
    output that is a list of scores, a probability or a class. Outputs with probabilities go first,
    since another list may be a box or a state. One score that is no probability is passed over,
    since it may as well be a measurement as a logit.
    """
    if own.task and baseline.task:
        ours, theirs = own.task.classifier, baseline.task.classifier
        return [(ours, theirs)] if ours and theirs else []
    other = baseline.graph
    pairs = [
        (ours, theirs)
        for position, counterpart in enumerate(counterparts)
        if own.graph.user_outputs[position].counted_axis is None
        and (ours := classifier_of(own.graph, position))
        and (theirs := classifier_of(other, counterpart))
        and not ours.threshold == theirs.threshold == 0
    ]
    if not pairs:
        return []
    ours, theirs = max(
        pairs, key=lambda p: probabilities(other, other.outputs[p[1].position]).any()
    )
    if theirs.axis is None:
        return [(ours, theirs)]
    return [(replace(part, position=ours.position), part) for part in deciding_parts(other, theirs)]


def _shapes(tensors: Sequence[Tensor]) -> str:
    return " and ".join(format_shape(tensor.shape) for tensor in tensors)


def _check_inputs(own: Graph, other: Graph) -> None:
    if [squeezed(t.shape) for t in own.inputs] != [squeezed(t.shape) for t in other.inputs]:
        raise Refusal(
            f"The model takes {_shapes(own.inputs)}, and the baseline {_shapes(other.inputs)}. "
            "Give a baseline with the same inputs."
        )


def _counterpart_outputs(own: Graph, other: Graph) -> list[int]:
    """The baseline's position of each output. TFLite's converter can give them in any order."""
    keys, others = own.output_keys, other.output_keys
    is_named = all(keys) and len(set(keys)) == len(own.outputs) and set(keys) == set(others)
    counterparts = list(map(others.index, keys) if is_named else range(len(other.outputs)))
    if [squeezed(t.shape) for t in own.outputs] != [
        squeezed(other.outputs[i].shape) for i in counterparts
    ]:
        raise Refusal(
            f"The model gives {_shapes(own.outputs)}, and the baseline {_shapes(other.outputs)}. "
            "Give a baseline with the same outputs."
        )
    return counterparts
