"""Real models as streams: a hop's share of a window's work, and their runtimes' outputs."""

import pytest

import codegen
from codegen.harness.bench.measure import bench
from codegen.harness.verify.against import compare_with
from codegen.harness.verify.streams import made_up_stream
from tests.support import corpus
from tests.support.compiling import need_tools

pytestmark = pytest.mark.slow

# The hop and its axis, the MACs that are new in a hop, and the most instructions on cortex-m4. That
# is those of a whole window with every row computed, over the gain that a stream must have.
MODELS = {
    "models/mlperf_tiny/str_ww_ref_model.tflite": (1, 1, 46_040, 909_456 / 9),
    "models/mlperf_tiny/kws_ref_model.tflite": (2, 1, 1_105_408, 3_091_564 / 1.9),
    "models/tflite_micro/micro_speech_quantized.tflite": (80, 1, 92_800, 375_658 / 2.5),
    "models/onnx/tcn_f32_a.onnx": (1, 2, 2_976, 349_475 / 15),
    "models/onnx/tcn_qdq_a.onnx": (1, 2, 2_976, 191_115 / 15),
    "cases/pipelines/sounds_a.onnx": (128, 1, 13_504, 1_162_514 / 10),
}


@pytest.mark.parametrize("file", MODELS)
def test_a_hop(file):
    need_tools("cortex-m4")
    if not corpus.SHARED.is_dir():
        pytest.skip("needs the model corpus in ../shared")
    runtime = "onnxruntime" if file.endswith(".onnx") else "tflm"
    pytest.importorskip(runtime.replace("tflm", "tflite_micro"), reason=f"needs {runtime}")
    hop, axis, macs, most = MODELS[file]
    loaded = codegen.load(corpus.SHARED / file, target="cortex-m4", stream=hop, stream_axis=axis)
    assert loaded.compile().report["macs"] <= macs
    assert bench(loaded.build, False).instructions <= most
    cases = made_up_stream(loaded.analysis, 0)
    assert compare_with(runtime, loaded._file, loaded.build, cases).faults == ()
