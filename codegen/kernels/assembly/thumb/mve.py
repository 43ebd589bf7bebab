"""Builds a Thumb function that uses Helium, Arm's M-profile Vector Extension (MVE)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from codegen.kernels.assembly.records import Argument, Instruction, Line, Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import LR, Lane, R, at, post_indexed

VECTOR_BYTES = 16
# VMLADAVA and VADDVA can add only into a register with an even number.
ACCUMULATORS = (*R[::2], LR)
# The most elements that the immediate offset of a vector load or store can span, either way.
VECTOR_REACH = 127
# The letter in the name of a load or store, by the bytes of an element in memory.
SIZE_LETTERS = {1: "b", 2: "h", 4: "w"}

_ELEMENT_BYTES = {letter: size for size, letter in SIZE_LETTERS.items()}
_LONGEST_BLOCK = 4


class Mve(Thumb):
    """Adds predication, loops with no overhead, and the idioms that fill a vector."""

    def activate(self, lanes: int, bits: int, spare: Register) -> None:
        """Sets the predicate, so that `predicated` works on only the first `lanes` lanes."""
        self("mov", spare, lanes)
        self(f"vctp.{bits}", spare)

    @contextmanager
    def predicated(self, applies: bool = True) -> Iterator[None]:
        """The body touches only active lanes. Its loads set the other lanes to 0."""
        with self.captured() as body:
            yield
        if applies:
            self("vps" + "t" * len(body))
        self.extend(_as_block(body) if applies else body)

    @contextmanager
    def where(self, lanes: str, left: Register, condition: str, right: Argument) -> Iterator[None]:
        """The body touches only the lanes that pass a comparison. This overwrites the predicate."""
        with self.captured() as body:
            yield
        self(f"vp{'t' * len(body)}.{lanes}", condition, left, right)
        self.extend(_as_block(body))

    @contextmanager
    def counted_loop(
        self, remark: str, turns: Register, may_be_empty: bool = False
    ) -> Iterator[None]:
        """A loop whose branch costs no cycle. It counts in lr, so it cannot hold another."""
        with self._low_overhead_loop(remark, turns, may_be_empty, "ls", "le"):
            yield

    @contextmanager
    def lane_loop(
        self, remark: str, count: Register, bits: int, may_be_empty: bool = False
    ) -> Iterator[None]:
        """A `counted_loop` over `count` values. Its last turn switches off the lanes left over."""
        with self._low_overhead_loop(remark, count, may_be_empty, f"lstp.{bits}", "letp"):
            yield

    @contextmanager
    def _low_overhead_loop(
        self, remark: str, count: Register, may_be_empty: bool, start: str, end: str
    ) -> Iterator[None]:
        done = self.label()
        if may_be_empty:
            self(f"w{start}", LR, count, done)
        else:
            self(f"d{start}", LR, count)
        with self.loop(remark, end, LR):
            yield
        if may_be_empty:
            self.place(done)

    def walk(self, access: str, vector: Register, pointer: Register, stride: int) -> None:
        """Loads or stores at `pointer`, and moves that on by `stride` bytes if the instruction can.

        If it may not be able to, follow it with `finish_walk`.
        """
        moves = stride and is_in_reach(stride, _ELEMENT_BYTES[access[len("vldr")]])
        self(access, vector, post_indexed(pointer, stride) if moves else at(pointer))

    def finish_walk(
        self, pointer: Register, stride: int, spare: Register | None, element_bytes: int = 1
    ) -> None:
        """Takes a stride that was too long for `walk`. One of 4096 or more overwrites `spare`."""
        if not is_in_reach(stride, element_bytes):
            self.add_constant(pointer, pointer, stride, spare)

    def to_vector(self, vector: Register, registers: Sequence[Register]) -> None:
        """Moves four registers to the 32-bit lanes."""
        self("vmov", Lane(vector, 2), Lane(vector, 0), registers[0], registers[2])
        self("vmov", Lane(vector, 3), Lane(vector, 1), registers[1], registers[3])

    def fill(self, vector: Register, value: int, spare: Register, bits: int = 32) -> None:
        """Gives every lane the same constant."""
        self.constant(spare, value % 2**bits)
        self(f"vdup.{bits}", vector, spare)

    def number_lanes(self, vector: Register, spare: Register) -> None:
        """Sets the 16-bit lanes to 0 to 7. `spare` has an even number."""
        self("mov", spare, 0)
        self("vidup.u16", vector, spare, 1)


def is_in_reach(offset: int, element_bytes: int = 1) -> bool:
    """Whether a vector load or store can hold this many bytes as its offset."""
    return abs(offset) <= VECTOR_REACH * element_bytes


def _as_block(body: Sequence[Line]) -> Iterator[Instruction]:
    """Each instruction of a predicated block has a `t`, for "then", before its type."""
    assert 1 <= len(body) <= _LONGEST_BLOCK
    for line in body:
        assert isinstance(line, Instruction)
        name, dot, lanes = line.mnemonic.partition(".")
        yield replace(line, mnemonic=f"{name}t{dot}{lanes}")
