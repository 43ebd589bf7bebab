"""NonMaxSuppression and NonZero, and the nodes that work on the rows which they choose."""

import io

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

import lite2c
from codegen.emit.build import build
from codegen.harness.inputs.input_files import outputs_archive
from codegen.harness.verify.layers import verify
from codegen.ops import operator_of
from codegen.ops.interpreter import Interpreter, operands
from tests.support.compiling import faults, need_tools
from tests.support.onnx_nets import Net, analysed, assert_close, reference_outputs, runtime_outputs

_BOXES, _NO_LIMIT = 12, 2**63 - 1


def _detector(net, classes=1, most=_NO_LIMIT, **attributes):
    """The boxes as [box, 4], the chosen rows, and the chosen boxes' numbers."""
    boxes, scores = net.input(1, _BOXES, 4), net.input(1, classes, _BOXES)
    chosen = net.NonMaxSuppression(boxes, scores, [most], 0.2, 0.5, **attributes)
    return net.Squeeze(boxes, [0]), chosen, net.Gather(chosen, 2, axis=1)


def _cases(analysis, *tops):
    """For each top score, boxes that often overlap, and scores that often tie."""
    rng, (boxes, scores) = np.random.default_rng(0), analysis.source.inputs
    return [
        [
            rng.uniform(0, 1, boxes.shape).astype(np.float32),
            rng.uniform(0, top, scores.shape).round(1).astype(np.float32),
        ]
        for top in tops
    ]


def _fails(analysis, case):
    values = Interpreter(analysis.source).run(case)
    return any(operator_of(op).fails(op, operands(op, values)) for op in analysis.source.ops)


def _check(net, folder, outputs, tops=(1, 0.7, 0.4), in_c=False):
    path = net.save(folder, *outputs)
    analysis = analysed(path)
    cases = _cases(analysis, *tops)
    for case in cases:
        assert_close(reference_outputs(analysis, case), runtime_outputs(path, case))
        assert not _fails(analysis, case)
    if in_c:
        need_tools("host")
        assert faults(verify(build(analysis), dict(zip(map(str, tops), cases, strict=True)))) == []
    return analysis


@pytest.mark.slow
@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_of_several_classes(centres, tmp_path):
    net = Net()
    boxes, chosen, numbers = _detector(net, classes=3, most=3, center_point_box=centres)
    every = net.NonMaxSuppression("x0", "x1", [_NO_LIMIT], 0.5, center_point_box=centres)
    filtered = net.NonZero(net.Greater("x1", 0.6))
    outputs = [chosen, net.Gather(boxes, numbers), every, filtered]
    analysis = _check(net, tmp_path, outputs, in_c=True)
    assert [own.tensor.shape for own in analysis.graph.user_outputs][:2] == [(9, 3), (9, 4)]


def test_padding_has_no_effect_on_what_follows(tmp_path):
    net = Net()
    boxes, chosen, numbers = _detector(net)
    found = net.Sub(net.Gather(boxes, numbers), 2.0)
    lefts, count = net.Gather(found, 0, axis=1), net.Shape(found, end=1)
    outputs = [
        *(getattr(net, f"Reduce{kind}")(found, [0]) for kind in ("Sum", "Mean", "Max", "Prod")),
        net.ReduceMin(found, [1], keepdims=0),
        net.ArgMax(found, axis=0),
        net.Softmax(lefts),
        *net.TopK(lefts, count, outputs=2),
        net.Gather(found, -1),
        net.Size(found),
        net.Concat(found, net.Slice(found, [1], [3]), boxes, axis=0),
        net.Reshape(net.Reshape(found, [-1]), [-1, 2]),
        net.Transpose(net.Unsqueeze(net.MatMul(found, net.weights(4, 2)), [0])),
        net.Add(net.Range(0, net.Squeeze(count), 1), numbers),
        net.Expand(boxes_row := net.Slice(boxes, [0], [1]), net.Shape(found)),
        net.Mul(net.ConstantOfShape(net.Shape(found)), boxes_row),
        # In the padding, these divisors are 0.
        net.Gather(boxes, net.Div(net.Cast(numbers, to=6), _zero_in_padding(net, found))),
        net.GatherND("x1", chosen),
    ]
    _check(net, tmp_path, outputs, tops=(1, 0.7))


def _zero_in_padding(net, found):
    real = net.Range(0, net.Squeeze(net.Shape(found, end=1)), 1)
    return net.Cast(net.Less(real, net.Squeeze(net.Shape(found, end=1))), to=6)


