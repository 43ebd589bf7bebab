"""Gives an ONNX model the ends that `--outputs` and `--fix-input` ask for.

The front end reads a model whose outputs are chosen here. ONNX Runtime and its quantiser are given
a file that also has the fixed inputs as constants, and nothing that the outputs do not need.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from codegen.frontend.onnx.files import text
from codegen.frontend.onnx.wiring import live_nodes, needed_names
from codegen.ir import Array, Tensor
from codegen.passes.prepare.choose_ends import unknown_tensor
from codegen.support.errors import Refusal

# A node's index in its graph, after those of the nodes that hold that graph.
Place = tuple[int, ...]
# What starts the key under which a rewritten file notes each fixed input's value.
_FIXED = "lite2c.fixed."


def choose_outputs(graph: GraphProto, names: Sequence[str]) -> None:
    """An output that the file already has keeps the type that is stated for it."""
    ends = {info.name: info for info in graph.output}
    written = (name for node in graph.node for name in node.output)
    tensors = {text(name): name for name in (*written, *(i.name for i in graph.input)) if name}
    known = {f"output_{position}": name for position, name in enumerate(ends)} | tensors
    for name in names:
        if name not in known:
            raise unknown_tensor(name, known)
    if len({known[name] for name in names}) < len(names):
        raise Refusal("--outputs names one tensor twice. Name each once.")
    chosen = [ValueInfoProto(name=known[name]) for name in names]
    for info in chosen:
        info.MergeFrom(ends.get(info.name, ValueInfoProto()))
    del graph.output[:]
    graph.output.extend(chosen)


def still_to_fix(
    model: ModelProto, given: Mapping[str, Sequence[float]]
) -> dict[str, Sequence[float]]:
    """Leaves out what `quantize` has fixed in this file, so that one set of options suits both."""
    noted = {entry.key: entry.value for entry in model.metadata_props}
    for name, numbers in given.items():
        if (value := noted.get(_FIXED + name, _note(numbers))) != _note(numbers):
            raise Refusal(
                f"--fix-input {name}: this model was quantised with {name}={value}. "
                "Leave the option out, or quantise the original with the new value."
            )
    return {name: numbers for name, numbers in given.items() if _FIXED + name not in noted}


def note_fixed(model: ModelProto, given: Mapping[str, Sequence[float]]) -> None:
    for name, numbers in still_to_fix(model, given).items():
        model.metadata_props.add(key=_FIXED + name, value=_note(numbers))


def _note(numbers: Sequence[float]) -> str:
    return ",".join(str(number).removesuffix(".0") for number in numbers)


def set_inputs(graph: GraphProto, inputs: Sequence[Tensor], constants: Mapping[str, Array]) -> None:
    """Leaves it these inputs, in their shapes, and only what its outputs need."""
    stored = {text(info.name): info for info in graph.input}
    types = {info.name: info.type.tensor_type.elem_type for info in graph.input}
    for name, value in constants.items():
        typed = value.astype(helper.tensor_dtype_to_np_dtype(types[name]))
        graph.initializer.append(numpy_helper.from_array(typed, name))
    outputs = [info.name for info in graph.output]
    needed, names = needed_names(graph.node, outputs), (stored[t.name].name for t in inputs)
    left = GraphProto(
        name=graph.name,
        node=[node for _, node in live_nodes(graph.node, outputs)],
        initializer=[own for own in graph.initializer if own.name in needed],
        input=[
            helper.make_tensor_value_info(name, types[name], tensor.shape)
            for name, tensor in zip(names, inputs, strict=True)
        ],
        output=graph.output,
        value_info=[info for info in graph.value_info if info.name in needed],
    )
    graph.CopyFrom(left)


def inline_branches(graph: GraphProto, taken: Mapping[Place, str]) -> None:
    """Replaces each If by the branch that it takes. A quantiser cannot calibrate inside one."""
    names = {*_defined(graph), *(info.name for info in graph.input)}

    def unique(name: str) -> str:
        options = (f"{name}_{number}" if number else name for number in count())
        names.add(found := next(option for option in options if option not in names))
        return found

    def inlined(nodes: Sequence[NodeProto], outer: Place) -> Iterator[NodeProto]:
        for index, node in enumerate(nodes):
            if (place := (*outer, index)) not in taken:
                yield node
                continue
            branch = next(own.g for own in node.attribute if own.name == taken[place])
            # Branches that stood side by side may use the same names.
            _rename(branch, {name: unique(name) for name in _defined(branch)})
            graph.initializer.extend(branch.initializer)
            yield from inlined(branch.node, place)
            for result, name in zip(branch.output, node.output, strict=True):
                yield helper.make_node("Identity", [result.name], [name])

    flat = GraphProto(node=list(inlined(graph.node, ())))
    del graph.node[:]
    graph.node.extend(flat.node)


def _defined(graph: GraphProto) -> list[str]:
    written = (name for node in graph.node for name in node.output if name)
    return [*(stored.name for stored in graph.initializer), *written]


def _rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for named in (*graph.initializer, *graph.input, *graph.output, *graph.value_info):
        named.name = names.get(named.name, named.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
