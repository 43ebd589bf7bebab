"""Rewrites a finished function so that no instruction names r9.

Some firmware keeps a pointer there, which an interrupt may read at any time, so saving and
restoring r9 is not enough. The register that the function uses least, the *donor*, takes over
r9's work, and the donor's own value moves to the stack. An instruction that needs that value
borrows a third register, the *stand-in*, for as long as it runs. Nothing that is added changes
the flags.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from codegen.kernels.assembly.listing import Listing
from codegen.kernels.assembly.records import Argument, Comment, Instruction, Line, Register, Repeat
from codegen.kernels.assembly.thumb.encoding import LOAD_WORD, predicated_count
from codegen.kernels.assembly.thumb.operands import (
    LR,
    PC,
    R0,
    R1,
    R4,
    R5,
    R9,
    SP,
    Address,
    Advancing,
    R,
    RegisterList,
    at,
    listed,
    post_indexed,
)

# The stack gains a word for the donor's value and one for the stand-in's.
_SPILL_BYTES = 8
# A guess at a loop's turns, by which the registers that inner loops use are kept.
_TURNS = 8


class _NoStandInError(Exception):
    """An instruction that names the donor leaves no register to borrow."""


def without_r9(listing: Listing) -> Listing:
    """`listing` starts with the PUSH that saves r9, and ends with the POP that returns."""
    instructions = listing.instructions
    usable = [register for register in R if register != R9]
    if any(register.bank == "q" for own in instructions for register in own.registers):
        # Some of Helium's instructions need an odd register, as r9 is.
        usable = [register for register in usable if register.number % 2]
    if any(own.mnemonic == LOAD_WORD for own in instructions):
        usable = [register for register in usable if register not in (R4, R5)]
    uses = _uses(listing)
    for donor in sorted(usable, key=lambda register: uses[register]):
        try:
            return _Rewriter(listing, donor, usable, is_spilled=uses[donor] > 0).rewritten()
        except _NoStandInError:
            continue
    raise AssertionError("no register can take over from r9")


def _uses(listing: Listing) -> Counter[Register]:
    """Roughly how often each register is named as the function runs, between its PUSH and POP."""
    nesting = Counter(id(own) for loop in listing.loops for own in loop.instructions)
    uses: Counter[Register] = Counter()
    for own in listing.instructions[1:-1]:
        for register in set(own.registers):
            uses[register] += _TURNS ** min(nesting[id(own)], 4)
    return uses


@dataclass
class _Rewriter:
    listing: Listing
    donor: Register
    usable: Sequence[Register]
    # Whether the donor has a value of its own.
    is_spilled: bool

    def __post_init__(self) -> None:
        push, *self.body, self.pop = self.listing.lines
        assert isinstance(push, Instruction)
        self.old_depth = 4 * len(push.registers)
        saves = {*push.registers, *[self.donor] * (self.donor in R[4:12])} - {R9}
        self.saves = sorted(saves)
        self.spill_bytes = _SPILL_BYTES * self.is_spilled
        # How much further the caller's arguments lie from the stack pointer.
        self.growth = 4 * len(saves) + self.spill_bytes - self.old_depth

    def rewritten(self) -> Listing:
        remark = f"{self.donor} does the work of r9"
        remark += f", and what {self.donor} would hold is on the stack." if self.is_spilled else "."
        lines = (Comment(remark), *self._entry(), *self._lines(self.body), *self._exit())
        return replace(
            self.listing, lines=lines, stack_bytes=self.listing.stack_bytes + self.growth
        )

    def _entry(self) -> Iterator[Instruction]:
        yield Instruction("push", (listed(self.saves),))
        if self.is_spilled:
            yield Instruction("sub", (SP, self.spill_bytes))
            if self.donor in R[:4]:
                yield Instruction("str", (self.donor, at(SP)))

    def _exit(self) -> Iterator[Instruction]:
        """The old POP may also have freed a frame, whose values nothing needs."""
        assert isinstance(self.pop, Instruction)
        assert PC in self.pop.registers
        frame_bytes = self.pop.depth - self.old_depth
        if self.is_spilled and self.donor in (R0, R1):
            yield Instruction("ldr", (self.donor, at(SP, frame_bytes)))
        if freed := frame_bytes + self.spill_bytes:
            yield Instruction("add", (SP, freed))
        yield Instruction("pop", (listed(PC if own == LR else own for own in self.saves),))

    def _lines(self, lines: Sequence[Line]) -> Iterator[Line]:
        """Nothing may be put among the instructions that an IT or a VPT governs."""
        block: list[Instruction] = []
        left = 0
        for line in lines:
            if isinstance(line, Repeat):
                yield Repeat(line.count, tuple(self._lines(line.body)))
            elif not isinstance(line, Instruction):
                yield line
            elif left or predicated_count(line):
                block.append(line)
                left = left - 1 if left else predicated_count(line)
                if not left:
                    yield from self._block(block)
                    block = []
            else:
                for part in self._split(line):
                    yield from self._block([part])

    def _split(self, own: Instruction) -> list[Instruction]:
        """A list of registers must be in rising order, so one that changes goes word by word."""
        words = own.operands[-1] if own.operands else None
        if not isinstance(words, RegisterList) or {R9, self.donor}.isdisjoint(words.members):
            return [own]
        size = 4 * len(words.members)
        access = {"ldm": "ldr", "pop": "ldr", "stm": "str", "push": "str"}[own.mnemonic]

        def each(base: Register, depth: int) -> list[Instruction]:
            # A base that is itself loaded goes last.
            places = sorted(enumerate(words.members), key=lambda place: place[1] == base)
            return [Instruction(access, (word, at(base, 4 * i)), depth) for i, word in places]

        match own.mnemonic, own.operands[0]:
            case "push", _:
                return [Instruction("sub", (SP, size), own.depth), *each(SP, own.depth + size)]
            case "pop", _:
                return [*each(SP, own.depth), Instruction("add", (SP, size), own.depth)]
            case _, Advancing(base):
                onward = post_indexed(base, 4)
                return [Instruction(access, (word, onward), own.depth) for word in words.members]
            case _, base:
                assert isinstance(base, Register)
                return each(base, own.depth)

    def _block(self, block: Sequence[Instruction]) -> list[Instruction]:
        named = {register for own in block for register in own.registers}
        if self.donor not in named:
            return [
                self._moved(own, {R9: self.donor}) if named & {R9, SP} else own for own in block
            ]
        # Some instructions take only r0 to r7, and a branch would skip the stand-in's return.
        free = (own for own in self.usable if own not in named and own <= max(self.donor, R[7]))
        stand_in = next(free, None)
        if stand_in is None or any(own.target for own in block):
            raise _NoStandInError
        above = block[0].depth - self.old_depth
        donors_slot, stand_ins_slot = at(SP, above), at(SP, above + 4)
        return [
            Instruction("str", (stand_in, stand_ins_slot)),
            Instruction("ldr", (stand_in, donors_slot)),
            *(self._moved(own, {R9: self.donor, self.donor: stand_in}) for own in block),
            Instruction("str", (stand_in, donors_slot)),
            Instruction("ldr", (stand_in, stand_ins_slot)),
        ]

    def _moved(self, own: Instruction, names: dict[Register, Register]) -> Instruction:
        """With its registers renamed, and reaching the caller's arguments where they now lie."""

        def moved(operand: Argument) -> Argument:
            match operand:
                case Address(base, int(offset)) if base == SP and offset >= own.depth:
                    return replace(operand, offset=offset + self.growth)
                case int() | str():
                    return operand
            return operand.renamed(names)

        return Instruction(own.mnemonic, tuple(map(moved, own.operands)))
