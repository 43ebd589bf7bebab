"""The kernels that can run a layer, as selection hands them to the planner."""

from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir import Op, Tensor
from codegen.kernels.protocol import OUTPUT, Kernel, Lowering
from codegen.ops import operator_of


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel that can run a layer, in one of its forms."""

    op: Op
    backend: str
    kernel: Kernel
    # A candidate is used only if none with a lower number can be. Among those with the same number,
    # the planner's search chooses by cost.
    precedence: int = 0

    @cached_property
    def lowering(self) -> Lowering:
        return self.kernel.lower(self.op)

    @cached_property
    def macs(self) -> int:
        return operator_of(self.op).macs(self.op)

    @cached_property
    def pixels(self) -> int:
        return self.op.output.count // max((self.op.output.shape or (1,))[-1], 1)

    @cached_property
    def in_pieces(self) -> "Candidate":
        """This layer, in the form that suits a cascade of rows."""
        pieces = self.lowering.in_pieces
        return (
            replace(self, kernel=replace(self.kernel, lower=lambda _: pieces)) if pieces else self
        )

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Those that it reads or writes at run time, by parameter."""
        return {**self.lowering.inputs, OUTPUT: self.op.output}


@dataclass(frozen=True, eq=False)
class Choice:
    """The candidates for a layer, best first, and why any better kernel is not among them."""

    candidates: tuple[Candidate, ...]
    passed_over: tuple[str, ...] = ()

    def rivals(self, first: Candidate) -> tuple[Candidate, ...]:
        """`first`, and the later candidates that the search may take in its place."""
        later = self.candidates[self.candidates.index(first) + 1 :]
        return first, *(other for other in later if other.precedence == first.precedence)
