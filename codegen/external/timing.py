"""Times a runtime at its best on one thread. These objects live in the runtime's own process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import median
from time import perf_counter_ns
from typing import Any

import numpy as np

from codegen.external.runtimes import onnx_feeds, set_litert_shapes
from codegen.ir import Array

_EMPTY_BURSTS, _EMPTY_RUNS = 5, 200


class Timer(ABC):
    """Inputs and outputs stay in the runtime's own buffers, so that no copy is timed."""

    _run: Callable[[], object]

    @abstractmethod
    def feed(self, inputs: Sequence[Array]) -> None:
        """Sets the inputs of every later run."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def _without_layers(self) -> "Timer":
        """For a model whose output is its input, which is one float."""

    def burst(self, runs: int) -> float:
        """The median of so many runs in nanoseconds, after one that fills the caches."""
        run, times = self._run, []
        for _ in range(1 + runs):
            start = perf_counter_ns()
            run()
            times.append(perf_counter_ns() - start)
        return median(times[1:])

    def empty_call(self) -> float:
        """Nanoseconds to get from Python into the runtime and back."""
        empty = self._without_layers()
        empty.feed([np.zeros(1, np.float32)])
        return min(empty.burst(_EMPTY_RUNS) for _ in range(_EMPTY_BURSTS))


class LiteRtTimer(Timer):
    """By default, LiteRT gives XNNPACK every layer that it can take."""

    def __init__(self, content: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=content, num_threads=1)
        self._run = self._interpreter.invoke

    def feed(self, inputs: Sequence[Array]) -> None:
        set_litert_shapes(self._interpreter, inputs)
        for details, value in zip(self._interpreter.get_input_details(), inputs, strict=True):
            self._interpreter.set_tensor(details["index"], value)

    def version(self) -> str:
        return metadata.version("ai-edge-litert")

    def _without_layers(self) -> Timer:
        from ai_edge_litert import schema_py_generated as schema

        tensor, graph, model = schema.TensorT(), schema.SubGraphT(), schema.ModelT()
        tensor.shape = [1]
        graph.tensors, graph.inputs, graph.outputs, graph.operators = [tensor], [0], [0], []
        model.version, model.operatorCodes = 3, []
        model.subgraphs, model.buffers = [graph], [schema.BufferT()]
        builder = schema.flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return LiteRtTimer(bytes(builder.Output()))


class OnnxRuntimeTimer(Timer):
    def __init__(self, model: Path | bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # An error still reaches the caller, as an exception.
        options.log_severity_level = 4
        self._version: str = onnxruntime.__version__
        self._session: Any = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"]
        )

    def feed(self, inputs: Sequence[Array]) -> None:
        session, binding = self._session, self._session.io_binding()
        # The binding only points into these arrays.
        self._feeds = onnx_feeds(session, inputs)
        for name, value in self._feeds.items():
            binding.bind_cpu_input(name, value)
        for output in session.get_outputs():
            binding.bind_output(output.name)
        self._run = partial(session.run_with_iobinding, binding)

    def version(self) -> str:
        return self._version

    def _without_layers(self) -> Timer:
        from onnx import TensorProto, helper

        end = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
        graph = helper.make_graph([], "empty", [end], [end])
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        return OnnxRuntimeTimer(model.SerializeToString())
