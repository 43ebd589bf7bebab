"""Cases that `docs/models.md` lists as wrong in TFLite Micro, for as long as they are."""

import numpy as np
import pytest

from tests.support import layers
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.catalogue import int32, retyped
from tests.support.compiling import assert_reference_matches, assert_verifies
from tests.support.layers import frozen, int8, like


def _rows():
    return frozen(int8(4, 6, scale=[0.1, 0.2, 0.3, 0.4]))


def _dequantize():
    weights = Layer("DEQUANTIZE", [_rows()], Tensor((4, 6)))
    return [weights, layers.binary("ADD", weights.output, Tensor((4, 6)))]


def _embedding():
    rows = Layer("EMBEDDING_LOOKUP", [int32([3, 1]), _rows()], Tensor((2, 6)))
    return [rows, layers.binary("ADD", rows.output, Tensor((2, 6)))]


def _transpose_conv():
    conv = retyped(layers.conv(int8(1, 3, 3, 2), 4), "int16")
    (source, weights, bias), output = conv.inputs, like(conv.output, (1, 6, 6, 4))
    inputs = [int32(output.shape), weights, source, constant(bias.data, np.int32, scale=bias.scale)]
    options = {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    return [Layer("TRANSPOSE_CONV", inputs, output, options)]


def _stale_multiplier():
    layer = layers.depthwise(int8(1, 4, 4, 2), 2)
    layer.options["depth_multiplier"] = 1
    return [layer]


def _relu6(dtype, scale):
    return [Layer("RELU6", [Tensor((99,), dtype, scale)], Tensor((99,), dtype, scale * 0.6))]


CASES = {
    "per-channel dequantize": _dequantize(),
    "per-row embedding": _embedding(),
    "int8 relu6": _relu6("int8", 0.05),
    "int16 relu6": _relu6("int16", 0.0003),
    "int16 transpose_conv with an int32 bias": _transpose_conv(),
    "stale depth multiplier": _stale_multiplier(),
}


@pytest.mark.parametrize("case", CASES)
def test_the_c_follows_litert(case):
    content = model(*CASES[case])
    assert_verifies(content)
    assert_reference_matches("litert", content, rounding="tflm")
    with pytest.raises(AssertionError, match=r"Mismatched elements"):
        assert_reference_matches("tflm", content)
