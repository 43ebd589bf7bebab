"""Scatters and gathers by run-time indices, bitwise operators, volumes and pictures of bytes."""

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.harness.verify.layers import verify
from tests.support.compiling import faults, need_tools
from tests.support.onnx_nets import (
    Net,
    analysed,
    assert_c_matches_reference,
    assert_close,
    assert_matches_runtime,
    kinds,
    random_case,
    reference_outputs,
    runtime_outputs,
)


def _cache(net):
    """As PyTorch writes `keys[:, :, place] = new`."""
    keys, place, new = net.input(1, 4, 32, 8), net.input(1, 1, dtype="int64"), net.input(1, 1, 4, 8)
    written = net.ScatterND(net.Transpose(keys, perm=[2, 0, 1, 3]), place, new)
    return net.Transpose(written, perm=[1, 2, 0, 3])


@pytest.mark.slow
def test_scatters_and_gathers_match_the_runtime_and_check_their_indices(tmp_path):
    net = Net()
    outputs, data = [_cache(net)], net.input(4, 5, 3)
    rows, places = net.input(6, 2, dtype="int64"), net.input(3, 4, 3, dtype="int32")
    blocks, values = net.input(6, 3), net.input(3, 4, 3)
    whole, steps = (net.Cast(net.Mul(x, 100.0), to=3) for x in (data, values))
    for reduction in ("none", "add", "mul", "max", "min"):
        outputs.append(net.ScatterND(data, rows, blocks, reduction=reduction))
        outputs.append(net.ScatterElements(data, places, values, axis=1, reduction=reduction))
        outputs.append(net.ScatterElements(whole, places, steps, axis=-2, reduction=reduction))
    outputs.append(net.ScatterND(net.weights(4, 5, 3), rows, blocks))
    outputs.append(net.ScatterND(net.Transpose(data, perm=[1, 0, 2]), rows, blocks))
    outputs.append(net.GatherElements(data, places, axis=1))
    path = net.save(tmp_path, *outputs)
    analysis = analysed(path)
    case = random_case(analysis)
    good = [net.rng.integers(-4, 4, x.shape, x.dtype) if x.dtype.kind == "i" else x for x in case]
    assert_close(reference_outputs(analysis, good), runtime_outputs(path, good))
    need_tools("host")
    assert faults(verify(build(analysis), {"in range": good, "out of range": case})) == []


def test_a_scatter_can_take_means(tmp_path):
    net = Net(opset=29)
    means = net.ScatterND(
        net.input(3), net.input(2, 1, dtype="int64"), net.input(2), reduction="mean"
    )
    case = [np.float32([1, 2, 3]), np.array([[0], [-3]]), np.float32([3, 8])]
    assert reference_outputs(analysed(net.save(tmp_path, means)), case)[0].tolist() == [4, 2, 3]


def test_a_cache_is_written_in_place(tmp_path):
    net = Net()
    analysis = analysed(net.save(tmp_path, _cache(net)))
    assert kinds(analysis) == ["SCATTER"]
    assert build(analysis).plan.total_size < 1.1 * analysis.source.inputs[0].nbytes


@pytest.mark.slow
def test_bitwise_operators_of_every_width(tmp_path):
    net, outputs = Net(), []
    for dtype in ("uint8", "int16", "uint32", "int64", "uint64"):
        a, b = net.input(3, 8, dtype=dtype), net.input(8, dtype=dtype)
        outputs += [net.BitwiseAnd(a, b), net.BitwiseOr(a, b), net.BitwiseXor(a, b)]
        outputs.append(net.BitwiseNot(a))
        for direction in ("LEFT", "RIGHT") * dtype.startswith("u"):
            outputs.append(net.BitShift(a, np.arange(8, dtype=dtype), direction=direction))
    assert_c_matches_reference(assert_matches_runtime(net.save(tmp_path, *outputs), share=0))


@pytest.mark.slow
def test_shifts_keep_the_sign_and_may_pass_the_width(tmp_path):
    net, outputs = Net(opset=28), []
    for dtype in ("int8", "int32", "int64", "uint16"):
        counts = np.array([0, 3, 7, 8, 16, 32, 64, -1]).astype(dtype)
        values = net.input(8, dtype=dtype)
        outputs += [net.BitShift(values, counts, direction=way) for way in ("LEFT", "RIGHT")]
    analysis = analysed(net.save(tmp_path, *outputs))
    case = [np.full(8, -9).astype(tensor.dtype.numpy) for tensor in analysis.source.inputs]
    left, right, *_ = reference_outputs(analysis, case)
    assert (list(left), list(right)) == ([-9, -72, -128] + [0] * 5, [-9, -2] + [-1] * 6)
    assert_c_matches_reference(analysis)


def test_convolutions_of_three_dimensions(tmp_path):
    net = Net()
    video, bias = net.input(2, 4, 5, 6, 7), net.weights(4)
    outputs = [
        net.Conv(video, net.weights(4, 4, 3, 3, 2), bias, pads=[1, 0, 1, 2, 1, 0]),
        net.Conv(video, net.weights(6, 2, 2, 3, 3), group=2, strides=[2] * 3, dilations=[2, 1, 1]),
        net.Conv(video, net.weights(4, 1, 3, 3, 3), group=4, auto_pad="SAME_LOWER"),
        net.Conv(video, net.weights(4, 4, 3, 1, 1), bias, pads=[1, 0, 0] * 2, strides=[2, 1, 1]),
        net.Conv(video, net.weights(4, 4, 1, 3, 3)),
        net.ConvTranspose(video, net.weights(4, 2, 2, 3, 2), strides=[2, 1, 2]),
    ]
    assert_matches_runtime(net.save(tmp_path, *outputs))


@pytest.mark.slow
def test_a_quantised_convolution_of_three_dimensions_stays_in_integers(tmp_path):
    net = Net()
    video = net.rounded(net.input(1, 4, 5, 6, 6), -1, 1)
    for kernel, pads in (((3, 3, 3), [1] * 6), ((3, 1, 1), [0] * 6)):
        video = net.Conv(video, net.quantised_weights(4, 4, *kernel), pads=pads)
        video = net.rounded(net.Relu(video), 0, 1)
    analysis = assert_matches_runtime(net.save(tmp_path, video), margin=0.005, target="cortex-m4")
    convolutions = [op for op in analysis.graph.ops if op.kind == "CONV_2D"]
    assert [op.output.dtype for op in convolutions] == ["int8", "int8"]
    assert_c_matches_reference(analysis)


@pytest.mark.parametrize(
    ("before", "after"), [((1, 3, 240, 320), (1, 3, 96, 96)), ((12, 16, 3), (8, 9, 3))]
)
def test_a_picture_of_bytes_is_resized_in_integers(before, after, tmp_path):
    net = Net()
    resized = net.Resize(net.input(*before, dtype="uint8"), "", "", after, mode="linear")
    # ONNX Runtime cuts the fraction off, where the standard's reference rounds.
    analysis = assert_matches_runtime(net.save(tmp_path, resized), margin=1)
    assert all(op.output.dtype.is_integer for op in analysis.graph.ops)
