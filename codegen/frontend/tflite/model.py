"""Reads a .tflite file into a graph. Stored shapes are kept as they are; a pass corrects them."""

import math
import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from codegen.frontend.tflite import schema
from codegen.frontend.tflite.circular_buffers import expand_circular_buffers
from codegen.frontend.tflite.compression import Expander
from codegen.frontend.tflite.containers import flatbuffer_in
from codegen.frontend.tflite.options import plugin_options, with_options
from codegen.frontend.tflite.rewriting import with_ends
from codegen.frontend.tflite.sparsity import densified
from codegen.ir import Array, DType, Graph, Op, Quantization, Shape, Tensor, format_shape
from codegen.ir.dtype import PACKED_BITS
from codegen.ops.base import Operator
from codegen.passes.prepare.choose_ends import choose_ends
from codegen.passes.prepare.set_input_shapes import set_input_shapes
from codegen.support import limits
from codegen.support.errors import EXPORT_AGAIN, Refusal
from codegen.support.limits import check_limit
from codegen.target.options import Options

_ABSENT = -1

# The operators that plug-ins add, by name.
Plugins = Mapping[str, Operator]


def read_model(path: Path, signature: str | None = None, plugins: Plugins | None = None) -> Graph:
    if path.is_dir():
        raise Refusal(f"{path} is a folder. If it is a SavedModel, convert it to a .tflite file.")
    with path.open("rb") as file:
        check_limit("bytes", path.stat().st_size, limits.FILE_BYTES)
        return parse_model(file.read(limits.FILE_BYTES), signature, plugins)


def parse_model(
    content: bytes, signature: str | None = None, plugins: Plugins | None = None
) -> Graph:
    """One entry point of a model, by default its first subgraph."""
    content = flatbuffer_in(content)
    try:
        graph = _entry_point(content, signature, plugins or {})
    except (
        struct.error,
        AttributeError,
        IndexError,
        OverflowError,
        TypeError,
        ValueError,
    ) as error:
        # The FlatBuffers runtime checks nothing, so a bad offset surfaces as any of these.
        raise _damaged("it is cut short, or refers to data outside itself") from error
    return expand_circular_buffers(graph)


def rewritten_model(
    path: Path, signature: str | None, options: Options, plugins: Plugins
) -> tuple[bytes, tuple[Tensor, ...]]:
    """A sound model's file with the ends that the options give it, and the inputs that are left."""
    content = flatbuffer_in(path.read_bytes())
    stored = _entry_point(content, signature, plugins)
    index = next(at for at, graph in enumerate(stored.subgraphs) if graph.ops is stored.ops)
    chosen = choose_ends(set_input_shapes(stored, options.input_shapes), options)
    return with_ends(content, index, stored, chosen), chosen.inputs


def _entry_point(content: bytes, signature: str | None, plugins: Plugins) -> Graph:
    model = tflite.Model.GetRootAs(content)
    for what, count in (
        ("subgraphs", model.SubgraphsLength()),
        ("signatures", model.SignatureDefsLength()),
    ):
        check_limit(what, count, limits.SUBGRAPHS)
    stored = list(map(model.Subgraphs, range(model.SubgraphsLength())))
    check_limit("operators", sum(graph.OperatorsLength() for graph in stored), limits.OPERATORS)
    check_limit("tensors", sum(graph.TensorsLength() for graph in stored), limits.TENSORS)
    entries = {
        _text(s.SignatureKey()): s
        for s in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    }
    if signature is not None and signature not in entries:
        known = f"Choose one of {', '.join(entries)}." if entries else "Leave --signature out."
        raise Refusal(f"The model has no signature {signature!r}. {known}")
    index = 0 if signature is None else entries[signature].SubgraphIndex()
    _check_index("subgraph", index, len(stored))
    expander = Expander(model)
    readers = (_Reader(content, model, i, plugins, expander) for i in range(len(stored)))
    subgraphs = tuple(expander.without_decoders(reader.graph()) for reader in readers)
    graph = subgraphs[index]
    if not graph.outputs:
        raise _damaged("it has no outputs")
    own = [entry for entry in entries.values() if entry.SubgraphIndex() == index][:1]
    input_keys = _keys(item for e in own for item in map(e.Inputs, range(e.InputsLength())))
    output_keys = _keys(item for e in own for item in map(e.Outputs, range(e.OutputsLength())))
    return replace(
        graph,
        inputs=tuple(replace(t, key=input_keys.get(t.id, "")) for t in graph.inputs),
        subgraphs=subgraphs,
        output_keys=tuple(output_keys.get(tensor.id, "") for tensor in graph.outputs),
    )


def _keys(items: Iterable[Any]) -> dict[int, str]:
    return {item.TensorIndex(): _text(item.Name()) for item in islice(items, limits.OPERANDS)}


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _damaged(cause: str) -> Refusal:
    return Refusal(f"The model file is damaged: {cause}. {EXPORT_AGAIN}")


