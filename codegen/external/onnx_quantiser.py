"""Quantises an ONNX model to QDQ, with ranges that ONNX Runtime finds on the samples."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from codegen.external.layers import (
    Bond,
    Draft,
    Mix,
    Role,
    SourceLayer,
    Survey,
)
from codegen.external.onnx_preparation import (
    INT16_OPSET,
    Constants,
    Names,
    in_opset,
    origins,
    prepared,
)
from codegen.external.qdq import NORMALISATIONS, write_qdq
from codegen.external.quantisers import Quantiser, Run, Samples
from codegen.external.ranges import Extremes
from codegen.external.runtimes import onnx_runner
from codegen.frontend.onnx.wiring import reads
from codegen.ir import Array

_KINDS = {
    Role.JOIN: "Concat ScatterElements ScatterND",
    Role.CUT: "Gather GatherElements GatherND Slice Split",
    Role.MOVE: "Cast DepthToSpace Dropout Expand Flatten Identity Pad Reshape SpaceToDepth Squeeze "
    "Tile Transpose Unsqueeze",
    Role.PRODUCT: "Mul Neg",
    Role.SUM: "Add Sub",
    Role.CLAMP: "Clip Max Min Relu",
    Role.POLE: "Div Log Reciprocal",
    Role.ROOT: "Sqrt",
    Role.SOFTMAX: "LogSoftmax Softmax",
    Role.WEIGHTED: "Conv ConvTranspose Gemm MatMul",
    Role.RECURRENT: "GRU LSTM RNN",
}
_ROLES = {kind: role for role, kinds in _KINDS.items() for kind in kinds.split()}
# Their results keep the input's scale, though they are more than a move or a cut.
_KEEPING_SCALE = ("AveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Resize")
# These are functions of one value, where their other inputs are single constants.
_BY_VALUE = (
    "Abs Acos Add Asin Atan Ceil Celu Clip Cos Cosh Div Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish LeakyRelu Log Max Min Mish Mul Neg Pow PRelu QuickGelu Reciprocal Relu Round Selu "
    "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Swish Tan Tanh ThresholdedRelu"
)
# They choose the best of their inputs.
_PICKING = ("ArgMax", "ArgMin", "NonMaxSuppression", "TopK")
# The other nodes that have integer layers.
_INTEGERS = (
    *("Add", "Concat", "GlobalAveragePool", "Max", "Min", "Mul", "PRelu", "ReduceMean"),
    *("ReduceSum", "Softmax", "Sub", *NORMALISATIONS),
)


class OnnxQuantiser(Quantiser):
    def __init__(self, path: Path, samples: Samples) -> None:
        """It uses the working folder."""
        original = onnx.load(path)
        self._model = model = prepared(original)
        super().__init__(samples)
        inputs, outputs = _names(model.graph.input), _names(model.graph.output)
        extremes = self._calibrated()
        layers = list(_layers(model.graph, extremes))
        state = {inputs[pair.input]: outputs[pair.output] for pair in samples.state}
        found = origins(original.graph, model.graph)
        aliases = {
            node.name: own for node, own in zip(original.graph.node, found, strict=True) if own
        }
        picked, self._behind = _picks(model.graph, layers)
        # Few values are picked, and nothing measures what rounding them again would lose.
        last = [layer for layer in layers if picked.intersection(layer.outputs)]
        if not any(layer.role is Role.WEIGHTED for layer in last):
            layers = [replace(x, can_be_integer=False) if x in last else x for x in layers]
        self._survey = Survey(layers, inputs, outputs, state, extremes, found, aliases, picked)

    def survey(self) -> Survey:
        return self._survey

    def _write(self, mix: Mix) -> Draft:
        owners = write_qdq(model := deepcopy(self._model), self._survey, mix)
        # Only int16 needs a late opset, and a recurrent layer's state has it in any mix.
        has_int16 = any(each.data_type == TensorProto.INT16 for each in model.graph.initializer)
        if has_int16 and self._for_int16.opset_import != model.opset_import:
            owners = write_qdq(model := deepcopy(self._for_int16), self._survey, mix)
        return Draft(_finished(model), owners)

    @cached_property
    def _for_int16(self) -> ModelProto:
        return in_opset(self._model, INT16_OPSET)

    def _runner(self, content: bytes) -> Run:
        return onnx_runner(_with_outputs(onnx.load_model_from_string(content), self._behind))

    def _calibrated(self) -> dict[str, Extremes]:
        """Of each float tensor. ONNX Runtime's calibrator would keep every sample's."""
        graph, outputs = self._model.graph, _names(self._model.graph.output)
        inner = [name for node in graph.node for name in node.output if name not in ("", *outputs)]
        names, run = (
            _names(graph.input) + outputs + inner,
            onnx_runner(_with_outputs(self._model, inner)),
        )
        found: dict[str, Extremes] = defaultdict(Extremes)
        for case, results in self._calibration_runs(run):
            for name, values in zip(names, [*case, *results], strict=True):
                if isinstance(values, np.ndarray) and values.dtype == np.float32:
                    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
                    found[name].add(float(low), float(high), values.size)
        return dict(found)


def _names(tensors: Any) -> list[str]:
    return [tensor.name for tensor in tensors]


def _with_outputs(model: ModelProto, names: Sequence[str]) -> bytes:
    """The file of a model that also gives these tensors, after its own outputs."""
    copy = deepcopy(model)
    copy.graph.output.extend(ValueInfoProto(name=name) for name in names)
    return bytes(copy.SerializeToString())


def _picks(graph: GraphProto, layers: Sequence[SourceLayer]) -> tuple[set[str], list[str]]:
    """The tensors that follow from a choice of the best, and the floats that those are made of."""
    picked: set[str] = set()
    behind: dict[str, None] = {}
    for node, layer in zip(graph.node, layers, strict=True):
        if node.op_type in _PICKING or picked.intersection(reads(node)):
            behind |= dict.fromkeys(name for name in layer.inputs if name not in picked)
            picked.update(filter(None, node.output))
    ends = {*_names(graph.input), *_names(graph.output)}
    return picked, [name for name in behind if name not in ends]


def _layers(graph: GraphProto, floats: Collection[str]) -> Iterator[SourceLayer]:
    constants = Constants(graph, Names(graph))
    # For the result of each function of one value: the tensor that it is a function of.
    arguments: dict[str, str] = {}
    # Tensors that follow from shapes alone. Rounded, they would give other shapes.
    static = set(_names(graph.initializer))
    for node in graph.node:
        fixed = [constants[name] for name in node.input if name in constants]
        layer = _layer(node, fixed, constants, floats)
        sources = {arguments.get(name, name) for name in layer.inputs}
        others = sum(bool(name) and name not in layer.inputs for name in node.input)
        has_numbers = others == len(fixed) and all(values.size == 1 for values in fixed)
        if node.op_type in ("Shape", "Size") or static.issuperset(reads(node)):
            static.update(node.output)
            layer = replace(layer, can_be_integer=False)
        elif (
            node.op_type in _BY_VALUE.split()
            and layer.outputs
            and has_numbers
            and len(sources) == 1
        ):
            bond = Bond.CLAMPS if layer.role is Role.CLAMP else None
            if any(name in arguments for name in layer.inputs):
                bond = Bond.CONTINUES
            if bond is not Bond.CLAMPS:
                arguments[layer.outputs[0]] = sources.pop()
            layer = replace(
                layer, can_be_integer=True, bond=bond, is_function=bond is not Bond.CLAMPS
            )
        yield layer


def _layer(
    node: NodeProto, fixed: Sequence[Array], constants: Constants, floats: Collection[str]
) -> SourceLayer:
    kind, role = node.op_type, _ROLES.get(node.op_type, Role.OTHER)
    inputs = tuple(name for name in reads(node) if name in floats)
    outputs = tuple(name for name in node.output if name in floats)
    if kind == "Div" and node.input[1] in constants:
        kind, role, fixed = "Mul", Role.PRODUCT, [1 / fixed[-1]]
    elif kind == "Pow" and node.input[1] in constants and np.any(constants[node.input[1]] < 0):
        role = Role.POLE
    fixed = [values for values in fixed if values.dtype == np.float32]
    has_weights = role in (Role.WEIGHTED, Role.RECURRENT)
    moves = role in (Role.CUT, Role.MOVE) or kind in _KEEPING_SCALE
    inputs = inputs[:1] if moves and node.input[0] in floats else inputs
    is_known = has_weights or moves or kind in _INTEGERS
    has_values = bool(outputs) and bool(inputs or (role is Role.CUT and fixed))
    can_be_integer = is_known and has_values and all(np.isfinite(each).all() for each in fixed)
    bond = Bond.MOVES if moves else None
    kept = () if has_weights or not inputs else tuple(fixed)
    return SourceLayer(node.name, role, inputs, outputs, kept, can_be_integer, bond)


def _finished(model: ModelProto) -> bytes:
    """Removes whatever is unused, and fixes the order of the rest."""
    graph = model.graph
    used = {*_names(graph.output), *(name for node in graph.node for name in reads(node))}
    constants = sorted((t for t in graph.initializer if t.name in used), key=lambda t: t.name)
    graph.ClearField("initializer")
    graph.initializer.extend(constants)
    graph.ClearField("value_info")
    return bytes(model.SerializeToString())
