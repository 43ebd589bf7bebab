"""The Cortex-M7's counter and estimate price short programs as docs/cycles.md says."""

from dataclasses import replace

import pytest

from codegen.harness.bench.cycles import Machine
from codegen.harness.run.workspace import workspace
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.demands import demands_of_text
from codegen.kernels.assembly.thumb.dual_issue import Pipeline
from codegen.kernels.assembly.thumb.operands import R0, R1, R2, R3, R4, R5, at
from codegen.target import Core, Memory, load_target
from codegen.target.timings import TIMINGS
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import built, need_tools

# r0 points at RAM, and r1 at a table in flash. Both lie on 32 bytes.
STRAIGHT = {
    "eor r4, r2, r3; eor r5, r2, r3": 1,
    "eor r4, r2, r3; eor r5, r4, r3": 2,
    # An addition in the first slot is ready in the same cycle.
    "add r4, r2, r3; eor r5, r4, r3": 1,
    "eor r4, r2, r3; nop; eor r5, r2, r4, ror #3": 3,
    "smlad r4, r2, r3, r4; smlad r4, r2, r3, r4": 2,
    "smlad r4, r2, r3, r4; ldr r5, [r0]": 1,
    "smlad r4, r2, r3, r4; str r5, [r0]": 2,
    "mul r4, r2, r3; eor r5, r4, r3": 3,
    "sxtb16 r4, r2; smlad r5, r2, r3, r5": 1,
    "smlad r5, r2, r3, r5; sxtb16 r4, r2": 2,
    "ldr r4, [r0]; ldr r5, [r0, #4]": 1,
    "ldr r4, [r0]; ldr r5, [r0, #8]": 2,
    "ldr r4, [r0]; eor r5, r4, r3": 2,
    "ldr r4, [r0]; mul r5, r4, r3": 3,
    "ldrb r4, [r0]; eor r5, r4, r3": 3,
    "ldrb r4, [r0]; str r4, [r0, #4]": 1,
    "nop; ldm r0, {r4-r6}; nop": 4,
    "vldr s0, [r0]; vadd.f32 s1, s2, s3": 1,
    "vldr s0, [r0]; vfma.f32 s1, s2, s3": 2,
    "vmul.f32 s0, s1, s2; vadd.f32 s3, s0, s3": 4,
    "vfma.f32 s0, s1, s2; vfma.f32 s0, s1, s2": 4,
    "vmla.f32 s0, s1, s2; vmla.f32 s3, s1, s2": 2,
    "vmla.f32 s0, s1, s2; vadd.f32 s3, s4, s5": 5,
    "vdiv.f32 s0, s1, s2; nop": 17,
}
# Only the counter knows addresses, and which way a branch goes.
COUNTED = {
    "ldr r4, [r0, #1]": 4,
    "strd r2, r3, [r0, #4]": 2,
    "cmp r3, #0; it eq; moveq r4, #1; nop; nop": 3,
    # The first turn and the last are mispredicted.
    "1: subs r3, #1; bne 1b": 7 + 2 * 8,
}
CACHED = {
    "ldr r4, [r1]; ldr r4, [r1, #28]": 1,
    # The cache has two lines, for both memories.
    "ldr r4, [r1]; ldr r4, [r0]; ldr r4, [r1]": 2,
    "ldr r4, [r1]; ldr r4, [r0]; ldr r4, [r0, #32]; ldr r4, [r1]": 4,
    "pld [r1]; udiv r4, r2, r3; udiv r4, r2, r3; ldr r4, [r1]": 0,
    "str r2, [r0]; udiv r4, r2, r3; udiv r4, r2, r3; ldr r4, [r0]": 0,
}
SOURCE = """
__attribute__((aligned(32))) const int table[16] = {1};
__attribute__((aligned(32))) int scratch[16];
"""
# A division pairs with nothing, so the program starts and ends on whole cycles.
FUNCTION = """
__attribute__((naked, aligned(32))) int net_%s(void) { __asm__(".syntax unified\\n"
"movw r0, #:lower16:scratch; movt r0, #:upper16:scratch; movw r1, #:lower16:table;"
"movt r1, #:upper16:table; movs r2, #0; movs r3, #7; udiv ip, r2, r3;"
"%s; udiv ip, r2, r2; bx lr"); }
"""


