"""The commands that build for Xtensa, where no packaged compiler driver does the whole job.

clang compiles to assembly, LLVM's assembler makes the object, and GNU's linker the program.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from codegen.target import Toolchain

# The ESP32's options. The driver of clang 22 has no -mcpu for it, so each goes to the back end.
_OPTIONS = (
    *("bool", "clamps", "density", "div32", "fp", "loop", "mac16", "minmax"),
    *("mul16", "mul32", "mul32high", "nsa", "sext", "windowed"),
)
_COMPILER_FLAGS = (
    *("--target=xtensa", "-ffreestanding", "-nostdlibinc", "-fomit-frame-pointer"),
    # Inline assembly then passes through as text, to an assembler that knows the whole core.
    "-fno-integrated-as",
    # clang misaligns the stack for an array of variable length.
    "-Werror=vla",
    *("-fno-crash-diagnostics", "-Qunused-arguments"),
    *(word for name in _OPTIONS for word in ("-Xclang", "-target-feature", "-Xclang", f"+{name}")),
)
# clang 22 crashes where its combiner turns a choice between two float constants into a table. These
# are the mark of that crash, and the flags for another try, whose code is right but longer.
TABLE_CRASH = "TargetConstantPool"
WITHOUT_COMBINER = ("-mllvm", "-combiner-disabled")
# The first number in a literal's name is that of its function.
_LITERAL = re.compile(r"\s*\.literal (?P<name>\D+(?P<function>\d+)\w*), (?P<value>.*)")


def compiler_command(toolchain: Toolchain, arguments: Sequence[str]) -> list[str]:
    # GNU's linker has no plug-in for LLVM's link-time optimisation.
    flags = (*_COMPILER_FLAGS, *toolchain.flags, "-fno-lto")
    return [toolchain.compiler, "-std=c99", *flags, *arguments]


def assembler_command(assembler: str, source: str, made: str) -> list[str]:
    return [assembler, "-triple=xtensa", "-mcpu=esp32", "-filetype=obj", source, "-o", made]


def linker_command(linker: str, arguments: Sequence[str]) -> list[str]:
    """`arguments` are as a compiler driver takes them. Those that are only for it are left out."""
    # Relaxation needs tables of properties, which LLVM does not write.
    command = [linker, "--no-relax"]
    for argument in arguments:
        if argument.startswith("-Wl,"):
            command += argument.split(",")[1:]
        elif argument.startswith(("-T", "-L", "-o")) or not argument.startswith("-"):
            command.append(argument)
    return command


def with_literals_apart(assembly: str) -> str:
    """Gives each function's literals a section of their own, just before its code.

    LLVM 22 can point an L32R at the wrong word of its own section, with no message. One that reads
    another section is left to the linker, which gets it right or says that it cannot.
    """
    lines = [line for line in assembly.splitlines() if line.strip() != ".literal_position"]
    mended: list[str] = []
    for function, run in groupby(lines, lambda own: (m := _LITERAL.match(own)) and m["function"]):
        if function is None:
            mended += run
            continue
        mended += [f'.pushsection .text.literals.{function}, "ax", @progbits', ".balign 4"]
        mended += [_LITERAL.sub(r"\g<name>: .long \g<value>", line) for line in run]
        mended.append(".popsection")
    return "\n".join(mended) + "\n"
