"""What an ONNX file is refused for: always with status 2, a cause and a way out."""

import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import helper

import codegen
from codegen.support.errors import Refusal
from tests.support.commands import lite2c, report
from tests.support.corpus import ROOT
from tests.support.onnx_nets import Net, analysed, assert_matches_runtime, kinds


def refusal(path, flags=""):
    message = lite2c(f"compile {path} -o {path.parent / 'out'} {flags}", status=2).output
    assert not (path.parent / "out").exists()
    return " ".join(message.split())


def _classifier(net):
    image = net.Conv(
        net.rounded(net.input("batch", 2, 6, 6), -1, 1), net.quantised_weights(4, 2, 3, 3)
    )
    image = net.MaxPool(net.rounded(net.Relu(image), 0, 2), kernel_shape=[2, 2], strides=[2, 2])
    image = net.Resize(net.Pad(image, [0, 0, 1, 1] * 2), "", np.array([1, 1, 2, 2], "f"))
    return net.Softmax(net.Gemm(net.Reshape(image, [0, -1]), net.weights(256, 3)))


def test_every_obstacle_is_listed_by_its_onnx_name(tmp_path):
    net = Net()
    volume = net.Conv(net.Acosh(net.input(1, 1, 4, 4, 4)), net.weights(1, 1, 2, 2, 2))
    indices = net.MaxPool(volume, kernel_shape=[1, 1, 1], outputs=2)[1]
    net.Det(volume)
    path = net.save(tmp_path, indices, net.Atanh(net.Mystery(volume, domain="com.microsoft")))
    message = refusal(path)
    for entry in (
        "layer 0 (acosh_0): Acosh: this operator is not supported",
        "layer 2 (maxpool_2): MaxPool: the output Indices is not supported",
        "layer 4 (mystery_4): com.microsoft.Mystery: this operator",
        "layer 5 (atanh_5): Atanh: this operator",
    ):
        assert entry in message
    assert "Det" not in message
    assert "TFLite" not in message
    assert len(codegen.load(path).inspect()["obstacles"]) == 4


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (lambda n: n.Conv(n.input(1, 2, 4), n.input(1, 2, 1)), "weights must be known at build"),
        (lambda n: n.Conv(n.input(1, 2, 4), n.weights(1, 3, 1)), "(1x3x1) do not fit its input"),
        (lambda n: n.Reshape(n.input(2, 3), [4, 2]), "2x3 cannot be reshaped to 4x2"),
        (lambda n: n.Gather(n.input(3), [3]), "an index outside its axis of 3"),
        (lambda n: n.Relu(n.input(3), slope=2), "its attribute 'slope' is unknown"),
        (lambda n: n.Add(n.input(3), [1]), "Add: its inputs are not of one type"),
        (lambda n: n.QuantizeLinear(n.input(3), 0.0), "its scale is not a positive number"),
        (lambda n: n.Expand(n.input(1), [2**20] * 2), "past the limit"),
        (lambda n: n.Relu(n.input(3, dtype="float16")), "input 0 ('x0'): float16 is not supported"),
        (lambda n: n.Relu(n.input(1, 3, "height", 4)), "--input-shape x0=1x3xSIZEx4"),
        (lambda n: n.Relu("nowhere"), "damaged: nothing gives the tensor 'nowhere' a value"),
        (lambda n: n.Relu(n.Relu("Relu_1:0")), "damaged: its nodes form a cycle"),
    ],
)
def test_a_bad_node_or_end_is_named(node, cause, tmp_path):
    net = Net()
    assert cause in refusal(net.save(tmp_path, node(net)))


@pytest.mark.parametrize("opset", [6, 999])
def test_an_opset_whose_rules_are_not_known_is_refused(opset, tmp_path):
    net = Net(opset)
    message = refusal(net.save(tmp_path, net.Add(net.input(2), 1.0)))
    assert f"Add: it is not supported in opset {opset}" in message


def test_a_size_given_for_one_input_serves_the_others_that_name_it(tmp_path):
    net = Net()
    path = net.save(tmp_path, net.Add(net.input("batch", "time"), net.input("batch", "time")))
    ends = report(f"inspect {path} --input-shape x1=2x7")["inputs"]
    assert [end["shape"] for end in ends] == [[2, 7]] * 2


