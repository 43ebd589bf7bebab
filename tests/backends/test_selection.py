"""Between our kernels the cost decides, and a back end brings its own rewrites."""

from dataclasses import replace

import pytest

from codegen.kernels.backend import Backend
from codegen.kernels.portable.weighted import linear
from codegen.kernels.protocol import Speed
from codegen.kernels.select import Selector
from codegen.target.options import Goal
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import analysed, built, kernels
from tests.support.layers import int8


@pytest.mark.parametrize(
    ("goal", "chosen"), [(Goal.SPEED, "fast"), (Goal.RAM, "fast"), (Goal.FLASH, "small")]
)
def test_the_order_of_our_kernels_does_not_matter(goal, chosen):
    (plain,) = (kernel for kernel in linear.KERNELS if kernel.name == "dense_s8")
    offers = {"crawling": (40, 10), "small": (2, 100), "fast": (1, 900)}
    own = [
        replace(plain, name=name, speed=Speed(per_mac, per_output=0, fetched_bytes=size))
        for name, (per_mac, size) in offers.items()
    ]
    ops = analysed(model(layers.dense(int8(1, 50), 9))).graph.ops
    for order in (own, own[::-1]):
        backends = tuple(Backend(kernel.name, (kernel,)) for kernel in order)
        (choice,) = Selector(backends, (), goal, code_bytes=lambda s: offers[s.backend][1]).kernels(
            ops
        )
        assert choice.candidates[0].backend == chosen


@pytest.mark.parametrize(
    ("vectors", "depth", "kernel"),
    [
        (1, 64, "dense_s8_1x4"),
        (2, 64, "dense_s8_1x4"),
        (4, 64, "conv_s8_3x2"),
        (4, 2000, "dense_s8_1x4"),
    ],
)
def test_a_tile_is_chosen_for_the_pixels_that_it_can_fill(vectors, depth, kernel):
    compiled = built(model(layers.dense(int8(vectors, depth), 8)), "cortex-m4")
    assert kernels(compiled) == [("arm_dsp", kernel)]


def test_portable_kernels_on_arc_get_the_rewrites_that_mli_does_without():
    first = layers.conv(int8(1, 4, 4, 3), 12)
    first.inputs[1].data[4:] = 0
    content = model(first, layers.conv(first.output, 4, (1, 1)))
    widths = [
        analysed(content, "arc-emsdp", kernels=name).graph.ops[0].output.shape[-1]
        for name in ("mli", "portable")
    ]
    assert widths == [12, 4]
