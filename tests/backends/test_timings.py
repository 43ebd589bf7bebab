"""A loop's cycles by each core's table, and the estimates that are made of them."""

import pytest

from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import R0, R1, R2, R3, R4, R5, R6, Q, at
from codegen.kernels.assembly.thumb.pipeline import iteration_cycles
from codegen.kernels.assembly.thumb.rates import loop_cost
from codegen.target import Core, builtin_targets, load_target
from codegen.target.timings import TIMINGS
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import analysed


def loop_of(*instructions):
    """They are followed by a subtraction and a taken branch."""
    asm = Thumb(Core())
    with asm.loop("Each iteration.", "bne"):
        for instruction in instructions:
            asm(*instruction)
        asm("subs", R6, 1)
    return asm.finish().loops[0]


def added_cycles(core, *instructions):
    """What these add to an empty loop."""
    full, empty = (loop_of(*own).instructions for own in (instructions, ()))
    return iteration_cycles(full, TIMINGS[core]) - iteration_cycles(empty, TIMINGS[core])


LOADS = [("ldr", R2, at(R0)), ("ldr", R3, at(R0, 4)), ("ldr", R4, at(R1))]
MULTIPLY = ("smlad", R5, R0, R1, R5)
VECTOR_LOAD = ("vldrb.8", Q[0], at(R0))
VECTOR_MULTIPLY = ("vmladava.s8", R2, Q[1], Q[2])


@pytest.mark.parametrize(
    ("core", "instructions", "cycles"),
    [
        ("cortex-m0plus", LOADS, 6),
        ("cortex-m4", LOADS, 4),
        # A load that gives the next one's address, and an addition that does.
        ("cortex-m4", [("ldr", R2, at(R0)), ("ldr", R3, at(R2))], 4),
        ("cortex-m4", [("add", R2, R0, R1), ("ldr", R3, at(R2))], 4),
        ("cortex-m4", [("str", R2, at(R0)), ("ldr", R3, at(R1))], 4),
        ("cortex-m4", [("ldrd", R2, R3, at(R0))], 3),
        ("cortex-m4", [MULTIPLY, LOADS[0]] * 4, 12),
        # A load pairs with a multiplication, and a second multiplication does not.
        ("cortex-m7", [MULTIPLY, LOADS[0]] * 4, 4),
        ("cortex-m7", [MULTIPLY] * 8, 8),
        # Vector instructions overlap only on different units.
        ("cortex-m55", [VECTOR_LOAD, VECTOR_MULTIPLY] * 4, 8),
        ("cortex-m55", [VECTOR_LOAD] * 4 + [VECTOR_MULTIPLY] * 4, 14),
    ],
)
def test_instructions_take_their_cores_cycles(core, instructions, cycles):
    assert added_cycles(core, *instructions) == cycles


@pytest.mark.parametrize(
    ("timings", "lost"), [("cortex-m4", 1), ("cortex-m33", 1), ("cortex-m7", 0), (None, 0)]
)
def test_only_some_cores_lose_by_loading_weights_from_another_memory(timings, lost):
    cost = loop_cost(loop_of(*LOADS, MULTIPLY), Core(timings=timings))
    assert (cost.from_flash, cost.macs) == (lost, 2)


def test_every_cortex_m_has_a_table_and_every_table_a_target():
    cores = [name for name in builtin_targets() if name.startswith("cortex-m")]
    assert {load_target(name).core.timings for name in cores} == set(cores)
    assert {load_target(name).core.timings for name in builtin_targets()} == {*TIMINGS, None}


@pytest.mark.parametrize(
    ("target", "per_mac"), [("cortex-m4", 1), ("cortex-m7", 1 / 2), ("cortex-m55", 1 / 8)]
)
def test_a_convolution_tile_is_priced_near_what_its_core_can_do(target, per_mac):
    (choice,) = analysed(model(layers.dense(layers.int8(24, 256), 8)), target).choices
    assert per_mac < choice.candidates[0].kernel.speed.per_mac < 1.1 * per_mac
