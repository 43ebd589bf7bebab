"""STABLEHLO_COMPOSITE: inlined, unless a plug-in has its name."""

import numpy as np
from flatbuffers import flexbuffers

from codegen.frontend.tflite import parse_model
from codegen.harness.run.executors import run_model
from codegen.harness.verify.stimuli import stimuli
from codegen.plugin import load_plugins
from tests.support import layers
from tests.support.builder import Layer, Subgraph, Tensor, model
from tests.support.compiling import analysed, assert_same, assert_verifies, outputs_of
from tests.support.corpus import ROOT
from tests.support.layers import frozen, int8, like
from tests.support.oracles import oracle_tensors


def composite(inputs, outputs, subgraph=1, name="test.block"):
    options = {"name": name, "decomposition_subgraph_index": subgraph}
    options["composite_attributes"] = bytes(flexbuffers.Dumps({"epsilon": 0.5}))
    return Layer("STABLEHLO_COMPOSITE", inputs, outputs[0], options, tuple(outputs[1:]))


def assert_matches_litert(content):
    compiled = assert_verifies(content, rounding="litert")
    cases, stored = list(stimuli(compiled.graph).values()), parse_model(content).outputs
    expected = oracle_tensors("litert", content, cases, [tensor.id for tensor in stored])
    for ours, theirs in zip(run_model(compiled, cases), expected, strict=True):
        for values, tensor in zip(ours, stored, strict=True):
            assert_same(values, theirs[tensor.id])
    ends = [[(t.name, t.quantization) for t in side] for side in (compiled.graph.outputs, stored)]
    assert ends[0] == ends[1]


def test_a_decomposition_with_a_constant_and_two_results_is_used_twice():
    a, b = Tensor((2, 5)), Tensor((5,))
    inside = Subgraph([layers.binary("MUL", a, b), layers.binary("SUB", a, b)])
    first = composite([like(a), frozen(b)], [like(a), like(a, name="early")])
    second = composite([first.output, frozen(b, 1)], [like(a, name="x"), like(a, name="y")])
    assert_matches_litert(model(first, second, others=[inside]))


def test_a_composite_inside_another():
    dense = layers.dense(Tensor((2, 6)), 4)
    inner = composite([Tensor((2, 6))], [Tensor((2, 4))], 2)
    middle = Subgraph([inner, layers.softmax(inner.output)])
    outer = composite([Tensor((2, 6))], [Tensor((2, 4))])
    assert_matches_litert(model(outer, others=[middle, Subgraph([dense])]))


def test_a_scalar_result():
    inside = Subgraph([layers.mean(Tensor((4,)), [0])])
    assert_matches_litert(model(composite([Tensor((4,))], [Tensor(())]), others=[inside]))


def test_each_side_keeps_its_own_scales():
    dense = layers.dense(int8(2, 6, scale=0.05), 4)
    block = composite([int8(2, 6, scale=0.02, zero_point=9)], [int8(2, 4, scale=0.3)])
    assert_matches_litert(model(block, layers.dense(block.output, 3), others=[Subgraph([dense])]))


def test_a_plug_in_claims_a_composite_by_its_name():
    inside = Subgraph([Layer("NEG", [Tensor((3,))], Tensor((3,)))])
    content = model(composite([Tensor((3,))], [Tensor((3,))], name="ZeroOut"), others=[inside])
    assert outputs_of(content, [1, 2, 3]) == [[-1, -2, -3]]
    kernels, operators = load_plugins([ROOT / "examples/zero_out.py"])
    plugged = {"plugins": kernels, "operators": operators}
    assert outputs_of(content, np.float32([1, 2, 3]), **plugged) == [[1, 0, 0]]
    assert analysed(content, **plugged).graph.ops[0].options["epsilon"] == 0.5


def test_a_composite_without_a_fitting_decomposition_is_refused():
    inside = Subgraph([Layer("NEG", [Tensor((3,), "int32")], Tensor((3,), "int32"))])
    for subgraph, cause in ((0, "levels"), (1, "not those of"), (2, "missing")):
        block = composite([Tensor((3,))], [Tensor((3,))], subgraph)
        (obstacle,) = analysed(model(block, others=[inside])).obstacles
        assert obstacle.layer.startswith("layer 0") and cause in obstacle.cause
