"""Fused runs whose line buffers, weights and scratch all stay in the banks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.kernels.protocol import MAC_OPERANDS, OUTPUT
from codegen.plan.search.staging import SHARED_BANK_CALLS, Banks, Cost, fetched_constants
from codegen.plan.slices.bands import bands_of
from codegen.plan.slices.stream import Run, Stream
from codegen.plan.slices.usage import Usage

_LONGEST_RUN = 12
_HEIGHTS = (8, 4, 2, 1)

# A line buffer's tensor, or a layer's position in the run and one of its parameters.
_Item = int | tuple[int, str]


class BankRuns:
    def __init__(self, usage: Usage, banks: Banks, barred: Collection[int]) -> None:
        """The layers at the `barred` times are never fused."""
        self._usage, self._banks, self._barred = usage, banks, barred
        self._bands = [bands_of(step.in_pieces, usage.storage) for step in usage.steps]
        self._streams: dict[tuple[int, int], list[Stream]] = {}

    def stops(self, start: int, spilled: Collection[int]) -> Iterator[int]:
        """Where a run from `start` may end, if it is to keep `spilled` tensors from slow memory."""
        usage, room = self._usage, sum(self._banks.sizes)
        made: set[int] = set()
        read: set[int] = set()
        for time in range(start, min(start + _LONGEST_RUN, len(usage.steps))):
            bands, operands = self._bands[time], usage.operands[time]
            room -= sum(constant.data.nbytes for constant in fetched_constants(bands.step.lowering))
            fresh = (reading for reading in bands.reads if reading.owner not in read)
            room -= sum(reading.window(1) for reading in fresh if reading.owner in made)
            read.update(reading.owner for reading in bands.reads)
            is_apart = usage.joined.isdisjoint(operands.values())
            if not bands.can_stream or room < 0 or time in self._barred or not is_apart:
                return
            if any(r.owner in made and r.owner in spilled for r in bands.reads):
                yield time + 1
            made.add(operands[OUTPUT])
            if made.isdisjoint(spilled):
                return

    def run(self, start: int, stop: int) -> Run:
        if (start, stop) not in self._streams:
            run = Run.of(self._usage, start, self._bands[start:stop])
            self._streams[start, stop] = [Stream(run, height) for height in _HEIGHTS]
        return self._streams[start, stop][0].run

    def best(
        self, start: int, stop: int, free: Sequence[int], homes: Mapping[int, int]
    ) -> tuple[Cost, Stream] | None:
        """With the most rows to a call that fit. `homes` has the bank of each resident tensor."""
        run, found = self.run(start, stop), None
        readings = {r.owner: r for layer in run.layers for r in layer.reads if r.owner not in homes}
        fetched = (c for step in run.steps for c in fetched_constants(step.lowering))
        room, partners = sum(free) - sum(c.data.nbytes for c in fetched), self._partners(run)
        for stream in self._streams[start, stop]:
            if sum(reading.window(stream.height) for reading in readings.values()) > room:
                continue
            sizes = self._items(stream, homes)
            placed = _assign(sizes, free, homes, partners) or _assign(sizes, free, homes, [])
            if placed is None:
                continue
            clashes = sum(placed[a] == placed[b] for a, b in partners)
            effort = len(stream.trace.moves) + clashes * SHARED_BANK_CALLS
            cost = Cost(self._moved_bytes(run, homes), effort, sum(sizes.values()))
            if found is None or cost < found[0]:
                banks = {item: self._banks.names[placed[item]] for item in sizes}
                found = cost, replace(stream, banks=banks)
            if not clashes:
                break
        return found

    def _items(self, stream: Stream, homes: Mapping[int, int]) -> dict[_Item, int]:
        run, lines = stream.run, stream.trace.lines
        sizes: dict[_Item, int] = {}
        for position, layer in enumerate(run.layers):
            lowering, output = layer.step.lowering, layer.step.op.output.id
            held = [reading.owner for reading in layer.reads] + [output] * (OUTPUT in lowering.fast)
            sizes.update((tensor, lines[tensor].size) for tensor in held if tensor not in homes)
            sizes.update(((position, c.name), c.data.nbytes) for c in fetched_constants(lowering))
            sizes.update(((position, s.name), s.count * s.dtype.size) for s in lowering.scratch)
        return {item: self._banks.padded(size) for item, size in sizes.items()}

    def _partners(self, run: Run) -> list[tuple[_Item, _Item]]:
        weights = MAC_OPERANDS[1]
        return [
            (layer.reads[0].owner, (position, weights))
            for position, layer in enumerate(run.layers)
            if weights in (constant.name for constant in fetched_constants(layer.step.lowering))
        ]

    def _moved_bytes(self, run: Run, homes: Mapping[int, int]) -> int:
        tensors = {reading.owner for layer in run.layers for reading in layer.reads}
        tensors.update(step.op.output.id for step in run.steps)
        slow = (self._usage.tensors[tensor].nbytes for tensor in tensors - run.inner - set(homes))
        constants = (constant for step in run.steps for constant in step.lowering.constants)
        return sum(slow) + sum(constant.model_bytes for constant in constants)


def _assign(
    sizes: Mapping[_Item, int],
    free: Sequence[int],
    homes: Mapping[int, int],
    partners: Sequence[tuple[_Item, _Item]],
) -> dict[_Item, int] | None:
    """Largest first, each in the tightest bank that has room and none of its partners."""
    placed: dict[_Item, int] = dict(homes.items())
    room = list(free)
    for item in sorted(sizes, key=lambda item: -sizes[item]):
        others = (b if a == item else a for a, b in partners if item in (a, b))
        taken = {placed.get(other) for other in others}
        bank = min(
            range(len(room)),
            key=lambda i: (room[i] < sizes[item], i in taken, room[i]),
        )
        room[bank] -= sizes[item]
        if room[bank] < 0:
            return None
        placed[item] = bank
    return placed
