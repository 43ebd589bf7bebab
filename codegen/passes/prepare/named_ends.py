"""Finds the input or the output that an option names.

An end goes by its own name, its name in the signature, or input_0, output_0 and so on.
"""

from collections.abc import Sequence

from codegen.ir import Graph
from codegen.support.errors import Refusal

# An end's own name, its name in the signature, and its numbered name.
_Names = tuple[str, str, str]


def input_position(graph: Graph, name: str, option: str) -> int:
    return _position("input", _input_names(graph), name, option)


def output_position(graph: Graph, name: str, option: str) -> int:
    return _position("output", _output_names(graph), name, option)


def name_of_input(graph: Graph, position: int) -> str:
    return _own_name(_input_names(graph), position)


def name_of_output(graph: Graph, position: int) -> str:
    return _own_name(_output_names(graph), position)


def _input_names(graph: Graph) -> list[_Names]:
    return [(end.name, end.key, f"input_{at}") for at, end in enumerate(graph.inputs)]


def _output_names(graph: Graph) -> list[_Names]:
    keys = graph.output_keys or [""] * len(graph.outputs)
    return [
        (end.tensor.name, keys[at], f"output_{at}") for at, end in enumerate(graph.user_outputs)
    ]


def _found(ends: Sequence[_Names], name: str) -> int | None:
    found = (at for way in range(3) for at, own in enumerate(ends) if name and own[way] == name)
    return next(found, None)


def _own_name(ends: Sequence[_Names], position: int) -> str:
    """One that finds this end and no other. It has no `=`, at which an option's text is split."""
    name, key, numbered = ends[position]
    usable = (own for own in (key, name) if "=" not in own and _found(ends, own) == position)
    return next(usable, numbered)


def _position(role: str, ends: Sequence[_Names], name: str, option: str) -> int:
    if (position := _found(ends, name)) is None:
        choices = ", ".join(_own_name(ends, at) for at in range(len(ends)))
        raise Refusal(f"{option} names {name!r}, and the model's {role}s are {choices}.")
    return position
