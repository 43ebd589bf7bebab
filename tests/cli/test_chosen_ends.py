"""--fix-input and --outputs, and the refusals that point to them."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import codegen
from codegen.external.child import Dependency
from codegen.external.quantisers import FOR_ONNX, FOR_TFLITE
from codegen.external.runtimes import RUNTIMES
from codegen.ops.interpreter import Interpreter
from tests.reader.test_onnx_control import branch, saved
from tests.support import layers, stateful
from tests.support.builder import Layer, Subgraph, Tensor, constant, model
from tests.support.commands import contents, lite2c, report
from tests.support.onnx_nets import Net, assert_close, runtime_outputs
from tests.support.oracles import need_library


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    """With a model of each format. Other tools run in this process, which saves time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Dependency, "call", lambda _, remedy, function, *args: function(*args))
    write_onnx(tmp_path)
    write_tflite()


def write_onnx(folder):
    """x1 chooses a branch, and x2 joins in after an unsupported node."""
    net = Net()
    x, rate, late = net.input(1, 8), net.input(dtype="int64"), net.input(1, 8)

    def dense():
        return [net.Relu(net.MatMul(x, net.weights(8, 8)))]

    scores = net.MatMul(branch(net, net.Equal(rate, 16000), dense, dense), net.weights(8, 8))
    net.nodes[-1].output[0] = scores = "scores"
    saved(net, folder, net.Add(net.Unheard(scores, domain="com.microsoft"), late))


def write_tflite():
    """The input `size` is a shape, and `late` joins in after an unsupported layer."""
    x, size = Tensor((1, 8), name="x"), Tensor((2,), "int32", name="size")
    weights = constant(np.random.default_rng(0).normal(size=(4, 4)), np.float32)
    rows = Layer("RESHAPE", [x, size], Tensor((2, 4), name="rows"))
    dense = Layer("FULLY_CONNECTED", [rows.output, weights, None], Tensor((2, 4), name="scores"))
    unheard = Layer("Unheard", [dense.output], Tensor((2, 4)))
    total = layers.binary("ADD", unheard.output, Tensor((2, 4), name="late"))
    stack = [rows, dense, unheard, total]
    Path("net.tflite").write_bytes(model(*stack, external_data=True))
    named = Subgraph(stack, signature="main", keys={x: "x", size: "size", total.output: "y"})
    Path("signed.tflite").write_bytes(model(layers.binary("ADD", x, x), others=[named]))


ONNX = "net.onnx --fix-input x1=16000 --outputs scores"
TFLITE = "net.tflite --fix-input size=2,4 --outputs scores"


def names(ends):
    return [end["name"] for end in ends]


def test_the_ends_that_are_left_keep_their_order():
    cut = codegen.load("net.onnx", outputs=["scores", "x2"])
    assert (names(cut.inputs), names(cut.outputs)) == (["x0", "x1", "x2"], ["scores", "x2"])
    fixed = codegen.load("net.onnx", outputs="scores", fix_input={"input_1": np.int64(8000)})
    assert names(fixed.inputs) == ["x0"]
    assert "IF" not in [op.kind for op in fixed.analysis.source.ops]
    other = codegen.load("net.tflite", outputs="scores, rows", fix_input={"size": [2, 4]})
    assert (names(other.inputs), names(other.outputs)) == (["x"], ["scores", "rows"])


@pytest.mark.parametrize("file", ["net.onnx", "net.tflite"])
def test_the_options_that_a_refusal_names_make_the_model_compile(file):
    message = lite2c(f"compile {file} -o out", status=2).stderr
    if file == "net.tflite":
        assert "Give that with --fix-input size=VALUE." in message
        file += " --fix-input size=2,4"
        message = lite2c(f"compile {file} -o out", status=2).stderr
    (option,) = set(re.findall(r"with (--outputs \S+)\.", message))
    assert option == "--outputs scores"
    lite2c(f"compile {file} {option} -o out")


