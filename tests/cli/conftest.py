from pathlib import Path

import pytest

from tests.support import layers
from tests.support.builder import Layer, Tensor, model


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.tflite").write_bytes(model(*layers.small_cnn()))
    Path("grams.tflite").write_bytes(model(Layer("SKIP_GRAM", [Tensor((4,))], Tensor((4,)))))
    a, b = (layers.int8(1, 3, scale=0.5, name=name) for name in "ab")
    Path("sub.tflite").write_bytes(model(layers.binary("SUB", a, b, scale=0.5)))
