"""Writes a data set's samples to files for a quantiser, and picks those to measure mixes on."""

import pickle
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codegen.external.quantisers import Samples
from codegen.harness.inputs.datasets import Dataset
from codegen.harness.inputs.fitting import fitted_case
from codegen.ir import Array, DType, Graph
from codegen.ops import operator_of
from codegen.passes.prepare.carry_state import StatePair
from codegen.support import progress
from codegen.support.errors import Refusal

# The report's errors are measured on this many samples, in the numpy reference.
_EXAMPLES = 8
# A mix is measured on as many samples as stay within these, and on a few in any case.
_MOST_SAMPLES, _MOST_MACS, _MOST_OUTPUT_BYTES = 2000, 4 * 10**9, 16 * 2**20
# A single layer's error needs a smaller share of the work. State takes more runs to build up.
_MOST_FEW, _MOST_FEW_RUNS, _MOST_FEW_MACS = 64, 256, 5 * 10**8
_LEAST_SAMPLES, _LEAST_FEW = 16, 4


class Spooled(NamedTuple):
    samples: Samples
    # Of the measured samples: how many there are, their labels if any, and the few for one layer.
    measured: int
    labels: list[Array]
    few: slice


def spooled(dataset: Dataset, graph: Graph, state: Sequence[StatePair], folder: Path) -> Spooled:
    """`graph` has the ends that are not state. With state, the measured samples are the first."""
    progress.now("Reading the samples")
    macs = 1 + sum(operator_of(op).macs(op) for op in graph.all_ops)
    fitting = min(_MOST_MACS // macs, _MOST_OUTPUT_BYTES // sum(t.nbytes for t in graph.outputs))
    count = min(max(fitting, _LEAST_SAMPLES), _MOST_SAMPLES, dataset.count)
    most_few = min(max(_MOST_FEW_MACS // macs, _LEAST_FEW), _MOST_FEW_RUNS if state else _MOST_FEW)
    few = slice(most_few) if state else slice(None, None, -(-count // most_few))
    chosen = range(count) if state else _spread(count, dataset.count)

    examples = _spread(_EXAMPLES, dataset.count)
    samples, labels = Samples(folder / "every", folder / "measured", state, examples), []
    rows = repeat(None) if dataset.labels is None else dataset.labels
    labelled = zip(progress.counted(dataset.samples(), dataset.count), rows, strict=False)
    with samples.every.open("wb") as every, samples.measured.open("wb") as measured:
        for number, (readings, label) in enumerate(labelled):
            case = fitted_case(graph, readings)
            for reading, value, tensor in zip(readings, case, graph.inputs, strict=True):
                if tensor.dtype is DType.FLOAT32 and not np.isfinite(value).all():
                    raise Refusal(f"{reading.source} holds NaN or infinity. Remove that sample.")
            pickle.dump(case, every)
            if number in chosen:
                pickle.dump(case, measured)
                labels += [] if label is None else [np.asarray(label)]
    return Spooled(samples, count, labels, few)


def _spread(count: int, total: int) -> frozenset[int]:
    return frozenset(np.linspace(0, total - 1, count).astype(int).tolist())
