"""TREES: the combined leaves of an ensemble of decision trees.

Every test is `key <= threshold`, on integers. A float's *key* is an int32 that has the same order,
with one key for both zeros. So a core with no FPU calls no routine to compare.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from codegen.ir import Array, Attributes, DType, Op, Shape
from codegen.ops.base import Operator, Signature
from codegen.ops.linear.sliding import require_rank

Aggregate = Literal["sum", "min", "max"]

# What the outputs start from, and how each leaf joins them.
AGGREGATES = {"sum": (0, np.add), "min": (np.inf, np.minimum), "max": (-np.inf, np.maximum)}
INFINITY_KEY = 0x7F800000


def keys_of(values: Array, nan_key: int = DType.INT32.limits[1]) -> Array:
    bits = np.asarray(values, np.float32).view(np.int32)
    magnitudes = bits & 0x7FFFFFFF
    return np.where(np.isnan(values), nan_key, np.where(bits < 0, -magnitudes, magnitudes))


class Forest(NamedTuple):
    """A layer's constant inputs. Each tree's branches lie together, each before its children."""

    # For each tree: its first branch, and the first of the outputs that its leaves go to.
    roots: Array
    columns: Array
    # For each branch, what it tests. Feature i is input i, with NaN above every number. After
    # the last input they start again, with NaN below every number.
    features: Array
    thresholds: Array
    # [branch, 2]: where to go if the test holds, and if not. ~n stands for leaf n.
    children: Array
    # [leaf, value]
    leaves: Array

    @classmethod
    def of(cls, op: Op) -> "Forest":
        return cls(*(tensor.value for tensor in op.present_inputs[1:]))


class TreeAttributes(Attributes):
    outputs: int
    aggregate: Aggregate = "sum"


class Trees(Operator):
    """It takes [sample, feature]. Leaves are joined in the order of their trees."""

    attribute_class = TreeAttributes
    signatures = {
        name: Signature(("float32", *["int32"] * 5, name), name) for name in ("float32", "int32")
    }
    constant_inputs = dict(enumerate(Forest._fields, 1))
    is_internal = True

    def output_shape(self, op: Op) -> Shape:
        require_rank(op.input(0), 2, "input")
        return op.input(0).shape[0], TreeAttributes.of(op).outputs

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        samples, forest = inputs[0], Forest(*inputs[1:])
        keys = np.hstack([keys_of(samples), keys_of(samples, DType.INT32.limits[0])])
        reached = np.tile(forest.roots, (len(samples), 1))
        while (is_branch := reached >= 0).any():
            at, rows = reached[is_branch], is_branch.nonzero()[0]
            is_above = keys[rows, forest.features[at]] > forest.thresholds[at]
            reached[is_branch] = forest.children[at, is_above.astype(int)]
        start, combine = AGGREGATES[TreeAttributes.of(op).aggregate]
        result = np.full(op.output.shape, start, forest.leaves.dtype)
        for column, leaves in zip(forest.columns, ~reached.T, strict=True):
            part = result[:, column : column + forest.leaves.shape[1]]
            combine(part, forest.leaves[leaves], out=part)
        return result


OPERATORS: dict[str, Operator] = {"TREES": Trees()}
