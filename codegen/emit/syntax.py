"""The small pieces of C that templates ask for: types, literals, arithmetic and layout."""

import re
import textwrap

import numpy as np

from codegen.ir import Array, DType
from codegen.ir.expressions import Expression, Operand, Value, cast, expr
from codegen.target import SLOW_MEMORIES

_WIDTH = 100
_INDENT = "    "


def c_type(dtype: DType) -> str:
    return "float" if dtype.scalar is DType.FLOAT32 else f"{dtype.scalar}_t"


def memory_name(memory: str) -> str:
    """The array that stands for a memory. A bare `x` would be hidden by a kernel's own."""
    return memory if memory in SLOW_MEMORIES else f"bank_{memory}"


def literal(value: float | np.generic | Expression, dtype: DType | None = None) -> str:
    """A constant of `dtype`, or of the value's own type."""
    if isinstance(value, Expression):
        return str(cast(value, c_type(dtype)) if dtype else value)
    if dtype is DType.FLOAT32 or isinstance(value, float | np.floating):
        return _float_literal(np.float32(value))
    number = int(value)
    # C has no negative literals, and these two have no positive twin in their type.
    names = {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}
    unsigned = dtype is not None and dtype.numpy.kind == "u" and number >= 2**31
    return names.get(number, f"{number}u" if unsigned else str(number))


def _float_literal(value: np.float32) -> str:
    if np.isnan(value):
        return "NAN"
    if np.isinf(value):
        return "-INFINITY" if value < 0 else "INFINITY"
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        return f"{np.format_float_positional(value, trim='0')}f"
    return f"{np.format_float_scientific(value, trim='0')}f"


def repeated(operand: Operand, bits: int) -> str:
    """A word that has a signed value in each of its bytes or halves."""
    value = expr(operand)
    ones = 0xFFFFFFFF // (2**bits - 1)
    if not isinstance(value, int):
        return f"{cast(value, f'uint{bits}_t')} * 0x{ones:08x}u"
    return f"0x{value % 2**bits * ones:08x}u"


def scalars(data: Array) -> Array:
    """An array's elements, flat, as C stores them."""
    return np.ascontiguousarray(data).reshape(-1).view(DType(data.dtype.name).scalar.numpy)


def initialiser(data: Array) -> str:
    """The inside of an array's braces. Lines hold a fixed count, so that diffs stay local."""
    values = scalars(data)
    dtype = DType(values.dtype.name)
    if dtype is DType.UINT32:
        items = [f"0x{word:08x}" for word in values.tolist()]
    elif dtype.size <= 2:
        items = list(map(str, values.tolist()))
    else:
        items = [literal(value, dtype) for value in values]
    count = {1: 16, 2: 8, 4: 8, 8: 4}[dtype.size]
    lines = (", ".join(items[i : i + count]) for i in range(0, len(items), count))
    return "\n".join(f"{_INDENT}{line}," for line in lines)


def as_size(operand: Operand) -> Value:
    value = expr(operand)
    return value if isinstance(value, int) else cast(value, "size_t")


def comment(text: str) -> str:
    """Our own text as a C comment, on one line if it fits."""
    if len(line := f"/* {text} */") <= _WIDTH:
        return line
    lines = textwrap.wrap(text, _WIDTH, initial_indent=" * ", subsequent_indent=" * ")
    return "\n".join(["/*", *lines, " */"])


def comment_text(text: str) -> str:
    """A user's text, without anything that could end a comment, join lines or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9_ .,:;/()\[\]=+-]", "_", text[:60])


def c_string(text: str) -> str:
    """A user's text as a string literal in UTF-8. What could be C's own syntax is in octal."""
    plain = re.sub(rb"[^A-Za-z0-9_ .,:;()\[\]<>=+-]", lambda m: b"\\%03o" % m[0][0], text.encode())
    return f'"{plain.decode()}"'


def asm_strings(code: str, depth: int = 2) -> str:
    """Assembly as adjacent string literals, with `@` comments as C's. Capitals are macros."""
    lines = []
    for line in filter(None, map(str.strip, code.splitlines())):
        if line.startswith("@"):
            lines.append(f"/* {line[1:].strip()} */")
        elif line[0].isupper():
            lines.append(line)
        elif line.endswith(":"):
            lines.append(f'"{line}\\n"')
        else:
            mnemonic, _, operands = line.partition(" ")
            lines.append('"' + f"  {mnemonic:7} {operands}".rstrip() + '\\n"')
    return "\n".join(_INDENT * depth + line for line in lines)


def packed_asm_strings(code: str) -> str:
    """As `asm_strings`, but without comments and with as many instructions to a line as fit."""
    lines = [""]
    for line in code.splitlines():
        if not line.startswith("@"):
            item = line if line[0].isupper() else f'"{line}\\n"'
            if len(_INDENT) + len(lines[-1]) + len(item) >= _WIDTH:
                lines.append("")
            lines[-1] += f" {item}"
    return "\n".join(_INDENT + line.lstrip() for line in lines)


def reindented(code: str, depth: int = 1) -> str:
    """Indents by braces and breaks long lines, so that templates need not track their depth."""
    lines = []
    for line in filter(None, map(str.strip, code.splitlines())):
        depth -= line.startswith("}")
        lines += [line] if line.startswith("#") else wrapped(line, _INDENT * depth).splitlines()
        depth += line.endswith("{")
    return "\n".join(lines)


def wrapped(statement: str, indent: str = "") -> str:
    """Breaks a statement only after a comma, a `?` or an `&&`."""
    glued = re.sub(r"(?<![,?])(?<!&&) ", "\0", statement)
    lines = textwrap.wrap(
        glued,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + _INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")
