"""Gets requests to the monitor and replies back, over a line that may lose or damage bytes.

One request is under way at a time, and it is sent again until it is answered. The monitor knows a
repeat by its number, and answers it without doing the work twice.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import serial

from codegen.harness.board.protocol import FLAG, HEADER, Answer, Command, decoded, encoded
from codegen.support.errors import InternalError, Refusal
from codegen.target.options import Port

# Seconds of silence after which a board counts as dead. Opening a port restarts some boards, so
# this leaves time to boot.
_SILENCE = 8.0
# Seconds: the longest that one read of the port blocks, the bounds on the wait before a repeat, and
# the gap between the parts of a request that is sent slowly.
_POLL, _SHORTEST_WAIT, _LONGEST_WAIT, _GAP = 0.005, 0.02, 1.0, 0.002
# From this attempt on, a request is sent a byte at a time.
_SLOW_ATTEMPT = 4
_BITS_IN_A_BYTE = 10
# A reply starts with the request's number, the attempt's and the answer.
_REPLY_START = 3
# With its checksum and the flag that ends it.
_SHORTEST_REPLY = 8
# More than any reply takes on the line, so text that never ends a packet cannot fill the memory.
_LONGEST_PACKET = 4096
_SHOWN_BYTES = 60

# A command, a place, an offset, a count and data.
_Request = tuple[Command, int, int, int, bytes]


class BoardRestarted(Exception):
    """The board has lost the session, and with it the model's inputs and state."""


class BoardSilent(Refusal):
    """No reply came within the time allowed."""


class Reply(NamedTuple):
    answer: Answer
    data: bytes
    # From sending the attempt that it answers.
    seconds: float


class _Pace:
    """How much one request carries. A loss lowers that, whether noise or a full receive buffer
    caused it, and a run of successes raises it again."""

    # The bytes of data in a request, and the most that are sent without a gap.
    _LEVELS = ((16, 1), (16, 8), *((2**power, _LONGEST_PACKET) for power in range(4, 11)))
    _LOWEST_WITHOUT_GAPS, _FIRST_LEVEL, _MOST_SUCCESSES = 2, 3, 16
    # Gaps are slow and do not help against noise, which seldom spoils this many attempts in a row.
    _FAILURES_FOR_GAPS = 3

    def __init__(self) -> None:
        self._level, self._successes, self._needed = self._FIRST_LEVEL, 0, 2
        self._is_on_trial = False

    @property
    def size(self) -> int:
        return self._LEVELS[self._level][0]

    @property
    def at_once(self) -> int:
        return self._LEVELS[self._level][1]

    def succeeded(self) -> None:
        self._successes, self._is_on_trial = self._successes + 1, False
        if self._successes >= self._needed and self._level + 1 < len(self._LEVELS):
            self._level, self._successes, self._is_on_trial = self._level + 1, 0, True

    def failed(self, in_a_row: int) -> None:
        if self._is_on_trial:
            self._needed = min(2 * self._needed, self._MOST_SUCCESSES)
        elif self._level <= self._LOWEST_WITHOUT_GAPS and in_a_row < self._FAILURES_FOR_GAPS:
            return
        self._level, self._successes, self._is_on_trial = max(self._level - 1, 0), 0, False


