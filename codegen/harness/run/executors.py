"""Runs the C as it ships, in the place that the options choose: a workspace, or the user's board."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from codegen.emit.build import Build
from codegen.harness.run.workspace import Case, Execution, workspace

# Runs cases in turn, from the model's first state.
Executor = Callable[[Sequence[Case]], Execution]


@contextmanager
def executor(build: Build) -> Iterator[Executor]:
    if build.options.port:
        from codegen.harness.board.session import connected

        with connected(build) as board:
            yield board.execute
    else:
        with workspace(build) as space:
            yield partial(space.execute, space.link_plain())
