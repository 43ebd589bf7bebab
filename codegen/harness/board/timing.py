"""Times a run, and each layer, by a board's own counter."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low

from codegen.emit.build import Build
from codegen.harness.board.protocol import COUNTER_PERIOD, TIMED_LAYERS
from codegen.harness.board.session import Board, BoardRun, connected
from codegen.harness.run.workspace import AfterReset, Execution, outputs_of
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.choice import Candidate
from codegen.support.errors import Refusal
from codegen.support.statuses import Status

# The median of these leaves out a first run with cold caches, or one that was interrupted.
_RUNS = 3
# In hertz. No counter is faster, so a run that is shorter than its period holds no whole wrap.
_FASTEST_COUNTER = 6e9


@dataclass(frozen=True)
class BoardTime:
    cycles: int
    longest_instalment: int
    # It is empty if the firmware has no hooks.
    layers: Mapping[Candidate, int]


def time_on_board(build: Build) -> BoardTime:
    """On seeded noise, from the model's first state, as on an emulated core."""
    case, steps = AfterReset(stimuli(build.graph)["noise"]), build.plan.schedule.steps
    with connected(build) as board:
        runs = board.runs([case] * _RUNS)
        # An input that is out of range is no fault here, as long as the layers have all run.
        if any(run.record.measured.status not in (Status.OK, Status.BAD_VALUE) for run in runs):
            outputs_of(build, Execution(tuple(run.record for run in runs), None, 0))
        cycles = _cycles(build, board, runs)
        layers: dict[Candidate, int] = {}
        for first in range(0, len(steps) if board.has_hooks else 0, TIMED_LAYERS):
            timed = range(first, min(first + TIMED_LAYERS, len(steps)))
            (run,) = board.runs([case], timed=timed)
            layers.update(zip(steps[first:], run.layer_cycles, strict=False))
    return BoardTime(cycles, median_low(run.longest_instalment for run in runs), layers)


def _cycles(build: Build, board: Board, runs: list[BoardRun]) -> int:
    """The counter has 32 bits, so the PC's clock says how often a long run has wrapped it."""
    cycles = median_low(run.record.measured.ticks for run in runs)
    if cycles and median_low(run.seconds for run in runs) < COUNTER_PERIOD / _FASTEST_COUNTER:
        return cycles
    rate = board.counter_rate()
    if not (rate or cycles):
        raise Refusal(
            f"The board's {build.options.name}_monitor_cycles always gives the same number. Start "
            "its counter before the monitor, as docs/board.md shows."
        )

    def unwrapped(run: BoardRun) -> int:
        ticks = run.record.measured.ticks
        return ticks + COUNTER_PERIOD * max(round((rate * run.seconds - ticks) / COUNTER_PERIOD), 0)

    return median_low(map(unwrapped, runs))
