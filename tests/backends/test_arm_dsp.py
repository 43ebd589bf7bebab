"""The variants of `arm_dsp`'s routines that only certain shapes and scales bring about."""

from dataclasses import replace

import pytest

from codegen.kernels.choice import Choice
from tests.backends.test_firmware_flags import with_core
from tests.support import layers
from tests.support.builder import Tensor, model
from tests.support.compiling import analysed, need_tools
from tests.support.guards import guarded, layer_faults
from tests.support.layers import int8

RELU = {"activation": "RELU", "zero_point": -128}
NONE = {"activation": "NONE", "zero_point": -7}


def with_a_huge_bias(layer):
    """The second channel's sum then has no room to stay 256 times too large."""
    layer.inputs[2].data[1] = 2**24
    return layer


def corners():
    for scaling in (RELU, NONE):
        # Sums with no loop, with chunks left after the loop, and with none.
        for depth in (8, 40, 64, 92, 128):
            yield layers.conv(int8(1, 5, 5, depth, zero_point=9), 5, (1, 1), **scaling)
        for stride, shape in (((1, 1), (12, 13)), ((2, 2), (20, 16)), ((1, 1), (1, 96))):
            yield layers.depthwise(int8(1, *shape, 4), stride=stride, **scaling)
        yield layers.depthwise(int8(1, 20, 1, 4), kernel=(5, 1), padding="VALID", **scaling)
    yield with_a_huge_bias(layers.conv(int8(1, 3, 3, 48), 4, (1, 1), **RELU))
    # The third pixel's outputs are further than a store's immediate offset reaches.
    yield layers.conv(int8(1, 1, 6, 8), 2050, (1, 1), **RELU)
    for kind, activation, count in (("ADD", "RELU6", 16), ("SUB", "NONE", 13), ("ADD", "NONE", 5)):
        a, b = int8(count, scale=0.031, zero_point=4), int8(count, scale=0.057, zero_point=-90)
        yield layers.binary(kind, a, b, activation, scale=0.0713, zero_point=-20)
    a, b = Tensor((21,), "uint8", 0.031, 99), Tensor((21,), "uint8", 0.057, 140)
    yield layers.binary("ADD", a, b, "RELU", scale=0.0713, zero_point=60)


def with_panels_of_one_tile(choice):
    own = tuple(c for c in choice.candidates if c.kernel.speed.panel == 3)
    return Choice(own) if own else choice


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "flags", "is_lean"),
    [
        ("cortex-m4", [], False),
        ("cortex-m4", ["-ffixed-r9", "-mno-unaligned-access"], True),
        ("cortex-m4", [], True),
        ("cortex-m7", [], False),
        ("cortex-m7", [], True),
    ],
)
def test_each_variant_gives_the_references_bits(target, flags, is_lean, tmp_path):
    need_tools(target)
    board = with_core(target, "reserves_r9", tmp_path) if "-ffixed-r9" in flags else target
    analysis = analysed(model(*corners()), board, flags=flags, ram=2**30)
    if is_lean:
        analysis = replace(analysis, choices=tuple(map(with_panels_of_one_tile, analysis.choices)))
    compiled = guarded(analysis)
    names = [step.kernel.name for step in compiled.plan.schedule.steps]
    assert sum(name.endswith("affine") for name in names) == 4
    code = "".join(map(str, compiled.sources.values()))
    assert ("Copy the filter to the stack" in code) == (target == "cortex-m4")
    assert layer_faults(compiled) == []
