"""Finds and runs a target's compiler and emulator."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from codegen.harness.run import xtensa
from codegen.support import progress
from codegen.support.errors import Refusal
from codegen.target import Emulator, Target, Toolchain, XtensaTools

# Under QEMU's -icount, an instruction takes 2^shift nanoseconds of virtual time.
EXACT_SHIFT = 7

# Instrumented code takes several times as long to build with more optimisation or debug data.
SANITIZERS = (
    "-O1",
    "-g1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
)

_TIME_LIMIT_SECONDS = 1800
_LOG_LINES = 12


def require_compiler(target: Target) -> None:
    _require(target, target.toolchain.compiler, target.toolchain.packages)


def require_tools(target: Target) -> None:
    require_compiler(target)
    for program in target.toolchain.other_programs:
        _require(target, program, target.toolchain.packages)
    if target.emulator:
        _require(target, target.emulator.program, target.emulator.packages)
    if not runs_here(target):
        raise Refusal(
            f"Running C for {target.name} needs an x86 processor with "
            f"{' and '.join(target.toolchain.cpu_features)}, which this machine lacks. "
            "Use --target host, whose integers are the same. `compile` works on any machine."
        )


def runs_here(target: Target) -> bool:
    """Whether the processor that runs the target's programs has all of its `cpu_features`."""
    toolchain = target.toolchain
    features = toolchain.cpu_features
    return not features or _has_features(toolchain.compiler, toolchain.runner, features)


@cache
def _has_features(compiler: str, runner: tuple[str, ...], features: tuple[str, ...]) -> bool:
    """Asks a program that is built without them. For another processor it does not even build."""
    tests = " && ".join(f'__builtin_cpu_supports("{feature}")' for feature in features)
    with TemporaryDirectory(prefix="lite2c-") as folder:
        Path(folder, "ask.c").write_bytes(f"int main(void) {{ return !({tests}); }}\n".encode())
        commands = [compiler, "ask.c", "-o", "ask"], [*runner, str(Path(folder, "ask"))]
        return all(run_tool(command, Path(folder)).returncode == 0 for command in commands)


def _require(target: Target, program: str, packages: str) -> None:
    if shutil.which(program) is None:
        raise Refusal(
            f"Running C for {target.name} needs {program}, which is not on the PATH. "
            f"On Debian or Ubuntu: apt-get install {packages}"
        )


def run_tool(
    command: Sequence[str], folder: Path, **variables: str
) -> subprocess.CompletedProcess[str]:
    progress.now(f"Running {Path(command[0]).name}")
    # Nothing here allocates, and leak detection fails under debuggers and in many containers.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0", "LC_ALL": "C", **variables}
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIME_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise Refusal(
            f"{Path(command[0]).name} did not finish in {_TIME_LIMIT_SECONDS // 60} minutes. "
            "Try fewer inputs, or --target host."
        ) from error


def run_compiler(
    target: Target, arguments: Sequence[str], folder: Path, is_cpp: bool = False
) -> str:
    toolchain = target.toolchain
    if toolchain.xtensa:
        result = _build_for_xtensa(toolchain, toolchain.xtensa, arguments, folder)
    else:
        program = (toolchain.cpp_compiler or "g++") if is_cpp else toolchain.compiler
        standard = "-std=c++14" if is_cpp else "-std=c99"
        result = run_tool([program, standard, *toolchain.flags, *arguments], folder)
    if result.returncode == 0:
        return result.stdout
    if target.emulator and "overflowed" in result.stderr:
        raise Refusal(
            f"The model does not fit the emulated {target.emulator.machine} board, which has "
            f"{target.emulator.code_size:,} bytes for code and {target.emulator.ram_size:,} of "
            "RAM. Check it with --target host."
        )
    raise Refusal(
        f"{result.args[0]} could not build the program:\n{head_of(result.stderr)}\n"
        f"Check the target's flags, and that these are installed: {toolchain.packages}."
    )


def _build_for_xtensa(
    toolchain: Toolchain, tools: XtensaTools, arguments: Sequence[str], folder: Path
) -> subprocess.CompletedProcess[str]:
    """Preprocesses, compiles one source or links objects, as a driver would with `arguments`."""
    if "-E" in arguments:
        return run_tool(xtensa.compiler_command(toolchain, arguments), folder)
    if "-c" not in arguments:
        return run_tool(xtensa.linker_command(tools.linker, arguments), folder)
    *others, _, made = ("-S" if own == "-c" else own for own in arguments)
    command = xtensa.compiler_command(toolchain, [*others, "-o", "-"])
    compiled = run_tool(command, folder)
    if compiled.returncode and xtensa.TABLE_CRASH in compiled.stderr:
        compiled = run_tool([*command, *xtensa.WITHOUT_COMBINER], folder)
    if compiled.returncode:
        return compiled
    (folder / f"{made}.s").write_text(xtensa.with_literals_apart(compiled.stdout), encoding="utf-8")
    return run_tool(xtensa.assembler_command(tools.assembler, f"{made}.s", made), folder)


def compile_object(
    target: Target, source: str, flags: Sequence[str], folder: Path, inputs: Collection[bytes]
) -> str:
    """Given every file that it reads as `inputs`, it is kept in the folder LITE2C_OBJECTS."""
    made, store = folder / f"{source}.o", os.environ.get("LITE2C_OBJECTS")
    key = hashlib.sha256(repr((target.toolchain, source, flags, *inputs)).encode()).hexdigest()
    kept = Path(store, f"{key}.o") if store and inputs else None
    if kept and kept.is_file():
        return str(kept.absolute())
    run_compiler(target, [*flags, "-c", source, "-o", f"{source}.o"], folder)
    if kept:
        # Another process may be reading it, or writing the same bytes.
        kept.parent.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(made, kept.with_suffix(f".{folder.name}"))).replace(kept)
    return f"{source}.o"


def emulator_command(emulator: Emulator, program: str, shift: int) -> list[str]:
    loader = ("-device", f"loader,file={program},cpu-num=0")
    return [
        emulator.program,
        *("-machine", emulator.machine),
        *emulator.options,
        *("-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"),
        *("-semihosting-config", "enable=on,target=native"),
        *("-icount", f"shift={shift},align=off,sleep=off"),
        *(loader if emulator.needs_loader else ("-kernel", program)),
    ]


def head_of(log: str) -> str:
    return "\n".join(f"    {line}" for line in log.strip().splitlines()[:_LOG_LINES])


def where_it_runs(target: Target) -> str:
    if target.emulator:
        return f"QEMU's emulated {target.emulator.machine} board"
    runner = target.toolchain.runner
    return f"this machine, under {runner[0]}" if runner else "this machine"


def suits_sanitizers(target: Target) -> bool:
    """They work neither under an emulator nor beside a vendor's simulator."""
    return not (target.emulator or target.toolchain.runner or target.toolchain.cpp_compiler)


def has_sanitizers(target: Target) -> bool:
    """Whether `verify` uses them. Some compilers lack their libraries, such as MinGW's GCC."""
    compiler = shutil.which(target.toolchain.compiler) if suits_sanitizers(target) else None
    return compiler is not None and _links_sanitizers(compiler, target.toolchain.flags)


@cache
def _links_sanitizers(compiler: str, flags: tuple[str, ...]) -> bool:
    with TemporaryDirectory(prefix="lite2c-") as folder:
        Path(folder, "empty.c").write_bytes(b"int main(void) { return 0; }\n")
        command = [str(Path(compiler).absolute()), *flags, *SANITIZERS, "empty.c", "-o", "empty"]
        return run_tool(command, Path(folder)).returncode == 0
