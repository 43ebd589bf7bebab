"""Picks how many rows a stream keeps, by planning the choices under the user's goal and budgets."""

from collections.abc import Callable, Iterable

from codegen.passes.rows.demand import Demand
from codegen.plan.analysis import Analysis
from codegen.plan.schedule import Plan
from codegen.support.errors import UnsupportedModel
from codegen.target.options import Goal, Options

# Under --optimize ram, this many of the choices that look smallest are planned.
_SMALLEST_TRIED = 3


def best_stream(
    choices: Iterable[Demand], analysed: Callable[[Demand], Analysis], options: Options
) -> Analysis:
    """`choices` start with the fastest. If none fits, planning the result says what it needs."""
    tried: dict[int, Analysis] = {}
    if options.goal is not Goal.RAM:
        for demand in choices:
            analysis = analysed(demand)
            if analysis.obstacles or _plan(analysis):
                return analysis
            tried.setdefault(demand.ram, analysis)
        return tried[min(tried)]
    smallest = list(map(analysed, sorted(choices, key=lambda demand: demand.ram)[:_SMALLEST_TRIED]))
    fitting = [analysis for analysis in smallest if _plan(analysis)]
    return min(fitting, key=lambda a: (a.plan.total_size, a.plan.cycles), default=smallest[0])


def _plan(analysis: Analysis) -> Plan | None:
    try:
        return analysis.plan
    except UnsupportedModel:
        return None
