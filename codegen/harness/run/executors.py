"""Runs the C as it ships, where the options say: in a workspace, or on the user's board."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from codegen.emit.build import Build
from codegen.harness.run.workspace import Case, Execution, outputs_of, workspace
from codegen.ir import Array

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


def run_model(build: Build, cases: Sequence[Case]) -> list[tuple[Array, ...]]:
    """The C's outputs for each case."""
    with executor(build) as execute:
        return outputs_of(build, execute(cases))
