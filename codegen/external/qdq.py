"""Writes QuantizeLinear and DequantizeLinear nodes around the layers that a mix makes integer.

A rounded tensor keeps its name, so outputs and the bodies of loops read it as they did before.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, helper

from codegen.external.layers import Bond, Mix, Precision, Role, SourceLayer, Survey
from codegen.external.onnx_preparation import Constants, Names, attribute, set_nodes
from codegen.external.ranges import ValueRange
from codegen.frontend.onnx.wiring import reads
from codegen.ir import Array

# Our layers take these nodes' gains and biases as floats.
NORMALISATIONS = (
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"),
)
_INT8_STEPS = 255
_LARGEST_WEIGHT = 127
# The scales and zero points that the integer softmax gives without a conversion.
_SOFTMAX = {Precision.INT8: (2.0**-8, -128), Precision.INT16: (2.0**-15, 0)}
# A bias takes at most this many steps, which leaves room in 32 bits for the sum.
_LARGEST_BIAS = 2**30
# For a recurrent node's hidden state and for its cell: the position of the first among its inputs,
# that of the last among its outputs, and the least range that both get.
_STATES = ((5, 1, 1.0), (6, 2, 8.0))
# A state can grow for longer than the samples last.
_STATE_HEADROOM = 2


class _Encoding(NamedTuple):
    """How a tensor's integers stand for its values."""

    precision: Precision
    scale: float
    zero_point: int = 0

    @classmethod
    def spanning(cls, values: ValueRange, precision: Precision) -> "_Encoding":
        if not values.width:
            return cls(precision, 1.0)
        if precision is Precision.INT16:
            return cls(precision, values.largest / np.iinfo(np.int16).max)
        scale = values.width / _INT8_STEPS
        return cls(precision, scale, round(-min(values.low, 0) / scale) - 128)


def write_qdq(model: ModelProto, survey: Survey, mix: Mix) -> list[str | None]:
    """Changes the model, and returns the name of the layer that each of its nodes now serves."""
    state: dict[str, _Encoding] = {}
    # A state's input takes its output's encoding, which can in turn follow from another's input.
    for _ in survey.state:
        found = _Writer(deepcopy(model), survey, mix, state).encodings
        latest = {fed: found[name] for fed, name in survey.state.items() if name in found}
        if latest == state:
            break
        state = latest
    return _Writer(model, survey, mix, state).owners


