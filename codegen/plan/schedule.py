"""The schedule: a tree of kernel calls, copies and loops, over buffers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from codegen.ir import Array, DType
from codegen.ir.geometry import Region, Tile
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import Constant
from codegen.ops.sequential.control import known_turns
from codegen.target import FLASH, KEPT_MEMORY, MAIN_MEMORY

if TYPE_CHECKING:
    from codegen.plan.instalments.parts import Instalments


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that stay in one place."""

    name: str
    size: int
    alignment: int
    memory: str
    constant: Constant | None = None
    # Never shared with another buffer, even between runs.
    persistent: bool = False
    # Of state: the constant that `NAME_reset` fills it with.
    initial: "Buffer | None" = None
    # Of state: whether that constant is zeros under any weights, as `Variable.is_cleared` says.
    is_cleared: bool = False
    # If that holds only one row of each plane: the planes, and the rows that each is copied to.
    repeats: tuple[int, int] = (1, 1)

    @classmethod
    def of_state(cls, name: str, values: Array, memory: str, is_cleared: bool = False) -> "Buffer":
        """Of [planes, rows, width] that is one row broadcast, flash holds just that row."""
        alignment, stored, repeats = DType(values.dtype.name).scalar.size, values, (1, 1)
        if values.ndim == 3 and values.shape[1] > 1 and values.strides[1] == 0:
            stored, repeats = values[:, 0].copy(), values.shape[:2]
        initial = cls(f"{name}_initial", stored.nbytes, alignment, FLASH, Constant(name, stored))
        return cls(name, values.nbytes, alignment, memory, None, True, initial, is_cleared, repeats)

    @property
    def repeated_byte(self) -> int | None:
        """Of a constant that is nothing but one byte, over and over."""
        stored = set(self.constant.data.tobytes()) if self.constant else set()
        return stored.pop() if len(stored) == 1 else None


class Use(Enum):
    READ = auto()
    WRITE = auto()
    SCRATCH = auto()
    # Scratch that holds what the layer's last call left in it.
    CARRY = auto()


class Stretch(NamedTuple):
    """Adjacent bytes: where they start in the buffer and in the tensor, and how many."""

    offset: int
    origin: int
    size: int


@dataclass(frozen=True)
class Access:
    """One pointer argument: a region of a tensor or a constant, and where it lies in a buffer."""

    parameter: str
    use: Use
    buffer: Buffer
    dtype: DType
    # A tensor's id or a constant. For scratch, its buffer if it is carried, and otherwise None.
    value: int | Constant | Buffer | None
    # Both in elements, with the same rows, columns and channels.
    region: Region
    placed: Region
    # How far the two origins move in one iteration of each enclosing loop, outermost first.
    advances: tuple[tuple[int, int], ...] = ()

    def lying_in(self, buffer: Buffer, placed: Region) -> "Access":
        return Access(self.parameter, self.use, buffer, self.dtype, self.value, self.region, placed)

    def part(self, region: Region) -> "Access":
        """Another region of a value that lies whole in its buffer."""
        return self._at(region, region.shifted(self.placed.origin - self.region.origin))

    def in_iteration(self, indices: tuple[int, ...]) -> "Access":
        in_tensor = in_buffer = 0
        for index, advance in zip(indices, self.advances, strict=True):
            in_tensor += index * advance[0]
            in_buffer += index * advance[1]
        return self._at(self.region.shifted(in_tensor), self.placed.shifted(in_buffer))

    def _at(self, region: Region, placed: Region) -> "Access":
        return Access(self.parameter, self.use, self.buffer, self.dtype, self.value, region, placed)

    def rows(self, first: int, count: int) -> "Access":
        region, placed = (side.some_rows(first, count) for side in (self.region, self.placed))
        return replace(self, region=region, placed=placed)

    def runs(self) -> Iterator[Stretch]:
        if not self.region.count:
            return
        both = (self.placed, self.region)
        rows, columns, length = self.region.rows, self.region.columns, self.region.channels
        if all(side.pixel_stride == length for side in both):
            columns, length = 1, length * columns
            if all(side.row_stride == length for side in both):
                rows, length = 1, length * rows
        size = self.dtype.size
        for y in range(rows):
            for x in range(columns):
                offset, origin = (s.origin + y * s.row_stride + x * s.pixel_stride for s in both)
                yield Stretch(offset * size, origin * size, length * size)


@dataclass(frozen=True)
class Call:
    """One slice of one layer."""

    step: Candidate
    accesses: tuple[Access, ...]
    arguments: Mapping[str, int]
    # The part of the output that it computes. In a loop, this is the first iteration's.
    tile: Tile


