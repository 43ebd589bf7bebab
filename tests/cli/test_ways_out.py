"""A refusal's way out is one that helps the model at hand."""

import numpy as np
import pytest

from tests.reader.test_onnx_refusals import refusal
from tests.support import layers
from tests.support.builder import Tensor, model
from tests.support.commands import lite2c
from tests.support.onnx_nets import Net


@pytest.mark.parametrize("limit", ["--ram 100", "--memory ram=100", "--memory flash=1000"])
def test_only_a_float_model_that_is_too_large_is_told_to_quantise(limit, tmp_path):
    net = Net()
    path = net.save(tmp_path, net.MatMul(net.input(1, 64), net.weights(64, 32)))
    assert "`lite2c quantize`" in refusal(path, limit)
    net = Net()
    product = net.MatMul(
        net.rounded(net.input(1, 64), -1, 1), net.quantised_weights(64, 32, axis=1)
    )
    message = refusal(net.save(tmp_path, net.rounded(product, -1, 1)), limit)
    assert "quantize`" not in message
    assert ("--integer-io" in message) == ("ram" in limit)


@pytest.mark.parametrize("is_open", [False, True])
def test_only_a_model_with_open_sizes_is_told_to_set_them(is_open, tmp_path):
    net = Net()
    path = net.save(
        tmp_path, net.Conv(net.input(1, 1, "n" if is_open else 2), net.weights(1, 1, 3))
    )
    image = Tensor((1, 2, 2, 1), open_shape=(1, -1, -1, 1) if is_open else ())
    (tmp_path / "net.tflite").write_bytes(model(layers.conv(image, 3, padding="VALID")))
    for message in refusal(path, "--input-shape x0=1x1x2"), refusal(tmp_path / "net.tflite"):
        assert ("--input-shape" in message, "a larger input" in message) == (is_open, not is_open)
        assert "fixed" not in message


def test_a_shape_that_follows_from_the_data_is_not_blamed_on_the_inputs_shapes(tmp_path):
    net = Net()
    x = net.input(4, 4)
    message = refusal(net.save(tmp_path, net.Reshape(x, net.ArgMax(x, keepdims=0))))
    assert (
        "with a constant in its place. Or end the model before it, with --outputs ArgMax_0:0."
        in message
    )
    assert "shapes" not in message and "--fix-input" not in message


def test_a_cut_keeps_the_sound_outputs_and_all_that_the_others_are_made_from(tmp_path):
    net = Net()
    x = net.input(4)
    sound, left, right = net.Abs(x), net.Neg(x), net.Exp(x)
    path = net.save(tmp_path, net.Add(net.Acosh(left), net.Mul(right, np.float32([2]))), sound)
    assert "--outputs Abs_0:0,Neg_1:0,Mul_4:0." in refusal(path)
    lite2c(f"compile {path} -o {tmp_path / 'out'} --outputs Abs_0:0,Neg_1:0,Mul_4:0")


def test_no_cut_is_offered_for_a_first_layer(tmp_path):
    net = Net()
    assert "--outputs" not in refusal(net.save(tmp_path, net.Relu(net.Acosh(net.input(4)))))
