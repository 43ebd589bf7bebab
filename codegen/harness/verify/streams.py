"""The runs that `verify` makes of a model under --stream."""

from collections.abc import Mapping, Sequence
from itertools import islice

from codegen.harness.inputs.hops import runs_of_window
from codegen.harness.run.workspace import AfterReset
from codegen.harness.verify.stimuli import stimuli
from codegen.ir import Array
from codegen.plan.analysis import Analysis

# The reference runs the whole model for each hop, so a made-up stream has a limit.
_MOST_HOPS = 1000
_HOPS_AFTER_RESET = 4


def made_up_stream(analysis: Analysis, seed: int) -> dict[str, Sequence[Array]]:
    """Two windows' worth of hops, from each pattern of `stimuli` in turn."""
    windows = {n: runs_of_window(analysis, c) for n, c in stimuli(analysis.source, seed).items()}
    cases = {}
    for name, runs in windows.items():
        count = max(-(-min(2 * len(runs), _MOST_HOPS) // len(windows)), 2)
        for number in range(count):
            cases[f"{name}, hop {number + 1}"] = runs[(number - count) % len(runs)]
    return cases


def with_reset(cases: Mapping[str, Sequence[Array]]) -> dict[str, Sequence[Array]]:
    """The stream, and then a reset and its first hops again."""
    again = list(islice(cases.items(), _HOPS_AFTER_RESET))
    again[0] = again[0][0], AfterReset(again[0][1])
    return {**cases, **{f"{name}, after a reset": case for name, case in again}}
