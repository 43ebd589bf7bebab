"""Prints wall times beside the runtimes', and AArch64's instructions beside LiteRT's.

With --record, it also rewrites those tables in the page. Record only on an idle machine.
"""

from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any

import tflite
from measuring import SHARED, print_table

import lite2c
from codegen.external.runtimes import RUNTIMES
from codegen.harness.bench.measure import bench
from codegen.harness.run.vector_code import native_vector_target
from codegen.target import load_target

TIMED = (
    "mlperf_tiny/ad01_int8.tflite",
    "mlperf_tiny/kws_ref_model.tflite",
    "mlperf_tiny/pretrainedResnet_quant.tflite",
    "mlperf_tiny/vww_96_int8.tflite",
    "tflite_micro/person_detect.tflite",
    "tflite_micro/mobilenet_v2_quantized_1x3x224x224.tflite",
    "speed/cnn_f32_a.tflite",
    "speed/mlp_f32_a.tflite",
    "speed/lstm_f32_a.tflite",
    "onnx/tcn_f32_a.onnx",
    "onnx/transformer_f32_a.onnx",
    "onnx/mobilenet_f32_a.onnx",
    "onnx/gru_f32_a.onnx",
)
# Thousands of LiteRT's instructions on each core. The page has the method.
LITERT = {
    "mlperf_tiny/ad01_int8.tflite": {"cortex-a76": 50, "cortex-a53": 143},
    "mlperf_tiny/kws_ref_model.tflite": {"cortex-a76": 716, "cortex-a53": 1341},
    "mlperf_tiny/pretrainedResnet_quant.tflite": {"cortex-a76": 1502, "cortex-a53": 5014},
    "mlperf_tiny/vww_96_int8.tflite": {"cortex-a76": 1931, "cortex-a53": 4019},
    "speed/cnn_f32_a.tflite": {"cortex-a76": 802, "cortex-a53": 1115},
}
# The place of `quantized_dimension` in its table's list of fields.
_DIMENSION_FIELD = 16


def with_vectors_on_axis_0(path: Path, folder: Path) -> Path:
    """A copy that LiteRT accepts. The biases of `person_detect` name an axis that they lack."""
    content = bytearray(path.read_bytes())
    graph = tflite.Model.GetRootAs(content).Subgraphs(0)
    for tensor in map(graph.Tensors, range(graph.TensorsLength())):
        own = tensor.Quantization()
        if own and tensor.ShapeLength() == 1 and own.QuantizedDimension():
            content[own._tab.Pos + own._tab.Offset(_DIMENSION_FIELD)] = 0
    (folder / path.name).write_bytes(content)
    return folder / path.name


def timed(model: str, target: str) -> Any:
    path = SHARED / "models" / model
    if path.suffix == ".onnx":
        return lite2c.load(path, target=target).bench("onnxruntime")
    with TemporaryDirectory() as folder:
        copy = with_vectors_on_axis_0(path, Path(folder))
        return lite2c.load(copy, target=target).bench("litert")


def print_times(target: str) -> None:
    """One model at a time, so that none disturbs another."""
    reports = [timed(model, target) for model in TIMED]
    rivals = [report["against"] for report in reports]

    def cells(model: str, ours: Any, theirs: Any) -> tuple[str, ...]:
        times = ours["milliseconds"], theirs["milliseconds"], theirs["call_milliseconds"]
        return (
            f"`{Path(model).stem}`",
            f"{RUNTIMES[theirs['runtime']].title} {theirs['version']}",
            *(f"{1000 * time:,.1f}" for time in times),
            f"{theirs['ratio']:.2f}",
        )

    print_table(
        ("Wall time", "Runtime", "lite2c, µs", "Runtime, µs", "Of which Python", "Ratio"),
        map(cells, TIMED, reports, rivals),
    )
    ratios = [rival["ratio"] for rival in rivals]
    summary = (f"{of(ratios):.2f}" for of in (geometric_mean, median, max))
    print_table(
        ("Processor", "Target", "Geometric mean", "Median", "Worst"),
        [(reports[0]["cpu"], f"`{target}`", *summary)],
    )


def print_counts(target: str) -> None:
    def cells(model: str) -> tuple[object, ...]:
        built = lite2c.load(SHARED / "models" / model, target=target).build
        ours, theirs = bench(built, by_layer=False).instructions, 1000 * LITERT[model][target]
        return f"`{Path(model).stem}`", ours, theirs, f"{ours / theirs:.2f}"

    print_table((f"`{target}`", "Instructions", "LiteRT", "Ratio"), map(cells, LITERT))


def main() -> None:
    native = native_vector_target()
    print_times(native.name if native else "host")
    for target in ("cortex-a76", "cortex-a53"):
        # A machine that is such a core runs the C itself, and so has no count.
        if load_target(target).toolchain.runner:
            print_counts(target)


if __name__ == "__main__":
    main()
