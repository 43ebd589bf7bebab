"""Adds the ESP32-S3's vector unit, PIE, to the Xtensa builder.

A vector access has no offset, drops the low bits of its address, and may then move its pointer.
A load can also be part of a multiply-accumulate. Routines write loads and moves plainly, and the
builder folds each into an earlier instruction where it can.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.kernels.assembly.builder import Slot
from codegen.kernels.assembly.records import Comment, Instruction, Register
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.opcodes import OPCODES

VECTOR_BYTES = 16
_LOAD = "ee.vld.128.ip"
# Loads the vector that an address lies in, and keeps the address's low bits for EE.SRC.Q.
LOAD_AROUND = "ee.ld.128.usar.ip"


class Pie(Xtensa):
    def load(self, vector: Register, pointer: Register, mnemonic: str = _LOAD) -> None:
        """Goes as early as its registers allow, so that nothing waits for it. It may pass a store
        through another pointer, unless that is a store of QACC."""
        place, partner = len(self._lines), None
        for index, earlier in self._since_named(pointer):
            if mnemonic == _LOAD and f"{earlier.mnemonic}.ld.ip" in OPCODES:
                partner = index, earlier
            is_funnel = mnemonic == LOAD_AROUND and earlier.mnemonic in ("ee.src.q", LOAD_AROUND)
            if vector in earlier.registers or is_funnel or "st.qacc" in earlier.mnemonic:
                break
            place = index
        if partner:
            index, product = partner
            operands = (vector, pointer, 0, *product.operands)
            self._lines[index] = Instruction(f"{product.mnemonic}.ld.ip", operands)
        else:
            self._lines.insert(place, Instruction(mnemonic, (vector, pointer, 0)))

    def take(self, vector: Register, pointer: Register) -> None:
        """Loads an aligned vector, and moves the pointer past it."""
        self.load(vector, pointer)
        self.move(pointer, VECTOR_BYTES)

    def move(self, pointer: Register, distance: int) -> None:
        """Adds to a pointer, as part of the last instruction that named it if that can."""
        place = min((index for index, _ in self._since_named(pointer)), default=len(self._lines))
        last = self._lines[place - 1] if place else None
        if isinstance(last, Instruction) and pointer in last.registers:
            at = last.operands.index(pointer) + 1
            if last.mnemonic.endswith(".ip") and isinstance(moved := last.operands[at], int):
                if OPCODES[last.mnemonic].fields[at].holds(moved + distance):
                    operands = (*last.operands[:at], moved + distance, *last.operands[at + 1 :])
                    self._lines[place - 1] = replace(last, operands=operands)
                    return
            elif last.mnemonic in ("addi", "addmi") and last.operands[:2] == (pointer, pointer):
                moved = last.operands[2]
                assert isinstance(moved, int)
                del self._lines[place - 1]
                self.move(pointer, moved + distance)
                return
        with self.captured() as additions:
            self.add_constant(pointer, pointer, distance)
        self._lines[place:place] = additions

    def _since_named(self, pointer: Register) -> Iterator[tuple[int, Instruction]]:
        """The latest instructions, last first, back to a label, a branch or a use of `pointer`."""
        for index in reversed(range(len(self._lines))):
            line = self._lines[index]
            if isinstance(line, Instruction) and not line.target and pointer not in line.registers:
                yield index, line
            elif not isinstance(line, Comment):
                return

    def fetch(
        self,
        vectors: Sequence[Register],
        pointer: Register,
        size: int,
        alignment: int,
        spare: Register,
    ) -> None:
        """Loads `size` bytes from an address that is a multiple of `alignment`. The lanes past
        them are left undefined, and every vector that is read holds at least one of the bytes."""
        if alignment >= VECTOR_BYTES:
            loads = [(own, VECTOR_BYTES * index, _LOAD) for index, own in enumerate(vectors)]
        elif alignment == 8 and size <= VECTOR_BYTES:
            halves = zip(range(0, size, 8), "lh", strict=False)
            loads = [(vectors[0], offset, f"ee.vld.{half}.64.ip") for offset, half in halves]
        else:
            loads = [(own, VECTOR_BYTES * index, LOAD_AROUND) for index, own in enumerate(vectors)]
            # The vector around the last byte comes first, as its address has other low bits.
            if (size - 1) % VECTOR_BYTES >= alignment:
                loads.insert(0, (spare, (size - 1) // alignment * alignment, LOAD_AROUND))
        for vector, offset, mnemonic in loads:
            self.move(pointer, offset)
            self.load(vector, pointer, mnemonic)
            self.move(pointer, -offset)
        if mnemonic == LOAD_AROUND:
            for vector, following in zip(vectors, (*vectors[1:], spare), strict=True):
                self("ee.src.q", vector, vector, following)

    def store(
        self, vector: Register, pointer: Register, size: int, alignment: int, spare: Register
    ) -> None:
        """Stores a vector's first `size` bytes at an address that is a multiple of `alignment`."""
        if size == VECTOR_BYTES and alignment >= size:
            self("ee.vst.128.ip", vector, pointer, 0)
        elif size % 8 == 0 and alignment >= 8:
            for half in "lh"[: size // 8]:
                self(f"ee.vst.{half}.64.ip", vector, pointer, 8)
            self.move(pointer, -size)
        else:
            offset = unit = 0
            while offset < size:
                if offset % 4:
                    self("srli" if unit == 1 else "srai", spare, spare, 8 * unit)
                else:
                    self("ee.movi.32.a", vector, spare, offset // 4)
                unit = next(own for own in (4, 2, 1) if own <= min(alignment, size - offset))
                self(f"s{8 * unit}i", spare, pointer, offset)
                offset += unit

    def point_at_vectors(self, pointer: Register, room: Slot) -> None:
        """At the first aligned vector of `room`, which must have one to spare. The ABI keeps the
        stack aligned, but clang does not after an array of variable length."""
        self("addi", pointer, Slot(room.position + VECTOR_BYTES - 1))
        self("srli", pointer, pointer, 4)
        self("slli", pointer, pointer, 4)

    def spread(self, vector: Register, value: int, size: int, slot: Slot, spare: Register) -> None:
        """Gives every lane of `size` bytes this value. It overwrites the slot."""
        self.constant(spare, value)
        self("s32i", spare, slot)
        self("addi", spare, slot)
        self(f"ee.vldbc.{8 * size}", vector, spare)
