"""A label may differ from another program's at a near tie, and nowhere else."""

import numpy as np
import pytest

from codegen.harness.verify.decisions import outputs_at_near_ties, run_deciding_alike
from codegen.ops.interpreter import Interpreter
from tests.support.onnx_nets import Net, analysed


@pytest.fixture
def graph(tmp_path):
    net = Net()
    return analysed(net.save(tmp_path, net.ArgMax(net.Exp(net.input(3)), keepdims=0))).source


@pytest.mark.parametrize(("gap", "labels"), [(1e-6, {0, 1}), (1e-3, {0})])
def test_only_a_near_tie_allows_another_label(gap, labels, graph):
    case = [np.float32([1, 1 - gap, 0])]
    assert {label.item() for (label,) in outputs_at_near_ties(graph, case)} == labels


@pytest.mark.parametrize(("error", "label"), [(1e-5, 1), (0.1, 0)])
def test_the_reference_takes_a_decision_over_only_from_close_inputs(error, label, graph):
    seen = Interpreter(graph).run([np.float32([1, 1 + error, 0])])
    values = run_deciding_alike(Interpreter(graph), graph, [np.float32([1, 1, 0])], seen)
    assert values[graph.outputs[0].id] == label
