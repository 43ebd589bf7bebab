"""Time is followed through each kind of layer, and only what is new or used is computed."""

import re

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.external.runtimes import run_onnxruntime
from codegen.harness.verify.layers import verify_layers
from codegen.harness.verify.streams import made_up_stream, with_reset
from codegen.ops import operator_of
from codegen.ops.interpreter import Interpreter
from codegen.target.options import Goal, Stream
from tests.support import layers, onnx_nets
from tests.support.builder import Layer, model
from tests.support.compiling import analysed, faults
from tests.support.onnx_nets import Net, assert_close
from tests.support.sliding import (
    assert_streams_alike,
    random_recording,
    reference_outputs,
    windows_of,
)


def macs(graph):
    return sum(operator_of(op).macs(op) for op in graph.ops)


def kinds(analysis):
    return [op.kind for op in analysis.followed.ops]


def streamed(stack, hop, **options):
    analysis = analysed(model(*stack), stream=Stream(hop), **options)
    assert_streams_alike(analysis.source, [analysis.followed], 1, hop)
    return analysis


def column(rows, *windows, depth=16):
    """Convolutions along time. Each window is its taps, its stride, its dilation and padding."""
    stack, source = [], layers.int8(1, rows, 1, depth, zero_point=9)
    for seed, (taps, stride, dilation, padding) in enumerate(windows):
        sides = (taps, 1), (stride, 1), (dilation, 1)
        stack.append(layers.conv(source, depth, *sides, padding, seed=seed))
        source = stack[-1].output
    return stack


def last_step(stack):
    _, rows, _, depth = stack[-1].output.shape
    return [*stack, layers.cut(stack[-1].output, [0, rows - 1, 0, 0], [1, 1, 1, depth])]


def test_unpadded_layers_compute_one_row_and_keep_only_what_is_read_again():
    analysis = streamed(column(11, (3, 1, 1, "VALID"), (5, 1, 2, "VALID")), 1)
    assert macs(analysis.graph) == (3 + 5) * 16 * 16
    assert analysis.stream.kept_bytes == (3 + 9) * 16
    assert analysis.graph.inputs[0].shape == (1, 1, 1, 16)


def test_rows_at_the_padded_ends_are_computed_again():
    analysis = streamed(column(40, (3, 1, 1, "SAME"), (3, 1, 1, "SAME")), 1)
    assert macs(analysis.graph) == (3 + 5) * 3 * 16 * 16


@pytest.mark.parametrize(("hop", "rows", "faster"), [(4, 3, ()), (1, 2, (4,)), (6, 6, (4, 8))])
def test_a_hop_that_does_not_suit_the_strides_still_gains(hop, rows, faster):
    analysis = streamed(column(63, (3, 2, 1, "VALID"), (3, 2, 1, "VALID")), hop)
    assert macs(analysis.graph) == rows * 3 * 16 * 16
    assert analysis.stream.faster_hops == faster


def test_a_flat_input_streams_by_whole_frames():
    image = layers.reshape(layers.int8(1, 20 * 16), 1, 20, 1, 16)
    analysis = streamed([image, layers.conv(image.output, 16, (3, 1), padding="VALID")], 32)
    assert macs(analysis.graph) == 2 * 3 * 16 * 16


@pytest.mark.slow
def test_a_long_dilation_takes_a_ring_and_a_mean_keeps_totals():
    stack = column(260, (3, 1, 1, "SAME"), (2, 1, 200, "VALID"))
    stack.append(layers.mean(stack[-1].output, [1, 2]))
    analysis = analysed(model(*stack), stream=Stream(2))
    assert {"RING", "RUNNING_TOTAL"} <= set(kinds(analysis))
    compiled = build(analysis)
    # Flash holds one row of each history's first value.
    assert all(buffer.initial.size <= 64 for buffer in compiled.plan.all_buffers if buffer.initial)
    assert faults(verify_layers(compiled, with_reset(made_up_stream(analysis, 0)))) == []


