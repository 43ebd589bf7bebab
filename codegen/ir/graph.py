"""Graphs, operators and tensors."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self, dataclass_transform

import numpy as np

from codegen.ir.dtype import Array, DType
from codegen.support.errors import Obstacle

Shape = tuple[int, ...]
# A classifier's labels, in the order of its classes.
Classes = tuple[str, ...] | tuple[int, ...]

_QUANTISABLE = (DType.INT8, DType.UINT8, DType.INT16)


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


class Rounding(StrEnum):
    """Whose arithmetic an integer layer follows."""

    TFLM = "tflm"
    LITERT = "litert"
    # The exact result is rounded once, with ties to even.
    ONNX = "onnx"


@dataclass(frozen=True)
class Quantization:
    """real = scale * (value - zero_point), for the whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    # If set, each run of this many values has a scale instead, which is a float16.
    block: int = 0

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1


@dataclass(frozen=True, eq=False)
class Tensor:
    """`id` is the index in the model file. Passes keep it, so it names a value across them."""

    id: int
    name: str
    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    # The width of a constant that the file packs several to a byte. Here it is int8.
    packed_bits: int = 0
    # A float32 constant that the file holds as float16.
    is_half: bool = False
    # A constant that the file holds without its zeros.
    is_sparse: bool = False
    # A constant that the file holds as codes for its values.
    is_compressed: bool = False
    # If a pass has dropped some of its channels: those of the user's tensor that are left.
    channels: tuple[int, ...] | None = None
    # The state of a fused recurrent layer. Its data is only a stand-in.
    is_state: bool = False
    # Of a model's input: its name in the signature, and the axes whose size the file leaves open.
    key: str = ""
    open_axes: tuple[int, ...] = ()
    # Of a model's end: whether --channels-last has made it NHWC, where the file has NCHW.
    is_turned: bool = False
    # Of an input that --integer-io made an integer: that its file has a float, and whether the
    # dropped QUANTIZE rounded a value half way between two steps to the even one.
    is_float_in_file: bool = False
    ties_to_even: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.size

    @property
    def is_int4(self) -> bool:
        return self.packed_bits == 4

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_quantised(self) -> bool:
        """TFLite's kernels ignore the scales of integers wider than 16 bits."""
        return self.quantization is not None and self.dtype in _QUANTISABLE

    @property
    def value(self) -> Array:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None
        return self.data

    @property
    def scale(self) -> float:
        return self.quantization.scales[0] if self.quantization else 1.0

    @property
    def block(self) -> int:
        return self.quantization.block if self.quantization else 0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0] if self.quantization else 0

    def real_zeros(self) -> Array:
        """A value of it that stands for 0 everywhere."""
        return np.full(self.shape, self.zero_point if self.is_quantised else 0, self.dtype.numpy)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True)
class Attributes:
    """A layer's settings. Each subclass is a frozen dataclass, for a family of operators."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def of(cls, op: "Op") -> Self:
        assert isinstance(op.attributes, cls)
        return op.attributes


# Gives a layer's attributes as plug-ins know them. The front end supplies it.
Adapter = Callable[["Op"], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Op:
    """One layer. `kind` is TFLite's name for a builtin, or a custom operator's own name."""

    index: int
    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attributes: Attributes = field(default_factory=Attributes)
    custom: bool = False
    # A lower-case C identifier, unique in the graph.
    label: str = ""
    rounding: Rounding = Rounding.TFLM
    # Whether its code may depend on the values of its constants.
    specialises: bool = True
    # Earlier layers of the user's model whose work this one has taken over.
    absorbed: tuple["Op", ...] = ()
    # Of a WHILE, one turn, and of an IF, both branches. Their operator gives their ends.
    bodies: tuple["Graph", ...] = ()
    # Of a layer that stands for one output of several: which one, and of how many.
    part: int = 0
    parts: int = 0
    # The parts that it computes in one pass. `ops/joint.py` lays them out in its output.
    joined: tuple["Op", ...] = ()
    # Whether its operator's `aliases` take the place of its code, if a pass has decided that.
    shares: bool | None = None
    # What the front end found wrong with it.
    faults: tuple[Obstacle, ...] = ()
    # The `Operator` of a kind that a plug-in adds.
    plugin: object = None
    adapter: Adapter | None = field(default=None, repr=False)

    @property
    def options(self) -> Mapping[str, Any]:
        """For plug-ins only. lite2c's own code reads `attributes`."""
        assert self.adapter is not None
        return self.adapter(self)

    def input(self, position: int) -> Tensor:
        """An input that the operator's signature requires."""
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    def optional_input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def present_inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.inputs if tensor is not None)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def title(self) -> str:
        return f"layer {self.index} ({self.label})"

    def reading(self, latest: Mapping[int, Tensor]) -> "Op":
        """This operator, with its inputs brought up to date."""
        return replace(self, inputs=tuple(t and latest.get(t.id, t) for t in self.inputs))


