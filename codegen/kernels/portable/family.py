"""One kernel for each of an operator's signatures, all from one lowering."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from codegen.ir import Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.protocol import Kernel, Lowering
from codegen.ops import BUILT_IN


def by_type(
    name: str, kind: str, lower: Callable[[Op], Lowering], types: Iterable[str] = (), **fields: Any
) -> Iterator[Kernel]:
    """By default, for every signature. `fields` are the kernels' own."""
    for signature in types or BUILT_IN[kind].signatures:
        yield Kernel(kernel_name(name, signature), (kind,), (signature,), lower, **fields)
