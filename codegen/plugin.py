"""What a plug-in imports, and the loading of one. `docs/plugins.md` is the guide."""

import runpy
from collections.abc import Iterable
from pathlib import Path
from threading import RLock

from codegen.ir import Array, DType, Op, Shape, Tensor
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule, Scratch, TemplateText
from codegen.kernels.vendor.mapping import mapping
from codegen.ops import BUILT_IN
from codegen.ops.base import ANY, Operator, Signature, State, Stateful, alike
from codegen.support.errors import BadLayer, Obstacle, Refusal

__all__ = [
    "ANY",
    "Array",
    "BadLayer",
    "Constant",
    "DType",
    "Kernel",
    "Lowering",
    "Obstacle",
    "Op",
    "Operator",
    "Rowwise",
    "Rule",
    "Scratch",
    "Shape",
    "Signature",
    "State",
    "Stateful",
    "TemplateText",
    "Tensor",
    "alike",
    "mapping",
    "whole_lowering",
]

# While it runs a file, runpy changes sys.modules and sys.argv.
_RUNNING = RLock()


def load_plugins(paths: Iterable[Path]) -> tuple[list[Kernel], dict[str, Operator]]:
    """Their kernels, and the operators that they add."""
    operators: dict[str, Operator] = {}
    kernels = []
    for path in paths:
        try:
            with _RUNNING:
                module = runpy.run_path(str(path))
        except Exception as error:
            raise Refusal(
                f"The plug-in {path} could not be loaded: {error!r}. Correct it."
            ) from error
        added, own = module.get("OPERATORS", {}), list(module.get("KERNELS", ()))
        if not own or not all(isinstance(kernel, Kernel) for kernel in own):
            raise Refusal(
                f"The plug-in {path} needs KERNELS, a list of Kernel. See docs/plugins.md."
            )
        for name, operator in added.items():
            if name in BUILT_IN or name in operators or not isinstance(operator, Operator):
                raise Refusal(
                    f"The plug-in {path} cannot add {name}: it needs an Operator and a new name. "
                    "To replace the code of an operator that exists, give only a kernel."
                )
        operators.update(added)
        kernels += own
    return kernels, operators
