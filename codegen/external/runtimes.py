"""The runtimes that `verify --against` and the tests compare with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from codegen.external.child import Dependency
from codegen.ir import Array
from codegen.ir.graph import Classes
from codegen.passes.prepare.carry_state import StatePair

RUNTIMES = {
    "tflm": Dependency("TFLite Micro", "tflite_micro", "tflm"),
    "litert": Dependency("LiteRT", "ai_edge_litert", "litert"),
    "onnxruntime": Dependency("ONNX Runtime", "onnxruntime", "onnxruntime"),
}

Cases = Sequence[Sequence[Array]]
# For each case, the value of each tensor that was asked for.
Results = list[list[Array]]

_ARENA_BYTES = 256 * 2**20


def consecutive_runs(
    run: Callable[[Sequence[Array]], list[Array]],
    cases: Iterable[Sequence[Array]],
    state: Sequence[StatePair],
) -> Iterator[tuple[Sequence[Array], list[Array]]]:
    """Feeds a runtime the state that it gave itself, and yields each run's inputs and outputs."""
    values = [pair.initial for pair in state]
    for case in cases:
        inputs = _with_state(case, state, values)
        outputs = run(inputs)
        values = [pair.next_input(outputs[pair.output]) for pair in state]
        yield inputs, outputs


def in_turn(
    run: Callable[[Sequence[Array]], list[Array]],
    cases: Iterable[Sequence[Array]],
    state: Sequence[StatePair],
) -> Results:
    """The same, for only the outputs that are not state."""
    feeding = {pair.output for pair in state}
    return [
        [output for at, output in enumerate(outputs) if at not in feeding]
        for _, outputs in consecutive_runs(run, cases, state)
    ]


def _with_state(
    case: Sequence[Array], state: Sequence[StatePair], values: Sequence[Array]
) -> list[Array]:
    inputs = list(case)
    for pair, value in zip(state, values, strict=True):
        inputs.insert(pair.input, value)
    return inputs


def run_tflm(
    content: bytes, cases: Cases, tensor_ids: Sequence[int], state: Sequence[StatePair] = ()
) -> Results:
    from tflite_micro.python.tflite_micro import runtime

    keep_all = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(content, None, _ARENA_BYTES, keep_all)

    def run(case: Sequence[Array]) -> list[Array]:
        for position, value in enumerate(case):
            interpreter.set_input(value, position)
        interpreter.invoke()
        return [np.array(interpreter.GetTensor(i, 0)["tensor_data"]) for i in tensor_ids]

    return in_turn(run, cases, state)


def run_litert(
    content: bytes, cases: Cases, tensor_ids: Sequence[int], state: Sequence[StatePair] = ()
) -> Results:
    interpreter = _litert(content)
    inputs = interpreter.get_input_details()
    set_litert_shapes(interpreter, _with_state(cases[0], state, [pair.initial for pair in state]))

    def run(case: Sequence[Array]) -> list[Array]:
        for details, value in zip(inputs, case, strict=True):
            interpreter.set_tensor(details["index"], value)
        interpreter.invoke()
        return [np.array(interpreter.get_tensor(i)) for i in tensor_ids]

    return in_turn(run, cases, state)


def set_litert_shapes(interpreter: Any, case: Sequence[Array]) -> None:
    """Gives any open sizes those of the case, and allocates the tensors."""
    for details, value in zip(interpreter.get_input_details(), case, strict=True):
        if tuple(details["shape"]) != value.shape and -1 in details["shape_signature"]:
            interpreter.resize_tensor_input(details["index"], value.shape)
    interpreter.allocate_tensors()


def run_litert_signature(
    content: bytes,
    cases: Cases,
    signature: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    state: Sequence[StatePair] = (),
) -> Results:
    runner = _litert(content).get_signature_runner(signature)

    def run(case: Sequence[Array]) -> list[Array]:
        found = runner(**dict(zip(inputs, case, strict=True)))
        return [np.array(found[key]) for key in outputs]

    return in_turn(run, cases, state)


def _litert(content: bytes) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )


def run_onnxruntime(path: Path, cases: Cases, state: Sequence[StatePair] = ()) -> Results:
    import onnx

    from codegen.external.exact_onnx import made_exact

    return in_turn(onnx_runner(made_exact(onnx.load(path)).SerializeToString()), cases, state)


def onnx_runner(content: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    """Runs a file's nodes one by one, as they stand."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its optimiser would fuse nodes into the very kernels that `made_exact` avoids.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Threads split a float sum in a way that depends on how many there are.
    options.intra_op_num_threads = 1
    # An error still reaches the caller, as an exception.
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return lambda case: list(session.run(None, onnx_feeds(session, case)))


def onnx_feeds(session: Any, case: Sequence[Array]) -> dict[str, Array]:
    """The inputs by their names. lite2c reads a classical model's doubles as float32."""
    return {
        end.name: value.astype(np.float64) if end.type == "tensor(double)" else value
        for end, value in zip(session.get_inputs(), case, strict=True)
    }


def as_numbers(value: Any, classes: Classes) -> Array:
    """ONNX Runtime gives a ZipMap as a list of dictionaries, and a text label as text."""
    if isinstance(value, list):
        return np.array([[row[name] for name in classes] for row in value], np.float32)
    return np.asarray(np.vectorize(classes.index)(value) if value.dtype == object else value)
