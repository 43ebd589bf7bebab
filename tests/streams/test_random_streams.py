"""Seeded networks, hops and axes: a stream gives what the unchanged model gives on each window.

LITE2C_NETWORKS sets how many the long tests take.
"""

import os
import random

import pytest

from codegen.frontend.tflite import parse_model
from codegen.harness.verify.layers import verify_layers
from codegen.harness.verify.stimuli import stimuli
from codegen.harness.verify.streams import made_up_stream, with_reset
from codegen.ir import Rounding
from codegen.ops.interpreter import Interpreter
from codegen.passes.context import Context
from codegen.passes.prepare.infer_shapes import infer_shapes
from codegen.passes.rows import demand, skip_unused_rows
from codegen.passes.rows.demand import Pricing
from codegen.passes.rows.rewrite import rewritten
from codegen.passes.rows.streaming import Streaming
from codegen.passes.sequence import FIRST, FOR_SPEED, run_passes
from codegen.target import load_target
from codegen.target.options import Arena, Goal, Options, Stream, Weights
from tests.support.builder import model
from tests.support.compiling import CORES, assert_same, built, faults, need_tools
from tests.support.sliding import TimeNetwork, assert_streams_alike, reference_outputs

_OPTIONS = Options("net", load_target("host"))
_COUNT = int(os.environ.get("LITE2C_NETWORKS", "90"))


def seeds(count, quick):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(count)]


@pytest.fixture(autouse=True)
def _eager(monkeypatch, seed):
    """These networks are too small for a ring or a rewrite to pay, so here they need not."""
    monkeypatch.setattr(skip_unused_rows, "_LEAST_CYCLES", 1)
    monkeypatch.setattr(demand, "_CYCLES_PER_PIECE", [0, 20, 200][seed % 3])
    if seed % 5 < 2:
        monkeypatch.setattr(demand, "_RING_GAIN", 0)


@pytest.mark.parametrize("seed", seeds(_COUNT, quick=5))
def test_any_choice_of_kept_rows_gives_the_whole_windows_outputs(seed):
    network = TimeNetwork(seed)
    inference = infer_shapes(parse_model(model(*network.layers())), Rounding.TFLM)
    assert inference.obstacles == ()
    context = Context.alone(whole := inference.graph, _OPTIONS)
    graph = run_passes((*FIRST, *FOR_SPEED), context).graph
    timeline = Streaming(graph, context, Stream(network.hop, network.axis)).timeline
    keepable = sorted(timeline.keepable)
    some = [tensor for tensor in keepable if network.pick([False, True])]
    demands = map(Pricing(timeline, context.cycles).demand, (keepable, some))
    streamed = [rewritten(each, context) for each in demands]
    assert_streams_alike(whole, streamed, network.axis, network.hop)

    trimmed, case = skip_unused_rows.skip_unused_rows(graph, context), stimuli(whole)["noise"]
    outputs = (reference_outputs(Interpreter(each), each, *case) for each in (trimmed, whole))
    for ours, theirs in zip(*outputs, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("seed", seeds(_COUNT // 10, quick=0))
def test_the_c_gives_them_too(seed):
    network, rng = TimeNetwork(seed + 1000), random.Random(seed)
    target = rng.choice([*CORES, "host", "arc-emsdp"])
    need_tools(target)
    options = {"goal": rng.choice([Goal.SPEED, *Goal]), "keep_io": rng.random() < 0.2}
    if target != "arc-emsdp":
        options["arena"] = rng.choice(list(Arena))
        options |= rng.choice([{}, {"weights": Weights.SEPARATE, "specialises": False}])
    stream = Stream(network.hop, network.axis)
    compiled = built(model(*network.layers()), target, stream=stream, **options)
    cases = with_reset(made_up_stream(compiled.analysis, seed))
    assert faults(verify_layers(compiled, cases)) == []