def test_an_integer_division_is_not_streamed_since_its_failure_must_last():
    a = layers.Tensor((1, 12, 4), "int32")
    analysis = analysed(model(Layer("DIV", [a, a], layers.like(a))), stream=Stream(1))
    (division,) = (op for op in analysis.graph.ops if op.kind == "DIV")
    assert division.output.shape == (1, 12, 4)


@pytest.mark.slow
def test_a_budget_gives_up_histories_one_by_one():
    stack = [layers.conv(layers.int8(1, 40, 6, 1), 16)]
    stack += (layers.conv(stack[-1].output, 16, seed=seed) for seed in range(2))
    stack.append(layers.mean(stack[-1].output, [1, 2]))
    content = model(*stack)
    fastest, least = (analysed(content, stream=Stream(1), goal=g) for g in (Goal.SPEED, Goal.RAM))
    budget = (fastest.plan.total_size + least.plan.total_size) // 2
    between = analysed(content, stream=Stream(1), ram=budget)
    assert least.plan.total_size <= between.plan.total_size <= budget < fastest.plan.total_size
    assert fastest.plan.cycles < between.plan.cycles < least.plan.cycles


def test_the_flash_goal_takes_pieces_only_for_a_large_gain():
    for rows, pieces in ((8, 1), (60, 2)):
        content = model(*column(rows, (3, 1, 1, "SAME"), depth=32))
        assert (
            kinds(analysed(content, stream=Stream(1), goal=Goal.FLASH)).count("CONV_2D") == pieces
        )


def test_a_model_that_cannot_gain_keeps_its_layers():
    content = model(*column(12, *[(9, 1, 2, "SAME")] * 2, depth=32))
    whole, sliding = analysed(content), analysed(content, stream=Stream(1))
    assert [op.kind for op in sliding.graph.ops].count("CONV_2D") == 2
    assert sliding.plan.cycles < 1.02 * whole.plan.cycles


def test_only_the_rows_that_the_last_step_needs_are_computed():
    stack = last_step(column(64, *((3, 1, dilation, "VALID") for dilation in (1, 2, 4))))
    analysis = analysed(model(*stack))
    assert_streams_alike(analysis.source, [analysis.followed], 1, 64)
    assert macs(analysis.graph) == (7 + 3 + 1) * 3 * 16 * 16


def _spectrogram(net):
    """As torchaudio's: centred frames, mel bands from the left, and layer normalisation."""
    signal = net.Pad(net.input(1, 1024), [0, 32, 0, 32], mode="reflect")
    frames = net.STFT(net.Unsqueeze(signal, [2]), 32, np.hanning(64).astype(np.float32), 64)
    power = net.ReduceSum(net.Mul(frames, frames), [3], keepdims=0)
    bands = net.MatMul(np.abs(net.weights(16, 33)), net.Transpose(power, perm=[0, 2, 1]))
    logs = net.Transpose(net.Log(net.Add(bands, 0.1)), perm=[0, 2, 1])
    even = net.LayerNormalization(logs, net.weights(16), net.weights(16))
    mixed = net.Conv(net.Transpose(even, perm=[0, 2, 1]), net.weights(32, 16, 3), pads=[2, 0])
    return net.ReduceMax(mixed, [2], keepdims=0)


def _image(net):
    """Time is the last axis of NCHW, and two branches are joined along the channels."""
    x = net.input(1, 4, 6, 40)
    wide, narrow = (net.Conv(x, net.weights(8, 4, 3, taps), pads=[1, 0, 1, 0]) for taps in (5, 1))
    joined = net.Concat(wide, net.Slice(narrow, [4], [40], [3]), axis=1)
    pooled = net.MaxPool(net.Relu(joined), kernel_shape=[2, 2], strides=[2, 2])
    return net.Gemm(net.Flatten(pooled), net.weights(3, 16 * 3 * 18), transB=1)


