"""Whether a layer is one that its operator defines."""

from collections.abc import Iterator

from codegen.ir import DType, Op, Tensor
from codegen.ops import find_operator
from codegen.ops.arithmetic.scales import block_obstacles, quantization_obstacles
from codegen.ops.base import Operator, type_name
from codegen.support.errors import Obstacle

REPLACE_LAYER = "Replace the layer with operators that `lite2c ops` lists."
MAKE_CONSTANT = "It is computed at run time. Export the model with a constant in its place."


def layer_obstacles(op: Op) -> list[Obstacle]:
    """Everything that is wrong with a layer, short of its shapes."""
    operator = find_operator(op)
    if operator is None:
        return list(op.faults) or [Obstacle(f"{op.kind} is not supported", REPLACE_LAYER)]
    if len(op.outputs) != 1:
        return [Obstacle(f"{op.kind} has one output, and this layer has {len(op.outputs)}")]
    storable = all(
        t.is_constant if t.packed_bits else t.dtype.has_array
        for t in (*op.present_inputs, op.output)
    )
    if not storable or operator.signature(op) is None:
        return [_type_obstacle(op, operator)]
    invalid = list(_scale_obstacles(op, operator))
    return [*_constant_obstacles(op, operator), *(invalid or (*op.faults, *operator.obstacles(op)))]


def _type_obstacle(op: Op, operator: Operator) -> Obstacle:
    given = ", ".join(type_name(tensor) if tensor else "none" for tensor in op.inputs)
    return Obstacle(
        f"{op.kind} is not supported for ({given}) -> {type_name(op.output)}",
        "Convert the model to float32 or to full int8. `lite2c ops` lists each operator's types.",
    )


def _constant_obstacles(op: Op, operator: Operator) -> Iterator[Obstacle]:
    for position, tensor in enumerate(op.inputs):
        if tensor is not None and tensor.is_state != (position in operator.state_inputs):
            yield Obstacle(f"its input {position} is state where none is expected, or the reverse")
    for role in unknown_operands(op, operator):
        yield Obstacle(f"{op.kind}'s {role} must be known at build time", MAKE_CONSTANT)


def unknown_operands(op: Op, operator: Operator) -> dict[str, Tensor]:
    """The inputs that should be constant and are not, by the names that users know them by."""
    given = ((role, op.optional_input(at)) for at, role in operator.constant_inputs.items())
    return {role: tensor for role, tensor in given if tensor and not tensor.is_constant}


def _scale_obstacles(op: Op, operator: Operator) -> Iterator[Obstacle]:
    if operator.is_view or operator.reads_only_shapes:
        return
    for position, tensor in enumerate((*op.inputs, op.output)):
        if tensor is not None and tensor.block:
            yield from block_obstacles(
                tensor, operator.takes_blocks and op.output.dtype is DType.FLOAT32
            )
        # A bias's scales are never used, and real files get them wrong.
        elif tensor is not None and tensor.dtype not in (DType.INT32, DType.INT64):
            is_weights = position in operator.per_channel_inputs and position < len(op.inputs)
            yield from quantization_obstacles(tensor, is_weights)
