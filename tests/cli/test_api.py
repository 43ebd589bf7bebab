"""The Python API."""

import importlib
import json
from pathlib import Path

import pytest

import codegen
from codegen.driver.settings import DataKeywords, DataSettings, Keywords, Settings
from tests.support.builder import Layer, Tensor, model
from tests.support.commands import contents, lite2c
from tests.support.corpus import ROOT


def test_compile_gives_what_the_command_writes():
    compiled = codegen.compile(Path("net.tflite"), target="cortex-m4", ram=4096, package=["zephyr"])
    lite2c("compile net.tflite --target cortex-m4 --ram 4KiB --package zephyr -o out")
    assert compiled.files == contents("out")
    assert compiled.report == json.loads(compiled.files["net.json"])
    assert compiled.stale("out") == []


def test_load_run_and_verify():
    loaded = codegen.load("sub.tflite")
    assert [end["name"] for end in loaded.inputs] == ["a", "b"]
    assert loaded.run([5.0, 10.0, 15.0], [1, 2, 3])[0].tolist() == [[9, 18, 27]]
    assert codegen.verify("sub.tflite", [([1, 2, 3], [4, 5, 6])])["cases"] == ["case 1"]


def test_faults_are_refusals():
    with pytest.raises(codegen.UnsupportedModel) as caught:
        codegen.compile("grams.tflite", "out")
    assert caught.value.obstacles[0].cause == "SKIP_GRAM is not supported"
    with pytest.raises(codegen.Refusal, match="optimise: Extra inputs"):
        codegen.load("net.tflite", optimise="ram")
    with pytest.raises(codegen.Refusal, match="Input 1 is 2, and the input is 1x3"):
        codegen.load("sub.tflite").run([1, 2, 3], [1, 2])


def test_each_model_keeps_its_own_plug_ins():
    Path("zero.tflite").write_bytes(model(Layer("ZeroOut", [Tensor((3,))], Tensor((3,)))))
    first = codegen.load("zero.tflite", plugin=[ROOT / "examples/zero_out.py"])
    assert codegen.load("zero.tflite").inspect()["obstacles"]
    assert "zero.c" in first.compile().files


def test_the_keywords_are_the_settings():
    assert Keywords.__annotations__.keys() == Settings.model_fields.keys()
    assert DataKeywords.__annotations__.keys() == DataSettings.model_fields.keys()


def test_both_packages_have_the_same_names():
    for name in ("", ".plugin"):
        new, old = (importlib.import_module(package + name) for package in ("lite2c", "codegen"))
        assert all(getattr(new, each) is getattr(old, each) for each in old.__all__)
