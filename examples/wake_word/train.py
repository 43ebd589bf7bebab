"""Trains `rising.tflite` and `falling.tflite`, which each listen for a whistle of three notes.

A tune stands in for a spoken word, so that the sound can be made here from a seed. The two models
have one graph, and other weights and scales. It needs lite2c's `litert` extra.
"""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

TUNES = {"rising": (1, 3, 5), "falling": (6, 4, 2)}
# As in main.c. Band b is at 600 + 200 b Hz.
RATE, FRAME, BANDS = 8000, 80, 8
# The frames in a window and under a filter, the filters, and the units of the hidden dense layer.
HISTORY, TAPS, FILTERS, UNITS = 40, 5, 8, 16


def features(sound: Array) -> Array:
    """For each frame, the logarithm of the power in each band."""
    spectrum = np.fft.rfft(sound.reshape(-1, FRAME))[:, 6 : 6 + 2 * BANDS : 2]
    return np.asarray(np.log(1 + np.abs(spectrum) ** 2))


def heard(notes: Array, rng: np.random.Generator) -> Array:
    """The frames up to just after some notes, whistled at any pace and strength, in noise."""
    pitches = np.repeat(600 + 200 * notes + rng.normal(0, 10, 3), rng.integers(640, 960, 3))
    whistle = rng.uniform(0.1, 0.8) * np.sin(2 * np.pi * np.cumsum(pitches) / RATE)
    whistle *= pitches > 500
    sound = np.pad(whistle, (HISTORY * FRAME, int(rng.integers(4 * FRAME))))
    sound = sound[-HISTORY * FRAME :]
    return features(sound + rng.normal(0, rng.uniform(0.005, 0.1), sound.size))


def data_set(tune: tuple[int, ...], count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The other sounds have some of the tune's notes, and rests, which are written as -2."""
    others = rng.choice([-2, -2, -2, *range(BANDS)], (count, 3))
    notes = np.where(rng.random((count, 3)) < rng.choice([0, 0.5, 1], (count, 1)), tune, others)
    return np.stack([heard(row, rng) for row in notes]), (notes == tune).all(axis=1)[:, None]


def layer_values(parameters: list[Array], x: Array) -> tuple[Array, Array, Array, Array]:
    """The frames under each filter, and then the outputs of a convolution and two dense layers."""
    u, a, w, b, v, c = parameters
    patches = sliding_window_view(x, TAPS, axis=1).swapaxes(2, 3).reshape(len(x), -1, TAPS * BANDS)
    filtered = np.maximum(patches @ u.T + a, 0).reshape(len(x), -1)
    hidden = np.maximum(filtered @ w.T + b, 0)
    return patches, filtered, hidden, hidden @ v.T + c


def trained(x: Array, y: Array, rng: np.random.Generator) -> list[Array]:
    """The weights and biases of each layer, by gradient descent."""
    u, a = rng.normal(0, 0.05, (FILTERS, TAPS * BANDS)), np.zeros(FILTERS)
    w, b = rng.normal(0, 0.05, (UNITS, (HISTORY - TAPS + 1) * FILTERS)), np.zeros(UNITS)
    v, c = rng.normal(0, 0.2, (1, UNITS)), np.zeros(1)
    for batch in rng.integers(len(x), size=(12_000, 32)):
        patches, filtered, hidden, logit = layer_values([u, a, w, b, v, c], x[batch])
        error = (1 / (1 + np.exp(-logit)) - y[batch]) * 0.02 / len(batch)
        back = error @ v * (hidden > 0)
        further = (back @ w * (filtered > 0)).reshape(-1, FILTERS)
        v, c = v - error.T @ hidden, c - error.sum(axis=0)
        w, b = w - back.T @ filtered, b - back.sum(axis=0)
        u, a = u - further.T @ patches.reshape(len(further), -1), a - further.sum(axis=0)
    return [u, a, w, b, v, c]


class Writer:
    """An int8 .tflite file. A tensor is its index."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])

    def tensor(self, shape: Any, kind: str, scaling: Any = None, data: Any = None) -> int:
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, kind))
        if scaling:
            scale, zero = scaling
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            stored = np.rint(np.divide(data, scaling[0] if scaling else 1)).astype(kind.lower())
            self.model.buffers.append(schema.BufferT(np.frombuffer(stored.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def layer(self, kind: str, inputs: list[int], *outputs: int, options: Any = None) -> None:
        code = getattr(schema.BuiltinOperator, kind)
        layer = schema.OperatorT(len(self.model.operatorCodes), inputs, list(outputs))
        if options:
            layer.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
            layer.builtinOptions = options
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self.graph.operators.append(layer)

    def weighted(self, source: int, weights: Array, bias: Array, seen: Array, relu: bool) -> int:
        """A convolution or a dense layer. `seen` has the outputs that it gave in training."""
        step, before = np.abs(weights).max() / 127, self.graph.tensors[source].quantization.scale[0]
        stored = self.tensor(weights.shape, "INT8", (step, 0), weights)
        biases = self.tensor(bias.shape, "INT32", (step * before, 0), bias)
        output = self.tensor((1, *seen.shape[1:]), "INT8", covering(seen))
        kind, options = "FULLY_CONNECTED", schema.FullyConnectedOptionsT()
        if weights.ndim == 4:
            kind, options = "CONV_2D", schema.Conv2DOptionsT(schema.Padding.VALID, 1, 1)
        options.fusedActivationFunction = int(relu)
        self.layer(kind, [source, stored, biases], output, options=options)
        return output

    def content(self, source: int, result: int) -> bytes:
        self.graph.inputs, self.graph.outputs = [source], [result]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def covering(values: Array) -> tuple[float, int]:
    low = min(values.min(), 0)
    scale = (values.max() - low) / 255
    return scale, round(-128 - low / scale)


def exported(parameters: list[Array], x: Array) -> bytes:
    """An ordinary model of a whole window. `--stream 1` makes it take a frame at a time."""
    (u, a, w, b, v, c), file = parameters, Writer()
    _, filtered, hidden, logit = layer_values(parameters, x)
    window = file.tensor((1, HISTORY, 1, BANDS), "INT8", covering(x))
    filters, image = u.reshape(FILTERS, TAPS, 1, BANDS), filtered.reshape(len(x), -1, 1, FILTERS)
    last = file.weighted(window, filters, a, image, True)
    last = file.weighted(file.weighted(last, w, b, hidden, True), v, c, logit, False)
    chance = file.tensor((1, 1), "INT8", (1 / 256, -128))
    file.layer("LOGISTIC", [last], chance)
    return file.content(window, chance)


def main() -> None:
    rng = np.random.default_rng(0)
    for name, tune in TUNES.items():
        x, y = data_set(tune, 6000, rng)
        Path(__file__).with_name(f"{name}.tflite").write_bytes(exported(trained(x, y, rng), x))


if __name__ == "__main__":
    main()
