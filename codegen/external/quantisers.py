"""What each format's quantiser does: it calibrates once, and then writes and runs any mix."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from codegen.external.child import Dependency
from codegen.external.layers import Draft, Mix, Survey
from codegen.external.runtimes import RUNTIMES, Results, consecutive_runs, in_turn
from codegen.ir import Array
from codegen.passes.prepare.carry_state import StatePair

FOR_ONNX = RUNTIMES["onnxruntime"]
FOR_TFLITE = Dependency("ai-edge-quantizer", "ai_edge_quantizer", "quantize-tflite")

# Gives all of a model's outputs for all of its inputs, both as real values.
Run = Callable[[Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Samples:
    # Files for `read_samples`: all of the samples, and those that mixes are measured on.
    every: Path
    measured: Path
    # If there is any, the samples are consecutive runs, and do not hold these inputs.
    state: Sequence[StatePair] = ()
    # The numbers of the samples that `Quantiser.examples` gives.
    examples: frozenset[int] = frozenset()


class Quantiser(ABC):
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._examples: list[Sequence[Array]] = []
        self._latest: tuple[Mix, Draft] | None = None

    @abstractmethod
    def survey(self) -> Survey: ...

    def examples(self) -> list[Sequence[Array]]:
        """A few of the samples, each with the state that the float model had by then."""
        return self._examples

    def draft(self, mix: Mix) -> Draft:
        if not self._latest or self._latest[0] != mix:
            self._latest = mix, self._write(mix)
        return self._latest[1]

    def outputs(self, mix: Mix, chosen: slice) -> Results:
        """Those that are not state, for these of the measured samples.

        After them come the floats from which the survey's `picked` tensors are chosen.
        """
        cases = islice(read_samples(self._samples.measured), chosen.start, chosen.stop, chosen.step)
        return in_turn(self._runner(self.draft(mix).content), cases, self._samples.state)

    @abstractmethod
    def _write(self, mix: Mix) -> Draft: ...

    @abstractmethod
    def _runner(self, content: bytes) -> Run: ...

    def _calibration_runs(self, run: Run) -> Iterator[tuple[Sequence[Array], list[Array]]]:
        """The inputs of each sample's run, with their state, and what `run` gives for them."""
        runs = consecutive_runs(run, read_samples(self._samples.every), self._samples.state)
        for number, (case, outputs) in enumerate(runs):
            if number in self._samples.examples:
                self._examples.append(case)
            yield case, outputs


def read_samples(path: Path) -> Iterator[list[Array]]:
    """Yields each sample's inputs from a file that holds one pickle after another."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
