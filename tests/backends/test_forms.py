"""Each form of a tuned kernel gives the reference's bits, whether or not the cost would take it."""

import random
from dataclasses import replace
from itertools import product

import pytest

from codegen.emit.build import build
from codegen.kernels.choice import Candidate, Choice
from codegen.ops import operator_of
from codegen.plan.slices.tiling import Tiling
from tests.support import layers
from tests.support.builder import model
from tests.support.catalogue import retyped
from tests.support.compiling import analysed, need_tools
from tests.support.guards import guarded, layer_faults
from tests.support.layers import int8


def window(rng, kernels, strides=(1, 1, 2, 3)):
    kernel = rng.choice(kernels)
    stride = rng.choice(strides), rng.choice(strides)
    dilation = (rng.choice((1, 1, 2)) if stride == (1, 1) else 1), 1
    least = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    padding = rng.choice(("SAME", "SAME", "VALID"))
    size = [rng.randint(n if padding == "VALID" else 1, n + 11) for n in least]
    size[1] = rng.choice((size[1],) * 6 + (size[1] + 100, 1 if kernel[1] == 1 else size[1]))
    activation, zero_point = rng.choice((("NONE", 5), ("RELU", -128), ("RELU6", -20)))
    options = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    scaling = {"activation": activation, "zero_point": zero_point, "seed": rng.randrange(99)}
    return size, {**options, **scaling, "per_channel": rng.random() < 0.8}


def image(rng, size, channels):
    return int8(1, *size, channels, zero_point=rng.randint(-128, 127))


def panels(rng):
    size, options = window(rng, ((1, 1), (1, 1), (3, 3), (2, 1)))
    groups = rng.choice((1, 1, 1, 2))
    depth, count = rng.choice((3, 8, 20, 35, 72)), rng.choice((2, 5, 8, 20))
    return layers.conv(image(rng, size, groups * depth), groups * count, groups=groups, **options)


def direct(rng):
    size, options = window(rng, ((3, 3), (5, 5), (1, 3), (10, 4), (2, 1)))
    return layers.conv(image(rng, size, rng.randint(1, 3)), rng.randint(1, 7), **options)


def winograd(rng):
    size, options = window(rng, ((3, 3), (3, 3), (1, 3), (5, 3)), (1,))
    depth, count = rng.choice((4, 8, 12, 20, 32)), rng.choice((2, 4, 10))
    return layers.conv(image(rng, size, depth), count, **options)


def planes(rng):
    size, options = window(rng, ((3, 3), (3, 3), (5, 5), (1, 4), (9, 1), (2, 2)))
    source = image(rng, size, rng.choice((2, 3, 4, 7, 8, 13)))
    return layers.depthwise(source, rng.choice((1, 1, 1, 2, 3)), **options)


def runs(rng):
    size, options = window(rng, ((3, 3), (1, 3)))
    return layers.conv(image(rng, size, rng.choice((8, 16))), rng.choice((3, 8)), **options)


def channelwise(rng):
    size, options = window(rng, ((3, 3), (5, 5), (9, 1)))
    return layers.depthwise(image(rng, size, rng.choice((3, 8, 13, 70))), **options)


def vectors(rng):
    _, options = window(rng, ((1, 1),))
    scaling = {key: options[key] for key in ("activation", "zero_point", "seed", "per_channel")}
    source = int8(rng.randint(1, 2), rng.choice((4, 7, 13, 38, 75, 150, 300)), zero_point=-7)
    return layers.dense(source, rng.choice((1, 2, 7, 8, 10, 16)), **scaling)


KINDS = {"3x2": panels, "direct": direct, "winograd": winograd, "planes": planes}
OTHER_TYPES = ("uint8", "int16", "int8 by int4", "int16 by int4")
TYPED = {
    "cortex-m4 3x2": [panels],
    "cortex-m4 direct": [direct],
    "cortex-m4 planes": [planes],
    "cortex-m4 1x4": [vectors],
    "cortex-m55 mve": [panels, direct, runs, vectors, channelwise],
}
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))]


