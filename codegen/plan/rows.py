"""Under --input-rows, input 0 is made by a step of its own, which asks the user for its rows.

That step is sliced and fused as any layer is, so the input needs only a line buffer.
"""

import math
from collections.abc import Sequence

from codegen.ir import Array, Graph, Op, Tensor
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.choice import Candidate, Choice
from codegen.kernels.protocol import Kernel, Lowering, Speed
from codegen.ops.base import Operator
from codegen.ops.storage import Storage
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target.copying import CYCLES_PER_COPIED_BYTE, CYCLES_PER_COPY

_KIND = "READ_ROWS"
_TO_CHANNELS_LAST = [0, 2, 3, 1]


class _ReadRows(Operator):
    is_internal = True

    def output_shape(self, op: Op) -> tuple[int, ...]:
        return op.output.shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return inputs[0]


def row_count(tensor: Tensor) -> int:
    """Along the axis after the batch, through every image in turn. A matrix has its own rows."""
    return math.prod(tensor.shape[: min(len(tensor.shape) - 1, 2)])


def reads_rows(step: Candidate) -> bool:
    return isinstance(step.op.plugin, _ReadRows)


def with_row_reader(graph: Graph, choices: Sequence[Choice]) -> tuple[Choice, ...]:
    """It goes just before the first layer that needs the input."""
    _check(graph)
    tensor, storage = graph.inputs[0], Storage(graph)
    users = (
        position
        for position, choice in enumerate(choices)
        if tensor.id in (storage.owner(t).id for t in choice.candidates[0].tensors.values())
    )
    first = next(users, 0)
    return *choices[:first], Choice((_reader(graph),)), *choices[first:]


def _check(graph: Graph) -> None:
    if not graph.inputs:
        obstacle = Obstacle("the model has no input", "Leave the option out.", "--input-rows")
        raise UnsupportedModel([obstacle])
    for op in graph.ops:
        is_first = op.kind == "TRANSPOSE" and op.input(0).id == graph.inputs[0].id
        if is_first and op.input(1).value.tolist() == _TO_CHANNELS_LAST:
            cause = "input 0 has its channels first, so a row of the image is not in one piece"
            remedy = "Add --channels-last for an ONNX model, or export the model as NHWC."
            raise UnsupportedModel([Obstacle(cause, remedy, "--input-rows")])


def _reader(graph: Graph) -> Candidate:
    tensor, label = graph.inputs[0], "read_rows"
    while any(op.label == label for op in graph.all_ops):
        label += "_0"
    rows = row_count(tensor)
    lowering = Lowering("", Rowwise(rows, tensor.count // rows, ()), {})
    speed = Speed(
        per_output=CYCLES_PER_COPIED_BYTE * tensor.dtype.size,
        per_call=2 * CYCLES_PER_COPY,
        fetched_bytes=0,
    )
    kernel = Kernel("read_rows", (_KIND,), (), lambda _: lowering, speed=speed)
    op = Op(-1, _KIND, (), (tensor,), custom=True, label=label, plugin=_ReadRows())
    return Candidate(op, "user", kernel)
