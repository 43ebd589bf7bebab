"""What the models share: their input, the transforms of their scores, and their labels."""

import math
from typing import Any

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.node import Node, unsupported
from codegen.frontend.onnx.operators.elementwise import chosen, scaled
from codegen.frontend.onnx.operators.moving import joined
from codegen.ir import Array, DType, Tensor, format_shape
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.reducing.reductions import ReductionAttributes
from codegen.ops.reducing.softmax import SoftmaxAttributes
from codegen.support.errors import BadLayer

# In the order of their numbers in TreeEnsemble.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
# The constant of Winitzki's approximation of the inverse error function.
_WINITZKI = 0.147
# SOFTMAX_ZERO takes a score this small for 0.
_NEGLIGIBLE = 1e-7


def listed(node: Node, *names: str, dtype: Any = None) -> Array:
    """The first of these attributes that the node has, be it a list or a tensor."""
    given = [value for value in map(node.get, names) if value is not None]
    values = given[0] if given else []
    return np.array(values.value if isinstance(values, Tensor) else values, dtype).reshape(-1)


def samples(b: Builder, source: Tensor) -> Tensor:
    """[sample, feature], as floats. A vector is one sample."""
    if len(source.shape) not in (1, 2):
        raise BadLayer(f"its input is {format_shape(source.shape)}, and not a row for each sample")
    return b.reshaped(b.cast(source, DType.FLOAT32), (1, *source.shape)[-2:])


def transform_of(node: Node) -> str:
    return str(node.choice("post_transform", *TRANSFORMS))


def over_rows(b: Builder, kind: str, source: Tensor) -> Tensor:
    return b.layer(kind, source, [-1], own=ReductionAttributes(keeps_rank=True))


def transformed(b: Builder, scores: Tensor, transform: str) -> Tensor:
    """A lone score takes only PROBIT."""
    if transform == "PROBIT":
        return _probit(b, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return b.layer("LOGISTIC", scores)
    if transform == "SOFTMAX":
        return b.layer("SOFTMAX", scores, own=SoftmaxAttributes(beta=1.0))
    powers = b.layer("EXP", b.layer("SUB", scores, over_rows(b, "REDUCE_MAX", scores)))
    counts = exceeds(b, b.layer("ABS", scores), _NEGLIGIBLE)
    powers = chosen(b, counts, powers, b.constant(np.zeros((), np.float32)))
    return b.layer("DIV", powers, over_rows(b, "SUM", powers))


def _probit(b: Builder, chances: Tensor) -> Tensor:
    centred = scaled(b, b.layer("MUL", chances, 2), 1, -1)
    log = b.layer("LOG", b.layer("MUL", b.layer("SUB", 1, centred), b.layer("ADD", centred, 1)))
    half = scaled(b, log, 0.5, 2 / (math.pi * _WINITZKI))
    root = b.layer("SQRT", b.layer("SUB", b.layer("SQUARE", half), scaled(b, log, 1 / _WINITZKI)))
    size = b.layer("SQRT", b.layer("MUL", b.layer("SUB", root, half), 2))
    return b.layer("MUL", size, b.layer("SIGN", centred))


def with_opposite(b: Builder, score: Tensor) -> Tensor:
    """Both classes' columns, from the second one's margin."""
    return joined(b, [b.layer("NEG", score), score], 1)


def of_both_classes(b: Builder, score: Tensor, transform: str, is_margin: bool) -> Tensor:
    """Both classes' columns, from the second one's margin or probability. No softmax applies."""
    if transform == "PROBIT":
        raise unsupported("PROBIT of one score for two classes")
    if transform == "LOGISTIC":
        return b.layer("LOGISTIC", with_opposite(b, score))
    return with_opposite(b, score) if is_margin else joined(b, [b.layer("SUB", 1, score), score], 1)


def exceeds(b: Builder, scores: Tensor, threshold: float) -> Tensor:
    return b.layer("GREATER", scores, threshold, encoding=DType.BOOL)


def best(b: Builder, scores: Tensor) -> Tensor:
    """The number of each sample's top column. Of equal ones, it is the first."""
    return b.layer("ARG_MAX", scores, [1], encoding=DType.INT64)


def classes_of(node: Node) -> Array:
    """Names have been replaced by their numbers before the nodes are read."""
    return listed(node, "classlabels_int64s", "classlabels_ints", dtype=np.int64)


def looked_up(b: Builder, table: Array, numbers: Tensor) -> Tensor:
    return b.layer("GATHER", b.constant(table), numbers, own=GatherAttributes(axis=0))


def labelled(b: Builder, classes: Array, numbers: Tensor) -> Tensor:
    """Each sample's label, from its class's number, or from whether it has the second class."""
    numbers = b.reshaped(b.cast(numbers, DType.INT64), (numbers.count,))
    is_numbered = np.array_equal(classes, np.arange(len(classes)))
    return numbers if is_numbered else looked_up(b, classes, numbers)
