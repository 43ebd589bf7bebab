"""Builds a Thumb function that keeps to Arm's procedure call standard."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from codegen.kernels.assembly.builder import AssemblyBuilder, Frame, Slot
from codegen.kernels.assembly.listing import Listing, Variant
from codegen.kernels.assembly.records import Argument, Instruction, Register
from codegen.kernels.assembly.thumb.encoding import LOAD_WORD, ThumbEncoding
from codegen.kernels.assembly.thumb.operands import (
    ALL_SAVED,
    LR,
    PC,
    R9,
    SP,
    Address,
    Advancing,
    RegisterList,
    S,
    Shift,
    at,
    listed,
    post_indexed,
    words_of,
)
from codegen.kernels.assembly.thumb.scheduling import scheduled
from codegen.kernels.assembly.thumb.without_r9 import without_r9
from codegen.target import Core

# ADDW, SUBW, LDR and STR take an immediate below this.
REACH = 4096
_MUST_BE_SAVED = frozenset((*ALL_SAVED, *S[16:]))
# What the LOAD_WORD macro pushes, where it has to load a byte at a time.
_LOAD_WORD_STACK = 8
# A macro of `thumb/assembly`: whether the compiler's flags may have reserved r9.
_KEEPS_R9 = "ASM_KEEPS_R9"


class Thumb(AssemblyBuilder):
    """Pushes `saves` on entry, and pops them in `finish`.

    An instruction may name a register of the caller's only while that is saved. A function may
    use r9 like any other: `finish` rewrites it for firmware that reserves that register.
    """

    def __init__(self, core: Core, saves: Sequence[Register] = ALL_SAVED) -> None:
        super().__init__()
        self.core = core
        self._unsaved = _MUST_BE_SAVED - set(saves)
        self._entry = self.push(**{str(own): own for own in saves}) if saves else None

    def __call__(self, mnemonic: str, *operands: Argument) -> None:
        kept = (own for own in operands if not (isinstance(own, Shift) and own.bits == 0))
        super().__call__(mnemonic, *kept)
        added = self._lines[-1]
        assert isinstance(added, Instruction)
        for register in added.registers:
            is_free = self._unsaved.isdisjoint(words_of(register))
            assert is_free or mnemonic == "bx", f"{register} is used, but not saved"

    def finish(self, popping: Frame | None = None) -> Listing:
        """Returns to the caller. The same POP can free a last frame of registers below r4."""
        depth = popping.base if popping else self._depth
        assert depth == (self._entry.depth if self._entry else 0), "a frame is still pushed"
        saves = self._entry.registers if self._entry else ()
        if popped := (*(popping.registers if popping else ()), *saves):
            self._pop([PC if register == LR else register for register in popped])
        if LR not in saves:
            self("bx", LR)
        timings = self.core.table
        lines = scheduled(self._lines, timings) if timings.dual_issue else self._lines
        listing = Listing(tuple(lines), self._roles, self._deepest, ThumbEncoding())
        if R9 not in saves:
            return listing
        if self.core.reserves_r9:
            return without_r9(listing)
        return replace(listing, variant=Variant(_KEEPS_R9, lambda: without_r9(listing)))

    @contextmanager
    def saving_floats(self, registers: Sequence[Register]) -> Iterator[None]:
        """Lets the body use these S or D registers, and the vectors that lie on them."""
        words = {word for register in registers for word in words_of(register)}
        self._unsaved -= words
        self("vpush", listed(registers))
        self._set_depth(self._depth + 4 * len(words))
        yield
        self("vpop", listed(registers))
        self._set_depth(self._depth - 4 * len(words))
        self._unsaved |= words

    def constant(self, register: Register, value: int) -> None:
        """Any 32 bits. It reads no literal, so the code may lie in execute-only memory."""
        high, low = divmod(value % 2**32, 2**16)
        self("movw", register, low)
        if high:
            self("movt", register, high)

    def add_constant(
        self, result: Register, source: Register, value: int, spare: Register | None
    ) -> None:
        """Leaves the flags alone. A value of 4096 or more, of either sign, overwrites `spare`."""
        if abs(value) >= REACH:
            assert spare
            self.constant(spare, value)
            self("add", result, source, spare)
        elif value or result != source:
            self("subw" if value < 0 else "addw", result, source, abs(value))

    def access(
        self, mnemonic: str, register: Register, base: Register, offset: int, spare: Register
    ) -> None:
        """A load or store at any offset from `base`. A far one overwrites `spare`."""
        if -256 < offset < REACH:
            self(mnemonic, register, at(base, offset))
        else:
            self.constant(spare, offset)
            self(mnemonic, register, at(base, spare))

    def take(self, pointer: Register, registers: Sequence[Register]) -> None:
        """Loads the next words into registers in rising order, and moves `pointer` past them."""
        if len(registers) == 1:
            self("ldr", registers[0], post_indexed(pointer, 4))
        elif registers:
            self("ldm", Advancing(pointer), listed(registers))

    def load_word(self, register: Register, address: Address, is_aligned: bool) -> None:
        """One that is not aligned needs the helper `arm_dsp/unaligned`, and may not be r4 or r5."""
        self("ldr" if is_aligned else LOAD_WORD, register, address)
        if not is_aligned:
            self._deepest = max(self._deepest, self._depth + _LOAD_WORD_STACK)

    def peek(self, registers: Sequence[Register]) -> None:
        """Loads the first slots of the newest frame, which stays on the stack."""
        self("ldm", SP, listed(registers))

    def count_down(self, counter: Slot, spare: Register) -> None:
        """Takes 1 from a counter on the stack, and sets the flags by what is left."""
        self("ldr", spare, counter)
        self("subs", spare, 1)
        self("str", spare, counter)

    def _stack_address(self, offset: int) -> Address:
        return at(SP, offset)

    def _push(self, registers: Sequence[Register]) -> None:
        self("push", listed(registers))

    def _pop(self, registers: Sequence[Register]) -> None:
        self("pop", RegisterList(tuple(registers)))

    def _move_stack(self, distance: int) -> None:
        self("add" if distance > 0 else "sub", SP, abs(distance))