@pytest.fixture
def external(tmp_path):
    """A model with its weights beside it, in a folder of its own."""
    net, path = Net(), tmp_path / "model" / "net.onnx"
    model = net.model(net.MatMul(net.input(1, 8), net.weights(8, 8)))
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path


def test_external_data_is_read_from_the_models_folder(external):
    assert kinds(assert_matches_runtime(external)) == ["FULLY_CONNECTED"]


def test_external_data_that_is_short_or_missing_is_refused(external):
    data = external.with_name("net.data")
    data.write_bytes(data.read_bytes()[:-1])
    assert "'net.data' is cut short" in refusal(external)
    data.unlink()
    assert "'net.data' is missing" in refusal(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, external, tmp_path):
    outside = external.with_name("net.data").rename(tmp_path / "net.data")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    locations = {"relative": "../net.data", "absolute": str(outside), "link": "link"}
    model.graph.initializer[0].external_data[0].value = locations[way]
    external.write_bytes(model.SerializeToString())
    assert "outside the model's folder" in refusal(external)


def test_a_file_is_known_by_its_content_and_then_by_its_name(tmp_path):
    net = Net()
    path = net.save(tmp_path, net.Relu(net.input(2)))
    assert kinds(analysed(path.rename(tmp_path / "download"))) == ["RELU"]
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert "a Git LFS pointer" in refusal(path)
    path.write_bytes(bytes(range(50, 150)))
    assert "The ONNX file is damaged" in refusal(path)


def test_a_damaged_file_is_read_or_refused(tmp_path):
    net = Net()
    path = net.save(tmp_path, _classifier(net))
    content, outcomes = np.frombuffer(path.read_bytes(), np.uint8), []
    for _ in range(60):
        changed = content.copy()
        changed[net.rng.integers(0, 1200, 2)] ^= np.uint8(1 << net.rng.integers(8))
        path.write_bytes(changed.tobytes())
        outcomes.append(False)
        with suppress(Refusal):
            outcomes[-1] = not analysed(path).obstacles
    assert set(outcomes) == {False, True}
    path.write_bytes(content[:-40].tobytes())
    assert "damaged" in refusal(path)


def test_a_files_own_function_is_inlined_and_may_not_call_itself(tmp_path):
    net, path = Net(), tmp_path / "net.onnx"
    model = net.model(net.Leak(net.input(5), slope=0.3, domain="own"))
    model.opset_import.append(helper.make_opsetid("own", 1))
    inner = helper.make_node("LeakyRelu", ["a"], ["b"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    arguments = ["a"], ["b"], [inner], model.opset_import, ["slope"]
    model.functions.append(helper.make_function("own", "Leak", *arguments))
    onnx.save(model, path)
    assert kinds(assert_matches_runtime(path)) == ["LEAKY_RELU"]
    model.functions[0].node[0].CopyFrom(helper.make_node("Leak", ["a"], ["b"], domain="own"))
    onnx.save(model, path)
    assert "levels of functions and branches" in refusal(path)


def test_a_plug_in_supplies_a_custom_node(tmp_path):
    net, plugin = Net(), tmp_path / "plugin.py"
    path = net.save(tmp_path, net.ZeroOut(net.input(3, dtype="int32"), domain="own"))
    plugin.write_text(
        (ROOT / "examples/zero_out.py").read_text().replace('"ZeroOut"', '"own.ZeroOut"')
    )
    assert codegen.load(path, plugin=[plugin]).run([7, 8, 9])[0].tolist() == [7, 0, 0]


@pytest.mark.slow
def test_a_tflite_compile_loads_no_library_that_it_does_not_need():
    program = (
        "import codegen.cli.main, sys; codegen.compile(sys.argv[1]); "
        "sys.exit(any({'onnx', 'PIL', 'elftools', 'pycparser', 'unicorn'} & {*sys.modules}))"
    )
    command = [sys.executable, "-c", program, ROOT / "examples/shapes.tflite"]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == 0
