"""ONNX's branches, loops and sequences, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

from codegen.emit.build import build
from codegen.support.errors import Refusal
from tests.support.onnx_nets import (
    Net,
    analysed,
    assert_c_matches_reference,
    assert_close,
    assert_matches_runtime,
    kinds,
    reference_outputs,
    runtime_outputs,
)


def graph_of(net, make, **inputs):
    """The nodes that `make` adds, as a graph whose inputs have these names and types."""
    start, outer = len(net.nodes), f"g{len(net.nodes)}"
    names = [f"{outer}_{name}" for name in inputs]
    results = [net.Identity(result) for result in make(*names)]
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(own)), None)
        if own != "sequence"
        else helper.make_tensor_sequence_value_info(name, onnx.TensorProto.FLOAT, None)
        for name, own in zip(names, inputs.values(), strict=True)
    ]
    for info in described:
        if info.name.endswith(("_turn", "_go")):
            info.type.tensor_type.shape.SetInParent()
    nodes = [node for node in net.nodes[start:] if node]
    # The empty places keep the names of later nodes apart from these.
    net.nodes[start:] = [None] * (len(net.nodes) - start)
    ends = [onnx.ValueInfoProto(name=name) for name in results]
    return helper.make_graph(nodes, outer, described, ends)


def branch(net, condition, then, otherwise, outputs=1):
    graphs = {"then_branch": graph_of(net, then), "else_branch": graph_of(net, otherwise)}
    return net.If(condition, outputs=outputs, **graphs)


def loop(net, most, starts, initial, body, outputs=1, carried="float32"):
    types = {f"v{position}": carried for position in range(len(initial))}
    graph = graph_of(net, body, turn="int64", go="bool", **types)
    return net.Loop(most, starts, *initial, body=graph, outputs=outputs)


def saved(net, folder, *outputs):
    net.nodes = [node for node in net.nodes if node]
    return net.save(folder, *outputs)


def is_positive(net, x):
    return net.Greater(net.ReduceSum(x, keepdims=0), 0.0)


def run_time_branches(net, x):
    outer = net.MatMul(x, net.weights(4, 4))

    def then():
        inner = branch(net, is_positive(net, outer), lambda: [net.Neg(x)], lambda: [outer])
        return [net.Relu(outer), inner]

    def otherwise():
        return [np.ones((5, 4), np.float32), x]

    return branch(net, is_positive(net, x), then, otherwise, outputs=2)


def recurrence(net, x):
    def body(turn, go, h):
        h = net.Tanh(net.Add(net.Gather(x, turn), net.MatMul(h, net.weights(4, 4))))
        return [go, h, net.Mul(h, 2.0)]

    return loop(net, 5, True, [np.zeros(4, np.float32)], body, outputs=2)


def until_small(net, x):
    def is_large(values):
        return net.Greater(net.ReduceMax(values, keepdims=0), 0.1)

    def body(turn, go, a, b):
        half = net.Mul(b, 0.5)
        return [is_large(half), half, a]

    unlimited = loop(net, "", is_large(x), [x, net.Abs(x)], body, outputs=2)
    return [*unlimited, *loop(net, 3, True, [x, x], body, outputs=2)]


def counted_by_the_data(net, x):
    most = net.ArgMax(net.Reshape(x, [-1]), keepdims=0)
    return [loop(net, most, "", [x], lambda turn, go, v: [go, net.Add(v, net.Cast(turn, to=1))])]


def scan(net, x):
    def body(total, row, other):
        total = net.Add(total, net.Mul(row, net.ReduceSum(other)))
        return [total, total, row]

    graph = graph_of(net, body, total="float32", row="float32", other="float32")
    attributes = {
        "scan_input_axes": [0, -1],
        "scan_input_directions": [1, 0],
        "scan_output_axes": [1, 0],
        "scan_output_directions": [0, 1],
    }
    sources = np.zeros(4, np.float32), x, net.Transpose(x)
    return net.Scan(*sources, body=graph, num_scan_inputs=2, outputs=3, **attributes)


def growing(net, x):
    def body(turn, go, rows):
        return [net.Less(turn, 2), net.Concat(rows, net.Mul(rows, 2.0), axis=0), net.Neg(x)]

    return loop(net, "", True, [x], body, outputs=2)


def shape_from_a_loop(net, x):
    size = loop(net, 2, "", [[5]], lambda turn, go, n: [go, net.Add(n, n)], carried="int64")
    return [net.Neg(net.Reshape(x, size))]


def appending(net, x):
    rows = net.SplitToSequence(x, keepdims=0)

    def body(turn, go, found):
        return [go, net.SequenceInsert(found, net.Sigmoid(net.SequenceAt(rows, turn)), 0)]

    found = loop(net, net.SequenceLength(rows), "", [net.SequenceEmpty()], body, carried="sequence")
    return [net.ConcatFromSequence(net.SequenceErase(found, -2), axis=-1, new_axis=1)]


def mapping(net, x):
    parts = net.SplitToSequence(x, 2)
    graph = graph_of(net, lambda a, b: [net.Add(a, net.ReduceMax(b))], a="float32", b="float32")
    pair = net.SequenceConstruct(net.SequenceAt(net.SplitToSequence(x, [1, 3], axis=1), -1), x)
    joined = net.ConcatFromSequence(net.SequenceMap(parts, x, body=graph), axis=0)
    return [joined, net.ConcatFromSequence(pair, axis=1)]


# With the kinds of layer that must be left as control flow.
CASES = {
    run_time_branches: {"IF"},
    recurrence: {"WHILE"},
    until_small: {"WHILE"},
    counted_by_the_data: {"WHILE"},
    scan: {"WHILE"},
    growing: set(),
    shape_from_a_loop: set(),
    appending: set(),
    mapping: set(),
}


@pytest.mark.parametrize("make", CASES)
def test_the_reference_matches_the_runtime(make, tmp_path):
    net = Net()
    path = saved(net, tmp_path, *make(net, net.input(5, 4)))
    analysis = analysed(path)
    assert {"IF", "WHILE"} & set(kinds(analysis)) == CASES[make]
    assert [t.name for t in analysis.source.outputs] == list(analysis.source.output_keys)
    values = np.random.default_rng(0).uniform(-1, 1, (2, 5, 4)).astype(np.float32)
    for x in (*values, *-values):
        assert_close(reference_outputs(analysis, [x]), runtime_outputs(path, [x]))


@pytest.mark.slow
def test_the_c_matches_the_reference(tmp_path):
    net = Net()
    x = net.input(5, 4)
    path = saved(net, tmp_path, *(output for make in CASES for output in make(net, x)))
    assert_c_matches_reference(assert_matches_runtime(path))


def test_a_quantised_layer_in_a_branch_stays_in_integers(tmp_path):
    net = Net()
    x = net.rounded(net.input(1, 8), -1, 1)

    def dense():
        return [net.rounded(net.MatMul(x, net.quantised_weights(8, 8, axis=1)), -2, 2)]

    analysis = assert_matches_runtime(
        saved(net, tmp_path, branch(net, is_positive(net, x), dense, dense))
    )
    products = [op for op in analysis.source.all_ops if op.kind == "FULLY_CONNECTED"]
    assert [op.output.is_quantised for op in products] == [True, True]


def uneven_branches(net, x, n):
    return branch(net, net.Equal(n, 3), lambda: [x], lambda: [net.ReduceMax(x)])


def faulty_branch(net, x, n):
    return branch(net, net.Equal(n, 3), lambda: [net.Neg(x)], lambda: [net.Det(x)])


def scan_output(net, x, n):
    return loop(net, n, "", [], lambda turn, go: [go, net.Neg(x)])


@pytest.mark.parametrize("make", [uneven_branches, faulty_branch, scan_output])
def test_a_refusal_names_the_input_that_decides_and_fixing_that_works(make, tmp_path):
    net = Net()
    path = saved(net, tmp_path, make(net, net.input(4, 4), net.input(dtype="int64")))
    with pytest.raises(Refusal, match="--fix-input x1=VALUE"):
        build(analysed(path))
    x = np.eye(4, dtype=np.float32)
    ours = reference_outputs(analysed(path, fixed_inputs={"x1": (3,)}), [x])
    assert_close(ours, runtime_outputs(path, [x, np.array(3)]))


def test_a_loop_that_never_ends_is_refused(tmp_path):
    net = Net()
    endless = loop(net, "", True, [net.input(2)], lambda turn, go, v: [go, net.Neg(v)])
    with pytest.raises(Refusal, match="more than 65,536 turns"):
        build(analysed(saved(net, tmp_path, endless)))
