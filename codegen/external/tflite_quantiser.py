"""Quantises a .tflite model with ai-edge-quantizer, in the way that suits our kernels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from codegen.external.layers import (
    Bond,
    Draft,
    Mix,
    Precision,
    Role,
    SourceLayer,
    Survey,
)
from codegen.external.quantisers import Quantiser, Run, Samples
from codegen.external.ranges import Extremes, ValueRange
from codegen.ir import Array, DType
from codegen.ops.elementwise.quantize import quantize

_KINDS = {
    Role.JOIN: "CONCATENATION DYNAMIC_UPDATE_SLICE PACK",
    Role.CUT: "GATHER GATHER_ND SLICE SPLIT SPLIT_V STRIDED_SLICE UNPACK",
    Role.MOVE: "BROADCAST_TO DEPTH_TO_SPACE EXPAND_DIMS MIRROR_PAD PAD PADV2 RESHAPE REVERSE_V2 "
    "SPACE_TO_DEPTH SQUEEZE TILE TRANSPOSE",
    Role.PRODUCT: "MUL NEG",
    Role.SUM: "ADD SUB",
    Role.CLAMP: "MAXIMUM MINIMUM RELU RELU6 RELU_N1_TO_1",
    Role.POLE: "DIV LOG RSQRT",
    Role.ROOT: "SQRT",
    Role.SOFTMAX: "LOG_SOFTMAX SOFTMAX",
    Role.WEIGHTED: "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
    Role.RECURRENT: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
_ROLES = {kind: role for role, kinds in _KINDS.items() for kind in kinds.split()}
# Their results keep the input's scale, though they are more than a move or a cut.
_KEEPING_SCALE = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


class TfliteQuantiser(Quantiser):
    def __init__(self, content: bytes, float_inputs: bool, samples: Samples) -> None:
        """With `float_inputs`, each draft takes floats and not integers."""
        from ai_edge_litert.tools import flatbuffer_utils

        super().__init__(samples)
        model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
        _name_everything(model)
        self._content = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
        self._float_inputs = float_inputs
        (signature,) = model.signatureDefs
        graph = model.subgraphs[signature.subgraphIndex]
        inputs, outputs = (
            [graph.tensors[index].name.decode() for index in ends]
            for ends in (graph.inputs, graph.outputs)
        )
        self._input_keys, self._output_keys = (
            [next(end.name.decode() for end in keyed if end.tensorIndex == index) for index in ends]
            for ends, keyed in (
                (graph.inputs, signature.inputs),
                (graph.outputs, signature.outputs),
            )
        )
        layers = list(_layers(model, graph))
        state = {inputs[pair.input]: outputs[pair.output] for pair in samples.state}
        computed = {*inputs, *(name for layer in layers for name in layer.outputs)}
        sizes = {
            name: int(np.prod(() if tensor.shape is None else tensor.shape))
            for tensor in graph.tensors
            if (name := tensor.name.decode()) in computed
        }
        self._statistics, extremes = self._calibrated(signature.signatureKey.decode(), sizes)
        self._survey = Survey(layers, inputs, outputs, state, extremes, [x.name for x in layers])

    def survey(self) -> Survey:
        return self._survey

    def _calibrated(
        self, signature: str, sizes: Mapping[str, int]
    ) -> tuple[dict[str, Any], dict[str, Extremes]]:
        """The quantiser's own statistics, and the extremes of the tensors that `sizes` has."""
        from ai_edge_quantizer import calibrator, qtyping, recipe_manager

        recipe = recipe_manager.RecipeManager()
        recipe.add_static_config(".*", qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
        content = _without_handles_names(self._content)
        # It is to keep each sample's own least and greatest values, and not a moving average.
        calibration = calibrator.Calibrator(content, 1, qsv_update_func=lambda _, latest: latest)
        extremes: dict[str, Extremes] = defaultdict(Extremes)
        # The calibrator gives no outputs, so state comes from a second run of each sample.
        run: Run = self._runner(content) if self._samples.state else lambda _: []
        for case, _ in self._calibration_runs(run):
            feed = dict(zip(self._input_keys, case, strict=True))
            calibration.calibrate({signature: [feed]}, recipe)
            for name, found in calibration.get_model_qsvs().items():
                if found and name in sizes:
                    low, high = float(np.min(found["min"])), float(np.max(found["max"]))
                    extremes[name].add(low, high, sizes[name])
        return dict(calibration.get_model_qsvs()), dict(extremes)

    def _statistics_for(self, mix: Mix) -> dict[str, Any]:
        survey, statistics = self._survey, deepcopy(self._statistics)
        spans = {}
        for name in survey.extremes:
            users = [*survey.readers[name], *filter(None, [survey.writers.get(name)])]
            spans[name] = survey.span(
                name, min((mix[x.name] for x in users), default=Precision.INT8)
            )
        for name, span in (spans | _state_spans(survey, spans)).items():
            for key, value in zip(("min", "max"), span, strict=True):
                statistics[name][key] = np.full_like(statistics[name][key], value)
        return statistics

    def _write(self, mix: Mix) -> Draft:
        from ai_edge_litert.tools import flatbuffer_utils
        from ai_edge_quantizer import quantizer

        content = self._content
        if min(mix.values()) is not Precision.FLOAT:
            result = quantizer.Quantizer(content, self._recipe(mix)).quantize(
                self._statistics_for(mix), enable_progress_report=False
            )
            content = bytes(result.quantized_model)
        model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
        graph = model.subgraphs[model.signatureDefs[0].subgraphIndex]
        names = (_layer_name(graph, op) for op in graph.operators)
        return Draft(content, [name if name in mix else None for name in names])

    def _recipe(self, mix: Mix) -> Any:
        from ai_edge_quantizer import qtyping, recipe_manager

        survey, kinds = self._survey, qtyping.TFLOperationName
        recipe, least = recipe_manager.RecipeManager(), min(mix.values())

        def add(scope: str, kind: Any, precision: Precision) -> None:
            if precision is Precision.FLOAT:
                recipe.add_quantization_config(scope, kind, None, "no_quantize")
            else:
                recipe.add_static_config(scope, kind, int(precision), 8)

        add(".*", kinds.ALL_SUPPORTED, least)
        for layer in survey.layers:
            if layer.outputs and mix[layer.name] is not least:
                # A recipe finds a layer by its outputs' names, each of which a semicolon follows.
                add(f"^{re.escape(layer.name)};", kinds.ALL_SUPPORTED, mix[layer.name])
        # A recipe has one setting for all of the inputs, and one for all of the outputs.
        readers = (layer for name in survey.inputs for layer in survey.readers[name])
        writers = (survey.writers[name] for name in survey.outputs if name in survey.writers)
        first, last = ([mix[x.name] for x in own if x.can_be_integer] for own in (readers, writers))
        first += [Precision.FLOAT] * self._float_inputs
        if survey.state:
            first = last = first + last
        add(".*", kinds.INPUT, max(first, default=least))
        add(".*", kinds.OUTPUT, max(last, default=least))
        return recipe.get_quantization_recipe()

    def _runner(self, content: bytes) -> Run:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        runner = interpreter.get_signature_runner()
        inputs, outputs = runner.get_input_details(), runner.get_output_details()

        def run(case: Sequence[Array]) -> list[Array]:
            pairs = zip(self._input_keys, case, strict=True)
            found = runner(**{key: _stored(values, inputs[key]) for key, values in pairs})
            return [_real(found[key], outputs[key]) for key in self._output_keys]

        return run


def _stored(real: Array, details: Mapping[str, Any]) -> Array:
    (scale, zero_point), dtype = details["quantization"], DType(np.dtype(details["dtype"]).name)
    return quantize(real, scale, zero_point, dtype) if scale else real


def _real(stored: Array, details: Mapping[str, Any]) -> Array:
    scale, zero_point = details["quantization"]
    return (stored.astype(np.float32) - zero_point) * np.float32(scale) if scale else stored


def _state_spans(survey: Survey, spans: Mapping[str, ValueRange]) -> dict[str, ValueRange]:
    """One range for both ends of each state, and for the tensors that its output is moved from."""
    found: dict[str, ValueRange] = {}
    for fed, feeding in survey.state.items():
        names, name = [fed, feeding], feeding
        while (layer := survey.writers.get(name)) and layer.bond is Bond.MOVES and layer.inputs:
            names.append(name := layer.inputs[0])
        if all(name in spans for name in names):
            lows, highs = zip(*(spans[name] for name in names), strict=True)
            found |= dict.fromkeys(names, ValueRange(min(lows), max(highs)).rounded())
    return found


def _layer_name(graph: Any, op: Any) -> str:
    """After its outputs, as a recipe knows it."""
    return ";".join(graph.tensors[index].name.decode() for index in op.outputs)


def _layers(model: Any, graph: Any) -> Iterator[SourceLayer]:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    def floats(indices: Sequence[int]) -> list[Any]:
        tensors = (graph.tensors[index] for index in indices if index >= 0)
        return [tensor for tensor in tensors if tensor.type == schema.TensorType.FLOAT32]

    def stored(tensor: Any) -> bytes:
        data = model.buffers[tensor.buffer].data
        return b"" if data is None else bytes(data)

    for position, op in enumerate(graph.operators):
        kind, inputs = flatbuffer_utils.opcode_to_name(model, op.opcodeIndex), floats(op.inputs)
        role = _ROLES.get(kind, Role.OTHER)
        constants = [np.frombuffer(data, np.float32) for data in map(stored, inputs) if data]
        if kind == "DIV" and inputs and stored(inputs[-1]):
            role, constants = Role.PRODUCT, [np.reciprocal(constants[-1])]
        computed = tuple(tensor.name.decode() for tensor in inputs if not stored(tensor))
        outputs = tuple(tensor.name.decode() for tensor in floats(op.outputs))
        moves = role in (Role.CUT, Role.MOVE) or kind in _KEEPING_SCALE
        yield SourceLayer(
            _layer_name(graph, op) or f"{kind} {position}",
            role,
            computed,
            outputs,
            tuple(constants) if computed and role not in (Role.WEIGHTED, Role.RECURRENT) else (),
            can_be_integer=bool(inputs and outputs) and role is not Role.RECURRENT,
            bond=Bond.MOVES if moves else None,
        )


def _without_handles_names(content: bytes) -> bytes:
    """The calibrator reads each tensor that has a name, and may crash on a variable's handle."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        if tensor.type == schema.TensorType.RESOURCE:
            tensor.name = b""
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _name_everything(model: Any) -> None:
    """The quantiser knows tensors by name and runs a signature, which older files lack."""
    from ai_edge_litert import schema_py_generated as schema

    seen = {None, b""}
    for number, tensor in enumerate(t for graph in model.subgraphs for t in graph.tensors):
        if tensor.name in seen:
            tensor.name = b"%s_%d" % (tensor.name or b"tensor", number)
        seen.add(tensor.name)
    if model.signatureDefs:
        if len(model.signatureDefs) > 1:
            raise ValueError("the model has several signatures, and the samples are for one")
        return

    def ends(role: bytes, indices: Sequence[int]) -> list[Any]:
        return [schema.TensorMapT(b"%s_%d" % (role, i), int(t)) for i, t in enumerate(indices)]

    main = model.subgraphs[0]
    inputs, outputs = ends(b"input", main.inputs), ends(b"output", main.outputs)
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, b"serving_default", 0)]
