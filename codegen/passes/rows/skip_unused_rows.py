"""Leaves out the rows that no output uses, such as all but the last step of a sequence."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from codegen.ir import Graph, Op, Tensor
from codegen.ops.linear.sliding import SlidingAttributes
from codegen.passes.context import Context
from codegen.passes.rows.demand import Pricing
from codegen.passes.rows.links import Track
from codegen.passes.rows.rewrite import rewritten
from codegen.passes.rows.rules import SLICES, link_of
from codegen.passes.rows.timeline import Timeline

# Pieces and copies add code, so a rewrite has to save this share of a run, and this many cycles.
_LEAST_SHARE, _LEAST_CYCLES = 0.1, 5000
_MOST_REWRITES, _MOST_TRIES = 4, 8


def skip_unused_rows(graph: Graph, context: Context) -> Graph:
    """Each rewrite follows one axis."""
    for _ in range(_MOST_REWRITES):
        for tensor, track in islice(_partly_read(graph), _MOST_TRIES):
            pricing = Pricing(Timeline.around(graph, tensor, track), context.cycles)
            demand, before = pricing.demand(), pricing.whole_cycles
            if before - demand.cycles >= max(_LEAST_SHARE * before, _LEAST_CYCLES):
                graph = rewritten(demand, context)
                break
        else:
            break
    return graph


def _partly_read(graph: Graph) -> Iterator[tuple[Tensor, Track]]:
    """Tensors whose readers pass over an eighth of an axis or more, from the last to the first."""
    readers, results = graph.readers, {tensor.id for tensor in graph.results}
    for tensor in (op.output for op in reversed(graph.ops)):
        if tensor.id in results or not all(map(_may_skip, readers[tensor.id])):
            continue
        for axis in range(len(tensor.shape)):
            track = Track.along(tensor.shape, axis)
            if 8 * _rows_read(tensor, track, readers[tensor.id]) <= 7 * track.rows:
                yield tensor, track


def _may_skip(op: Op) -> bool:
    if isinstance(op.attributes, SlidingAttributes):
        return max(op.attributes.strides) > 1
    return op.kind in (*SLICES, "GATHER")


def _rows_read(tensor: Tensor, track: Track, readers: list[Op]) -> int:
    is_read = np.zeros(track.rows, bool)
    for op in readers:
        position = next(at for at, t in enumerate(op.inputs) if t and t.id == tensor.id)
        if (link := link_of(op, position, track)) is None:
            return track.rows
        is_read[link.reads(np.arange(link.track.rows))[0].rows] = True
    return int(is_read.sum())
