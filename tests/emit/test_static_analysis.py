"""cppcheck finds nothing in the generated C, and its MISRA add-on only what the manual lists."""

import re
import subprocess
from functools import partial

import pytest

from codegen.target.options import Arena, Stream, Weights
from tests.backends.test_firmware_flags import network
from tests.emit.test_sources import write
from tests.support import layers, stateful
from tests.support.builder import Layer, Tensor, model
from tests.support.compiling import built, need
from tests.support.corpus import ROOT
from tests.support.streaming import listener

pytestmark = pytest.mark.slow

# What GCC defines for each core, of the macros that the C tests.
# cppcheck overlooks the operands of all inline assembly unless `__extension__` is defined away.
GCC = ("__GNUC__=12", "__ELF__", "__extension__=")
THUMB_2 = (*GCC, "__thumb2__", "__ARM_FEATURE_DSP", "__ARM_FEATURE_UNALIGNED", "__ARM_FP=4")
MACROS = {
    "cortex-m4": THUMB_2,
    "cortex-m7": THUMB_2,
    "cortex-m33": THUMB_2,
    "cortex-m55": (*THUMB_2, "__ARM_FEATURE_MVE=3"),
    "arc-emsdp": (*GCC, "KRNL_DW_C_DIM_HWC"),
}


def shapes():
    return (ROOT / "examples/shapes.tflite").read_bytes()


def small_cnn():
    return model(*layers.small_cnn())


def fallible():
    """Layers that return a status."""
    values, indices = Tensor((4, 3), "int32"), Tensor((2,), "int32")
    picked = Layer("GATHER", [values, indices], Tensor((2, 3), "int32"), {"axis": 0})
    return model(
        picked,
        Layer("FLOOR_DIV", [picked.output, Tensor((2, 3), "int32")], Tensor((2, 3), "int32")),
    )


def delayed():
    """As a stream, it has rings, gathered rows and a running total."""
    padded = layers.conv(layers.int8(1, 260, 1, 16), 16, (3, 1))
    dilated = layers.conv(padded.output, 16, (2, 1), dilation=(200, 1), padding="VALID")
    return model(padded, dilated, layers.mean(dilated.output, [1, 2]))


CASES = {
    **{f"shapes on {t}": (shapes, t, {}) for t in ("host", "cortex-m4", "cortex-m55", "arc-emsdp")},
    **{f"varied on {t}": (network, t, {}) for t in ("cortex-m0plus", "cortex-m7", "cortex-m55")},
    "small banks": (small_cnn, "arc-vpx", {"memory": {"vccm": "2KiB"}}),
    "by rows": (small_cnn, "cortex-m33", {"input_rows": True, "arena": Arena.CALLER}),
    "updates": (listener, "rv32imc", {"arena": Arena.INSTANCE, "weights": Weights.SEPARATE}),
    "a loop": (partial(stateful.loop, None), "host", {}),
    "a stream": (delayed, "host", {"stream": Stream(2)}),
    "statuses": (fallible, "host", {}),
}


def listed_rules():
    section = (ROOT / "docs/firmware.md").read_text().partition("## Static analysis")[2]
    cells = re.findall(r"^\| ([\d., ]+) \|", section.partition("\n## ")[0], re.MULTILINE)
    return {f"misra-c2012-{rule}" for cell in cells for rule in cell.split(", ")}


@pytest.mark.parametrize("case", CASES)
def test_cppcheck_finds_only_the_listed_deviations(case, tmp_path):
    need("cppcheck")
    content, target, options = CASES[case]
    write(tmp_path, built(content(), target, **options))
    command = [
        *("cppcheck", "--quiet", "--std=c99", "--platform=unix32", "--addon=misra"),
        "--enable=warning,style,performance,portability",
        "--template={id} {file}:{line} {code}",
        *(f"-D{macro}" for macro in MACROS.get(target, GCC)),
        *("net.c", "net_weights.c"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    findings = re.findall(r"^(\S+) (\S+:\d+ .*)", done.stderr, re.MULTILINE)
    # An add-on that cannot start says so on the standard output, and finds nothing.
    assert done.stdout == ""
    listed = listed_rules()
    assert any(kind in listed for kind, _ in findings)
    assert {kind: detail for kind, detail in findings if kind not in listed} == {}
