"""Real models: the C against TFLite's runtimes, and against TFLite Micro's cost."""

from functools import cache

import pytest
from click.testing import CliRunner

from codegen.cli.main import main
from codegen.frontend.tflite import parse_model
from codegen.harness.bench.measure import bench
from codegen.harness.run.executors import run_model
from codegen.harness.verify.compare import difference
from codegen.harness.verify.stimuli import stimuli
from codegen.plan.memory.allocation import Block, peak_live_size
from codegen.plan.memory.lifetimes import lifetimes
from codegen.report.model import macs
from codegen.support.errors import UnsupportedModel
from codegen.target.options import Goal
from tests.support import corpus
from tests.support.compiling import (
    analysed,
    assert_reference_matches,
    assert_same,
    assert_verifies,
    built,
)
from tests.support.oracles import oracle_tensors

pytestmark = pytest.mark.slow

MUL_MODELS = (
    *(f"converter/mul_{m}" for m in ("16x8_a", "broadcast", "f32_a", "int8_a", "same_shape")),
    *(f"converter/mul{t}_raw" for t in ("complex64", "int16", "int32", "int64", "uint32")),
)
REQUIRED = (*corpus.BENCHMARKS, "mlperf_tiny/pretrainedResnet", *MUL_MODELS)


@cache
def content_of(name):
    return corpus.model_path(name).read_bytes()


def assert_matches_oracle(name, target, folder=""):
    oracle, match = (corpus.manifest(folder)[name][key] for key in ("oracle", "match"))
    graph = analysed(content_of(name)).graph
    # The largest models take minutes on every input.
    count = 1 if sum(map(macs, graph.ops)) > 10**8 else None
    inputs = dict(list(stimuli(graph).items())[:count])
    compiled = assert_verifies(content_of(name), target, inputs, rounding=oracle)
    cases = list(stimuli(graph, seed=1).values())[:count]
    for position, tensor in enumerate(compiled.graph.inputs):
        # The corpus promises no more of its models that take token ids.
        for case in cases if "embedding" in name and not tensor.is_quantised else ():
            case[position] %= 20
    ids = [tensor.id for tensor in parse_model(content_of(name)).outputs]
    expected = oracle_tensors(oracle, content_of(name), cases, ids)
    for ours, theirs in zip(run_model(compiled, cases), expected, strict=True):
        for values, tensor in zip(ours, ids, strict=True):
            if match == "mixed":
                found = difference(values, theirs[tensor], mixed=True)
                assert not found.wrong, f"{name}: {found.example}"
            else:
                assert_same(values, theirs[tensor], name)


@pytest.mark.parametrize("name", REQUIRED)
def test_c_matches_the_oracle_on_the_host(name):
    assert_matches_oracle(name, "host")


@pytest.mark.parametrize("name", [*corpus.BENCHMARKS, *MUL_MODELS])
def test_c_matches_the_oracle_on_cortex_m4(name):
    assert_matches_oracle(name, "cortex-m4")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "cortex-m55") for name in (*corpus.BENCHMARKS[:5], "converter/mbv3_int8_a")),
        *(
            ("tflite_micro/micro_speech_quantized", t)
            for t in ("cortex-m0plus", "rv32imc", "esp32")
        ),
    ],
)
def test_c_matches_the_oracle_on_other_cores(name, target):
    assert_matches_oracle(name, target)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        (name, oracle)
        for name in (*corpus.BENCHMARKS, "mlperf_tiny/pretrainedResnet", *MUL_MODELS[:5])
        for oracle in ("tflm", "litert")
        # LiteRT refuses this file's bias scales.
        if (name, oracle) != ("tflite_micro/person_detect", "litert")
    ],
)
def test_reference_matches_each_layer(name, oracle):
    assert_reference_matches(oracle, content_of(name))


@pytest.mark.parametrize("share", range(8))
def test_every_other_model_is_right_or_is_to_be_refused(share):
    for name, entry in list(corpus.manifest().items())[share::8]:
        if entry["oracle"] == "refuse":
            obstacles = analysed(content_of(name)).obstacles
            assert all(o.layer and o.cause and o.remedy for o in obstacles), name
            with pytest.raises(UnsupportedModel):
                built(content_of(name))
        elif name not in REQUIRED:
            assert_matches_oracle(name, "host")


@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55"])
def test_models_that_once_failed_match_their_oracles(target):
    for name in corpus.manifest("faults/"):
        assert_matches_oracle(name, target, "faults/")


def test_zero_out_runs_with_the_example_plug_in():
    model, plugin = (
        corpus.model_path("mlonmcu/custom_zero_out"),
        corpus.ROOT / "examples/zero_out.py",
    )
    result = CliRunner().invoke(main, ["verify", str(model), "--plugin", str(plugin)])
    assert "plugin zero_out" in result.stdout
    assert result.exit_code == 0


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize("name", corpus.BENCHMARKS)
def test_whole_layers_pack_into_their_peak_live_size(name, target):
    plan = built(content_of(name), target, ram=2**30).plan
    spans = lifetimes(plan.schedule)
    blocks = [Block(b.size + -b.size % 4, live) for b, live in spans.items()]
    # A layer that works in place has two names for the same bytes.
    blocks += (Block(-b.size - -b.size % 4, spans[b][:1]) for b in plan.schedule.overwrites)
    assert plan.sizes["ram"] == peak_live_size(blocks)


def test_whole_layers_of_vww_take_55296_bytes():
    plan = built(content_of("mlperf_tiny/vww_96_int8"), goal=Goal.FLASH).plan
    assert plan.sizes == {"ram": 55_296}


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("mlperf_tiny/kws_ref_model", 8_000),
        ("mlperf_tiny/pretrainedResnet_quant", 20_000),
        ("mlperf_tiny/vww_96_int8", 36_000),
        ("tflite_micro/person_detect", 22_000),
    ],
)
def test_the_smallest_plans_on_cortex_m4(name, most):
    theirs = corpus.baseline(name, "cortex-m4")
    ours = bench(assert_verifies(content_of(name), "cortex-m4", goal=Goal.RAM))
    assert ours.static_ram_bytes + ours.stack_bytes <= most
    assert ours.instructions * 1.5 <= theirs["instructions"]
    assert ours.flash_bytes < theirs["flash_bytes"]
