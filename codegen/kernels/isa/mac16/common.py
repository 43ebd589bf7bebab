"""What the MAC16 routines share: series of products, and the way from a sum to an output."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from codegen.kernels.assembly.records import Instruction, Register
from codegen.kernels.assembly.xtensa.builder import ASSEMBLY, Xtensa
from codegen.kernels.assembly.xtensa.operands import M
from codegen.kernels.assembly.xtensa.requantise import ScalarFinish, ScalarRequantiser

NEEDS = ("mac16/chip", ASSEMBLY)
# LDINC moves its pointer on by a word first, and then loads.
WORD = 4
# The bytes of a word that are the low halves of its halfwords.
LOW_BYTES = 0x00FF00FF
INPUTS, WEIGHTS = M[:2], M[2:]


class MacSeries(NamedTuple):
    """A dot product of halfwords, in which every instruction is a product and a load.

    The weights are one halfword out of step with the inputs, so each product finishes with exactly
    one register. It reloads that one, which then has three instructions in which to arrive.
    """

    asm: Xtensa
    # Each points at the word that it last loaded.
    inputs: Register
    weights: Register

    def products(self, *positions: int) -> None:
        """Those at these positions, from 0 to 3, in a round. The first weight is the high half of
        m3, the next two are m2, and the first four inputs are m0 and m1."""
        for position in positions:
            value, weight = INPUTS[position // 2], WEIGHTS[position in (0, 3)]
            if position % 2:
                self.asm("mula.dd.hl.ldinc", value, self.inputs, value, weight)
            else:
                self.asm("mula.dd.lh.ldinc", weight, self.weights, value, weight)


def requantiser_for(
    asm: Xtensa, scaling: ScalarFinish, spare: Register, free: Iterator[Register]
) -> ScalarRequantiser:
    """It takes the registers that it needs from `free`."""
    registers = {name: next(free) for name in scaling.held}
    for name, register in registers.items():
        asm.role("the accumulator's first value" if name == "bias" else f"the {name}", register)
    return ScalarRequantiser(asm, scaling, registers, spare)


def with_bounds(requantiser: ScalarRequantiser, free: Iterator[Register]) -> ScalarRequantiser:
    """With as many of the activation's bounds in registers as `free` has room for."""
    bounds = dict(zip(requantiser.ends, free, strict=False))
    requantiser.asm.role("the bounds of an output", *bounds.values())
    registers = {**requantiser.registers, **bounds}
    return ScalarRequantiser(requantiser.asm, requantiser.scaling, registers, requantiser.spare)


def stepper(
    asm: Xtensa, pointer: Register, stride: int, spare: Register, free: Iterator[Register]
) -> Callable[[], None]:
    """What adds `stride` to the pointer. One too long for ADDI is first put in a free register."""
    held = None if -128 <= stride < 128 else next(free, None)
    if not held:
        return lambda: asm.add_constant(pointer, pointer, stride, spare)
    asm.constant(held, stride)
    return lambda: asm("add", pointer, pointer, held)


def store_output(
    requantiser: ScalarRequantiser,
    total: Register,
    raised_bits: int,
    to: Register,
    offset: int = 0,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """`total` is a sum with its bias, shifted left by `raised_bits`. The instructions that
    `meanwhile` adds go where the core would otherwise wait for a product."""
    asm, shift = requantiser.asm, requantiser.scaling.raised_bits - raised_bits
    if shift:
        asm("slli" if shift > 0 else "srai", total, total, abs(shift))
    with asm.captured() as lines:
        requantiser.scale(total)
    products = (i for i, own in enumerate(lines, 1) if _multiplies(own))
    cut = max(products, default=0)
    asm.extend(lines[:cut])
    meanwhile()
    asm.extend(lines[cut:])
    asm(requantiser.store, total, to, offset)


def _multiplies(line: object) -> bool:
    return isinstance(line, Instruction) and line.mnemonic.startswith("mul")


def in_turns(count: int, most: int) -> tuple[int, int, int]:
    """The size of a loop's turn, its count, and what is left over, for `count` units of work."""
    turn = max(min(count, most), 1)
    turn = next((n for n in range(turn, turn // 2, -1) if count % n == 0), turn)
    return turn, *divmod(count, turn)
