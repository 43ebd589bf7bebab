"""How consecutive instalments share out a stretch of the schedule."""

from dataclasses import dataclass

from codegen.plan.schedule import Loop, Node


@dataclass(frozen=True)
class SingleInstalment:
    """Nodes that one instalment does whole."""

    nodes: tuple[Node, ...]

    @property
    def count(self) -> int:
        return 1


@dataclass(frozen=True)
class SharedIterations:
    """A loop of which each instalment does this many iterations, and the last perhaps fewer."""

    loop: Loop
    iterations: int

    @property
    def count(self) -> int:
        return -(-self.loop.count // self.iterations)


@dataclass(frozen=True)
class SplitIterations:
    """A loop of which each iteration takes several instalments."""

    loop: Loop
    parts: tuple["Instalments", ...]

    @property
    def count(self) -> int:
        return self.loop.count * sum(part.count for part in self.parts)


Instalments = SingleInstalment | SharedIterations | SplitIterations
