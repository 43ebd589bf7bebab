"""The kernels for cores with no multiply-add: paired products, the staircase and affine sums.

They are plain C, so this machine runs them too, under its sanitizers.
"""

from dataclasses import replace

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.harness.verify.layers import verify
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.choice import Choice
from codegen.kernels.isa.scalar import pairs
from codegen.kernels.requantise.epilogue import Staircase
from codegen.kernels.requantise.staircase import stepped
from codegen.kernels.requantise.sums import sums_of
from codegen.plan.slices.tiling import Tiling
from codegen.target.options import Weights
from tests.support import layers
from tests.support.builder import Tensor, model
from tests.support.compiling import analysed, faults, kernels, need_tools
from tests.support.layers import int8

KEYS = {
    "like an M0+": "registers = 8\nlong_multiply = false\nsigned_byte_loads = false",
    "like an RV32": "registers = 28",
}


@pytest.fixture
def target(request, tmp_path):
    if request.param not in KEYS:
        return request.param
    path = tmp_path / "core.toml"
    path.write_text(f'extends = "host"\n[core]\nmultiply_add = false\n{KEYS[request.param]}\n')
    return str(path)


def with_weights(layer, values):
    layer.inputs[1].data[...] = values
    return layer


def like_trained(layer, seed=0):
    """Bell-shaped weights, of which a few pairs have an excess."""
    values = np.random.default_rng(seed).normal(0, 58, layer.inputs[1].shape)
    return with_weights(layer, values.clip(-128, 127))


def at_the_bounds(filler):
    """Each channel has one extreme pair, whose inputs take every pair of extreme values."""
    firsts, seconds = (-128, -127, -64, -63, 0, 63, 64, 127), (-128, -127, -1, 0, 1, 127)
    extreme = [(first, second) for first in firsts for second in seconds]
    layer = layers.conv(int8(1, 4, 4, 8), len(extreme), (1, 1), multiplier=2.0**-9)
    with_weights(layer, filler).inputs[1].data[:, 0, 0, :2] = extreme
    return layer


def products():
    yield from (at_the_bounds(0), at_the_bounds(-128))
    yield like_trained(layers.conv(int8(1, 5, 7, 3, zero_point=-128), 7, activation="RELU"))
    yield like_trained(layers.conv(int8(1, 5, 6, 12, zero_point=127), 9, stride=(2, 1)))
    yield like_trained(layers.dense(int8(6, 37, zero_point=5), 3, per_channel=False))


def verified_on(suffix, network, target, tiling=None, **options):
    need_tools(target)
    analysis = analysed(model(*network), target, ram=2**30, **options)
    own = (
        tuple(c for c in choice.candidates if c.kernel.name.endswith(suffix))
        for choice in analysis.choices
    )
    analysis = replace(analysis, choices=tuple(map(Choice, own)))
    compiled = build(analysis, tiling and {op.label: tiling for op in analysis.graph.ops})
    assert [name.endswith(suffix) for _, name in kernels(compiled)] == [True] * len(network)
    cases = stimuli(compiled.graph)
    cases["corners"] = [_corners(values) for values in cases["noise"]]
    result = verify(compiled, cases)
    assert faults(result) == []
    assert all(layer.compared for layer in result.layers)
    return compiled


def _corners(values):
    """Every two of the extreme values, and of those around 0, as the first two channels."""
    ends = (-128, -1, 0, 127)
    pixels = values.reshape(-1, values.shape[-1]).copy()
    pixels[:, :2] = np.resize([(a, b) for a in ends for b in ends], (len(pixels), 2))
    return pixels.reshape(values.shape)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("like an M0+", {}),
        slow("like an RV32", {"tiling": Tiling(3, 3, 4)}),
        slow("cortex-m0plus", {"tiling": Tiling(2, 3, 2), "rounding": "onnx"}),
        slow("cortex-m0plus", {"weights": Weights.SEPARATE, "specialises": False}),
        slow("rv32imc", {"rounding": "onnx"}),
    ],
    indirect=["target"],
)
def test_pairs_are_exact_for_any_weights(target, options):
    compiled = verified_on("paired", list(products()), target, **options)
    shares = [pairs.excess_share(op) for op in compiled.graph.ops]
    # With linked weights, each layer has excesses. One has too many, and rounds instead.
    assert shares.count(None) == (len(shares) if "weights" in options else 1)
    assert 0 not in shares


@pytest.mark.parametrize("rounding", ["tflm", "onnx"])
@pytest.mark.parametrize(("activation", "zero_point"), [("NONE", 9), ("RELU6", -100)])
def test_a_staircase_steps_at_the_same_sums(rounding, activation, zero_point):
    multipliers = np.exp2(np.random.default_rng(0).uniform(-14.9, -0.1, 200))
    options = {"activation": activation, "zero_point": zero_point, "multiplier": multipliers}
    layer = layers.conv(int8(1, 2, 2, 300), 200, (1, 1), **options)
    (op,) = analysed(model(layer), "cortex-m0plus", rounding).graph.ops
    channels, sums = stepped(op), sums_of(op)
    _, stage = channels.epilogue
    assert isinstance(stage, Staircase)
    assert bool(stage.bend) == (rounding == "tflm" and activation == "NONE")
    levels = np.arange(stage.low + 1, stage.high + 1)
    for c, (span, slope, *lines) in enumerate(channels.scales.tolist()):
        true = (sums.thresholds(c, levels)[:, None] + (-1, 0, 1)).ravel()
        x = true - sums.bias[c] + channels.bias[c]
        steps = x * slope % 2**32 >> stage.SLOPE_BITS
        tread, edge = np.where(steps[:, None] < stage.bend, lines[:2], lines[-2:]).T
        is_short = ((x << stage.TREAD_BITS) - steps * tread - edge) % 2**32 >> 31
        ours = np.select(
            [x < 0, x >= span], [stage.low, stage.high], stage.low + 2 + steps - is_short
        )
        np.testing.assert_array_equal(ours, sums.results(true, c))


def test_steps_that_are_too_wide_keep_the_long_rescale():
    layer = layers.conv(int8(1, 2, 2, 300), 2, (1, 1), multiplier=np.array([2.0**-8, 2.0**-16]))
    (op,) = analysed(model(layer), "cortex-m0plus").graph.ops
    assert stepped(op).epilogue.has("rescale")


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ["tflm", "onnx"])
@pytest.mark.parametrize("target", ["like an M0+"], indirect=True)
def test_affine_sums_give_every_result(target, rounding):
    network, values = [], []
    for kind, dtype, zero in (("ADD", "int8", -128), ("SUB", "int8", 7), ("SUB", "uint8", 140)):
        a, b = Tensor((256, 256), dtype, 0.0413, zero), Tensor((256, 256), dtype, 0.0977, 31)
        network.append(layers.binary(kind, a, b))
        values += list(np.indices((256, 256)).astype(dtype))
    compiled = build(analysed(model(*network), target, rounding))
    assert all(name.endswith("affine") for _, name in kernels(compiled))
    assert faults(verify(compiled, {"every pair": values})) == []
