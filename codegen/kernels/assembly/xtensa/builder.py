"""Builds an Xtensa function that keeps to the windowed calling convention."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from codegen.kernels.assembly.builder import AssemblyBuilder, Slot
from codegen.kernels.assembly.listing import Listing
from codegen.kernels.assembly.records import Instruction, Label, Line, Operand, Register, unrolled
from codegen.kernels.assembly.xtensa.encoding import (
    LOOP_END,
    XtensaEncoding,
    laid_out,
    shortened,
    size_of,
)
from codegen.kernels.assembly.xtensa.operands import SP, CountedLabel

# What every routine `needs`.
ASSEMBLY = "xtensa/assembly"
# The stack pointer is always a multiple of this.
_STACK_ALIGNMENT = 16
# The top of each frame is where the core saves four registers of an earlier window.
_SAVE_AREA = 16
# The longest body of a zero-overhead loop, less room for `laid_out` to lengthen its branches.
_LOOP_BYTES = 250


@dataclass(frozen=True)
class _InFrame(Operand):
    """A `Slot`, until `finish` knows the frame's size. It then becomes two operands: a1, offset."""

    position: int


class Xtensa(AssemblyBuilder):
    """A function that calls no other, and so may use a2 to a15 without saving them.

    `asm("l32i", A8, A2, 4)` takes operands as the assembler does, and `asm("l32i", A8, slot)` or
    `asm("addi", A8, slot)` a slot of the frame. The seventh argument is `asm.argument(0)`. Write
    no `.n`, and ignore the reach of branches: `finish` sees to both.

    The stack pointer moves only on entry, by the most that was ever pushed or reserved.
    """

    def finish(self) -> Listing:
        self("retw")
        size = _SAVE_AREA + -(-self._deepest // _STACK_ALIGNMENT) * _STACK_ALIGNMENT

        def resolved(line: Line) -> Line:
            match line:
                case Instruction(operands=(*others, _InFrame(position))):
                    offset = size + position - (_SAVE_AREA if position < 0 else 0)
                    return replace(line, operands=(*others, SP, offset))
            return line

        lines = [Instruction("entry", (SP, size)), *map(resolved, unrolled(self._lines))]
        return Listing(tuple(laid_out(lines)), self._roles, size, XtensaEncoding())

    @contextmanager
    def counted_loop(
        self, remark: str, counter: Register, times: int | None = None, may_be_zero: bool = False
    ) -> Iterator[None]:
        """Runs the body as often as `counter` says, which is first set to `times` if that is given.

        This is a zero-overhead loop if the body is short and has no other inside it. Otherwise
        `counter` counts down, and the body must leave it alone. If `times` is 0 or 1 there is no
        loop.
        """
        with self.captured() as captured:
            yield
        body = unrolled(captured)
        if times in (0, 1):
            self.extend(body * (times or 0))
            return
        top, end = self.label(remark), self.label()
        if times:
            self.constant(counter, times)
            top = CountedLabel(top.number, remark, times)
        instructions = [shortened(own) for own in body if isinstance(own, Instruction)]
        is_innermost = all(own.mnemonic != LOOP_END for own in instructions)
        branches = sum(own.target is not None for own in instructions)
        if is_innermost and sum(map(size_of, instructions)) + 3 * branches <= _LOOP_BYTES:
            self("loopnez" if may_be_zero else "loop", counter, end)
            self.place(top)
            self.extend(body)
            # The core goes back only if it falls through to the end, and not if it branches there.
            if isinstance(body[-1], Label):
                self("nop")
            self(LOOP_END, top)
            self.place(end)
            return
        if may_be_zero:
            self("beqz", counter, end)
        self.place(top)
        self("addi", counter, counter, -1)
        self.extend(body)
        self("bnez", counter, top)
        if may_be_zero:
            self.place(end)

    def constant(self, register: Register, value: int) -> None:
        """Any 32 bits. It reads no literal, whose place would be the linker's business."""
        value = (value + 2**31) % 2**32 - 2**31
        zeros = (value & -value).bit_length() - 1
        if -2048 <= value < 2048:
            self("movi", register, value)
        elif zeros >= 8 or -2048 <= value >> zeros < 2048:
            self.constant(register, value >> zeros)
            self("slli", register, register, zeros)
        elif abs(value) < 32000:
            self("movi", register, value & 255)
            self("addmi", register, register, value & -256)
        else:
            low = (value + 2**15 + 128) % 2**16 - 2**15 - 128
            self.constant(register, value - low)
            self.add_constant(register, register, low)

    def add_constant(
        self, result: Register, source: Register, value: int, spare: Register | None = None
    ) -> None:
        """A value beyond about 32,000, of either sign, overwrites `spare` if there is one."""
        low = (value + 128) % 256 - 128
        high = value - low
        if spare and not -32768 <= high <= 32512:
            self.constant(spare, value)
            self("add", result, source, spare)
            return
        while high:
            part = min(max(high, -32768), 32512)
            self("addmi", result, source, part)
            source, high = result, high - part
        if low:
            self("addi", result, source, low)
        elif result != source:
            self("mov", result, source)

    def reserve_vectors(self, count: int) -> Slot:
        """Makes room for `count` times 16 bytes, and returns the lowest word."""
        self._set_depth((-(-self._depth // 16) + count) * 16)
        return Slot(-self._depth)

    def _stack_address(self, offset: int) -> Operand:
        return _InFrame(offset - self._depth)

    def _push(self, registers: Sequence[Register]) -> None:
        for index, register in enumerate(registers):
            self("s32i", register, Slot(4 * (index - len(registers)) - self._depth))

    def _pop(self, registers: Sequence[Register]) -> None:
        for index, register in enumerate(registers):
            self("l32i", register, Slot(4 * index - self._depth))

    def _move_stack(self, distance: int) -> None:
        """ENTRY has already made room for the deepest frame."""
