"""Models from PyTorch's exporters and ONNX Runtime's quantiser, against that runtime."""

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.harness.bench.measure import bench
from codegen.harness.run.executors import run_model
from codegen.ir import Rounding
from codegen.ops.interpreter import Interpreter
from tests.support import corpus
from tests.support.compiling import need_tools
from tests.support.onnx_nets import (
    analysed,
    assert_close,
    random_case,
    reference_outputs,
    runtime_outputs,
)

pytestmark = pytest.mark.slow

_MODELS = corpus.SHARED / "models"


@pytest.mark.parametrize("share", range(3))
def test_the_c_matches_the_runtime(share):
    for name, entry in list(corpus.manifest("onnx/").items())[share::3]:
        analysis = analysed(_MODELS / name)
        case = random_case(analysis)
        (ours,) = run_model(build(analysis), [case])
        allowed = 1e-4 if entry["match"] == "float" else 0.05
        assert_close(ours, runtime_outputs(_MODELS / name, case), allowed)
        if "_qdq" in name or "_qop" in name:
            graph = analysis.graph
            # The rows of a float input that are used may be picked out before they are quantised.
            ops = (
                op for op in graph.ops if op.kind != "TAKE_ROWS" or op.input(0) not in graph.inputs
            )
            floats = {op.kind for op in ops if op.output.dtype == "float32"}
            assert floats <= {"DEQUANTIZE", "RESHAPE"}, name


@pytest.mark.parametrize("name", ["kws_ref_model", "pretrainedResnet_quant"])
def test_a_twin_costs_what_its_tflite_does_and_can_give_the_same_bits(name):
    need_tools("cortex-m4")
    theirs = analysed(corpus.model_path(f"mlperf_tiny/{name}"), "cortex-m4")
    ours = analysed(
        _MODELS / f"onnx/{name}_twin.onnx", "cortex-m4", integer_io=True, channels_last=True
    )
    twin, original = (bench(build(analysis)) for analysis in (ours, theirs))
    assert twin.instructions <= 1.05 * original.instructions
    assert twin.static_ram_bytes <= 1.1 * original.static_ram_bytes
    ends = {"integer_io": True, "channels_last": True}
    ours = analysed(_MODELS / f"onnx/{name}_twin.onnx", rounding=Rounding.TFLM, **ends)
    # The twin ends before the softmax.
    case, logits = random_case(ours), theirs.source.ops[-1].input(0)
    expected = Interpreter(theirs.source).run(case)[logits.id]
    np.testing.assert_array_equal(reference_outputs(ours, case)[0], expected)


@pytest.mark.parametrize(
    "name",
    ["bayes", "boosting", "forest", "isolation", "logistic", "mlp", "regression_forest", "svm"],
)
def test_scikit_learn_exports_match_the_runtime(name):
    folder = corpus.SHARED / "cases/pipelines"
    if not folder.is_dir():
        pytest.skip("needs the cases in ../shared")
    path, samples = folder / f"sk_{name}_a.onnx", np.load(folder / "sk_a.test.npz")["x"]
    analysis = analysed(path, input_shapes={"X": samples.shape})
    expected = [
        np.float32([list(row.values()) for row in value]) if isinstance(value, list) else value
        for value in runtime_outputs(path, [samples])
    ]
    assert_close(reference_outputs(analysis, [samples]), expected)
