"""`--step-cycles`: how a run is divided, and that the divided run is the same run."""

import os
import re

import pytest

from codegen.harness.bench.measure import bench
from codegen.plan.instalments.parts import SplitIterations
from codegen.plan.schedule import call_counts
from codegen.support.errors import UnsupportedModel
from codegen.target import load_target
from codegen.target.options import Arena, Goal, Weights
from tests.emit.test_sources import run_program, write
from tests.support import layers, stateful
from tests.support.builder import Layer, Tensor, model
from tests.support.compiling import (
    M4_WITH_TCM,
    analysed,
    assert_verifies,
    built,
    need_tools,
)
from tests.support.graphs import HarshNetwork
from tests.support.guards import layer_faults


def network():
    first = layers.conv(layers.int8(1, 12, 10, 3), 8, padding="SAME")
    second = layers.depthwise(first.output, padding="SAME")
    third = layers.conv(second.output, 8, padding="SAME")
    added = layers.binary("ADD", first.output, third.output)
    return model(first, second, third, added)


NETWORK = network()


def least_budget(content, target="host", **options):
    with pytest.raises(UnsupportedModel) as refusal:
        _ = analysed(content, target, step_cycles=1, **options).plan
    return named_budget(refusal.value)


def named_budget(refusal):
    (obstacle,) = refusal.obstacles
    return int(re.fullmatch(r"Use --step-cycles (\d+) or more\.", obstacle.remedy)[1])


def test_the_least_budget_is_named_and_is_enough():
    content = model(layers.conv(layers.int8(1, 4, 4, 3), 4))
    least = least_budget(content)
    assert analysed(content, step_cycles=least).plan.longest_instalment == least
    with pytest.raises(UnsupportedModel, match=f"--step-cycles {least} or more"):
        _ = analysed(content, step_cycles=least - 1).plan


def test_a_loop_is_counted_whole_and_refused_if_its_turns_are_not_known():
    plan = analysed(stateful.loop(None), step_cycles=10**6).plan
    assert plan.longest_instalment > sum(plan.body_cycles.values()) > 0
    with pytest.raises(UnsupportedModel, match="cannot bound this loop"):
        _ = analysed(stateful.loop(Tensor((), "int32")), step_cycles=10**6).plan


def test_a_failure_is_kept_to_the_last_call_and_run_and_reset_start_again(tmp_path):
    table, index = layers.frozen(Tensor((2, 64))), Tensor((1,), "int32")
    picked = Layer("GATHER", [table, index], Tensor((1, 64)))
    write(tmp_path, built(model(picked, layers.dense(picked.output, 64)), step_cycles=3000))
    main = """
        #include <stdio.h>
        #include "net.h"
        static void stepped(int index) {
            int calls = 1, status;
            net_input_0()[0] = index;
            while ((status = net_step()) == NET_MORE) calls++;
            printf("%d %d ", status, calls == NET_INSTALMENTS && calls > 2);
        }
        int main(void) {
            stepped(9);
            stepped(1);
            const float last = net_output_0()[63];
            net_input_0()[0] = 9;
            net_step();
            net_reset();
            stepped(0);
            net_input_0()[0] = 9;
            net_step();
            net_input_0()[0] = 1;
            printf("%d ", net_run());
            printf("%d", net_output_0()[63] == last);
        }
    """
    assert run_program(tmp_path, main) == "1 1 0 1 0 1 0 1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("host", {"goal": Goal.RAM, "input_rows": True}),
        ("cortex-m4", {"arena": Arena.INSTANCE, "weights": Weights.SEPARATE, "specialises": False}),
        ("cortex-m55", {"arena": Arena.CALLER}),
        (M4_WITH_TCM, {}),
    ],
)
def test_a_finely_cut_run_verifies(target, options):
    budget = least_budget(NETWORK, target, **options) * 2
    plan = assert_verifies(NETWORK, target, step_cycles=budget, **options).plan
    assert plan.longest_instalment <= budget
    uncut = analysed(NETWORK, target, step_cycles=10**9, **options).plan
    assert call_counts(plan.schedule.body).total() > call_counts(uncut.schedule.body).total()
    if target == "host":
        assert any(isinstance(part, SplitIterations) for part in plan.instalments)


@pytest.mark.slow
def test_slices_that_were_copied_to_a_bank_are_cut_again(tmp_path):
    """Every memory is fast here, or else the copies would set the least budget."""
    target = tmp_path / "board.toml"
    fast = (f"[memories.{name}]\nwait_states = 1\n" for name in ("ram", "flash"))
    target.write_text(f'extends = "arc-vpx"\n{"".join(fast)}')
    options = {"target": str(target), "memory": dict.fromkeys(load_target("arc-vpx").banks, "200")}
    compiled = built(NETWORK, step_cycles=least_budget(NETWORK, **options), **options)
    uncut = analysed(NETWORK, step_cycles=10**9, **options).plan.schedule
    assert call_counts(compiled.plan.schedule.body).total() > call_counts(uncut.body).total()
    assert layer_faults(compiled) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LITE2C_NETWORKS", "40")) // 10))
def test_random_networks_in_instalments(seed):
    """LITE2C_NETWORKS sets how many, of which this takes a tenth."""
    targets = ("cortex-m4", "cortex-m55", M4_WITH_TCM, "rv32imc", "arc-emsdp")
    content, target = model(*HarshNetwork(seed).layers()), targets[seed % len(targets)]
    need_tools(target)
    goal = Goal.RAM if seed % 2 else Goal.SPEED
    whole = analysed(content, target, goal=goal).plan.total_cycles
    try:
        compiled = built(content, target, goal=goal, step_cycles=whole // 40 + 1)
    except UnsupportedModel as refusal:
        compiled = built(content, target, goal=goal, step_cycles=named_budget(refusal))
    assert layer_faults(compiled) == []


@pytest.mark.slow
def test_bench_counts_each_instalment():
    need_tools("cortex-m4")
    compiled = built(NETWORK, "cortex-m4", step_cycles=40_000)
    result = bench(compiled, by_layer=False)
    assert result.time.cycles / compiled.plan.instalment_count < result.longest_instalment < 44_000
