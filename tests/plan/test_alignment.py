"""A slow memory gets no unaligned access, unless the target file says that it takes them."""

from dataclasses import replace

import pytest

from codegen.harness.run.executors import run_model
from codegen.plan.memory.alignment import aligned_only_memories
from codegen.plan.schedule import calls
from codegen.support.errors import Refusal, UnsupportedModel
from tests.backends.test_firmware_flags import assert_right, network
from tests.support import layers
from tests.support.boards import board_file
from tests.support.builder import model
from tests.support.compiling import assert_verifies, built, need_tools
from tests.support.guards import telling_cases

# Pixels of 3 and of 5 bytes start at every alignment.
STEM = layers.conv(layers.int8(1, 7, 7, 3), 5)
ODD = model(STEM, layers.depthwise(STEM.output), layers.pool("MAX_POOL_2D", STEM.output))


def board(folder, core="cortex-m4", ram=0, **keys):
    return board_file(folder, core, ram={"size": ram}, sdram={"role": "slow", **keys})


@pytest.mark.parametrize(
    ("keys", "memories"),
    [({}, ["sdram"]), ({"unaligned_access": True}, []), ({"ram": 100_000}, [])],
)
def test_only_a_memory_that_is_used_and_may_fault_changes_the_c(keys, memories, tmp_path):
    compiled = built(ODD, board(tmp_path, **keys))
    assert aligned_only_memories(compiled.plan, compiled.options.target) == memories
    assert ("#pragma GCC" in compiled.sources["net_private.h"]) == bool(memories)


@pytest.mark.parametrize("memory", ["ram", "flash"])
def test_any_memory_can_say_that_it_takes_none(memory, tmp_path):
    compiled = built(ODD, board_file(tmp_path, **{memory: {"unaligned_access": False}}))
    assert aligned_only_memories(compiled.plan, compiled.options.target) == [memory]


def test_the_emulated_core_traps_them_and_the_c_makes_none(tmp_path):
    need_tools("cortex-m4")
    careless = built(ODD, board(tmp_path, unaligned_access=True))
    compiled = built(ODD, board(tmp_path))
    cases = [telling_cases(compiled.graph)["noise"]]
    assert len(run_model(compiled, cases)) == 1
    with pytest.raises(Refusal, match="fault exception"):
        run_model(replace(compiled, sources=careless.sources), cases)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("core", "compiler", "flags", "options"),
    [
        ("cortex-m7", "gcc", "-O2", {}),
        ("cortex-m4", "gcc", "-Os", {}),
        ("cortex-m4", "gcc", "-O3 -flto", {"kernels": "portable"}),
        ("cortex-m55", "gcc", "-O3", {}),
        ("cortex-m7", "clang", "-O2 -munaligned-access", {}),
        ("cortex-m55", "clang", "-O3 -munaligned-access", {"kernels": "portable"}),
    ],
)
def test_every_kind_of_kernel_with_its_tensors_there(core, compiler, flags, options, tmp_path):
    assert_right(board(tmp_path, core), compiler, flags.split(), **options)


@pytest.mark.slow
def test_slices_are_copied_without_them(tmp_path):
    assert_verifies(network(), board(tmp_path, ram=600, wait_states=100))


def test_a_library_is_not_given_such_a_memory(tmp_path):
    with pytest.raises(UnsupportedModel, match=r"memories\.sdram\.unaligned_access = true"):
        built(ODD, board(tmp_path), kernels="cmsis-nn")
    assert built(ODD, board(tmp_path, unaligned_access=True), kernels="cmsis-nn")


def test_mli_writes_to_a_bank_and_not_to_such_a_memory(tmp_path):
    plan = built(ODD, board(tmp_path, "arc-emsdp")).plan
    assert plan.sizes["sdram"]
    assert {call.step.backend for call in calls(plan.schedule.body)} == {"mli-1.1"}
    assert all(a.buffer.memory != "sdram" for c in calls(plan.schedule.body) for a in c.accesses)
