"""Calls a function in another process: these libraries print freely, and can abort."""

import importlib.util
import io
import os
import pickle
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any, ParamSpec, TypeVar, cast

from codegen.support import progress
from codegen.support.errors import Refusal

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SERVE = f"from {__name__} import serve; serve()"
# What a library's message says of the library and not of the model: status codes, and places in
# its C++ source with the function and the condition there.
_INTERNALS = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed: ?|Status Message: "
    r"|\S+\.(cc|cpp|h):\d+:? (.*?\)( const)? (\[with .*?\] )?)?(.* was false\. )?"
)
_REASON_COLUMNS = 300


@dataclass(frozen=True)
class Dependency:
    title: str
    module: str
    # The extra of lite2c's that installs it.
    extra: str

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def require(self, purpose: str) -> None:
        if not self.is_installed:
            raise Refusal(
                f"{purpose} needs {self.title}, which is not installed. "
                f"Install it with: pip install 'lite2c[{self.extra}]'"
            )

    def call(
        self, remedy: str, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        """The function runs in an empty working folder, so paths must be absolute."""
        with self.hosting(remedy, partial, function, *args, **kwargs) as remote:
            return remote()

    @contextmanager
    def hosting(
        self, remedy: str, make: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> Iterator[_T]:
        """Makes an object there, in the same way, and yields one that passes method calls to it."""
        progress.now(f"Running {self.title}")
        with (
            TemporaryDirectory(prefix="lite2c-") as folder,
            TemporaryFile() as log,
            subprocess.Popen(
                [sys.executable, "-W", "ignore", "-c", _SERVE],
                cwd=folder,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                    # The order of a library's sets must not reach the files that it writes.
                    "PYTHONHASHSEED": "0",
                },
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            ) as process,
        ):
            remote = _Remote(process, log, f"{self.title} failed on this model:", remedy)
            try:
                remote.ask(make, *args, **kwargs)
                yield cast(_T, remote)
            finally:
                process.kill()


class LibraryError(Refusal):
    """A library raised an exception. Its process is still there, and can be asked again."""


class _Remote:
    def __init__(
        self, process: "subprocess.Popen[bytes]", log: IO[bytes], heading: str, remedy: str
    ) -> None:
        assert process.stdin and process.stdout
        self._process, self._log, self._heading, self._remedy = process, log, heading, remedy
        self._requests, self._replies = process.stdin, io.BufferedReader(cast(Any, process.stdout))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self.ask, method)

    def __call__(self) -> Any:
        return self.ask("__call__")

    def ask(self, what: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`what` is the name of a method or, the first time, what makes the object."""
        request = memoryview(pickle.dumps((what, args, kwargs)))
        try:
            while request:
                request = request[self._requests.write(request) :]
            failure, result = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            log = self._log.read().decode(errors="replace")
            raise Refusal(self._message(log, f"It ended with status {status}.")) from None
        if failure:
            raise LibraryError(self._message(failure, "It gave no reason."))
        return result

    def _message(self, log: str, otherwise: str) -> str:
        """With one line from the end of the log, which may hold the library's own tracebacks."""
        lines = [line for line in log.splitlines() if line and not line.startswith("INFO")]
        reason = textwrap.shorten(_INTERNALS.sub("", "".join(lines[-1:])), _REASON_COLUMNS)
        return f"{self._heading}\n    {reason or otherwise}\n{self._remedy}"


def serve() -> None:
    """The other process's side of `Dependency.hosting`."""
    # What a library prints goes to the log, so that only replies reach the pipe.
    replies, hosted = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), None
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while cast(io.BufferedReader, sys.stdin.buffer).peek(1):
        try:
            what, args, kwargs = pickle.load(sys.stdin.buffer)
            if isinstance(what, str):
                reply = pickle.dumps(("", getattr(hosted, what)(*args, **kwargs)))
            else:
                hosted, reply = what(*args, **kwargs), pickle.dumps(("", None))
        except Exception as error:
            reply = pickle.dumps((" ".join(str(error).split()) or type(error).__name__, None))
        replies.write(reply)
        replies.flush()
