"""Measures a program that runs under an operating system: in nanoseconds on this machine's own
processor, and in instructions under QEMU's user mode."""

import re
import sys
from collections import Counter
from importlib.resources import files
from pathlib import Path

import numpy as np

from codegen.emit.build import Build
from codegen.harness.bench.sizes import image_sizes
from codegen.harness.run import tools
from codegen.harness.run.workspace import AfterReset, Workspace
from codegen.harness.verify.stimuli import stimuli
from codegen.ir import Array
from codegen.kernels.choice import Candidate
from codegen.kernels.registry import builtin_backends
from codegen.plan.schedule import Call, unrolled
from codegen.support.errors import Refusal
from codegen.target import Target, load_target

# The program closes this file descriptor, which cannot exist, to ask the plug-in for a mark.
_MARK_DESCRIPTOR = -0x11762C
# From this release on, QEMU refuses a plug-in that declares version 1 of its interface.
_QEMU_WITH_API_2 = 9


def is_this_machine(target: Target) -> bool:
    """Whether a time that is measured here is the target's own."""
    return not (target.emulator or target.toolchain.runner or _calls_a_library(target))


def is_under_user_mode(target: Target) -> bool:
    program = Path(*target.toolchain.runner[:1]).name
    return program.startswith("qemu-") and not _calls_a_library(target)


def _calls_a_library(target: Target) -> bool:
    """Without an emulator, such a target runs on a model of its library or on a simulator."""
    known = builtin_backends(target, only_listed=True)
    return any(known[name].library for name in target.backends)


class Stopwatch:
    """Runs the model on made-up inputs: noise or, if the model rejects that, another pattern."""

    def __init__(self, build: Build, space: Workspace) -> None:
        self._build, self._space = build, space
        runner = build.options.target.toolchain.runner
        self._variables = _counting(runner[0], space.folder) if runner else {}
        self._program = space.link_timed(hooks=False, mark_descriptor=_MARK_DESCRIPTOR)
        for pattern, values in stimuli(build.graph).items():
            # Otherwise the first run would give the state its first values, and be charged for it.
            self.pattern, self._case = pattern, AfterReset(values)
            if self._succeeds(self._program, runs=1):
                break
        else:
            raise Refusal(
                "The model rejects each input that lite2c makes up, so no whole run can be "
                "measured. Fix the inputs that are indices or counts with --fix-input."
            )
        self.first_run = float(self._whole_runs()[0])

    def burst(self, runs: int) -> Array:
        """The cost of each of so many runs, in one new process."""
        self._succeeds(self._program, runs)
        return self._whole_runs()

    def layers(self, runs: int) -> Counter[Candidate]:
        """Each layer's median, from a second build with hooks. Copies are in no layer."""
        body = unrolled(self._build.plan.schedule.body)
        steps = [call.step for call in body if isinstance(call, Call)]
        self._succeeds(self._space.link_timed(hooks=True, mark_descriptor=_MARK_DESCRIPTOR), runs)
        # The marks of a run: its start, two for each call, its end, and two for an empty call.
        spans = np.median(np.diff(self._marks().reshape(runs, 2 * len(steps) + 4)), axis=0)
        calls, empty = spans[1:-3:2].tolist(), float(spans[-1])
        layers: Counter[Candidate] = Counter()
        for step, cost in zip(steps, calls, strict=True):
            layers[step] += max(round(cost - empty), 0)
        return layers

    @property
    def flash_bytes(self) -> int | None:
        """Of the model's own code and constants. Only ELF files can be read."""
        objects = self._space.model_objects() if sys.platform == "linux" else []
        return sum(image_sizes(path)[0] for path in objects) or None

    def _succeeds(self, program: str, runs: int) -> bool:
        variables = {**self._variables, "LITE2C_RUNS": str(runs)}
        execution = self._space.execute(program, [self._case], variables=variables)
        if self._variables and "plugin" in (execution.crash or "").lower():
            raise Refusal(
                f"QEMU cannot load the plug-in that counts instructions:\n{execution.crash}\n"
                "Use one that was built with plug-ins, such as Debian 12's qemu-user."
            )
        return not execution.completed()[0].measured.status

    def _whole_runs(self) -> Array:
        """Without what the marks themselves cost, which an empty call after each run shows."""
        start, end, empty_start, empty_end = self._marks().reshape(-1, 4).T
        return np.asarray(np.maximum(end - start - np.median(empty_end - empty_start), 0))

    def _marks(self) -> Array:
        return np.fromfile(self._space.folder / "marks.bin", np.int64)


def _counting(qemu: str, folder: Path) -> dict[str, str]:
    """Builds the plug-in, and returns the environment in which QEMU loads it."""
    host = load_target("host")
    tools.require_compiler(host)
    release = re.search(r"version (\d+)", tools.run_tool([qemu, "--version"], folder).stdout)
    api = 2 if release and int(release[1]) >= _QEMU_WITH_API_2 else 1
    source = files("codegen.templates") / "harness" / "qemu_plugin.c"
    (folder / source.name).write_bytes(source.read_bytes())
    defines = f"-DAPI_VERSION={api}", f"-DMARK_DESCRIPTOR={_MARK_DESCRIPTOR}"
    tools.run_compiler(host, ["-shared", "-fPIC", *defines, source.name, "-o", "count.so"], folder)
    # Lazy binding would charge the first run for finding the C library's functions.
    return {"QEMU_PLUGIN": "./count.so", "LD_BIND_NOW": "1"}
