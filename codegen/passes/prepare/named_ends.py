"""Finds the input or the output that an option names.

An end goes by its own name, its name in the signature, or input_0, output_0 and so on.
"""

from collections.abc import Sequence

from codegen.ir import Graph, Tensor
from codegen.support.errors import Refusal


def input_position(graph: Graph, name: str, option: str) -> int:
    return _position("input", graph.inputs, [tensor.key for tensor in graph.inputs], name, option)


def output_position(graph: Graph, name: str, option: str) -> int:
    keys = graph.output_keys or [""] * len(graph.outputs)
    return _position("output", [own.tensor for own in graph.user_outputs], keys, name, option)


def _position(
    role: str, ends: Sequence[Tensor], keys: Sequence[str], name: str, option: str
) -> int:
    names = [(end.name, keys[at], f"{role}_{at}") for at, end in enumerate(ends)]
    found = (at for way in range(3) for at, own in enumerate(names) if name and own[way] == name)
    if (position := next(found, None)) is None:
        choices = ", ".join(key or own or numbered for own, key, numbered in names)
        raise Refusal(f"{option} names {name!r}, and the model's {role}s are {choices}.")
    return position