@dataclass(frozen=True)
class Copy:
    """Starts a copy, whose two sides are out of use until the next `Wait`."""

    # The layer that it serves.
    step: Candidate
    accesses: tuple[Access, ...]
    # Done at once by the core, inside one bank. The two sides may then overlap.
    immediate: bool = False

    @property
    def source(self) -> Access:
        return self.accesses[0]

    @property
    def target(self) -> Access:
        return self.accesses[1]

    def strided(self) -> tuple[int, list[tuple[int, int, int]]]:
        """Elements in a run, and the loops around it: count, source stride and target stride."""
        source, target = self.source.placed, self.target.placed
        length = source.channels
        loops: list[tuple[int, int, int]] = []
        for count, *strides in (
            (source.columns, source.pixel_stride, target.pixel_stride),
            (source.rows, source.row_stride, target.row_stride),
        ):
            if count == 1:
                continue
            if not loops and strides == [length, length]:
                length *= count
            elif loops and strides == [loops[0][0] * stride for stride in loops[0][1:]]:
                loops[0] = (loops[0][0] * count, *loops[0][1:])
            else:
                loops.insert(0, (count, strides[0], strides[1]))
        return length, loops


@dataclass(frozen=True)
class Wait:
    """Waits for every copy that is under way."""

    accesses: tuple[Access, ...] = ()


@dataclass(frozen=True)
class Loop:
    """Iterations that differ only in their accesses' origins. `body` is the first."""

    count: int
    body: tuple["Node", ...]


@dataclass(frozen=True)
class Group:
    """The nodes of a layer that takes more than one, or of layers that take turns."""

    steps: tuple[Candidate, ...]
    body: tuple["Node", ...]
    # If given: for each buffer that it uses, the positions of the steps during which that is live.
    lives: Mapping[Buffer, range] = field(default_factory=dict)


Leaf = Call | Copy | Wait
Node = Leaf | Loop | Group


class Shortfall(NamedTuple):
    """A layer runs from slow memory, and would not if this bank had this size."""

    bank: str
    size: int


class Trail(NamedTuple):
    """`result` is written as `source` is used up, so the two may overlap."""

    result: Buffer
    source: Buffer
    # Its offset less the source's must be at most the first, or at least the second.
    forwards: int
    backwards: int


@dataclass(frozen=True, eq=False)
class Schedule:
    body: tuple[Node, ...]
    # The buffer of each of the model's inputs and outputs. One that is read by rows has none.
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    # The buffers that keep a tensor whole in a bank, with the tensor's id.
    residents: Mapping[Buffer, int]
    shortfalls: Mapping[Candidate, Shortfall]
    # Each buffer that is written in place, and the one that it lies on. In order of time.
    overwrites: Mapping[Buffer, Buffer]
    trails: tuple[Trail, ...]
    # The buffer of each of the graph's variables.
    variables: tuple[Buffer, ...]
    end_types: Mapping[Buffer, DType]
    # The banks, and main memory too where slices are copied to it from a slow one.
    fast: frozenset[str]

    @property
    def steps(self) -> list[Candidate]:
        return [step for node in self.body for step in steps_of(node)]

    @property
    def has_state(self) -> bool:
        """Variables, a stream's history and a layer's own state are buffers with first values."""
        return any(buffer.initial for buffer in self.buffers)

    @property
    def buffers(self) -> list[Buffer]:
        """Every buffer, in order of first use."""
        used = (access.buffer for access in accesses(self.body))
        buffers = list(dict.fromkeys((*self.inputs, *used, *self.outputs)))
        images = (buffer.initial for buffer in buffers if buffer.initial)
        return buffers + [image for image in images if image.repeated_byte is None]


