"""Small float ONNX models for `quantize`, and what its results lose in ONNX Runtime."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx

import codegen
from codegen.external.child import Dependency
from codegen.external.quantisers import FOR_ONNX
from tests.support.onnx_nets import Net, runtime_outputs
from tests.support.oracles import need_library


def in_this_process(monkeypatch):
    """Runs the quantisers here, since starting a process would take most of a test's time."""
    need_library(FOR_ONNX)
    monkeypatch.setattr(
        Dependency, "hosting", lambda _, remedy, make, *args: nullcontext(make(*args))
    )


def quantised(net, *outputs, samples=None, **options):
    """Writes net.onnx and q.onnx. Returns the report, and both models' outputs on the samples."""
    import onnxruntime

    onnx.save(onnx.shape_inference.infer_shapes(net.model(*outputs)), "net.onnx")
    shapes = [[size.dim_value for size in end.type.tensor_type.shape.dim] for end in net.inputs]
    samples = samples or [net.rng.normal(size=(16, *shape)) for shape in shapes]
    samples = [rows.astype(np.float32) for rows in samples]
    data = {end.name: rows for end, rows in zip(net.inputs, samples, strict=True)}
    found = codegen.quantize("net.onnx", data, "q.onnx", **options)

    real, result = onnx.load("net.onnx"), onnx.load("q.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert [each.domain for each in result.opset_import] == [""]
    assert result.graph.input == real.graph.input
    assert [end.name for end in result.graph.output] == list(outputs)
    # It also loads with the optimisations that are on by default.
    onnxruntime.InferenceSession("q.onnx")

    def run(name):
        runs = [runtime_outputs(Path(name), case) for case in zip(*samples, strict=True)]
        return list(map(np.stack, zip(*runs, strict=True)))

    return found, run("q.onnx"), run("net.onnx")


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def random_net(seed):
    """Returns a net of a few layers on a 1x4x4x4 image, and its output."""
    net = Net(opset=(17, 21)[seed % 2], seed=seed)
    value = net.Conv(net.input(1, 4, 4, 4), net.weights(4, 4, 1, 1))
    for _ in range(3):
        value = _LAYERS[net.rng.integers(len(_LAYERS))](net, value)
    return net, value


def _pick(net, *choices):
    return choices[net.rng.integers(len(choices))]


def _values(net, *shape):
    return net.rng.uniform(0.5, 2, shape).astype(np.float32)


def _gemm(net, x):
    bias = _pick(net, (), (1,), (8,), (1, 8), (8, 1), (8, 8), (1, 1))
    left = net.Reshape(x, [8, 8])
    right = _pick(net, net.weights(8, 8), net.weights(8, 8), left)
    result = net.Gemm(
        left,
        right,
        _pick(net, _values(net, *bias), _values(net, *bias), left),
        alpha=_pick(net, 1.0, -0.5),
        beta=_pick(net, 1.0, 2.0, 0.0, -1.0),
        transA=_pick(net, 0, 1),
        transB=_pick(net, 0, 1),
    )
    return net.Reshape(result, [1, 4, 4, 4])


def _deconvolution(net, x):
    groups = _pick(net, 1, 2, 4)
    weights = net.weights(4, 4 // groups, 3, 3)
    return net.ConvTranspose(x, weights, _values(net, 4), group=groups, pads=[1] * 4)


def _layer_normalisation(net, x):
    shape = _pick(net, (4,), (4, 4), (4, 4, 4))
    return net.LayerNormalization(x, _values(net, *shape), _values(net, *shape), axis=-len(shape))


def _tied_weights(net, x):
    weights = net.Identity(net.weights(4, 4))
    rows = net.Gemm(net.Reshape(x, [16, 4]), weights, transB=1)
    return net.Reshape(net.MatMul(rows, weights), [1, 4, 4, 4])


def _masked_softmax(net, x):
    mask = np.triu(np.full((4, 4), _pick(net, -1e4, -1e9, -np.inf), np.float32), 1)
    return net.Softmax(net.Add(x, mask))


def _normalised_by_hand(net, x):
    power = net.GlobalAveragePool(net.Mul(x, x))
    return net.Div(x, net.Sqrt(net.Add(power, 1e-2)))


def _in_halves(net, x):
    left, right = net.Split(x, [2, 2], axis=1, outputs=2)
    return net.Concat(net.Sigmoid(right), left, axis=1)


_LAYERS = (
    _gemm,
    _gemm,
    _deconvolution,
    _layer_normalisation,
    _tied_weights,
    _masked_softmax,
    _normalised_by_hand,
    _in_halves,
    lambda net, x: net.Conv(x, net.weights(4, 2, 3, 3), "", group=2, pads=[1] * 4),
    lambda net, x: net.Clip(x, *_pick(net, (0.5, 3.0), (-2.0, -0.25), (0.0, 6.0), ("", 0.5))),
    lambda net, x: net.MatMul(x, net.weights(*_pick(net, (4, 4), (4, 4, 4), (1, 1, 4, 4)))),
    lambda net, x: net.MatMul(net.weights(4, 4), x),
    lambda net, x: net.Add(net.MatMul(x, net.weights(4, 4)), _values(net, *_pick(net, [1], [4]))),
    lambda net, x: net.BatchNormalization(net.Tanh(x), *(_values(net, 4) for _ in range(4))),
    lambda net, x: net.InstanceNormalization(net.Mul(x, 500.0), _values(net, 4), _values(net, 4)),
    lambda net, x: getattr(net, _pick(net, "Relu", "Elu", "Selu", "HardSwish", "LeakyRelu"))(x),
    lambda net, x: getattr(net, _pick(net, "Add", "Sub", "Mul", "Div"))(x, _values(net, 4, 1, 1)),
    lambda net, x: net.PRelu(x, _values(net, 4, 1, 1)),
    lambda net, x: net.Log(net.Clip(net.Sigmoid(x), 1e-6)),
    lambda net, x: net.Log(net.Softmax(x)),
    lambda net, x: net.Where(net.Greater(x, 0.0), x, net.Mul(x, 0.5)),
    lambda net, x: net.MaxPool(net.Pad(x, [0, 0, 1, 1, 0, 0, 0, 0], 1.5), kernel_shape=[2, 2]),
    lambda net, x: net.AveragePool(x, kernel_shape=[1, 3], pads=[0, 1, 0, 1]),
    lambda net, x: net.Add(x, net.Transpose(x, perm=[0, 2, 3, 1])),
    lambda net, x: net.CumSum(x, 3),
)
