"""The layers of a graph that one axis passes through, and how their rows move in a stream."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property, partial

from codegen.ir import Array, Graph, Op, Tensor
from codegen.ops.interpreter import Interpreter
from codegen.passes.rows.links import Link, Motion, Source, Track
from codegen.passes.rows.rules import link_of, running_total
from codegen.passes.simplify.remove_dead_layers import without_dead_layers


class Timeline:
    """Each mapping is by tensor id. A layer's link is under its output."""

    def __init__(self, graph: Graph, tensor: Tensor, track: Track, hop: int | None = None) -> None:
        """No layer is followed yet. With a `hop`, `tensor` is the input that slides."""
        self.graph, self.hop = graph, hop
        self.window = tensor if hop else None
        self.tracks = {tensor.id: track}
        self.links: dict[int, Link] = {}
        self.motions = {tensor.id: Motion(range(track.rows), Fraction(hop))} if hop else {}

    @classmethod
    def of_stream(cls, graph: Graph, track: Track, hop: int) -> "Timeline":
        """From input 0, which slides by `hop` rows in each run, for as far as time goes."""
        timeline = cls(graph, graph.inputs[0], track, hop)
        for op in graph.ops:
            timeline._follow(op)
        return timeline

    @classmethod
    def around(cls, graph: Graph, tensor: Tensor, track: Track) -> "Timeline":
        """Back from an axis of any tensor, and then on through the other readers of those rows."""
        timeline = cls(graph, tensor, track)
        for op in reversed(graph.ops):
            timeline._follow_back(op)
        for op in graph.ops:
            if op.output.id not in timeline.tracks:
                timeline._follow(op)
        return timeline

    def by_rows(self, source: Source) -> bool:
        """Whether a source is made row by row, along the axis that its reader asks for."""
        tensor = source.tensor
        is_followed = tensor.id in self.links or tensor.id in self.motions
        return is_followed and not tensor.is_constant and self.tracks[tensor.id] == source.track

    @cached_property
    def keepable(self) -> frozenset[int]:
        """The tensors that take work to make, and that have rows which a later run could reuse."""
        return frozenset(
            t for t, link in self.links.items() if t in self.motions and not link.is_free
        )

    def resting_row(self, tensor: Tensor) -> Array:
        """[planes, 1, width]: what each steady row holds while the window is all real zeros."""
        first = self.motions[tensor.id].steady.start
        rows = self._at_rest[tensor.id].reshape(*self.tracks[tensor.id], -1)
        return rows[:, first : first + 1].copy()

    @cached_property
    def _at_rest(self) -> dict[int, Array]:
        graph = self.graph
        moving = tuple(op.output for op in graph.ops if op.output.id in self.motions)
        needed = without_dead_layers(Graph(graph.inputs, moving, graph.ops))
        interpreter = Interpreter(graph)
        values = interpreter.start([tensor.real_zeros() for tensor in graph.inputs])
        for op in needed.ops:
            values[op.output.id] = interpreter.evaluate(op, values)
        return values

    def _follow(self, op: Op) -> None:
        followed = [(at, t) for at, t in enumerate(op.inputs) if t and not t.is_constant]
        followed = [(at, tensor) for at, tensor in followed if tensor.id in self.tracks]
        for position, tensor in sorted(followed, key=lambda pair: pair[1].id not in self.motions):
            track = self.tracks[tensor.id]
            total = None
            if position == 0 and (motion := self.motions.get(tensor.id)):
                total = running_total(op, track, motion, partial(self.resting_row, tensor))
            if link := total or link_of(op, position, track):
                self.links[op.output.id], self.tracks[op.output.id] = link, link.track
                self._note_motion(link)
                return

    def _note_motion(self, link: Link) -> None:
        motions = [self.motions.get(s.tensor.id) if self.by_rows(s) else None for s in link.sources]
        if any(motions) and not link.whole_inputs and (motion := link.motion(motions)):
            self.motions[link.op.output.id] = motion

    def _follow_back(self, op: Op) -> None:
        if (wanted := self.tracks.get(op.output.id)) is None:
            return
        for link in _possible_links(op, wanted):
            if link.track == wanted:
                self.links[op.output.id] = link
                for source in link.sources:
                    if not source.tensor.is_constant:
                        self.tracks.setdefault(source.tensor.id, source.track)
                return


def _possible_links(op: Op, of_output: Track) -> Iterator[Link]:
    for position, tensor in enumerate(op.inputs):
        if tensor and not tensor.is_constant:
            own = (Track.along(tensor.shape, axis) for axis in range(len(tensor.shape)))
            yield from filter(None, (link_of(op, position, track) for track in (*own, of_output)))
