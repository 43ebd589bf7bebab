"""Makes a cascade's buffers, and then its calls and the copies that keep its line buffers full."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from codegen.ir import Tensor
from codegen.ir.geometry import Region
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT
from codegen.plan.build.loops import roll
from codegen.plan.build.operands import Site, make_call, operand_homes
from codegen.plan.rows import reads_rows
from codegen.plan.schedule import Access, Buffer, Copy, Group, Leaf, Node, Trail, Use, Wait
from codegen.plan.slices.cascade import Cascade, Move, Progress
from codegen.plan.slices.tiling import operand_regions
from codegen.plan.slices.usage import Usage


class _Line:
    """A line buffer. Positions are bytes of the tensor, counted in the cascade's direction."""

    def __init__(self, buffer: Buffer, tensor: Tensor, parameter: str) -> None:
        self.buffer, self.tensor, self.parameter = buffer, tensor, parameter
        self.backwards = False
        # The position at the buffer's near end, and the one after the last that it holds.
        self.base = self.filled = 0

    @property
    def shift(self) -> int:
        """From an element's index in the tensor to its index in the buffer."""
        start = self.tensor.nbytes - self.base - self.buffer.size if self.backwards else self.base
        return -start // self.tensor.dtype.size

    def access(self, use: Use, start: int, stop: int) -> Access:
        tensor, size = self.tensor, self.tensor.dtype.size
        if self.backwards:
            start, stop = tensor.nbytes - stop, tensor.nbytes - start
        region = Region.flat(range(start // size, stop // size))
        placed = region.shifted(self.shift)
        return Access(self.parameter, use, self.buffer, tensor.dtype, tensor.id, region, placed)

    def slide(self, step: Candidate, base: int) -> Iterator[Copy]:
        """Drops what lies before `base`, and moves the rest to the near end."""
        # C libraries move overlapping bytes upwards one at a time, so that is done in pieces.
        distance, kept = base - self.base, range(base, self.filled)
        piece = distance if self.backwards and len(kept) <= 4 * distance else len(kept)
        pieces = [(at, min(at + piece, kept.stop)) for at in kept[:: max(piece, 1)] if distance]
        sources = [self.access(Use.READ, *ends) for ends in pieces]
        self.base, self.filled = base, max(self.filled, base)
        for source, ends in zip(sources, pieces, strict=True):
            yield Copy(step, (source, self.access(Use.WRITE, *ends)), immediate=True)


class Cascader:
    def __init__(self, cascade: Cascade, usage: Usage, site: Site) -> None:
        """The site is asked only about tensors that are whole somewhere."""
        self._cascade, self._usage, self._locate = cascade, usage, site.locate
        chain, lines = cascade.chain, cascade.trace.lines
        self._lines: dict[int, _Line] = {}
        self._lives: dict[Buffer, range] = {}
        self._homes: list[dict[str, Access]] = []
        self._preloads: list[Leaf] = []
        for position, step in enumerate(chain.steps):
            for name, tensor in step.tensors.items():
                held = tensor if name == OUTPUT else usage.storage.owner(tensor)
                if held.id not in self._lines and (
                    held.id in chain.inner or held.id in cascade.banks
                ):
                    (size, live), label = lines[held.id], f"{step.op.label}_{name}_rows"
                    memory = cascade.banks.get(held.id, site.memory(label))
                    buffer = Buffer(label, size, held.dtype.scalar.size, memory)
                    self._lines[held.id], self._lives[buffer] = _Line(buffer, held, name), live
            self._homes.append(self._operands(position, step, site))

    @property
    def outline(self) -> Group:
        """With no body yet. That depends on where the buffers go."""
        return Group(self._cascade.chain.steps, (), self._lives)

    @cached_property
    def trail(self) -> Trail | None:
        chain, tensors = self._cascade.chain, self._usage.tensors
        if chain.source is None or chain.result is None:
            return None
        source, result = (self._locate(tensors[end])[0] for end in (chain.source, chain.result))
        if source.memory != result.memory:
            return None
        above = source.size
        if self._mirror is not None:
            above = min(above, source.size - result.size + self._mirror.trace.lead)
        return Trail(result, source, -self._cascade.trace.lead, above)

    def group(self, backwards: bool) -> Group:
        cascade = self._mirror if backwards else self._cascade
        assert cascade is not None
        for line in self._lines.values():
            line.backwards, line.base, line.filled = backwards, 0, 0
        progress = Progress(cascade.chain.layers)
        turns = [(move.layer, self._turn(cascade, move, progress)) for move in cascade.trace.moves]
        preloads = (*self._preloads, Wait()) if self._preloads else ()
        return replace(self.outline, body=(*preloads, *_nested(turns)))

    @cached_property
    def _mirror(self) -> Cascade | None:
        """The same cascade from the last row to the first, if it can use the same buffers."""
        cascade = self._cascade
        if any(
            scratch.carried for step in cascade.chain.steps for scratch in step.lowering.scratch
        ):
            return None
        if any(map(reads_rows, cascade.chain.steps)):
            return None
        mirror = replace(cascade, chain=cascade.chain.mirrored())
        for tensor, line in self._lines.items():
            (size, live), given = mirror.trace.lines[tensor], self._lives[line.buffer]
            if size > line.buffer.size or live.start < given.start or live.stop > given.stop:
                return None
        return mirror

    def _operands(self, position: int, step: Candidate, site: Site) -> dict[str, Access]:
        cascade, storage = self._cascade, self._usage.storage
        layout, throughout = step.lowering.layout, range(len(cascade.chain.layers))

        def locate(tensor: Tensor) -> tuple[Buffer, int]:
            owner = storage.owner(tensor).id
            if owner in cascade.chain.inner:
                return self._lines[owner].buffer, storage.offset(tensor)
            return self._locate(tensor)

        scratch = (s.name for s in step.lowering.scratch if (position, s.name) in cascade.banks)
        banks = {name: cascade.banks[position, name] for name in scratch}
        homes = operand_homes(step, site._replace(locate=locate), banks, [layout.whole.channels])
        for name, home in homes.items():
            if home.buffer.constant and (position, name) in cascade.banks:
                size, bank = home.buffer.size, cascade.banks[position, name]
                slot = Buffer(f"{home.buffer.name}_slice", size, home.buffer.alignment, bank)
                source = home.part(Region.flat(range(home.buffer.constant.data.size)))
                target = replace(source, use=Use.WRITE, buffer=slot)
                self._preloads.append(Copy(step, (source, target)))
                homes[name] = home = replace(home, buffer=slot)
            if not home.buffer.constant:
                is_brief = home.use is Use.SCRATCH and home.value is None
                live = range(position, position + 1) if is_brief else throughout
                self._lives.setdefault(home.buffer, live)
        return homes

    def _turn(self, cascade: Cascade, move: Move, progress: Progress) -> tuple[Node, ...]:
        """One call, with the copies that it needs."""
        layer = cascade.chain.layers[move.layer]
        step, tile = layer.step, layer.tile(move.first, move.stop)
        made = (
            {other.step.op.output.id for other in cascade.chain.layers} if cascade.banks else None
        )
        before: list[Node] = []
        for reading in layer.reads if made else ():
            line, stop = self._lines.get(reading.owner), reading.stops[move.stop - 1]
            if line and made and reading.owner not in made and stop > line.filled:
                before += line.slide(step, min(progress.first_needed(reading.owner), stop))
                before += self._transfer(step, line, line.filled, stop, Use.WRITE)
                line.filled = stop
        after: list[Node] = []
        if line := self._lines.get(step.op.output.id):
            start, stop = layer.ends[move.first], layer.ends[move.stop]
            before += line.slide(step, min(progress.first_needed(line.tensor.id), start))
            line.filled = stop
            if line.tensor.id not in cascade.chain.inner:
                after += self._transfer(step, line, start, stop, Use.READ)
        progress.done[move.layer] = move.stop

        operands, homes = {}, self._homes[move.layer]
        for name, region in operand_regions(step.lowering, tile).items():
            access = homes[name].part(region)
            if name in step.tensors:
                access = self._in_line(access, step.tensors[name])
            elif isinstance(access.value, Buffer) and move.first:
                access = replace(access, use=Use.CARRY)
            operands[name] = access
        return *before, make_call(step, tile, operands), *after

    def _in_line(self, access: Access, tensor: Tensor) -> Access:
        storage, is_output = self._usage.storage, access.use is Use.WRITE
        line = self._lines.get(tensor.id if is_output else storage.owner(tensor).id)
        if line is None:
            return access
        shift = line.shift + (0 if is_output else storage.offset(tensor) // tensor.dtype.size)
        # A pointer to nothing must still point into the buffer.
        placed = access.region.shifted(shift if access.region.count else -access.region.origin)
        return access.lying_in(line.buffer, placed)

    def _transfer(
        self, step: Candidate, line: _Line, start: int, stop: int, use: Use
    ) -> list[Node]:
        """Between a line buffer, which `use` is of, and the whole tensor in slow memory."""
        if start == stop:
            return []
        near, (buffer, offset) = line.access(use, start, stop), self._locate(line.tensor)
        far = near.lying_in(buffer, near.region.shifted(offset // near.dtype.size))
        if use is Use.WRITE:
            return [Copy(step, (replace(far, use=Use.READ), near)), Wait()]
        return [Copy(step, (near, replace(far, use=Use.WRITE))), Wait()]


def _nested(turns: Sequence[tuple[int, tuple[Node, ...]]]) -> tuple[Node, ...]:
    """Each call of the last layer ends an iteration, and so on for the calls in between."""
    if not turns:
        return ()
    last = max(layer for layer, _ in turns)
    iterations, start = [], 0
    for index, (layer, nodes) in enumerate(turns):
        if layer == last:
            iterations.append((*_nested(turns[start:index]), *nodes))
            start = index + 1
    rolled = roll(iterations)
    if len(iterations) > 4 and len(rolled) > len(iterations):
        # Upsampling makes a row of input last for two of output.
        rolled = roll(iterations, alternating=True)
    return *rolled, *_nested(turns[start:])
