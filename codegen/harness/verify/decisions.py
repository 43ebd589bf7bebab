"""Layers that decide: a float error too small to matter can change their result altogether.

Two right implementations may so choose different labels or boxes at a near tie. Each such layer is
still checked exactly, on the inputs that the C gave it. Here the outputs after it are judged.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from codegen.harness.verify.compare import difference, is_mixed
from codegen.ir import Array, DType, Graph, Op
from codegen.ops.interpreter import Interpreter

_DECIDING = (
    *("ARG_MAX", "ARG_MIN", "SUPPRESS_BOXES", "TOPK_V2", "TREES"),
    *("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
)
# A tie is near if errors of this share of each value, and of its tensor's largest, can break it.
_OF_VALUE, _OF_LARGEST = 1e-5, 1e-7
_TRIALS = 32


def decides(op: Op) -> bool:
    # The sums of trees may be in fixed point, where another program has floats.
    inexact = (DType.FLOAT32, DType.INT32) if op.kind == "ARG_MAX" else (DType.FLOAT32,)
    return op.kind in _DECIDING and op.input(0).dtype in inexact


def run_deciding_alike(
    reference: Interpreter, graph: Graph, case: Sequence[Array], seen: Mapping[int, Array]
) -> dict[int, Array]:
    """The reference on its own, but with the C's decision wherever the C had close inputs to it."""
    values, mixed = reference.start(case), is_mixed(graph)
    for op in graph.ops:
        is_alike = decides(op) and op.output.id in seen
        is_alike = is_alike and all(
            _is_close(seen.get(t.id), values[t.id], mixed) for t in op.present_inputs
        )
        values[op.output.id] = seen[op.output.id] if is_alike else reference.evaluate(op, values)
    reference.finish(values)
    return values


def _is_close(ours: Array | None, theirs: Array, mixed: bool) -> bool:
    if ours is None or ours.shape != theirs.shape:
        return False
    return not difference(ours, theirs, mixed).wrong


def outputs_at_near_ties(graph: Graph, case: Sequence[Array]) -> Iterator[list[Array]]:
    """The reference's outputs, with small errors in the computed values that layers decide on."""
    rng, computed = np.random.default_rng(0), {op.output.id for op in graph.ops}
    first = next((at for at, op in enumerate(graph.ops) if decides(op)), None)
    if first is None:
        return
    reference = Interpreter(graph)
    exact = reference.start(case)
    for op in graph.ops[:first]:
        exact[op.output.id] = reference.evaluate(op, exact)
    for _ in range(_TRIALS):
        values, reference = dict(exact), Interpreter(graph)
        for op in graph.ops[first:]:
            inputs = [t for t in op.present_inputs if decides(op) and t.id in computed]
            nudged = {t.id: _nudged(values[t.id], rng) for t in inputs}
            values[op.output.id] = reference.evaluate(op, values | nudged)
        yield [values[tensor.id] for tensor in graph.outputs]


def _nudged(values: Array, rng: np.random.Generator) -> Array:
    sizes = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
    errors = (_OF_VALUE * sizes + _OF_LARGEST * sizes.max()) * rng.uniform(-1, 1, values.shape)
    return np.asarray(values + errors.astype(values.dtype))
