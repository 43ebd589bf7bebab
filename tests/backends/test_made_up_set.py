"""A made-up instruction set, whole in this file, and the features that it gets with no other edit.

It has one convolution microkernel. That is plain C, so that it runs on any machine.
"""

import re
from typing import NamedTuple

import numpy as np
import pytest

from codegen.driver.pipeline import analyse
from codegen.emit.build import build
from codegen.frontend.tflite import parse_model
from codegen.harness.verify.layers import verify
from codegen.ir import DType
from codegen.kernels.instruction_set import Guard, InstructionSet
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Movers, Packing
from codegen.kernels.nests.windows import channel_blocks, product, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.registry import INSTRUCTION_SETS
from codegen.kernels.requantise.channels import SCALING_RULES, channels_of
from codegen.kernels.requantise.epilogue import Bound, RoundingMode
from codegen.plan.schedule import Group, call_counts
from codegen.target.options import Goal, Options, Weights
from tests.backends import conformance
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import built, faults, kernels, strict_target
from tests.support.guards import telling_cases
from tests.support.retraining import retrained

GEOMETRY = Geometry(pixels=2, channels=3)


class Tile(NamedTuple):
    """What the microkernel's code depends on."""

    length: int
    rounding: RoundingMode
    low: int
    high: int


def pack(op):
    """Each channel has its filter, and five words: bias, gain, multiplier, offset and shift."""
    channels = channels_of(op)
    epilogue, (count, length) = channels.epilogue, channels.filters.shape
    gains = channels.scales[:, 0] if epilogue.has("amplify") else np.ones(count)
    scales = np.tile(epilogue.shared, (count, 1)) if epilogue.shared else channels.scales[:, -3:]
    words = np.column_stack([channels.bias, gains, scales]).astype(np.int32)
    bound = epilogue[-1] if epilogue.has("clamp") else Bound(None, None)
    low, high = -128 if bound.low is None else bound.low, 127 if bound.high is None else bound.high
    blocks, filters = (
        channel_blocks(window_of(op), GEOMETRY.channels),
        channels.filters.astype("i1"),
    )
    streams = [
        Blocks("weights", [filters[block] for block in blocks], filters.size),
        Blocks("scales", [words[block] for block in blocks], channels.model_bytes - filters.size),
    ]
    tile, movers = (
        Tile(length, epilogue.rescale.rounding, low, high),
        Movers("toy/copy", "toy/fill"),
    )
    return Packing(tile, streams, GEOMETRY.channels, GEOMETRY.pixels, movers)


TILE = """
static void {{ name }}(const int8_t *in, const int8_t *weights, const int32_t *scales, int8_t *out,
                       int channels, int count)
{
    for (int p = 0; p < count * {{ pixels }}; p++) {
        for (int c = 0; c < channels; c++) {
            const int32_t *const own = &scales[5 * c];
            int64_t x = own[0];
            for (int k = 0; k < {{ tile.length }}; k++) {
                x += in[p * {{ strides[0] }} + k] * weights[c * {{ tile.length }} + k];
            }
            x = x * own[1] * own[2];
{% if tile.rounding == "to even" %}
            x += (x >> own[4]) & 1;
{% elif tile.rounding == "once" %}
            x >>= 31;
{% else %}
            x = (x + 0x40000000) >> 31;
{% endif %}
{% if tile.rounding == "twice" %}
            x -= x < 0;
{% endif %}
            x = (x + own[3]) >> own[4];
            x = x < {{ tile.low }} ? {{ tile.low }} : x > {{ tile.high }} ? {{ tile.high }} : x;
            out[p * {{ strides[1] }} + c] = (int8_t)x;
        }
    }
}
"""
COPY = """
static void {{ name }}(int8_t *to, const int8_t *from, int count)
{
    while (count-- > 0) *to++ = *from++;
}
"""
FILL = """
static void {{ name }}(int8_t *to, int value, int count)
{
    while (count-- > 0) *to++ = (int8_t)value;
}
"""
CLAMP = """
static void {{ name }}(int8_t *at, int count, int8_t low, int8_t high)
{
    for (; count > 0; count--, at++) *at = *at < low ? low : *at > high ? high : *at;
}
"""

