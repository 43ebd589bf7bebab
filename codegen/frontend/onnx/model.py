"""Reads an ONNX file into a graph: its ends, the layers that those need, and their numbers."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from codegen.frontend.onnx import files, rewriting
from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.classical.plain_types import make_types_plain
from codegen.frontend.onnx.files import USE_FLOAT32, damaged, text
from codegen.frontend.onnx.walk import Walk
from codegen.frontend.onnx.weights import with_byte_weights
from codegen.frontend.onnx.wiring import needed_names
from codegen.frontend.tflite.options import plugin_options
from codegen.ir import Array, DType, Graph, Op, Shape, Tensor
from codegen.ir.graph import RowCount
from codegen.ops.base import Operator
from codegen.passes.prepare.choose_ends import fixed_values
from codegen.passes.prepare.infer_shapes import require_storable
from codegen.passes.prepare.set_input_shapes import set_input_shapes
from codegen.passes.prepare.ways_out import input_names
from codegen.passes.simplify.remove_dead_layers import without_dead_layers
from codegen.support import limits
from codegen.support.errors import BadLayer, Obstacle, Refusal, UnsupportedModel
from codegen.target.options import Options

# A node's label goes to one of these only if it has no other layer.
_LESSER = ("RESHAPE", "TRANSPOSE", "QUANTIZE", "DEQUANTIZE", "PAD", "SLICE", "CONCATENATION")
_NUMBER_TEXT = "Replace the text by numbers before training, and export the model again."


class _Reading(NamedTuple):
    graph: Graph
    # The value of each of the file's inputs that is not among the graph's, by its name.
    constants: Mapping[str, Array]
    taken_branches: Mapping[rewriting.Place, str]


def read_model(
    path: Path, signature: str | None, options: Options, plugins: Mapping[str, Operator]
) -> Graph:
    if signature is not None:
        raise Refusal("An ONNX model has one entry point. Leave --signature out.")
    return _read(files.load(path), path, options, plugins).graph


def rewritten_model(
    path: Path, options: Options, plugins: Mapping[str, Operator], takes_branches: bool
) -> bytes | None:
    """The file with the ends that the options give it, or None if it has those already."""
    graph, constants, taken = _read(files.load(path), path, options, plugins)
    inlines = takes_branches and any(len(place) == 1 for place in taken)
    if not (inlines or options.fixed_inputs or options.outputs):
        return None
    # Reading has changed that copy, as it does for a classical model's types.
    model = files.load(path)
    if options.outputs:
        rewriting.choose_outputs(model.graph, options.outputs)
    if inlines:
        rewriting.inline_branches(model.graph, taken)
    rewriting.set_inputs(model.graph, graph.inputs, constants)
    rewriting.note_fixed(model, options.fixed_inputs)
    onnx.load_external_data_for_model(model, str(path.parent))
    # Before version 4 of the format, every constant had to be listed among the inputs.
    model.ir_version = max(model.ir_version, 4)
    return bytes(model.SerializeToString())


def _read(
    model: onnx.ModelProto, path: Path, options: Options, plugins: Mapping[str, Operator]
) -> _Reading:
    b, stored = Builder(), _true_inputs(model.graph)
    b.has_state = bool(options.state)
    has_other_ends, needed = options.fixed_inputs or options.outputs, {i.name for i in stored}
    if options.outputs:
        rewriting.choose_outputs(model.graph, options.outputs)
    classes = make_types_plain(model)
    if has_other_ends:
        needed &= needed_names(model.graph.node, [info.name for info in model.graph.output])
    obstacles = list(_end_obstacles(model.graph, needed))
    inputs = {} if obstacles else _inputs(b, stored, options.input_shapes, needed)
    given = {} if obstacles else rewriting.still_to_fix(model, options.fixed_inputs)
    values = fixed_values(Graph(tuple(inputs.values()), (), ()), given)
    constants = {stored[position].name: value for position, value in values.items()}
    file_inputs = tuple(inputs.values())
    names = input_names(file_inputs)
    inputs = {name: t for name, t in inputs.items() if name in needed and name not in constants}
    b.input_names = {tensor.id: names[tensor.id] for tensor in inputs.values()}
    scope = {info.name: inputs.get(info.name) for info in stored}
    scope.update((name, b.constant(value)) for name, value in constants.items())
    walk = Walk(model, files.StoredTensors(path), b, plugins)
    with np.errstate(all="ignore"):
        try:
            results = walk.outputs(model.graph, scope)
        except BadLayer as error:
            raise UnsupportedModel(
                [*obstacles, replace(error.obstacle, layer="an output")]
            ) from error
        if obstacles:
            faults = (replace(fault, layer=op.title) for op in walk.faulty for fault in op.faults)
            raise UnsupportedModel([*obstacles, *faults])
        graph = _graph(b, model.graph, list(inputs.values()), results, walk, options)
    limits.check_limit("operators", len(graph.ops), limits.OPERATORS)
    if has_other_ends and not walk.faulty:
        # An input may be read only for its shape, or only by a branch that is not taken.
        read = {*graph.readers, *(tensor.id for tensor in graph.outputs)}
        graph = replace(graph, inputs=tuple(t for t in graph.inputs if t.id in read))
        unread = ((name, t) for name, t in inputs.items() if t.id not in read)
        constants.update((name, np.zeros(t.shape, t.dtype.numpy)) for name, t in unread)
    classes = {key: classes[key] for key in graph.output_keys if key in classes}
    graph = replace(graph, classes=classes, file_inputs=file_inputs if has_other_ends else ())
    return _Reading(graph, constants, walk.taken)


def _true_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs."""
    weights = {stored.name for stored in graph.initializer}
    inputs = [info for info in graph.input if info.name not in weights]
    if len({info.name for info in inputs}) < len(inputs):
        raise damaged("it lists an input twice")
    return inputs


