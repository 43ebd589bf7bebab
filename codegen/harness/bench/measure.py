"""Counts cycles, instructions, flash, RAM and stack on an emulated core."""

import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from codegen.emit.build import Build
from codegen.harness.bench.sizes import image_sizes
from codegen.harness.bench.stopwatch import Stopwatch, is_under_user_mode
from codegen.harness.bench.times import Time, TimedRun
from codegen.harness.run import tools
from codegen.harness.run.workspace import AfterReset, Case, Record, Workspace, workspace
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.choice import Candidate
from codegen.plan.schedule import Call, unrolled
from codegen.support.errors import InternalError, Refusal
from codegen.target import MAIN_MEMORY, Emulator, Target, load_target
from codegen.target.options import Arena

_COUNTER_PERIOD = 2**32
_POINTER_BYTES = 4
# Of the two ints in which an instance keeps its place in a stepped run.
_PROGRESS_BYTES = 8


@dataclass(frozen=True)
class Benchmark:
    instructions: int
    flash_bytes: int | None
    static_ram_bytes: int
    # It is not measured under an operating system.
    stack_bytes: int | None
    # From a second build with hooks, so a few instructions off. Copies are only in the total.
    layers: Mapping[Candidate, int]
    # By the cycle model, or else why there is no such count.
    time: Time | str
    layer_times: Mapping[Candidate, Time]
    # The most cycles in one call of `NAME_step`, if there is one and cycles were counted.
    longest_instalment: int | None = None


def bench(build: Build, by_layer: bool = True) -> Benchmark:
    """One run on seeded noise. The count barely depends on the input."""
    target = build.options.target
    emulator = target.emulator
    if emulator is None and is_under_user_mode(target):
        return _under_user_mode(build, by_layer)
    if emulator is None:
        raise Refusal(
            f"Target {target.name} has no emulator, and is not this machine, so it cannot be "
            "measured. Use one such as --target cortex-m4 or --target host."
        )
    # Otherwise the first run would give the state its first values, and be charged for that.
    case = AfterReset(stimuli(build.graph)["noise"])
    steps = [call.step for call in unrolled(build.plan.schedule.body) if isinstance(call, Call)]
    with workspace(build) as space:
        fine, coarse = _run_twice(space, space.link_plain(), case, 0)
        alone = space.folder / space.link_alone()
        flash, ram = image_sizes(alone)
        timed = _why_untimed(target) or _timed(build, alone, case, fine)
        time = timed if isinstance(timed, str) else timed.total
        longest = None if isinstance(timed, str) else max(timed.instalments, default=None)
        layers: Mapping[Candidate, int] = {}
        times: dict[Candidate, Time] = {}
        if by_layer:
            watched = space.link_watched("timing")
            layers = _layer_counts(space, watched, emulator, case, steps)
        if by_layer and isinstance(time, Time):
            calls = _timed(build, space.folder / watched, case, fine, len(steps)).calls
            for step, spent in zip(steps, calls, strict=True):
                times[step] = spent.plus(times.get(step, Time()))

    total = instructions(emulator, fine.measured.ticks, coarse.measured.ticks)
    empty = instructions(emulator, fine.empty_call.ticks, 0)
    if build.options.arena is not Arena.STATIC:
        ram += build.plan.sizes[MAIN_MEMORY]
    if build.options.arena is Arena.INSTANCE and build.blob:
        ram += _POINTER_BYTES
    if build.options.arena is Arena.INSTANCE and build.plan.instalments:
        ram += _PROGRESS_BYTES
    stack = fine.measured.stack_bytes
    return Benchmark(total - empty, flash, ram, stack, layers, time, times, longest)


def _under_user_mode(build: Build, by_layer: bool) -> Benchmark:
    with workspace(build) as space:
        watch = Stopwatch(build, space)
        layers = watch.layers(runs=1) if by_layer else {}
        flash = watch.flash_bytes
    why = f"lite2c only estimates the cycles of {build.options.target.name}, unless it runs on one"
    return Benchmark(int(watch.first_run), flash, build.plan.total_size, None, layers, why, {})


def _why_untimed(target: Target) -> str:
    if not target.core.table.is_counted:
        return f"lite2c cannot count the cycles of {target.name}, and only estimates them"
    compiler = load_target("host").toolchain.compiler
    return "" if shutil.which(compiler) else f"counting cycles needs this machine's own {compiler}"


def _timed(build: Build, image: Path, case: Case, expected: Record, calls: int = 0) -> TimedRun:
    from codegen.harness.bench.cycles import Machine

    run = Machine(build, image).run(case, calls)
    if run.outputs != [output.tobytes() for output in expected.outputs]:
        raise InternalError("the program gave other outputs as its cycles were counted")
    return run


def _layer_counts(
    space: Workspace, program: str, emulator: Emulator, case: Case, steps: list[Candidate]
) -> Mapping[Candidate, int]:
    hooks = _run_twice(space, program, case, 8 * len(steps))
    layers: Counter[Candidate] = Counter()
    ticks = (np.frombuffer(record.hook_data, "<u4").reshape(-1, 2).tolist() for record in hooks)
    for step, (call, overhead), (rough, _) in zip(steps, *ticks, strict=True):
        layers[step] += instructions(emulator, call, rough) - instructions(emulator, overhead, 0)
    return layers


def instructions(emulator: Emulator, ticks: int, coarse_ticks: int) -> int:
    """From the counter at the exact rate, where it may wrap, and at one too slow to wrap."""
    wraps = round(((coarse_ticks << tools.EXACT_SHIFT) - ticks) / _COUNTER_PERIOD)
    ticks_per_instruction = emulator.counter_hz * (1 << tools.EXACT_SHIFT) / 1e9
    return round((ticks + wraps * _COUNTER_PERIOD) / ticks_per_instruction)


def _run_twice(space: Workspace, program: str, case: Case, hook_bytes: int) -> list[Record]:
    return [
        space.execute(program, [case], hook_bytes, shift).completed()[0]
        for shift in (tools.EXACT_SHIFT, 0)
    ]
