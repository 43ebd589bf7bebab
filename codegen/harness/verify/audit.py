"""Checks generated C against the promises made of it, by parsing it."""

import graphlib
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pycparser import CParser, c_ast
from pycparser.c_parser import ParseError

from codegen.harness.run import tools
from codegen.harness.run.vendor import stand_in_header
from codegen.kernels.instruction_set import Intrinsics
from codegen.kernels.registry import INSTRUCTION_SETS, builtin_backends
from codegen.target import Target

_HEADERS = frozenset(("stdint.h", "stddef.h", "string.h", "math.h"))
# It names Espressif's chip for an `#error`, and is included only where it exists.
_OPTIONAL_HEADER = "sdkconfig.h"
_MATH_FUNCTIONS = (
    *("atanf", "ceilf", "cosf", "erfcf", "expf", "expm1f", "floorf", "fmodf"),
    *("logf", "powf", "rintf", "roundf", "sinf", "sqrtf", "tanhf"),
)
_LIBRARY = frozenset(("memcpy", "memmove", "memset", *_MATH_FUNCTIONS))

_SYSTEM_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<(.*)>.*$", re.MULTILINE)
# Plain numbers at file scope: pycparser would take seconds over them, and learn nothing.
_ARRAY_DATA = re.compile(r"^(const [^=;(]*= \{)\n[-+\w.,\s]*^\};", re.MULTILINE)


def audit(sources: Mapping[str, str], prefix: str, target: Target) -> list[str]:
    """Each broken promise, in words. Assembly and C++ are not read."""
    tools.require_compiler(target)
    sources = {name: text for name, text in sources.items() if not name.endswith(".cpp")}
    intrinsics = _intrinsics(target)
    violations = [
        f"{name} includes <{header}>"
        for name, text in sources.items()
        for header in _SYSTEM_INCLUDE.findall(text)
        if header not in _HEADERS | {own.header for own in intrinsics}
        and not (header == _OPTIONAL_HEADER and f"__has_include(<{header}>)" in text)
    ]
    headers = _stand_ins(target)
    try:
        units = list(parsed({**headers, **sources}, target))
    except ParseError as error:
        return [*violations, f"the C does not parse: {error}"]
    items = [item for unit in units for item in unit.ext]
    vendors = {item.name for item in items if item.coord.file.endswith(tuple(headers))}
    violations += _foreign_symbols(items, prefix, vendors)
    names = (getattr(item, "name", None) or "" for item in items)
    not_in_c = {name for name in names if name.startswith((f"{prefix}_graph_", f"{prefix}_asm_"))}
    allowed = _LIBRARY | vendors | not_in_c | {f"{prefix}_read_rows"}
    violations += _bad_calls(items, allowed, "|".join(own.functions for own in intrinsics))
    violations += _bad_types(units)
    return list(dict.fromkeys(violations))


def _intrinsics(target: Target) -> list[Intrinsics]:
    listed = (isa for isa in INSTRUCTION_SETS.values() if isa.backend_name in target.backends)
    return [isa.intrinsics for isa in listed if isa.intrinsics]


def _stand_ins(target: Target) -> dict[str, str]:
    """For vendors' headers."""
    backends = builtin_backends(target, only_listed=True).values()
    libraries = filter(None, (backend.library for backend in backends))
    return {library.header: stand_in_header(library) for library in libraries if library.header}


def parsed(sources: Mapping[str, str], target: Target) -> Iterator[Any]:
    with TemporaryDirectory(prefix="lite2c-") as folder:
        prelude = files("codegen.templates") / "harness" / "audit_prelude.h"
        vectors = "".join(f"typedef int {', '.join(own.types)};\n" for own in _intrinsics(target))
        Path(folder, "audit-prelude.h").write_bytes(prelude.read_bytes() + vectors.encode())
        for name, text in sources.items():
            lean = _ARRAY_DATA.sub(r"\1 0 };", _SYSTEM_INCLUDE.sub("", text))
            lean = lean.replace("__asm__ __volatile__", "__asm__")
            Path(folder, name).write_text(lean, encoding="utf-8")
        for name in sources:
            if name.endswith(".c"):
                arguments = ["-E", "-nostdinc", "-include", "audit-prelude.h", name]
                yield CParser().parse(tools.run_compiler(target, arguments, Path(folder)), name)


def _walk(node: Any, kind: type) -> Iterator[Any]:
    if isinstance(node, kind):
        yield node
    for child in node:
        yield from _walk(child, kind)


def _foreign_symbols(items: list[Any], prefix: str, vendors: set[str]) -> Iterator[str]:
    for item in items:
        declaration = item.decl if isinstance(item, c_ast.FuncDef) else item
        if isinstance(declaration, c_ast.Decl) and declaration.name:
            external = "static" not in declaration.storage and declaration.name not in vendors
            if external and not declaration.name.startswith(f"{prefix}_"):
                yield f"the external symbol {declaration.name} lacks the prefix {prefix}_"


def _bad_calls(items: list[Any], allowed: frozenset[str], intrinsics: str) -> Iterator[str]:
    functions = [item for item in items if isinstance(item, c_ast.FuncDef)]
    callees: dict[str, list[str]] = {function.decl.name: [] for function in functions}
    for function in functions:
        for call in _walk(function.body, c_ast.FuncCall):
            callee = call.name.name if isinstance(call.name, c_ast.ID) else "through a pointer"
            if callee in callees:
                callees[function.decl.name].append(callee)
            elif callee not in allowed and not re.fullmatch(intrinsics, callee):
                yield f"{function.decl.name} calls {callee}, which is not allowed"
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as error:
        yield f"recursion: {' calls '.join(reversed(error.args[1]))}"


def _bad_types(units: list[Any]) -> Iterator[str]:
    for unit in units:
        constants = {enumerator.name for enumerator in _walk(unit, c_ast.Enumerator)}
        for array in _walk(unit, c_ast.ArrayDecl):
            names = _walk(array.dim, c_ast.ID) if array.dim else ()
            for name in sorted({identifier.name for identifier in names} - constants):
                yield f"an array's length depends on {name}"
        named = any("double" in node.names for node in _walk(unit, c_ast.IdentifierType))
        if named or any("double" in node.type for node in _walk(unit, c_ast.Constant)):
            yield "the C uses double"
