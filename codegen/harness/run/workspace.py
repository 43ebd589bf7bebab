"""A temporary folder in which a model's C is built into test programs and run."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from codegen.emit.build import Build
from codegen.emit.environment import render
from codegen.emit.folder import write_files
from codegen.emit.sources import ConstantArray, blob_arrays, constant_arrays
from codegen.harness.run import tools
from codegen.harness.run.vendor import called_libraries, vendor_of
from codegen.ir import Array
from codegen.plan.memory.alignment import aligned_only_memories
from codegen.plan.memory.traffic import most_copies_under_way
from codegen.support.errors import InternalError, Refusal
from codegen.support.statuses import Status
from codegen.target.options import Arena

# One value for each of a model's inputs.
Case = Sequence[Array]

# Start-up code runs before there is a stack or an FPU for a firmware's instrumentation to use.
_UNINSTRUMENTED = ("-fno-stack-protector", "-fno-lto")
# In the folder of a board whose toolchain has no C library: the one that stands in for it.
_LIBC = "libc"


class AfterReset(list[Array]):
    """A case that is to run just after `NAME_reset`."""


class Measurement(NamedTuple):
    """`struct board_measurement`."""

    status: int
    ticks: int
    stack_bytes: int


@dataclass(frozen=True)
class Record:
    """One completed run."""

    hook_data: bytes
    measured: Measurement
    empty_call: Measurement
    # In slow memory, by the late copies and by a vendor's model.
    moved_bytes: int
    outputs: tuple[Array, ...]


@dataclass(frozen=True)
class Execution:
    records: tuple[Record, ...]
    # If the program died: what it printed, and how many bytes it had written of the last run.
    crash: str | None
    partial_bytes: int

    def completed(self) -> tuple[Record, ...]:
        if self.crash is not None:
            raise InternalError(f"the generated program crashed:\n{self.crash}\nNo result is valid")
        return self.records


class Workspace:
    def __init__(self, build: Build, folder: Path, sanitize: bool) -> None:
        self.folder = folder
        self._build = build
        self._target = build.options.target
        self._name = build.options.name
        emulator = self._target.emulator
        self._vendor = vendor = vendor_of(build)
        self._flags = ["-ffunction-sections", "-fdata-sections", *vendor.compile_flags]
        self._link_flags = [*vendor.link_flags, "-lm"]
        self._sanitizers: Sequence[str] = ()
        # What is the same for every model.
        self._support = {**vendor.files, **_board_files(emulator.board if emulator else "host")}
        write_files(folder, self._support)
        if emulator:
            self._render("memory.ld", "memory.ld", emulator=emulator)
            self._flags.append(f"-DCOUNTER_ADDRESS={emulator.counter_address:#x}u")
            self._flags.append(f"-DTRAPS_UNALIGNED={_promises_alignment(build):d}")
            self._flags.append(f"-isystem{emulator.board}/{_LIBC}")
            self._link_flags += ["-nostartfiles", "-Temulated.ld", "-Wl,--gc-sections"]
        elif sanitize and tools.has_sanitizers(self._target):
            self._sanitizers = tools.SANITIZERS
        elif sanitize and tools.suits_sanitizers(self._target):
            warnings.warn(
                f"{self._target.toolchain.compiler} cannot link the address and "
                "undefined-behaviour sanitizers, so the C is checked without them.",
                stacklevel=2,
            )
        write_files(folder / "model", {name: text.encode() for name, text in build.sources.items()})
        self._render("main.c", "main.c")
        self._row_sources = ["rows.c"] * build.options.input_rows
        for source in self._row_sources:
            self._render(source, source)
        if blob := build.blob:
            section = self._target.memories[blob.memory].section
            words = np.frombuffer(blob.content, "<u4")
            self._render("blob.c", "blob.c", words=words, section=section)
        self._vendor_sources = [file for file in vendor.files if file.endswith(".c")]
        self._objects: dict[str, str] = {}

    def link_plain(self) -> str:
        """The model's files as the user gets them, under the harness's `main`."""
        if self._vendor_sources:
            # A vendor's model must see where the banks are.
            return self._link_included("plain", hooks=False, late_copies=0)
        return self._link("plain.elf", ["board.c", "main.c", f"model/{self._name}.c"])

    def link_watched(self, hooks: str, copies_late: bool = False, **context: object) -> str:
        """The same source with `harness/HOOKS.c.j2` around each call."""
        self._render(f"{hooks}.c", f"{hooks}.c", **context)
        late_copies = most_copies_under_way(self._build.plan.schedule) if copies_late else 0
        return self._link_included(hooks, hooks=True, late_copies=late_copies)

    def link_timed(self, hooks: bool, **context: object) -> str:
        """With `harness/stopwatch.c.j2` as the board, whose `hooks` mark each call of a layer."""
        self._render("stopwatch.c", "stopwatch.c", **context)
        model = "timed-model.c" if hooks else f"model/{self._name}.c"
        if hooks:
            self._render("watched.c", model, hooks=True, late_copies=0)
        return self._link("layers.elf" if hooks else "timed.elf", ["stopwatch.c", "main.c", model])

    def model_objects(self) -> list[Path]:
        """The model's own code and constants, compiled and not linked."""
        sources = [f"model/{self._name}.c", f"model/{self._name}_weights.c"]
        return [
            self.folder / self._object(s) for s in sources + ["blob.c"] * bool(self._build.blob)
        ]

    def link_alone(self) -> str:
        """Only the model and the library code that it pulls in. It is measured, never run."""
        graph = self._build.graph
        api = [
            *(f"input_{i}" for i in range(len(self._row_sources), len(graph.inputs))),
            *graph.output_accessors,
            "reset",
            *["step"] * bool(self._build.plan.instalments),
            *["bind"] * (self._build.options.arena is Arena.CALLER),
            *["init"] * (self._build.options.arena is Arena.INSTANCE),
            *["load_weights"] * bool(self._build.blob),
        ]
        roots = [f"-Wl,-e,{self._name}_run", *(f"-Wl,-u,{self._name}_{part}" for part in api)]
        roots += ["-Wl,-u,lite2c_blob"] * bool(self._build.blob)
        if self._row_sources:
            # The frame is not the model's RAM, so it gets an address and no room.
            below_stack = f"(board_stack_top-40K-{graph.inputs[0].nbytes + 4})&~3"
            place = below_stack if self._target.emulator else f"{self._name}_run"
            roots.append(f"-Wl,--defsym=lite2c_frame={place}")
        return self._link("alone.elf", [f"model/{self._name}.c"], roots)

    def execute(
        self,
        program: str,
        cases: Sequence[Case],
        hook_bytes: int = 0,
        shift: int = tools.EXACT_SHIFT,
        variables: Mapping[str, str] | None = None,
    ) -> Execution:
        """`hook_bytes` is how much the program's hooks write during one run. `variables` are
        added to its environment."""
        with (self.folder / "input.bin").open("wb") as file:
            for case in cases:
                marker = _STARTS_AFRESH if isinstance(case, AfterReset) else _KEEPS_STATE
                file.writelines([marker, *(value.tobytes() for value in case)])
        written = self.folder / "output.bin"
        written.write_bytes(b"")
        emulator = self._target.emulator
        # Windows looks for a relative path in our own working folder, and not in the child's.
        runner = self._target.toolchain.runner
        native = [*runner, f"./{program}"] if runner else [str(self.folder.absolute() / program)]
        command = tools.emulator_command(emulator, program, shift) if emulator else native
        result = tools.run_tool(
            command, self.folder, **self._vendor.environment, **(variables or {})
        )
        data = written.read_bytes()
        size = hook_bytes + _MEASUREMENTS_BYTES + sum(t.nbytes for t in self._build.graph.outputs)
        count, partial = divmod(len(data), size)
        records = (self._record(data[i * size : (i + 1) * size], hook_bytes) for i in range(count))
        crashed = result.returncode != 0 or count != len(cases)
        log = tools.head_of(result.stderr or f"exit status {result.returncode}")
        return Execution(tuple(records), log if crashed else None, partial)

    def _record(self, data: bytes, hook_bytes: int) -> Record:
        measurements = np.frombuffer(data, _MEASUREMENT, 2, hook_bytes).tolist()
        position = hook_bytes + _MEASUREMENTS_BYTES
        moved = int.from_bytes(data[position - _COUNT_BYTES : position], "little")
        outputs = []
        for tensor in self._build.graph.outputs:
            values = np.frombuffer(data, tensor.dtype.numpy, tensor.count, position)
            outputs.append(values.reshape(tensor.shape))
            position += tensor.nbytes
        measured, empty_call = (Measurement(*fields) for fields in measurements)
        return Record(data[:hook_bytes], measured, empty_call, moved, tuple(outputs))

    def _link_included(self, stem: str, hooks: bool, late_copies: int) -> str:
        sources = ["board.c", "main.c", f"{stem}-model.c", *[f"{stem}.c"] * hooks]
        self._render("watched.c", f"{stem}-model.c", hooks=hooks, late_copies=late_copies)
        if late_copies or self._vendor_sources:
            sources += [f"{stem}-traffic.c", *self._vendor_sources]
            self._render(
                "traffic.c",
                f"{stem}-traffic.c",
                arrays=self._constants(),
                late_copies=late_copies,
            )
        return self._link(f"{stem}.elf", sources)

    def _constants(self) -> dict[str, ConstantArray]:
        """By their addresses, in C."""
        plan, blob = self._build.plan, self._build.blob
        if blob is None:
            return {a.symbol: a for a in constant_arrays(plan.all_buffers, self._name).values()}
        return {
            f"(const char *)lite2c_blob + {blob.layout.offsets[array.member]}": array
            for array in blob_arrays(plan).values()
        }

    def _link(self, program: str, sources: Sequence[str], flags: Sequence[str] = ()) -> str:
        sources = [*sources, *self._row_sources, f"model/{self._name}_weights.c"]
        objects = list(map(self._object, sources + ["blob.c"] * bool(self._build.blob)))
        objects += self._board_objects(only_libc="board.c" not in sources)
        if self._vendor.is_cpp:
            objects += self._graphs(tapped=program.startswith("tapping"))
        arguments = [*self._flags, *self._sanitizers, *objects, *self._link_flags, *flags]
        tools.run_compiler(
            self._target, [*arguments, "-o", program], self.folder, self._vendor.is_cpp
        )
        return program

    def _board_objects(self, only_libc: bool) -> list[str]:
        """From the board's folder. Like a toolchain's libraries, they ignore the user's flags."""
        if not (emulator := self._target.emulator):
            return []
        folder = f"{emulator.board}/{_LIBC * only_libc}"
        sources = [name for name in self._support if name.startswith(folder) and name[-2:] == ".c"]
        toolchain = self._target.toolchain.model_copy(update={"flags": ("-O2",)})
        plain = self._target.model_copy(update={"toolchain": toolchain})
        flags = ["-ffunction-sections", "-fdata-sections", f"-isystem{emulator.board}/{_LIBC}"]
        for source in set(sources) - self._objects.keys():
            self._objects[source] = tools.compile_object(
                plain, source, flags, self.folder, self._support.values()
            )
        return [self._objects[source] for source in sources]

    def _graphs(self, tapped: bool) -> list[str]:
        """The C++ only calls the library, and takes far longer to build when it is optimised."""
        prefix = f"-D{self._name.upper()}"
        return [
            "-O0",
            *("-include", "stdio.h", f"{prefix}_ON_ERROR(message)=fputs(message, stderr), exit(1)"),
            *[f"{prefix}_TAP=board_write"] * tapped,
            f"model/{self._name}_graphs.cpp",
        ]

    def _object(self, source: str) -> str:
        if source not in self._objects:
            is_as_shipped = source in (f"model/{self._name}.c", "plain-model.c")
            flags = [*self._flags, *(() if is_as_shipped else self._sanitizers)]
            if source == "board.c" and self._target.emulator:
                flags += _UNINSTRUMENTED
            shared = list(self._support.values()) if source in self._support else []
            if source.startswith("model/"):
                shared = [*self._support.values(), *map(str.encode, self._build.sources.values())]
            self._objects[source] = tools.compile_object(
                self._target, source, flags, self.folder, shared
            )
        return self._objects[source]

    def _render(self, template: str, file: str, **context: object) -> None:
        context.update(graph=self._build.graph, plan=self._build.plan, target=self._target)
        context["borrows"] = self._build.options.arena is not Arena.STATIC
        context["is_instance"] = self._build.options.arena is Arena.INSTANCE
        context["blob"] = self._build.blob
        context["input_rows"] = self._build.options.input_rows
        text = render(f"harness/{template}.j2", name=self._name, **context)
        (self.folder / file).write_text(text, encoding="utf-8")


