"""Orders the kernels of one layer by their cost."""

from collections.abc import Callable, Sequence

from codegen.kernels.choice import Candidate
from codegen.kernels.cost import whole_layer
from codegen.target import Memory
from codegen.target.options import Goal

# Under --optimize flash, a smaller kernel may take this many times the cycles of the fastest.
SLOWER_FOR_FLASH = 3


def ranked(
    steps: Sequence[Candidate], goal: Goal, flash: Memory, code_bytes: Callable[[Candidate], int]
) -> list[Candidate]:
    """The best for the goal first, if the layer runs whole and RAM is no object.

    A form that spends RAM on speed also has more code, so none is offered when flash is the goal.
    """
    if goal is Goal.FLASH:
        steps = [step for step in steps if not step.kernel.speed.spare_bytes]
    costs = {step: whole_layer(step, flash) for step in steps}
    order = sorted(costs, key=costs.__getitem__)
    if goal is not Goal.FLASH or not order:
        return order
    affordable = SLOWER_FOR_FLASH * costs[order[0]].cycles
    finalists = [s for s in order if costs[s].cycles <= affordable and _may_pay(s, order[0])]
    if len(finalists) > 1:
        finalists.sort(key=code_bytes)
    return list(dict.fromkeys((*finalists, *order)))


def _may_pay(step: Candidate, fastest: Candidate) -> bool:
    """A slower back end's tile takes about twice the time to save a few percent of a model's
    flash. So it is weighed only if a call runs through half as much code, as plain loops do."""
    is_short = 2 * step.kernel.speed.fetched_bytes <= fastest.kernel.speed.fetched_bytes
    return is_short or step.backend == fastest.backend