CONVOLUTION = Microkernel(
    product,
    "toy",
    "toy/tile",
    Speed(per_mac=0.1, per_output=1),
    SCALING_RULES,
    pack=pack,
    geometry=GEOMETRY,
)
TOY = InstructionSet(
    "toy",
    lambda core: [CONVOLUTION],
    Guard("defined(TOY_UNIT_IS_ABSENT)", "This needs a toy core"),
    sources={"tile": TILE, "copy": COPY, "fill": FILL, "toy_clamp": CLAMP},
    clamps={DType.INT8: "toy/toy_clamp"},
)

BANKS = """
[memories.ram]
wait_states = 50

[memories.near]
size = 400
section = ".near"

[memories.far]
size = 400
section = ".far"
"""


@pytest.fixture
def target(monkeypatch, tmp_path):
    """Registers the set, and gives the file of a target that lists it."""
    monkeypatch.setitem(INSTRUCTION_SETS, TOY.name, TOY)
    (path := tmp_path / "toy.toml").write_text('extends = "host"\nbackends = ["toy"]\n')
    return path


def network():
    first = layers.conv(layers.int8(1, 16, 7, 2, zero_point=4), 16, activation="RELU6")
    second = layers.conv(first.output, 8, (1, 1), zero_point=-3, seed=1)
    return model(first, second, layers.conv(second.output, 2, stride=(2, 2), seed=2))


def assert_right_and_all_its_own(compiled):
    assert set(kernels(compiled)) == {("toy", "conv_s8_toy")}
    text = "".join(compiled.sources.values())
    assert text.count('#error "This needs a toy core"') == 1
    # Any target's C may be built for Arm, so it asks whether the compiler makes unaligned accesses.
    lines = (line for line in text.splitlines() if "__ARM_FEATURE_UNALIGNED" not in line)
    assert [line for line in lines if re.search(r"(?i)cortex|\barm\b|__arm|dsp|thumb", line)] == []
    assert faults(verify(compiled, telling_cases(compiled.graph))) == []


@pytest.mark.slow
@pytest.mark.parametrize("scaling", conformance.SCALINGS)
def test_it_conforms_under_each_rounding(target, scaling):
    conformance.check_every_kernel(TOY, str(target), conformance.SCALINGS[scaling])


@pytest.mark.slow
def test_it_conforms_for_every_count_of_channels(target):
    """One family has padded windows, one is read in place, and one is not for this set."""
    families = conformance.check_every_count(TOY, str(target), ["conv", "dense", "softmax"])
    assert families == {"conv", "dense"}


def test_its_layers_are_fused(target):
    compiled = built(network(), str(target), goal=Goal.RAM)
    assert any(isinstance(node, Group) for node in compiled.plan.schedule.body)
    assert compiled.plan.total_size < 16 * 7 * 16
    assert_right_and_all_its_own(compiled)


def test_its_layers_are_sliced_to_fit_banks(target):
    target.write_text(target.read_text() + BANKS)
    compiled = built(network(), str(target))
    assert max(call_counts(compiled.plan.schedule.body).values()) > 1
    assert all(0 < compiled.plan.sizes[bank] <= 400 for bank in ("near", "far"))
    assert_right_and_all_its_own(compiled)


def test_its_weights_can_be_separate(target):
    options = Options(
        "net", strict_target(str(target)), weights=Weights.SEPARATE, specialises=False
    )
    graphs = parse_model(network()), retrained(parse_model(network()), 0)
    first, second = (build(analyse(graph, options)) for graph in graphs)
    assert first.sources == second.sources
    assert first.blob.content != second.blob.content
    assert "toy_clamp(&" in "".join(second.sources.values())
    assert_right_and_all_its_own(second)
