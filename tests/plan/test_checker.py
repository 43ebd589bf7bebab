"""The checker accepts the planner's work on every compile. Here it must reject damaged plans."""

from dataclasses import replace

import pytest

from codegen.plan.check.checker import check_plan
from codegen.plan.schedule import Copy, Loop, Wait
from codegen.plan.slices.tiling import Tiling
from codegen.support.errors import InternalError
from codegen.target.options import Goal
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import ARC_WITH_DMA, built, xyz

NETWORK = model(*layers.small_cnn())


def assert_rejected(compiled, plan, message, keep_io=False):
    with pytest.raises(InternalError, match=message):
        check_plan(plan, compiled.graph, keep_io)


def moved(plan, name, to):
    buffers = {buffer.name: buffer for buffer in plan.offsets}
    offset = plan.offsets[buffers[to]] if isinstance(to, str) else to
    roomy = {"ram": 2 * plan.sizes["ram"]}
    return replace(plan, offsets={**plan.offsets, buffers[name]: offset}, sizes=roomy)


def with_body(plan, body):
    return replace(plan, schedule=replace(plan.schedule, body=tuple(body)))


def each_changed(nodes, kind, change):
    """A body for each node of this kind, in which `change` has replaced that node alone."""

    def bodies(nodes):
        for index, node in enumerate(nodes):
            others = [change(node)] if isinstance(node, kind) else []
            others += ([replace(node, body=body)] for body in bodies(getattr(node, "body", ())))
            yield from ((*nodes[:index], *other, *nodes[index + 1 :]) for other in others)

    changed = list(bodies(nodes))
    assert changed
    return changed


@pytest.mark.parametrize(
    ("name", "to", "message"),
    [
        ("spatial_out", "stem_out", "spatial.*writes over bytes"),
        ("mix_out", "stem_out", "skip.*overwritten"),
        ("mix_out", 10**6, "mix_out leaves ram"),
    ],
)
def test_a_buffer_in_the_wrong_place(name, to, message):
    compiled = built(NETWORK, goal=Goal.FLASH)
    assert_rejected(compiled, moved(compiled.plan, name, to), message)


def test_an_arena_that_is_one_word_short():
    compiled = built(NETWORK, goal=Goal.FLASH)
    short = {"ram": compiled.plan.sizes["ram"] - 4}
    assert_rejected(compiled, replace(compiled.plan, sizes=short), "leaves ram")


def test_any_missing_call():
    compiled = built(NETWORK, goal=Goal.FLASH)
    body = compiled.plan.schedule.body
    for skipped in range(len(body)):
        plan = with_body(compiled.plan, body[:skipped] + body[skipped + 1 :])
        assert_rejected(compiled, plan, "not yet written|incomplete")


@pytest.mark.parametrize(("change", "message"), [(-1, "not yet written"), (1, "leaves")])
def test_a_slice_loop_that_is_off_by_one(change, message):
    compiled = built(NETWORK, tilings={"mix": Tiling(rows=2)})
    for body in each_changed(
        compiled.plan.schedule.body, Loop, lambda loop: [replace(loop, count=loop.count + change)]
    ):
        assert_rejected(compiled, with_body(compiled.plan, body), message)


@pytest.mark.parametrize("target", ["arc-emsdp", ARC_WITH_DMA], ids=["memcpy", "dma"])
def test_any_missing_copy(target):
    compiled = built(NETWORK, target, memory=xyz(400, 400, 100))
    for body in each_changed(compiled.plan.schedule.body, Copy, lambda _: []):
        assert_rejected(compiled, with_body(compiled.plan, body), "not yet written|incomplete")


def test_any_missing_slide_of_a_line_buffer():
    first = layers.conv(layers.int8(1, 20, 4, 1), 32)
    compiled = built(model(first, layers.conv(first.output, 1)), goal=Goal.RAM)
    for body in each_changed(compiled.plan.schedule.body, Copy, lambda _: []):
        assert_rejected(compiled, with_body(compiled.plan, body), "overwritten")


def test_any_missing_wait():
    content = model(layers.conv(layers.int8(1, 40, 10, 4), 4))
    compiled = built(content, "arc-emsdp", memory=xyz(400, 200, 0))
    # The first wait is followed by another, before anything is read.
    for body in each_changed(compiled.plan.schedule.body, Wait, lambda _: [])[1:]:
        assert_rejected(compiled, with_body(compiled.plan, body), "not yet written")


def test_shared_ends_under_keep_io():
    compiled = built(NETWORK, goal=Goal.FLASH)
    assert_rejected(compiled, compiled.plan, "share memory|reserves", keep_io=True)
