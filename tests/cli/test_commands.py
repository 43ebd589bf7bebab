import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from codegen.emit import functions
from tests.support import layers
from tests.support.builder import Layer, Subgraph, Tensor, model
from tests.support.commands import contents, lite2c, report
from tests.support.compiling import need_tools
from tests.support.corpus import ROOT


def test_compile_needs_no_compiler_and_writes_the_contract(monkeypatch):
    monkeypatch.setenv("PATH", "")
    printed = lite2c("compile net.tflite --name kws --target cortex-m4 -o out/deep").stdout
    files = contents("out/deep")
    assert sorted(files) == ["kws.c", "kws.h", "kws.json", "kws_private.h", "kws_weights.c"]
    stored = json.loads(files["kws.json"])
    assert (stored["format"], stored["macs"]) == (1, 21_720)
    assert stored["outputs"] == [
        {"name": "", "dtype": "int8", "shape": [1, 5], "scale": 1 / 256, "zero_point": -128}
    ]
    assert [(s["ops"], s["backend"]) for s in stored["steps"][-2:]] == [
        (["FULLY_CONNECTED"], "arm_dsp"),
        (["SOFTMAX"], "portable"),
    ]
    assert f"{stored['memory']['ram']:,} bytes" in printed
    assert "21,720" in printed


def test_check_writes_nothing_and_finds_stale_files():
    assert len(report("compile net.tflite -o out --check", 1)["stale"]) == 5
    assert not Path("out").exists()
    lite2c("compile net.tflite -o out")
    lite2c("compile net.tflite -o out --check")
    Path("out/net.h").write_text("edited")
    assert "net.h" in lite2c("compile net.tflite -o out --check", 1).stdout
    assert report("compile net.tflite -o out")["written"] == ["net.h"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("grams.tflite --name net", "SKIP_GRAM is not supported"),
        ("missing.tflite", "missing.tflite: No such file"),
        ("out/net.h", "not a .tflite model"),
        ("net.tflite --target z80", "no built-in target"),
        ("net.tflite --kernels arm_dsp", "cannot run arm_dsp"),
        ("net.tflite --name 9lives", "cannot prefix C symbols"),
        ("net.tflite --memory ram=100", "Give it more with --memory ram="),
        ("net.tflite --ram 100", "Use --ram "),
        ("net.tflite --ram lots", "--ram 'lots' is not a size"),
        ("net.tflite --signature train", "no signature 'train'"),
        ("net.tflite --input-shape 1x2", "lacks a name or a value"),
        ("net.tflite --input-shape a=1xb", "not a name and a shape"),
        ("net.tflite --input-shape x=1x2", "the model's inputs are input_0"),
        ("net.tflite --input-shape input_0=2x12x10x3", "allows only 1x12x10x3"),
        ("net.tflite --plugin out/net.h", "could not be loaded"),
        ("net.tflite --memory 100", "lacks a name or a value"),
    ],
)
def test_a_refusal_has_status_2_and_leaves_the_folder(arguments, message):
    lite2c("compile net.tflite -o out")
    before = contents("out")
    assert message in lite2c(f"compile {arguments} -o out", 2).stderr
    assert message in report(f"compile {arguments} -o out", 2)["error"]
    assert contents("out") == before


@pytest.mark.parametrize(
    ("stem", "name"), [("my-model.v2", "my_model_v2"), ("3d", "model_3d"), ("math", "model_math")]
)
def test_the_default_name_is_a_c_identifier(stem, name):
    Path("sub.tflite").rename(f"{stem}.tflite")
    assert report(f"compile {stem}.tflite -o out")["name"] == name


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_same_bytes_under_any_hash_seed_and_folder(target):
    for seed in ("1", "2"):
        Path(seed).mkdir()
        source = Path("net.tflite").resolve() if seed == "1" else "../net.tflite"
        command = [sys.executable, "-m", "codegen", "compile", source, "--target", target]
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([*command, "-o", f"out{seed}"], cwd=seed, env=environment, check=True)
    assert contents("1/out1") == contents("2/out2")


def test_verify_passes_and_says_where_it_ran():
    printed = lite2c("verify net.tflite").stdout
    assert "PASS" in printed
    assert "this machine, under address and undefined-behaviour sanitizers" in printed


def test_verify_fails_with_status_1_and_names_the_layer(monkeypatch):
    def broken(code):
        return reindented(code.replace("value > best", "value < best"))

    reindented = functions.reindented
    monkeypatch.setattr(functions, "reindented", broken)
    assert "first wrong layer is layer 5 (max_pool)" in lite2c("verify net.tflite", 1).stdout


def test_a_missing_tool_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install gcc-arm-none-eabi" in lite2c("verify net.tflite --target cortex-m4", 2).stderr


def test_bench():
    assert "has no emulator" in lite2c("bench net.tflite --target arc-emsdp", 2).stderr
    need_tools("cortex-m4")
    tuned, plain = (
        report(f"bench net.tflite --target cortex-m4 {more}")
        for more in ("", "--kernels portable --optimize flash")
    )
    assert tuned["macs"] < tuned["instructions"] < plain["instructions"] / 2
    assert "QEMU" in lite2c("bench net.tflite --target cortex-m4").stdout