def test_a_project_file_gives_the_same_c():
    table = 'model = "net.onnx"\noutput = "a"\nfix_input = {x1 = 16000}\noutputs = ["scores"]\n'
    Path("lite2c.toml").write_text(f"[[models]]\n{table}")
    lite2c("build")
    lite2c(f"compile {ONNX} -o b")
    assert contents("a") == contents("b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx --outputs score", "no such tensor. The nearest names are scores"),
        ("net.tflite --outputs score", "no such tensor. The nearest names are scores"),
        ("net.onnx --outputs scores,scores", "one tensor twice"),
        ("net.onnx --fix-input rate=1", "the model's inputs are x0, x1, x2"),
        ("net.onnx --fix-input x1", "not an input and its value"),
        ("net.onnx --fix-input x1=fast", "not an input and its value"),
        ("net.onnx --fix-input x1=0.5", "Give it whole numbers"),
        ("net.onnx --fix-input x1=nan", "Give it whole numbers"),
        ("net.onnx --fix-input x1=1 --fix-input x1=2", "twice"),
        ("net.tflite --fix-input size=2,2,2", "has 3 values, and that input is 2"),
        ("net.tflite --fix-input size=3000000000", "to 2147483647"),
    ],
)
def test_bad_names_and_values_are_refused(arguments, message):
    assert message in lite2c(f"compile {arguments} -o out", status=2).stderr


@pytest.mark.parametrize("arguments", [f"{ONNX} --fix-input x0=1", f"{TFLITE} --fix-input x=1"])
def test_every_input_may_be_fixed(arguments):
    assert report(f"compile {arguments} -o out")["inputs"] == []


def test_a_quantised_input_is_fixed_at_a_real_value():
    gain = Tensor((1,), "int8", 0.5, -3, name="gain")
    Path("q.tflite").write_bytes(model(layers.binary("MUL", layers.int8(4), gain)))
    (layer,) = codegen.load("q.tflite", fix_input="gain=2").analysis.source.ops
    assert layer.input(1).value.tolist() == [1]
    with pytest.raises(codegen.Refusal, match=r"real values from -62\.5 to 65"):
        codegen.load("q.tflite", fix_input="gain=100")


def test_a_variable_that_the_outputs_read_is_still_assigned():
    Path("line.tflite").write_bytes(stateful.delay_line())
    whole = codegen.load("line.tflite").analysis.source
    window = next(op.output for op in whole.ops if op.kind == "CONCATENATION")
    graph = codegen.load("line.tflite", outputs=f"tensor_{window.id}").analysis.source
    interpreter = Interpreter(graph)
    runs = [interpreter.run([np.float32([n])])[window.id].tolist() for n in (1, 2)]
    assert runs == [[7, 8, 9, 1], [8, 9, 1, 2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "runtime"),
    [
        (ONNX, "onnxruntime"),
        (TFLITE, "tflm"),
        (TFLITE, "litert"),
        ("signed.tflite --signature main --fix-input size=2,4 --outputs scores,rows", "litert"),
    ],
)
def test_a_runtime_is_given_the_same_ends(arguments, runtime):
    need_library(RUNTIMES[runtime])
    lite2c(f"verify {arguments} --against {runtime}")


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "library"), [(ONNX, FOR_ONNX), (TFLITE, FOR_TFLITE)])
def test_a_quantiser_is_given_the_same_ends(arguments, library):
    need_library(library)
    file, options = arguments.split(" ", 1)
    samples = np.random.default_rng(0).uniform(-1, 1, (20, 1, 8)).astype(np.float32)
    np.savez("data.npz", x=samples)
    found = report(f"quantize {file} data.npz {options} -o q{file}")
    assert found["float_layers"] == []
    quantised = codegen.load(f"q{file}")
    assert (len(quantised.inputs), names(quantised.outputs)) == (1, ["scores"])
    if library is FOR_ONNX:
        assert "If" not in [node.op_type for node in onnx.load(f"q{file}").graph.node]
        expected = codegen.load(file, fix_input="x1=16000", outputs="scores").run(samples[0])
        assert_close(runtime_outputs(f"q{file}", [samples[0]]), expected, 0.05)
        lite2c(f"evaluate q{file} data.npz --baseline {file} {options}")
        other = lite2c(f"inspect q{file} --fix-input x1=8000", status=2)
        assert "was quantised with x1=16000" in other.stderr
