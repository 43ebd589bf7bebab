"""Every tuned kernel on its emulated core."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.plan.slices.tiling import Tiling
from codegen.target.options import Goal
from tests.support import layers, strategies
from tests.support.builder import Layer, model
from tests.support.catalogue import CATALOGUE
from tests.support.compiling import (
    analysed,
    assert_verifies,
    kernels,
)
from tests.support.layers import int8
from tests.support.strategies import several

# One for each kind of tile.
CORES = ("cortex-m4", "cortex-m55", "cortex-m0plus", "rv32imc")
on_each_core = pytest.mark.parametrize("target", CORES)
few = settings(max_examples=max(settings().max_examples // 4, 3))

_SIZES = strategies.between(1, 9) | st.none()
_TILINGS = st.just(Tiling()) | st.builds(Tiling, strategies.between(1, 5), _SIZES, _SIZES)


def assert_verifies_in_slices(data, network, target):
    content = model(*network)
    tilings = {op.label: data.draw(_TILINGS) for op in analysed(content, target).graph.ops}
    return assert_verifies(content, target, tilings=tilings)


@pytest.mark.slow
@on_each_core
@pytest.mark.parametrize("family", strategies.WEIGHTED)
@few
@given(data=st.data())
def test_layers_with_weights(family, target, data):
    assert_verifies_in_slices(data, data.draw(several(strategies.WEIGHTED[family]("int8"))), target)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "cortex-m7"])
@few
@given(data=st.data())
def test_float_layers(target, data):
    families = (make("float32") for make in strategies.WEIGHTED.values() for _ in range(2))
    assert_verifies_in_slices(data, map(data.draw, families), target)


@pytest.mark.parametrize("target", ["cortex-m55", "cortex-m0plus"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@few
@given(data=st.data())
def test_arithmetic(dtype, target, data):
    network = [layer for _ in range(2) for layer in data.draw(several(strategies.binaries(dtype)))]
    assert_verifies(model(*network), target)


_IN_RUNS = (
    *((family, "int16") for family in strategies.WEIGHTED),
    *(
        (kind, t)
        for kind in ("BATCH_MATMUL", "UNIDIRECTIONAL_SEQUENCE_LSTM")
        for t in ("int8", "int16")
    ),
    *((kind, "int8") for kind in ("MEAN", "SUM", "TRANSPOSE_CONV", "TANH")),
)


@pytest.mark.slow
@pytest.mark.parametrize("target", CORES[:2])
@few
@given(data=st.data())
def test_dot_products_sums_and_pools(target, data):
    network = [data.draw(CATALOGUE[key]()) for key in _IN_RUNS]
    assert_verifies(model(*network, *data.draw(several(strategies.pools("int8")))), target)


def each_kind(channels=8, **options):
    return [
        layers.conv(int8(1, 4, 4, 8, zero_point=-128), channels, **options),
        layers.depthwise(int8(1, 4, 4, channels, zero_point=-128), **options),
        layers.dense(int8(1, 70, zero_point=127), channels, **options),
    ]


def corners():
    """What random layers rarely reach."""
    yield from (
        # Offsets beyond the reach of a load.
        layers.depthwise(int8(1, 5, 70, 64), dilation=(2, 2)),
        layers.depthwise(int8(1, 3, 3, 4100)),
        # Windows that are wider than the image, so that their taps' offsets go back and forth.
        layers.conv(int8(1, 6, 1, 55), 4, (3, 5)),
        layers.depthwise(int8(1, 6, 2, 24), kernel=(3, 5), dilation=(1, 3)),
        layers.conv(int8(1, 2, 3, 4), 2100, (1, 1)),
        # Long sums.
        layers.dense(int8(3, 5001), 6),
        layers.conv(int8(1, 3, 3, 260), 3),
        layers.conv(int8(1, 4, 4, 510), 8, (1, 1)),
    )
    for weight in (-128, -127, 127):
        # The two dense layers' sums lie on either side of 24 bits.
        sums = [layers.dense(int8(1, n), 4) for n in (515, 520)]
        sums.append(layers.conv(int8(1, 3, 3, 510), 8, (1, 1)))
        for layer in (*each_kind(), *sums):
            layer.inputs[1].data[...] = weight
            yield layer
    for layer in each_kind(multiplier=2.0 ** -np.array([8, 20, 23, 24, 26, 29, 31, 40])):
        # The middle channels sit on a rounding step, so that their outputs take two values.
        layer.inputs[2].data[:] = [0, 2**24, 2**22, -(2**23), 3 * 2**25, 2**28, -(2**30), 2**30]
        yield layer


@pytest.mark.slow
@on_each_core
def test_corners_stay_on_the_fast_path(target):
    compiled = assert_verifies(model(*corners()), target)
    own = (*compiled.options.target.backends, "portable")[0]
    assert {backend for backend, _ in kernels(compiled)} == {own}
    tiled = ("blocked", "paired")
    assert own != "portable" or all(name.endswith(tiled) for _, name in kernels(compiled))


@pytest.mark.parametrize(
    ("target", "backend"), [("cortex-m33", "arm_dsp"), ("cortex-m55", "helium")]
)
@pytest.mark.parametrize("goal", [Goal.FLASH, Goal.RAM])
def test_other_tuned_layers(target, backend, goal):
    a, b = int8(2, 5, 37, zero_point=-128), int8(2, 37, 3, zero_point=77)
    image = layers.conv(int8(1, 19, 17, 6), 22, groups=2, zero_point=-9)
    network = (
        Layer("BATCH_MATMUL", [a, b], int8(2, 5, 3, scale=4.0), {"adj_y": False}),
        image,
        layers.mean(image.output, [1, 2], scale=0.01),
        layers.pool("AVERAGE_POOL_2D", int8(1, 18, 18, 9), (18, 18)),
        layers.pool("AVERAGE_POOL_2D", int8(1, 6, 5, 133), (3, 3), padding="SAME"),
        layers.depthwise(int8(1, 5, 5, 3), 16),
        layers.dense(int8(1, 300), 16),
    )
    assert {b for b, _ in kernels(assert_verifies(model(*network), target, goal=goal))} == {backend}


def test_a_fallback_says_why():
    narrow = layers.depthwise(int8(1, 4, 4, 3), dilation=(2, 2))
    (choice,) = analysed(model(narrow), "cortex-m4").choices
    assert choice.candidates[0].backend == "portable"
    assert any("4 channels or more" in reason for reason in choice.passed_over)