class SerialLine:
    def __init__(self, device: serial.Serial, port: Port) -> None:
        self._device, self._port = device, port
        # At random, so that a late reply to an earlier command is not taken for one to this.
        self._number = os.urandom(1)[0]
        self._reads, self._writes = _Pace(), _Pace()
        self._latency = _SHORTEST_WAIT
        self._unparsed = b""
        # The end of what has come since the last reply, for a message.
        self._heard = b""
        self._has_answered = False

    def ask(self, command: Command) -> bytes:
        return self._exchange(lambda: (command, 0, 0, 0, b"")).data

    def run(self, pauses: bool, timed: range, expected: float, limit: float) -> Reply:
        """The board cannot answer during a run, which should take `expected` seconds and may
        take `limit`."""
        request = (Command.RUN, int(pauses), timed.start, len(timed), b"")
        return self._exchange(lambda: request, expected=expected, limit=limit)

    def read(self, place: int, offset: int, count: int) -> bytes:
        data = bytearray()

        def request() -> _Request:
            size = min(self._reads.size, count - len(data))
            return Command.READ, place, offset + len(data), size, b""

        while len(data) < count:
            data += self._exchange(request, self._reads).data
        return bytes(data)

    def write(self, place: int, data: bytes) -> None:
        offset = size = 0

        def request() -> _Request:
            nonlocal size
            # The board stores only the first attempt that comes whole, so none may be longer.
            size = min(size, self._writes.size)
            return Command.WRITE, place, offset, size, data[offset : offset + size]

        while size := len(data) - offset:
            self._exchange(request, self._writes)
            offset += size

    def _exchange(
        self,
        request: Callable[[], _Request],
        pace: _Pace | None = None,
        expected: float = 0.0,
        limit: float | None = None,
    ) -> Reply:
        """`request` is called for each attempt, since a repeat may carry less."""
        self._number = (self._number + 1) % 256
        limit = limit or self._port.timeout or _SILENCE
        deadline, wait = time.monotonic() + limit, _SHORTEST_WAIT + 2 * self._latency
        sent: list[float] = []
        while True:
            command, place, offset, count, data = request()
            header = HEADER.pack(self._number, len(sent) % 256, command, place, offset, count)
            packet = encoded(header, data) if data else encoded(header)
            at_once = 1 if len(sent) >= _SLOW_ATTEMPT else (pace or self._writes).at_once
            reply_bytes = _SHORTEST_REPLY + (count if command is Command.READ else 0)
            on_the_line = (len(packet) + reply_bytes) * _BITS_IN_A_BYTE / self._port.baud
            try:
                self._send(packet, at_once)
                sent.append(time.monotonic())
                until = min(sent[-1] + on_the_line + wait + expected, deadline)
                reply = self._reply(sent, reply_bytes, until)
            except OSError as error:
                raise Refusal(
                    f"The connection to the board on {self._port.name} was lost: {error}. Check "
                    "its power and its cable, and try again."
                ) from error
            if reply:
                break
            if time.monotonic() >= deadline:
                raise BoardSilent(self._silence(limit))
            wait, expected = min(1.5 * wait, _LONGEST_WAIT), 0.0
            if pace:
                pace.failed(len(sent))
        if pace and len(sent) == 1:
            pace.succeeded()
        if command is not Command.RUN:
            self._latency += (min(reply.seconds, _LONGEST_WAIT) - self._latency) / 4
        if reply.answer is Answer.NO_SESSION:
            raise BoardRestarted
        if reply.answer is Answer.REFUSED:
            raise InternalError(f"the monitor refused {command.name} of place {place}")
        return reply

    def _send(self, packet: bytes, at_once: int) -> None:
        for start in range(0, len(packet), at_once):
            if start:
                time.sleep(_GAP + at_once * _BITS_IN_A_BYTE / self._port.baud)
            try:
                self._device.write(packet[start : start + at_once])
            except serial.SerialTimeoutException:
                # A board that takes no bytes may be busy. If it is dead, its silence is reported.
                return

    def _reply(self, sent: list[float], least_bytes: int, until: float) -> Reply | None:
        """To any attempt at the current request. `sent` has the time of each."""
        while True:
            is_late = time.monotonic() >= until
            # A socket does not say how many bytes wait, and reading them one by one is slow.
            missing = least_bytes - len(self._unparsed)
            arrived = self._device.read(max(1, missing, self._device.in_waiting))
            self._heard = (self._heard + arrived)[-_SHOWN_BYTES:]
            *packets, rest = (self._unparsed + arrived).split(bytes([FLAG]))
            self._unparsed = rest[-_LONGEST_PACKET:]
            for content in filter(None, map(decoded, packets)):
                if len(content) >= _REPLY_START and content[0] == self._number:
                    _, attempt, answer = content[:_REPLY_START]
                    if answer in set(Answer) and attempt < len(sent):
                        self._heard, self._has_answered = b"", True
                        seconds = time.monotonic() - sent[attempt]
                        return Reply(Answer(answer), content[_REPLY_START:], seconds)
            if is_late:
                return None

    def _silence(self, seconds: float) -> str:
        port = self._port
        heard = f" The last that it sent was {repr(self._heard)[1:]}." if self._heard else ""
        if self._has_answered:
            return (
                f"The board on {port.name} stopped answering, for {seconds:.3g} s.{heard} Check "
                "its power and its cable, and reset it."
            )
        return (
            f"No monitor answered on {port.name} in {seconds:.3g} s.{heard} Check that the "
            f"firmware calls the monitor of `compile --monitor`, that --baud {port.baud} is its "
            "rate, and that no terminal has the port open."
        )


@contextmanager
def opened(port: Port) -> Iterator[SerialLine]:
    # pyserial's client for RFC 2217 has a time-out of its own for writing, and takes no other.
    write_timeout = None if port.name.lower().startswith("rfc2217:") else _LONGEST_WAIT
    try:
        device = serial.serial_for_url(
            port.name, port.baud, timeout=_POLL, write_timeout=write_timeout, exclusive=True
        )
    except Exception as error:
        # Each of pyserial's handlers has its own errors for a name that it cannot use.
        raise Refusal(
            f"--port {port.name} cannot be opened: {str(error).rstrip('.')}. Check the name and "
            "your permissions, and close any terminal that has it. `python -m "
            "serial.tools.list_ports` lists the ports."
        ) from error
    try:
        yield SerialLine(device, port)
    finally:
        with suppress(OSError):
            device.close()
