"""Times the C on this machine's own processor, alone or by turns with a runtime."""

import platform
import re
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codegen.emit.build import Build
from codegen.external.runtimes import RUNTIMES
from codegen.external.timing import LiteRtTimer, OnnxRuntimeTimer, Timer
from codegen.harness.bench.stopwatch import Stopwatch, is_this_machine
from codegen.harness.run import tools
from codegen.harness.run.workspace import workspace
from codegen.harness.verify.against import ModelFile
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.choice import Candidate
from codegen.support.errors import Refusal
from codegen.target import Target

# Short bursts, taken by turns, meet the same clock speed and the same load from other programs.
_BURST_NANOSECONDS = 10e6
_MOST_RUNS = 2000
# A slow model gets fewer bursts, so that each side is timed for about this long at most.
_TOTAL_NANOSECONDS = 2e9
_FEWEST_BURSTS, _MOST_BURSTS = 3, 20


class Rival(NamedTuple):
    """The runtime of --against, and the file that it is to run."""

    runtime: str
    file: ModelFile


class RivalTime(NamedTuple):
    runtime: str
    version: str
    nanoseconds: float
    # The same call from Python on a model with no layers. `nanoseconds` includes that much.
    empty_nanoseconds: float


@dataclass(frozen=True)
class WallTime:
    cpu: str
    # The median run of the fastest burst, since other programs can only add to a time.
    nanoseconds: float
    layers: Mapping[Candidate, int]
    flash_bytes: int | None
    rival: RivalTime | None


def check_rival(rival: Rival, target: Target) -> None:
    runtime, file = rival
    if not is_this_machine(target):
        raise Refusal(
            f"--against compares wall times, and {target.name} is not this machine's own "
            "processor. Leave it out, or use host or the target of this machine."
        )
    fitting = "onnxruntime" if file.is_onnx else "litert"
    if runtime != fitting:
        raise Refusal(f"--against {runtime} cannot time {file.path.name}. Use {fitting}.")
    if file.signature is not None:
        raise Refusal(
            "bench --against does not work with --signature, since LiteRT cannot run a signature "
            "without copying its inputs and outputs. Leave one of them out."
        )
    RUNTIMES[runtime].require(f"--against {runtime}")


def wall_time(build: Build, rival: Rival | None = None) -> WallTime:
    # The runtime starts first, so that a file which it refuses costs no build.
    with _started(rival) as timer, workspace(build) as space:
        watch = Stopwatch(build, space)
        runs = _runs_in_a_burst(watch.burst(2)[-1])
        slowest = watch.first_run
        if rival and timer:
            inputs = stimuli(rival.file.graph)[watch.pattern]
            for pair in rival.file.state:
                inputs[pair.input] = pair.initial
            timer.feed(inputs)
            slowest = max(slowest, their_run := timer.burst(1))
            their_runs = _runs_in_a_burst(their_run)
        bursts = np.clip(_TOTAL_NANOSECONDS / max(2 * slowest, 1), _FEWEST_BURSTS, _MOST_BURSTS)
        ours, theirs = [], []
        for _ in range(int(bursts)):
            # A burst's first run only fills the caches.
            ours.append(float(np.median(watch.burst(1 + runs)[1:])))
            if timer:
                theirs.append(timer.burst(their_runs))
        other = None
        if rival and timer:
            other = RivalTime(rival.runtime, timer.version(), min(theirs), timer.empty_call())
        layers = watch.layers(2 + 2 * runs)
        return WallTime(cpu_name(), min(ours), layers, watch.flash_bytes, other)


def _runs_in_a_burst(nanoseconds: float) -> int:
    return int(np.clip(_BURST_NANOSECONDS / max(nanoseconds, 1), 1, _MOST_RUNS))


def _started(rival: Rival | None) -> AbstractContextManager[Timer | None]:
    if rival is None:
        return nullcontext()
    hosting, remedy = RUNTIMES[rival.runtime].hosting, "Leave out --against."
    if rival.file.is_onnx:
        return hosting(remedy, OnnxRuntimeTimer, rival.file.path.absolute())
    return hosting(remedy, LiteRtTimer, rival.file.flatbuffer)


def cpu_name() -> str:
    """On Arm, /proc/cpuinfo has only numbers, which lscpu turns into a name for each cluster."""
    listing = tools.run_tool(["lscpu"], Path()).stdout if shutil.which("lscpu") else ""
    names = dict.fromkeys(re.findall(r"^\s*Model name:\s*(\w.*)", listing, re.MULTILINE))
    return " and ".join(map(str.strip, names)) or platform.processor() or platform.machine()