def _check_index(what: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise _damaged(f"it refers to {what} {index}, and has {count}")


def _vector(values: Any) -> tuple[Any, ...]:
    """The accessors give 0 for a vector that is absent."""
    return () if isinstance(values, int) else tuple(values.tolist())


class _Reader:
    def __init__(
        self, content: bytes, model: Any, number: int, plugins: Plugins, expander: Expander
    ) -> None:
        self._content, self._model, self._subgraph = content, model, model.Subgraphs(number)
        self._number, self._expander = number, expander
        self._plugins, self._tensor = plugins, cache(self._read_tensor)

    def graph(self) -> Graph:
        subgraph = self._subgraph
        check_limit(
            "inputs and outputs",
            subgraph.InputsLength() + subgraph.OutputsLength(),
            limits.OPERANDS,
        )
        return Graph(
            inputs=tuple(map(self._tensor, _vector(subgraph.InputsAsNumpy()))),
            outputs=tuple(map(self._tensor, _vector(subgraph.OutputsAsNumpy()))),
            ops=tuple(map(self._op, range(subgraph.OperatorsLength()))),
            adapter=plugin_options,
        )

    def _op(self, index: int) -> Op:
        operator = self._subgraph.Operators(index)
        _check_index("operator code", operator.OpcodeIndex(), self._model.OperatorCodesLength())
        kind, custom = schema.operator_kind(self._model.OperatorCodes(operator.OpcodeIndex()))
        operands = operator.InputsLength() + operator.OutputsLength()
        check_limit(f"operands in layer {index}", operands, limits.OPERANDS)
        indices = _vector(operator.InputsAsNumpy())
        inputs = (None if i == _ABSENT else self._tensor(i) for i in indices)
        outputs = map(self._tensor, _vector(operator.OutputsAsNumpy()))
        op = Op(index, kind, tuple(inputs), tuple(outputs), custom=custom)
        return with_options(op, schema.stored_options(operator, custom), self._plugins)

    def _read_tensor(self, index: int) -> Tensor:
        _check_index("tensor", index, self._subgraph.TensorsLength())
        stored = self._subgraph.Tensors(index)
        check_limit(f"dimensions in tensor {index}", stored.ShapeLength(), limits.RANK)
        shape = _vector(stored.ShapeAsNumpy())
        dtype = schema.element_type(stored.Type())
        raw = self._buffer(stored.Buffer())
        if table := self._expander.tables.get((self._number, index)):
            scales = self._quantization(stored.Quantization()) if dtype.is_integer else None
            tensor = Tensor(index, _text(stored.Name()), dtype, shape, scales)
            return self._expander.looked_up(tensor, raw, self._buffer(table.buffer), table.bits)
        bits = 0 if raw is None else PACKED_BITS.get(dtype, 0)
        if bits:
            dtype, raw = DType.INT8, _unpacked(raw, bits, math.prod(shape))
        data = _data(index, raw, dtype, shape, stored.Sparsity()) if dtype.has_array else None
        is_state = bool(stored.IsVariable()) and dtype.has_array and data is None
        sizes = _vector(stored.ShapeSignatureAsNumpy())
        return Tensor(
            id=index,
            name=_text(stored.Name()),
            dtype=dtype,
            shape=shape,
            quantization=self._quantization(stored.Quantization()) if dtype.is_integer else None,
            data=np.broadcast_to(np.zeros((), dtype.numpy), shape) if is_state else data,
            packed_bits=bits,
            is_sparse=stored.Sparsity() is not None,
            is_state=is_state,
            open_axes=tuple(axis for axis, size in enumerate(sizes) if size < 0),
        )

    def _quantization(self, stored: Any) -> Quantization | None:
        if stored and (fields := schema.blockwise_fields(stored)):
            return self._blockwise(*fields)
        scales = _vector(stored.ScaleAsNumpy()) if stored else ()
        if not scales:
            return None
        return Quantization(
            scales=scales,
            zero_points=_vector(stored.ZeroPointAsNumpy()) or (0,),
            axis=stored.QuantizedDimension(),
        )

    def _blockwise(self, scales: int, zero_points: int, block: int) -> Quantization | None:
        """None unless the scales are float16 and any zero points are 0, as LiteRT assumes."""
        # The field for zero points is 0 if a writer leaves it out.
        for index in (scales, max(zero_points, 0)):
            _check_index("tensor", index, self._subgraph.TensorsLength())
        stored = self._subgraph.Tensors(scales)
        raw = self._buffer(stored.Buffer())
        if raw is None or block < 1 or schema.element_type(stored.Type()) is not DType.FLOAT16:
            return None
        if zero_points > 0:
            points = self._buffer(self._subgraph.Tensors(zero_points).Buffer())
            if points is None or points.any():
                return None
        return Quantization(_vector(raw.view(np.float16)), (0,), block=block)

    def _buffer(self, index: int) -> Array | None:
        if index == 0:
            return None
        _check_index("buffer", index, self._model.BuffersLength())
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy()) if buffer.DataLength() else None


def _unpacked(raw: Any, bits: int, count: int) -> Array:
    """A byte for each value, the lowest bits first, less those that only fill the last byte."""
    raised = raw.view(np.int8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.int8)
    return np.asarray(raised >> (8 - bits)).reshape(-1)[: raised.size - -count % (8 // bits)]


def _data(
    tensor: int, raw: Array | None, dtype: DType, shape: Shape, sparsity: Any
) -> Array | None:
    if raw is None:
        # The shape that RESHAPE takes for a scalar is a constant with no bytes.
        return np.zeros(shape, dtype.numpy) if shape == (0,) else None
    size = math.prod(shape) * dtype.size
    if sparsity is not None:
        check_limit(f"bytes in tensor {tensor}", size, limits.TENSOR_BYTES)
        return densified(raw.view(dtype.numpy), shape, sparsity)
    if min(shape, default=1) < 0 or raw.size != size:
        raise _damaged(
            f"tensor {tensor} is {dtype}[{format_shape(shape)}], and its data is {raw.size:,} bytes"
        )
    return raw.view(dtype.numpy).reshape(shape)
