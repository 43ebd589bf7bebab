"""The model as plain, immutable data."""

from codegen.ir.dtype import Array, DType
from codegen.ir.graph import (
    Attributes,
    Graph,
    Op,
    Quantization,
    Rounding,
    Shape,
    Tensor,
    Variable,
    format_shape,
)

__all__ = [
    "Array",
    "Attributes",
    "DType",
    "Graph",
    "Op",
    "Quantization",
    "Rounding",
    "Shape",
    "Tensor",
    "Variable",
    "format_shape",
]
