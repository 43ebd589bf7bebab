"""Other people's models and measurements, which lie beside the checkout and not in it."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

BENCHMARKS = (
    "mlperf_tiny/ad01_int8",
    "mlperf_tiny/kws_ref_model",
    "mlperf_tiny/pretrainedResnet_quant",
    "mlperf_tiny/str_ww_ref_model",
    "mlperf_tiny/vww_96_int8",
    "tflite_micro/micro_speech_quantized",
    "tflite_micro/person_detect",
)


def _shared_file(relative):
    if not SHARED.is_dir():
        pytest.skip("needs the model corpus in ../shared")
    return SHARED / relative


def model_path(name):
    return _shared_file(f"models/{name}.tflite")


def sample_path(name):
    return _shared_file(f"models/tflite_micro/samples/{name}")


def xtensa_runner():
    """It builds for Xtensa, and runs the result on an interpreter that shares nothing with ours."""
    return _shared_file("xtensa/run.py")


def manifest(folder=""):
    entries = json.loads(_shared_file(f"models/{folder}manifest.json").read_text())
    return {folder + name.removesuffix(".tflite"): entry for name, entry in entries.items()}


def baseline(name, target):
    rows = json.loads(_shared_file("baselines/tflm.json").read_text())
    return next(r for r in rows if (r["model"], r["target"]) == (Path(name).name, target))


def arc_baseline(name, banks):
    rows = json.loads(_shared_file("baselines/arc_traffic.json").read_text())
    return next(r for r in rows if (r["model"], r["banks_xyz"]) == (Path(name).name, banks))


def benchmark(model):
    """The content of a model of the tables in `docs/performance.md`, by its stem."""
    paths = (*BENCHMARKS, f"converter/{model}")
    return model_path(next(path for path in paths if path.endswith(model))).read_bytes()
