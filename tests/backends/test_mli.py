"""The MLI back end, on our model of the library."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen.harness.verify.layers import verify
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.vendor.mli.scales import MliScale
from codegen.target.options import Goal
from tests.support import layers, strategies
from tests.support.builder import model
from tests.support.compiling import (
    analysed,
    assert_verifies,
    built,
    differing_layers,
    faults,
    kernels,
    xyz,
)
from tests.support.layers import int8
from tests.support.strategies import batched, several

IMAGE = int8(1, 8, 8, 4, zero_point=-128)
ON_2_0 = {"target": "arc-emsdp", "kernels": "mli"}
FAMILIES = {
    "mli": list(strategies.ON_MLI.values()),
    "mli-1.1": [strategies.ON_MLI[name] for name in ("conv", "depthwise", "dense", "pool")],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "version"), [("arc-emsdp", "mli"), ("arc-vpx", "mli"), ("arc-emsdp", "mli-1.1")]
)
@batched
@given(data=st.data())
def test_every_family_is_within_a_step(target, version, data):
    drawn = (data.draw(several(family)) for family in FAMILIES[version])
    content = model(*(layer for some in drawn for layer in some))
    compiled = assert_verifies(content, target, kernels=version)
    assert version in {backend for backend, _ in kernels(compiled)}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["mli", pytest.param("mli-1.1", marks=pytest.mark.slow)])
@batched
@given(st.data(), st.tuples(*[st.sampled_from([24, 60, 150, 400, 1000])] * 3))
def test_sliced_equals_unsliced(version, data, sizes):
    drawn = (data.draw(several(family))[:3] for family in FAMILIES[version])
    content = model(*(layer for some in drawn for layer in some))
    whole = built(content, "arc-himax", kernels=version)
    sliced = built(content, "arc-emsdp", memory=xyz(*sizes), kernels=version)
    fell_back = {step.op.label for step in sliced.plan.schedule.shortfalls}
    assert set(differing_layers(whole, sliced)) <= fell_back


@pytest.mark.parametrize(
    ("layer", "entry"),
    [
        (layers.conv(IMAGE, 2, (1, 1)), "conv2d_hwcn_sa8_sa8_sa32_k1x1"),
        (layers.conv(IMAGE, 2, (5, 5)), "conv2d_hwcn_sa8_sa8_sa32_k5x5"),
        (layers.conv(IMAGE, 2, (3, 1)), "conv2d_hwcn_sa8_sa8_sa32"),
        (layers.conv(IMAGE, 4, groups=2), "group_conv2d_hwcn_sa8_sa8_sa32_k3x3"),
        (layers.depthwise(IMAGE), "depthwise_conv2d_hwcn_sa8_sa8_sa32_k3x3"),
        (layers.depthwise(IMAGE, 2), "group_conv2d_hwcn_sa8_sa8_sa32_k3x3"),
        (layers.depthwise(int8(1, 8, 8, 1), 4), "conv2d_hwcn_sa8_sa8_sa32_k3x3"),
        (layers.dense(int8(1, 9), 3), "fully_connected_sa8_sa8_sa32_ext_bias"),
        (layers.pool("MAX_POOL_2D", IMAGE), "maxpool_hwc_sa8_k2x2"),
        (layers.pool("AVERAGE_POOL_2D", IMAGE, (3, 3)), "avepool_hwc_sa8_k3x3"),
        (layers.binary("SUB", IMAGE, int8(1)), "eltwise_sub_sa8"),
        (layers.softmax(IMAGE), "softmax_sa8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_entry_points(layer, entry):
    assert f"mli_krn_{entry}(" in built(model(layer), **ON_2_0).sources["net.c"]


@pytest.mark.parametrize(
    ("layer", "target", "reason"),
    [
        (layers.binary("MUL", IMAGE, int8(4)), "arc-emsdp", "operands of the output's size"),
        (layers.binary("ADD", int8(4), int8(4), "RELU"), "arc-emsdp", "no fused activation"),
        (layers.dense(int8(1, 4000), 2), "arc-vpx", "overflow the core's accumulator"),
        (
            layers.pool("MAX_POOL_2D", int8(1, 8, 1, 2), (3, 4), (1, 1), "SAME"),
            "arc-emsdp",
            "padding that is no deeper",
        ),
    ],
)
def test_what_mli_cannot_do_falls_back(layer, target, reason):
    (choice,) = analysed(model(layer), target, kernels="mli").choices
    assert {candidate.backend for candidate in choice.candidates} == {"portable"}
    assert reason in " ".join(choice.passed_over)


@pytest.mark.parametrize(
    ("bits", "window", "backend"),
    [
        (24, (16, 16), "mli"),
        (24, (7, 37), "portable"),
        (20, (4, 4), "mli"),
        (20, (1, 17), "portable"),
        (32, (40, 40), "mli"),
    ],
)
def test_an_average_has_no_more_terms_than_the_guard_bits_allow(bits, window, backend, tmp_path):
    (target := tmp_path / "vpx.toml").write_text(f'extends="arc-vpx"\nmli.accumulator_bits={bits}')
    layer = layers.pool("AVERAGE_POOL_2D", int8(1, *window, 2), window)
    (choice,) = analysed(model(layer), str(target)).choices
    assert choice.candidates[0].backend == backend


def test_a_slice_of_several_calls_verifies_where_nothing_must_be_in_a_bank(tmp_path):
    (target := tmp_path / "em7d.toml").write_text('extends = "arc-emsdp"\nmli.placement = "any"')
    content = model(layers.dense(int8(3, 9), 4))
    compiled = assert_verifies(content, str(target), memory=xyz(0, 0, 0), kernels="mli")
    assert kernels(compiled) == [("mli", "fully_connected_sa8")]


def test_a_pool_with_deep_padding_is_sliced_by_channel():
    layer = layers.pool("MAX_POOL_2D", int8(1, 9, 9, 6), (5, 5), (1, 1), "SAME")
    compiled = assert_verifies(model(layer), memory=xyz(200, 200, 0), **ON_2_0)
    assert kernels(compiled) == [("mli", "maxpool_sa8")]


def test_scratch_that_must_be_in_a_bank_is_there_in_a_cascade_too():
    content = model(layers.softmax(int8(3, 3, 3, 20)), layers.conv(int8(1, 9, 9, 40), 3))
    compiled = assert_verifies(content, memory=xyz(60, 150, 1000), goal=Goal.RAM, **ON_2_0)
    assert ("mli", "softmax_sa8") in kernels(compiled)


def test_tiny_multipliers_with_large_biases_do_not_saturate():
    layer = layers.conv(IMAGE, 3, multiplier=np.array([2e-6, 1e-8, 1e-3]))
    layer.inputs[2].data[:] = [30_000_000, -2_000_000_000, 70_001]
    assert kernels(assert_verifies(model(layer), **ON_2_0)) == [("mli", "conv2d_sa8")]


def test_a_mantissa_that_rounds_up_carries():
    assert MliScale.of(1 - 2**-17) == MliScale(16384, 14)


def edited(compiled, old, new):
    assert old in compiled.sources["net.c"]
    code = compiled.sources["net.c"].replace(old, new)
    return replace(compiled, sources={**compiled.sources, "net.c": code})


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("(int8_t *)weights", "(int8_t *)net_conv_weights + 0 * *weights", "within one fast bank"),
        (".capacity = 256,", ".capacity = 255,", "capacity"),
    ],
)
def test_the_model_rejects_a_bad_operand(old, new, fault):
    compiled = edited(built(model(layers.conv(IMAGE, 2)), **ON_2_0), old, new)
    assert fault in faults(verify(compiled, stimuli(compiled.graph)))[0]


def test_bytes_that_the_plan_does_not_know_of_are_counted():
    compiled = built(model(layers.conv(IMAGE, 2)), **ON_2_0)
    again = "net_copy_start(&bank_x.i8[CONV_IN_SLICE], &ram.i8[INPUT_0], 7); net_copy_wait();"
    compiled = edited(compiled, "int status = NET_OK;", f"int status = NET_OK; {again}")
    assert faults(verify(compiled, stimuli(compiled.graph))) == ["a run moves 471 bytes, not 464"]
