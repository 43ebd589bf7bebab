"""Gives each cache that a variable packs a variable of its own, in the order that it is used in.

Exporters stack several caches into one tensor, cut that apart, and join the new caches again. They
also transpose a cache on its way in and back on its way out. Nothing outside the model sees a
variable, so it may as well hold the tensors that those layers make, and the layers can go.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, Graph, Op, Tensor, Variable
from codegen.passes.context import Context
from codegen.passes.simplify.origins import moved_inputs, numbered, origins_of_output
from codegen.passes.simplify.remove_dead_layers import without_dead_layers


class _Cache(NamedTuple):
    """A tensor made only of a variable's values, and the one that it equals in the next run."""

    old: Tensor
    new: Tensor
    # Where each of its values lies in the variable.
    places: Array


def split_variables(graph: Graph, context: Context) -> Graph:
    for variable in graph.variables:
        makers = {op.output.id: op for op in graph.ops}
        assignment = makers[variable.after.id]
        if assignment.kind != "ASSIGN_VARIABLE":
            continue
        possible = list(_possible_caches(graph, variable.before, assignment.input(0)))
        others = [tensor for tensor in graph.results if tensor.id != variable.after.id]
        caches = _disjoint_caches(possible, others, makers)
        in_order = np.arange(variable.before.count)
        if not all(np.array_equal(cache.places, in_order) for cache in caches):
            graph = _with_caches(graph, variable, assignment, caches, context)
    return graph


def _possible_caches(graph: Graph, old: Tensor, new: Tensor) -> Iterator[_Cache]:
    """In the order of the layers, so the whole variable comes first."""
    tensors, origins = _followed(graph, old, new)
    by_values = {origins[tensor.id].tobytes(): tensor for tensor in reversed(tensors)}
    next_origins = origins[new.id].reshape(-1)
    for tensor in tensors:
        places = origins[tensor.id].reshape(-1)
        is_part = places.max() < old.count and len(np.unique(places)) == len(places)
        if is_part and (match := by_values.get(next_origins[places].tobytes())):
            yield _Cache(tensor, match, places)


def _followed(graph: Graph, old: Tensor, new: Tensor) -> tuple[list[Tensor], dict[int, Array]]:
    """The tensors that values are moved to from `old`, and from which they are moved to `new`.

    Each value has a number that it keeps as it moves. Those of `old` start from 0.
    """
    moves = {op: inputs for op in graph.ops if (inputs := moved_inputs(op))}
    ahead, behind = {old.id}, {new.id}
    for op, inputs in moves.items():
        if any(tensor.id in ahead for tensor in inputs):
            ahead.add(op.output.id)
    for op, inputs in reversed(moves.items()):
        if op.output.id in behind:
            behind.update(tensor.id for tensor in inputs)
    followed = [op for op in moves if op.output.id in ahead or op.output.id in behind]
    made = {op.output.id for op in followed}
    used = (old, new, *(tensor for op in followed for tensor in moves[op]))
    sources = list({tensor.id: tensor for tensor in used if tensor.id not in made}.values())
    origins, count = {}, 0
    for tensor in sources:
        origins[tensor.id] = numbered(tensor, count)
        count += tensor.count
    for op in followed:
        origins[op.output.id] = origins_of_output(op, origins)
    return [*sources, *(op.output for op in followed)], origins


def _disjoint_caches(
    possible: list[_Cache], results: list[Tensor], makers: Mapping[int, Op]
) -> list[_Cache]:
    """The caches nearest to the results among those that hold no value twice.

    Where two share a value, the later is given up, and the search goes on towards the whole.
    """
    while True:
        reached = _reached({cache.old.id: cache for cache in possible}, results, makers)
        caches = [cache for cache in possible if cache.old.id in reached]
        is_held, clashing = np.zeros(possible[0].old.count, bool), set()
        for cache in caches:
            if is_held[cache.places].any():
                clashing.add(cache.old.id)
            is_held[cache.places] = True
        if not clashing:
            return caches
        possible = [cache for cache in possible if cache.old.id not in clashing]


def _reached(
    caches: Mapping[int, _Cache], results: list[Tensor], makers: Mapping[int, Op]
) -> set[int]:
    """The tensors that the results need, if each cache is kept and is not made from its inputs."""
    waiting, reached = list(results), set()
    while waiting:
        if (tensor := waiting.pop()).id in reached:
            continue
        reached.add(tensor.id)
        if tensor.id in caches:
            waiting.append(caches[tensor.id].new)
        elif tensor.id in makers:
            waiting += makers[tensor.id].present_inputs
    return reached


def _with_caches(
    graph: Graph, whole: Variable, assignment: Op, caches: list[_Cache], context: Context
) -> Graph:
    numbering, kept = context.numbering, {cache.old.id for cache in caches}
    ops = [op for op in graph.ops if op.output.id not in kept]
    variables = [variable for variable in graph.variables if variable is not whole]
    for old, new, places in caches:
        own = numbering.layer(assignment.kind, [new], numbering.tensor(old))
        ops.append(context.labeller.labelled(own, assignment.label))
        initial = whole.initial.reshape(-1)[places].reshape(old.shape)
        variables.append(replace(whole, before=old, after=own.output, initial=initial))
    return without_dead_layers(replace(graph, ops=tuple(ops), variables=tuple(variables)))
