"""What `quantize` makes of the models that a quantiser gets wrong if it is called as it comes."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import codegen
from codegen.external import mixes
from codegen.external.child import Dependency
from codegen.external.onnx_quantiser import OnnxQuantiser
from codegen.external.quantisers import FOR_ONNX, FOR_TFLITE, Samples
from codegen.external.ranges import ValueRange
from codegen.external.runtimes import run_litert
from codegen.harness.accuracy.limits import Judge
from tests.support import layers
from tests.support.builder import Layer, Tensor, model
from tests.support.commands import lite2c
from tests.support.corpus import _shared_file
from tests.support.onnx_nets import Net, analysed, assert_matches_runtime, kinds
from tests.support.oracles import need_library
from tests.support.quantising import error, in_this_process, quantised, random_net

host_in_another_process = Dependency.hosting


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    in_this_process(monkeypatch)


def _without_guards(monkeypatch):
    """Every layer becomes integer, whatever that loses."""
    monkeypatch.setattr(mixes, "float_layers", lambda *_: set())
    monkeypatch.setattr(Judge, "accepts", lambda *_, **__: True)


def _floats(report):
    return [layer["op"] for layer in report["float_layers"]]


def _worst(report):
    return max(part["error"] for part in report["differences"])


def _detector(ending):
    """Returns a net, and its output of four rows of boxes in pixels and three of scores."""
    net = Net()
    x = net.input(1, 4, 6)
    shares, scores = (net.Sigmoid(net.Conv(x, net.weights(rows, 4, 1))) for rows in (4, 3))
    if ending == "gains":
        gains = np.array([640] * 4 + [1] * 3, np.float32)[:, None]
        return net, net.Mul(net.Concat(shares, scores, axis=1), gains)
    joined = net.Concat(net.Mul(shares, 640.0), scores, axis=1)
    if ending == "moved":
        return net, net.Transpose(net.Reshape(joined, [1, 7, 2, 3]), perm=[0, 1, 3, 2])
    if ending == "nested":
        return net, net.Concat(joined, net.Relu(joined), axis=2)
    if ending == "cut again":
        boxes, scores = net.Split(joined, [4, 3], axis=1, outputs=2)
        return net, net.Concat(net.Mul(boxes, 1 / 640), net.Tanh(scores), axis=1)
    return net, joined


@pytest.mark.parametrize("ending", ["plain", "moved", "nested", "gains", "cut again"])
def test_boxes_and_scores_keep_their_own_precision(ending):
    report, (actual,), (expected,) = quantised(*_detector(ending))
    errors = [error(actual[:, :, rows], expected[:, :, rows]) for rows in (slice(4), slice(4, 7))]
    assert max(errors) < 0.015
    assert _worst(report) == pytest.approx(max(errors), rel=0.3)
    assert "CONV_2D" not in _floats(report)


@pytest.mark.parametrize("ending", ["moved", "nested", "gains"])
@pytest.mark.slow
def test_scores_that_share_the_boxes_scale_are_reported_as_lost(ending, monkeypatch):
    _without_guards(monkeypatch)
    report, _, _ = quantised(*_detector(ending))
    assert _worst(report) > 0.5 and report["layers"][0]["effect"] > 0.5


@pytest.mark.slow
def test_parts_of_one_size_share_an_integer_output():
    net = Net()
    x = net.input(1, 4, 6)
    heads = [net.Sigmoid(net.Conv(x, net.weights(3, 4, 1))) for _ in range(2)]
    assert not _floats(quantised(net, net.Concat(*heads, axis=1))[0])


@pytest.mark.parametrize("cell", ["LSTM", "by hand"])
@pytest.mark.slow
def test_stacked_states_keep_their_own_precision(cell):
    net = Net()
    x, state = net.input(1, 1, 4), net.input(2, 1, 4)
    h, c = net.Split(state, [1, 1], outputs=2)
    if cell == "LSTM":
        weights = net.weights(16, 4)[None], net.weights(16, 4)[None]
        _, h, c = net.LSTM(x, *weights, "", "", h, c, hidden_size=4, outputs=3)
    else:
        h = net.Tanh(net.Add(net.MatMul(h, net.weights(4, 4)), x))
        c = net.Add(net.Mul(c, 0.5), h)
    sizes = np.array([1, 100]).reshape(2, 1, 1)
    samples = [net.rng.normal(size=(16, 1, 1, 4)), net.rng.normal(size=(16, 2, 1, 4)) * sizes]
    outputs = net.MatMul(h, net.weights(4, 3)), net.Concat(h, c, axis=0)
    _, actual, expected = quantised(net, *outputs, samples=samples)
    assert error(actual[0], expected[0]) < 0.03
    assert max(error(actual[1][:, row], expected[1][:, row]) for row in (0, 1)) < 0.03
    # The state stays a float, and the other ends can still be integers.
    graph = analysed(Path("q.onnx"), integer_io=True).graph
    ends = (graph.inputs[1], graph.outputs[1], graph.outputs[0])
    assert [str(end.dtype) for end in ends] == ["float32", "float32", "int8"]


@pytest.mark.slow
def test_an_input_of_unlike_units_is_scaled_before_it_is_rounded():
    net, units = Net(), np.array([1e4, 1, 0.1], np.float32)
    scaled = net.Div(net.Sub(net.input(1, 3), units), units)
    samples = [net.rng.normal(size=(16, 1, 3)) * units]
    _, (actual,), (expected,) = quantised(net, net.Gemm(scaled, net.weights(3, 4)), samples=samples)
    assert error(actual, expected) < 0.02


@pytest.mark.slow
def test_a_window_is_no_change_of_units():
    net = Net()
    windowed = net.Mul(net.input(1, 64), np.hanning(64).astype(np.float32))
    assert not _floats(quantised(net, net.Gemm(windowed, net.weights(64, 4)))[0])


@pytest.mark.parametrize(("low", "high"), [(0.5, 6.0), (-6.0, -0.5), (1e-6, 6.0)])
def test_a_clip_that_excludes_zero_keeps_its_bound(low, high):
    net = Net()
    y = net.Clip(net.Gemm(net.input(1, 4), 3 * net.weights(4, 4)), low, high)
    report, (actual,), (expected,) = quantised(net, y)
    assert np.abs(actual).min() == pytest.approx(min(abs(low), abs(high)), rel=1e-5)
    assert error(actual, expected) < 0.02 and report["layers"][0]["effect"] < 0.02


@pytest.mark.slow
def test_an_output_is_not_clamped_by_the_relu_that_reads_it():
    net = Net()
    sums = net.Gemm(net.input(1, 4), net.weights(4, 4))
    _, actual, expected = quantised(net, sums, net.Relu(sums))
    assert max(map(error, actual, expected)) < 0.02


@pytest.mark.parametrize(
    ("bias", "alpha", "beta"),
    [((4,), 1.0, 2.0), ((1, 4), -0.5, 1.0), ((1,), 3.0, -1.0), ((2, 1), 1.0, 2.0)],
)
@pytest.mark.slow
def test_any_gemm_becomes_integer(bias, alpha, beta):
    net = Net()
    y = net.Gemm(net.input(2, 8), net.weights(8, 4), net.weights(*bias), alpha=alpha, beta=beta)
    report, (actual,), (expected,) = quantised(net, y)
    assert error(actual, expected) < 0.02 and not _floats(report)


@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.slow
def test_a_grouped_deconvolution_becomes_integer(groups):
    net = Net()
    weights, bias = net.weights(4, 4 // groups, 1, 3), net.weights(4)
    y = net.ConvTranspose(net.input(1, 4, 1, 5), weights, bias, group=groups, strides=[1, 2])
    report, (actual,), (expected,) = quantised(net, y)
    assert error(actual, expected) < 0.02 and not _floats(report)


@pytest.mark.slow
def test_a_normalisation_of_several_axes_keeps_its_bias_whatever_the_inputs_size():
    net = Net()
    y = net.LayerNormalization(net.input(1, 3, 4), net.weights(3, 4), net.weights(3, 4), axis=1)
    samples = [net.rng.normal(size=(16, 1, 3, 4)) * 1e5]
    report, (actual,), (expected,) = quantised(net, y, samples=samples)
    assert error(actual, expected) < 0.02 and not _floats(report)


@pytest.mark.slow
def test_a_relu_is_part_of_its_layer_and_an_elu_is_a_table():
    net = Net()
    x = net.Relu(net.Conv(net.input(1, 4, 1, 6), net.weights(4, 4, 1, 1)))
    x = net.Elu(net.Conv(x, net.weights(4, 4, 1, 1)))
    quantised(net, net.AveragePool(x, kernel_shape=[1, 2]))
    analysis = analysed(Path("q.onnx"), integer_io=True, channels_last=True)
    assert kinds(analysis) == ["CONV_2D", "CONV_2D", "TABLE", "AVERAGE_POOL_2D"]


@pytest.mark.slow
def test_what_keeps_a_logarithm_finite_is_not_rounded_away():
    net = Net()
    rectified = net.Relu(net.Gemm(net.input(1, 4), net.weights(4, 8)))
    report, (actual,), (expected,) = quantised(net, net.Log(net.Add(rectified, 1e-5)))
    assert error(actual, expected) < 0.2 and _worst(report) < 0.2


@pytest.mark.slow
def test_squares_are_not_rounded_before_their_root():
    net = Net()
    x = net.input(1, 4)
    real, imaginary = (net.Pow(net.Gemm(x, net.weights(4, 32)), 2.0) for _ in range(2))
    sizes = net.Gemm(net.Sqrt(net.Add(real, imaginary)), net.weights(32, 8))
    report, (actual,), (expected,) = quantised(net, net.Sqrt(net.Abs(sizes)))
    assert _floats(report).count("SQRT") == 1 and error(actual, expected) < 0.03


@pytest.mark.parametrize("mask", [-1e4, -np.inf])
@pytest.mark.slow
def test_a_mask_does_not_set_the_scale_of_a_softmax(mask):
    net = Net()
    scores = net.MatMul(net.input(1, 4, 4), net.weights(4, 4))
    y = net.Softmax(net.Add(scores, np.triu(np.full((4, 4), mask, np.float32), 1)))
    report, (actual,), (expected,) = quantised(net, y)
    assert error(actual, expected) < 0.02 and report["layers"][0]["effect"] < 0.02


@pytest.mark.slow
def test_a_result_that_is_not_finite_is_refused(monkeypatch):
    _without_guards(monkeypatch)
    net = Net()
    x = net.input(1, 4)
    y = net.Div(x, net.Sigmoid(net.Gemm(x, 8 * net.weights(4, 4))))
    with pytest.raises(codegen.Refusal, match="gives NaN or infinity in output 0"):
        quantised(net, y)
    assert not Path("q.onnx").exists()


def test_the_last_bits_of_a_range_do_not_count():
    for high in (1.0, 6.0, 255.0, 0.7301):
        near = [ValueRange(tiny, high * (1 + tiny)).rounded() for tiny in (-1e-6, 0, 1e-6)]
        assert len(set(near)) == 1 and high <= near[0].high < high * 1.008


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_random_model_loses_little_and_says_how_much(seed):
    activations = "int8" if seed % 3 else "int16"
    report, (actual,), (expected,) = quantised(*random_net(seed), activations=activations)
    assert np.linalg.norm(actual - expected) <= 0.08 * np.linalg.norm(expected)
    if expected.any():
        assert _worst(report) == pytest.approx(error(actual, expected), rel=0.5, abs=0.005)
        assert all((layer["effect"] or 0) < 2 * _worst(report) + 0.01 for layer in report["layers"])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples():
    net, y = _detector("plain")
    path, peaks = net.save(Path(), y), []
    for count in (10, 10, 2000):
        Path("samples").write_bytes(pickle.dumps([net.weights(1, 4, 6)]) * count)
        tracemalloc.start()
        OnnxQuantiser(path, Samples(Path("samples"), Path("samples")))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Ten bytes for each sample, whose tensors have over a thousand.
    assert peaks[2] < peaks[1] + 2000 * 10


@pytest.mark.slow
def test_the_command_gives_the_same_bytes_each_time_and_c_that_is_right(monkeypatch):
    net, y = _detector("moved")
    net.save(Path(), y)
    np.save("data.npy", net.rng.normal(size=(16, 4, 6)))
    codegen.quantize("net.onnx", "data.npy", "first.onnx")
    monkeypatch.setattr(Dependency, "hosting", host_in_another_process)
    assert "error of the whole model" in lite2c("quantize net.onnx data.npy -o q.onnx").stdout
    assert Path("q.onnx").read_bytes() == Path("first.onnx").read_bytes()
    assert_matches_runtime(Path("q.onnx"), share=0.02)
    lite2c("verify q.onnx --integer-io")


@pytest.mark.slow
def test_a_quantisers_failure_is_told_in_one_plain_line():
    net = Net()
    onnx.save(net.model(net.Conv(net.input(1, 4, 6), net.weights(4, 3, 1))), "net.onnx")
    Path("samples").write_bytes(pickle.dumps([net.weights(1, 4, 6)]))
    path, samples = Path("net.onnx").absolute(), Samples(*[Path("samples").absolute()] * 2)
    hosting = host_in_another_process(FOR_ONNX, "Try this.", OnnxQuantiser, path, samples)
    with pytest.raises(codegen.Refusal) as refusal, hosting:
        pass
    _, reason, _ = str(refusal.value).splitlines()
    assert "Conv_0" in reason and "channels" in reason
    assert not any(word in reason for word in ("ONNXRuntimeError", ".cc", ".h:", "Traceback"))


def _write_tflite_detector():
    """Its input stacks small values and large ones, and its output joins boxes and scores."""
    halves = layers.split(Tensor((1, 8)), 1, [4, 4])
    small, large = halves.outputs
    boxes, logits = layers.dense(large, 4), layers.dense(small, 4, seed=1)
    scores = Layer("LOGISTIC", [logits.output], Tensor((1, 4)))
    joined = layers.concatenate([boxes.output, scores.output], 1)
    rows = layers.reshape(joined.output, 2, 4)
    Path("float.tflite").write_bytes(model(halves, boxes, logits, scores, joined, rows))
    return {"x": np.random.default_rng(0).normal(size=(100, 8)) * np.repeat([1, 500], 4)}


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_tflite_file_keeps_parts_apart_too(activations):
    need_library(FOR_TFLITE)
    data = _write_tflite_detector()
    report = codegen.quantize("float.tflite", data, "q.tflite", activations=activations)
    assert len(report["differences"]) == 2 and _worst(report) < 0.02
    assert "FULLY_CONNECTED" not in _floats(report)
    cases = [[row[None].astype(np.float32)] for row in data["x"]]
    actual, expected = (_in_litert(name, cases) for name in ("q.tflite", "float.tflite"))
    assert max(error(actual[:, row], expected[:, row]) for row in (0, 1)) < 0.02


def _in_litert(name, cases):
    outputs = [tensor.id for tensor in codegen.load(name).analysis.source.outputs]
    return np.concatenate(run_litert(Path(name).read_bytes(), cases, outputs))


@pytest.mark.slow
def test_what_a_tflite_file_loses_is_reported_part_by_part(monkeypatch):
    need_library(FOR_TFLITE)
    _without_guards(monkeypatch)
    boxes, scores = codegen.quantize("float.tflite", _write_tflite_detector(), "q.tflite")[
        "differences"
    ]
    assert boxes["error"] < 0.02 and scores["error"] > 0.5


@pytest.mark.slow
def test_a_tflite_file_with_a_variable_is_quantised_every_time():
    """A calibrator that reads the variable's handle fails on some runs only."""
    need_library(FOR_TFLITE)
    path = _shared_file("models/converter/statefulrnn_f32.tflite")
    shape = codegen.load(path).analysis.source.inputs[0].shape
    data = {"x": np.random.default_rng(0).normal(size=(8, *shape))}
    assert all(_worst(codegen.quantize(path, data, "q.tflite")) < 0.1 for _ in range(5))
