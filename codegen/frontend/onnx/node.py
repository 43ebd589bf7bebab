"""One of a file's nodes, with its inputs in our terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codegen.frontend.onnx.builder import Builder, NotConstant
from codegen.frontend.onnx.files import USE_FLOAT32, type_name
from codegen.ir import Array, Tensor
from codegen.ops.moving.views import normalised_axis
from codegen.support.errors import BadLayer

REPLACE_NODE = "Replace the node with ones that docs/onnx.md lists."


def unsupported(what: str) -> BadLayer:
    return BadLayer(f"{what} is not supported", REPLACE_NODE)


@dataclass(frozen=True)
class Node:
    """A lowering takes each attribute with `get` or `ignore`. Any that is left is refused."""

    kind: str
    opset: int
    inputs: Sequence[Tensor | None]
    attributes: Mapping[str, Any]
    # For each output, whether anything reads it.
    wanted: Sequence[bool] = (True,)
    # The attributes that have been taken so far. A copy made by `replace` shares this set.
    handled: set[str] = field(default_factory=set)

    def __getitem__(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise BadLayer(f"its input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def present(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    def get(self, name: str, default: Any = None) -> Any:
        self.handled.add(name)
        return self.attributes.get(name, default)

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change this node's result. The caller says why."""
        self.handled.update(names)

    def choice(self, name: str, default: Any, *others: Any) -> Any:
        """An attribute that must have one of these values."""
        if (value := self.get(name, default)) not in (default, *others):
            raise unsupported(f"the {name} {value!a}")
        return value

    def require_float32(self, name: str) -> None:
        """For an attribute that names the type in which to compute."""
        if (code := self.get(name)) and type_name(code) != "FLOAT":
            raise BadLayer(f"the {name} {type_name(code).lower()} is not supported", USE_FLOAT32)

    def constant(self, position: int, role: str) -> Array:
        return known(self[position], role).value

    def numbers(self, position: int, name: str) -> list[Any] | None:
        """A list that is an attribute in older opsets, and an input in newer ones."""
        if name in self.attributes:
            return list(self.get(name))
        given = self.optional(position)
        return None if given is None else list(known(given, name).value.reshape(-1).tolist())

    def axis(self, default: int, rank: int | None = None) -> int:
        """The attribute `axis`, counted from 0. The rank is by default the first input's."""
        return normalised_axis(self.get("axis", default), rank or len(self[0].shape))

    def axes(self, position: int, rank: int | None = None) -> list[int] | None:
        listed = self.numbers(position, "axes")
        return listed and [normalised_axis(axis, rank or len(self[0].shape)) for axis in listed]


def known(tensor: Tensor, role: str) -> Tensor:
    if not tensor.is_constant:
        raise NotConstant(f"its {role}", tensor)
    return tensor


# Adds a node's layers, and gives its output or outputs.
Lowering = Callable[[Builder, Node], Tensor | Sequence[Tensor]]