def test_a_filter_then_suppression_then_padding_to_a_fixed_count(tmp_path):
    """As Ultralytics exports a detector."""
    net = Net()
    boxes = net.Squeeze(net.input(1, _BOXES, 4), [0])
    scores = net.Reshape(net.input(1, 1, _BOXES), [-1])
    mask = net.Greater(scores, 0.5)
    boxes, scores = (net.GatherND(x, net.Transpose(net.NonZero(mask))) for x in (boxes, scores))
    inputs = net.Unsqueeze(boxes, [0]), net.Unsqueeze(scores, [0, 1])
    chosen = net.NonMaxSuppression(*inputs, [_NO_LIMIT], 0.3)
    numbers = net.Slice(net.Squeeze(net.Gather(chosen, [2], axis=1), [1]), [0], [5])
    best = net.Reshape(net.Gather(scores, numbers), [-1, 1])
    rows = net.Concat(net.Gather(boxes, numbers), best, axis=1)
    pads = net.Concat([0, 0], net.Sub(5, net.Shape(rows, end=1)), [0], axis=0)
    analysis = _check(net, tmp_path, [net.Pad(rows, pads)])
    assert [(t.shape, analysis.graph.row_counts) for t in analysis.graph.outputs] == [((5, 5), {})]


def test_a_branch_for_no_boxes(tmp_path):
    """As torchvision's `batched_nms` has."""
    net = Net()
    _, _, numbers = _detector(net)
    is_empty = net.Equal(net.ReduceProd(net.Shape(numbers), keepdims=0), 0)
    results = net.Identity(np.zeros(0, np.int64)), net.Sub(numbers, net.ReduceMin(numbers))
    otherwise, then = [net.nodes.pop(), net.nodes.pop()][::-1], [net.nodes.pop()]
    branches = {
        f"{role}_branch": helper.make_graph(nodes, role, [], [ValueInfoProto(name=name)])
        for role, nodes, name in zip(("then", "else"), (then, otherwise), results, strict=True)
    }
    _check(net, tmp_path, [net.If(is_empty, **branches)])


def test_a_row_past_the_count_makes_the_run_fail(tmp_path):
    net = Net()
    analysis = analysed(net.save(tmp_path, net.Gather(_detector(net)[1], 0)))
    assert [_fails(analysis, case) for case in _cases(analysis, 1, 0.4)] == [False, True]


@pytest.mark.parametrize(
    "after",
    [
        lambda net, found, boxes: net.CumSum(found, 0, reverse=1),
        lambda net, found, boxes: net.Add(found, boxes),
        lambda net, found, boxes: net.Slice(found, [-2], [_NO_LIMIT]),
        lambda net, found, boxes: net.Reshape(net.Transpose(found), [-1]),
        lambda net, found, boxes: net.MatMul(net.Transpose(found), found),
        lambda net, found, boxes: net.MeanVarianceNormalization(net.Tile(found, [2, 1]), axes=[0]),
        lambda net, found, boxes: net.Add(found, net.Slice(found, [0], [5])),
    ],
)
def test_what_padding_would_spoil_is_refused(after, tmp_path):
    net = Net()
    boxes, _, numbers = _detector(net)
    (obstacle,) = analysed(
        net.save(tmp_path, after(net, net.Gather(boxes, numbers), boxes))
    ).obstacles
    assert "count is known only at run time" in obstacle.cause
    assert "--outputs" in obstacle.remedy


@pytest.mark.slow
@pytest.mark.parametrize("arena", ["static", "instance"])
def test_users_get_only_the_chosen_rows(arena, tmp_path):
    need_tools("host")
    net = Net()
    _, chosen, numbers = _detector(net)
    path = net.save(tmp_path, chosen, net.Gather("x0", numbers, axis=1))
    model = lite2c.load(path, name="m", arena=arena)
    assert [end["counted_axis"] for end in model.outputs] == [0, 1]
    cases = _cases(model.analysis, 1, 0.4)
    runs = model.run_sequence(cases)
    for case, outputs in zip(cases, runs, strict=True):
        assert_close(outputs, runtime_outputs(path, case))
    saved = np.load(io.BytesIO(outputs_archive(model.build.graph, runs)))
    count = len(runs[0][0])
    assert (saved["output_1"].shape, list(saved["output_1_rows"])) == ((1, count, 4), [count, 0])
    assert "int m_output_1_rows(" in model.compile().files["m.h"].decode()
    if arena == "static":
        assert model.verify(cases, against="onnxruntime")["ok"]
