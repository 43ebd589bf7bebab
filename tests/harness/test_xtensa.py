"""The emulated Xtensa board: the instructions and the C library that it adds to QEMU."""

import math
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest

from codegen.harness.bench.measure import instructions
from codegen.harness.run.workspace import Workspace
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.opcodes import OPCODES
from codegen.target import load_target
from tests.support import layers
from tests.support.builder import Tensor, model
from tests.support.compiling import built, need_tools
from tests.support.corpus import xtensa_runner

pytestmark = pytest.mark.slow

_ENDS = """
#include "m.h"
static union {{ {type} values[{count}]; long long aligner; }} in __attribute__((aligned(16))), out;
{type} *m_input_0(void) {{ return in.values; }}
const {type} *m_output_0(void) {{ return out.values; }}
void m_reset(void) {{}}
"""
# Stores a checksum of a12, the vectors and what a store wrote. A trap ends its loop.
_CHECKSUM = (
    "mov a2, a5; movi a4, 64; loop a4, 1f; l32i a6, a2, 0; addi a2, a2, 4; addx8 a12, a12, a12; "
    "muluh a7, a6, a12; add a12, a12, a6; add a12, a12, a7; mulsh a8, a6, a12; "
    "1: xor a12, a12, a8; s32i a12, a3, 0; addi a3, a3, 4"
)


def run_as_model(folder, body, values):
    """Runs C that defines `m_run` in place of a model's, from the array `in` to the array `out`."""
    need_tools("esp32")
    is_float = values.dtype == np.float32
    tensor = Tensor((1, values.size)) if is_float else layers.int8(1, values.size)
    layer = layers.Layer("RELU", [tensor], layers.like(tensor))
    space = Workspace(built(model(layer), "esp32", name="m"), folder, False)
    ends = _ENDS.format(type="float" if is_float else "int8_t", count=values.size)
    (folder / "model/m.c").write_text(ends + body)
    (folder / "model/m_weights.c").write_text("typedef int none;\n")
    return space.execute(space.link_plain(), [[values.reshape(1, -1)]])


def counted(record):
    emulator = load_target("esp32").emulator
    return instructions(emulator, record.measured.ticks, 0)


def run_outside(folder, values, expected):
    """The count of the independent interpreter, which must give the same bytes."""
    values.tofile(folder / "values")
    expected.tofile(folder / "expected")
    # It then links our memcpy, and not its own.
    library = files("codegen.targets") / "boards/xtensa/libc/string.c"
    (folder / "model/string.c").write_bytes(library.read_bytes())
    command = [sys.executable, xtensa_runner(), "model", "values", "expected"]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert printed.stdout.split()[1:] == ["exact"], printed
    return int(printed.stdout.split()[0])


def encoded(mnemonic, *operands):
    return f".byte {', '.join(map(str, OPCODES[mnemonic].encoded(operands)))}"


def random_instruction(mnemonic, rng):
    """It reads a4, which is a number or points into the data, and may write a12."""

    def operand(field):
        if field.bank == "q":
            return Register("q", next(vectors))
        if field.bank == "a":
            return Register("a", 12 if mnemonic in ("rur.accx_0", "ee.movi.32.a") else 4)
        if "srcmb" in mnemonic:
            return 0
        most = 1 << len(field.bits)
        return field.unit * int(rng.integers(-4, 4) if field.is_signed else rng.integers(most))

    vectors = iter(rng.permutation(8).tolist())
    is_number = any(word in mnemonic for word in ("srcmb", "sar_byte", "movi.32.q"))
    first = f"movi a4, {rng.integers(16)}" if is_number else f"addi a4, a2, {rng.integers(64)}"
    if "vldbc.16" in mnemonic:
        first = f"addi a4, a2, {2 * rng.integers(32)}"
    return [first, encoded(mnemonic, *map(operand, OPCODES[mnemonic].fields))]


