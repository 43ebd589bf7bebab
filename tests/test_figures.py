"""The README and `docs/performance.md` give what the compiler gives.

`make bench bench-memory BENCH_FLAGS=--record` writes the page's tables.
"""

import json
import re

import pytest

from codegen.harness.bench import bench
from codegen.plan.memory.traffic import transfer_bytes
from codegen.target.options import Goal
from tests.support import corpus
from tests.support.compiling import built, need_tools, xyz

PAGE = (corpus.ROOT / "docs/performance.md").read_text()


def table(heading):
    """Its rows, with whole numbers as such."""
    lines = re.search(rf"^\| {re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1]
    rows = (line.replace("`", "").strip("| ").split(" | ") for line in lines.splitlines())
    return [[int(c.replace(",", "")) if re.fullmatch(r"[\d,]+", c) else c for c in r] for r in rows]


def content_of(model):
    return corpus.model_path(next(p for p in corpus.BENCHMARKS if p.endswith(model))).read_bytes()


RAM, MOVED = table("Model | TFLM arena"), table("Model | X/Y/Z")


def test_the_instructions_are_those_that_ci_holds():
    recorded = json.loads((corpus.ROOT / "benchmarks/instructions.json").read_text())
    targets = {case.split()[0] for case in recorded}
    assert {f"{t} {row[0]}": row[1] for t in targets for row in table(f"`{t}`")} == recorded


def test_the_readmes_ranges_are_the_pages():
    readme = " ".join((corpus.ROOT / "README.md").read_text().split())
    faster = [row[2] / row[1] for row in table("`cortex-m4`") if not row[0].startswith("mul")]
    smaller = [row[1] / row[3] for row in RAM]
    moved = [row[4] / row[2] for row in MOVED if row[1] == "16/16/64" and row[0] != "ad01_int8"]
    assert f"{min(faster):.1f} to {max(faster):.1f} times fewer instructions" in readme
    assert f"{min(smaller):.1f} to {max(smaller):.1f} times less RAM" in readme
    assert f"moves {min(moved):.0f} to {max(moved):.0f} times as much" in readme


@pytest.mark.slow
@pytest.mark.parametrize("row", RAM, ids=lambda row: row[0])
def test_ram(row):
    need_tools("cortex-m4")
    for goal, figure in zip((Goal.SPEED, Goal.RAM), row[3:5], strict=True):
        measured = bench(built(content_of(row[0]), "cortex-m4", goal=goal), False)
        assert measured.static_ram_bytes + measured.stack_bytes == pytest.approx(figure, rel=0.01)


@pytest.mark.slow
def test_mobilenet_v2():
    content = corpus.model_path("tflite_micro/mobilenet_v2_quantized_1x3x224x224").read_bytes()
    figures = dict(table("Plan | Static RAM"))
    assert built(content, goal=Goal.RAM).plan.total_size == figures["ram"] <= 224_648


@pytest.mark.slow
@pytest.mark.parametrize("row", MOVED, ids=lambda row: f"{row[0]} {row[1]}")
def test_bytes_moved(row):
    banks = xyz(*(f"{size}KiB" for size in row[1].split("/")))
    plan = built(content_of(row[0]), "arc-emsdp", memory=banks).plan
    assert transfer_bytes(plan.schedule).total() == row[2]
