"""Picks how many rows a stream keeps, by planning the choices under the user's goal and budgets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from codegen.emit.sources import constant_memory
from codegen.kernels.ranking import SLOWER_FOR_FLASH
from codegen.passes.rows.demand import Demand
from codegen.passes.rows.streaming import Streaming
from codegen.plan.analysis import Analysis
from codegen.support.errors import UnsupportedModel
from codegen.target.options import Goal, Options

# To find the least RAM, this many of the choices that look smallest are planned.
_SMALLEST_TRIED = 3
# A choice that is estimated at more than this share of a whole window may really be no faster.
_DOUBTFUL_SHARE = 0.75


def best_stream(
    streaming: Streaming, analysed: Callable[[Demand], Analysis], options: Options
) -> Analysis:
    """If no choice fits, this is the smallest, whose planning then says what it needs."""
    analysed, whole, tried = cache(analysed), streaming.whole_window, []
    for demand in streaming.choices():
        tried.append(demand)
        if options.goal is not Goal.RAM and _fits(analysed(demand)):
            is_unwanted = options.goal is Goal.FLASH and _is_too_large(demand, whole)
            if is_unwanted and _fits(analysed(whole)):
                return analysed(whole)
            rivals = [whole, demand] if demand.cycles > _DOUBTFUL_SHARE * whole.cycles else [demand]
            return min(filter(_fits, map(analysed, rivals)), key=lambda own: own.plan.cycles)
    if options.goal is not Goal.RAM and _fits(analysed(whole)):
        return analysed(whole)
    # Whole layers can take turns a few rows at a time, which no estimate here allows for.
    smallest = [*sorted(tried, key=lambda demand: demand.ram)[:_SMALLEST_TRIED], whole]
    return _smallest(list(map(analysed, smallest)))


def _is_too_large(demand: Demand, whole: Demand) -> bool:
    """For --optimize flash. Each piece of a layer has code, and perhaps weights, of its own."""
    has_pieces = any(len(pieces) > 1 for pieces in demand.pieces.values())
    return has_pieces and whole.cycles <= SLOWER_FOR_FLASH * demand.cycles


def _smallest(analyses: Sequence[Analysis]) -> Analysis:
    """The one that could be planned in the least RAM, whatever --ram allows."""
    sizes = {}
    for analysis in analyses:
        least, options = analysis, analysis.options
        if (options.goal, options.ram) != (Goal.RAM, None):
            least = replace(analysis, options=replace(options, goal=Goal.RAM, ram=None))
        if _fits(least):
            sizes[analysis] = least.plan.total_size, least.plan.cycles
    return min(sizes, key=sizes.__getitem__, default=analyses[-1])


def _fits(analysis: Analysis) -> bool:
    target = analysis.options.target
    try:
        needs = constant_memory(analysis.plan, target)
    except UnsupportedModel:
        return False
    return all(size <= (target.memories[name].size or size) for name, size in needs.items())
