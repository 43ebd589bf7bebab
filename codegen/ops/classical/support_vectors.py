"""The two parts of a support vector machine that are no ordinary layer."""

import math
from collections.abc import Sequence

import numpy as np

from codegen.ir import Array, Op, Shape, format_shape
from codegen.ops.base import Operator, alike
from codegen.support.errors import BadLayer

# As in LIBSVM: the most sweeps, and the residual, times the count of classes, that ends them.
COUPLING_SWEEPS, COUPLING_RESIDUAL = 100, 0.005


class SquaredDistances(Operator):
    """From each row of the first input to each of the second.

    Written as a matrix product, it would lose its digits on features far from 0.
    """

    signatures = alike(2, "float32")
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        samples, vectors = (tensor.shape for tensor in op.present_inputs)
        if len(samples) != 2 or samples[1:] != vectors[1:]:
            raise BadLayer(f"its vectors do not fit its input ({format_shape(samples)})")
        return samples[0], vectors[0]

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        samples, vectors = inputs
        return np.array([np.square(vectors - row).sum(axis=1, dtype=float) for row in samples])

    def macs(self, op: Op) -> int:
        return op.output.count * op.input(0).shape[1]


class CouplePairs(Operator):
    """Each class's probability, from the chance that the first of each pair beats the second.

    The pairs are (0, 1), (0, 2) and so on. This is the second method of Wu, Lin and Weng,
    "Probability Estimates for Multi-class Classification by Pairwise Coupling" (2004).
    """

    signatures = alike(1, "float32")
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        samples, pairs = op.input(0).shape
        return samples, math.isqrt(2 * pairs) + 1

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return np.array([_coupled(row, op.output.shape[1]) for row in inputs[0]])


def _coupled(pairs: Array, classes: int) -> Array:
    """Minimises p.Q.p over the p that add up to 1, one coordinate at a time."""
    wins, (first, second) = np.zeros((classes, classes)), np.triu_indices(classes, 1)
    wins[first, second], wins[second, first] = pairs, 1 - pairs
    form = np.diag(np.square(wins).sum(axis=0)) - wins * wins.T
    shares = np.full(classes, 1 / classes)
    for _ in range(COUPLING_SWEEPS):
        slopes = form @ shares
        if (np.abs(slopes - shares @ slopes) < COUPLING_RESIDUAL / classes).all():
            break
        for i in range(classes):
            slopes = form @ shares
            shares[i] += (shares @ slopes - slopes[i]) / form[i, i]
            shares /= shares.sum()
    return shares


OPERATORS: dict[str, Operator] = {
    "COUPLE_PAIRS": CouplePairs(),
    "SQUARED_DISTANCES": SquaredDistances(),
}
