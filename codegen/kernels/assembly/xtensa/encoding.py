"""Spells and sizes Xtensa instructions, and lays a function out in its final form.

GNU's assembler would shorten instructions, lengthen branches and align loops by itself, and LLVM's
does none of that. `laid_out` does all three, so both give the same bytes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count

from codegen.kernels.assembly.records import Instruction, Label, Line
from codegen.kernels.assembly.xtensa.opcodes import OPCODES

# Marks where the core goes back to the top of a zero-overhead loop. It takes no bytes and no time.
LOOP_END = "loop end"
LOOPS = ("loop", "loopnez")
# The core fetches aligned words, and a loop's first instruction must lie within one.
_FETCH = 4
_OPPOSITES = {"beq": "bne", "blt": "bge", "bbc": "bbs"}
_OPPOSITES |= {opposite: own for own, opposite in _OPPOSITES.items()}


class XtensaEncoding:
    def text(self, instruction: Instruction, labels: Mapping[Label, str]) -> str:
        mnemonic, operands = instruction.mnemonic, instruction.operands
        words = (labels[own] if isinstance(own, Label) else str(own) for own in operands)
        text = f"{mnemonic} {', '.join(words)}".rstrip()
        if mnemonic in OPCODES:
            # A macro of the helper `xtensa/assembly`.
            values = ", ".join(f"{byte:#04x}" for byte in OPCODES[mnemonic].encoded(operands))
            return f"ASM_BYTES({values}) /* {text} */"
        return "" if mnemonic == LOOP_END else text

    def code_bytes(self, lines: Sequence[Line]) -> int:
        return sum(map(size_of, lines))


def size_of(line: Line) -> int:
    if not isinstance(line, Instruction) or line.mnemonic == LOOP_END:
        return 0
    if line.mnemonic in OPCODES:
        return OPCODES[line.mnemonic].size
    return 2 if line.mnemonic.endswith(".n") else 3


def shortened(instruction: Instruction) -> Instruction:
    """In 2 bytes, if it has such an encoding."""
    match instruction.mnemonic, instruction.operands:
        case ("add" | "mov" | "nop" | "retw", _):
            fits = True
        case ("addi", (_, _, int(value))):
            fits = value == -1 or 1 <= value <= 15
        case ("movi", (_, int(value))):
            fits = -32 <= value <= 95
        case ("l32i" | "s32i", (_, _, int(offset))):
            fits = offset <= 60
        case _:
            fits = False
    return replace(instruction, mnemonic=f"{instruction.mnemonic}.n") if fits else instruction


def _lengthened(instruction: Instruction) -> Instruction:
    if instruction.mnemonic == "mov.n":
        return Instruction("or", (*instruction.operands, instruction.operands[1]))
    return replace(instruction, mnemonic=instruction.mnemonic.removesuffix(".n"))


def laid_out(lines: Sequence[Line]) -> list[Line]:
    """For a function that starts on a word."""
    lines = [shortened(own) if isinstance(own, Instruction) else own for own in lines]
    spare_labels = (Label(number) for number in count(-1, -1))
    while True:
        aligned = _with_loops_aligned(lines)
        if not (far := set(_far_branches(aligned))):
            return aligned
        lines = [
            part
            for line in lines
            for part in (_through_jump(line, next(spare_labels)) if id(line) in far else [line])
        ]


def _far_branches(lines: Sequence[Line]) -> Iterator[int]:
    """The `id` of each branch whose label is out of its reach."""
    starts = list(accumulate(map(size_of, lines), initial=0))
    places = {own: at for own, at in zip(lines, starts, strict=False) if isinstance(own, Label)}
    for line, start in zip(lines, starts, strict=False):
        if isinstance(line, Instruction) and line.target:
            distance = places[line.target] - start - 4
            assert line.mnemonic not in LOOPS or distance < 256, "a loop's body is too long"
            reach = 2048 if line.mnemonic.endswith("z") else 128
            if line.mnemonic.startswith("b") and not -reach <= distance < reach:
                yield id(line)


def _through_jump(branch: Line, past: Label) -> list[Line]:
    assert isinstance(branch, Instruction) and branch.target
    opposite = _OPPOSITES[branch.mnemonic[:3]] + branch.mnemonic[3:]
    skip = Instruction(opposite, (*branch.operands[:-1], past))
    return [skip, Instruction("j", (branch.target,)), past]


def _with_loops_aligned(lines: Sequence[Line]) -> list[Line]:
    """Moves each loop along by lengthening instructions before it, or else by no-ops."""
    found: list[Line] = []
    # The indices of the 2-byte instructions since the last loop's end.
    short: list[int] = []
    offset = 0
    for index, line in enumerate(lines):
        if isinstance(line, Instruction) and line.mnemonic in LOOPS:
            first = max(next(filter(None, map(size_of, lines[index + 1 :]))), 3)
            pads = (pad for pad in range(6) if (offset + pad + 3) % _FETCH + first <= _FETCH)
            pad = next(pad for pad in pads if pad != 1 or short)
            offset += pad
            if pad > len(short):
                no_ops = {2: ["nop.n"], 3: ["nop"], 5: ["nop", "nop.n"]}[pad]
                found += map(Instruction, no_ops)
            else:
                for at in short[len(short) - pad :]:
                    earlier = found[at]
                    assert isinstance(earlier, Instruction)
                    found[at] = _lengthened(earlier)
        if isinstance(line, Instruction) and line.mnemonic in (*LOOPS, LOOP_END):
            short = []
        elif size_of(line) == 2:
            short.append(len(found))
        found.append(line)
        offset += size_of(line)
    return found
