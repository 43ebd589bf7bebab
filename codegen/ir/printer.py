"""The graph as text, one operator to a line."""

from dataclasses import fields

from codegen.ir.graph import Graph, Op, Tensor, format_shape

_VALUES_SHOWN = 8


def format_graph(graph: Graph) -> str:
    lines = [f"input {_definition(tensor)}  # {tensor.name!a}" for tensor in graph.inputs]
    lines += [f"variable {_definition(v.before)}, then %{v.after.id}" for v in graph.variables]
    lines += map(_format_op, graph.ops)
    lines += [f"output {_use(tensor)}  # {tensor.name!a}" for tensor in graph.outputs]
    return "\n".join(lines)


def format_type(tensor: Tensor) -> str:
    text = f"{tensor.dtype}[{format_shape(tensor.shape)}]"
    if tensor.quantization is None:
        return text
    if tensor.quantization.per_channel:
        return f"{text}<{len(tensor.quantization.scales)} scales>"
    return f"{text}<{tensor.scale:.6g}, {tensor.zero_point}>"


def _format_op(op: Op) -> str:
    results = ", ".join(map(_definition, op.outputs))
    own = {f.name: getattr(op.attributes, f.name) for f in fields(op.attributes) if f.repr}
    # Only its author knows what a custom operator's options mean, so those are shown as stored.
    settings = dict(op.options) if op.custom else own
    settings.update(part=op.part if op.parts else None, shares=op.shares, raw=None)
    shown = (f"{name}={value}" for name, value in settings.items() if value is not None)
    arguments = [*map(_use, op.inputs), *shown]
    return f"{results} = {op.kind}({', '.join(arguments)})  # {op.label}"


def _definition(tensor: Tensor) -> str:
    return f"%{tensor.id}: {format_type(tensor)}"


def _use(tensor: Tensor | None) -> str:
    if tensor is None:
        return "none"
    if tensor.data is None:
        return f"%{tensor.id}"
    values = f" {tensor.data.tolist()}" if tensor.count <= _VALUES_SHOWN else ""
    return f"const {format_type(tensor)}{values}"
