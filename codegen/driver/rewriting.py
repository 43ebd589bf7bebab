"""A model's file as other tools must be given it: with its inputs fixed and its outputs chosen."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codegen.frontend.onnx import is_onnx, rewritten_onnx
from codegen.frontend.tflite.model import rewritten_model
from codegen.ir import Shape
from codegen.ops.base import Operator
from codegen.target.options import Options


class RewrittenFile(NamedTuple):
    content: bytes
    # For the sizes that it still leaves open.
    input_shapes: Mapping[str, Shape]


def rewritten_file(
    path: Path,
    signature: str | None,
    options: Options,
    plugins: Mapping[str, Operator],
    takes_branches: bool,
) -> RewrittenFile | None:
    """None if the file needs no change. `takes_branches` inlines an If with a known condition."""
    has_other_ends = bool(options.fixed_inputs or options.outputs)
    if is_onnx(path) and (has_other_ends or takes_branches):
        content = rewritten_onnx(path, replace(options, integer_io=False), plugins, takes_branches)
        return RewrittenFile(content, {}) if content else None
    if not has_other_ends:
        return None
    content, inputs = rewritten_model(path, signature, options, plugins)
    return RewrittenFile(
        content, {f"input_{at}": t.shape for at, t in enumerate(inputs) if t.open_axes}
    )
