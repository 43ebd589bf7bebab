"""Counts are exact, so they are tests. `make bench BENCH_FLAGS=--record` renews them."""

import json
from dataclasses import replace

import pytest

from codegen.emit.build import build
from codegen.harness.bench.measure import bench
from codegen.kernels.choice import Choice
from codegen.plan.search.allowance import within_allowances
from codegen.target.options import Goal
from tests.support import corpus
from tests.support.compiling import analysed, built, need_tools
from tests.support.figures import table

pytestmark = pytest.mark.slow

RECORDED = json.loads((corpus.ROOT / "benchmarks/counts.json").read_text())
RAM = {row[0]: row for row in table("Model | TFLM arena")}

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
# On cortex-m4: milliseconds at 120 MHz, and the share of TFLite Micro's arena.
LIMITS = {
    "ad01_int8": (4.5, 1),
    "kws_ref_model": (38, 0.6),
    "micro_speech_quantized": (6, 1),
    "person_detect": (110, 0.6),
    "pretrainedResnet_quant": (112, 0.6),
    "str_ww_ref_model": (11.5, 1),
    "vww_96_int8": (68, 0.6),
}
# The best times published for nucleo-h7a3zi, in milliseconds.
M7_RECORDS = {row[0]: float(row[2]) for row in table("Model | On `nucleo-h7a3zi`, ms")}


def measured(model, target, **options):
    need_tools(target)
    compiled = built(corpus.benchmark(model), target, **options)
    return compiled, bench(compiled, False)


def fastest_within_allowances(model):
    """With the forms that the default goal has, and no RAM saved by slicing."""
    analysis = analysed(corpus.benchmark(model), "cortex-m4", ram=2**30)
    offers = within_allowances([choice.candidates for choice in analysis.choices])
    return bench(build(replace(analysis, choices=tuple(map(Choice, offers)))), False)


def assert_no_count_rises(model, target):
    (compiled, ours), theirs = measured(model, target), corpus.baseline(model, target)
    recorded, (usual, exceptions) = RECORDED[f"{target} {model}"], FLOORS[target]
    if recorded["cycles"]:
        assert ours.time.cycles <= 1.01 * recorded["cycles"]
    else:
        assert ours.instructions <= 1.01 * recorded["instructions"]
    assert ours.instructions * exceptions.get(model, usual) <= theirs["instructions"]
    assert ours.flash_bytes < theirs["flash_bytes"]
    linked_code = ours.flash_bytes - sum(compiled.constant_memory.values())
    assert compiled.code_bytes == pytest.approx(linked_code, rel=0.15)
    return compiled, ours


@pytest.mark.parametrize(
    "case", [c for c in RECORDED if c.removeprefix("cortex-m4 ") not in LIMITS]
)
def test_no_count_rises(case):
    assert_no_count_rises(*reversed(case.split()))


@pytest.mark.parametrize("model", LIMITS)
def test_time_and_ram_on_the_reference_board(model):
    compiled, default = assert_no_count_rises(model, "cortex-m4")
    (milliseconds, share), cycles = LIMITS[model], default.time.cycles
    assert cycles <= milliseconds * 120_000
    assert compiled.plan.cycles == pytest.approx(cycles, rel=0.04)

    least, small = (measured(model, "cortex-m4", goal=goal)[1] for goal in (Goal.RAM, Goal.FLASH))
    assert cycles < 1.02 * fastest_within_allowances(model).time.cycles
    assert cycles <= min(least.time.cycles, small.time.cycles)
    sizes = [own.static_ram_bytes + own.stack_bytes for own in (default, least)]
    assert sizes == pytest.approx(RAM[model][3:5], rel=0.01)
    assert sizes[0] < share * RAM[model][1]


@pytest.mark.parametrize("model", M7_RECORDS)
def test_time_on_the_cortex_m7(model):
    compiled, ours = measured(model, "nucleo-h7a3zi")
    assert ours.time.cycles <= 0.7 * M7_RECORDS[model] * 280_000
    assert compiled.plan.cycles == pytest.approx(ours.time.cycles, rel=0.1)
