"""The kinds of weights that ai-edge-quantizer writes.

Where LiteRT's reference kernels lack one, the oracle is a twin that they do run.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen.frontend.tflite import parse_model
from codegen.harness.run.executors import run_model
from codegen.harness.verify.compare import difference
from codegen.harness.verify.stimuli import stimuli
from codegen.plan.slices.tiling import Tiling
from tests.support import layers, strategies
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.catalogue import retyped, weighted
from tests.support.compiling import (
    analysed,
    assert_reference_matches,
    assert_same,
    assert_verifies,
    built,
    outputs_of,
)
from tests.support.oracles import oracle_tensors

WIDTHS = ("int4", "int2")
TYPES = [f"{values} by {width}" for values in ("float32", "int8", "int16") for width in WIDTHS]


def integers(shape, dtype, **fields):
    half = 2 ** (int(dtype.removeprefix("int")) - 1)
    data = np.random.default_rng(0).integers(-half, half, shape, np.int8)
    return Tensor(shape, dtype, data=data, **fields)


def in_blocks(shape, dtype, block):
    """With the real values. One block's scale is 0, as that of a block of zeros is."""
    scales = np.linspace(0, 0.3, np.prod(shape) // block, dtype=np.float16).reshape(shape[0], -1)
    tensor = integers(shape, dtype, block_scales=constant(scales))
    return tensor, tensor.data * scales.astype(np.float32).repeat(block, axis=1)


def litert_outputs(content, cases):
    ids = [tensor.id for tensor in parse_model(content).outputs]
    return [[run[i] for i in ids] for run in oracle_tensors("litert", content, cases, ids)]


def assert_equals_twin(content, twin, mixed=False, **options):
    compiled = assert_verifies(content, rounding="litert", **options)
    cases = list(stimuli(compiled.graph).values())
    for ours, theirs in zip(run_model(compiled, cases), litert_outputs(twin, cases), strict=True):
        for actual, expected in zip(ours, theirs, strict=True):
            assert difference(actual, expected, mixed).example == ""
    return compiled


def refusal(*graph):
    (obstacle,) = analysed(model(*graph)).obstacles
    assert obstacle.layer and obstacle.remedy
    return obstacle.cause


@pytest.mark.slow
@pytest.mark.parametrize("types", TYPES)
@strategies.batched
@given(data=st.data())
def test_packed_weights_give_what_int8_ones_do(types, data):
    graph = [data.draw(weighted(family, types)) for family in strategies.WEIGHTED]
    content = model(*graph)
    for layer in graph:
        layer.inputs[1].dtype = "int8"
    tilings = {op.label: Tiling(rows=2, channels=2) for op in analysed(content).graph.ops}
    assert_equals_twin(content, model(*graph), types.startswith("float32"), tilings=tilings)


@pytest.mark.parametrize("types", TYPES)
def test_weights_stay_packed_in_flash(types):
    layer = retyped(layers.dense(layers.int8(1, 64), 8, bias=True), types)
    step = built(model(layer)).plan.schedule.steps[-1]
    assert step.lowering.constants[0].data.nbytes == 8 * 64 * int(types[-1]) // 8


@pytest.mark.parametrize("types", ["int8 by int2", "int16 by int4", "int16 by int2"])
def test_dense_types_that_tflm_lacks_follow_litert_under_either_rounding(types):
    content = model(retyped(layers.dense(layers.int8(50, 9), 6), types))
    assert_reference_matches("litert", content, rounding="tflm")


@pytest.mark.parametrize("dtype", WIDTHS)
def test_dequantize_of_packed_weights(dtype):
    weights = integers((5, 7), dtype, scale=np.linspace(0.1, 0.5, 5), zero_point=1)
    widen = Layer("DEQUANTIZE", [weights], Tensor((5, 7)))
    dense = layers.dense(Tensor((2, 7)), 5)
    dense.inputs[1] = widen.output
    assert_equals_twin(model(widen, dense), model(widen, dense))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("scales", ["one", "rows", "odd rows", "blocks"])
def test_embeddings(dtype, scales):
    if scales == "blocks":
        table, real = in_blocks((6, 64), dtype, 32)
    else:
        scale = np.linspace(0.1, 0.5, 1 if scales == "one" else 6, dtype=np.float32)
        table = integers((6, 7 if scales == "odd rows" else 8), dtype, scale=scale)
        real = table.data * scale[:, None]
    rows, output = np.int32([5, 0, 3, 1]), Tensor((4, table.shape[1]))
    content = model(Layer("EMBEDDING_LOOKUP", [Tensor((4,), "int32"), table], output))
    assert_verifies(content)
    assert outputs_of(content, rows) == [real[rows].tolist()]
    # LiteRT takes each row to start on a byte, and files do not store them so.
    if scales != "odd rows":
        assert_same(litert_outputs(content, [[rows]])[0][0], real[rows])


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("dtype", WIDTHS)
def test_dense_with_a_scale_for_each_block(dtype, target):
    dense = layers.dense(Tensor((3, 96)), 5, activation="RELU")
    dense.inputs[1], real = in_blocks((5, 96), dtype, 32)
    content = model(dense)
    dense.inputs[1] = constant(real)
    tilings = {"dense": Tiling(rows=2, channels=2)}
    assert_equals_twin(content, model(dense), mixed=True, target=target, tilings=tilings)


@pytest.mark.parametrize(
    ("source", "dtype", "block", "cause"),
    [
        (Tensor((1, 48)), "int4", 32, "rows do not make 6 blocks of 32"),
        (Tensor((1, 48)), "int8", 16, "has a scale for each block"),
        (layers.int8(1, 48), "int4", 16, "has a scale for each block"),
    ],
)
def test_blocks_that_cannot_be_used_are_refused(source, dtype, block, cause):
    dense = layers.dense(source, 4)
    scales = constant(np.ones(4 * 48 // block), np.float16)
    dense.inputs[1] = integers((4, 48), dtype, block_scales=scales)
    assert cause in refusal(dense)


def _product(dtype, flipped, scale, axis=None):
    steps = {"float32": None, "int8": 0.05, "int16": 0.0002}[dtype]
    axis = 2 - flipped if axis is None else axis
    weights = integers((2, *(12, 4)[:: 1 - 2 * flipped]), "int8", scale=scale, axis=axis)
    source, output = Tensor((2, 3, 12), dtype, steps), Tensor((2, 3, 4), dtype, steps)
    return Layer("BATCH_MATMUL", [source, weights], output, {"adj_y": flipped})


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("flipped", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_each_column_of_a_product_has_its_own_scale(dtype, flipped, target):
    """LiteRT's integer kernels read one scale only, so each column has its own oracle."""
    scales = [0.0003, 0.004, 0.001, 0.002]
    compiled = assert_verifies(model(_product(dtype, flipped, scales)), target)
    cases = list(stimuli(compiled.graph).values())
    ours = np.array(run_model(compiled, cases))
    for column, scale in enumerate(scales):
        theirs = np.array(litert_outputs(model(_product(dtype, flipped, scale)), cases))
        assert_same(ours[..., column], theirs[..., column])


def test_scales_along_a_products_sum_are_refused():
    assert "do not run along the output's columns" in refusal(_product("int8", 0, [0.1] * 12, 1))


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("bias", ["int32", "int64", None])
def test_int16_dense_rounds_as_litert_does(bias, target):
    """The first multiplier puts many sums on a tie, and the second saturates most."""
    multipliers = [2**-5, 100, 1e-3, 3e-4, 1e-14]
    layer = layers.dense(layers.int8(40, 9, scale=0.25), 5, multiplier=multipliers)
    retyped(layer, "int16", seed=2 if bias == "int32" else 0)
    layer.inputs[1].data[0] >>= 4
    if bias == "int64":
        layer.inputs[2].data[-1] = -(2**59) - 12345
    content = model(replace(layer, inputs=layer.inputs[: 3 if bias else 2]))
    assert_equals_twin(content, content, target=target)


def test_int16_rsqrt_is_a_table_under_literts_rounding():
    content = model(Layer("RSQRT", [Tensor((500,), "int16", 1e-4)], Tensor((500,), "int16", 2e-4)))
    values = np.linspace(0, 32767, 500).astype(np.int16)
    ((expected,),) = litert_outputs(content, [[values]])
    assert outputs_of(content, values, rounding="litert") == [expected.tolist()]


def _rotation(size, width=32):
    options = {"hadamard_size": size, "random_binary_vector": [1] * size}
    return Layer("aeq.hadamard_rotation", [Tensor((3, width))], Tensor((3, width)), options)


@pytest.mark.parametrize("size", [1, 8, 32])
def test_hadamard_rotation_is_a_product_with_that_matrix(size):
    signs = [[(-1) ** (y & x).bit_count() for x in range(size)] for y in range(size)]
    dense = layers.dense(Tensor((3, 32)), 32, bias=False)
    dense.inputs[1] = constant(np.kron(np.eye(32 // size), signs) / size**0.5, np.float32)
    assert_equals_twin(model(_rotation(size)), model(dense))


@pytest.mark.parametrize(("size", "width"), [(12, 24), (16, 24), (0, 8)])
def test_a_rotation_that_does_not_fit_is_refused(size, width):
    assert "not a power of 2 that divides" in refusal(_rotation(size, width))


def test_a_float_convolution_with_equal_scales_rounds_its_input_as_with_one():
    layer = layers.conv(layers.int8(1, 6, 5, 8), 2, multiplier=0.01)
    content = model(retyped(layer, "float32 by int8"))
    noise = np.random.default_rng(0).uniform(-1, 3, (1, 6, 5, 8)).astype(np.float32)
    assert_reference_matches("litert", content, cases=[[noise]])
