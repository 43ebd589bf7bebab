"""Runs cases on a board, and starts again where the board does."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from codegen.emit.build import Build
from codegen.harness.board import protocol
from codegen.harness.board.identity import identity, mismatch, parsed_identity
from codegen.harness.board.line import BoardRestarted, BoardSilent, Reply, SerialLine, opened
from codegen.harness.board.protocol import COUNTER_PERIOD, Answer, Command
from codegen.harness.run.workspace import AfterReset, Case, Execution, Measurement, Record
from codegen.harness.verify.taps import Taps
from codegen.support import progress
from codegen.support.errors import Refusal
from codegen.support.statuses import Status
from codegen.target.options import Port

# A board that restarts this often, with no new case done in between, is given up.
_MOST_RESTARTS = 4
# A run may take these seconds, and this many times what the estimate or an earlier run suggests.
_RUN_SECONDS, _RUN_MARGIN = 15.0, 4
# In hertz, for a target that has no clock. Many chips run this slowly until their PLL is set up.
_SLOW_CLOCK = 16_000_000
# Stretches of memory that are no further apart than this are read in one piece.
_BRIDGED_BYTES = 64
_RATE_SECONDS = 0.2


class BoardRun(NamedTuple):
    """Its record's ticks are the board's cycles, which may have wrapped."""

    record: Record
    longest_instalment: int
    # Of the layers that it was asked to time.
    layer_cycles: list[int]
    # By the PC's clock, with the line's delay.
    seconds: float


class Board:
    """A firmware that has been checked to hold a build's C."""

    def __init__(self, build: Build, port: Port, line: SerialLine) -> None:
        self._build, self._port, self._line = build, port, line
        self._identity = identity(build)
        self.places = protocol.Places.of(build)
        self._has_state = build.plan.schedule.has_state
        self._last_seconds = self._longest_seconds = 0.0
        self.has_hooks = False
        self._start()

    def execute(self, cases: Sequence[Case], taps: Taps | None = None) -> Execution:
        """As a program of a workspace would, from the model's first state."""
        return Execution(tuple(run.record for run in self.runs(cases, taps)), None, 0)

    def runs(
        self, cases: Sequence[Case], taps: Taps | None = None, timed: range = range(0)
    ) -> list[BoardRun]:
        """After a restart, the cases that made the state are run again, to make it once more."""
        done: list[BoardRun] = []
        position = restarts = 0
        is_fresh = True
        while len(done) < len(cases):
            try:
                if is_fresh or isinstance(cases[position], AfterReset):
                    self._line.ask(Command.RESET)
                is_new, is_fresh = position == len(done), False
                run = self._run(cases[position], taps if is_new else None, timed)
            except BoardRestarted:
                restarts += 1
                if restarts == _MOST_RESTARTS:
                    raise self._keeps_restarting() from None
                self._start()
                resets = (at for at in range(len(done) + 1) if isinstance(cases[at], AfterReset))
                position = max(resets, default=0) if self._has_state else len(done)
                is_fresh = True
                continue
            position += 1
            if is_new:
                done.append(run)
                restarts = 0
        return done

    def counter_rate(self) -> float:
        """Roughly how far the board's counter moves in a second."""
        for _ in range(_MOST_RESTARTS):
            try:
                first, start = self._counter(), time.monotonic()
                time.sleep(_RATE_SECONDS)
                return (self._counter() - first) % COUNTER_PERIOD / (time.monotonic() - start)
            except BoardRestarted:
                self._start()
        raise self._keeps_restarting()

    def _counter(self) -> int:
        return int.from_bytes(self._line.ask(Command.COUNTER), "little")

    def _start(self) -> None:
        """A restart may have come from flashing, so each session checks the firmware again."""
        progress.now(f"Calling the board on {self._port.name}")
        for _ in range(_MOST_RESTARTS):
            try:
                greeting = protocol.GREETING.unpack_from(self._line.ask(Command.START))
                hooks, load_status, blob_checksum, length = greeting
                theirs = parsed_identity(self._line.read(protocol.IDENTITY, 0, length))
            except BoardRestarted:
                continue
            self._check(theirs, load_status, blob_checksum)
            self.has_hooks = bool(hooks)
            return
        raise self._keeps_restarting()

    def _check(self, theirs: dict[str, str], load_status: int, blob_checksum: bytes) -> None:
        firmware, blob = f"The firmware on {self._port.name}", self._build.blob
        if cause := mismatch(self._identity, theirs):
            raise Refusal(
                f"{firmware} was built from {cause}. Give this command what `compile` was given, "
                "or compile again with --monitor and flash that."
            )
        remedy = f"Compile again with --monitor, and flash it with that {self._build.blob_file}."
        if load_status != Status.OK:
            raise Refusal(f"{firmware} has no weights: {Status.BAD_WEIGHTS.meaning}. {remedy}")
        if blob and not blob.content.startswith(blob_checksum, protocol.BLOB_CHECKSUM_AT):
            raise Refusal(f"{firmware} has the same C, and other weights. {remedy}")

    def _run(self, case: Case, taps: Taps | None, timed: range) -> BoardRun:
        line = self._line
        for place, value in enumerate(case, protocol.FIRST_INPUT):
            line.write(place, value.tobytes())
        hook_data = bytearray()
        reply = self._go_on(taps is not None, timed)
        for stretches in taps.written_stretches() if taps else ():
            if reply.answer is not Answer.PAUSED:
                raise self._other_hooks()
            hook_data += Taps.STAYED_INSIDE + self._contents(stretches)
            reply = self._go_on(True, timed)
        status, cycles, longest, calls = protocol.PROGRESS.unpack(reply.data)
        if reply.answer is not Answer.DONE or (timed and not calls):
            raise self._other_hooks()
        outputs = tuple(
            np.frombuffer(line.read(place, 0, t.nbytes), t.dtype.numpy).reshape(t.shape)
            for place, t in enumerate(self._build.graph.outputs, self.places.first_output)
        )
        layers = np.frombuffer(line.read(protocol.LAYER_CYCLES, 0, 4 * len(timed)), "<u4")
        measured, empty_call = Measurement(status, cycles, 0), Measurement(0, 0, 0)
        record = Record(bytes(hook_data), measured, empty_call, 0, outputs)
        return BoardRun(record, longest, layers.tolist(), reply.seconds)

    def _go_on(self, pauses: bool, timed: range) -> Reply:
        """Starts a run or resumes it, and waits for its next pause or its end."""
        build, port = self._build, self._port
        estimate = build.plan.total_cycles / (build.options.target.clock or _SLOW_CLOCK)
        limit = port.timeout or _RUN_SECONDS + _RUN_MARGIN * max(estimate, self._longest_seconds)
        try:
            # A repeat that arrives during the run would add an interrupt to its time.
            reply = self._line.run(pauses, timed, 1.5 * self._last_seconds, limit)
        except BoardSilent as silence:
            raise Refusal(
                f"{silence} It had its inputs and was running the model, which may have crashed: "
                f"give it {build.options.name.upper()}_STACK_BYTES of stack. If it is only that "
                f"slow, allow more, as with --timeout {10 * limit:.0f}."
            ) from None
        self._last_seconds = reply.seconds
        self._longest_seconds = max(self._longest_seconds, reply.seconds)
        return reply

    def _contents(self, stretches: Sequence[tuple[str, int, int]]) -> bytes:
        """Of each memory, start and size in turn. What cannot be read is given as zeros."""
        pieces: list[tuple[str, int, list[slice]]] = []
        for memory, start, size in stretches:
            last_memory, base, parts = pieces[-1] if pieces else ("", 0, [])
            if memory != last_memory or not 0 <= start - base - parts[-1].stop <= _BRIDGED_BYTES:
                base, parts = start, []
                pieces.append((memory, base, parts))
            parts.append(slice(start - base, start - base + size))
        found = bytearray()
        for memory, base, parts in pieces:
            place, size = self.places.memories.get(memory), parts[-1].stop
            data = bytes(size) if place is None else self._line.read(place, base, size)
            found += b"".join(data[part] for part in parts)
        return bytes(found)

    def _keeps_restarting(self) -> Refusal:
        return Refusal(
            f"The board on {self._port.name} was reset {_MOST_RESTARTS} times before it finished "
            "a run. Check its power and its watchdog, and give it "
            f"{self._build.options.name.upper()}_STACK_BYTES of stack for the model."
        )

    def _other_hooks(self) -> Refusal:
        name = self._build.options.name
        return Refusal(
            f"The firmware on {self._port.name} does not call the monitor's hooks for each layer. "
            f"Leave out your own {name}_before_layer and {name}_after_layer, or build it without "
            f"{name.upper()}_PROFILE."
        )


@contextmanager
def connected(build: Build) -> Iterator[Board]:
    port = build.options.port
    assert port is not None
    with opened(port) as line:
        yield Board(build, port, line)