@pytest.fixture(scope="module")
def added():
    """The time that a program adds to an empty one. One image holds them all, and none is called
    from C, so they need not save registers."""
    need_tools("cortex-m7")
    programs = ["", *STRAIGHT, *COUNTED, *CACHED]
    compiled = built(model(layers.softmax(layers.int8(4))), "cortex-m7")
    text = SOURCE + "".join(FUNCTION % (f"p{i}", code) for i, code in enumerate(programs))
    calls = "".join(f"net_p{i}();" for i in range(len(programs)))
    head, _, tail = compiled.sources["net.c"].partition("int net_run(void)\n{")
    sources = {**compiled.sources, "net.c": f"{head}{text}int net_run(void) {{{calls}{tail}"}
    with workspace(replace(compiled, sources=sources)) as space:
        image = space.folder / space.link_alone()

        def run(program, memory):
            memories = {"ram": memory, "flash": memory}
            target = compiled.options.target.model_copy(update={"memories": memories})
            options = replace(compiled.analysis.options, target=target)
            analysis = replace(compiled.analysis, options=options)
            machine = Machine(replace(compiled, analysis=analysis), image)
            machine.symbols["net_run"] = machine.symbols[f"net_p{programs.index(program)}"]
            return machine.run([]).total

        def difference(program, **memory):
            full, empty = (run(own, Memory(**memory)) for own in (program, ""))
            return full.cycles - empty.cycles, full.stalls - empty.stalls

        yield difference


@pytest.mark.parametrize("program", STRAIGHT)
def test_the_counter_and_the_estimate_agree(added, program):
    lines = (line.partition(" ")[::2] for line in program.split("; "))
    estimate = Pipeline().run([demands_of_text(*line, TIMINGS["cortex-m7"]) for line in lines])
    assert added(program)[0] == estimate == STRAIGHT[program]


@pytest.mark.parametrize("program", COUNTED)
def test_addresses_and_branches(added, program):
    assert added(program)[0] == COUNTED[program]


@pytest.mark.parametrize("program", CACHED)
def test_the_memories_share_a_data_cache(added, program):
    _, stalls = added(program, wait_states=10, line=32, code_cache=1024, data_cache=64)
    # Unlike the empty program, each of these runs on into a second line of code. A read
    # may also queue behind that one for a few cycles.
    assert stalls // 10 == CACHED[program] + 1


def order_after_scheduling(*instructions):
    asm = Thumb(Core(timings="cortex-m7"))
    for instruction in instructions:
        asm(*instruction)
    found = [(own.mnemonic, *own.operands) for own in asm.finish().instructions[1:-1]]
    return [instructions.index(own) for own in found]


@pytest.mark.parametrize(
    ("first", "order"),
    [
        (("mul", R2, R2, R2), [2, 0, 1, 3]),
        # The load may not pass a store, a reader of its result, or a writer of its address.
        (("str", R2, at(R1)), [0, 2, 1, 3]),
        (("mul", R2, R4, R4), [0, 2, 1, 3]),
        (("mul", R0, R2, R2), [0, 1, 2, 3]),
    ],
)
def test_a_load_moves_up_as_far_as_it_may(first, order):
    rest = ("mul", R3, R3, R3), ("ldrb", R4, at(R0)), ("mul", R5, R4, R4)
    assert order_after_scheduling(first, *rest) == order


@pytest.mark.parametrize("board", ["stm32h743", "nucleo-h7a3zi"])
def test_only_a_board_that_is_given_its_dtcm_needs_a_section(board):
    assert all(memory.section is None for memory in load_target(board).memories.values())
    assert load_target(board, {"dtcm": "64KiB"}).banks == {"dtcm": 65536}
