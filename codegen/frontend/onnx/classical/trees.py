"""TreeEnsembleClassifier, TreeEnsembleRegressor and TreeEnsemble."""

from collections.abc import Hashable, Iterator
from itertools import takewhile

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.classical.scores import (
    TRANSFORMS,
    best,
    classes_of,
    exceeds,
    labelled,
    listed,
    of_both_classes,
    samples,
    transform_of,
    transformed,
    with_opposite,
)
from codegen.frontend.onnx.classical.tree_tables import (
    MODES,
    Decision,
    Ensemble,
    TreeTables,
    Weights,
    bounds_of,
)
from codegen.frontend.onnx.fusing import arithmetic
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import sliced
from codegen.ir import Array, DType, Tensor
from codegen.ops.classical.trees import AGGREGATES, Aggregate, Forest, TreeAttributes
from codegen.support.errors import BadLayer

# In the order of their numbers in TreeEnsemble.
_FUNCTIONS: dict[str, Aggregate] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
# Leaves are summed as integers if that changes none of them by more than this share.
_FIXED_POINT_ERROR = 2.0**-17


def _columns(node: Node, *names: str) -> Iterator[tuple[int, ...]]:
    return zip(*(listed(node, name).tolist() for name in names), strict=True)


def _nan_is_true(node: Node, count: int) -> list[bool]:
    # These only say how often each node is visited.
    node.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    given: list[bool] = listed(node, "nodes_missing_value_tracks_true", dtype=bool).tolist()
    return given or [False] * count


def _listed_ensemble(node: Node, role: str) -> Ensemble:
    """In the older operators, a node is known by its tree and its number there."""
    places = list(_columns(node, "nodes_treeids", "nodes_nodeids"))
    modes, nodes = node.get("nodes_modes", []), dict[Hashable, Decision | Weights]()
    leaves: dict[Hashable, dict[int, float]] = {}
    for place, mode, bound, nan_is_true, (feature, if_true, if_false) in zip(
        places,
        modes,
        bounds_of(listed(node, "nodes_values", "nodes_values_as_tensor")),
        _nan_is_true(node, len(places)),
        _columns(node, "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"),
        strict=True,
    ):
        if mode == "LEAF":
            nodes[place] = leaves[place] = {}
        elif (test := mode.removeprefix("BRANCH_")) in MODES[:-1]:
            children = (place[0], if_true), (place[0], if_false)
            nodes[place] = Decision(feature, test, [bound] if bound else [], nan_is_true, *children)
        else:
            raise unsupported(f"the node mode {mode!a}")
    if len(nodes) < len(places):
        raise BadLayer("two of its nodes have one number")
    weights = listed(node, f"{role}_weights", f"{role}_weights_as_tensor").tolist()
    targets = _columns(node, f"{role}_treeids", f"{role}_nodeids", f"{role}_ids")
    for (tree, number, column), weight in zip(targets, weights, strict=True):
        # Some exporters give branches weights too, which no walk ends at.
        leaf = leaves.get((tree, number), {})
        leaf[column] = leaf.get(column, 0) + weight
    roots: dict[int, Hashable] = {}
    for place in places:
        roots.setdefault(place[0], place)
    return Ensemble(list(roots.values()), nodes)


def _indexed_ensemble(node: Node) -> Ensemble:
    """In TreeEnsemble, a node is known by whether it is a leaf, and by its place in those lists."""
    weights = zip(
        listed(node, "leaf_targetids").tolist(), listed(node, "leaf_weights"), strict=True
    )
    nodes: dict[Hashable, Decision | Weights] = {
        (1, number): {column: float(weight)} for number, (column, weight) in enumerate(weights)
    }
    splits = bounds_of(listed(node, "nodes_splits"))
    # The sets follow each other, and a NaN ends each.
    members = iter(bounds_of(listed(node, "membership_values")))
    rows = zip(
        splits,
        _nan_is_true(node, len(splits)),
        _columns(node, "nodes_featureids", "nodes_modes"),
        _columns(node, "nodes_trueleafs", "nodes_truenodeids"),
        _columns(node, "nodes_falseleafs", "nodes_falsenodeids"),
        strict=True,
    )
    for number, (split, nan_is_true, (feature, mode), if_true, if_false) in enumerate(rows):
        bounds = list(
            filter(None, takewhile(bool, members) if MODES[mode] == "MEMBER" else [split])
        )
        nodes[0, number] = Decision(feature, MODES[mode], bounds, nan_is_true, if_true, if_false)
    return Ensemble([(0, root) for root in node.get("tree_roots")], nodes)


def _layer(b: Builder, rows: Tensor, forest: Forest, own: TreeAttributes) -> Tensor:
    encoding = DType(forest.leaves.dtype.name)
    return b.layer("TREES", rows, *map(b.constant, forest), own=own, encoding=encoding)


def _fixed_point(tables: TreeTables, forest: Forest) -> tuple[Forest, float] | None:
    """With leaves of int32 whose sums cannot overflow, and their scale, if those are precise."""
    bound = sum(max(abs(w) for leaf in tree for w in (0, *leaf.values())) for tree in tables.trees)
    if not 2.0**-60 < bound < 2.0**60:
        return None
    scale = 2.0 ** (np.ceil(np.log2(bound * 1.01)) - 31)
    exact = forest.leaves.astype(np.float64) / scale
    if not (np.abs(np.rint(exact) - exact) <= _FIXED_POINT_ERROR * np.abs(exact)).all():
        return None
    return forest._replace(leaves=np.rint(exact).astype(np.int32)), scale