def _end_obstacles(graph: onnx.GraphProto, needed_inputs: Collection[str]) -> Iterator[Obstacle]:
    for role, ends in (("input", _true_inputs(graph)), ("output", graph.output)):
        for position, info in enumerate(ends):
            where, stored = f"{role} {position} ({text(info.name)!a})", info.type.tensor_type
            kind = (info.type.WhichOneof("value") or "tensor").removesuffix("_type")
            if role == "input" and info.name not in needed_inputs:
                continue
            if role == "output" and kind == "tensor" and not stored.elem_type:
                continue
            with suppress(BadLayer):
                if kind == "tensor" and files.element_type(stored.elem_type).has_c_type:
                    continue
            name = files.type_name(stored.elem_type).lower() if kind == "tensor" else kind
            remedy = _NUMBER_TEXT if name == "string" else USE_FLOAT32
            remedy = remedy if kind == "tensor" else f"Export each of its tensors as an {role}."
            yield Obstacle(f"{name} is not supported at the model's ends", remedy, where)


def _inputs(
    b: Builder,
    stored: Sequence[onnx.ValueInfoProto],
    shapes: Mapping[str, Shape],
    needed: Collection[str],
) -> dict[str, Tensor]:
    """An open batch is 1 unless it is given. Any other open size must be given.

    An input that is not `needed` only keeps its place and its name, whatever its type and sizes.
    """
    tensors, symbols = [], []
    for position, info in enumerate(stored):
        name, given = text(info.name), info.type.tensor_type
        sizes = [d.dim_value if d.HasField("dim_value") else -1 for d in given.shape.dim]
        symbols.append([text(d.dim_param) for d in given.shape.dim])
        if not given.HasField("shape"):
            sizes = [-1] * len(shapes.get(name) or shapes.get(f"input_{position}") or (0, 0))
            symbols[-1] = [""] * len(sizes)
        dtype = files.element_type(given.elem_type) if info.name in needed else DType.FLOAT32
        tensor = b.tensor(Encoding(dtype), tuple(sizes))
        open_axes = tuple(axis for axis, size in enumerate(sizes) if size < 0)
        tensors.append(replace(tensor, name=name, key=name, open_axes=open_axes))
    tensors = list(set_input_shapes(Graph(tuple(tensors), (), ()), shapes).inputs)
    known = {own[0]: 1 for own in symbols if own} | {
        symbol: size
        for tensor, own in zip(tensors, symbols, strict=True)
        for symbol, size in zip(own, tensor.shape, strict=True)
        if size >= 0
    }
    known.pop("", None)
    unsized = {}
    for position, (tensor, own) in enumerate(zip(tensors, symbols, strict=True)):
        shape = tuple(
            size
            if size >= 0
            else known.get(symbol, 1 if not axis or "batch" in symbol.lower() else -1)
            for axis, (symbol, size) in enumerate(zip(own, tensor.shape, strict=True))
        )
        if -1 in shape and stored[position].name in needed:
            name = input_names(tensors)[tensor.id]
            unsized[name] = "x".join(str(n) if n >= 0 else "SIZE" for n in shape)
        if -1 in shape or stored[position].name not in needed:
            shape = tuple(max(size, 1) for size in shape)
        tensors[position] = replace(tensor, shape=shape)
        try:
            require_storable(tensors[position])
        except BadLayer as error:
            raise UnsupportedModel([replace(error.obstacle, layer=f"input {position}")]) from error
    if unsized:
        options = (f"--input-shape {shlex.quote(f'{name}={own}')}" for name, own in unsized.items())
        raise Refusal(
            f"The file leaves the size of input {' and '.join(map(ascii, unsized))} open. "
            f"Give it, as in {' '.join(options)}."
        )
    return {info.name: tensor for info, tensor in zip(stored, tensors, strict=True)}


