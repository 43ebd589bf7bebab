"""What `evaluate`, `quantize` and `verify --against` found, as JSON data."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from codegen.emit.build import Build
from codegen.harness.accuracy.evaluate import Evaluation, Score
from codegen.harness.accuracy.limits import Judge, Losses
from codegen.harness.accuracy.losses import Loss, PartErrors
from codegen.harness.accuracy.scores import Error, OutputError
from codegen.harness.inputs.datasets import Dataset
from codegen.harness.verify.against import Verdict
from codegen.ir import DType, Op
from codegen.ops import operator_of
from codegen.plan.analysis import Analysis
from codegen.report.model import FORMAT, Report, output_reports, tensor_report
from codegen.report.results import heading, json_number

# A confusion matrix grows with the square of the classes, so one of more is left out.
_MOST_CLASSES = 2048
_CONFUSIONS = 10


def evaluation_report(build: Build, result: Evaluation, least: float | None) -> Report:
    dataset, own = result.dataset, _against_labels(result.score)
    report = {**heading(build), **_data(dataset), **own}
    if "accuracy" in own:
        report |= _confusion(result.score, dataset)
    if comparison := result.comparison:
        report["agreement"] = comparison.agreement
        errors = list(map(_output_error, comparison.errors))
        report["baseline"] = {**_against_labels(comparison.baseline), "differences": errors}
    return {**report, "min_accuracy": least, "ok": least is None or own["accuracy"] >= least}


def quantize_report(
    result: Analysis,
    dataset: Dataset,
    losses: Sequence[Loss],
    differences: Mapping[int, PartErrors],
) -> Report:
    """`differences` are by the outputs' positions."""
    graph = result.graph
    return {
        "format": FORMAT,
        **_data(dataset),
        "inputs": list(map(tensor_report, graph.inputs)),
        "outputs": output_reports(graph),
        "layers": [
            {
                "name": loss.op.label,
                "op": loss.op.kind,
                "error": json_number(loss.own),
                "effect": None if loss.effect is None else json_number(loss.effect),
            }
            for loss in losses
        ],
        "differences": [
            {"output": position, "part": name, "error": share}
            for position, errors in differences.items()
            for name, share in errors.shares
        ],
        "float_layers": [
            {"name": op.label, "op": op.kind}
            for op in graph.ops
            if op.output.dtype is DType.FLOAT32
            and op.kind not in ("DEQUANTIZE", "ASSIGN_VARIABLE", "TAKE_ROWS")
            and not operator_of(op).is_view
        ],
    }


class WideLayer(NamedTuple):
    """A layer that `quantize` kept wider than it could have."""

    op: Op
    type: str
    # "error" if the search chose that, and "hand" if the user did.
    reason: str
    cycles: int


def limit_report(
    judge: Judge, found: Losses, wide: Sequence[WideLayer], cycles: Sequence[int]
) -> Report:
    """`cycles` are of the result, of the narrowest mix and of the float model."""
    before = judge.accuracy
    return {
        "max_error": judge.max_error,
        "error": json_number(found.error),
        "float_accuracy": before,
        "accuracy": before and before - (found.lost - found.gained) / found.answers,
        "wide_layers": [
            {
                "name": layer.op.label,
                "op": layer.op.kind,
                "type": layer.type,
                "reason": layer.reason,
                "estimated_cycles": layer.cycles,
            }
            for layer in wide
        ],
        **dict(zip(("estimated_cycles", "narrowest_cycles", "float_cycles"), cycles, strict=True)),
    }


def with_verdict(report: Report, verdict: Verdict) -> Report:
    """The report of `verify`, with what another runtime says."""
    against = {
        "runtime": verdict.runtime,
        "ok": not verdict.faults,
        "exact": verdict.is_exact,
        "largest_difference": verdict.largest_difference,
    }
    faults = [*report["faults"], *verdict.faults]
    return {**report, "ok": report["ok"] and against["ok"], "faults": faults, "against": against}


def _data(dataset: Dataset) -> Report:
    return {"samples": dataset.count, "skipped": list(dataset.skipped)}


def _against_labels(score: Score) -> Report:
    if (task := score.task) is None:
        return {}
    if task.classifier is None:
        return {"output": task.position, "error": _output_error(score.error)}
    return {
        "output": task.position,
        "accuracy": score.confusion.accuracy,
        "threshold": task.classifier.threshold,
    }


def _confusion(score: Score, dataset: Dataset) -> Report:
    assert score.task and score.task.classifier
    counts, names = score.confusion.counts, dataset.classes
    size = score.task.classifier.count or max(len(names), 1 + max(map(max, counts)))
    # Labels such as -1 and 1 are no places in a matrix.
    classes = range(size if size <= _MOST_CLASSES and min(map(min, counts)) >= 0 else 0)
    wrong = sorted((-n, true, found) for (true, found), n in counts.items() if true != found)
    return {
        "classes": list(names) or None,
        "confusion": [[counts[true, found] for found in classes] for true in classes] or None,
        "confusions": [
            {"label": true, "predicted": found, "count": -n}
            for n, true, found in wrong[:_CONFUSIONS]
        ],
    }


def _output_error(error: OutputError) -> Report:
    return {
        **_error(error.whole),
        "relative": json_number(error.relative),
        "parts": [{"name": name, **_error(part)} for name, part in error.parts],
    }


def _error(error: Error) -> Report:
    count = max(error.count, 1)
    return {
        "mean_absolute": json_number(error.absolute / count),
        "root_mean_square": json_number(math.sqrt(error.squared / count)),
        "largest": json_number(error.largest),
        "relative": json_number(error.relative),
    }
