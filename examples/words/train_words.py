"""Trains `words.onnx` with numpy: samples, an STFT, mel bands, a logarithm and a small network."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from speak import RATE, SAMPLES, WORDS, Array, spoken

# Frames of 25 ms, every 10 ms.
FRAME, HOP, BANDS = 400, 160, 24
# The convolution's filters each see this many frames.
TAPS, STRIDE, FILTERS = 12, 2, 16
# It keeps the logarithm of silence finite.
FLOOR = 1e-3
WINDOW = "HannWindow", FRAME
MEL = "MelWeightMatrix", BANDS, FRAME, RATE, np.float32(100), np.float32(4000)


class Writer:
    """An ONNX graph. A tensor is its name, and any other operand becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, kind: str, *operands: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{kind.lower()}_{len(self.nodes)}"
        inputs = [own if isinstance(own, str) else self._constant(own) for own in operands]
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def model(self, output: str, shape: list[int] | None = None) -> onnx.ModelProto:
        samples = helper.make_tensor_value_info("samples", TensorProto.FLOAT, [1, SAMPLES])
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "words", [samples], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def value_of(*node: Any) -> Array:
    """What the ONNX standard's own code gives for a node of constants."""
    file = Writer()
    return np.asarray(ReferenceEvaluator(file.model(file.node(*node))).run(None, {})[0])  # type: ignore[index,unused-ignore]


def data_set(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The log-mel bands of some spoken words, as [word, frame, band], and their classes."""
    classes = rng.integers(len(WORDS), size=count)
    sounds = np.stack([spoken(list(WORDS)[number], rng) for number in classes])
    frames = sliding_window_view(sounds, FRAME, axis=1)[:, ::HOP] * value_of(*WINDOW)
    return np.log(np.abs(np.fft.rfft(frames)) ** 2 @ value_of(*MEL) + FLOOR), classes


def patches(bands: Array) -> Array:
    """What the convolution sees at each place, as [word, place, band and tap]."""
    windows = sliding_window_view(bands, TAPS, axis=1)[:, ::STRIDE]
    return windows.reshape(*windows.shape[:2], -1)


def forward(parameters: list[Array], seen: Array) -> tuple[Array, Array]:
    """The convolution's results, and each word's probability."""
    w, b, v, c = parameters
    hidden = np.maximum(seen @ w.T + b, 0)
    scores = hidden.mean(axis=1) @ v + c
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, powers / powers.sum(axis=1, keepdims=True)


def trained(bands: Array, classes: Array, rng: np.random.Generator) -> list[Array]:
    """By gradient descent on the cross-entropy."""
    w, v = rng.normal(0, 0.02, (FILTERS, BANDS * TAPS)), rng.normal(0, 0.2, (FILTERS, len(WORDS)))
    parameters, seen = [w, np.zeros(FILTERS), v, np.zeros(len(WORDS))], patches(bands)
    for batch in rng.integers(len(bands), size=(4000, 16)):
        hidden, chances = forward(parameters, seen[batch])
        error = (chances - np.eye(len(WORDS))[classes[batch]]) / len(batch)
        back = (error @ v.T)[:, None] * (hidden > 0) / hidden.shape[1]
        of_filters = np.tensordot(back, seen[batch], ((0, 1), (0, 1)))
        gradients = of_filters, back.sum(axis=(0, 1)), hidden.mean(axis=1).T @ error, error.sum(0)
        for values, gradient in zip(parameters, gradients, strict=True):
            values -= 0.02 * gradient
    return parameters


def exported(parameters: list[Array]) -> onnx.ModelProto:
    (w, b, v, c), file = (values.astype(np.float32) for values in parameters), Writer()
    signal = file.node("Unsqueeze", "samples", [-1])
    spectrum = file.node("STFT", signal, HOP, file.node(*WINDOW), name="spectrum")
    power = file.node("ReduceSumSquare", spectrum, [-1], keepdims=0, name="power")
    bands = file.node("MatMul", power, file.node(*MEL), name="mel")
    bands = file.node("Log", file.node("Add", bands, np.float32(FLOOR)), name="log_mel")
    filters, rows = w.reshape(FILTERS, BANDS, TAPS), file.node("Transpose", bands, perm=[0, 2, 1])
    hidden = file.node("Relu", file.node("Conv", rows, filters, b, strides=[STRIDE], name="conv"))
    means = file.node("ReduceMean", hidden, [-1], keepdims=0, name="mean")
    chances = file.node("Softmax", file.node("Gemm", means, v, c, name="scores"), name="chances")
    return file.model(chances, [1, len(WORDS)])


def main() -> None:
    rng = np.random.default_rng(0)
    parameters = trained(*data_set(1000, rng), rng)
    bands, classes = data_set(300, rng)
    guesses = forward(parameters, patches(bands))[1].argmax(axis=1)
    print(f"{(guesses == classes).mean():.1%} of {len(classes)} held-out words are right.")
    onnx.save(exported(parameters), Path(__file__).with_name("words.onnx"))


if __name__ == "__main__":
    main()
