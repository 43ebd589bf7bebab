"""Writes a .tflite file with the ends that `--fix-input` and `--outputs` give it, for other tools.

A FlatBuffer's offsets only point forwards. So the old file is kept whole at the end of the new one,
and only the tables that change are written again, before it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from codegen.ir import Array, Graph, Tensor

# Of a buffer's data, which the runtimes read in place.
_ALIGNMENT = 16
# The places of fields in the schema's tables.
_MODEL_VERSION, _MODEL_SUBGRAPHS, _MODEL_BUFFERS, _MODEL_SIGNATURES, _MODEL_FIELDS = 0, 2, 4, 7, 10
_GRAPH_TENSORS, _GRAPH_INPUTS, _GRAPH_OUTPUTS, _GRAPH_OPERATORS, _GRAPH_NAME = range(5)
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_BUFFER, _TENSOR_NAME, _TENSOR_QUANTIZATION = range(5)
_SIGNATURE_INPUTS, _SIGNATURE_OUTPUTS, _SIGNATURE_KEY, _, _SIGNATURE_SUBGRAPH = range(5)
_MAP_NAME, _MAP_TENSOR = range(2)
_BUFFER_DATA = 0


class _Writer:
    """Each method returns the offset of what it wrote or found."""

    def __init__(self, content: bytes) -> None:
        self.builder = flatbuffers.Builder(len(content) + 2**16)
        self._size = len(content) + -len(content) % _ALIGNMENT
        self.data(content.ljust(self._size, b"\0"))

    def old(self, table: Any) -> int:
        return int(self._size - table._tab.Pos)

    def old_fields(self, table: Any, slots: Iterable[int]) -> dict[int, int]:
        """Those that the table has, of fields that hold offsets."""
        stored = table._tab
        places = {slot: stored.Offset(4 + 2 * slot) for slot in slots}
        return {s: self._size - stored.Indirect(stored.Pos + at) for s, at in places.items() if at}

    def data(self, content: bytes) -> int:
        self.builder.Prep(_ALIGNMENT, len(content))
        return int(self.builder.CreateByteVector(content))

    def numbers(self, values: Iterable[int]) -> int:
        return int(self.builder.CreateNumpyVector(np.array(list(values), np.int32)))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def table(self, offsets: Mapping[int, int], words: Mapping[int, int] | None = None) -> int:
        """A field of one byte may be given as a word, since the format is little-endian."""
        self.builder.StartObject(max((*offsets, *(words or ()))) + 1)
        for slot, offset in offsets.items():
            self.builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, word in (words or {}).items():
            self.builder.PrependUint32Slot(slot, word, 0)
        return int(self.builder.EndObject())


def with_ends(content: bytes, index: int, stored: Graph, chosen: Graph) -> bytes:
    """`stored` is subgraph `index` as it is read, and `chosen` what the options leave of it."""
    model, w = tflite.Model.GetRootAs(content), _Writer(content)
    graph = model.Subgraphs(index)
    dropped = {op.index for op in stored.ops} - {op.index for op in chosen.ops}
    kept = [graph.Operators(at) for at in range(graph.OperatorsLength()) if at not in dropped]
    buffers = [_buffer(w, model.Buffers(at), content) for at in range(model.BuffersLength())]
    left = chosen.tensors
    fixed = {
        t.id: left[t.id].value for t in stored.inputs if t.id in left and left[t.id].is_constant
    }
    unused = set(stored.tensors) - set(left) - {at for op in kept for at in _operands(op)}
    tensors = _tensors(w, graph, fixed, unused, buffers)
    fields = {
        **w.old_fields(graph, [_GRAPH_NAME]),
        _GRAPH_TENSORS: w.tables(tensors),
        _GRAPH_INPUTS: w.numbers(tensor.id for tensor in chosen.inputs),
        _GRAPH_OUTPUTS: w.numbers(tensor.id for tensor in chosen.outputs),
        _GRAPH_OPERATORS: w.tables(list(map(w.old, kept))),
    }
    graphs = [w.old(model.Subgraphs(at)) for at in range(model.SubgraphsLength())]
    graphs[index] = w.table(fields)
    signatures = [
        _signature(w, own, chosen) if own.SubgraphIndex() == index else w.old(own)
        for own in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    ]
    fields = {
        **w.old_fields(model, range(_MODEL_VERSION + 1, _MODEL_FIELDS)),
        _MODEL_SUBGRAPHS: w.tables(graphs),
        _MODEL_BUFFERS: w.tables(buffers),
        _MODEL_SIGNATURES: w.tables(signatures),
    }
    w.builder.Finish(w.table(fields, {_MODEL_VERSION: model.Version()}), b"TFL3")
    return bytes(w.builder.Output())


def _operands(op: Any) -> Iterable[int]:
    yield from map(op.Inputs, range(op.InputsLength()))
    yield from map(op.Outputs, range(op.OutputsLength()))


def _buffer(w: _Writer, buffer: Any, content: bytes) -> int:
    """One that lies after the FlatBuffer is brought inside, since its place in the file changes."""
    if (start := buffer.Offset()) > 1:
        return w.table({_BUFFER_DATA: w.data(content[start : start + buffer.Size()])})
    return w.old(buffer)


def _tensors(
    w: _Writer, graph: Any, fixed: Mapping[int, Array], unused: Collection[int], buffers: list[int]
) -> list[int]:
    """Each tensor keeps its number. A runtime would allocate an unused one, so that becomes 0."""

    def constant(value: Array, kind: int, fields: Mapping[int, int]) -> int:
        buffers.append(w.table({_BUFFER_DATA: w.data(value.tobytes())}))
        words = {_TENSOR_TYPE: kind, _TENSOR_BUFFER: len(buffers) - 1}
        return w.table({**fields, _TENSOR_SHAPE: w.numbers(value.shape)}, words)

    tensors = []
    for number in range(graph.TensorsLength()):
        stored = graph.Tensors(number)
        if number in fixed:
            fields = w.old_fields(stored, [_TENSOR_NAME, _TENSOR_QUANTIZATION])
            tensors.append(constant(fixed[number], stored.Type(), fields))
        elif number in unused:
            tensors.append(constant(np.zeros(1, np.int32), tflite.TensorType.INT32, {}))
        else:
            tensors.append(w.old(stored))
    return tensors


def _signature(w: _Writer, stored: Any, chosen: Graph) -> int:
    def ends(tensors: Sequence[Tensor], keys: Iterable[str]) -> int:
        names = (
            w.builder.CreateString(key or f"tensor_{tensor.id}")
            for tensor, key in zip(tensors, keys, strict=True)
        )
        pairs = zip(tensors, names, strict=True)
        return w.tables([w.table({_MAP_NAME: name}, {_MAP_TENSOR: t.id}) for t, name in pairs])

    fields = {
        **w.old_fields(stored, [_SIGNATURE_KEY]),
        _SIGNATURE_INPUTS: ends(chosen.inputs, (tensor.key for tensor in chosen.inputs)),
        _SIGNATURE_OUTPUTS: ends(chosen.outputs, chosen.output_keys),
    }
    return w.table(fields, {_SIGNATURE_SUBGRAPH: stored.SubgraphIndex()})
