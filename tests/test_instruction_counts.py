"""Counts are exact, so they are tests. `make bench BENCH_FLAGS=--record` renews them."""

import json

import pytest

from codegen.harness.bench import bench
from tests.support import corpus
from tests.support.compiling import built, need_tools

pytestmark = pytest.mark.slow

RECORDED = json.loads((corpus.ROOT / "benchmarks/instructions.json").read_text())

# How many times fewer instructions than TFLite Micro: for each model, and the exceptions.
FLOORS = {
    "cortex-m4": (1.8, {"vww_96_int8": 3, "mul_broadcast": 4, "ad01_int8": 1.6}),
    "cortex-m55": (
        1.8,
        {"vww_96_int8": 3, "mul_broadcast": 10, "ad01_int8": 1.3, "mul_same_shape": 1.3},
    ),
    "cortex-m0plus": (1.6, {"ad01_int8": 1.3}),
    "rv32imc": (2.5, {"ad01_int8": 2}),
}


def content_of(model):
    paths = (*corpus.BENCHMARKS, f"converter/{model}")
    return corpus.model_path(next(p for p in paths if p.endswith(model))).read_bytes()


@pytest.mark.parametrize("case", RECORDED)
def test_no_count_rises(case):
    target, model = case.split()
    need_tools(target)
    ours, theirs = bench(built(content_of(model), target), False), corpus.baseline(model, target)
    usual, exceptions = FLOORS[target]
    assert ours.instructions <= 1.01 * RECORDED[case]
    assert ours.instructions * exceptions.get(model, usual) <= theirs["instructions"]
    assert ours.flash_bytes < theirs["flash_bytes"]


@pytest.mark.parametrize("path", corpus.BENCHMARKS[1:])
def test_the_default_plan_costs_under_2_percent(path):
    need_tools("cortex-m4")
    model = path.split("/")[1]
    whole = bench(built(content_of(model), "cortex-m4", ram=2**30), False)
    assert RECORDED[f"cortex-m4 {model}"] < 1.02 * whole.instructions
