"""Turns a user's numbers into values for a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from codegen.ir import Array, DType, Graph, Tensor, format_shape
from codegen.ops.quantize import quantize
from codegen.support.errors import Refusal


@dataclass(frozen=True)
class FileHints:
    """What the user has said of their files."""

    # "real" or "stored".
    values: str | None = None
    # The real values of black and of white.
    pixel_range: tuple[float, float] | None = None


def fitted_case(graph: Graph, inputs: Sequence[ArrayLike]) -> list[Array]:
    if len(inputs) != len(graph.inputs):
        raise Refusal(f"The model has {len(graph.inputs)} input(s), and {len(inputs)} were given.")
    pairs = enumerate(zip(inputs, graph.inputs, strict=True))
    return [fitted(np.asarray(values), tensor, f"Input {i}") for i, (values, tensor) in pairs]


def fitted(values: Array, tensor: Tensor, source: str, meaning: str | None = None) -> Array:
    """Unless `meaning` says otherwise, floats are real values, and integers stored ones."""
    if values.squeeze().shape != tuple(size for size in tensor.shape if size != 1):
        raise Refusal(
            f"{source} is {format_shape(values.shape)}, and the input is "
            f"{format_shape(tensor.shape)}. Only dimensions of 1 may differ: reshape the data."
        )
    values, dtype = values.reshape(tensor.shape), tensor.dtype
    if values.dtype.kind not in ("biufc" if dtype is DType.COMPLEX64 else "biuf"):
        raise Refusal(f"{source} holds {values.dtype}, and the input is {dtype}. Convert it.")
    if tensor.is_quantised and (meaning == "real" if meaning else values.dtype.kind == "f"):
        if np.isnan(values).any():
            raise Refusal(f"{source} holds NaN, which cannot be quantised. Replace those values.")
        return quantize(values.astype(np.float32), tensor.scale, tensor.zero_point, dtype)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype.numpy)
    if dtype.numpy.kind in "biu" and (converted != values).any():
        hint = ", or real values as floats" if tensor.quantization else ""
        raise Refusal(
            f"{source} holds values from {values.min()} to {values.max()}, not all of which are "
            f"{dtype}. Give {dtype} values{hint}."
        )
    return converted
