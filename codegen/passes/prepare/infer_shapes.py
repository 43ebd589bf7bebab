"""Checks every layer and works out every shape again: files store stale ones.

A shape can depend on a computed value, so this pass also evaluates each layer whose inputs are
constant. The result is still the user's model, flattened, which `verify` runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from codegen.ir import DType, Graph, Op, Rounding, Tensor, format_shape
from codegen.ops import evaluate, operator_of
from codegen.ops.arithmetic.scales import quantization_obstacles
from codegen.ops.base import Stateful
from codegen.ops.checks import layer_obstacles
from codegen.ops.moving.selection import Selection
from codegen.passes.prepare.expand_layers import Numbering, expanded
from codegen.passes.prepare.flatten import Flattener, Shared
from codegen.passes.prepare.name_layers import Labeller
from codegen.support import limits
from codegen.support.errors import NO_EMPTY_TENSORS, BadLayer, Obstacle


@dataclass(frozen=True)
class Inference:
    graph: Graph
    obstacles: tuple[Obstacle, ...] = ()
    # Indices of the layers that have obstacles. They keep their stored shapes, so that the
    # layers after them can still be checked.
    faulty: frozenset[int] = frozenset()


def infer_shapes(graph: Graph, rounding: Rounding) -> Inference:
    """Loops stay loops, unless a later layer needs what only unrolling makes a constant."""
    first = _infer(graph, rounding, Shared(Numbering(graph), True), Labeller(), 0)
    if not first.obstacles or not any(op.kind == "WHILE" for op in first.graph.all_ops):
        return first
    second = _infer(graph, rounding, Shared(Numbering(graph), False), Labeller(), 0)
    return first if second.obstacles else second


def _infer(
    graph: Graph, rounding: Rounding, shared: Shared, labeller: Labeller, depth: int
) -> Inference:
    def infer_body(body: Graph, depth: int) -> Graph:
        inner = _infer(body, rounding, shared, labeller, depth)
        for obstacle in inner.obstacles:
            raise BadLayer(obstacle.cause, obstacle.remedy)
        return inner.graph

    known: dict[int, Tensor] = {}
    obstacles: list[Obstacle] = []
    for position, tensor in enumerate(graph.inputs):
        found = list(_boundary_obstacles(tensor))
        if tensor.id in known:
            found.append(Obstacle("it is listed twice"))
        obstacles += (replace(obstacle, layer=f"input {position}") for obstacle in found)
        known[tensor.id] = replace(tensor, data=None)

    ops, faulty = [], set()
    numbering, flattener = shared.numbering, Flattener(graph, known, shared, depth, infer_body)
    parts = ((part, stop) for op, stop in flattener.layers() for part in expanded(op, numbering))
    for stored, stop in parts:
        if stored.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") or stored.bodies:
            known.update((tensor.id, tensor) for tensor in flattener.resources.state)
        op = labeller.labelled(replace(stored.reading(known), rounding=rounding), stored.label)
        found = [stop] if stop else layer_obstacles(op) or list(_wiring_obstacles(op, known))
        if not found:
            try:
                op = _inferred(op, shared)
            except BadLayer as error:
                found = [error.obstacle]
        if found:
            faulty.add(op.index)
            obstacles += (replace(obstacle, layer=op.title) for obstacle in dict.fromkeys(found))
        known.update((tensor.id, tensor) for tensor in op.outputs)
        ops.append(op)

    inputs, outputs = (
        tuple(known.get(t.id, t) for t in ends) for ends in (graph.inputs, flattener.outputs)
    )
    for position, tensor in enumerate(outputs):
        found = list(_boundary_obstacles(tensor))
        if tensor.id not in known and (tensor.is_state or not tensor.is_constant):
            found.append(Obstacle("no layer writes it"))
        obstacles += (replace(obstacle, layer=f"output {position}") for obstacle in found)
    variables = tuple(flattener.resources.variables)
    flat = replace(graph, inputs=inputs, outputs=outputs, ops=tuple(ops), variables=variables)
    flat = replace(flat, subgraphs=(), adapter=numbering.adapter)
    return Inference(flat, tuple(obstacles), frozenset(faulty))


def _inferred(op: Op, shared: Shared) -> Op:
    operator = operator_of(op)
    if op.kind == "CONCATENATION":
        op = replace(op, inputs=tuple(t for t in op.present_inputs if t.count) or op.inputs)
    # An input that describes a shape or lists axes may be empty.
    for position, tensor in enumerate(op.inputs):
        if tensor and not (position in operator.constant_inputs and tensor.shape == (0,)):
            require_storable(tensor)
    output = replace(op.output, shape=operator.output_shape(op), data=None)
    if isinstance(operator, Selection) and min(output.shape, default=1) == 0:
        # A loop that builds a sequence joins what it has so far, which at first is nothing.
        return replace(
            op, outputs=(replace(output, data=np.zeros(output.shape, output.dtype.numpy)),)
        )
    require_storable(output)
    op = replace(op, outputs=(output,))
    if operator.reads_only_shapes:
        return replace(op, outputs=(replace(output, data=evaluate(op, [])),))
    if not isinstance(operator, Stateful) and all(t.is_constant for t in op.present_inputs):
        shared.folded_bytes += output.nbytes
        if shared.folded_bytes > limits.FOLDED_BYTES:
            raise BadLayer(
                f"the constants computed up to here pass {limits.FOLDED_BYTES:,} bytes",
                "Make them smaller.",
            )
        values = [tensor.value for tensor in op.present_inputs]
        if operator.fails(op, values):
            raise BadLayer("its constant inputs hold an index out of range, or a divisor of 0")
        value = evaluate(op, values)
        is_half = op.kind == "DEQUANTIZE" and op.input(0).dtype is DType.FLOAT16
        is_sparse = op.kind in ("DENSIFY", "DEQUANTIZE") and op.input(0).is_sparse
        folded = replace(output, data=value, is_half=is_half, is_sparse=is_sparse)
        return replace(op, outputs=(folded,))
    return op


def require_storable(tensor: Tensor) -> None:
    shape = format_shape(tensor.shape)
    if min(tensor.shape, default=1) < 1:
        raise BadLayer(
            f"tensor {tensor.id} is {shape}, which holds no values",
            NO_EMPTY_TENSORS,
        )
    if len(tensor.shape) > limits.RANK or tensor.nbytes > limits.TENSOR_BYTES:
        raise BadLayer(
            f"tensor {tensor.id} is {shape}, past the limit of {limits.RANK} dimensions "
            f"and {limits.TENSOR_BYTES:,} bytes",
            "Make the tensor smaller.",
        )


def _boundary_obstacles(tensor: Tensor) -> Iterator[Obstacle]:
    if not tensor.dtype.has_c_type:
        yield Obstacle(
            f"{tensor.dtype} is not supported at the model's ends",
            "Export the model with float32 or integer inputs and outputs.",
        )
        return
    yield from quantization_obstacles(tensor, per_channel_allowed=False)
    try:
        require_storable(tensor)
    except BadLayer as error:
        yield error.obstacle


def _wiring_obstacles(op: Op, known: dict[int, Tensor]) -> Iterator[Obstacle]:
    for tensor in op.present_inputs:
        if not tensor.is_constant and tensor.id not in known:
            yield Obstacle(f"it reads tensor {tensor.id}, which no earlier layer writes")
    if op.output.id in known or (op.output.is_constant and op.output.count):
        yield Obstacle(f"it writes tensor {op.output.id}, which already has a value")