@dataclass(frozen=True, eq=False)
class Variable:
    """A run starts with `before`, and leaves `after` in its place for the next one."""

    before: Tensor
    after: Tensor
    initial: Array
    # What it holds on the way from one to the other, if several layers update it in place.
    between: tuple[Tensor, ...] = ()
    # Whether it starts as zero bytes under any weights, so that no blob need hold them.
    is_cleared: bool = False

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that lie in its memory, in order of time."""
        return self.before, *self.between, self.after


class RowCount(NamedTuple):
    """Of an output with room for more rows than a run may give."""

    axis: int
    # The key of the output that holds the count.
    key: str


class UserOutput(NamedTuple):
    tensor: Tensor
    classes: Classes = ()
    # If its rows are counted: their axis, and the count's position among the graph's outputs.
    counted_axis: int | None = None
    count_position: int | None = None


@dataclass(frozen=True, eq=False)
class Graph:
    """Operators in an order in which they can run."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    variables: tuple[Variable, ...] = ()
    # Of a model as it is read: every subgraph of the file, each with tensor ids of its own.
    subgraphs: tuple["Graph", ...] = ()
    # Each output's name in the signature.
    output_keys: tuple[str, ...] = ()
    # By those keys: the classes that an output's labels or columns stand for, and how its rows are
    # counted. The counts are the last outputs, and users do not see them as such.
    classes: Mapping[str, Classes] = field(default_factory=dict)
    row_counts: Mapping[str, RowCount] = field(default_factory=dict)
    # Of a model as it is read with --fix-input or --outputs: its inputs before those dropped any.
    file_inputs: tuple[Tensor, ...] = ()
    # Whether its file's format has images as NCHW.
    channels_first: bool = False
    # For the layers that passes add.
    adapter: Adapter | None = field(default=None, repr=False)

    @property
    def sources(self) -> tuple[Tensor, ...]:
        """What has a value when a run starts."""
        return *self.inputs, *(variable.before for variable in self.variables)

    @property
    def results(self) -> tuple[Tensor, ...]:
        """What must have a value when it ends."""
        return *self.outputs, *(variable.after for variable in self.variables)

    @property
    def user_outputs(self) -> list[UserOutput]:
        keys = self.output_keys or ("",) * len(self.outputs)
        counts, found = {own.key for own in self.row_counts.values()}, []
        for tensor, key in zip(self.outputs, keys, strict=True):
            if own := self.row_counts.get(key):
                # --channels-last moves axis 1 to the end.
                moved = (0, len(tensor.shape) - 1, *range(1, len(tensor.shape) - 1))
                axis = moved[own.axis] if tensor.is_turned else own.axis
                found.append(UserOutput(tensor, (), axis, keys.index(own.key)))
            elif key not in counts:
                found.append(UserOutput(tensor, self.classes.get(key, ())))
        return found

    @property
    def output_accessors(self) -> list[str]:
        """For each of `outputs`, the C function that gives its address, without the prefix."""
        seen = len(self.user_outputs)
        return [
            f"output_{at}" if at < seen else f"row_count_{at - seen}"
            for at in range(len(self.outputs))
        ]

    def trimmed(self, values: Sequence[Array]) -> list[Array]:
        """The values of `outputs` as users see them: without the counts, or rows past those."""
        return [
            value
            if own.count_position is None
            else value.take(np.arange(values[own.count_position].item()), own.counted_axis)
            for own, value in zip(self.user_outputs, values, strict=False)
        ]

    @property
    def all_ops(self) -> Iterator[Op]:
        """With those inside loops and branches."""
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.all_ops

    @property
    def tensors(self) -> dict[int, Tensor]:
        of_ops = (tensor for op in self.ops for tensor in (*op.present_inputs, *op.outputs))
        return {tensor.id: tensor for tensor in (*self.sources, *of_ops, *self.results)}

    @property
    def readers(self) -> Mapping[int, list[Op]]:
        """By tensor id. It is empty for a tensor that no layer reads."""
        found = defaultdict(list)
        for op in self.ops:
            for tensor_id in {tensor.id for tensor in op.present_inputs}:
                found[tensor_id].append(op)
        return found

    def renewed(self, latest: Mapping[int, Tensor]) -> "Graph":
        """This graph, with other tensors wherever it has those ids."""

        def each(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(latest.get(tensor.id, tensor) for tensor in tensors)

        ops = tuple(replace(op.reading(latest), outputs=each(op.outputs)) for op in self.ops)
        return replace(self, inputs=each(self.inputs), outputs=each(self.outputs), ops=ops)
