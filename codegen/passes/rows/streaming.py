"""Turns a model of a whole window into one that takes a hop, and chooses the rows to keep."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from codegen.ir import Graph, format_shape
from codegen.passes.context import Context
from codegen.passes.rows.demand import Demand, Pricing
from codegen.passes.rows.links import Track
from codegen.passes.rows.timeline import Timeline
from codegen.support.errors import Refusal
from codegen.target.options import Stream

# What all of the RAM is worth at first, as a share of a run's cycles. This is the default goal's.
_FIRST_PRICE = 0.02
# Each later choice values RAM this many times more.
_DEARER, _PRICES = 5, 7
# The search stops once it has priced this many layers, so that every machine gives the same result.
_MOST_LAYERS_PRICED = 200_000
# How far a history may move towards the input in one trial, in search of a narrower tensor.
_MOST_MOVES = 4


class Streamed(NamedTuple):
    """What the user is told of a streaming compile."""

    # Of input 0 in the user's model: the axis that slides, and its length.
    axis: int
    window: int
    kept_bytes: int
    # The nearest hops that suit the strides, if this one does not.
    faster_hops: tuple[int, ...]


def stream_axis(graph: Graph, stream: Stream) -> int:
    """Refuses options that do not fit input 0."""
    if not graph.inputs:
        raise Refusal("--stream slides input 0, and this model has no input. Leave it out.")
    shape = graph.inputs[0].shape
    long = [axis for axis, size in enumerate(shape) if size >= max(stream.hop, 2)]
    ways = [f"--stream-axis {' or '.join(map(str, long))}"] * bool(long)
    if not -len(shape) <= stream.axis < len(shape):
        raise Refusal(
            f"Input 0 is {format_shape(shape)}, and has no axis {stream.axis}. "
            + (f"Use {ways[0]}." if ways else "Leave --stream out.")
        )
    if stream.hop > (size := shape[stream.axis]):
        raise Refusal(
            f"--stream {stream.hop} is longer than the window: input 0 is {format_shape(shape)}, "
            f"and its axis {stream.axis} has {size}. Use {', or '.join([*ways, 'a shorter hop'])}."
        )
    return stream.axis % len(shape)


class Streaming:
    def __init__(self, graph: Graph, context: Context, stream: Stream) -> None:
        window, self._hop = graph.inputs[0], stream.hop
        self._axis = stream_axis(graph, stream)
        self._track = Track.along(window.shape, self._axis)
        self.timeline = timeline = Timeline.of_stream(graph, self._track, stream.hop)
        self._pricing = Pricing(timeline, context.cycles)
        # The choice that only slides the window, and runs the unchanged layers on it.
        unfollowed = Timeline(graph, window, self._track, stream.hop)
        self.whole_window = Pricing(unfollowed, context.cycles).demand()
        self._trials_left = _MOST_LAYERS_PRICED // (len(graph.ops) + 1)

    def choices(self) -> Iterator[Demand]:
        """Those that look faster than the whole window, from the fastest to the smallest."""
        may_keep = self.timeline.keepable
        best, bare = self._pricing.demand(may_keep), self._pricing.demand()
        price = _FIRST_PRICE * best.cycles / max(best.ram, 1)
        seen, slowest = {tuple(bare.histories)}, min(bare.cycles, self.whole_window.cycles)
        for _ in range(_PRICES):
            may_keep, best = self._improved(may_keep, best, price)
            if best.cycles < slowest and tuple(best.histories) not in seen:
                seen.add(tuple(best.histories))
                yield best
            price *= _DEARER
        if bare.cycles < self.whole_window.cycles:
            yield bare

    def _improved(
        self, may_keep: frozenset[int], best: Demand, price: float
    ) -> tuple[frozenset[int], Demand]:
        """Tries to do without each history in turn. A byte is worth `price` cycles."""
        for tensor in [tensor for tensor in best.histories if tensor in may_keep]:
            fewer, before, given_up = may_keep, set(best.histories), {tensor}
            for _ in range(_MOST_MOVES):
                if not given_up or self._trials_left <= 0:
                    break
                self._trials_left -= 1
                fewer -= given_up
                trial = self._pricing.demand(fewer)
                if trial.cycles + price * trial.ram < best.cycles + price * best.ram:
                    may_keep, best = fewer, trial
                # The rows are now kept before the layer that makes them.
                given_up = (trial.histories.keys() - before) & fewer
        return may_keep, best

    def summary(self, demand: Demand) -> Streamed:
        motions, hop, size = self.timeline.motions, self._hop, self._track.rows
        shifts = (
            motions[t].shift / hop for t in self.timeline.keepable if len(motions[t].steady) > 1
        )
        stride = math.lcm(*(shift.denominator for shift in shifts))
        nearest = (hop - hop % stride, hop + -hop % stride) if hop % stride else ()
        faster = tuple(other for other in nearest if 0 < 2 * other <= size)
        return Streamed(self._axis, size, demand.kept_bytes, faster)
