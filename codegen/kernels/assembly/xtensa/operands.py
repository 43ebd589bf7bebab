"""Xtensa's registers. Every other operand is a number, a label or a slot of the frame."""

from dataclasses import dataclass

from codegen.kernels.assembly.records import Label, Register

# a0 holds the return address and a1 the stack pointer. A function may change all the others, and
# finds its first six arguments in a2 to a7.
A = tuple(Register("a", number) for number in range(16))
SP, A2, A3, A4, A5, A6, A7, A8, A9, A10, A11, A12, A13, A14, A15 = A[1:]
# The operands of MAC16, each two values of 16 bits.
M = tuple(Register("m", number) for number in range(4))
# The ESP32-S3's vectors of 128 bits.
Q = tuple(Register("q", number) for number in range(8))


@dataclass(frozen=True)
class CountedLabel(Label):
    """The top of a loop whose count is known."""

    times: int = 1
