"""Small ONNX models, written a node at a time, and ONNX Runtime's results for them."""

from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from codegen.driver.pipeline import analyse_file
from codegen.driver.settings import default_rounding
from codegen.emit.build import build
from codegen.external.runtimes import run_onnxruntime
from codegen.harness.verify.layers import verify
from codegen.ops import is_free_view
from codegen.ops.interpreter import Interpreter
from codegen.target.options import Options
from tests.support.compiling import faults, need_tools, strict_target

_target = cache(strict_target)


class Net:
    """`net.Conv(x, weights, pads=[1] * 4)` adds a node. An array becomes a constant."""

    def __init__(self, opset=21, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, *shape, dtype="float32"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", code, shape))
        return self.inputs[-1].name

    def weights(self, *shape):
        return (self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, **attributes):
            name = f"{kind}_{len(self.nodes)}"
            results = [f"{name}:{position}" for position in range(outputs)]
            names = list(map(self._name, inputs))
            self.nodes.append(helper.make_node(kind, names, results, name, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.array(value, np.float32 if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def rounded(self, source, low, high, dtype="int8"):
        """Through a QuantizeLinear and a DequantizeLinear that span this range."""
        scale, zero = grid(low, high, dtype)
        return self.DequantizeLinear(self.QuantizeLinear(source, scale, zero), scale, zero)

    def quantised_weights(self, *shape, axis=0):
        """With a scale for each index of the axis, unless that is None."""
        count = () if axis is None else shape[axis]
        scales = self.rng.uniform(0.5, 1, count) / 127 / np.sqrt(np.prod(shape) / shape[axis or 0])
        steps = self.rng.integers(-127, 128, shape, np.int8)
        return self.DequantizeLinear(steps, np.float32(scales), axis=axis or 0)

    def model(self, *outputs):
        ends = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ends, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        if any(node.domain == "ai.onnx.ml" for node in self.nodes):
            is_new = any(node.op_type == "TreeEnsemble" for node in self.nodes)
            opsets.append(helper.make_opsetid("ai.onnx.ml", 5 if is_new else 4))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, folder, *outputs):
        onnx.save(self.model(*outputs), folder / "net.onnx")
        return folder / "net.onnx"


def grid(low, high, dtype="int8"):
    """The scale and the zero point of a range."""
    limits = np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min)
    return np.float32(scale), np.array(limits.min - round(low / scale), dtype)


def analysed(path, target="host", **options):
    options.setdefault("rounding", default_rounding(path))
    return analyse_file(path, None, Options("net", _target(target), **options), (), {})


def kinds(analysis):
    """Of the layers that have code."""
    return [op.kind for op in analysis.graph.ops if not is_free_view(op)]


def random_case(analysis, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(*t.dtype.limits, t.shape, t.dtype.numpy)
        if t.dtype.is_integer
        else rng.uniform(-1, 1, t.shape).astype(np.float32)
        for t in analysis.source.inputs
    ]


def reference_outputs(analysis, case):
    assert analysis.obstacles == ()
    values = Interpreter(analysis.source).run(case)
    return analysis.source.trimmed([values[tensor.id] for tensor in analysis.source.outputs])


def runtime_outputs(path, case):
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    return run_onnxruntime(path, [case])[0]


def assert_close(ours, theirs, share=1e-4, margin=0.0):
    """Within a share of each output's largest value, or within a margin."""
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        wide = expected.astype(np.float64)
        allowed = max(share * np.abs(wide[np.isfinite(wide)]).max(initial=0), margin)
        np.testing.assert_allclose(actual.astype(np.float64), wide, rtol=0, atol=allowed)


def assert_matches_runtime(path, share=1e-4, margin=0.0, **options):
    analysis = analysed(path, **options)
    case = random_case(analysis)
    assert_close(reference_outputs(analysis, case), runtime_outputs(path, case), share, margin)
    return analysis


def assert_c_matches_reference(analysis):
    need_tools(analysis.options.target.name)
    cases = {f"case {seed}": random_case(analysis, seed) for seed in range(2)}
    assert faults(verify(build(analysis), cases)) == []
