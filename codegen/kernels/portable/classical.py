"""Decision trees as compact tables, and the parts of a support vector machine."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import Constant, Form, Lowering, Scratch, Speed
from codegen.ops.classical.support_vectors import COUPLING_RESIDUAL, COUPLING_SWEEPS
from codegen.ops.classical.trees import AGGREGATES, Forest, TreeAttributes

# Rough cycles to pass one branch, and to take one value of a leaf.
_PER_BRANCH, _PER_VALUE = 14, 8


class _Leaves(NamedTuple):
    rows: Array
    # Where each tree's rows start, and each of the forest's leaves as a row counted from there.
    starts: Array
    numbers: Array


def _narrowest(values: Array) -> Array:
    return values.astype(np.min_scalar_type(values.max()))


def _shared_leaves(forest: Forest) -> _Leaves:
    """One list of distinct rows for all the trees. It is short where the leaves are pure."""
    rows, numbers = np.unique(forest.leaves, axis=0, return_inverse=True)
    return _Leaves(rows, np.zeros_like(forest.roots), numbers.reshape(-1))


def _own_leaves(forest: Forest) -> _Leaves:
    """A list for each tree, which keeps the numbers small."""
    lists, numbers = [], np.zeros(len(forest.leaves), int)
    for start, end in pairwise([*forest.roots, len(forest.children)]):
        children = forest.children[start:end]
        own = ~children[children < 0]
        rows, places = np.unique(forest.leaves[own], axis=0, return_inverse=True)
        lists.append(rows)
        numbers[own] = places.reshape(-1)
    return _Leaves(np.concatenate(lists), np.cumsum([0, *map(len, lists[:-1])]), numbers)


def _tables(forest: Forest, leaves: _Leaves) -> tuple[dict[str, Array], int]:
    """With the first code that is a leaf's. A lower one is the distance to the next branch."""
    children = forest.children
    distances = children - np.arange(len(children))[:, None]
    first_leaf = int(distances.max(initial=0)) + 1
    codes = np.where(children < 0, first_leaf + leaves.numbers[~children.clip(max=-1)], distances)
    tables = {
        "roots": _narrowest(forest.roots),
        "links": _narrowest(np.column_stack([forest.features, codes])),
        "thresholds": forest.thresholds,
        "leaves": leaves.rows,
    }
    optional = {"leaf_starts": leaves.starts, "columns": forest.columns}
    return tables | {name: _narrowest(t) for name, t in optional.items() if t.any()}, first_leaf


def _lower_trees(op: Op) -> Lowering:
    forest, inputs = Forest.of(op), op.input(0).shape[1]
    tables, first_leaf = min(
        (_tables(forest, leaves(forest)) for leaves in (_shared_leaves, _own_leaves)),
        key=lambda found: sum(table.nbytes for table in found[0].values()),
    )
    has_low_nans = bool(forest.features.max() >= inputs)
    parameters = {
        "trees": len(forest.roots),
        "width": forest.leaves.shape[1],
        "first_leaf": first_leaf,
        "tables": {name: DType(table.dtype.name) for name, table in tables.items()},
        "has_low_nans": has_low_nans,
        "start": AGGREGATES[TreeAttributes.of(op).aggregate][0],
    }
    constants = (Constant(name, t, model_bytes=t.nbytes) for name, t in tables.items())
    keys = Scratch("keys", DType.INT32, inputs * (2 if has_low_nans else 1))
    operands = {"in": op.input(0)}
    return whole_lowering(
        op, "portable/trees.c.j2", operands, parameters, *constants, scratch=(keys,)
    )


def _tree_forms(op: Op) -> Iterator[Form]:
    """Prices a walk by the depth of a balanced tree of the average size."""
    forest = Forest.of(op)
    trees, width = len(forest.roots), forest.leaves.shape[1]
    depth = float(np.log2(len(forest.children) / trees + 1))
    per_sample = trees * (depth * _PER_BRANCH + width * _PER_VALUE)
    speed = Speed(per_input=12, per_output=per_sample / op.output.shape[1])
    yield Form(speed, _lower_trees)


def _lower_distances(op: Op) -> Lowering:
    operands = dict(zip(("in", "vectors"), op.present_inputs, strict=True))
    return whole_lowering(op, "portable/squared_distances.c.j2", operands, {})


def _lower_coupling(op: Op) -> Lowering:
    classes = op.output.shape[1]
    parameters = {"sweeps": COUPLING_SWEEPS, "residual": COUPLING_RESIDUAL / classes}
    lowering = whole_lowering(op, "portable/couple_pairs.c.j2", {"in": op.input(0)}, parameters)
    sizes = {"form": classes * classes, "slopes": classes}
    return replace(lowering, scratch=tuple(Scratch(n, DType.FLOAT32, c) for n, c in sizes.items()))


KERNELS = taking_arguments(
    (
        *by_type("trees", "TREES", _lower_trees, forms=_tree_forms),
        *by_type("distances", "SQUARED_DISTANCES", _lower_distances, speed=Speed(per_mac=9)),
        *by_type("couple_pairs", "COUPLE_PAIRS", _lower_coupling, speed=Speed(per_input=400)),
    )
)
