"""The only part of lite2c that knows ONNX. The `onnx` package loads when a file needs it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from codegen.ir import Graph
from codegen.ops.base import Operator
from codegen.support import errors
from codegen.support.errors import Obstacle
from codegen.target.options import Options

# The version of the format, and the tag of any field that can follow it.
_START = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")


def is_onnx(path: Path) -> bool:
    """By its first bytes or, where those do not say, by its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(8)
    return start[4:] != b"TFL3" and bool(_START.match(start) or path.suffix.lower() == ".onnx")


def read_onnx(
    path: Path, signature: str | None, options: Options, plugins: Mapping[str, Operator]
) -> Graph:
    from codegen.frontend.onnx.model import read_model

    return read_model(path, signature, options, plugins)


def in_onnx_terms(obstacles: Iterable[Obstacle]) -> tuple[Obstacle, ...]:
    """The operators' own remedy names the TFLite converter."""
    from codegen.frontend.onnx.files import EXPORT_AGAIN

    return tuple(
        replace(own, remedy=own.remedy.replace(errors.EXPORT_AGAIN, EXPORT_AGAIN))
        for own in obstacles
    )


def rewritten_onnx(
    path: Path, options: Options, plugins: Mapping[str, Operator], takes_branches: bool
) -> bytes | None:
    from codegen.frontend.onnx.model import rewritten_model

    return rewritten_model(path, options, plugins, takes_branches)


def external_data(path: Path) -> set[Path]:
    """The files beside an ONNX model that hold its tensors."""
    from codegen.frontend.onnx.files import load
    from codegen.frontend.onnx.nesting import external_files

    return external_files(load(path), path.parent)
