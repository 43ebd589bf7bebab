"""Rewrites a classical model's text, maps and doubles as the numbers that C can hold.

A text label becomes its class's number, a ZipMap's output its matrix, and a double a float32.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    numpy_helper,
)

from codegen.frontend.onnx.files import text
from codegen.frontend.onnx.nesting import bodies
from codegen.ir import Array
from codegen.ir.graph import Classes

_DOMAIN = "ai.onnx.ml"
# Their exports have doubles whenever the sample given to them was numpy's default type.
_EXPORTERS = ("skl2onnx", "OnnxMLTools")
# Each result is one of the first input's values, so numbers can stand for text all through them.
_MOVES = (
    *("ArrayFeatureExtractor", "Flatten", "Gather", "Identity"),
    *("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"),
)
_CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")


def make_types_plain(model: ModelProto) -> dict[str, Classes]:
    """Changes the model, and returns the classes of each label and each ZipMap, by tensor."""
    if model.producer_name not in _EXPORTERS and all(n.domain != _DOMAIN for n in model.graph.node):
        return {}
    for body in bodies(model):
        if isinstance(body, GraphProto):
            _narrow(body)
    graph, numbering = model.graph, _Numbering(model.graph)
    for info in (*graph.value_info, *graph.output):
        if info.name in numbering.maps:
            info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        elif info.name in numbering.labels:
            info.type.tensor_type.elem_type = TensorProto.INT64
    return numbering.maps | numbering.labels


def _narrow(graph: GraphProto) -> None:
    """A tree's thresholds stay doubles, since each float32 can be compared with those exactly."""
    constants = list(graph.initializer)
    for own in (own for node in graph.node for own in node.attribute):
        if own.name == "to" and own.i == TensorProto.DOUBLE:
            own.i = TensorProto.FLOAT
        elif own.name == "value":
            constants.append(own.t)
    for stored in constants:
        if stored.data_type == TensorProto.DOUBLE and (values := _values(stored)) is not None:
            with np.errstate(over="ignore"):
                stored.CopyFrom(numpy_helper.from_array(values.astype(np.float32), stored.name))
    for info in (*graph.input, *graph.value_info, *graph.output):
        if info.type.tensor_type.elem_type == TensorProto.DOUBLE:
            info.type.tensor_type.elem_type = TensorProto.FLOAT


def _values(stored: TensorProto) -> Array | None:
    """None if they are damaged, or in another file. The reader then refuses them."""
    if stored.data_location != TensorProto.EXTERNAL:
        with suppress(ValueError, TypeError):
            return numpy_helper.to_array(stored)
    return None


class _Numbering:
    """Replaces the text in a graph by numbers.

    Text that any other node reads is left as it is, so that it is refused.
    """

    def __init__(self, graph: GraphProto) -> None:
        self.labels: dict[str, Classes] = {}
        self.maps: dict[str, Classes] = {}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
        for stored in graph.initializer:
            self._number_constant(stored, stored.name)
        for node in (node for node in graph.node if node.output):
            if node.op_type == "Constant" and node.attribute:
                self._number_constant(node.attribute[0].t, node.output[0])
            elif node.domain == _DOMAIN:
                self._number_node(node)

    def _number_constant(self, stored: TensorProto, name: str) -> None:
        words = list(map(text, stored.string_data))
        if words and len(words) == math.prod(stored.dims) and (numbers := self._label(name, words)):
            values = np.array(numbers, np.int64).reshape(tuple(stored.dims))
            stored.CopyFrom(numpy_helper.from_array(values, stored.name))

    def _number_node(self, node: NodeProto) -> None:
        own, result = {each.name: each for each in node.attribute}, node.output[0]
        names = own.get("classlabels_strings") or own.get("values_strings")
        words = list(map(text, names.strings)) if names else []
        if node.op_type == "ZipMap":
            given = own.get("classlabels_int64s")
            self._mark(self.maps, result, tuple(words) or tuple(given.ints if given else ()))
            if words:
                _replace(node, "classlabels_strings", "classlabels_int64s", range(len(words)))
        elif node.op_type in _CLASSIFIERS and words:
            if numbers := self._label(result, words):
                _replace(node, "classlabels_strings", "classlabels_int64s", numbers)
        elif node.op_type == "LabelEncoder" and words:
            default = text(own["default_string"].s) if "default_string" in own else "_Unused"
            if numbers := self._label(result, [*words, default]):
                _replace(node, "values_strings", "values_int64s", numbers[:-1])
                _replace(node, "default_int64", "default_int64", numbers[-1])

    def _label(self, name: str, words: Sequence[str]) -> list[int] | None:
        """Each word's number, if numbers can stand for this tensor's text."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        is_replaced = self._mark(self.labels, name, tuple(numbers))
        return [numbers[word] for word in words] if is_replaced else None

    def _mark(self, found: dict[str, Classes], source: str, classes: Classes) -> bool:
        """Notes the classes of a tensor and of all that it is moved into, if it is only moved."""
        reached, casts = {source: classes}, list[AttributeProto]()
        for name in (waiting := [source]):
            for node in self._readers[name]:
                to = [a for a in node.attribute if a.name == "to" and a.i == TensorProto.STRING]
                if not (to or node.op_type in _MOVES) or node.input[0] != name:
                    return False
                casts += to
                waiting += (result for result in node.output if result not in reached)
                reached |= dict.fromkeys(node.output, classes)
        for cast in casts:
            cast.i = TensorProto.INT64
        found |= reached
        return True


def _replace(node: NodeProto, old: str, new: str, value: int | Sequence[int]) -> None:
    kept = [deepcopy(own) for own in node.attribute if own.name not in (old, new)]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(new, value)])
