"""Ranks the kernels that can run each layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from codegen.ir import Op
from codegen.kernels.backend import Backend
from codegen.kernels.choice import Candidate, Choice
from codegen.kernels.cost import whole_layer
from codegen.kernels.protocol import Kernel
from codegen.kernels.ranking import ranked
from codegen.kernels.registry import PLUGIN
from codegen.ops import is_free_view, operator_of
from codegen.ops.checks import REPLACE_LAYER
from codegen.support.errors import Obstacle
from codegen.target import Memory
from codegen.target.options import Goal


@dataclass(frozen=True)
class Selector:
    """A plug-in or a vendor's library is the user's own choice, so it keeps its place in the order.
    Between our kernels, the cost decides."""

    backends: tuple[Backend, ...]
    plugins: Sequence[Kernel]
    goal: Goal
    flash: Memory = field(default_factory=Memory)
    # The code that a candidate would add. It is asked for only when flash is the goal.
    code_bytes: Callable[[Candidate], int] = lambda _: 0

    def exact(self) -> "Selector":
        """Without kernels whose differences would build up unseen from turn to turn of a loop."""
        backends = tuple(backend for backend in self.backends if not backend.tolerance)
        return replace(
            self, backends=backends, plugins=[k for k in self.plugins if not k.tolerance]
        )

    def kernels(self, ops: Iterable[Op]) -> Iterator[Choice | Obstacle]:
        """Mappers are not candidates here, but say why they left a layer out of its region."""
        for op in (op for op in ops if not is_free_view(op)):
            choice = self._choose(op)
            if own := tuple(found for found in choice.candidates if not found.kernel.maps_to):
                yield replace(choice, candidates=own)
            else:
                folded = f"{op.kind} on {op.input(0).dtype} is supported only on constants"
                yield Obstacle(_summary(choice.passed_over) or folded, REPLACE_LAYER, op.title)

    def cycles(self, op: Op) -> int:
        """Of the best kernel for the whole layer, or 0 if there is none."""
        found = (
            each for each in self.kernels([] if op.bodies else [op]) if isinstance(each, Choice)
        )
        return sum(whole_layer(choice.candidates[0], self.flash).cycles for choice in found)

    def mappers(self, ops: Iterable[Op]) -> dict[Op, Choice]:
        """For the layers, views among them, that a vendor's graph is to take."""
        choices = ((op, self._choose(op)) for op in ops)
        return {op: c for op, c in choices if c.candidates and c.candidates[0].kernel.maps_to}

    def _choose(self, op: Op) -> Choice:
        signature, names = operator_of(op).signature(op), ["", *(b.name for b in self.backends)]
        candidates: list[Candidate] = []
        passed_over: list[str] = []
        backends = (Backend(PLUGIN, tuple(self.plugins)), *self.backends)
        for is_ours, tier in groupby(backends, lambda b: b.name != PLUGIN and not b.library):
            found: list[Candidate] = []
            for backend in tier:
                reasons = []
                for kernel in backend.find(op.kind, signature):
                    if kernel.maps_to not in names:
                        continue
                    if rule := kernel.unmet_rule(op):
                        reasons.append(f"{backend.name} {kernel.name} needs {rule.statement}")
                    else:
                        name = kernel.maps_to or backend.name
                        # Our kernels share one precedence, and each other kernel has its own.
                        precedence = len(candidates) + (0 if is_ours else len(found))
                        forms = kernel.fitted(op)
                        found += (Candidate(op, name, form, precedence) for form in forms)
                passed_over += [] if candidates or found else reasons
            candidates += (
                ranked(found, self.goal, self.flash, self.code_bytes) if is_ours else found
            )
        return Choice(tuple(candidates), tuple(dict.fromkeys(passed_over)))


def _summary(reasons: Sequence[str]) -> str:
    needs = {reason.partition(" needs ")[2] for reason in reasons}
    is_shared = len(needs) == 1 < len(reasons)
    return f"every kernel needs {needs.pop()}" if is_shared else "; ".join(reasons)
