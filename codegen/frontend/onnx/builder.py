"""Makes layers one at a time, each checked and with its shape, and folds those of constants.

A node is first written as float layers. A tensor that holds quantised values, as floats or as bare
integers, has a *twin*: the same values as one of our quantised tensors. A layer that only moves
values moves the twin's. `integers.py` later writes float layers again on their twins, and what is
then dead is dropped.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from codegen.frontend.onnx.lengths import Counted, Varying, uncountable
from codegen.ir import Array, Attributes, DType, Graph, Op, Quantization, Shape, Tensor
from codegen.ops import BUILT_IN, evaluate, operator_of
from codegen.ops.checks import MAKE_CONSTANT, layer_obstacles, unknown_operands
from codegen.ops.moving import selection
from codegen.passes.prepare.infer_shapes import require_storable
from codegen.support import limits
from codegen.support.errors import BadLayer

# A list or a tuple becomes int32, and a number or an array takes the first tensor's type.
Operand = Tensor | Array | float | Sequence[int] | Sequence[Sequence[int]]

# Each result is one of the first input's values.
MOVES = frozenset(
    (
        *selection.OPERATORS,
        *("GATHER", "GATHER_ND", "MAX_POOL_2D", "MIRROR_PAD", "PAD", "REDUCE_MAX", "REDUCE_MIN"),
        *("RESHAPE", "RESIZE_NEAREST_NEIGHBOR"),
    )
)
# Where an operator lacks a type, it may have this one.
_WIDER = {
    **dict.fromkeys((DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16), DType.INT32),
    **dict.fromkeys((DType.UINT32, DType.UINT64), DType.INT64),
}
# These give the same bits, signed or not.
_ANY_SIGN = ("ADD", "EQUAL", "MUL", "NOT_EQUAL", "SELECT_V2", "SUB", "SUM")
_SIGNED = {DType.UINT8: DType.INT8, DType.UINT16: DType.INT16}


class Encoding(NamedTuple):
    """How a tensor stores its values."""

    dtype: DType
    quantization: Quantization | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> "Encoding":
        return cls(tensor.dtype, tensor.quantization)

    @classmethod
    def quantised(cls, dtype: DType, scale: float, zero_point: int) -> "Encoding":
        return cls(dtype, Quantization((scale,), (zero_point,)))

    @classmethod
    def signed(cls, dtype: DType, scale: float, zero_point: int) -> "Encoding":
        """The same real values in a signed type, which is what the tuned kernels take."""
        own = _SIGNED.get(dtype, dtype)
        return cls.quantised(own, scale, zero_point + own.limits[0] - dtype.limits[0])

    @property
    def scale(self) -> float:
        return self.quantization.scales[0] if self.quantization else 1.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0] if self.quantization else 0

    @property
    def unsigned(self) -> "Encoding":
        return Encoding.quantised(DType.UINT8, self.scale, self.zero_point + 128)


class Grid(NamedTuple):
    """How the file quantised a constant that is now float."""

    # For each value, the scale of which it is a multiple.
    scales: Array
    # Whether the file's integers have 4 bits or fewer.
    is_narrow: bool = False


class NotConstant(BadLayer):
    """Raised for run-time tensors that must be constant. The walk looks for inputs to fix."""

    def __init__(self, subject: str, *tensors: Tensor) -> None:
        super().__init__(f"{subject} must be known at build time", MAKE_CONSTANT)
        self.tensors = tensors


class Builder:
    def __init__(self) -> None:
        # By output id. Each has the index and label of the node that it comes from.
        self.ops: dict[int, Op] = {}
        self.node: tuple[int, str] = (0, "")
        # The name of each of the model's run-time inputs, by its id.
        self.input_names: dict[int, str] = {}
        # The bodies of the loops and branches among the layers.
        self.subgraphs: list[Graph] = []
        # The tensors of each sequence, by the id of the tensor that stands for it.
        self.sequences: dict[int, tuple[Tensor, ...]] = {}
        # Whether --state will make variables of some of the model's ends.
        self.has_state = False
        self.twins: dict[int, Tensor] = {}
        # For float tensors that a whole node can give in integers instead, by their ids: what
        # writes that node again for an encoding, or gives None if it cannot.
        self.integer_writers: dict[int, Callable[[Encoding], Tensor | None]] = {}
        # By the id of a dequantised constant.
        self.grids: dict[int, Grid] = {}
        # Tensors that several nodes read. A layer is not merged into the one that makes these.
        self.shared: set[int] = set()
        # The signed encodings that stand for the file's uint8.
        self.were_unsigned: set[Encoding] = set()
        # Conversions that have been made, by their source's id and what they give.
        self.made: dict[tuple[int, object], Tensor] = {}
        # What each stand-in for a counted tensor stands for, by its id.
        self.counted: dict[int, Counted] = {}
        # The sizes that follow from a count, by id, among the layers up to `last_followed`.
        self.varying: dict[int, Varying] = {}
        self.last_followed = -1
        self._ids, self._folded_bytes = count(), 0

    def tensor(self, encoding: Encoding, shape: Shape, data: Array | None = None) -> Tensor:
        return Tensor(next(self._ids), "", encoding.dtype, shape, encoding.quantization, data)

    def constant(self, values: Array, grid: Grid | None = None) -> Tensor:
        values = np.asarray(values)
        tensor = self.tensor(Encoding(DType(values.dtype.name)), values.shape, values)
        if grid is not None:
            self.grids[tensor.id] = grid._replace(scales=np.broadcast_to(grid.scales, values.shape))
        return tensor

    def filled(self, shape: Sequence[int], value: Array) -> Tensor:
        return self.layer("BROADCAST_TO", self.constant(value.reshape(())), list(shape))

    def share(self, tensor: Tensor) -> None:
        self.shared.update(t.id for t in (tensor, self.twins.get(tensor.id)) if t)

    def layer(
        self,
        kind: str,
        *operands: Operand,
        own: Attributes | None = None,
        encoding: Encoding | DType | None = None,
        part: int = 0,
    ) -> Tensor:
        """The output is stored as the first tensor is, unless `encoding` says otherwise."""
        first = next(operand for operand in operands if isinstance(operand, Tensor))
        inputs = [self._operand(operand, first.dtype) for operand in operands]
        if kind in MOVES and not encoding and (twin := self._moved_twin(kind, inputs)):
            return self.untwinned(self.layer(kind, twin, *inputs[1:], own=own), first.dtype)
        encoding = (
            Encoding(encoding) if isinstance(encoding, DType) else encoding or Encoding.of(first)
        )
        attributes = own or BUILT_IN[kind].attribute_class()
        outputs = (self.tensor(encoding, ()),)
        index, label = self.node
        return self.added(
            Op(index, kind, tuple(inputs), outputs, attributes, label=label, part=part)
        )

    def again(
        self, op: Op, inputs: Sequence[Tensor], encoding: Encoding, own: Attributes | None = None
    ) -> Tensor:
        """A layer like an earlier one, in the name of the same node."""
        changed = replace(op, inputs=tuple(inputs), outputs=(self.tensor(encoding, ()),))
        return self.added(replace(changed, attributes=own or op.attributes))

    def reshaped(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) == source.count == 0:
            return self.constant(np.zeros(shape, source.dtype.numpy))
        return source if tuple(shape) == source.shape else self.layer("RESHAPE", source, shape)

    def transposed(self, source: Tensor, order: Sequence[int]) -> Tensor:
        is_same = list(order) == list(range(len(source.shape)))
        return source if is_same else self.layer("TRANSPOSE", source, order)

    def cast(self, source: Tensor, dtype: DType) -> Tensor:
        return source if source.dtype is dtype else self.layer("CAST", source, encoding=dtype)

    def relabelled(self, source: Tensor, encoding: Encoding) -> Tensor:
        """The same bytes, with another scale or none."""
        if Encoding.of(source) == encoding:
            return source
        return self.layer("RESHAPE", source, source.shape, encoding=encoding)

    def untwinned(self, twin: Tensor, dtype: DType) -> Tensor:
        """A quantised tensor's real values, or its integers as a file has them."""
        if dtype is DType.FLOAT32:
            result = self.layer("DEQUANTIZE", twin, encoding=dtype)
        elif dtype is DType.UINT16:
            whole = self.cast(self.relabelled(twin, Encoding(twin.dtype)), DType.INT32)
            result = self.cast(self.layer("ADD", whole, 2**15), dtype)
        elif dtype is DType.UINT8:
            flipped = self.layer("QUANTIZE", twin, encoding=Encoding.of(twin).unsigned)
            result = self.relabelled(flipped, Encoding(dtype))
        else:
            result = self.relabelled(twin, Encoding(dtype))
        self.twins[result.id] = twin
        return result

    def twinned(self, bare: Tensor, scale: float, zero_point: int) -> Tensor:
        """The quantised tensor that a file's integers stand for."""
        encoding = Encoding.signed(bare.dtype, scale, zero_point)
        if bare.id in self.twins:
            return self.relabelled(self.twins[bare.id], encoding)
        # An input takes its scale before it is reordered, so that the model's end shows it.
        bare, moves = self._unmoved(bare)
        if (bare.id, encoding) not in self.made:
            twin = bare
            if bare.dtype is DType.UINT8:
                twin = self.layer(
                    "QUANTIZE", self.relabelled(bare, encoding.unsigned), encoding=encoding
                )
            elif bare.dtype is DType.UINT16:
                twin = self.cast(
                    self.layer("SUB", self.cast(bare, DType.INT32), 2**15), encoding.dtype
                )
            self.made[bare.id, encoding] = self.relabelled(twin, encoding)
        return self.replayed(self.made[bare.id, encoding], moves)

    def on_grid(self, constant: Tensor, dtype: DType) -> Tensor | None:
        """A dequantised constant as integers again, if it has one scale and they can hold it."""
        scales = self.grids[constant.id].scales if constant.id in self.grids else np.zeros(0)
        if not scales.size or (scales != scales.flat[0]).any():
            return None
        steps, (low, high) = np.rint(constant.value / scales), dtype.limits
        zero_point = min(max(0, low - steps.min()), high - steps.max())
        if not (low <= zero_point <= high and low <= steps.min() + zero_point):
            return None
        encoding = Encoding.quantised(dtype, float(scales.flat[0]), int(zero_point))
        return self.tensor(encoding, steps.shape, np.asarray(steps + zero_point, dtype.numpy))

    def origin(self, tensor: Tensor) -> tuple[Op | None, list[Op]]:
        """The layer that computes these values for one reader, and what has reordered them."""
        source, moves = self._unmoved(tensor)
        return (None if source.id in self.shared else self.ops.get(source.id)), moves

    def _unmoved(self, tensor: Tensor) -> tuple[Tensor, list[Op]]:
        moves: list[Op] = []
        while tensor.id not in self.shared and (op := self.ops.get(tensor.id)):
            if op.kind not in ("RESHAPE", "TRANSPOSE") or Encoding.of(op.input(0)) != Encoding.of(
                tensor
            ):
                break
            moves.append(op)
            tensor = op.input(0)
        return tensor, moves[::-1]

    def replayed(self, source: Tensor, moves: Sequence[Op]) -> Tensor:
        for op in moves:
            source = self.again(op, [source, *op.present_inputs[1:]], Encoding.of(source))
        return source

    def _operand(self, operand: Operand, dtype: DType) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        return self.constant(
            np.array(operand, np.int32 if isinstance(operand, Sequence) else dtype.numpy)
        )

    def _moved_twin(self, kind: str, inputs: Sequence[Tensor]) -> Tensor | None:
        source = inputs[0]
        if source.is_constant:
            is_lookup = not all(tensor.is_constant for tensor in inputs)
            return self.on_grid(source, DType.INT8) if is_lookup else None
        # Bare integers are padded with 0, which is not their twin's zero point.
        return None if kind == "PAD" and source.dtype.is_integer else self.twins.get(source.id)

    def added(self, op: Op) -> Tensor:
        operator, inputs = operator_of(op), op.present_inputs
        if any(tensor.id in self.counted for tensor in inputs):
            raise uncountable()
        is_constant = all(tensor.is_constant for tensor in inputs) and not op.plugin
        if not is_constant:
            if operator.signature(op) is None or not all(
                t.dtype.has_c_type for t in (*inputs, op.output)
            ):
                return self._widened(op)
            for role, tensor in unknown_operands(op, operator).items():
                raise NotConstant(f"its {role}", tensor)
            for obstacle in layer_obstacles(op):
                raise BadLayer(obstacle.cause.replace(op.kind, "it"), obstacle.remedy)
        output = replace(op.output, shape=tuple(map(int, operator.output_shape(op))))
        if 0 in output.shape:
            return replace(output, data=np.zeros(output.shape, output.dtype.numpy))
        require_storable(output)
        op = replace(op, outputs=(output,))
        if is_constant:
            return self._folded(op)
        limits.check_limit("tensors as it is read", len(self.ops), 4 * limits.TENSORS)
        self.ops[output.id] = op
        return output

    def _folded(self, op: Op) -> Tensor:
        self._folded_bytes += op.output.nbytes * (op.kind != "RESHAPE")
        limits.check_limit("bytes of computed constants", self._folded_bytes, limits.FOLDED_BYTES)
        values = [tensor.value for tensor in op.present_inputs]
        if BUILT_IN[op.kind].fails(op, values):
            raise BadLayer("its constant inputs hold an index out of range, or a divisor of 0")
        result = replace(op.output, data=evaluate(op, values))
        if op.kind not in (*selection.OPERATORS, "RESHAPE"):
            return result
        # Values that are only moved stay on their grid, and as narrow as they were.
        if grid := self.grids.get(op.input(0).id):
            self.grids[result.id] = grid._replace(scales=evaluate(op, [grid.scales, *values[1:]]))
        return replace(result, packed_bits=op.input(0).packed_bits)

    def _widened(self, op: Op) -> Tensor:
        inputs, result = op.present_inputs, op.output.dtype
        narrow = inputs[-1 if op.kind == "SELECT_V2" else 0].dtype
        wider = _WIDER.get(narrow) if narrow is not DType.UINT64 or op.kind in _ANY_SIGN else None
        if not wider or op.kind == "CAST" or op.plugin or any(t.quantization for t in inputs):
            types = dict.fromkeys(tensor.dtype for tensor in (*inputs, op.output))
            remedy = "Cast its inputs to float32, or to an integer type that docs/onnx.md allows."
            raise BadLayer(f"it is not supported for {' and '.join(types)}", remedy)
        wide = [self.cast(t, wider) if t.dtype is narrow else t for t in inputs]
        keeps_type = result is narrow and result is not DType.BOOL
        return self.cast(self.again(op, wide, Encoding(wider if keeps_type else result)), result)
