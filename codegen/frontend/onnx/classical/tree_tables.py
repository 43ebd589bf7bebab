"""Turns a file's trees, with their seven kinds of test, into the tables of a TREES layer."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codegen.ir import Array
from codegen.ops.classical.trees import INFINITY_KEY, Forest, keys_of
from codegen.support import limits
from codegen.support.errors import BadLayer

# In the order of their numbers in TreeEnsemble.
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
# Below every number's key, and above that of a NaN which goes low.
_BELOW_ALL = -INFINITY_KEY - 1


class KeyBound(NamedTuple):
    """Where a value of the file, which may be a double, lies among the keys of float32."""

    # The highest key that is below it, and the highest that is not above it.
    below: int
    up_to: int


def bounds_of(values: Array) -> list[KeyBound | None]:
    """None stands for a NaN."""
    nearest = values.astype(np.float32)
    keys = keys_of(nearest).astype(np.int64)
    sides = (keys - (nearest >= values)).tolist(), (keys - (nearest > values)).tolist()
    bounds = zip(np.isnan(values).tolist(), *sides, strict=True)
    return [None if is_nan else KeyBound(below, up_to) for is_nan, below, up_to in bounds]


class Decision(NamedTuple):
    """A branch as the file has it."""

    feature: int
    mode: str
    # One, or a set's members. A NaN is left out, as nothing is less than it or equal to it.
    bounds: Sequence[KeyBound]
    nan_is_true: bool
    if_true: Hashable
    if_false: Hashable

    def stretches(self) -> tuple[list[int], bool]:
        """The keys after which the result turns, and the result for the lowest ones."""
        if self.mode in ("EQ", "NEQ", "MEMBER"):
            return [key for bound in sorted(set(self.bounds)) for key in bound], self.mode == "NEQ"
        if not self.bounds:
            return [], False
        (bound,) = self.bounds
        key = bound.up_to if self.mode in ("LEQ", "GT") else bound.below
        return [key], self.mode in ("LEQ", "LT")


# A leaf's weight for each output that it names.
Weights = Mapping[int, float]


class Ensemble(NamedTuple):
    roots: Sequence[Hashable]
    nodes: Mapping[Hashable, Decision | Weights]


class TreeTables:
    """The branches and leaves of an ensemble, numbered as a TREES layer has them."""

    def __init__(self, ensemble: Ensemble, inputs: int) -> None:
        if not ensemble.roots:
            raise BadLayer("it has no trees")
        self._nodes, self._inputs = ensemble.nodes, inputs
        # Feature, threshold and two children. They are made from the leaves up, and last tree
        # first, so the table is this list reversed.
        self._branches: list[tuple[int, int, int, int]] = []
        self._leaves: list[Weights] = []
        self._roots: list[int] = []
        # For each tree, its leaves.
        self.trees: list[Sequence[Weights]] = []
        for root in reversed(ensemble.roots):
            self._add_tree(root)

    def forest(self, outputs: int, absent: float, marks: bool = False) -> Forest:
        """A leaf holds `absent` for an output that it does not name. `marks` makes weights 1."""
        named = [{column for leaf in tree for column in leaf} or {0} for tree in self.trees]
        if not all(0 <= min(own) <= max(own) < outputs for own in named):
            raise BadLayer(f"a leaf names an output that is not one of its {outputs}")
        width = max(max(own) - min(own) + 1 for own in named)
        columns = [min(min(own), outputs - width) for own in named]
        limits.check_limit("bytes of leaves", 4 * width * len(self._leaves), limits.TENSOR_BYTES)
        leaves = np.full((len(self._leaves), width), absent, np.float32)
        firsts = (first for first, tree in zip(columns, self.trees, strict=True) for _ in tree)
        for row, first, leaf in zip(leaves, firsts, self._leaves, strict=True):
            for column, weight in leaf.items():
                row[column - first] = 1 if marks else weight
        table, last = np.array(self._branches[::-1], np.int32), len(self._branches) - 1
        children = np.where(table[:, 2:] < 0, table[:, 2:], last - table[:, 2:])
        roots = last - np.array(self._roots[::-1], np.int32)
        firsts_in_order = np.array(columns[::-1], np.int32)
        return Forest(roots, firsts_in_order, table[:, 0], table[:, 1], children, leaves)

    def always_named(self) -> set[int]:
        """The outputs that get a weight whatever the sample is."""
        return {column for tree in self.trees for column in set.intersection(*map(set, tree))}

    def _add_tree(self, root: Hashable) -> None:
        first_leaf, made = len(self._leaves), dict[Hashable, int]()
        for name in self._from_leaves(root):
            if isinstance(node := self._nodes[name], Decision):
                made[name] = self._add_decision(node, made[node.if_true], made[node.if_false])
            else:
                made[name] = ~len(self._leaves)
                self._leaves.append(node)
        if made[root] < 0:
            # A walk starts at a branch, so a lone leaf gets one that leads to it both ways.
            self._branches.append((0, 0, made[root], made[root]))
        self._roots.append(len(self._branches) - 1)
        self.trees.append(self._leaves[first_leaf:])
        limits.check_limit("branches in one ensemble", len(self._branches), limits.BRANCHES)

    def _from_leaves(self, root: Hashable) -> Iterator[Hashable]:
        """Each node once, after its children. A tree may be too deep for recursion."""
        done, path, on_path = set[Hashable](), [root], {root}
        while path:
            if (node := self._nodes.get(path[-1])) is None:
                raise BadLayer("a branch leads to a node that is not there")
            children = (node.if_false, node.if_true) if isinstance(node, Decision) else ()
            if not (waiting := [child for child in children if child not in done]):
                done.add(path[-1])
                yield path.pop()
            elif waiting[0] in on_path:
                raise BadLayer("a tree's branches form a cycle")
            else:
                path.append(waiting[0])
                on_path.add(waiting[0])

    def _add_decision(self, node: Decision, if_true: int, if_false: int) -> int:
        if not 0 <= node.feature < self._inputs:
            raise BadLayer(f"it tests feature {node.feature}, and its input has {self._inputs}")
        turns, lowest = node.stretches()
        nan_is_true = node.nan_is_true or node.mode == "NEQ"
        if not turns:
            turns, lowest = [_BELOW_ALL], not lowest
        # A NaN goes to the end that has its result. If neither has, it gets a stretch of its own.
        highest = lowest != bool(len(turns) % 2)
        if nan_is_true not in (lowest, highest):
            turns, highest = [*turns, INFINITY_KEY], nan_is_true
        feature = node.feature + (0 if nan_is_true == highest else self._inputs)
        targets = (if_true, if_false) if lowest else (if_false, if_true)

        def search(first: int, last: int) -> int:
            """A binary search among these stretches."""
            if first == last:
                return targets[first % 2]
            middle = (first + last) // 2
            above, below = search(middle + 1, last), search(first, middle)
            self._branches.append((feature, turns[middle], below, above))
            return len(self._branches) - 1

        return search(0, len(turns))
