"""Whether a layer is one that its operator defines."""

from collections.abc import Iterator

from codegen.ir import DType, Op
from codegen.ops import BUILT_IN, OPERATORS
from codegen.ops.base import Operator, type_name
from codegen.ops.scales import block_obstacles, quantization_obstacles
from codegen.support.errors import Obstacle

REPLACE_LAYER = (
    "Replace the layer with operators that `lite2c ops` lists, or end the model before it."
)

_CUSTOM_REMEDIES = {
    "Flex": "It needs TensorFlow itself. Convert the model with TFLITE_BUILTINS only.",
    "CIRCULAR_BUFFER": "It must take int8 1x1xWxC to 1xNxWxC, in the first subgraph.",
    "ethos-u": "The file was compiled for an Ethos-U. Use the model from before Vela ran.",
    "edgetpu": "The file was compiled for an Edge TPU. Use the model from before that step.",
}


def layer_obstacles(op: Op) -> list[Obstacle]:
    """Everything that is wrong with a layer, short of its shapes."""
    operator = OPERATORS.get(op.kind)
    is_other = operator is not None and op.kind in BUILT_IN and not operator.is_custom
    if op.custom and (operator is None or is_other):
        remedies = (text for start, text in _CUSTOM_REMEDIES.items() if op.kind.startswith(start))
        remedy = next(remedies, "Supply it with --plugin, as docs/plugins.md shows, or replace it.")
        return [Obstacle(f"the custom operator {op.kind} is not supported", remedy)]
    if operator is None:
        return [Obstacle(f"{op.kind} is not supported", REPLACE_LAYER)]
    if len(op.outputs) != 1:
        return [Obstacle(f"{op.kind} has one output, and this layer has {len(op.outputs)}")]
    storable = all(
        t.is_constant if t.packed_bits else t.dtype.has_array
        for t in (*op.present_inputs, op.output)
    )
    if not storable or operator.signature(op) is None:
        return [_type_obstacle(op, operator)]
    invalid = list(_scale_obstacles(op, operator))
    return [*_constant_obstacles(op, operator), *(invalid or operator.obstacles(op))]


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
    for position, role in operator.constant_inputs.items():
        tensor = op.optional_input(position)
        if tensor is not None and not tensor.is_constant:
            yield Obstacle(
                f"{op.kind}'s {role} must be known at build time",
                "Export the model with fixed input shapes and frozen, dense weights.",
            )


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
