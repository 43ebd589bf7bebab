"""A state that is cut, transposed, updated and rejoined at random gives the same results."""

import os

import numpy as np
import pytest

from codegen.ops.interpreter import Interpreter
from tests.support.onnx_nets import Net, analysed, random_case


def updated(net, old, fresh, shape):
    """A next value of `old`, and a tensor that the model reads on the way."""
    rng, axis = net.rng, int(net.rng.integers(2))
    size, way = shape[axis], rng.integers(6)
    first = int(rng.integers(1, max(size, 2)))

    def cut(source, start, stop):
        return net.Slice(source, [start], [stop], [axis])

    newest = net.Tanh(net.Slice(fresh, [0, 0], [first if i == axis else shape[i] for i in (0, 1)]))
    if way == 0:
        new, read = updated(net, net.Transpose(old), fresh, shape[::-1])
        return net.Transpose(new), read
    if way == 1 and size > 1:
        halves = (
            updated(net, cut(old, a, b), fresh, [b - a if i == axis else shape[i] for i in (0, 1)])
            for a, b in ((0, first), (first, size))
        )
        news, reads = zip(*halves, strict=True)
        sums = (net.ReduceSum(net.Sin(read)) for read in reads)
        return net.Concat(*news[:: rng.choice([1, -1])], axis=axis), net.Add(*sums)
    if way == 2:
        window = net.Concat(old, newest, axis=axis)
        return cut(window, first, first + size), rng.choice([window, old])
    if way == 3 and size > 1:
        window = net.Concat(cut(old, first, size), newest, axis=axis)
        return window, rng.choice([window, old])
    if way == 4:
        row = net.Slice(fresh, [0, 0], [1, shape[1]])
        new = net.ScatterND(old, np.array([[rng.integers(shape[0])]]), row)
        return new, rng.choice([new, old, net.Sub(new, old)])
    return net.Add(net.Sin(old), net.Slice(fresh, [0, 0], shape)), old


@pytest.mark.parametrize("seed", range(int(os.environ.get("LITE2C_NETWORKS", "8"))))
def test_the_rewritten_state_gives_the_same_outputs(seed, tmp_path):
    net = Net(seed=seed)
    fresh, old = net.input(6, 6), net.input(4, 5)
    halfway, first = updated(net, old, fresh, [4, 5])
    new, second = updated(net, halfway, fresh, [4, 5])
    outputs = (net.Cos(net.CumSum(net.Reshape(str(t), [-1]), np.array(0))) for t in (first, second))
    analysis = analysed(net.save(tmp_path, *outputs, new), state={old: new})
    # The plan's checker finds an update in place that comes too early.
    assert analysis.plan
    runs = [(Interpreter(graph), graph) for graph in (analysis.source, analysis.graph)]
    for run in range(6):
        case = random_case(analysis, run)
        expected, actual = (
            [values[t.id].tolist() for t in graph.outputs]
            for values, graph in ((interpreter.run(case), graph) for interpreter, graph in runs)
        )
        assert actual == expected
