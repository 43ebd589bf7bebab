"""`verify` must fail, and name the layer, when the C is wrong."""

from dataclasses import replace

import numpy as np
import pytest

from codegen.harness.verify.compare import difference
from codegen.harness.verify.layers import verify, verify_layers
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.portable.weighted import linear
from codegen.target.options import Arena
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import TARGETS, built, need_tools

NETWORK = model(*layers.small_cnn())


def verified(compiled):
    return verify(compiled, stimuli(compiled.graph))


def with_statement(compiled, function, statement):
    """The build, with a statement at the top of one layer's function."""
    head, tail = compiled.sources["net.c"].split(f"static void {function}(")
    code = f"{head}static void {function}({tail.replace('{', '{ ' + statement, 1)}"
    return replace(compiled, sources={**compiled.sources, "net.c": code})


def with_one_wrong_weight(kernel):
    def lower(op):
        lowering = kernel.lower(op)
        weights, *others = lowering.constants
        data = weights.data.copy()
        data.flat[3] ^= 1
        return replace(lowering, constants=(replace(weights, data=data), *others))

    return replace(kernel, lower=lower)


def test_a_broken_kernel_is_named_and_no_other():
    (sound,) = (kernel for kernel in linear.KERNELS if kernel.name == "depthwise_s8")
    result = verified(built(NETWORK, plugins=[with_one_wrong_weight(sound)]))
    assert not result.passed
    assert [layer.step.op.label for layer in result.layers if layer.faults] == ["spatial"]
    assert "values differ" in result.first_faulty_layer.faults[0]


@pytest.mark.parametrize("target", TARGETS)
def test_a_write_outside_a_layers_buffers_is_named(target):
    need_tools(target)
    compiled = with_statement(built(NETWORK, target), "run_head", "ram.i8[700] ^= 1;")
    first = verified(compiled).first_faulty_layer
    assert first.step.op.label == "head"
    assert "outside its own buffers" in first.faults[0] or "use-after-poison" in first.faults[0]


@pytest.mark.parametrize("arena", Arena)
@pytest.mark.parametrize("place", ["-1", "{size}", "{size} + 63"])
def test_a_write_beside_the_arena_is_named(place, arena):
    need_tools("cortex-m4")
    compiled = built(
        model(layers.dense(layers.int8(1, 4), 4, name="m/head/MatMul")), "cortex-m4", arena=arena
    )
    inside = compiled.plan.offsets[compiled.plan.schedule.outputs[0]]
    index = place.format(size=compiled.plan.sizes["ram"])
    statement = f"int8_t *volatile start = out - {inside}; start[{index}] ^= 1;"
    result = verify_layers(with_statement(compiled, "run_head", statement), stimuli(compiled.graph))
    assert "outside its own buffers" in result.first_faulty_layer.faults[0]


def test_undefined_behaviour_is_named():
    statement = "volatile int big = INT32_MAX; big = big + 1;"
    first = verified(with_statement(built(NETWORK), "run_mix", statement)).first_faulty_layer
    assert first.step.op.label == "mix"
    assert "signed integer overflow" in first.faults[0]


def test_an_output_that_is_never_written_is_named():
    first = verified(with_statement(built(NETWORK), "run_gain", "return;")).first_faulty_layer
    assert first.step.op.label == "gain"


def test_the_audit_is_part_of_it():
    result = verified(with_statement(built(NETWORK), "run_mix", "double d = 0; (void)d;"))
    assert result.faults == ["the C uses double"]


@pytest.mark.parametrize(
    ("actual", "expected", "wrong"),
    [
        ([2**62 + 1], [2**62], 1),
        ([100.0, 0.009], [100.0, 0.0], 0),
        ([100.0, 0.011], [100.0, 0.0], 1),
        ([np.nan, np.inf], [np.nan, np.inf], 0),
        ([np.nan, 1.0], [1.0, np.inf], 2),
    ],
)
def test_what_counts_as_a_difference(actual, expected, wrong):
    assert difference(np.array(actual), np.array(expected)).wrong == wrong