def test_inspect():
    printed = lite2c("inspect net.tflite --target cortex-m4").stdout
    assert all(text in printed for text in ("arm_dsp depthwise_s8_planes", "(view)", "stem_out"))
    assert "= MAX_POOL_2D(" in lite2c("inspect net.tflite --ir").stdout
    assert "SKIP_GRAM is not supported" in lite2c("inspect grams.tflite").stdout
    assert report("inspect grams.tflite")["layers"][0]["fate"] == "unsupported"


def test_inspect_shows_what_ram_costs_and_where_the_peak_is():
    found = report("inspect net.tflite --optimize FLASH")
    assert found["peak_layers"] == ["mix"]
    least = found["trade_offs"][0]["ram_bytes"]
    assert report("compile net.tflite --optimize ram -o out")["memory"] == {"ram": least}
    assert report("verify net.tflite --ram 1.25KiB")["ok"]
    printed = lite2c("inspect net.tflite").stdout
    assert all(text in printed for text in ("estimated cycles", "this plan", "The peak is"))


def test_arc_commands_show_banks_and_say_what_ran():
    arc = "net.tflite --target arc-emsdp --kernels mli --memory X=300 --memory y=64 --memory z=0"
    printed = lite2c(f"inspect {arc}").stdout
    assert all(text in printed for text in ("in=x*", "bytes moved", "would do"))
    assert "not the library itself" in lite2c(f"verify {arc}").stdout
    assert "is not a file" in lite2c(f"verify {arc} --vendor-lib none.a", 2).stderr


def test_targets_and_ops():
    assert {"host", "cortex-m4"} <= {target["name"] for target in report("targets")["targets"]}
    assert "mps2-an386" in lite2c("targets").stdout
    assert "complex64" in next(op for op in report("ops")["ops"] if op["name"] == "MUL")["types"]
    assert "DEPTHWISE_CONV_2D" in lite2c("ops").stdout


def test_a_target_file_can_name_the_arenas_section():
    need_tools("cortex-m4")
    Path("board.toml").write_text('extends = "cortex-m4"\n[memories.ram]\nsection = ".ccmram"')
    lite2c("compile net.tflite --target board.toml -o out")
    assert 'section(".ccmram")' in Path("out/net_private.h").read_text()
    assert report("verify net.tflite --target board.toml")["ok"]


def test_signatures_and_open_dimensions():
    source = Tensor((1, 1, 3), name="audio", open_shape=(-1, -1, 3))
    other = Subgraph([Layer("NEG", [source], Tensor((1, 1, 3)))], signature="negate")
    Path("two.tflite").write_bytes(model(layers.softmax(Tensor((4,))), others=[other]))
    assert report("inspect two.tflite")["outputs"][0]["shape"] == [4]
    found = report("inspect two.tflite --signature negate --input-shape audio=1X16x3")
    assert (found["steps"][0]["ops"], found["outputs"][0]["shape"]) == (["NEG"], [1, 16, 3])


def test_a_plug_in_adds_an_operator():
    Path("zero.tflite").write_bytes(model(Layer("ZeroOut", [Tensor((3,))], Tensor((3,)))))
    Path("zero_out.py").write_bytes((ROOT / "examples" / "zero_out.py").read_bytes())
    np.save("in.npy", [4.0, 5.0, 6.0])
    assert "--plugin" in lite2c("verify zero.tflite", 2).stderr
    assert report("run zero.tflite in.npy --plugin zero_out.py")["outputs"][0]["values"] == [
        4,
        0,
        0,
    ]
    assert Path("zero_out.py").read_text() in (ROOT / "docs" / "plugins.md").read_text()


def test_a_plug_in_keeps_state_and_replaces_a_kernel():
    Path("mine.py").write_text(_RUNNING_SUM)
    total = Layer("RunningSum", [Tensor((1,))], Tensor((1,)), {"start": 10.0})
    Path("sum.tflite").write_bytes(model(total, Layer("NEG", [total.output], Tensor((1,)))))
    np.save("one.npy", [1.0])
    found = report("run sum.tflite one.npy one.npy --plugin mine.py -o both.npz")
    assert (found["earlier_runs"][0][0]["values"], found["outputs"][0]["values"]) == ([-11], [-12])
    assert np.load("both.npz")["output_0"].tolist() == [[-11], [-12]]
    assert {
        layer["backend"] for layer in report("verify sum.tflite --plugin mine.py")["layers"]
    } == {"plugin"}


_RUNNING_SUM = """
import numpy as np
from codegen.plugin import *

class RunningSum(Stateful):
    signatures = alike(1, "float32")

    def output_shape(self, op):
        return (1,)

    def initial_state(self, op):
        return {"total": np.float32([op.options["start"]])}

    def step(self, op, inputs, state):
        state["total"] += inputs[0]
        return state["total"]

def kernel(kind, body):
    def lower(op):
        return whole_lowering(op, TemplateText(body), {"in": op.input(0)}, {})
    return Kernel(kind.lower(), (kind,), ("float32",), lower)

OPERATORS = {"RunningSum": RunningSum()}
KERNELS = [kernel("RunningSum", "*out = *total += *in;"), kernel("NEG", "*out = 0.0f - *in;")]
"""