def _emphasis(net):
    """Differences of neighbours are joined to the first step, before a recurrent layer."""
    x = net.input(1, 30, 16)
    first, earlier, later = (net.Slice(x, [a], [b], [1]) for a, b in ((0, 1), (0, 29), (1, 30)))
    steps = net.Concat(first, net.Sub(later, net.Mul(earlier, 0.9)), axis=1)
    mixed = net.Softmax(
        net.MatMul(net.Tanh(net.MatMul(steps, net.weights(16, 64))), net.weights(64, 4))
    )
    weights = net.weights(1, 6, 4), net.weights(1, 6, 2)
    return net.GRU(net.Transpose(mixed, perm=[1, 0, 2]), *weights, hidden_size=2, outputs=2)[1]


@pytest.mark.parametrize(
    ("make", "hop", "axis", "options"),
    [
        (_spectrogram, 32, 1, {}),
        pytest.param(_spectrogram, 48, 1, {}, marks=pytest.mark.slow),
        (_image, 2, 3, {}),
        pytest.param(_image, 2, 2, {"channels_last": True}, marks=pytest.mark.slow),
        pytest.param(_emphasis, 1, -2, {}, marks=pytest.mark.slow),
    ],
)
def test_onnx_runtime_gives_the_same_on_each_window(make, hop, axis, options, tmp_path):
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    path = (net := Net()).save(tmp_path, make(net))
    analysis = onnx_nets.analysed(path, stream=Stream(hop, axis), **options)
    window, graph = analysis.source.inputs[0], analysis.followed
    assert macs(graph) < 0.3 * macs(analysis.source)
    recording = random_recording(window, analysis.stream.axis, window.shape[axis] + 4 * hop)
    hops, windows = zip(*windows_of(recording, window, analysis.stream.axis, hop), strict=True)
    filed = [[np.moveaxis(own, -1, 1).copy() if options else own] for own in windows]
    interpreter = Interpreter(graph)
    for newest, theirs in zip(hops, run_onnxruntime(path, filed), strict=True):
        assert_close(reference_outputs(interpreter, graph, newest), theirs)


@pytest.mark.slow
def test_the_c_of_centred_frames(tmp_path):
    path = (net := Net()).save(tmp_path, _spectrogram(net))
    analysis = onnx_nets.analysed(path, stream=Stream(32))
    assert kinds(analysis).count("STFT") == 2
    assert faults(verify_layers(build(analysis), made_up_stream(analysis, 0))) == []


def test_a_transformer_computes_only_the_token_that_it_gives(tmp_path):
    x = (net := Net()).input(1, 32, 16)
    queries, keys, values = (net.MatMul(x, net.weights(16, 16)) for _ in range(3))
    scores = net.Softmax(net.MatMul(queries, net.Transpose(keys, perm=[0, 2, 1])))
    mixed = net.Add(net.Add(x, net.weights(32, 16)), net.MatMul(scores, values))
    path = net.save(tmp_path, net.Gather(net.MatMul(mixed, net.weights(16, 16)), 0, axis=1))
    analysis = onnx_nets.analysed(path)
    # The keys and the values are needed whole.
    assert macs(analysis.graph) == (2 * 32 + 2) * 16 * 16 + 2 * 32 * 16
    graph, case = analysis.followed, onnx_nets.random_case(analysis)
    ours = reference_outputs(Interpreter(graph), graph, *case)
    assert_close(ours, onnx_nets.runtime_outputs(path, case))


def test_pieces_of_different_sizes_may_take_one_nest_from_two_instruction_sets():
    tables = [Layer("HARD_SWISH", [x], layers.like(x)) for x in map(layers.int8, (2, 512))]
    compiled = build(analysed(model(*tables), "x86-avx2"))
    assert len({step.backend for step in compiled.plan.schedule.steps}) == 2
    defined = re.findall(r"void (look_up\w+)\(", compiled.sources["net_private.h"])
    assert len(set(defined)) == len(defined) == 2
