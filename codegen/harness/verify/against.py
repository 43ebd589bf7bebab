"""Compares the C's outputs with those of the runtime that a model's file was made for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from codegen.emit.build import Build
from codegen.external import runtimes
from codegen.frontend.onnx import is_onnx
from codegen.frontend.tflite.containers import flatbuffer_in
from codegen.harness.accuracy.scores import last_computed
from codegen.harness.inputs.fitting import Reading, fitted, real_values
from codegen.harness.inputs.hops import Windows
from codegen.harness.run.executors import executor
from codegen.harness.run.workspace import Case
from codegen.harness.verify.compare import (
    FLOAT_TOLERANCE,
    MIXED_STEPS,
    Difference,
    difference_within,
    is_mixed,
)
from codegen.harness.verify.decisions import outputs_at_near_ties
from codegen.harness.verify.noise_floor import NoiseFloor
from codegen.ir import Array, Graph, Tensor, format_shape
from codegen.passes.prepare.carry_state import StatePair
from codegen.support.errors import Refusal

# A share of the largest output, where integer layers round in different ways.
ROUNDING_TOLERANCE = 0.05


@dataclass(frozen=True)
class ModelFile:
    """A model as other programs see it: with the ends that its file has."""

    path: Path
    signature: str | None
    graph: Graph
    # The ends that --state pairs, in the order of the inputs.
    state: Sequence[StatePair] = ()

    @property
    def inputs(self) -> list[Tensor]:
        """Those that are not state."""
        fed = {pair.input for pair in self.state}
        return [tensor for at, tensor in enumerate(self.graph.inputs) if at not in fed]

    @property
    def outputs(self) -> list[Tensor]:
        feeding = {pair.output for pair in self.state}
        return [tensor for at, tensor in enumerate(self.graph.outputs) if at not in feeding]

    @property
    def is_onnx(self) -> bool:
        return is_onnx(self.path)

    @property
    def flatbuffer(self) -> bytes:
        return flatbuffer_in(self.path.read_bytes())


@dataclass(frozen=True)
class Verdict:
    runtime: str
    # Whether integers had to be equal.
    is_exact: bool
    largest_difference: float
    faults: tuple[str, ...]


def check_runtime(runtime: str, file: ModelFile) -> None:
    fitting = ["onnxruntime"] if file.is_onnx else ["tflm", "litert"]
    if runtime not in fitting:
        raise Refusal(
            f"--against {runtime} cannot run {file.path.name}. Use {' or '.join(fitting)}."
        )
    if runtime == "tflm" and file.signature is not None:
        raise Refusal("TFLite Micro has no signatures. Drop --signature, or use --against litert.")
    runtimes.RUNTIMES[runtime].require(f"--against {runtime}")


def compare_with(runtime: str, file: ModelFile, build: Build, cases: Mapping[str, Case]) -> Verdict:
    graph, title = build.graph, runtimes.RUNTIMES[runtime].title
    runs = _successful_runs(build, cases)
    windows, inputs = Windows(build.analysis), build.analysis.source.inputs
    wholes = {name: windows.after(cases[name]) for name in runs}
    fed = [_as_filed(case, inputs, file.inputs) for case in wholes.values()]
    noise_floor = NoiseFloor(build.analysis.source)
    is_exact, largest, faults = _rounds_alike(runtime, build, file), 0.0, list[str]()

    def compared(
        outputs: Sequence[Array], expected: Sequence[Any], floors: Sequence[float]
    ) -> list[Difference]:
        ours = _as_filed(graph.trimmed(outputs), graph.outputs, file.outputs)
        return [
            _difference(
                actual,
                runtimes.as_numbers(theirs, own.classes),
                tensor,
                file.graph,
                is_exact,
                floor,
            )
            for actual, theirs, own, tensor, floor in zip(
                ours, expected, graph.user_outputs, file.outputs, floors, strict=False
            )
        ]

    for (name, outputs), expected in zip(runs.items(), _run(runtime, file, fed), strict=True):
        # An end that --integer-io made an integer is compared as a float.
        steps = zip(noise_floor.after(wholes[name]), graph.outputs, file.outputs, strict=False)
        floors = [floor * (1 if own.dtype is t.dtype else own.scale) for floor, own, t in steps]
        found = compared(outputs, expected, floors)
        if any(each.wrong for each in found) and not graph.variables:
            others = outputs_at_near_ties(build.analysis.source, wholes[name])
            close = (compared(other, expected, floors) for other in others)
            found = next((own for own in close if not any(each.wrong for each in own)), found)
        largest = max(largest, *(each.largest for each in found))
        faults += (
            f'on "{name}", output {position} differs from {title}: {each.example}'
            for position, each in enumerate(found)
            if each.wrong
        )
    return Verdict(runtime, is_exact, largest, tuple(faults))


def _difference(
    actual: Array, expected: Array, tensor: Tensor, graph: Graph, is_exact: bool, floor: float
) -> Difference:
    if expected.size != actual.size:
        shapes = format_shape(actual.shape), format_shape(expected.shape)
        return Difference(1, 0.0, "the C has the shape {}, not {}".format(*shapes))
    expected = expected.reshape(actual.shape)
    return difference_within(
        actual, expected, max(floor, _allowance(expected, tensor, graph, is_exact))
    )


def _successful_runs(build: Build, cases: Mapping[str, Case]) -> dict[str, Sequence[Array]]:
    """The C's outputs. A case that fails is left out, since `verify` judges that.

    The runtime never sees such a case, so the others are run again without its effect on the state.
    """
    with executor(build) as execute:
        names = list(cases)
        while True:
            records = execute([cases[name] for name in names]).records
            pairs = zip(names, records, strict=False)
            runs = {name: record.outputs for name, record in pairs if not record.measured.status}
            if len(runs) in (0, len(names)) or not build.plan.schedule.has_state:
                return dict(runs)
            names = list(runs)


def _run(runtime: str, file: ModelFile, cases: runtimes.Cases) -> runtimes.Results:
    if not cases:
        raise Refusal("The C completed no run, so there is nothing to compare. Give other inputs.")
    call, graph = runtimes.RUNTIMES[runtime].call, file.graph
    remedy = "Verify without --against" + ", or against litert" * (runtime == "tflm") + "."
    if file.is_onnx:
        return call(remedy, runtimes.run_onnxruntime, file.path.absolute(), cases, file.state)
    if file.signature is not None:
        ends = [tensor.key for tensor in graph.inputs], graph.output_keys, file.state
        return call(
            remedy, runtimes.run_litert_signature, file.flatbuffer, cases, file.signature, *ends
        )
    run = runtimes.run_tflm if runtime == "tflm" else runtimes.run_litert
    ids = [tensor.id for tensor in graph.outputs]
    return call(remedy, run, file.flatbuffer, cases, ids, file.state)


def _as_filed(
    values: Sequence[Array], ours: Sequence[Tensor], filed: Sequence[Tensor]
) -> list[Array]:
    """Undoes --integer-io and --channels-last."""
    converted = []
    for value, own, tensor in zip(values, ours, filed, strict=False):
        if own.is_turned:
            value = np.moveaxis(value, -1, 1)
        if own.dtype is not tensor.dtype:
            value = fitted(Reading(real_values(value, own), own.name), tensor)
        converted.append(value.copy())
    return converted


def _rounds_alike(runtime: str, build: Build, file: ModelFile) -> bool:
    if is_mixed(file.graph) or any(step.kernel.tolerance for step in build.plan.schedule.steps):
        return False
    has_integers = any(op.output.is_quantised for op in file.graph.all_ops)
    return not has_integers or runtime == build.options.rounding


def _allowance(expected: Array, tensor: Tensor, graph: Graph, is_exact: bool) -> float:
    if tensor.is_quantised:
        steps = np.abs(expected.astype(np.int64) - tensor.zero_point).max(initial=0)
        return 0 if is_exact else max(ROUNDING_TOLERANCE * float(steps), MIXED_STEPS)
    if expected.dtype.kind not in "fc":
        return 0
    magnitude = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    if is_exact:
        return FLOAT_TOLERANCE * magnitude
    last = last_computed(graph, tensor)
    step = last.output.scale if last and last.output.is_quantised else 0.0
    # The half allows for float32's own rounding of a whole number of steps.
    return max(ROUNDING_TOLERANCE * magnitude, (MIXED_STEPS + 0.5) * step)
