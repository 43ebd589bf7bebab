"""The rewrites that save RAM before any planning."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen.report.model import model_report
from codegen.target.options import Goal
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import assert_verifies, built
from tests.support.layers import int8
from tests.support.strategies import batched, pairs, several

IMAGE = int8(1, 6, 5, 4, zero_point=-9)
AROUND = [(0, 0), (1, 1), (1, 1), (0, 0)]


def kinds(compiled):
    return [step["ops"] for step in model_report(compiled.analysis, compiled.plan)["steps"]]


def squared(source):
    return layers.binary("MUL", source, source, scale=0.1)


@st.composite
def _padded_convolutions(draw):
    pad = layers.pad(IMAGE, [(0, 0), draw(pairs(0, 3)), draw(pairs(0, 3)), (0, 0)])
    window = {"kernel": draw(pairs(2, 5)), "stride": draw(pairs(1, 3))}
    make = draw(st.sampled_from([layers.conv, layers.depthwise]))
    return pad, make(pad.output, 1, padding=draw(st.sampled_from(["VALID", "SAME"])), **window)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "cortex-m4", "arc-emsdp"])
@batched
@given(several(_padded_convolutions()), several(_padded_convolutions()))
def test_any_padding_before_a_convolution(target, some, more):
    assert_verifies(model(*(layer for pair in (*some, *more) for layer in pair)), target)


def test_padding_folds_into_the_convolution():
    pad = layers.pad(IMAGE, AROUND)
    conv = layers.conv(pad.output, 2, stride=(2, 2), padding="VALID")
    assert kinds(built(model(pad, conv))) == [["PAD", "CONV_2D"]]


@pytest.mark.parametrize(
    ("pad", "make"),
    [
        (layers.pad(IMAGE, AROUND, value=3), lambda t: layers.conv(t, 2, padding="VALID")),
        (layers.pad(IMAGE, AROUND), lambda t: layers.conv(t, 2, (1, 1))),
        (layers.pad(IMAGE, [(0, 0)] * 3 + [(0, 1)]), lambda t: layers.conv(t, 2)),
        (layers.pad(IMAGE, AROUND), lambda t: layers.pool("MAX_POOL_2D", t)),
    ],
    ids=["another value", "wider than the window", "channels", "a pool"],
)
def test_padding_that_would_change_a_result_stays(pad, make):
    assert len(kinds(assert_verifies(model(pad, make(pad.output))))) == 2


@pytest.mark.parametrize("target", ["host", "arc-emsdp"])
def test_contiguous_splits_slices_and_concatenations_need_no_code(target):
    halves = layers.split(IMAGE, 1, [2, 4])
    rows = layers.cut(halves.outputs[1], [0, 1, 0, 0], [1, 2, 5, 4])
    parts = [layers.depthwise(halves.output), layers.depthwise(rows.output, seed=1)]
    joined = layers.concatenate([part.output for part in parts], 1)
    compiled = assert_verifies(model(halves, rows, *parts, joined), target)
    assert kinds(compiled) == [["DEPTHWISE_CONV_2D"]] * 2


def test_a_view_is_not_made_if_it_would_keep_a_large_tensor_alive():
    row = layers.cut(int8(50, 20), [49, 0], [1, 20])
    content = model(row, layers.dense(row.output, 900))
    assert kinds(built(content)) == [["SLICE"], ["FULLY_CONNECTED"]]


@pytest.mark.parametrize("keep_io", [False, True])
def test_the_models_ends_never_become_parts(keep_io):
    square = squared(int8(8))
    tail = layers.cut(square.output, [5], [3])
    joins = [
        layers.concatenate(parts, 0)
        for parts in ([square.output] * 2, [int8(8, scale=0.1), square.output])
    ]
    compiled = assert_verifies(model(square, tail, *joins), keep_io=keep_io)
    assert sorted(kinds(compiled)) == [["CONCATENATION"], ["CONCATENATION"], ["MUL"], ["SLICE"]]


def test_branches_run_one_at_a_time():
    source = int8(1, 4)
    wide = [layers.dense(source, 1000, seed=seed) for seed in range(5)]
    narrow = [layers.dense(layer.output, 4) for layer in wide]
    compiled = assert_verifies(model(*wide, *narrow), goal=Goal.FLASH)
    assert compiled.plan.total_size == 1000 + 5 * 4


def test_the_files_order_stays_if_no_other_is_better():
    compiled = built(model(*layers.small_cnn()))
    assert [op.index for op in compiled.graph.ops] == list(range(9))
