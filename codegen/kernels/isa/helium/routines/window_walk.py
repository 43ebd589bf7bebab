"""How the convolution's tile walks its pixels' windows, a vector at a time."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES, Mve, is_in_reach
from codegen.kernels.assembly.thumb.operands import R11, Q, at

TURNS = R11


class Chunk(NamedTuple):
    """One vector of each pixel's window."""

    # Whether the chunk before this one has left work for it to finish.
    follows: bool
    # Bytes by which the pointers then move on.
    onward: int = VECTOR_BYTES
    # Bytes of the window in the vector. Only the last chunk can have fewer.
    size: int = VECTOR_BYTES
    # Bytes from the start of the window. Only pointers that stay still need it.
    offset: int = 0

    @property
    def is_ragged(self) -> bool:
        return self.size < VECTOR_BYTES


class Work(Protocol):
    """What a tile does with the windows."""

    def chunk(self, chunk: Chunk) -> None: ...

    def finish(self) -> None:
        """Does what the last chunk has left for the next."""


class Runs(NamedTuple):
    """A window that lies in several equal pieces, each a whole number of vectors."""

    number: int
    # Bytes from the start of one to the start of the next.
    distance: int


@dataclass(frozen=True)
class WindowWalk:
    """Pixel 0's inputs pass through q0, and pixel 1's through q1."""

    asm: Mve
    # One for each pixel, at the start of its window.
    pointers: tuple[Register, ...]
    window_bytes: int
    # Chunks in a turn of the loop, if the window is long enough for two turns.
    unroll: int
    runs: Runs | None

    @property
    def tail(self) -> int:
        """Bytes of a ragged last chunk. The predicate must select that many."""
        return self.window_bytes % VECTOR_BYTES

    @property
    def _whole_chunks(self) -> int:
        return self.window_bytes // VECTOR_BYTES

    @property
    def _turns(self) -> int:
        turns = self._whole_chunks // self.unroll
        return turns if turns > 1 and not self.runs else 0

    @property
    def _moves(self) -> bool:
        """A short window is read at offsets from pointers that stay still, which saves a rewind."""
        return bool(self._turns or self.runs) or not is_in_reach(self.window_bytes - 1)

    def load(self, pixel: int, chunk: Chunk) -> None:
        if self._moves:
            self.asm.walk("vldrb.8", Q[pixel], self.pointers[pixel], chunk.onward)
        else:
            self.asm("vldrb.8", Q[pixel], at(self.pointers[pixel], chunk.offset))

    def move_on(self, pixel: int, chunk: Chunk) -> None:
        """Must follow each `load`, before the next chunk. No loop has a chunk that needs this."""
        self.asm.finish_walk(self.pointers[pixel], chunk.onward, spare=TURNS)

    def rewind(self, spare: Register) -> None:
        """After `over_windows`, takes the pointers back to the start."""
        if self._moves and not self.runs:
            for pointer in self.pointers:
                self.asm.add_constant(pointer, pointer, -self.window_bytes, spare)

    def over_windows(self, work: Work) -> None:
        straight = self._whole_chunks - self._turns * self.unroll
        if self.runs:
            self._over_runs(work, self.runs)
        elif self._moves:
            self._loop(work)
            self._chunks(work, straight)
        else:
            for index in range(straight):
                work.chunk(Chunk(follows=index > 0, offset=VECTOR_BYTES * index))
        if self.tail:
            work.chunk(Chunk(straight > 0, self.tail, self.tail, self.window_bytes - self.tail))
        if straight or self.tail:
            work.finish()

    def _over_runs(self, work: Work, runs: Runs) -> None:
        """A run's last chunk moves on to the next run, or from the last run back to the first."""
        early_chunks = self._whole_chunks // runs.number - 1
        for run in range(runs.number):
            self._chunks(work, early_chunks, follows=run > 0)
            to_next = runs.distance if run + 1 < runs.number else -run * runs.distance
            work.chunk(Chunk(run > 0 or early_chunks > 0, to_next - VECTOR_BYTES * early_chunks))

    def _loop(self, work: Work) -> None:
        if self._turns:
            self.asm.constant(TURNS, self._turns)
            with self.asm.loop(f"Each {VECTOR_BYTES * self.unroll} bytes of input.", "bne"):
                self._chunks(work, self.unroll)
                self.asm("subs", TURNS, 1)
                work.finish()

    def _chunks(self, work: Work, count: int, follows: bool = False) -> None:
        if count and not follows:
            work.chunk(Chunk(follows=False))
            count -= 1
        with self.asm.repeated(count):
            work.chunk(Chunk(follows=True))
