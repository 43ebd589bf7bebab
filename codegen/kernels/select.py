"""Ranks the kernels that can run each layer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from codegen.ir import Op
from codegen.kernels.protocol import GRAPH_BACKENDS, Candidate, Choice
from codegen.kernels.registry import CMSIS_NN, MLI, PLUGIN, PORTABLE, Registry
from codegen.ops import is_free_view, operator_of
from codegen.ops.checks import REPLACE_LAYER
from codegen.support.errors import Obstacle, Refusal
from codegen.target.options import Options


@dataclass(frozen=True)
class Choices:
    # One for each layer that needs code and has a kernel, in order.
    choices: tuple[Choice, ...]
    obstacles: tuple[Obstacle, ...]


def select_kernels(ops: Iterable[Op], options: Options, registry: Registry) -> Choices:
    """Mappers are not candidates here, but say why they left a layer out of its region."""
    backends = [PLUGIN, *_backend_order(options, registry)]
    choices, obstacles = [], []
    for op in ops:
        if is_free_view(op):
            continue
        choice = _choose(op, backends, registry)
        own = tuple(found for found in choice.candidates if not found.kernel.maps_to)
        if own:
            choices.append(replace(choice, candidates=own))
        else:
            cause = "; ".join(choice.passed_over) or (
                f"{op.kind} on {op.input(0).dtype} is supported only on constants"
            )
            obstacles.append(Obstacle(cause, REPLACE_LAYER, op.title))
    return Choices(tuple(choices), tuple(obstacles))


def select_mappers(ops: Iterable[Op], options: Options, registry: Registry) -> dict[Op, Choice]:
    """For the layers, views among them, that a vendor's graph is to take."""
    backends = [PLUGIN, *_backend_order(options, registry)]
    if not set(backends) & set(GRAPH_BACKENDS):
        return {}
    choices = {op: _choose(op, backends, registry) for op in ops}
    return {op: c for op, c in choices.items() if c.candidates and c.candidates[0].kernel.maps_to}


def _backend_order(options: Options, registry: Registry) -> list[str]:
    target = options.target
    for name in (*target.backends, *filter(None, [options.kernels])):
        if name not in registry.backends:
            raise Refusal(
                f"There is no back end {name!r}. Choose one of {', '.join(registry.backends)}."
            )
    own = list(dict.fromkeys((*target.backends, PORTABLE)))
    if options.kernels is None:
        return own
    if options.kernels == CMSIS_NN and MLI not in own:
        return list(dict.fromkeys((CMSIS_NN, *own)))
    if options.kernels not in own:
        raise Refusal(
            f"Target {target.name} cannot run {options.kernels} kernels. "
            f"Choose one of {', '.join(own)}, or another target."
        )
    return own[own.index(options.kernels) :]


def _choose(op: Op, backends: Sequence[str], registry: Registry) -> Choice:
    signature = operator_of(op).signature(op)
    candidates: list[Candidate] = []
    passed_over: list[str] = []
    for backend in backends:
        reasons = []
        for kernel in registry.find(backend, op.kind, signature):
            if kernel.maps_to and kernel.maps_to not in backends:
                continue
            rule = kernel.unmet_rule(op)
            if rule is None:
                candidates.append(Candidate(op, kernel.maps_to or backend, kernel))
            elif not kernel.is_first:
                reasons.append(f"{backend} {kernel.name} needs {rule.statement}")
        if not candidates:
            passed_over += reasons
    candidates.sort(
        key=lambda found: (
            found.kernel not in registry.backends[PLUGIN] and not found.kernel.is_first
        )
    )
    return Choice(tuple(candidates), tuple(passed_over))