def _graph(
    b: Builder,
    stored: onnx.GraphProto,
    inputs: list[Tensor],
    results: Sequence[Tensor | None],
    walk: Walk,
    options: Options,
) -> Graph:
    ends: dict[int, Tensor] = {}
    faulty, outputs, taken = walk.faulty, [], {tensor.id for tensor in inputs}
    b.node = len(stored.node), "row_count"
    described, row_counts = _with_counts(b, stored.output, results)
    for position, (info, result) in enumerate(described):
        if result is None:
            continue
        code = info.type.tensor_type.elem_type
        if code and files.element_type(code) is not result.dtype and not faulty:
            raise damaged(f"its output {text(info.name)!a} is not of the type that it states")
        b.node = len(stored.node), f"output_{position}"
        result = _output(b, result, options.integer_io)
        if result.id in taken and not result.is_constant:
            result = b.layer("RESHAPE", result, result.shape, encoding=Encoding.of(result))
        taken.add(result.id)
        ends[result.id] = replace(result, name=text(info.name))
        outputs.append(ends[result.id])
    ops = sorted({*b.ops.values(), *faulty}, key=lambda op: op.output.id)
    roots = (*outputs, *(op.output for op in faulty))
    graph = without_dead_layers(Graph(tuple(inputs), roots, tuple(ops))).renewed(ends)
    graph = _with_input_scales(replace(graph, outputs=tuple(outputs)))
    ops = [with_byte_weights(b, op) for op in graph.ops]
    if options.integer_io:
        ops = [part for op in ops for part in _unsigned_input(b, op, graph)]
    return replace(
        graph,
        ops=tuple(_numbered(ops, walk.spare_numbers)),
        subgraphs=tuple(_body(b, body, walk.spare_numbers) for body in b.subgraphs),
        output_keys=tuple(tensor.name for tensor in outputs),
        row_counts=row_counts,
        channels_first=True,
        adapter=plugin_options,
    )


def _with_counts(
    b: Builder, infos: Sequence[onnx.ValueInfoProto], results: Sequence[Tensor | None]
) -> tuple[list[tuple[onnx.ValueInfoProto, Tensor | None]], dict[str, RowCount]]:
    """The outputs, with padded tensors for the counted ones, and then each distinct count."""
    outputs, counts, row_counts = [], [], {}
    keys: dict[int, str] = {}
    for info, result in zip(infos, results, strict=True):
        if own := result and b.counted.get(result.id):
            result, length = own.padded, own.length.tensor
            if length.id not in keys:
                keys[length.id] = f"rows of {text(info.name)}"
                counts.append(
                    (onnx.ValueInfoProto(name=keys[length.id]), b.cast(length, DType.INT32))
                )
            row_counts[text(info.name)] = RowCount(own.axis, keys[length.id])
        outputs.append((info, result))
    return [*outputs, *counts], row_counts


def _body(b: Builder, body: Graph, free: Iterator[int]) -> Graph:
    return replace(body, ops=tuple(_numbered([with_byte_weights(b, op) for op in body.ops], free)))


def _output(b: Builder, result: Tensor, integer_io: bool) -> Tensor:
    """Bare integers get the scale that made them. A uint8 stays one under --integer-io."""
    twin, op = b.twins.get(result.id), b.ops.get(result.id)
    if twin and op and op.kind == "RESHAPE":
        return op.input(0)
    if (
        twin
        and integer_io
        and result.dtype is DType.FLOAT32
        and Encoding.of(twin) in b.were_unsigned
    ):
        unsigned = b.layer("QUANTIZE", twin, encoding=Encoding.of(twin).unsigned)
        return b.layer("DEQUANTIZE", unsigned, encoding=DType.FLOAT32)
    return result


def _unsigned_input(b: Builder, op: Op, graph: Graph) -> list[Op]:
    encoding = Encoding.of(op.output)
    is_first = op.kind == "QUANTIZE" and op.input(0).dtype is DType.FLOAT32
    if not (
        is_first
        and encoding in b.were_unsigned
        and any(op.input(0).id == t.id for t in graph.inputs)
    ):
        return [op]
    unsigned = b.tensor(encoding.unsigned, op.output.shape)
    return [replace(op, outputs=(unsigned,)), replace(op, inputs=(unsigned,))]


def _with_input_scales(graph: Graph) -> Graph:
    """An integer input takes the scale that every reader gives it."""
    readers, outputs = graph.readers, {tensor.id for tensor in graph.outputs}
    renewed: dict[int, Tensor] = {}
    for tensor in graph.inputs:
        views = readers[tensor.id]
        encodings = {(op.kind, op.output.shape, op.output.quantization) for op in views}
        if len(encodings) == 1 and views[0].kind == "RESHAPE" and views[0].output.quantization:
            scaled = replace(tensor, quantization=views[0].output.quantization)
            inner = (op.output for op in views if op.output.id not in outputs)
            renewed.update((t.id, scaled) for t in (tensor, *inner))
    ops = tuple(op for op in graph.ops if op.output.id not in renewed)
    return replace(graph, ops=ops).renewed(renewed)


def _numbered(ops: Sequence[Op], free: Iterator[int]) -> Iterator[Op]:
    """A node's chief layer has its place in the file, and its name. Others add their kinds."""
    chiefs: dict[int, Op] = {}
    for op in ops:
        if op.index not in chiefs or op.kind not in _LESSER or chiefs[op.index].kind in _LESSER:
            chiefs[op.index] = op
    for op in ops:
        if op is not chiefs[op.index]:
            op = replace(op, index=next(free), label=f"{op.label}_{op.kind.lower()}")
        yield replace(op, adapter=op.adapter or plugin_options)
