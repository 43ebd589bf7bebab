"""GRU, LSTM and RNN between a DequantizeLinear and a QuantizeLinear run in fixed point."""

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.target.options import Weights
from tests.support.compiling import need_tools
from tests.support.guards import guarded, layer_faults
from tests.support.onnx_nets import (
    Net,
    analysed,
    kinds,
    random_case,
    reference_outputs,
    runtime_outputs,
)

_CELLS = (
    ("LSTM", 4, {}),
    ("GRU", 3, {"linear_before_reset": 1}),
    ("GRU", 3, {}),
    ("RNN", 1, {}),
    ("RNN", 1, {"activations": ["Relu"]}),
)
_RANGE = 4


def recurrence(net, n, steps=None):
    """Returns the rounded outputs of a layer whose kind, sizes and options follow from `n`."""
    kind, gates, own = _CELLS[n % 5]
    direction = ("forward", "reverse", "bidirectional")[n % 3]
    sides = 1 + (direction == "bidirectional")
    steps, batch = steps or 1 + n * 3 % 11, 1 + n % 4 // 3
    depth, units = 1 + n * 7 % 19, 1 + n * 11 % 43
    dtype = "int16" if n % 4 == 1 else "int8"
    own = {**own, "clip": 1.5} if n % 7 == 3 or n == 5 else dict(own)
    if "activations" in own:
        own["activations"] = own["activations"] * sides
    inputs = [net.rounded(net.input(steps, batch, depth), -1, 1 if n % 2 else 1.5, dtype)]
    inputs += (net.quantised_weights(sides, gates * units, size, axis=1) for size in (depth, units))
    inputs.append(4 * net.weights(sides, 2 * gates * units))
    states = 1 + (kind == "LSTM")
    if n % 2:
        first = (net.Mul(net.input(sides, batch, units), 3.0) for _ in range(states))
        inputs += "", *(net.rounded(x, -_RANGE, _RANGE, dtype) for x in first)
    elif n % 4:
        inputs += "", *(net.weights(sides, batch, units) for _ in range(states))
    results = getattr(net, kind)(
        *inputs, hidden_size=units, direction=direction, outputs=1 + states, **own
    )
    wanted = (results, results[:1], results[1:], results[-1:])[n // 5 % 4]
    return [net.rounded(result, -_RANGE, _RANGE, dtype) for result in wanted]


def _saved(folder, numbers, steps=None):
    net = Net()
    return net.save(folder, *(y for n in numbers for y in recurrence(net, n, steps)))


def _differences(path, analysis):
    case = random_case(analysis)
    pairs = zip(reference_outputs(analysis, case), runtime_outputs(path, case), strict=True)
    return [np.abs(ours - theirs) for ours, theirs in pairs]


@pytest.mark.parametrize(
    ("numbers", "steps"),
    [(range(5), None), pytest.param(range(5, 20), 200, marks=pytest.mark.slow)],
)
def test_results_are_within_a_step_or_a_thousandth_of_onnx_runtimes(numbers, steps, tmp_path):
    path = _saved(tmp_path, numbers, steps)
    analysis = analysed(path)
    # One pass gives all the results of a direction.
    assert kinds(analysis).count("INTEGER_RECURRENCE") == sum(1 + n % 3 // 2 for n in numbers)
    assert "RECURRENCE" not in kinds(analysis)
    makers = {op.output.id: op for op in analysis.source.ops}
    for end, found in zip(analysis.source.outputs, _differences(path, analysis), strict=True):
        step = makers[end.id].input(0).scale
        assert found.max() <= max(1.01 * step, _RANGE / 1000)
        assert found.mean() <= max(step / 10, _RANGE / 5000)


@pytest.mark.parametrize("cause", ["float output", "float state", "peepholes", "huge weights"])
def test_a_layer_that_fixed_point_would_change_stays_in_float(cause, tmp_path):
    net = Net()
    gain = np.float32(1e4 if cause == "huge weights" else 0.01)
    weights = [
        net.DequantizeLinear(net.rng.integers(-127, 128, (1, 16, 4), np.int8), gain)
        for _ in range(2)
    ]
    state = net.input(1, 1, 4) if cause == "float state" else ""
    peepholes = net.weights(1, 12) if cause == "peepholes" else ""
    x = net.rounded(net.input(3, 1, 4), -1, 1)
    y = net.LSTM(x, *weights, "", "", state, "", peepholes, hidden_size=4)
    analysis = analysed(net.save(tmp_path, y if cause == "float output" else net.rounded(y, -1, 1)))
    assert "RECURRENCE" in kinds(analysis) and "INTEGER_RECURRENCE" not in kinds(analysis)


@pytest.mark.slow
def test_flash_does_not_grow_with_the_sequence(tmp_path):
    short, long = (build(analysed(_saved(tmp_path, [0, 2], n), "cortex-m4")) for n in (20, 900))
    lengths = [sum(map(len, own.sources.values())) for own in (short, long)]
    assert lengths[1] < 1.02 * lengths[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "numbers", "weights"),
    [
        ("host", range(5, 15), Weights.LINKED),
        ("host", range(5), Weights.SEPARATE),
        ("cortex-m4", range(5), Weights.LINKED),
        ("cortex-m55", range(15, 20), Weights.LINKED),
        ("cortex-m0plus", range(3), Weights.LINKED),
    ],
    ids=str,
)
def test_the_c_gives_the_references_bits(target, numbers, weights, tmp_path):
    need_tools(target)
    compiled = build(analysed(_saved(tmp_path, numbers), target, weights=weights))
    own = {"cortex-m4": "_1x4", "cortex-m55": "_mve"}.get(target, "_blocked")
    names = [step.kernel.name for step in compiled.plan.schedule.steps]
    assert {name.endswith(own) for name in names if name.startswith("recurrence")} == {True}
    assert layer_faults(guarded(compiled) if weights is Weights.LINKED else compiled) == []
