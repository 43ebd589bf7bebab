"""Linear models and support vector machines."""

from itertools import combinations, pairwise

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.classical.scores import (
    best,
    classes_of,
    exceeds,
    labelled,
    listed,
    of_both_classes,
    samples,
    transform_of,
    transformed,
)
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.elementwise import chosen, scaled
from codegen.ir import Array, DType, Tensor
from codegen.ops.linear.convolution import DenseAttributes
from codegen.support import limits
from codegen.support.errors import BadLayer

# LIBSVM keeps a pair's probability this far from 0 and from 1.
_LEAST_CHANCE = 1e-7


def _affine(b: Builder, rows: Tensor, weights: Array, offsets: Array | float) -> Tensor:
    """`weights` has a row for each output."""
    if weights.shape[1] != rows.shape[1]:
        raise BadLayer(f"it takes {weights.shape[1]} features, and its input has {rows.shape[1]}")
    bias = np.broadcast_to(offsets, len(weights))
    return b.layer("FULLY_CONNECTED", rows, weights, bias, own=DenseAttributes())


def _linear_scores(b: Builder, node: Node, outputs: int | None) -> Tensor:
    rows, intercepts = samples(b, node[0]), listed(node, "intercepts")
    shape = (outputs, -1) if outputs else (-1, rows.shape[1])
    weights = listed(node, "coefficients").reshape(shape)
    return _affine(b, rows, weights, intercepts if intercepts.size else 0.0)


def _linear_regressor(b: Builder, node: Node) -> Tensor:
    return transformed(b, _linear_scores(b, node, node.get("targets", 1)), transform_of(node))


def _linear_classifier(b: Builder, node: Node) -> list[Tensor]:
    # It says how the model was trained. The transform says what is done with the scores.
    node.ignore("multi_class")
    scores, classes, transform = _linear_scores(b, node, None), classes_of(node), transform_of(node)
    if scores.shape[1] > 1:
        if len(classes) != scores.shape[1]:
            raise BadLayer(f"it has {len(classes)} labels for {scores.shape[1]} classes")
        return [labelled(b, classes, best(b, scores)), transformed(b, scores, transform)]
    if len(classes) != 2:
        return [labelled(b, np.arange(2), exceeds(b, scores, 0)), transformed(b, scores, transform)]
    columns = of_both_classes(b, scores, transform, is_margin=False)
    return [labelled(b, classes, exceeds(b, scores, 0)), columns]


def _decisions(b: Builder, node: Node, weights: Array, offsets: Array | float) -> Tensor:
    """Weighted sums of the kernel's values. `weights` is [sum, support vector]."""
    rows, vectors = samples(b, node[0]), listed(node, "support_vectors")
    vectors = vectors.reshape(weights.shape[1], -1)
    gamma, constant, degree = node.get("kernel_params") or (0, 0, 0)
    kind = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    if kind == "LINEAR":
        return _affine(b, rows, weights @ vectors, offsets)
    if kind == "RBF":
        values = b.layer("EXP", scaled(b, b.layer("SQUARED_DISTANCES", rows, vectors), -gamma))
    elif kind == "SIGMOID":
        values = b.layer("TANH", _affine(b, rows, gamma * vectors, constant))
    else:
        values = base = _affine(b, rows, gamma * vectors, constant)
        if degree in (2, 3):
            values = b.layer("SQUARE", base)
            values = b.layer("MUL", values, base) if degree == 3 else values
        else:
            values = b.layer("POW", base, degree)
    return _affine(b, values, weights, offsets)


def _without_vectors(b: Builder, node: Node, outputs: int) -> Tensor:
    """The coefficients are then the weights of a linear model, and there is no kernel."""
    node.ignore("kernel_params", "kernel_type", "support_vectors")
    weights = listed(node, "coefficients").reshape(outputs, -1)
    return _affine(b, samples(b, node[0]), weights, listed(node, "rho")[0])


def _svm_regressor(b: Builder, node: Node) -> Tensor:
    node.choice("post_transform", "NONE")
    if count := node.get("n_supports"):
        weights = listed(node, "coefficients").reshape(1, count)
        scores = _decisions(b, node, weights, listed(node, "rho")[0])
    else:
        scores = _without_vectors(b, node, 1)
    if not node.get("one_class"):
        return scores
    inside, outside = (b.constant(np.array(sign, np.float32)) for sign in (1, -1))
    return chosen(b, exceeds(b, scores, 0), inside, outside)


def _pair_weights(coefficients: Array, counts: Array) -> Array:
    """[pair of classes, support vector]. The file has a row for each class but a vector's own."""
    rows = coefficients.reshape(len(counts) - 1, counts.sum())
    size = 2 * len(counts) * rows.size
    limits.check_limit("bytes of an SVM's coefficients", size, limits.TENSOR_BYTES)
    own = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]))]
    pairs = list(combinations(range(len(counts)), 2))
    weights = np.zeros((len(pairs), rows.shape[1]))
    for row, (first, second) in zip(weights, pairs, strict=True):
        row[own[first]], row[own[second]] = rows[second - 1, own[first]], rows[first, own[second]]
    return weights


def _most_voted(b: Builder, decisions: Tensor, classes: int) -> Tensor:
    """A decision above 0 is a vote for its pair's first class, and any other for the second."""
    wins = exceeds(b, decisions, 0)
    if classes == 2:
        return b.layer("LOGICAL_NOT", wins)
    first, second = (side == np.arange(classes)[:, None] for side in np.triu_indices(classes, 1))
    gains = first.astype(int) - second
    return best(b, _affine(b, b.cast(wins, DType.FLOAT32), gains, second.sum(axis=1)))


def _svm_classifier(b: Builder, node: Node) -> list[Tensor]:
    classes, transform = classes_of(node), transform_of(node)
    counts = listed(node, "vectors_per_class", dtype=np.int64)
    slopes, offsets = listed(node, "prob_a"), listed(node, "prob_b")
    if not counts.any():
        return _linear_svm_classifier(b, node, classes, transform)
    if len(counts) != len(classes) or len(classes) < 2 or counts.min() < 0:
        raise BadLayer(f"its vectors_per_class do not fit its {len(classes)} classes")
    weights = _pair_weights(listed(node, "coefficients"), counts)
    scores = decisions = _decisions(b, node, weights, listed(node, "rho"))
    labels = labelled(b, classes, _most_voted(b, decisions, len(classes)))
    if slopes.size:
        slopes, offsets = slopes.reshape(len(weights)), offsets.reshape(len(weights))
        chances = b.layer("LOGISTIC", b.layer("SUB", b.layer("MUL", decisions, -slopes), offsets))
        chances = b.layer("MINIMUM", b.layer("MAXIMUM", chances, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
        scores = b.layer("COUPLE_PAIRS", chances)
    elif len(classes) == 2:
        return [labels, of_both_classes(b, decisions, transform, is_margin=transform == "NONE")]
    return [labels, transformed(b, scores, transform)]


def _linear_svm_classifier(b: Builder, node: Node, classes: Array, transform: str) -> list[Tensor]:
    if len(classes) <= 2:
        # ONNX Runtime then chooses the second class whenever either score is high.
        raise unsupported("an SVM of two classes with no support vectors")
    scores = _without_vectors(b, node, len(classes))
    return [labelled(b, classes, best(b, scores)), transformed(b, scores, transform)]


LOWERINGS: dict[str, Lowering] = {
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
}
