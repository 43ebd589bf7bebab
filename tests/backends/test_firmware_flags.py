"""The C under the compilers and flags that firmware builds have, on the emulated cores."""

import re
import shlex
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from codegen.harness.run.executors import run_model
from codegen.ops.interpreter import Interpreter
from codegen.support.errors import Refusal
from codegen.target.options import Goal
from tests.support import layers
from tests.support.builder import Layer, Tensor, model
from tests.support.catalogue import retyped
from tests.support.compiling import assert_same, built, need, need_tools
from tests.support.guards import telling_cases
from tests.support.layers import int8
from tests.support.recurrent import lstm

ALIGNED = "-mno-unaligned-access"
# A section's SHF_ALLOC, SHF_EXECINSTR and SHF_ARM_PURECODE.
PURE_CODE = 0x20000006
INSTRUMENTED = "-fstack-protector-all -finstrument-functions --coverage"
FLAGS = (
    *("-O0", "-Og", "-Os", "-O3", "-O2 -flto", "-Ofast -funsigned-char -fno-short-enums"),
    *(f"-O2 {flag}" for flag in INSTRUMENTED.split()),
    "-O2 -fno-omit-frame-pointer",
    f"-O0 {INSTRUMENTED}",
)


def network():
    """Reaches every function in assembly, at odd addresses, and has float layers."""
    a, b = int8(2, 19, zero_point=-8), int8(19, 3, zero_point=7)
    wide = layers.conv(int8(1, 9, 5, 3), 17, seed=2)
    return model(
        *layers.small_cnn(),
        wide,
        # Its assembly is longer than the strings that C99 promises.
        layers.depthwise(wide.output, kernel=(7, 5)),
        layers.dense(int8(2, 23), 7),
        layers.mean(int8(1, 3, 3, 9), [1, 2]),
        layers.pad(int8(1, 3, 5, 3), [(0, 0), (1, 0), (1, 2), (0, 0)]),
        layers.concatenate([int8(3, 21), int8(3, 10)], 1),
        layers.transpose(int8(2, 3, 19), (1, 0, 2)),
        retyped(layers.dense(int8(1, 21), 3), "int16"),
        Layer("BATCH_MATMUL", [a, b], int8(2, 3, scale=2.0), {"adj_y": False}),
        Layer("TANH", [int8(20)], int8(20, scale=2**-7)),
        layers.dense(Tensor((1, 5)), 3),
        retyped(layers.conv(int8(1, 3, 3, 3), 5, activation="RELU6"), "float32"),
        retyped(layers.depthwise(int8(1, 3, 4, 5), activation="RELU"), "float32"),
        layers.pool("MAX_POOL_2D", Tensor((1, 2, 2, 5))),
        layers.binary("SUB", Tensor((2, 5)), Tensor((2, 1)), "RELU"),
        lstm("int8", 0),
        lstm("float32", 0),
    )


@cache
def compiled_for(target, **options):
    return built(network(), target, **options)


def clang_flags(compiler, flags):
    """Debian's clang has no C library for these cores, so it borrows GCC's."""

    def asked(*arguments):
        command = [compiler, *flags, *arguments]
        return subprocess.run(
            command, input="#include <string.h>", text=True, capture_output=True, check=True
        )

    header = next(w for w in asked("-M", "-xc", "-").stdout.split() if w.endswith("/string.h"))
    words = shlex.split(asked("-###", "none.o").stderr)
    folders = [word for word in words if word.startswith("-L")]
    triple = "riscv32 -mno-relax" if "riscv" in compiler else "arm-none-eabi -fshort-enums"
    return (
        *f"--target={triple} -fuse-ld=lld -nostdlib -lc -lgcc -Qunused-arguments".split(),
        *(f"-isystem{Path(header).parent}", *folders),
        *(flag for flag in flags if not flag.startswith("--specs")),
    )


def assert_right(target, compiler, flags, **options):
    need_tools(target)
    compiled = compiled_for(target, **options)
    toolchain = compiled.options.target.toolchain
    # GCC picks its libraries by the first of two such flags.
    changed = {flag.split("=")[0]: flag for flag in flags if flag.startswith(("-mfloat", "-mcpu"))}
    own = [changed.get(flag.split("=")[0], flag) for flag in toolchain.flags]
    if compiler == "clang":
        need("clang", "ld.lld")
        own = clang_flags(toolchain.compiler, own)
    changes = {"flags": (*own, *flags), **({"compiler": "clang"} if compiler == "clang" else {})}
    board = compiled.options.target.model_copy(
        update={"toolchain": toolchain.model_copy(update=changes)}
    )
    analysis = replace(compiled.analysis, options=replace(compiled.options, target=board))
    cases, graph = list(telling_cases(compiled.graph).values()), analysis.source
    runs = run_model(replace(compiled, analysis=analysis), cases)
    interpreter = Interpreter(graph)
    for case, outputs in zip(cases, runs, strict=True):
        expected = interpreter.run(case)
        for actual, tensor in zip(outputs, graph.outputs, strict=True):
            assert_same(actual, expected[tensor.id])


