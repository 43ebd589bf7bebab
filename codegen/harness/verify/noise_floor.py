"""How far the rounding inside a float FFT can move a model's outputs.

That rounding leaves noise in every bin, at about 1e-7 of the signal's peak. A bin that should be
empty, as most are for a constant or a pure tone, holds only that noise, and a logarithm after it
then differs between any two right programs. Each layer is still checked on the inputs that the C
gave it. This widens only the bound on the outputs, and only on the cases that are so sensitive.
"""

from collections.abc import Sequence

import numpy as np

from codegen.harness.verify.compare import difference
from codegen.ir import Array, Graph
from codegen.ops import values_of
from codegen.ops.interpreter import Interpreter
from codegen.ops.signal.spectra import RFFT2D, STFT

_TRANSFORMS = (RFFT2D, STFT)
# The noise that is added to a signal, as a share of its peak. It is a few times the real errors,
# since those are not spread evenly over the bins.
_NOISE = 1e-6
_TRIALS = 3


class NoiseFloor:
    """Follows a sequence of runs, since a model's state carries the noise on."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._rng = graph, np.random.default_rng(0)
        has_transform = any(op.kind in _TRANSFORMS for op in graph.ops)
        self._exact = Interpreter(graph)
        self._noisy = [Interpreter(graph) for _ in range(_TRIALS * has_transform)]

    def after(self, case: Sequence[Array]) -> list[float]:
        """For each output, the largest change that such noise makes to the reference."""
        if not self._noisy:
            return [0.0] * len(self._graph.outputs)
        exact = values_of(self._graph.outputs, self._exact.run(case))
        trials = [self._with_noise(reference, case) for reference in self._noisy]
        return [
            max(difference(trial[position], expected).largest for trial in trials)
            for position, expected in enumerate(exact)
        ]

    def _with_noise(self, reference: Interpreter, case: Sequence[Array]) -> list[Array]:
        values = reference.start(case)
        for op in self._graph.ops:
            given = values
            if op.kind in _TRANSFORMS:
                signal = values[op.input(0).id].astype(np.float64)
                peak = np.abs(signal[np.isfinite(signal)]).max(initial=0)
                noise = _NOISE * peak * self._rng.uniform(-1, 1, signal.shape)
                given = values | {op.input(0).id: signal + noise}
            values[op.output.id] = reference.evaluate(op, given)
        reference.finish(values)
        return values_of(self._graph.outputs, values)
