"""Which tensors lie inside which, once a graph's views are taken as such."""

from codegen.ir import Graph, Op, Tensor
from codegen.ops import is_free_view, operator_of


class Storage:
    """A tensor's owner is the one that has memory of its own, which may be itself."""

    def __init__(self, graph: Graph | None = None) -> None:
        self._parents: dict[int, tuple[Tensor, int]] = {}
        for op in filter(is_free_view, graph.ops if graph else ()):
            self.share(op)

    def share(self, op: Op) -> None:
        for part, whole, offset in operator_of(op).aliases(op):
            self._parents[self.owner(part).id] = (whole, offset)

    def owner(self, tensor: Tensor) -> Tensor:
        return self._place(tensor)[0]

    def offset(self, tensor: Tensor) -> int:
        """Bytes from the start of its owner."""
        return self._place(tensor)[1]

    def fills_owner(self, tensor: Tensor) -> bool:
        return self.owner(tensor).nbytes == tensor.nbytes

    def _place(self, tensor: Tensor) -> tuple[Tensor, int]:
        owner, offset = tensor, 0
        while owner.id in self._parents:
            owner, inner = self._parents[owner.id]
            offset += inner
        if owner is not tensor:
            # A long chain of views is then walked once.
            self._parents[tensor.id] = (owner, offset)
        return owner, offset
