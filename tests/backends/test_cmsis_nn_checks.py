"""The C refuses a build of CMSIS-NN that does not suit it. A stand-in plays the library."""

import subprocess
from pathlib import Path

import pytest

from codegen.harness.run.executors import run_model
from codegen.harness.verify.layers import verify
from codegen.harness.verify.stimuli import stimuli
from codegen.support.errors import Refusal
from tests.support import layers
from tests.support.builder import model
from tests.support.commands import shell
from tests.support.compiling import STRICT_FLAGS, built, faults
from tests.support.corpus import ROOT
from tests.support.layers import int8

STAND_IN = ROOT / "tests/support/cmsis_nn"
_LIBRARY = """
#include <stdio.h>
#include "arm_nnfunctions.h"
int32_t wanted_bytes = 1 << 20;
int rounds_once;
int layer(const cmsis_nn_context *context, ...) {
    return !printf("%d:", context ? context->size : 0);
}
"""
_MAIN = """
#include <stdlib.h>
#include "net.h"
int main(int count, char **arguments) {
    wanted_bytes = atoi(arguments[count - 2]);
    rounds_once = atoi(arguments[count - 1]);
    printf("%d", net_run());
}
"""
# Each layer, and the bytes that it offers the library.
_LAYERS = {
    "convolution": (layers.conv(int8(1, 4, 4, 3), 2), 128),
    "depthwise": (layers.depthwise(int8(1, 4, 4, 6)), 108),
    "dense": (layers.dense(int8(1, 8), 5, per_channel=False), 20),
    "per-channel dense": (layers.dense(int8(1, 8), 5), 20),
    "average": (layers.pool("AVERAGE_POOL_2D", int8(1, 4, 4, 3)), 12),
    "add": (layers.binary("ADD", int8(1, 4), int8(1, 4)), 0),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def build_errors(kind: str, *flags: str) -> str:
    for name, text in built(model(_LAYERS[kind][0]), kernels="cmsis-nn").sources.items():
        Path(name).write_text(text)
    Path("main.c").write_text(_LIBRARY + _MAIN)
    command = ["gcc", "-std=c99", *STRICT_FLAGS, f"-isystem{STAND_IN}", *flags, *Path().glob("*.c")]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize("kind", _LAYERS)
def test_a_layer_is_called_only_if_the_library_suits_it(kind: str) -> None:
    offered = _LAYERS[kind][1]
    assert build_errors(kind) == ""
    assert shell("./a.out", str(offered), "0") == f"{offered}:0"
    assert shell("./a.out", str(offered + 1), "0") == ("0:0" if kind == "add" else "-1")
    assert shell("./a.out", "0", "1") == (f"{offered}:0" if kind == "average" else "-1")


def test_an_old_library_or_another_rounding_stops_the_build() -> None:
    assert "needs_cmsis_nn_7_0_0" in build_errors("per-channel dense", "-DBEFORE_7")
    assert build_errors("dense", "-DBEFORE_7") == ""
    assert "default rounding" in build_errors("dense", "-DCMSIS_NN_USE_SINGLE_ROUNDING")


def test_run_and_verify_name_the_way_out() -> None:
    Path("library.c").write_text(_LIBRARY)
    library = {"vendor_includes": (STAND_IN,), "vendor_libraries": (Path("library.c"),)}
    compiled = built(model(_LAYERS["depthwise"][0]), kernels="cmsis-nn", **library)
    case = stimuli(compiled.graph)["noise"]
    assert "build it for host" in "".join(faults(verify(compiled, {"noise": case})))
    with pytest.raises(Refusal, match="build it for host"):
        run_model(compiled, [case])


@pytest.mark.parametrize(("kernel", "stride", "shape"), [(3, 1, (1, 6)), (5, 2, (6, 1))])
def test_a_row_with_a_stride_is_given_as_a_column(
    kernel: int, stride: int, shape: tuple[int, int]
) -> None:
    row = layers.conv(int8(1, 1, 6, 4), 2, (1, kernel), (1, stride))
    source = built(model(row), "cortex-m55", kernels="cmsis-nn").sources["net.c"]
    assert "in_dims = {{.n = 1, .h = {}, .w = {},".format(*shape) in source
