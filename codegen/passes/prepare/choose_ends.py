"""`--fix-input` and `--outputs`: the values that are fixed, and the layers that are left.

The ONNX front end shares the first part. It applies both options as it reads, since it folds
constants and takes branches at that time.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from codegen.ir import Array, DType, Graph, Op, Tensor, format_shape
from codegen.passes.prepare.flatten import Callee, Handle
from codegen.passes.prepare.named_ends import input_position, name_of_input, name_of_output
from codegen.passes.simplify.remove_dead_layers import without_dead_layers
from codegen.support.errors import Refusal
from codegen.target.options import Options


def fixed_values(graph: Graph, given: Mapping[str, Sequence[float]]) -> dict[int, Array]:
    """The stored value of each input that is fixed, by its position."""
    values: dict[int, Array] = {}
    for name, numbers in given.items():
        position = input_position(graph, name, "--fix-input")
        if position in values:
            raise Refusal(f"--fix-input names input {position} twice. Give it one value.")
        values[position] = _stored(graph.inputs[position], name, numbers)
    return values


def _stored(tensor: Tensor, name: str, numbers: Sequence[float]) -> Array:
    dtype, option = tensor.dtype, f"--fix-input {name}"
    if not dtype.has_array:
        raise Refusal(f"{option}: an input of type {dtype} cannot be fixed. Export a constant.")
    if len(numbers) not in (1, tensor.count):
        raise Refusal(
            f"{option} has {len(numbers):,} values, and that input is "
            f"{format_shape(tensor.shape)}. Give one for each element, or one for all. "
            "--input-shape sets a size that is open."
        )
    if dtype.is_integer or dtype is DType.BOOL:
        low, high = (0, 1) if dtype is DType.BOOL else dtype.limits
        allowed = f"whole numbers from {low} to {high}"
        if tensor.is_quantised:
            ends = (tensor.scale * (end - tensor.zero_point) for end in (low, high))
            allowed = "real values from {:.6g} to {:.6g}".format(*ends)
            numbers = (np.rint(np.divide(numbers, tensor.scale)) + tensor.zero_point).tolist()
        if not all(low <= number <= high and number == int(number) for number in numbers):
            raise Refusal(f"{option}: that input is {dtype}. Give it {allowed}.")
        numbers = list(map(int, numbers))
    with np.errstate(over="ignore"):
        return np.resize(np.array(numbers, dtype.numpy), tensor.shape)


def unknown_tensor(name: str, known: Iterable[str]) -> Refusal:
    near = difflib.get_close_matches(name, list(known), 4, 0.4)
    advice = f"The nearest names are {', '.join(near)}." if near else "Use a name from its file."
    if commas := [own for own in near if "," in own]:
        advice += f" A name with a comma needs a list, as in outputs = {commas[:1]} in lite2c.toml."
    return Refusal(f"--outputs names {name!r}, and the model has no such tensor. {advice}")


def choose_ends(graph: Graph, options: Options) -> Graph:
    """Takes a graph as it is read. What the new outputs do not need is dropped, with its inputs."""
    if not (options.fixed_inputs or options.outputs):
        return graph
    file_inputs = graph.inputs
    if options.outputs:
        keys = dict(zip((t.id for t in graph.outputs), graph.output_keys, strict=False))
        outputs = tuple(_named_tensor(graph, name) for name in options.outputs)
        if len({tensor.id for tensor in outputs}) < len(outputs):
            raise Refusal("--outputs names one tensor twice. Name each once.")
        graph = replace(graph, outputs=outputs)
        graph = replace(graph, output_keys=tuple(keys.get(tensor.id, "") for tensor in outputs))
    values = fixed_values(graph, options.fixed_inputs).items()
    fixed = {graph.inputs[at].id: replace(graph.inputs[at], data=value) for at, value in values}
    graph = replace(graph, ops=_needed_layers(graph)).renewed(fixed)
    read = {*graph.readers, *(tensor.id for tensor in graph.outputs)}
    inputs = tuple(t for t in graph.inputs if t.id in read and t.id not in fixed)
    return replace(graph, inputs=inputs, file_inputs=file_inputs)


def state_of_chosen_ends(graph: Graph, options: Options) -> Mapping[str, str]:
    """`--state` in names that hold for `graph`, whose ends are already chosen.

    To the user, input_1 and output_1 are the file's. The other options may have moved those ends.
    """
    if not graph.file_inputs:
        return options.state
    as_filed, state = replace(graph, inputs=graph.file_inputs), {}
    positions = {end.key or end.id: at for at, end in enumerate(graph.inputs)}
    for given, feeding in options.state.items():
        end = graph.file_inputs[input_position(as_filed, given, "--state")]
        if (position := positions.get(end.key or end.id)) is None:
            raise Refusal(
                f"--state names {given!r}, which --fix-input or --outputs takes out of the model. "
                "Leave out that pair, or the option that removes its input."
            )
        fed = name_of_input(graph, position)
        if fed in state:
            raise Refusal(f"--state names the input {fed!a} twice. Give it one output.")
        is_chosen = feeding in options.outputs
        state[fed] = name_of_output(graph, options.outputs.index(feeding)) if is_chosen else feeding
    return state


def _named_tensor(graph: Graph, name: str) -> Tensor:
    tensors = graph.tensors.values()
    ways = (
        [(tensor.name, tensor) for tensor in tensors],
        list(zip(graph.output_keys, graph.outputs, strict=False)),
        [(f"output_{position}", tensor) for position, tensor in enumerate(graph.outputs)],
        [(f"tensor_{tensor.id}", tensor) for tensor in tensors],
    )
    for way in ways:
        found = {tensor.id: tensor for own, tensor in way if own == name}
        if len(found) > 1:
            numbers = ", ".join(f"tensor_{number}" for number in found)
            raise Refusal(
                f"--outputs names {name!r}, as several tensors are. Choose from {numbers}."
            )
        for tensor in found.values():
            return tensor
    raise unknown_tensor(name, (own for way in ways[:3] for own, _ in way if own))


def _needed_layers(graph: Graph) -> tuple[Op, ...]:
    """Those that lead to an output, or to a change of a variable that such a layer uses."""
    handles = {
        tensor.id: op.attributes.variable
        for op in graph.ops
        if isinstance(op.attributes, Handle)
        for tensor in op.outputs
    }
    variables = {
        op: {*(handles[t.id] for t in op.present_inputs if t.id in handles), *_inner(op, graph)}
        for op in graph.ops
    }
    may_write = [op for op in graph.ops if op.kind == "ASSIGN_VARIABLE" or any(_callees(op))]
    writers: list[Op] = []
    while True:
        roots = (*graph.outputs, *(tensor for op in writers for tensor in op.present_inputs))
        needed = {*without_dead_layers(replace(graph, outputs=roots)).ops, *writers}
        used = {variable for op in needed for variable in variables[op]}
        earlier, writers = writers, [op for op in may_write if variables[op] & used]
        if writers == earlier:
            return tuple(op for op in graph.ops if op in needed)


def _callees(op: Op) -> Iterator[Callee]:
    return (
        own for own in (op.attributes, *vars(op.attributes).values()) if isinstance(own, Callee)
    )


def _inner(op: Op, model: Graph) -> Iterator[str]:
    """The variables that the subgraphs under a layer name."""
    waiting = [op]
    seen: set[int] = set()
    while waiting:
        for index in {callee.index for callee in _callees(waiting.pop())} - seen:
            seen.add(index)
            inside = model.subgraphs[index].ops if 0 <= index < len(model.subgraphs) else ()
            yield from (own.variable for op in inside if isinstance(own := op.attributes, Handle))
            waiting += inside
