"""The README and `docs/performance.md` give what the compiler gives.

`make bench bench-memory BENCH_FLAGS=--record` writes the page's tables.
"""

import json

import pytest

from codegen.plan.memory.traffic import transfer_bytes
from codegen.target.options import Goal
from tests.support import corpus
from tests.support.compiling import built, xyz
from tests.support.figures import table

TIMES, RAM, MOVED = map(table, ("Model | lite2c, ms", "Model | TFLM arena", "Model | X/Y/Z"))


def test_the_counts_are_those_that_ci_holds():
    recorded = json.loads((corpus.ROOT / "benchmarks/counts.json").read_text())
    targets = {case.split()[0] for case in recorded}
    shown = {f"{t} {row[0]}": row[1] for t in targets for row in table(f"`{t}`")}
    assert shown == {case: counts["instructions"] for case, counts in recorded.items()}
    for model, milliseconds, *_ in TIMES:
        assert milliseconds == f"{recorded[f'cortex-m4 {model}']['cycles'] / 120_000:.1f}"


def test_the_readmes_figures_are_the_pages():
    readme = " ".join((corpus.ROOT / "README.md").read_text().split())
    for model, ours, record, cmsis, *_ in TIMES:
        assert record == "-" or f"`{model}` | {ours} | {record} | {cmsis} |" in readme
    smaller = [row[1] / row[3] for row in RAM]
    moved = [row[4] / row[2] for row in MOVED if row[1] == "16/16/64" and row[0] != "ad01_int8"]
    assert f"{min(smaller):.1f} to {max(smaller):.1f} times less RAM" in readme
    assert f"moves {min(moved):.0f} to {max(moved):.0f} times as much" in readme


def test_the_readmes_figures_for_other_cores_are_the_pages():
    readme = " ".join((corpus.ROOT / "README.md").read_text().split())
    m7 = [row[3] for row in table("Model | On `nucleo-h7a3zi`, ms")]
    s3 = [row[1] / row[2] for row in table("`esp32s3`")]
    linux = [row[3] for core in ("a53", "a76") for row in table(f"`cortex-{core}`")]
    for shares in (list(map(float, own)) for own in (m7, s3, linux)):
        assert f"| {min(shares):.2f} to {max(shares):.2f} of" in readme
    hops = {row[0]: row[2] for row in table("Model | `--stream`")}
    assert f"takes {hops['str_ww_ref_model']} ms" in readme
    assert f"At most {table('Processor')[0][4]} of the time" in readme


@pytest.mark.slow
def test_mobilenet_v2():
    content = corpus.model_path("tflite_micro/mobilenet_v2_quantized_1x3x224x224").read_bytes()
    figures = dict(table("Plan | Static RAM"))
    assert built(content, goal=Goal.RAM).plan.total_size == figures["ram"] <= 224_648


@pytest.mark.slow
@pytest.mark.parametrize("row", MOVED, ids=lambda row: f"{row[0]} {row[1]}")
def test_bytes_moved(row):
    banks = xyz(*(f"{size}KiB" for size in row[1].split("/")))
    plan = built(corpus.benchmark(row[0]), "arc-emsdp", memory=banks).plan
    assert transfer_bytes(plan.schedule).total() == row[2]