def _sums(b: Builder, rows: Tensor, tables: TreeTables, outputs: int) -> tuple[Tensor, Tensor]:
    """As floats, and as a tensor that has their order and may be cheaper to compare.

    A leaf of one value is added as a float. Two classes often tie, and then the rounding of that
    sum decides the label, so it must be ONNX Runtime's.
    """
    forest, own = tables.forest(outputs, 0), TreeAttributes(outputs=outputs)
    if forest.leaves.shape[1] == 1 or not (fixed := _fixed_point(tables, forest)):
        sums = _layer(b, rows, forest, own)
        return sums, sums
    steps = _layer(b, rows, fixed[0], own)
    return b.layer("MUL", b.cast(steps, DType.FLOAT32), fixed[1]), steps


def _plus(b: Builder, scores: Tensor, base: Array) -> Tensor:
    if base.size not in (0, scores.shape[1]):
        raise BadLayer(f"it has {base.size} base values for {scores.shape[1]} outputs")
    return arithmetic(b, "ADD", scores, b.constant(base)) if base.size else scores


def _base_values(node: Node) -> Array:
    return listed(node, "base_values", "base_values_as_tensor", dtype=np.float32)


def _regressed(b: Builder, node: Node, ensemble: Ensemble, function: str) -> Tensor:
    rows, outputs, aggregate = samples(b, node[0]), node.get("n_targets"), _FUNCTIONS[function]
    tables = TreeTables(ensemble, rows.shape[1])
    if aggregate == "sum":
        sums, _ = _sums(b, rows, tables, outputs)
        return b.layer("DIV", sums, len(tables.trees)) if function == "AVERAGE" else sums
    start, own = AGGREGATES[aggregate][0], TreeAttributes(outputs=outputs, aggregate=aggregate)
    extremes = _layer(b, rows, tables.forest(outputs, start), own)
    if len(tables.always_named()) == outputs:
        return extremes
    is_unnamed = b.layer("EQUAL", extremes, start, encoding=DType.BOOL)
    return chosen(b, is_unnamed, b.constant(np.zeros((), np.float32)), extremes)


def _regressor(b: Builder, node: Node) -> Tensor:
    function = node.choice("aggregate_function", "SUM", *_FUNCTIONS)
    scores = _regressed(b, node, _listed_ensemble(node, "target"), function)
    return transformed(b, _plus(b, scores, _base_values(node)), transform_of(node))


def _ensemble(b: Builder, node: Node) -> Tensor:
    function = list(_FUNCTIONS)[node.choice("aggregate_function", 1, *range(len(_FUNCTIONS)))]
    transform = TRANSFORMS[node.choice("post_transform", *range(len(TRANSFORMS)))]
    scores = _regressed(b, node, _indexed_ensemble(node), function)
    # This operator stands for a classifier too, so even a lone score is made a probability.
    return (
        b.layer(transform, scores) if transform == "LOGISTIC" else transformed(b, scores, transform)
    )


def _classifier(b: Builder, node: Node) -> list[Tensor]:
    rows, classes, base = samples(b, node[0]), classes_of(node), _base_values(node)
    tables = TreeTables(_listed_ensemble(node, "class"), rows.shape[1])
    weights = listed(node, "class_weights", "class_weights_as_tensor")
    if len(classes) == 2:
        return _of_two_classes(b, node, rows, tables, bool((weights >= 0).all()))
    sums, ranks = _sums(b, rows, tables, len(classes))
    scores = _plus(b, sums, base)
    if base.size:
        ranks = scores
    elif len(tables.always_named()) < len(classes) and not (weights > 0).all():
        # A class that none of the leaves names cannot win, even against scores below 0.
        own = TreeAttributes(outputs=len(classes))
        named = exceeds(b, _layer(b, rows, tables.forest(len(classes), 0, marks=True), own), 0)
        ranks = chosen(b, named, sums, b.constant(np.array(-np.inf, np.float32)))
    return [labelled(b, classes, best(b, ranks)), transformed(b, scores, transform_of(node))]


def _of_two_classes(
    b: Builder, node: Node, rows: Tensor, tables: TreeTables, are_chances: bool
) -> list[Tensor]:
    """Exporters store only the second class's score, and store it as class 0.

    It is taken for a probability if no weight is negative, and otherwise for a margin.
    """
    classes, base, transform = classes_of(node), _base_values(node), transform_of(node)
    named = set(listed(node, "class_ids").tolist())
    threshold = 0.5 if are_chances and len(named) == 1 else 0
    if named == {0} and base.size < 2:
        score = _plus(b, _sums(b, rows, tables, 1)[0], base)
        labels = labelled(b, classes, exceeds(b, score, threshold))
        return [labels, of_both_classes(b, score, transform, is_margin=not are_chances)]
    if named != {0} and (1 not in tables.always_named() or (named == {1} and base.size)):
        raise unsupported("this way to store the scores of two classes")
    sums, _ = _sums(b, rows, tables, 2)
    if base.size == 2 and named != {0}:
        scores = with_opposite(b, _plus(b, sliced(b, sums, {1: slice(1)}), base[1:]))
    else:
        scores = _plus(b, sums, np.append(base[:1], np.float32(0)) if base.size else base)
    deciding = sliced(b, scores, {1: slice(1) if named == {0} else slice(1, 2)})
    labels = labelled(b, classes, exceeds(b, deciding, threshold))
    return [labels, transformed(b, scores, transform)]


LOWERINGS: dict[str, Lowering] = {
    "TreeEnsemble": _ensemble,
    "TreeEnsembleClassifier": _classifier,
    "TreeEnsembleRegressor": _regressor,
}
