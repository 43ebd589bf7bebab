"""Fixes the dimensions of a model's inputs that its file leaves open."""

from collections.abc import Mapping
from dataclasses import replace

from codegen.ir import Graph, Shape, format_shape
from codegen.passes.prepare.named_ends import input_position
from codegen.support.errors import Refusal


def set_input_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    inputs = list(graph.inputs)
    for name, shape in shapes.items():
        position = input_position(graph, name, "--input-shape")
        tensor = inputs[position]
        allowed = [
            "?" if axis in tensor.open_axes else size for axis, size in enumerate(tensor.shape)
        ]
        if len(shape) != len(allowed) or any(
            a not in ("?", n) for a, n in zip(allowed, shape, strict=True)
        ):
            raise Refusal(
                f"--input-shape gives {name} the shape {format_shape(shape)}, and the model allows "
                f"only {'x'.join(map(str, allowed))}. Export it with None for sizes that vary."
            )
        inputs[position] = replace(tensor, shape=shape)
    return replace(graph, inputs=tuple(inputs))
