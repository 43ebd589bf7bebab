"""Under --stream: cuts recordings and windows into hops, and puts hops together as windows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from codegen.harness.inputs.fitting import Reading, fitted, squeezed
from codegen.harness.inputs.recordings import check_run_count, runs_of_input
from codegen.harness.run.workspace import AfterReset
from codegen.ir import Array, Tensor, format_shape
from codegen.plan.analysis import Analysis
from codegen.support.errors import Refusal


def hops_of(analysis: Analysis, recording: Array) -> list[Array]:
    """Real zeros go before it, so that the last hop ends where the recording does."""
    assert analysis.stream
    newest, axis = analysis.graph.inputs[0], analysis.stream.axis
    missing = -recording.shape[axis] % newest.shape[axis]
    padded = np.concatenate([newest.real_zeros().take(range(missing), axis), recording], axis)
    return np.split(padded, padded.shape[axis] // newest.shape[axis], axis)


def runs_of_window(analysis: Analysis, case: Sequence[Array]) -> list[Sequence[Array]]:
    """The runs after which the outputs are those for this case of the user's model."""
    if not analysis.stream:
        return [case]
    return [[hop, *case[1:]] for hop in hops_of(analysis, case[0])]


class Windows:
    """Gives the case of the user's model that each run in turn stands for."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._window: Array | None = None

    def after(self, case: Sequence[Array]) -> Sequence[Array]:
        if not (stream := self._analysis.stream):
            return case
        if self._window is None or isinstance(case, AfterReset):
            self._window = self._analysis.source.inputs[0].real_zeros()
        _, older = np.split(self._window, [case[0].shape[stream.axis]], stream.axis)
        self._window = np.concatenate([older, case[0]], stream.axis)
        return [self._window, *case[1:]]


def streamed_cases(
    analysis: Analysis, given: Mapping[str, Sequence[Reading]], hop: int | None
) -> dict[str, list[Array]]:
    """Named cases. Input 0 of each of `given` is one hop, or a recording of any length."""
    assert analysis.stream
    newest, *others = analysis.graph.inputs
    length = newest.shape[analysis.stream.axis]
    if hop not in (None, length):
        raise Refusal(f"--stream {length} already sets the hop. Leave out --hop {hop}.")
    cases = {}
    for name, (first, *rest) in given.items():
        hops = hops_of(analysis, _recording(analysis, first))
        check_run_count(f"--stream {length}", len(hops), analysis.graph)
        values = [_for_each_hop(*pair, len(hops)) for pair in zip(rest, others, strict=True)]
        for number, case in enumerate(zip(hops, *values, strict=True)):
            cases[f"{name} from {number * length}" if hops[1:] else name] = list(case)
    return cases


def _recording(analysis: Analysis, reading: Reading) -> Array:
    """In the input's layout. As with --hop, a last part that fills no hop is left over, except
    that a whole window is taken whole."""
    assert analysis.stream
    newest, axis = analysis.graph.inputs[0], analysis.stream.axis
    before, length, after = newest.shape[:axis], newest.shape[axis], newest.shape[axis + 1 :]
    values, row = reading.values, squeezed(before + after)
    given, rows = squeezed(values.shape), values.size * length // newest.count
    shape = (*before, rows, *after)
    is_flat = len(given) == 1 and not squeezed(before) and values.size == np.prod(shape)
    if given == squeezed(shape) or is_flat:
        values = values.reshape(shape)
    elif given[1:] == squeezed(newest.shape):
        values = np.concatenate(list(values.reshape(-1, *newest.shape)), axis)
    elif given[1:] == row:
        values = np.moveaxis(values.reshape(rows, *before, *after), 0, axis)
    if values.shape != shape or rows < length:
        raise Refusal(
            f"{reading.source} is {format_shape(reading.values.shape)}, and a hop is "
            f"{format_shape(newest.shape)}. Give one hop, or a recording that is longer only along "
            f"axis {axis}."
        )
    whole = fitted(replace(reading, values=values), replace(newest, shape=shape))
    used = rows if rows == analysis.stream.window else rows - rows % length
    return whole.take(range(used), axis)


def _for_each_hop(reading: Reading, tensor: Tensor, hops: int) -> list[Array]:
    values = runs_of_input(reading, tensor, 1)
    if len(values) not in (1, hops):
        raise Refusal(
            f"{reading.source} gives {len(values):,} runs, and input 0 gives {hops:,}. "
            "Give it one value for all the hops, or one for each."
        )
    return [values[run % len(values)].reshape(tensor.shape) for run in range(hops)]