def _promises_alignment(build: Build) -> bool:
    """Whether the program must make no unaligned access, so that the emulated core can trap them.
    A vendor's library may still make them in the memories that take them."""
    target = build.options.target
    if "-mno-unaligned-access" in target.toolchain.flags:
        return True
    return bool(aligned_only_memories(build.plan, target)) and not called_libraries(build)


def _board_files(board: str) -> dict[str, bytes]:
    entries = {entry.name: entry for entry in (files("codegen.targets") / "boards").iterdir()}
    if f"{board}.c" not in entries:
        raise Refusal(f"There is no board file {board}.c. Correct the target's emulator.board.")
    shared = {name: entries[name] for name in sorted(entries) if name.endswith((".h", ".ld"))}
    own = {"board.c": entries[f"{board}.c"], **dict(_files_under(entries.get(board), board))}
    return {name: entry.read_bytes() for name, entry in {**shared, **own}.items()}


def _files_under(entry: Traversable | None, path: str) -> Iterator[tuple[str, Traversable]]:
    if entry and entry.is_file():
        yield path, entry
    elif entry:
        for child in sorted(entry.iterdir(), key=lambda own: own.name):
            yield from _files_under(child, f"{path}/{child.name}")


# As in harness.h.
_KEEPS_STATE, _STARTS_AFRESH = b"\1", b"\2"
_MEASUREMENT = np.dtype("<i4,<u4,<u4")
_COUNT_BYTES = 8
_MEASUREMENTS_BYTES = 2 * _MEASUREMENT.itemsize + _COUNT_BYTES


@contextmanager
def workspace(build: Build, sanitize: bool = False) -> Iterator[Workspace]:
    """With `sanitize`, programs for this machine run under ASan and UBSan."""
    tools.require_tools(build.options.target)
    with TemporaryDirectory(prefix="lite2c-") as folder:
        yield Workspace(build, Path(folder), sanitize)


def outputs_of(build: Build, execution: Execution) -> list[tuple[Array, ...]]:
    """Every run must have succeeded."""
    records = execution.completed()
    for record in records:
        if (status := record.measured.status) != Status.OK:
            advice = " Check the inputs." if status == Status.BAD_VALUE else ""
            raise Refusal(f"The run returned {vendor_of(build).explained(status)}.{advice}")
    return [record.outputs for record in records]