def matrix():
    for target in ("cortex-m4", "cortex-m55"):
        yield from ((target, flags) for flags in FLAGS)
        yield target, "-O2 -mfloat-abi=softfp"
        # Before version 19, clang avoids unaligned accesses unless it is given this.
        yield target, "-O2 -munaligned-access"
    yield "cortex-m4", "-O2 -mfloat-abi=soft"
    for target in ("cortex-m0plus", "rv32imc", "cortex-m7", "cortex-m33"):
        yield from ((target, flags) for flags in ("-Og", "-Os", "-O3 -flto", FLAGS[-1]))


_QUICK = {("cortex-m4", FLAGS[-1], "gcc"), ("cortex-m55", "-O2 -flto", "clang")}


@pytest.mark.parametrize(
    ("target", "flags", "compiler"),
    [
        pytest.param(*row, compiler, marks=[pytest.mark.slow] * ((*row, compiler) not in _QUICK))
        for row in matrix()
        for compiler in ("gcc", "clang")
    ],
)
def test_outputs_are_the_references(target, flags, compiler):
    assert_right(target, compiler, flags.split())


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("target", "level", "options"),
    [
        ("cortex-m4", "-O2", {"kernels": "portable"}),
        ("cortex-m4", "-Os", {}),
        *(
            pytest.param(*row, marks=pytest.mark.slow)
            for row in (
                ("cortex-m4", "-O0", {"kernels": "portable"}),
                ("cortex-m4", "-Os", {"kernels": "portable", "goal": Goal.FLASH}),
                ("cortex-m7", "-O3", {"kernels": "portable", "goal": Goal.RAM}),
                ("cortex-m55", "-O2", {}),
                ("cortex-m33", "-O0", {"goal": Goal.RAM}),
            )
        ),
    ],
)
def test_with_unaligned_accesses_trapped(target, level, options, compiler):
    assert_right(target, compiler, [level, ALIGNED], **options)


def with_core(target, key, folder):
    """The path of a target file that sets one key of `[core]`."""
    path = folder / "board.toml"
    path.write_text(f'extends = "{target}"\n[core]\n{key} = true\n')
    return str(path)


def object_of(compiled, compiler, flags, folder):
    toolchain = compiled.options.target.toolchain
    need(toolchain.compiler, compiler.replace("gcc", toolchain.compiler))
    for name, text in compiled.sources.items():
        (folder / name).write_text(text)
    command = [toolchain.compiler, *toolchain.flags]
    if compiler == "clang":
        command = ["clang", *clang_flags(toolchain.compiler, toolchain.flags)]
    subprocess.run([*command, *flags, "-c", "net.c"], cwd=folder, check=True)
    return folder / "net.o"


def assert_keeps_off_r9(path):
    listed = subprocess.check_output(["arm-none-eabi-objdump", "-d", "-Mreg-names-std", path])
    routines = re.findall(r"<net_asm_\w+>:\n(?:.+\n)+", listed.decode())
    assert routines
    assert not re.findall(r".*\br9\b.*", "".join(routines))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "compiler"),
    [("cortex-m4", "gcc"), ("cortex-m4", "clang"), ("cortex-m7", "gcc"), ("cortex-m55", "gcc")],
)
def test_a_target_that_reserves_r9_is_obeyed(target, compiler, tmp_path):
    board, flags = with_core(target, "reserves_r9", tmp_path), ["-O0", "-ffixed-r9"]
    assert_right(board, compiler, flags)
    assert_keeps_off_r9(object_of(compiled_for(board), compiler, flags, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(
    ("compiler", "flags"), [("gcc", "-fpic -msingle-pic-base"), ("clang", "-frwpi")]
)
def test_flags_that_show_that_r9_is_reserved_need_no_key(target, compiler, flags, tmp_path):
    assert_keeps_off_r9(object_of(compiled_for(target), compiler, flags.split(), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_execute_only_code_is_marked_so(target, compiler, tmp_path):
    board = with_core(target, "execute_only", tmp_path)
    with object_of(compiled_for(board), compiler, ["-mpure-code"], tmp_path).open("rb") as file:
        sections = [own for own in ELFFile(file).iter_sections() if "_asm_" in own.name]
    assert {own["sh_flags"] for own in sections} == {PURE_CODE}
    assert_right(board, compiler, ["-mpure-code"])


@pytest.mark.parametrize(
    ("target", "flag", "advice"),
    [
        ("cortex-m4", "-mcpu=cortex-m3 -mfloat-abi=soft", "check -mcpu"),
        ("cortex-m55", "-mfloat-abi=soft", "-mfloat-abi is not soft"),
    ],
)
def test_c_that_cannot_obey_says_so(target, flag, advice):
    with pytest.raises(Refusal, match=f"#error.*{advice}"):
        assert_right(target, "gcc", flag.split())


def test_the_board_traps_unaligned_accesses():
    """Or the tests above would prove nothing."""
    need_tools("cortex-m4")
    compiled = built(network(), "cortex-m4", flags=[ALIGNED])
    careless = f"#define __ARM_FEATURE_UNALIGNED 1\n{compiled.sources['net.c']}"
    compiled = replace(compiled, sources={**compiled.sources, "net.c": careless})
    with pytest.raises(Refusal, match="fault exception"):
        run_model(compiled, [telling_cases(compiled.graph)["noise"]])
