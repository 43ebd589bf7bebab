"""`quantize` keeps a model's results, with the cheapest mix of precisions that it finds."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import codegen
from codegen.external.quantisers import FOR_TFLITE
from codegen.external.ranges import Extremes
from codegen.external.runtimes import in_turn, onnx_runner
from codegen.harness.accuracy.limits import Judge, Losses
from codegen.harness.accuracy.scores import Classifier, Task
from tests.support import layers
from tests.support.builder import Layer, Tensor, model
from tests.support.commands import lite2c
from tests.support.onnx_nets import Net, analysed, assert_matches_runtime, kinds
from tests.support.oracles import need_library
from tests.support.quantising import error, in_this_process, quantised


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    in_this_process(monkeypatch)


def _wide(report):
    return {layer["name"]: layer["type"] for layer in report["wide_layers"]}


def _in_runtime(name, rows):
    run = onnx_runner(Path(name).read_bytes())
    return np.concatenate([run([row])[0] for row in rows.astype(np.float32)])


def _sensitive(flaw):
    """Four dense layers, of which int8 ruins the one or two that `flaw` is in.

    A huge constant that the next layer ignores makes a tensor coarse, which int16 mends. A huge
    weight on an input that is always 0 makes the other weights coarse, which only float mends.
    """
    net = Net()
    weights = [net.weights(16, 16) for _ in range(4)]
    bias = np.zeros(16, np.float32)
    weights[1][0] = 0
    bias[0], weights[2][:, 0] = (500, 0) if flaw == "activation" else (0, 100)
    x = net.input(1, 16)
    for number, own in enumerate(weights):
        x = net.Gemm(x, own, bias * (number == 1), transB=1)
    return net, x


@pytest.mark.parametrize(
    ("flaw", "wide"),
    [
        ("activation", {"gemm_1": "int16", "gemm_2": "int16"}),
        pytest.param("weight", {"gemm_2": "float32"}, marks=pytest.mark.slow),
    ],
)
def test_only_the_layers_that_need_it_are_widened(flaw, wide):
    net, y = _sensitive(flaw)
    report, _, _ = quantised(net, y, target="rp2040")
    assert _wide(report) == wide and {row["reason"] for row in report["wide_layers"]} == {"error"}
    assert report["narrowest_cycles"] < report["estimated_cycles"] < report["float_cycles"] / 2
    other = net.rng.normal(size=(200, 1, 16))
    assert error(_in_runtime("q.onnx", other), _in_runtime("net.onnx", other)) < 0.1
    assert_matches_runtime(Path("q.onnx"), share=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [0.02, 0.012, 1e-5])
def test_a_limit_holds_on_other_data(limit):
    net = Net()
    x = net.input(1, 8)
    for size in ((16, 8), (16, 16), (3, 16)):
        x = net.Gemm(net.Elu(x), net.weights(*size), transB=1)
    samples, other = (net.rng.normal(size=(count, 1, 8)) for count in (100, 1000))
    report, _, _ = quantised(net, x, samples=[samples], max_error=limit)
    assert error(_in_runtime("q.onnx", other), _in_runtime("net.onnx", other)) <= limit
    assert report["max_error"] == limit and report["error"] <= limit


@pytest.mark.slow
def test_layers_that_were_widened_in_vain_are_narrowed_together():
    """The first layer's weights undo its inputs' units, which leaves it no integer version."""
    net, units = Net(), np.logspace(-2, 3, 12, dtype=np.float32)
    x = net.Gemm(net.input(1, 12), net.weights(64, 12) / units, transB=1)
    for rows in (64, 3):
        x = net.Gemm(net.Relu(x), net.weights(rows, 64), transB=1)
    samples = [net.rng.normal(size=(100, 1, 12)) * units]
    assert _wide(quantised(net, x, samples=samples, target="rp2040")[0]) == {"gemm_0": "float32"}


@pytest.mark.slow
def test_the_command_takes_layers_by_hand_and_says_what_they_cost():
    net, y = _sensitive("weight")
    net.save(Path(), y)
    np.save("data.npy", net.rng.normal(size=(16, 16)))
    command = "quantize net.onnx data.npy -o q.onnx"
    shown = lite2c(f"{command} --keep-float gemm_0 --int16 Gemm_3").stdout
    assert (
        "as asked" in shown
        and "to keep the results" in shown
        and "with no layer kept wide" in shown
    )
    dense = (op for op in analysed(Path("q.onnx")).graph.ops if op.kind == "FULLY_CONNECTED")
    assert [str(op.input(0).dtype) for op in dense] == ["float32", "int8", "float32", "int16"]
    Path("q.onnx").unlink()
    for options, message in {
        "--int16 gemm_2": "Name them in --keep-float",
        "--int16 gem_2": "Did you mean gemm_2?",
        "--int16 gemm_1 --keep-float Gemm_1": "both name gemm_1",
        "--max-error 10": "as in 10%",
    }.items():
        assert message in " ".join(lite2c(f"{command} {options}", 2).stderr.split())
    assert not Path("q.onnx").exists()


@pytest.mark.slow
def test_labels_hold_the_accuracy_where_the_error_is_small():
    """The scores share a large offset, so a small error changes which is the highest."""
    net = Net()
    scores = net.Gemm(net.input(1, 8), net.weights(3, 8), np.full(3, 100, np.float32), transB=1)
    net.save(Path(), scores)
    x = net.rng.normal(size=(400, 1, 8))
    y = _in_runtime("net.onnx", x).argmax(axis=1)
    assert not codegen.quantize("net.onnx", {"x": x}, "q.onnx")["wide_layers"]
    report = codegen.quantize("net.onnx", {"x": x, "y": y}, "q.onnx")
    assert report["wide_layers"] and report["float_accuracy"] == 1
    assert (_in_runtime("q.onnx", x).argmax(axis=1) == y).mean() == report["accuracy"] >= 0.99
    # Labels that fit no output are no obstacle to calibrating.
    assert codegen.quantize("net.onnx", {"x": x, "y": y + 7}, "q.onnx")["accuracy"] is None


@pytest.mark.parametrize(
    ("bound", "answers", "lost", "is_selected", "is_accepted"),
    [
        (0.05, 100, 1, False, True),
        (0.05, 100, 1, True, False),
        (0.05, 100, 2, False, False),
        (0.3, 100, 0, False, False),
        (0.3, 1000, 3, True, True),
    ],
)
def test_few_answers_prove_little(bound, answers, lost, is_selected, is_accepted, tmp_path):
    net = Net()
    graph = analysed(net.save(tmp_path, net.Relu(net.input(1, 3)))).source
    task = Task(0, Classifier(0, 3, 0))
    judge = Judge(graph, [[np.ones((1, 3))]], (), None, task, [np.array(0)])
    found = Losses([bound], [bound], answers, lost)
    assert judge.accepts(found, is_selected) == is_accepted


def test_only_a_tensor_of_few_values_gets_headroom():
    rng, few, many, clipped = np.random.default_rng(0), Extremes(), Extremes(), Extremes()
    for high in rng.normal(3, 1, 100):
        few.add(0, high, 4)
        many.add(0, high, 50_000)
        clipped.add(0, min(high, 3), 4)
    assert few.expected(8).low == 0 and 1.1 < few.expected(8).high / few.seen.high <= 1.5
    assert many.expected(8) == many.seen and clipped.expected(8) == clipped.seen


def _recurrent_weights(net, sides, gates, depth, units):
    rows = sides * gates * units
    matrices = (net.weights(rows, size).reshape(sides, -1, size) for size in (depth, units))
    return *matrices, net.weights(sides, 2 * gates * units)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4), ("RNN", 1)])
def test_stacked_recurrent_layers_in_both_directions_become_integer(kind, gates):
    net = Net(opset=17)
    x, first = net.input(12, 1, 5), net.input(2, 1, 8)
    weights = _recurrent_weights(net, 2, gates, 5, 8)
    every = getattr(net, kind)(x, *weights, "", first, hidden_size=8, direction="bidirectional")
    rows = net.Reshape(net.Transpose(every, perm=[0, 2, 1, 3]), [12, 1, 16])
    _, last = getattr(net, kind)(
        rows, *_recurrent_weights(net, 1, gates, 16, 6), hidden_size=6, outputs=2
    )
    report, (actual,), (expected,) = quantised(net, net.MatMul(last, net.weights(6, 4)))
    assert not report["float_layers"] and error(actual, expected) < 0.04
    analysis = assert_matches_runtime(Path("q.onnx"), share=0.02)
    assert kinds(analysis).count("INTEGER_RECURRENCE") == 3


@pytest.mark.slow
def test_any_function_of_one_value_is_one_table():
    net = Net()
    x = net.Gemm(net.input(1, 8), net.weights(8, 8))
    gelu = net.Mul(net.Mul(x, 0.5), net.Add(net.Erf(net.Div(x, 1.41421)), 1.0))
    y = net.Softsign(net.Exp(net.Gemm(gelu, net.weights(8, 8))))
    _, (actual,), (expected,) = quantised(net, y)
    assert error(actual, expected) < 0.02
    assert kinds(analysed(Path("q.onnx"), integer_io=True)) == ["FULLY_CONNECTED", "TABLE"] * 2


@pytest.mark.slow
def test_the_order_of_the_best_values_is_not_held_against_a_model():
    net = Net()
    x = net.input(1, 8)
    scores, boxes = (net.Gemm(x, net.weights(8, 64)) for _ in range(2))
    _, places = net.TopK(scores, [16], outputs=2)
    report, _, _ = quantised(net, net.GatherElements(boxes, places, axis=1))
    assert not report["wide_layers"] and 0 < report["error"] < 0.03


def _encodings(name, end):
    """The scale and zero point of each node that quantises an input or dequantises an output."""
    graph = onnx.load(name).graph
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    wanted = ("QuantizeLinear", "input") if end.startswith("x") else ("DequantizeLinear", "output")
    nodes = (n for n in graph.node if n.op_type == wanted[0] and end in getattr(n, wanted[1]))
    return [[values[operand].item() for operand in node.input[1:]] for node in nodes]


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["GRU", "leaky sum", "cache"])
def test_state_is_carried_over_the_samples_and_has_one_scale(cell):
    net = Net()
    x, state = net.input(1, 1, 4), net.input(1, 3 if cell == "cache" else 1, 4)
    if cell == "GRU":
        weights = _recurrent_weights(net, 1, 3, 4, 4)
        _, latest = net.GRU(x, *weights, "", state, hidden_size=4, outputs=2)
        latest = net.Reshape(net.Transpose(latest), [1, 1, 4])
    elif cell == "leaky sum":
        # This grows to ten times what one run from zeros gives.
        latest = net.Add(net.MatMul(state, 0.9 * np.eye(4, dtype=np.float32)), x)
    else:
        latest = net.Slice(
            net.Concat(state, net.MatMul(x, net.weights(4, 4)), axis=1), [1], [4], [1]
        )
    net.save(Path(), net.MatMul(latest, net.weights(4, 3)), latest)
    samples, other = net.rng.normal(1, 0.5, size=(2, 100, 1, 1, 4)).astype(np.float32)
    pair = {state: latest}
    codegen.quantize("net.onnx", {"x": samples}, "q.onnx", state=pair)
    assert len(found := _encodings("q.onnx", state)) == 1 and found == _encodings("q.onnx", latest)
    loaded = codegen.load("q.onnx", state=pair)
    (variable,) = loaded.analysis.graph.variables
    assert str(variable.before.dtype) == ("int16" if cell == "GRU" else "int8")
    actual, expected = (
        np.array(in_turn(onnx_runner(Path(name).read_bytes()), other[:, None], loaded._file.state))
        for name in ("q.onnx", "net.onnx")
    )
    assert error(actual, expected) < 0.05


@pytest.mark.slow
def test_a_classical_models_labels_and_probabilities_pass_through():
    net, own = Net(), {"domain": "ai.onnx.ml"}
    scaled = net.Scaler(net.input(1, 2), offset=[1e4, 0.0], scale=[1e-3, 10.0], **own)
    likely = net.Softmax(net.Gemm(scaled, net.weights(2, 3)))
    stored = net.model(net.ZipMap(likely, classlabels_strings=["a", "b", "c"], **own))
    stored.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(stored, "net.onnx")
    data = {"x": net.rng.normal((1e4, 0), (1e3, 0.1), size=(32, 2))}
    report = codegen.quantize("net.onnx", data, "q.onnx")
    assert "FULLY_CONNECTED" in {layer["op"] for layer in report["layers"]}
    assert 0 < report["error"] < 0.03
    assert codegen.load("q.onnx").outputs == codegen.load("net.onnx").outputs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "wide"),
    [
        ("activation", {"dense_b": "int16", "dense_c": "int16"}),
        ("weight", {"dense_c": "float32"}),
    ],
)
def test_a_tflite_file_is_mixed_too(flaw, wide):
    need_library(FOR_TFLITE)
    stack, x = [], Tensor((1, 16))
    for seed, name in enumerate("abcd"):
        stack.append(layers.dense(x, 16, seed=seed, name=name))
        x = stack[-1].output
    stack[1].inputs[1].data[0] = 0
    bias, weight = (500, 0) if flaw == "activation" else (0, 100)
    stack[1].inputs[2].data[0], stack[2].inputs[1].data[:, 0] = bias, weight
    Path("float.tflite").write_bytes(model(*stack))
    data = {"x": np.random.default_rng(0).normal(size=(32, 16))}
    report = codegen.quantize("float.tflite", data, "q.tflite")
    assert _wide(report) == wide and report["differences"][0]["error"] < 0.1
    report = codegen.quantize("float.tflite", data, "q.tflite", keep_float="dense_a")
    assert _wide(report) == {**wide, "dense_a": "float32"}


@pytest.mark.slow
def test_a_tflite_files_state_has_one_scale():
    need_library(FOR_TFLITE)
    fed_back = layers.dense(Tensor((1, 4), name="h"), 4, name="feedback")
    fed_back.inputs[1].data[:] = 0.9 * np.eye(4)
    total = Layer("ADD", [fed_back.output, Tensor((1, 4), name="x")], Tensor((1, 4), name="next_h"))
    head = layers.dense(total.output, 3, name="head")
    Path("float.tflite").write_bytes(
        model(fed_back, total, head, outputs=[head.output, total.output])
    )
    data = {"x": np.random.default_rng(0).normal(1, 0.5, size=(100, 4))}
    report = codegen.quantize("float.tflite", data, "q.tflite", state="input_0=output_1")
    first, last = report["inputs"][0], report["outputs"][1]
    assert (first["scale"], first["zero_point"]) == (last["scale"], last["zero_point"])
    assert first["scale"] > 5 / 255 and report["error"] < 0.05