def forced(analysis, suffix, rng):
    choices = []
    for choice in analysis.choices:
        op, backend = choice.candidates[0].op, analysis.backends[0]
        found = backend.find(op.kind, operator_of(op).signature(op))
        own = (k for k in found if k.name.endswith(suffix) and not k.unmet_rule(op))
        forms = [Candidate(op, backend.name, form) for k in own for form in k.fitted(op)]
        choices.append(Choice((rng.choice(forms),)) if forms else choice)
    return replace(analysis, choices=tuple(choices))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", KINDS)
def test_every_form(suffix, seed):
    rng = random.Random(f"{suffix} {seed}")
    check_forms([KINDS[suffix](rng) for _ in range(20 if seed else 8)], suffix, seed, rng)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("case", TYPED)
def test_every_form_in_other_types(case, seed):
    rng, (target, suffix) = random.Random(f"{case} {seed}"), case.split()
    makers = TYPED[case] * (5 // len(TYPED[case]))
    pairs = product(makers, OTHER_TYPES) if seed else zip(makers, OTHER_TYPES, strict=False)
    network = [retyped(make(rng), types, rng.randrange(99)) for make, types in pairs]
    check_forms(network, suffix, seed, rng, target)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "seed"), [*zip(KINDS, (2, 0, 1, 0), strict=True), ("1x4", 2)])
def test_every_form_reordered_for_dual_issue(suffix, seed):
    rng, make = random.Random(f"{suffix} {seed}"), KINDS.get(suffix, vectors)
    network = [make(rng) for _ in range(8)]
    if f"cortex-m4 {suffix}" in TYPED:
        network += [retyped(make(rng), types, rng.randrange(99)) for types in OTHER_TYPES]
    check_forms(network, suffix, seed, rng, "cortex-m7")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.slow
def test_other_types_at_any_scale(target):
    """With multipliers so large that sums are shifted left, and so small that none shows."""
    need_tools(target)
    multipliers = ([0.7, 1.9, 0.01], [2.0**-20, 2.0**-30, 2.0**-40], [0.5, 0.25, 2.0**-8])
    network = []
    for types, multiplier, seed in product(OTHER_TYPES, multipliers, (0, 2)):
        layer = layers.conv(int8(1, 4, 5, 4), 3, (1, 1), multiplier=multiplier, seed=seed)
        layer.inputs[1].data //= 1 if "int4" in types else 32
        network.append(retyped(layer, types, seed))
    assert layer_faults(guarded(build(analysed(model(*network), target)))) == []


def check_forms(network, suffix, seed, rng, target="cortex-m4"):
    need_tools(target)
    flags = ["-mno-unaligned-access"] * (seed % 3 == 2)
    analysis = forced(analysed(model(*network), target, flags=flags), suffix, rng)
    sliced = Tiling(rng.choice((None, 1, 2, 5)), rng.choice((None, 5, 7)), rng.choice((None, 4)))
    tilings = {op.label: rng.choice((Tiling(), sliced)) for op in analysis.graph.ops}
    compiled = build(analysis, tilings)
    reached = [step for step in compiled.plan.schedule.steps if step.kernel.name.endswith(suffix)]
    assert len(reached) > len(network) // 2
    assert layer_faults(guarded(compiled)) == []


@pytest.mark.parametrize(("target", "copies"), [("cortex-m33", True), ("cortex-m7", False)])
def test_weights_are_copied_beside_the_inputs_only_where_loads_then_overlap(target, copies):
    """Neither target's flash has wait states, so a copy can save nothing else."""
    layer = layers.conv(layers.int8(1, 32, 32, 32), 32, (1, 1))
    (choice,) = analysed(model(layer), target).choices
    assert choice.candidates[0].lowering.parameters["copies"] == copies
