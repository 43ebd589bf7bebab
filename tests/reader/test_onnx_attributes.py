"""Each attribute of an ONNX node is obeyed, cannot change the result, or is refused by name."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from codegen.frontend.onnx import walk
from tests.support.corpus import ROOT
from tests.support.onnx_nets import Net, analysed, assert_matches_runtime, grid

_CONTRIB = {"domain": "com.microsoft"}
_DOUBLED = np.float32([1, 1, 2, 2])


def _causes(path):
    return " ".join(obstacle.cause for obstacle in analysed(path).obstacles)


def _image(net):
    return net.input(1, 4, 4, 4)


def _rnn(net, **own):
    return net.RNN(net.input(2, 1, 3), net.weights(1, 2, 3), net.weights(1, 2, 2), **own)


def _bytes(net):
    return net.input(2, 3, 4, dtype="uint8"), *grid(-4, 4, "uint8")


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (lambda n: n.QuickGelu(_image(n), beta=2.0, **_CONTRIB), "attribute 'beta' is not"),
        (lambda n: n.QLinearSigmoid(*_bytes(n), 0.1, opset=9, **_CONTRIB), "attribute 'opset'"),
        (lambda n: n.QuantizeLinear(_image(n), 0.1, precision=10), "the precision float16"),
        (lambda n: n.QuantizeLinear(_image(n), *grid(0, 1), output_dtype=2), "its output_dtype"),
        (lambda n: n.LayerNormalization(_image(n), 1.0, stash_type=16), "stash_type bfloat16"),
        (lambda n: n.Gelu(_image(n), approximate="sigmoid"), "the approximate 'sigmoid'"),
        (lambda n: n.DepthToSpace(_image(n), blocksize=2, mode="RCD"), "the mode 'RCD'"),
        (lambda n: n.Mod(_image(n), 2.0, fmod=2), "the fmod 2"),
        (lambda n: n.Split(_image(n), num_outputs=2), "its num_outputs is 2"),
        (lambda n: n.ReverseSequence(_image(n), [1] * 4, time_axis=2), "the time_axis 2"),
        (lambda n: _rnn(n, hidden_size=5), "its hidden_size"),
        (
            lambda n: n.MaxPool(_image(n), kernel_shape=[2, 2], pads=[1] * 4, auto_pad="VALID"),
            "its pads and its auto_pad disagree",
        ),
        (
            lambda n: n.Resize(
                _image(n), "", _DOUBLED**0, coordinate_transformation_mode="tf_crop_and_resize"
            ),
            "'tf_crop_and_resize' is not supported",
        ),
    ],
)
def test_what_is_not_handled_is_refused_by_name(node, cause, tmp_path):
    net = Net(23)
    assert cause in _causes(net.save(tmp_path, node(net)))


def test_an_attribute_that_a_lowering_forgets_is_refused_unless_it_is_the_default(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(walk.LOWERINGS, "Elu", lambda b, node: b.layer("ELU", node[0]))
    for alpha, causes in ((1.0, ""), (2.0, "Elu: its attribute 'alpha' is not supported")):
        net = Net()
        assert _causes(net.save(tmp_path, net.Elu(net.input(3), alpha=alpha))) == causes


def test_a_files_own_function_takes_only_the_attributes_that_it_declares(tmp_path):
    net = Net()
    model = net.model(net.Leak(net.input(5), slope=0.3, domain="own"))
    body = [helper.make_node("LeakyRelu", ["a"], ["b"])]
    model.functions.append(
        helper.make_function("own", "Leak", ["a"], ["b"], body, model.opset_import)
    )
    onnx.save(model, tmp_path / "net.onnx")
    assert "its attribute 'slope' is not supported" in _causes(tmp_path / "net.onnx")


def test_attributes_that_change_nothing_are_accepted(tmp_path):
    net = Net(23)
    image, ones = _image(net), np.ones(4, np.float32)
    unused = {"cubic_coeff_a": -0.5, "extrapolation_value": 1.0, "nearest_mode": "floor"}
    outputs = [
        net.BatchNormalization(image, ones, ones, ones, ones, momentum=0.5),
        net.Dropout(image, seed=3),
        net.Gemm(net.input(2, 3), net.weights(3, 2), beta=2.0),
        net.MaxPool(image, kernel_shape=[2, 2], storage_order=1),
        net.MaxPool(image, kernel_shape=[3, 3], pads=[1] * 4, auto_pad="SAME_UPPER"),
        net.QuantizeLinear(image, 0.1, precision=TensorProto.FLOAT),
        net.ReduceSum(image, [1], noop_with_empty_axes=1),
        net.Resize(image, "", _DOUBLED, mode="linear", **unused),
        net.Resize(image, "", _DOUBLED**0, **unused),
        net.TopK(image, [1], sorted=0, outputs=2)[0],
        _rnn(net, hidden_size=2, activation_alpha=[0.5]),
    ]
    assert_matches_runtime(net.save(tmp_path, *outputs))


@pytest.mark.parametrize("opset", [11, 13])
def test_a_qlinear_softmax_is_by_default_along_the_last_axis(opset, tmp_path):
    net = Net()
    result = net.QLinearSoftmax(*_bytes(net), 1 / 256, np.uint8(0), opset=opset, **_CONTRIB)
    assert_matches_runtime(net.save(tmp_path, result), margin=1)


def test_the_front_end_names_every_attribute_of_every_opset():
    """One that it does not name could only be refused."""
    source = "".join(path.read_text() for path in (ROOT / "codegen/frontend/onnx").rglob("*.py"))
    schemas = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version)
    ours = [schema for schema in schemas if schema.name in walk.LOWERINGS and not schema.domain]
    in_opset_7 = {schema.name: schema for schema in ours if schema.since_version <= 7}
    # A later opset may add attributes, and those are refused until they are handled.
    read = [*in_opset_7.values(), *(schema for schema in ours if 7 < schema.since_version <= 29)]
    # A Constant takes its one attribute, whatever the name.
    names = {name for schema in read if schema.name != "Constant" for name in schema.attributes}
    assert names - set(re.findall(r'"(\w+)"', source)) == set()
