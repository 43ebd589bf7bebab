"""Lets an STFT give each bin's power or magnitude, so that no complex spectrum is stored.

Exporters spell those in several ways: as a sum of squares along the last axis, or from the real and
the imaginary parts as tensors of their own. So this pass follows what each tensor holds of a
spectrum, and replaces the last layer of any chain that ends at a power or a magnitude.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.ir import DType, Graph, Op
from codegen.ops import operator_of
from codegen.ops.arithmetic.activation import Activation, activation
from codegen.ops.moving.selection import Selection
from codegen.ops.reducing import reductions
from codegen.ops.signal.spectra import STFT, BinValue, StftAttributes
from codegen.passes.context import Context
from codegen.passes.simplify.remove_dead_layers import without_dead_layers

# What a layer makes of what its inputs hold. "parts" is both parts of each bin, side by side.
_RULES: Mapping[tuple[str, ...], str] = {
    ("square", "parts"): "squared parts",
    ("square", "real"): "squared real",
    ("square", "imaginary"): "squared imaginary",
    ("square", "magnitude"): "power",
    ("first of each pair", "parts"): "real",
    ("first of each pair", "squared parts"): "squared real",
    ("second of each pair", "parts"): "imaginary",
    ("second of each pair", "squared parts"): "squared imaginary",
    ("sum of each pair", "squared parts"): "power",
    ("ADD", "squared real", "squared imaginary"): "power",
    ("ADD", "squared imaginary", "squared real"): "power",
    ("SQRT", "power"): "magnitude",
}


class _Held(NamedTuple):
    """What a tensor holds for each bin of a transform, in the order of the bins."""

    what: str
    transform: Op
    # The layers that have led here from the transform.
    layers: tuple[Op, ...] = ()


def fuse_power(graph: Graph, context: Context) -> Graph:
    held: dict[int, _Held] = {}
    for op in graph.ops:
        if op.kind == STFT and StftAttributes.of(op).gives is BinValue.COMPLEX:
            held[op.output.id] = _Held("parts", op)
        elif held and (found := _followed(op, held)):
            held[op.output.id] = found
    if not held:
        return graph
    read = [t for op in graph.ops if op.output.id not in held for t in op.present_inputs]
    needed = {t.id: held[t.id] for t in (*read, *graph.results) if t.id in held}
    # A transform that is needed in two ways would have to run twice.
    transforms = [own.transform for own in needed.values()]
    ends = {
        end: own
        for end, own in needed.items()
        if own.what in ("power", "magnitude") and transforms.count(own.transform) == 1
    }
    ops = (
        layer
        for op in graph.ops
        for layer in (_fused(op, ends[op.output.id], context) if op.output.id in ends else [op])
    )
    return without_dead_layers(replace(graph, ops=tuple(ops)))


def _followed(op: Op, held: Mapping[int, _Held]) -> _Held | None:
    sources = [held.get(t.id) for t in op.present_inputs if not t.is_constant]
    known = [source for source in sources if source]
    if len(known) < len(sources) or len({source.transform for source in known}) != 1:
        return None
    if op.plugin or op.output.dtype is not DType.FLOAT32 or activation(op) is not Activation.NONE:
        return None
    action = _action(op)
    given = [source.what for source in known[: 1 if action == "square" else None]]
    what = given[0] if operator_of(op).is_view else _RULES.get((action, *given))
    layers = dict.fromkeys((*(layer for source in known for layer in source.layers), op))
    return _Held(what, known[0].transform, tuple(layers)) if what else None


def _action(op: Op) -> str:
    """What a layer does, in the words of `_RULES`. It is empty if the layer does anything else."""
    operator, source = operator_of(op), op.input(0)
    if op.kind == "SQUARE" or (op.kind == "MUL" and source.id == op.input(1).id):
        return "square"
    if op.kind == "POW" and op.input(1).is_constant and op.output.shape == source.shape:
        return {(2,): "square", (0.5,): "SQRT"}.get(tuple(np.unique(op.input(1).value)), "")
    if op.kind in ("ADD", "SQRT"):
        return op.kind if all(t.shape == op.output.shape for t in op.present_inputs) else ""
    if 2 * op.output.count != source.count:
        return ""
    if op.kind == "SUM":
        last = max(axis for axis, size in enumerate(source.shape) if size > 1)
        return "sum of each pair" if last in reductions.OPERATORS["SUM"].axes(op) else ""
    if isinstance(operator, Selection) and operator.source == 0:
        picked = operator.select(op, np.arange(source.count).reshape(source.shape)).reshape(-1)
        for start, place in enumerate(("first", "second")):
            if np.array_equal(picked, np.arange(start, source.count, 2)):
                return f"{place} of each pair"
    return ""


def _fused(last: Op, held: _Held, context: Context) -> Iterator[Op]:
    """The transform, and a view that gives its result the shape that `last` had."""
    transform, numbering = held.transform, context.numbering
    bins = numbering.tensor(replace(transform.output, shape=(*transform.output.shape[:-1], 1)))
    own = replace(StftAttributes.of(transform), gives=BinValue(held.what))
    yield replace(
        transform, outputs=(bins,), attributes=own, absorbed=(*transform.absorbed, *held.layers)
    )
    view = numbering.layer("RESHAPE", [bins], last.output)
    yield replace(view, index=last.index, label=last.label)
