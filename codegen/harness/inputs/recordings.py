"""Cuts a recording that is longer than a model's input into consecutive runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from codegen.harness.inputs.fitting import Reading, fitted, fitted_case, squeezed
from codegen.ir import Array, Graph, Tensor, format_shape
from codegen.support import limits
from codegen.support.errors import Refusal

MOST_RUNS = 100_000


def cases_of(
    graph: Graph, given: Mapping[str, Sequence[Reading]], hop: int | None
) -> dict[str, list[Array]]:
    """Named cases. With a `hop`, each of `given` may be several."""
    if hop is not None and (not isinstance(hop, int) or hop < 1):
        raise Refusal(f"--hop {hop} is not a count. Give a whole number from 1 up.")
    cases = {}
    for name, readings in given.items():
        if hop is None:
            _refuse_recordings(graph, readings)
            cases[name] = fitted_case(graph, readings)
            continue
        for number, case in enumerate(_runs(graph, readings, hop)):
            cases[f"{name} from {number * hop}"] = case
    return cases


def _refuse_recordings(graph: Graph, readings: Sequence[Reading]) -> None:
    for reading, tensor in zip(readings, graph.inputs, strict=True):
        if _time_axis(reading, tensor) is not None:
            raise Refusal(
                f"{reading.source} is {format_shape(reading.values.shape)}, and the input is "
                f"{format_shape(tensor.shape)}. If it is a recording, --hop N cuts it into runs."
            )


def _runs(graph: Graph, readings: Sequence[Reading], hop: int) -> list[list[Array]]:
    """An input that is no recording is the same in each run."""
    windows = [runs_of_input(*pair, hop) for pair in zip(readings, graph.inputs, strict=True)]
    counts = {
        reading.source: len(own)
        for reading, tensor, own in zip(readings, graph.inputs, windows, strict=True)
        if _time_axis(reading, tensor) is not None
    }
    count = max(counts.values(), default=1)
    if len(set(counts.values())) > 1:
        lengths = " and ".join(f"{source} gives {runs:,}" for source, runs in counts.items())
        raise Refusal(f"Of runs, {lengths}. Make the recordings equally long.")
    check_run_count(f"--hop {hop}", count, graph)
    return [
        [own[run % len(own)].reshape(t.shape) for own, t in zip(windows, graph.inputs, strict=True)]
        for run in range(count)
    ]


def check_run_count(option: str, count: int, graph: Graph) -> None:
    if count > MOST_RUNS or count * sum(t.nbytes for t in graph.inputs) > limits.FILE_BYTES:
        raise Refusal(
            f"{option} gives {count:,} runs, and the limit is {MOST_RUNS:,}, with "
            f"{limits.FILE_BYTES:,} bytes of inputs. Take a longer hop or a shorter recording."
        )


def _time_axis(reading: Reading, tensor: Tensor) -> int | None:
    """Among the dimensions that are not 1: the only one that is too long, or an extra first one."""
    given, wanted = squeezed(reading.values.shape), squeezed(tensor.shape)
    if given and given[1:] == wanted:
        return 0
    if len(given) != len(wanted):
        return None
    unequal = [axis for axis, size in enumerate(given) if size != wanted[axis]]
    return unequal[0] if len(unequal) == 1 and given > wanted else None


def runs_of_input(reading: Reading, tensor: Tensor, hop: int) -> Array:
    """Views, with the runs on the first axis. A last part that fills no input is left over."""
    if (axis := _time_axis(reading, tensor)) is None:
        return fitted(reading, tensor)[np.newaxis]
    whole = fitted(reading, replace(tensor, shape=squeezed(reading.values.shape)))
    wanted = squeezed(tensor.shape)
    if whole.ndim > len(wanted):
        return whole[::hop]
    windows = np.lib.stride_tricks.sliding_window_view(whole, wanted)
    return np.moveaxis(windows, axis, 0)[::hop]