def test_the_instructions_that_qemu_lacks_agree_with_the_outside_interpreter(tmp_path):
    rng = np.random.default_rng(0)
    vector = [name for name in OPCODES if name.startswith(("ee.", "rur.", "wur."))]
    pointer, vectors = Register("a", 2), [Register("q", number) for number in range(8)]
    # The first result of MULSH lies beyond the window.
    lines = ["mulsh a12, a2, a2", "movi a12, 0", "mov a5, a2"]
    for mnemonic in rng.permutation(vector * 3).tolist():
        lines += ["mov a2, a5", *(encoded("ee.vld.128.ip", own, pointer, 16) for own in vectors)]
        lines += random_instruction(mnemonic, rng)
        lines += [encoded("ee.vst.128.ip", own, pointer, 16) for own in vectors]
        lines += ["sub a4, a4, a5", "add a12, a12, a4"] * mnemonic.endswith(".ip")
        lines += _CHECKSUM.split("; ")
    text = "".join(f'"{line}\\n"\n' for line in ["entry a1, 32", *lines, "retw"])
    body = f"""
#pragma clang diagnostic ignored "-Woverlength-strings"
void play(int8_t *data, int8_t *sums);
__asm__(".text\\n.balign 4\\nplay:\\n" {text});
int m_run(void) {{ play(in.values, out.values); return 0; }}
"""
    values = rng.integers(-128, 128, 1024).astype(np.int8)
    [record] = run_as_model(tmp_path, body, values).completed()
    assert len(set(record.outputs[0].view(np.int32).ravel())) > len(vector)
    # Over 10,000 of them trapped. The two harnesses differ only in how they read the counter.
    assert abs(counted(record) - run_outside(tmp_path, values, record.outputs[0])) < 8


def test_an_instruction_that_no_core_has_is_a_fault(tmp_path):
    body = 'int m_run(void) { __asm__ volatile(".byte 0, 0, 0"); return 0; }'
    assert "fault" in run_as_model(tmp_path, body, np.zeros(16, np.int8)).crash


def test_the_c_library_is_accurate(tmp_path):
    rng = np.random.default_rng(0)
    special = [
        0,
        -0.0,
        1,
        -1,
        0.5,
        -0.5,
        2.5,
        2,
        3,
        -3,
        88,
        -100,
        1e-40,
        3e38,
        np.inf,
        -np.inf,
        np.nan,
    ]
    noise = rng.normal(0, 2, 60), rng.normal(0, 1, 51) * 10.0 ** rng.integers(-12, 18, 51)
    x = np.concatenate([special, *noise]).astype(np.float32)
    x = np.concatenate([x, np.repeat(x[: len(special)], len(special))])
    y = np.concatenate([rng.permutation(x[:128]), np.tile(x[: len(special)], len(special))])
    with np.errstate(all="ignore"):
        a, b = x.astype(float), y.astype(float)
        n, d = (np.where(abs(v) < 1e18, v, 0).astype(np.int64) for v in (a, b))
        whole = "(int64_t)({0} < 1e18f && {0} > -1e18f ? {0} : 0)"
        expected = {
            **{f"{f}f(x)": getattr(np, f)(a) for f in ("ceil", "floor", "rint", "sqrt", "tanh")},
            **{f"{f}f(x)": getattr(np, f)(a) for f in ("exp", "expm1", "log", "sin", "cos")},
            "roundf(x)": np.copysign(np.floor(abs(a) + 0.5), a),
            "atanf(x)": np.arctan(a),
            "erfcf(x)": np.vectorize(math.erfc)(a),
            "powf(x, y)": a**b,
            "fmodf(x, y)": np.fmod(a, b),
            "x / y": a / b,
            f"{whole.format('x')} / ({whole.format('y')} | 1)": (n - np.fmod(n, d | 1)) // (d | 1),
            f"{whole.format('x')} % ({whole.format('y')} | 1)": np.fmod(n, d | 1),
        }
        wanted = np.array([own.astype(np.float32) for own in expected.values()])
    stores = "".join(
        f"out.values[{k * len(x)} + i] = (float)({c});\n" for k, c in enumerate(expected)
    )
    body = f"""#include <math.h>
int m_run(void)
{{
    for (int i = 0; i < {len(x)}; i++) {{
        const float x = in.values[i], y = in.values[{len(x)} + i];
        {stores}
    }}
    return 0;
}}
"""
    values = np.resize(np.concatenate([x, y]), wanted.size)
    [record] = run_as_model(tmp_path, body, values).completed()
    found = record.outputs[0].reshape(wanted.shape)
    for call, ours, theirs in zip(expected, found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=3e-7, atol=3e-45, err_msg=call)
