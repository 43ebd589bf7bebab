import numpy as np
import pytest

from codegen.support.errors import UnsupportedModel
from tests.support import layers
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.compiling import (
    analysed,
    assert_reference_matches,
    assert_verifies,
    built,
    outputs_of,
)
from tests.support.layers import int8


def labels(*network):
    return [op.label for op in analysed(model(*network)).source.ops]


def test_stored_shapes_are_not_trusted():
    conv = layers.conv(int8(2, 8, 8, 3), 4, stride=(2, 2))
    conv.output.shape = (1, 1, 1, 4)
    compiled = assert_verifies(model(conv))
    assert compiled.graph.outputs[0].shape == (2, 4, 4, 4)


def test_layers_on_constants_are_folded():
    product = layers.binary("MUL", constant([2, 3], np.float32), constant([4, 5], np.float32))
    content = model(product, layers.binary("ADD", Tensor((2,)), product.output))
    assert [op.kind for op in built(content).graph.ops] == ["ADD"]
    assert outputs_of(content, [1, 1]) == [[9, 16]]


def test_unused_layers_are_removed():
    source = Tensor((2,))
    used, unused = layers.binary("ADD", source, source), layers.softmax(source)
    assert len(built(model(used, unused, outputs=[used.output])).graph.ops) == 1


def test_reshapes_cost_nothing():
    first = layers.reshape(int8(4, 6), 24)
    compiled = assert_verifies(model(first, layers.reshape(first.output, 2, 12)))
    assert (compiled.plan.schedule.steps, compiled.plan.sizes) == ([], {"ram": 24})


@pytest.mark.parametrize("keep_io", [False, True])
def test_outputs_that_are_constants_inputs_or_repeated(keep_io):
    source, fixed = Tensor((2,)), constant([7, 8], np.float32)
    double = layers.binary("ADD", source, source)
    content = model(double, outputs=[fixed, source, double.output, double.output])
    assert_verifies(content, keep_io=keep_io)
    assert outputs_of(content, [1, 2], keep_io=keep_io) == [[7, 8], [1, 2], [2, 4], [2, 4]]


def test_labels_come_from_layer_names_and_do_not_shift():
    source = int8(1, 4, 4, 4)
    named = layers.conv(source, 4, name="model/conv2d_3/Relu;model/conv2d_3/Conv2D")
    nameless = [layers.conv(source, 4), layers.conv(source, 4, name="*/ 9")]
    assert labels(named, *nameless) == ["conv2d_3", "conv", "conv_2"]
    assert labels(*nameless, named) == ["conv", "conv_2", "conv2d_3"]


def test_one_message_lists_every_obstacle():
    source = Tensor((1, 4))
    custom = Layer("FlexDet", [source], Tensor((1, 4)))
    unknown = Layer("SKIP_GRAM", [custom.output], Tensor((1, 4)))
    mismatched = Layer("ADD", [unknown.output, Tensor((1, 3))], Tensor((1, 4)))
    mixed = Layer("MUL", [mismatched.output, int8(4)], Tensor((1, 4)))
    with pytest.raises(UnsupportedModel) as refusal:
        built(model(custom, unknown, mismatched, mixed))
    causes = [line for line in str(refusal.value).splitlines() if line.startswith("- ")]
    assert causes == [
        "- layer 0 (flexdet): the custom operator FlexDet is not supported.",
        "- layer 1 (skip_gram): SKIP_GRAM is not supported.",
        "- layer 2 (add): shapes 1x4 and 1x3 do not broadcast.",
        "- layer 3 (mul): MUL is not supported for (float32, quantised int8) -> float32.",
    ]


def _changed(layer, position=None, **fields):
    vars(layer.output if position is None else layer.inputs[position]).update(fields)
    return layer


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (_changed(layers.dense(int8(1, 4), 2), 1, zero_point=3), "zero point other than 0"),
        (_changed(layers.dense(int8(1, 4), 2), 1, data=None), "known at build time"),
        (_changed(layers.dense(int8(1, 4), 2), scale=0.0), "not a positive number"),
        (_changed(layers.dense(int8(1, 4), 2), scale=1e-30), "output scale is too small"),
        (_changed(layers.dense(int8(1, 4), 2), 0, shape=(1, 5)), "do not fit its input"),
        (_changed(layers.softmax(int8(4)), zero_point=0), "zero point -128"),
        (layers.dense(Tensor((1, 4)), 2, activation="TANH"), "fused activation TANH"),
        (layers.conv(int8(1, 2, 2, 1), 1, (3, 1), padding="VALID"), "window spans 3 pixels"),
        (layers.reshape(int8(4), 5), "cannot be reshaped"),
        (layers.softmax(Tensor((0, 4))), "holds no values"),
        (layers.binary("MUL", Tensor((2**15, 1)), Tensor((2**15,))), "past the limit"),
    ],
)
def test_what_cannot_be_right_is_refused(layer, cause):
    with pytest.raises(UnsupportedModel, match=f"layer 0 .*{cause}"):
        built(model(layer))


def test_an_empty_slice_may_be_joined():
    source = Tensor((3,))
    nothing = layers.cut(source, [3], [0])
    joined = layers.concatenate([nothing.output, source, source], 0)
    assert outputs_of(model(nothing, joined), [1, 2, 3]) == [[1, 2, 3] * 2]


def test_float16_weights_stay_small():
    halves = constant([[1.5, -2], [6e-8, 65504]], np.float16)
    widened = Layer("DEQUANTIZE", [halves], Tensor((2, 2)))
    content = model(
        widened, Layer("FULLY_CONNECTED", [Tensor((1, 2)), widened.output], Tensor((1, 2)))
    )
    assert outputs_of(content, [1, 0]) == [[[1.5, 2**-24]]]
    assert outputs_of(content, [0, 1]) == [[[-2, 65504]]]
    assert "uint16_t net_dense_weights[4]" in built(content).sources["net_weights.c"]


@pytest.mark.parametrize("source", [Tensor((3, 64)), layers.int8(3, 64, zero_point=9)])
@pytest.mark.parametrize("length", [1, 4])
def test_sparse_weights_stay_small(source, length):
    dense = layers.dense(source, 20, per_channel=False)
    stored = dense.inputs[1]
    stored.data *= (np.random.default_rng(0).random((20, 64 // length)) < 0.2).repeat(length, 1)
    stored.is_sparse, dense.inputs[1] = True, layers.like(stored)
    content = model(Layer("DENSIFY", [stored], dense.inputs[1]), dense)
    (step,) = assert_verifies(content, "cortex-m4").plan.schedule.steps
    assert sum(c.data.nbytes for c in step.lowering.constants) < stored.data.nbytes / 2
    assert_reference_matches("litert", content)
