"""The numpy reference against both of TFLite's runtimes, on random single layers."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support import layers, strategies
from tests.support.builder import Layer, Tensor, model
from tests.support.compiling import assert_reference_matches

# These build no C, so they can afford more examples.
many = settings(max_examples=8 * settings().max_examples)

ORACLES = ("tflm", "litert")


@pytest.mark.slow
@pytest.mark.parametrize("oracle", ORACLES)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("family", strategies.FAMILIES)
@many
@given(data=st.data())
def test_layers(oracle, dtype, family, data):
    layer = data.draw(strategies.FAMILIES[family](dtype))
    if family in ("conv", "depthwise"):
        # Neither runtime takes a convolution without a bias in every type.
        assume(layer.inputs[2] is not None)
    assert_reference_matches(oracle, model(layer))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("oracle", "dtype"),
    [(oracle, dtype) for oracle in ORACLES for dtype in ("float32", "int8", "int16")],
)
@pytest.mark.parametrize("kind", ["MUL", "ADD", "SUB"])
@many
@given(data=st.data())
def test_arithmetic(oracle, dtype, kind, data):
    assert_reference_matches(oracle, model(data.draw(strategies.binaries(dtype, [kind]))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *(("MUL", t) for t in ("uint8", "raw int16", "int32", "uint32", "int64", "complex64")),
        *((kind, t) for kind in ("ADD", "SUB") for t in ("uint8", "int32", "int64")),
    ],
)
@many
@given(data=st.data())
def test_types_that_follow_litert_under_either_rounding(kind, dtype, data):
    layer = data.draw(strategies.binaries(dtype, [kind]))
    assert_reference_matches("litert", model(layer), rounding="tflm")


@many
@given(strategies.binaries("int32", ["MUL"]))
def test_int32_mul_in_tflm(layer):
    assert_reference_matches("tflm", model(layer))


_TFLM_LACKS = {("float32", "uint8"), ("uint8", "uint8"), ("uint8", "int16"), ("int16", "uint8")}


@pytest.mark.parametrize("oracle", ORACLES)
@many
@given(strategies.conversions())
def test_conversions(oracle, layer):
    types = (layer.inputs[0].dtype, layer.output.dtype)
    assume(types not in (_TFLM_LACKS if oracle == "tflm" else {("int16", "uint8")}))
    assert_reference_matches(oracle, model(layer))


@pytest.mark.parametrize("oracle", ORACLES)
def test_quantize_rounds_ties_away_from_zero(oracle):
    ties = np.arange(-40, 40, dtype=np.float32) / 8
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    layer = Layer("QUANTIZE", [Tensor(values.shape)], layers.int8(values.size, scale=0.25))
    assert_reference_matches(oracle, model(layer), cases=[[values]])


@pytest.mark.parametrize("oracle", ORACLES)
def test_every_layer_of_a_network(oracle):
    assert_reference_matches(oracle, model(*layers.small_cnn()))
