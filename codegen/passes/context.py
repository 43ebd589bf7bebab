"""What a pass is, and what it is given besides its graph."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from codegen.ir import Graph, Op
from codegen.ops import operator_of
from codegen.passes.prepare.expand_layers import Numbering
from codegen.passes.prepare.name_layers import Labeller
from codegen.target.options import Options


@dataclass(frozen=True)
class Context:
    # The graph that the first pass takes.
    source: Graph
    options: Options
    numbering: Numbering
    labeller: Labeller
    # Gives the mapper of each layer that a vendor's graph can take.
    mappers: Callable[[Iterable[Op]], Mapping[Op, Any]] = lambda _: {}
    # The kinds of layer for which a plug-in has a kernel.
    plugged: frozenset[str] = frozenset()
    # Estimates the cycles of a whole layer.
    cycles: Callable[[Op], int] = lambda op: operator_of(op).macs(op) + op.output.count

    @classmethod
    def alone(cls, graph: Graph, options: Options) -> "Context":
        """For running a pass outside a compile."""
        return cls(graph, options, Numbering(graph), Labeller(op.label for op in graph.all_ops))


class Pass(NamedTuple):
    run: Callable[[Graph, Context], Graph]
    # Whether a compile with these options runs it.
    applies: Callable[[Options], bool] = lambda _: True

    @property
    def name(self) -> str:
        return self.run.__name__