class _Writer:
    """Does its work as it is made, and leaves `encodings` and `owners`."""

    def __init__(
        self, model: ModelProto, survey: Survey, mix: Mix, state: Mapping[str, _Encoding]
    ) -> None:
        graph = model.graph
        self._survey, self._mix, self._names = survey, mix, Names(graph)
        self._constants = Constants(graph, self._names)
        self._layers = {layer.name: layer for layer in survey.layers}
        self._readers: dict[str, list[str]] = defaultdict(list)
        for node in graph.node:
            for name in reads(node):
                self._readers[name].append(node.name)
        self._nodes: list[NodeProto] = []
        self._owner: str | None = None
        # Tensors that an integer layer hands on unrounded, to the next node of the same layer.
        self._inner: set[str] = set()
        # Other versions of tensors, by the original's name and their own encoding.
        self._versions: dict[tuple[str, _Encoding], str] = {}
        self._shared: dict[tuple[object, ...], str] = {}
        self.encodings: dict[str, _Encoding] = {}
        self.owners: list[str | None] = []

        # Inputs must keep their names, so their rounded versions get new ones.
        self._inputs = {name: self._rounded(name, encoding) for name, encoding in state.items()}
        for node in list(graph.node):
            self._owner, precision = node.name, mix.get(node.name, Precision.FLOAT)
            if precision is Precision.FLOAT:
                node.input[:] = [self._inputs.get(name, name) for name in node.input]
                self._append(node)
            else:
                self._in_integers(node, self._layers[node.name], precision)
        set_nodes(graph, self._nodes)

    def _append(self, node: NodeProto) -> None:
        self._nodes.append(node)
        self.owners.append(self._owner)

    def _in_integers(self, node: NodeProto, layer: SourceLayer, precision: Precision) -> None:
        is_recurrent = layer.role is Role.RECURRENT
        states = self._of_states(node) if is_recurrent else {}
        for position, name in enumerate(node.input):
            if position and name in states and name in layer.inputs:
                source = self._inputs.get(name, name)
                node.input[position] = self._version(name, source, states[name])
            elif name in layer.inputs and layer.bond is not Bond.MOVES:
                node.input[position] = self._as(name, precision)
            elif name in layer.inputs and not position:
                # A recurrent layer's state is wider than the layer, and is moved as it is.
                source = self.encodings.get(self._inputs.get(name, name))
                widest = max(precision, source.precision) if source else precision
                node.input[0] = self._as(name, widest)
        if layer.role is Role.WEIGHTED or is_recurrent:
            self._round_weights(node)
        elif not (layer.is_function or node.op_type in NORMALISATIONS):
            self._round_constants(node, layer, precision)
        results = []
        for position, name in enumerate(node.output):
            is_used = self._readers[name] or name in self._survey.outputs
            if name not in layer.outputs or not is_used:
                continue
            if self._is_inner(name, layer):
                self._inner.add(name)
                continue
            node.output[position] = self._names.fresh(f"{name}_exact")
            own = states.get(name) or self._of_result(name, node, layer)
            results.append((node.output[position], own, name))
        self._append(node)
        for result in results:
            self._rounded(*result)

    def _is_inner(self, name: str, layer: SourceLayer) -> bool:
        """Whether only the rest of a function reads it, or only an activation."""
        readers = [self._layers.get(reader) for reader in self._readers[name]]
        if name in self._survey.outputs or layer.bond is Bond.MOVES or layer.role is Role.RECURRENT:
            return False
        return all(
            reader
            and self._mix[reader.name] is self._mix[layer.name]
            and (reader.bond is Bond.CONTINUES or (reader.bond is Bond.CLAMPS and not readers[1:]))
            for reader in readers
        )

    # Tensors that are computed at run time.

    def _as(self, name: str, precision: Precision) -> str:
        """The name of the tensor, rounded to this precision."""
        if name in self._inner:
            return name
        if name in self._survey.inputs and name not in self._inputs:
            # An input is rounded once, so that --integer-io can give it one scale.
            wanted = (self._mix.get(reader, Precision.FLOAT) for reader in self._readers[name])
            widest = max(each for each in wanted if each is not Precision.FLOAT)
            if widest is not precision:
                return self._version(name, self._as(name, widest), self._own(name, precision))
        return self._version(name, self._inputs.get(name, name), self._own(name, precision))

    def _version(self, name: str, source: str, encoding: _Encoding) -> str:
        """`source` if it has that precision already, and otherwise its rounded copy."""
        if source in self.encodings and self.encodings[source].precision is encoding.precision:
            return source
        if (name, encoding) not in self._versions:
            self._versions[name, encoding] = self._rounded(source, encoding)
        return self._versions[name, encoding]

    def _own(self, name: str, precision: Precision) -> _Encoding:
        return _Encoding.spanning(self._survey.span(name, precision), precision)

    def _of_states(self, node: NodeProto) -> dict[str, _Encoding]:
        """Of a recurrent node's states. First and last share one, so that they can be fed back.

        The layer keeps its state at a power of two, so that needs no conversion.
        """
        ranges = self._survey.ranges
        found: dict[str, _Encoding] = {}
        for first, last, least in _STATES:
            names = [n for n in (*node.input[first:][:1], *node.output[last:][:1]) if n in ranges]
            largest = max([least, *(_STATE_HEADROOM * ranges[name].largest for name in names)])
            scale = 2.0 ** (math.ceil(math.log2(largest)) - 15)
            found |= dict.fromkeys(names, _Encoding(Precision.INT16, scale))
        return found

    def _of_result(self, name: str, node: NodeProto, layer: SourceLayer) -> _Encoding:
        precision, ranges = self._mix[layer.name], self._survey.ranges
        source = self.encodings.get(node.input[0])
        if layer.bond is Bond.MOVES and source and source.precision >= precision:
            # Padding, and the overshoot of a cubic resize, can lie outside the input's range.
            if all(ranges[own].rounded().covers(ranges[name]) for own in layer.inputs):
                return source
        elif node.op_type == "Softmax":
            return _Encoding(precision, *_SOFTMAX[precision])
        elif node.op_type == "Clip" and precision is Precision.INT8 and ranges[name].gap:
            span = self._holding_bound(node, self._survey.span(name, precision))
            return _Encoding.spanning(span, precision)
        return self._own(name, precision)

    def _holding_bound(self, clip: NodeProto, values: ValueRange) -> ValueRange:
        """Widens a range that excludes 0, so that int8 holds the bound nearer 0 exactly."""
        name = "".join(clip.input[1:2] if values.low > 0 else clip.input[2:])
        bound = self._constants[name].item() if name in self._constants else 0.0
        if bound * values.low > 0 and (steps := abs(bound) * _INT8_STEPS // values.width) > 2:
            far_end = bound * _INT8_STEPS / steps
            return ValueRange(min(far_end, 0), max(far_end, 0))
        return values

    def _rounded(self, source: str, encoding: _Encoding, result: str = "") -> str:
        stem = result or source
        operands = self._scale_and_zero(stem, encoding)
        steps = self._add("QuantizeLinear", stem, [source, *operands], f"{stem}_quantized")
        result = result or self._names.fresh(f"{stem}_{encoding.precision}")
        self._node("DequantizeLinear", stem, [steps, *operands], result)
        self.encodings[result] = encoding
        return result

    # Constants.

    def _round_weights(self, node: NodeProto) -> None:
        """To symmetric int8, and any bias to int32."""
        is_recurrent = node.op_type in ("GRU", "LSTM", "RNN")
        for position in (1, 2) if is_recurrent else (0, 1):
            if (name := node.input[position]) not in self._constants:
                continue
            weights = self._constants[name]
            axis = 1 if is_recurrent else _channel_axis(node, position, weights.shape)
            others = tuple(each for each in range(weights.ndim) if each != axis)
            scales = np.abs(weights).max(axis=others).astype(np.float64) / _LARGEST_WEIGHT
            # A channel of zeros takes the others' scale, so that its multiplier is an ordinary one.
            scales = np.where(scales > 0, scales, scales.max() or 1.0)
            source, bias = self.encodings.get(node.input[0]), "".join(node.input[2:3])
            if source and position == 1 and bias in self._constants and not is_recurrent:
                scales, node.input[2] = self._with_bias(bias, source.scale, scales)
            node.input[position] = self._stored(name, weights, scales, axis, np.int8)

    def _with_bias(self, name: str, input_scale: float, scales: Array) -> tuple[Array, str]:
        """The weights' scales, raised where the bias would overflow, and the bias at those."""
        bias = self._constants[name]
        least = np.abs(bias).astype(np.float64) / input_scale / _LARGEST_BIAS
        scales = np.maximum(scales, least if scales.ndim else least.max()).astype(np.float32)
        own = scales * np.float32(input_scale)
        return scales, self._stored(name, bias, own, 0 if scales.ndim else None, np.int32)

    def _round_constants(self, node: NodeProto, layer: SourceLayer, precision: Precision) -> None:
        """Those that are values, as opposed to bounds and settings."""
        if layer.bond is Bond.CLAMPS or (layer.bond is Bond.MOVES and layer.inputs):
            return
        if node.op_type == "Div":
            divisor = node.input[1]
            node.op_type = "Mul"
            node.input[1] = self._constants.add(divisor, 1 / self._constants[divisor])
        # Slopes and the rows of an embedding are weights, which have 8 bits with any activations.
        own = Precision.INT8 if node.op_type == "PRelu" or not layer.inputs else precision
        for position, name in enumerate(node.input):
            if name in self._constants and (values := self._constants[name]).dtype == np.float32:
                span = ValueRange(float(values.min(initial=0)), float(values.max(initial=0)))
                if node.op_type == "PRelu":
                    encoding = _Encoding(own, span.largest / _LARGEST_WEIGHT or 1.0)
                else:
                    encoding = _Encoding.spanning(span, own)
                scale, dtype = np.array(encoding.scale), np.dtype(str(own)).type
                stored = self._stored(name, values, scale, None, dtype, encoding.zero_point)
                node.input[position], self.encodings[stored] = stored, encoding

    def _stored(
        self, name: str, values: Array, scales: Array, axis: int | None, dtype: type, zero: int = 0
    ) -> str:
        """Stores a constant as integers, and returns the name of its real values."""
        scales = np.maximum(scales, np.finfo(np.float32).tiny).astype(np.float32)
        key = name, scales.tobytes(), axis, dtype, zero
        if key not in self._shared:
            shape = [-1 if each == axis else 1 for each in range(values.ndim)]
            limits = np.iinfo(dtype)
            steps = np.rint(values.astype(np.float64) / scales.reshape(shape)) + zero
            parts = {
                "quantized": np.asarray(steps.clip(limits.min, limits.max), dtype),
                "scale": scales,
                "zero_point": np.full(scales.shape, zero, dtype),
            }
            inputs = [self._constants.add(f"{name}_{role}", part) for role, part in parts.items()]
            own = {} if axis is None else {"axis": axis}
            self._shared[key] = self._add("DequantizeLinear", name, inputs, f"{name}_real", **own)
        return self._shared[key]

    def _scale_and_zero(self, stem: str, encoding: _Encoding) -> list[str]:
        scale = np.array(max(encoding.scale, float(np.finfo(np.float32).tiny)), np.float32)
        zero = np.array(encoding.zero_point, str(encoding.precision))
        add = self._constants.add
        return [add(f"{stem}_scale", scale), add(f"{stem}_zero_point", zero)]

    def _add(self, kind: str, stem: str, inputs: list[str], result: str, **own: Any) -> str:
        result = self._names.fresh(result)
        self._node(kind, stem, inputs, result, **own)
        return result

    def _node(self, kind: str, stem: str, inputs: list[str], result: str, **own: Any) -> None:
        name = self._names.fresh(f"{stem}_{kind}")
        self._append(helper.make_node(kind, inputs, [result], name, **own))


def _channel_axis(node: NodeProto, position: int, shape: tuple[int, ...]) -> int | None:
    """The axis of a node's weights that counts its output channels, if it has just one."""
    if position == 0:
        return None
    if node.op_type == "MatMul":
        return 1 if len(shape) == 2 else None
    if node.op_type == "Gemm":
        return 0 if attribute(node, "transB", 0) else 1
    if node.op_type == "ConvTranspose":
        groups = attribute(node, "group", 1)
        return 1 if groups == 1 else 0 if shape[:2] == (groups, 1) else None
    return 0
