"""Under --input-rows, a run asks for its input and keeps only the rows that it needs."""

from dataclasses import replace

import pytest

from codegen.harness.bench.measure import bench
from codegen.plan.check.checker import check_plan
from codegen.plan.rows import row_count
from codegen.plan.schedule import Group, unrolled
from codegen.support.errors import InternalError, UnsupportedModel
from codegen.target.options import Goal
from tests.support import corpus, layers, stateful
from tests.support.builder import Tensor, model
from tests.support.compiling import assert_verifies, built, need_tools

STEM = layers.conv(layers.int8(1, 40, 24, 4), 4, stride=(2, 2), name="m/read_rows/Conv2D")
NETWORK = model(STEM, layers.dense(STEM.output, 3))


@pytest.mark.parametrize("goal", Goal)
def test_the_input_is_never_whole(goal):
    compiled = built(NETWORK, input_rows=True, goal=goal)
    assert compiled.plan.total_size < STEM.inputs[0].shape[1] * 24 * 4
    header = compiled.sources["net.h"]
    assert "void net_read_rows(void *to, int first_row, int rows);" in header
    assert "net_input_0(" not in header + compiled.sources["net.c"]


def test_other_inputs_keep_their_numbers():
    stem = layers.conv(layers.int8(1, 9, 5, 2), 2)
    content = model(stem, layers.binary("ADD", stem.output, layers.like(stem.output)))
    compiled = assert_verifies(content, input_rows=True, keep_io=True)
    assert "*net_input_1(void)" in compiled.sources["net.c"]


@pytest.mark.parametrize(
    ("shape", "rows"), [((), 1), ((7,), 1), ((3, 7), 3), ((1, 5, 7), 5), ((2, 5, 7, 3), 10)]
)
def test_what_a_row_is(shape, rows):
    assert row_count(Tensor(shape)) == rows


def test_channels_first_is_refused():
    turned = layers.transpose(layers.int8(1, 3, 8, 8), (0, 2, 3, 1))
    with pytest.raises(UnsupportedModel, match="--channels-last"):
        built(model(turned, layers.conv(turned.output, 2)), input_rows=True)


def test_the_checker_rejects_rows_that_are_asked_for_twice():
    compiled = built(NETWORK, input_rows=True)
    schedule = compiled.plan.schedule
    first, *rest = unrolled(schedule.body)
    body = (Group(tuple(schedule.steps), (first, first, *rest)),)
    with pytest.raises(InternalError, match="asked for twice"):
        plan = replace(compiled.plan, schedule=replace(schedule, body=body))
        check_plan(plan, compiled.graph, keep_io=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [stateful.delay_line(), stateful.loop(None), model(layers.reshape(layers.int8(1, 6, 4), 24))],
    ids=["state", "loop", "view"],
)
def test_models_that_cannot_take_rows(content):
    assert_verifies(content, input_rows=True)


@pytest.mark.slow
def test_vww_needs_at_most_16000_bytes():
    need_tools("cortex-m4")
    content = corpus.model_path("mlperf_tiny/vww_96_int8").read_bytes()
    counted = bench(built(content, "cortex-m4", input_rows=True, goal=Goal.RAM), False)
    assert counted.static_ram_bytes + counted.stack_bytes <= 16_000
