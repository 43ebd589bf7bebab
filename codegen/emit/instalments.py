"""Prints the body of `NAME_step`: a chain of tests that picks one instalment by its number.

Each loop's index follows from that number, so it is all that one call leaves for the next.
"""

import re
from collections.abc import Iterator, Sequence

from codegen.emit.schedule import Indices, Scope, entered
from codegen.ir.expressions import Value, expr, minimum
from codegen.plan.instalments.parts import (
    Instalments,
    SharedIterations,
    SingleInstalment,
    SplitIterations,
)


def instalment_statements(scope: Scope) -> str:
    """One statement to a line, and not yet indented. They read the variable `instalment`."""
    return "\n".join(_chain(scope, scope.plan.instalments, expr("instalment"), ()))


def _chain(
    scope: Scope, parts: Sequence[Instalments], number: Value, indices: Indices
) -> Iterator[str]:
    if len(parts) == 1:
        yield from _part(scope, parts[0], number, indices)
        return
    first = 0
    for part in parts:
        test = f"{number} == {first}" if part.count == 1 else f"{number} < {first + part.count}"
        if part is parts[-1]:
            yield "} else {"
        else:
            yield f"}} else if ({test}) {{" if first else f"if ({test}) {{"
        yield from _part(scope, part, number - first, indices)
        first += part.count
    yield "}"


def _part(scope: Scope, part: Instalments, number: Value, indices: Indices) -> Iterator[str]:
    """`number` counts from the part's own first instalment."""
    if isinstance(part, SingleInstalment):
        yield from scope.lines(part.nodes, indices)
        return
    loop = part.loop
    inner = entered(indices, [loop.count])
    index = inner[-1]
    match part:
        case SplitIterations():
            each, name = part.count // loop.count, f"within_{index}"
            within = expr(name) if len(part.parts) > 1 else number % each
            body = list(_chain(scope, part.parts, within, inner))
            yield from _defined(index, number // each, body)
            yield from _defined(name, number % each, body)
            yield from body
        case SharedIterations(iterations=1):
            body = list(scope.lines(loop.body, inner))
            yield from (*_defined(index, number, body), *body)
        case SharedIterations():
            start = number * part.iterations
            stop = start + part.iterations
            stop = minimum(stop, loop.count) if loop.count % part.iterations else stop
            yield f"const int end_of_{index} = {stop};"
            yield f"for (int {index} = {start}; {index} < end_of_{index}; {index}++) {{"
            yield from (*scope.lines(loop.body, inner), "}")


def _defined(name: object, value: Value, users: Sequence[str]) -> Iterator[str]:
    """Calls that use only line buffers need no index, and compilers warn of an unused one."""
    if any(re.search(rf"\b{name}\b", line) for line in users):
        yield f"const int {name} = {value};"
