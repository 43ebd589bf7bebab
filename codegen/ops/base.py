"""What every operator declares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from codegen.ir import Array, Attributes, Op, Shape, Tensor
from codegen.support.errors import Obstacle

ANY = "any"
# A signature may allow several types, with bars between them.
INDEX = "int32|int64"
# Types that only constants have.
PACKED = ("int4", "int2")

# What a layer keeps between runs, by the name that its kernel knows it by.
State = dict[str, Array]
# The signature of an int8 layer that takes any output scale, where TFLite's has a fixed one.
RESCALED = "rescaled int8"


def type_name(tensor: Tensor) -> str:
    """A tensor's type as signatures spell it."""
    stored = f"int{tensor.packed_bits}" if tensor.packed_bits else tensor.dtype
    return f"quantised {stored}" if tensor.is_quantised else str(stored)


def spelled(name: str) -> str:
    """The type that a signature's name stands for: int8 is quantised, and raw int8 is not."""
    is_quantised = name in ("int2", "int4", "int8", "uint8", "int16")
    return f"quantised {name}" if is_quantised else name.removeprefix("raw ")


def _allows(expected: str, tensor: Tensor) -> bool:
    return not tensor.packed_bits if expected == ANY else type_name(tensor) in expected.split("|")


@dataclass(frozen=True)
class Signature:
    """One combination of types that an operator accepts. The last `optional` may be absent."""

    inputs: tuple[str, ...]
    output: str
    optional: int = 0
    # Set for a variant that only lite2c's own layers have. A kernel takes it only by naming it.
    only_if: Callable[[Op], bool] | None = None

    def matches(self, op: Op) -> bool:
        if len(op.inputs) > len(self.inputs) or (self.only_if and not self.only_if(op)):
            return False
        required = len(self.inputs) - self.optional
        for position, expected in enumerate(self.inputs):
            tensor = op.optional_input(position)
            if position < required if tensor is None else not _allows(expected, tensor):
                return False
        return _allows(self.output, op.output)


def alike(inputs: int, *names: str) -> dict[str, Signature]:
    """Signatures whose inputs and output all have one type."""
    return {name: Signature((spelled(name),) * inputs, spelled(name)) for name in names}


def by_first(names: Iterable[str], *others: str, output: str = "") -> dict[str, Signature]:
    """Signatures that differ in their first input's type, which by default is the output's."""
    return {name: Signature((spelled(name), *others), output or spelled(name)) for name in names}


class Alias(NamedTuple):
    """`part` has the same bytes as `whole` has from `offset` on."""

    part: Tensor
    whole: Tensor
    offset: int


class Operator(ABC):
    """An operator's meaning, written once. Constant folding and `verify` both run `reference`.

    The methods are called in the order below, and each may assume that the earlier ones passed.
    """

    signatures: Mapping[str, Signature]
    attribute_class: ClassVar[type[Attributes]] = Attributes
    # The output is the first input's bytes under another shape.
    is_view: ClassVar[bool] = False
    # The output is the first input with some values replaced, and its kernel can work in place.
    updates_first_input: ClassVar[bool] = False
    # A file's layer has several outputs, and each becomes a layer of its own.
    has_parts: ClassVar[bool] = False
    # Its kernel can give any set of them in one pass.
    parts_share_work: ClassVar[bool] = False
    # It is not one of TFLite's builtins, but has a name of its own; or lite2c adds it to models.
    is_custom: ClassVar[bool] = False
    is_internal: ClassVar[bool] = False
    # Inputs that only describe the state that the layer keeps.
    state_inputs: ClassVar[tuple[int, ...]] = ()
    # The output depends on the inputs' shapes alone, so it is always a constant.
    reads_only_shapes: ClassVar[bool] = False
    # Inputs that must be known at build time: position, and the name that users know it by.
    constant_inputs: Mapping[int, str] = {}
    # Inputs that may have a scale for each channel.
    per_channel_inputs: ClassVar[tuple[int, ...]] = ()
    # Whether those may have one for each block of a row, if they are packed and the output float.
    takes_blocks: ClassVar[bool] = False

    def signature(self, op: Op) -> str | None:
        """The name of the signature that `op` has."""
        return next((name for name, types in self.signatures.items() if types.matches(op)), None)

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        """What is wrong with the attributes or the quantisation, whatever the shapes."""
        yield from ()

    @abstractmethod
    def output_shape(self, op: Op) -> Shape:
        """From the inputs alone. Raises `BadLayer` if they do not fit together."""

    @abstractmethod
    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        """The output, given the values of the inputs that are present."""

    def initial_state(self, op: Op) -> State:
        return {}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        """The output of one run, which also updates `state` in place."""
        return self.reference(op, inputs)

    def pieces(self, op: Op, output: Array) -> Iterator[Array]:
        """The arrays to compare, if the output packs several."""
        yield output

    def fails(self, op: Op, inputs: Sequence[Array]) -> bool:
        """Whether these values make the run return an error."""
        return False

    def macs(self, op: Op) -> int:
        return 0

    def aliases(self, op: Op) -> Sequence[Alias]:
        """How its tensors could share memory so that it needs no code. Empty if they cannot."""
        return ()


class KeepsShape(Operator):
    """The output has the first input's shape."""

    def output_shape(self, op: Op) -> Shape:
        return op.input(0).shape


class Prepared(Operator):
    """A pass makes its layers, with their shapes and types already right."""

    signatures: Mapping[str, Signature] = {ANY: Signature((ANY,), ANY)}

    def output_shape(self, op: Op) -> Shape:
        return op.output.shape


class Moving(Operator):
    """The output's values are those of one input, the source."""

    signatures: Mapping[str, Signature] = {ANY: Signature((ANY,), ANY)}
    source: ClassVar[int] = 0

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        yield from same_type_obstacles(op, op.input(self.source))


def same_type_obstacles(op: Op, source: Tensor) -> Iterator[Obstacle]:
    if source.dtype is not op.output.dtype:
        yield Obstacle(f"{op.kind} cannot turn {source.dtype} into {op.output.dtype}")


class Stateful(Operator):
    @abstractmethod
    def initial_state(self, op: Op) -> State: ...

    @abstractmethod
    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array: ...

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        return self.step(op, inputs, self.initial_state(op))