@dataclass(frozen=True, eq=False)
class Plan:
    """A schedule whose buffers have addresses."""

    schedule: Schedule
    offsets: Mapping[Buffer, int]
    # Bytes used in each memory.
    sizes: Mapping[str, int]
    # By a layer's index: the plans of its bodies, which lie in its scratch.
    bodies: Mapping[int, tuple["Plan", ...]] = field(default_factory=dict)
    # The search's estimate for one run, without the bodies.
    cycles: int = 0
    # Under --step-cycles: how a run is divided, and the estimated cycles of its longest instalment.
    instalments: tuple["Instalments", ...] = ()
    longest_instalment: int = 0

    @property
    def instalment_count(self) -> int:
        return sum(part.count for part in self.instalments)

    @property
    def total_cycles(self) -> int:
        return self.cycles + sum(self.body_cycles.values())

    @cached_property
    def body_cycles(self) -> dict[int, int]:
        """By a layer's index: the estimate for its dearer branch, or for all turns of its loop.

        A loop whose count is not known is taken to turn once.
        """
        cycles = {}
        for op in (step.op for step in self.schedule.steps if step.op.index in self.bodies):
            turns = known_turns(op) if op.kind == "WHILE" else None
            cycles[op.index] = max(body.total_cycles for body in self.bodies[op.index]) * (
                turns or 1
            )
        return cycles

    @property
    def schedules(self) -> list[Schedule]:
        """With those of every body."""
        inner = (body for bodies in self.bodies.values() for body in bodies)
        return [self.schedule, *(schedule for body in inner for schedule in body.schedules)]

    @property
    def all_buffers(self) -> list[Buffer]:
        own = (buffer for schedule in self.schedules for buffer in schedule.buffers)
        return [*own, *self.mapped_constants.values()]

    @cached_property
    def mapped_constants(self) -> dict[tuple[Candidate, str], Buffer]:
        """What each layer in a vendor's graph is built with, by its operand's name."""
        buffers = {}
        for mapper in (m for step in self.schedule.steps for m in step.lowering.mappers):
            for name, tensor in mapper.lowering.inputs.items():
                arrays = {name: tensor.value} if tensor.is_constant else {}
                if tensor.quantization and tensor.quantization.per_channel:
                    arrays[f"{name}_scales"] = np.array(tensor.quantization.scales, np.float32)
                for key, data in arrays.items():
                    label, constant = f"{mapper.op.label}_{key}", Constant(key, data)
                    buffers[mapper, key] = Buffer(
                        label, data.nbytes, data.itemsize, FLASH, constant
                    )
        return buffers

    @property
    def all_steps(self) -> list[Candidate]:
        return [step for schedule in self.schedules for step in schedule.steps]

    @property
    def used_memories(self) -> list[str]:
        return [name for name, size in self.sizes.items() if size]

    @property
    def main_size(self) -> int:
        return self.sizes[MAIN_MEMORY] + self.sizes.get(KEPT_MEMORY, 0)

    @property
    def total_size(self) -> int:
        return sum(self.sizes.values())


def steps_of(node: Node) -> tuple[Candidate, ...]:
    """Of a top-level node."""
    assert isinstance(node, Call | Group)
    return node.steps if isinstance(node, Group) else (node.step,)


def leaves(nodes: Iterable[Node]) -> Iterator[Leaf]:
    """Each as it is written, so once for a whole loop."""
    for node in nodes:
        if isinstance(node, Loop | Group):
            yield from leaves(node.body)
        else:
            yield node


def calls(nodes: Iterable[Node]) -> Iterator[Call]:
    return (leaf for leaf in leaves(nodes) if isinstance(leaf, Call))


def accesses(nodes: Iterable[Node]) -> Iterator[Access]:
    return (access for leaf in leaves(nodes) for access in leaf.accesses)


def map_accesses(nodes: Iterable[Node], change: Callable[[Access], Access]) -> tuple[Node, ...]:
    return tuple(
        replace(node, body=map_accesses(node.body, change))
        if isinstance(node, Loop | Group)
        else replace(node, accesses=tuple(map(change, node.accesses)))
        for node in nodes
    )


def counted(nodes: Iterable[Node], times: int = 1) -> Iterator[tuple[Leaf, int]]:
    """Each leaf as it is written, and how often it is executed."""
    for node in nodes:
        if isinstance(node, Loop | Group):
            yield from counted(node.body, times * (node.count if isinstance(node, Loop) else 1))
        else:
            yield node, times


def call_counts(nodes: Iterable[Node]) -> Counter[Candidate]:
    counts: Counter[Candidate] = Counter()
    for leaf, times in counted(nodes):
        if isinstance(leaf, Call):
            counts[leaf.step] += times
    return counts


def unrolled(nodes: Iterable[Node], indices: tuple[int, ...] = ()) -> Iterator[Leaf]:
    """Each leaf as it is executed."""
    for node in nodes:
        if isinstance(node, Loop):
            for index in range(node.count):
                yield from unrolled(node.body, (*indices, index))
        elif isinstance(node, Group):
            yield from unrolled(node.body, indices)
        elif indices:
            yield replace(node, accesses=tuple(a.in_iteration(indices) for a in node.accesses))
        else:
            yield node
