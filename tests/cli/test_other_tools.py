"""`quantize` and `verify --against`, which call other people's libraries."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen.external.quantisers import FOR_TFLITE
from codegen.external.runtimes import RUNTIMES
from codegen.harness.verify import against
from tests.support import layers, stateful
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.commands import lite2c, report
from tests.support.oracles import need_library


@pytest.fixture(autouse=True)
def float_model(models):
    """One large weight, on an input that is always 0, costs `lossy` its precision."""
    stem = layers.conv(Tensor((1, 4, 4, 2)), 4, activation="RELU", name="stem")
    stem.inputs[2].data[0] = -100
    flat = layers.reshape(stem.output, 1, 64)
    lossy = layers.dense(flat.output, 8, name="lossy")
    lossy.inputs[1].data[:, 0] = 8
    head = layers.dense(lossy.output, 5, seed=1, name="head")
    Path("float.tflite").write_bytes(model(stem, flat, lossy, head))
    np.savez("data.npz", x=np.random.default_rng(0).normal(size=(20, 4, 4, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_quantize_a_tflite_file(activations):
    need_library(FOR_TFLITE)
    options = f"--activations {activations} --max-error 50%"
    found = report(f"quantize float.tflite data.npz -o new/q.tflite {options}")
    assert found["layers"][0]["name"] == "dense_lossy"
    assert found["inputs"][0]["dtype"] == activations and not found["float_layers"]
    scores = codegen.evaluate("new/q.tflite", "data.npz", baseline="float.tflite")
    measured = scores["baseline"]["differences"][0]["relative"]
    assert measured < 0.2 and measured == pytest.approx(found["layers"][0]["effect"], rel=0.4)


@pytest.mark.slow
def test_indices_given_as_floats_are_not_rounded():
    need_library(FOR_TFLITE)
    cast = Layer("CAST", [Tensor((1, 1))], Tensor((1, 1), "int32"))
    table = constant(np.arange(1000).reshape(-1, 1) % 2, np.float32)
    rows = Layer("GATHER", [table, cast.output], Tensor((1, 1, 1)))
    Path("words.tflite").write_bytes(model(cast, rows, layers.dense(rows.output, 2)))
    words = {"x": [0.0, 1, 2, 501, 502, 999]}
    codegen.quantize("words.tflite", words, "q.tflite")
    scores = codegen.evaluate("q.tflite", words, baseline="words.tflite")
    assert scores["baseline"]["differences"][0]["relative"] < 0.02


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("float.tflite data.npz -o q.onnx", "End q.onnx in .tflite"),
        ("float.tflite data.npz -o ./float.tflite", "would be lost"),
        ("net.tflite data.npz -o q.tflite", "quantised already"),
        ("grams.tflite data.npz -o q.tflite", "SKIP_GRAM is not supported"),
        ("float.tflite nan.npy -o q.tflite", "Sample 0 of x in nan.npy holds NaN"),
    ],
)
def test_what_quantize_refuses(arguments, message):
    need_library(FOR_TFLITE)
    np.save("nan.npy", np.full((1, 4, 4, 2), np.nan))
    assert message in lite2c(f"quantize {arguments}", 2).stderr
    assert not list(Path().glob("q.*"))


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    for module in ("ai_edge_quantizer", "tflite_micro"):
        monkeypatch.setitem(sys.modules, module, None)
    refusal = lite2c("quantize float.tflite data.npz -o q.tflite", 2).stderr
    assert "pip install 'lite2c[quantize-tflite]'" in refusal
    assert "'lite2c[tflm]'" in lite2c("verify net.tflite --against tflm", 2).stderr
    assert "Use tflm or litert" in lite2c("verify net.tflite --against onnxruntime", 2).stderr


@pytest.mark.slow
def test_a_library_that_aborts_is_a_refusal():
    with pytest.raises(codegen.Refusal, match=r"LiteRT failed on this model:\n.*\nTry this"):
        RUNTIMES["litert"].call("Try this.", os._exit, 3)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["tflm", "litert"])
def test_verify_against_a_runtime(runtime):
    need_library(RUNTIMES[runtime])
    Path("delay.tflite").write_bytes(stateful.delay_line())
    found = report(f"verify delay.tflite --against {runtime} --rounding {runtime}")["against"]
    assert found == {"runtime": runtime, "ok": True, "exact": True, "largest_difference": 0}


def test_one_step_from_the_runtime_fails_where_the_bits_are_promised(monkeypatch):
    need_library(RUNTIMES["tflm"])
    monkeypatch.setattr(against, "_run", lambda *_: [[np.array([[9, 18, 28]], np.int8)]])
    found = codegen.verify("sub.tflite", [([10, 20, 30], [1, 2, 3])], against="tflm")
    assert not found["ok"] and found["against"]["largest_difference"] == 1
    assert "differs from TFLite Micro: at [0, 2] the C has 27, not 28" in found["faults"][0]
