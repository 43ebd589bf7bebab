"""Writes .tflite files for tests."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

# Where a table of options is not named after its operator.
_OPTION_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), "Reducer"),
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "SVDF": "SVDF",
    "STABLEHLO_COMPOSITE": "StableHLOComposite",
}
_PACKED_BITS = {"int4": 4, "int2": 2}
# What the schema has gained since the `tflite` package was made from it.
_INT2, _BLOCKWISE = 19, 2
_ENUMS = {"padding": tflite.Padding, "fused_activation_function": tflite.ActivationFunctionType}


@dataclass(eq=False)
class Tensor:
    shape: tuple
    dtype: str = "float32"
    scale: object = None
    zero_point: int = 0
    axis: int = 0
    data: object = field(default=None, repr=False)
    name: str = ""
    is_state: bool = False
    # Of a matrix: stored without its zeros, row by row.
    is_sparse: bool = False
    # With -1 for each size that is open.
    open_shape: tuple = ()
    # Of a matrix: a tensor with a scale for each block of a row.
    block_scales: object = None


def constant(data, dtype=None, **fields):
    data = np.asarray(data, dtype)
    return Tensor(data.shape, data.dtype.name, data=data, **fields)


@dataclass(eq=False)
class Layer:
    """A `kind` that is not a builtin is written as a custom operator."""

    kind: str
    inputs: list
    output: Tensor
    options: dict = field(default_factory=dict)
    further_outputs: tuple = ()

    @property
    def outputs(self):
        return [self.output, *self.further_outputs] if self.output else []


@dataclass(eq=False)
class Subgraph:
    """By default the inputs are whatever nothing writes, and the outputs whatever nothing reads."""

    layers: list
    inputs: list = None
    outputs: list = None
    # The name of the signature that it is the entry point of.
    signature: str = ""
    # Its names for some of the inputs and outputs.
    keys: dict = field(default_factory=dict)

    def __post_init__(self):
        read = list(dict.fromkeys(t for layer in self.layers for t in layer.inputs if t))
        written = [tensor for layer in self.layers for tensor in layer.outputs]
        if self.inputs is None:
            self.inputs = [
                t for t in read if t.data is None and t not in written and not t.is_state
            ]
        if self.outputs is None:
            self.outputs = [t for t in written if t not in read]


def model(*layers, inputs=None, outputs=None, others=(), external_data=False):
    """`others` are the subgraphs after the first."""
    graphs = [Subgraph(layers, inputs, outputs), *others]
    content = _Writer(graphs, 2 if external_data else None).content()
    # The data's offset is the FlatBuffer's length, which is known only once it is written.
    return _Writer(graphs, len(content)).content(with_data=True) if external_data else content


class _Writer:
    def __init__(self, graphs, data_offset):
        self.b, self.graphs, self.data_offset = flatbuffers.Builder(1024), graphs, data_offset
        self.kinds = list(dict.fromkeys(layer.kind for g in graphs for layer in g.layers))
        self.buffers, self.trailer = [_table(self.b, "Buffer")], b""

    def content(self, with_data=False):
        b, named = self.b, [(i, g) for i, g in enumerate(self.graphs) if g.signature]
        root = _table(
            b,
            "Model",
            version=3,
            subgraphs=list(map(self.subgraph, self.graphs)),
            operator_codes=[_operator_code(b, kind) for kind in self.kinds],
            signature_defs=[self.signature(*item) for item in named],
            buffers=self.buffers,
        )
        b.Finish(root, b"TFL3")
        return bytes(b.Output()) + self.trailer * with_data

    def signature(self, position, graph):
        index, named = _numbered(graph), {}
        for side in ("inputs", "outputs"):
            tensors = (t for t in getattr(graph, side) if t in graph.keys)
            named[side] = [
                _table(self.b, "TensorMap", name=graph.keys[t], tensor_index=index[t])
                for t in tensors
            ]
        return _table(
            self.b, "SignatureDef", signature_key=graph.signature, subgraph_index=position, **named
        )

    def subgraph(self, graph):
        index = _numbered(graph)

        def indices(tensors):
            return np.array([index[t] if t else -1 for t in tensors], np.int32)

        operators = [
            _table(
                self.b,
                "Operator",
                opcode_index=self.kinds.index(layer.kind),
                inputs=indices(layer.inputs),
                outputs=indices(layer.outputs),
                **_options(self.b, layer),
            )
            for layer in graph.layers
        ]
        return _table(
            self.b,
            "SubGraph",
            tensors=[_tensor(self.b, tensor, self.buffer(tensor), index) for tensor in index],
            inputs=indices(graph.inputs),
            outputs=indices(graph.outputs),
            operators=operators,
        )

    def buffer(self, tensor):
        if tensor.data is None:
            return 0
        raw = np.asarray(
            tensor.data[tensor.data != 0] if tensor.is_sparse else tensor.data
        ).tobytes()
        if width := _PACKED_BITS.get(tensor.dtype):
            bits = np.unpackbits(np.frombuffer(raw, np.uint8)[:, None], 1, width, "little")
            raw = np.packbits(bits, bitorder="little").tobytes()
        if self.data_offset:
            fields = {"offset": self.data_offset + len(self.trailer), "size": len(raw)}
            self.trailer += raw
        else:
            self.b.Prep(16, len(raw))
            fields = {"data": raw}
        self.buffers.append(_table(self.b, "Buffer", **fields))
        return len(self.buffers) - 1


def _numbered(graph):
    used = [t for layer in graph.layers for t in (*layer.inputs, *layer.outputs) if t]
    used += [t.block_scales for t in used if t.block_scales]
    return {t: i for i, t in enumerate(dict.fromkeys((*graph.inputs, *used, *graph.outputs)))}


def _tensor(b, tensor, buffer, index):
    fields = {}
    if scales := tensor.block_scales:
        b.StartObject(3)
        for slot, value in enumerate((index[scales], -1, tensor.data.size // scales.data.size)):
            b.PrependInt32Slot(slot, value, 0)
        fields["quantization"] = _table(
            b, "QuantizationParameters", details=b.EndObject(), details_type=_BLOCKWISE
        )
    if tensor.scale is not None:
        scales = np.atleast_1d(np.asarray(tensor.scale, np.float32))
        fields["quantization"] = _table(
            b,
            "QuantizationParameters",
            scale=scales,
            zero_point=np.full(scales.size, tensor.zero_point, np.int64),
            quantized_dimension=tensor.axis,
        )
    if tensor.is_sparse:
        fields["sparsity"] = _sparsity(b, tensor.data)
    if tensor.open_shape:
        fields["shape_signature"] = np.array(tensor.open_shape, np.int32)
    return _table(
        b,
        "Tensor",
        shape=np.array(tensor.shape, np.int32),
        type=_INT2 if tensor.dtype == "int2" else getattr(tflite.TensorType, tensor.dtype.upper()),
        buffer=buffer,
        name=tensor.name,
        is_variable=tensor.is_state,
        **fields,
    )


def _sparsity(b, matrix):
    rows, columns = matrix.nonzero()
    vectors = {
        "array_segments": rows.searchsorted(range(len(matrix) + 1)),
        "array_indices": columns,
    }
    fields = {f"{name}_type": tflite.SparseIndexVector.Int32Vector for name in vectors}
    fields |= {n: _table(b, "Int32Vector", values=v.astype(np.int32)) for n, v in vectors.items()}
    levels = [
        _table(b, "DimensionMetadata", dense_size=len(matrix)),
        _table(b, "DimensionMetadata", format=tflite.DimensionType.SPARSE_CSR, **fields),
    ]
    order = np.arange(2, dtype=np.int32)
    return _table(b, "SparsityParameters", traversal_order=order, dim_metadata=levels)


def _operator_code(b, kind):
    if not hasattr(tflite.BuiltinOperator, kind):
        custom = tflite.BuiltinOperator.CUSTOM
        return _table(b, "OperatorCode", deprecated_builtin_code=custom, custom_code=kind)
    code = getattr(tflite.BuiltinOperator, kind)
    return _table(b, "OperatorCode", deprecated_builtin_code=min(code, 127), builtin_code=code)


def _options(b, layer):
    if not layer.options:
        return {}
    if not hasattr(tflite.BuiltinOperator, layer.kind):
        return {"custom_options": bytes(flexbuffers.Dumps(layer.options))}
    table = _OPTION_TABLES.get(layer.kind, layer.kind.title().replace("_", "")) + "Options"
    values = {
        name: getattr(_ENUMS[name], value) if name in _ENUMS else value
        for name, value in layer.options.items()
    }
    union = "" if hasattr(tflite.BuiltinOptions, table) else "2"
    return {
        f"builtin_options{union}_type": getattr(getattr(tflite, f"BuiltinOptions{union}"), table),
        f"builtin_options{union}": _table(b, table, **values),
    }


def _table(b, table, /, **fields):
    values = {name: _value(b, value) for name, value in fields.items()}
    getattr(tflite, f"{table}Start")(b)
    for name, value in values.items():
        getattr(tflite, f"{table}Add{name.title().replace('_', '')}")(b, value)
    return getattr(tflite, f"{table}End")(b)


def _value(b, value):
    if isinstance(value, str):
        return b.CreateString(value)
    if isinstance(value, bytes):
        return b.CreateByteVector(value)
    if isinstance(value, np.ndarray):
        return b.CreateNumpyVector(value)
    if isinstance(value, list):
        b.StartVector(4, len(value), 4)
        for offset in reversed(value):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()
    return value
