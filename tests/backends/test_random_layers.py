"""Random single layers: the C against the reference, on the host and on an emulated core."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen.ops.elementwise.binary import BinaryArithmetic
from codegen.plan.slices.tiling import Tiling
from tests.support import strategies
from tests.support.builder import model
from tests.support.compiling import TARGETS, analysed, assert_verifies, kernels
from tests.support.strategies import batched, several

TYPED_TARGETS = [("int8", "host"), ("int8", "cortex-m4"), ("float32", "host")]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "target"), TYPED_TARGETS)
@pytest.mark.parametrize("family", strategies.FAMILIES)
@batched
@given(data=st.data())
def test_layers(family, dtype, target, data):
    assert_verifies(model(*data.draw(several(strategies.FAMILIES[family](dtype)))), target)


@pytest.mark.parametrize("target", TARGETS)
@batched
@given(several(strategies.binaries("int8", ["MUL"])))
def test_mul(target, layers):
    assert_verifies(model(*layers), target)


@pytest.mark.slow
@batched
@given(several(strategies.dense_layers("int8")))
def test_dense_with_litert_rounding(layers):
    assert_verifies(model(*layers), rounding="litert")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", BinaryArithmetic().signatures)
@batched
@given(data=st.data())
def test_arithmetic(dtype, data):
    assert_verifies(model(*data.draw(several(strategies.binaries(dtype)))))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kinds", [["MUL"], ["ADD", "SUB"]], ids="-".join)
@batched
@given(data=st.data())
def test_tuned_arithmetic(dtype, kinds, data):
    layers = data.draw(several(strategies.binaries(dtype, kinds)))
    assert {b for b, _ in kernels(assert_verifies(model(*layers), "cortex-m4"))} == {"arm_dsp"}


_UNTUNED = st.sampled_from(["float32", "complex64", "int32", "int64", "raw int8"])


@batched
@given(several(strategies.binaries("uint8")))
def test_uint8_arithmetic_is_exact_on_either_kernel(layers):
    """A sum is tuned only where one affine map gives all its results."""
    assert_verifies(model(*layers), "cortex-m4")


@batched
@given(several(_UNTUNED.flatmap(strategies.binaries)))
def test_other_arithmetic_falls_back(layers):
    assert {b for b, _ in kernels(assert_verifies(model(*layers), "cortex-m4"))} == {"portable"}


@pytest.mark.parametrize("target", TARGETS)
@batched
@given(several(strategies.conversions()))
def test_conversions(target, layers):
    assert_verifies(model(*layers), target)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "int16", "int64", "complex64"])
@batched
@given(data=st.data())
def test_moves_of_any_type(dtype, data):
    layers = (layer for _ in range(4) for layer in data.draw(several(strategies.moves(dtype))))
    assert_verifies(model(*layers))


_SIZES = strategies.between(1, 5) | st.none()
_TILINGS = st.builds(Tiling, strategies.between(1, 5), _SIZES, _SIZES)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", strategies.SLICEABLE)
@batched
@given(data=st.data())
def test_any_slicing_gives_the_same_bits(family, target, data):
    content = model(*data.draw(several(strategies.SLICEABLE[family]("int8"))))
    tilings = {op.label: data.draw(_TILINGS) for op in analysed(content).graph.ops}
    assert_verifies(content, target, tilings=tilings)
