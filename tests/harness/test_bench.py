from dataclasses import replace

import pytest

from codegen.harness.bench.measure import bench, instructions
from codegen.target import builtin_targets, load_target
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import CORES, built, need_tools

NETWORK = model(*layers.small_cnn())


def spinning(compiled, rounds):
    """The build, with a loop of two instructions at the start of a run."""
    is_riscv = compiled.options.target.name == "rv32imc"
    turn = "addi %0, %0, -1\\nbnez %0" if is_riscv else ".syntax unified\\nsubs %0, #1\\nbne"
    turn += ", 1b" if is_riscv else " 1b"
    loop = f"static volatile int rounds = {rounds}; int left = rounds;"
    loop += f'__asm__ volatile("1: {turn}" : "+{"r" if is_riscv else "l"}"(left) :: "cc");'
    code = compiled.sources["net.c"].replace("int net_run(void)\n{", f"int net_run(void) {{{loop}")
    return replace(compiled, sources={**compiled.sources, "net.c": code})


@pytest.mark.parametrize("target", CORES)
def test_a_loop_of_known_length_is_counted_exactly(target):
    need_tools(target)
    compiled = built(model(layers.softmax(layers.int8(4))), target)
    short, long = (bench(spinning(compiled, rounds)) for rounds in (1, 50_001))
    assert long.instructions - short.instructions == 100_000
    if target == "cortex-m7":
        # The subtraction and the branch pair, and the first and the last branch are mispredicted.
        assert long.time.cycles - short.time.cycles == 50_000 + 2 * 8
    elif compiled.options.target.core.table.is_counted:
        # A subtraction and a taken branch.
        assert long.time.cycles - short.time.cycles == 150_000
    else:
        assert f"cannot count the cycles of {target}" in long.time


def test_the_boards_use_the_cores_emulators():
    emulators = {load_target(name).emulator for name in builtin_targets()}
    assert emulators - {None} == {load_target(core).emulator for core in (*CORES, "esp32")}


def test_the_parts_add_up():
    need_tools("cortex-m4")
    compiled = built(NETWORK, "cortex-m4")
    result = bench(compiled)
    assert abs(sum(result.layers.values()) - result.instructions) < 40 * len(result.layers)
    in_layers = sum(time.cycles for time in result.layer_times.values())
    assert in_layers == pytest.approx(result.time.cycles, rel=0.03)
    assert 0 < result.time.stalls < result.time.cycles - result.instructions
    assert compiled.plan.cycles == pytest.approx(result.time.cycles, rel=0.15)
    assert result.static_ram_bytes == compiled.plan.sizes["ram"]
    assert result.flash_bytes > sum(
        buffer.size for buffer in compiled.plan.schedule.buffers if buffer.constant
    )
    assert 0 < result.stack_bytes < 512


def test_a_counter_that_wraps():
    count = 3_000_000_000
    fine, coarse = count * 128 // 40 % 2**32, count // 40
    assert instructions(load_target("cortex-m4").emulator, fine, coarse) == count
