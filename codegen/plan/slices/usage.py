"""When each tensor's memory is first and last needed, by a sequence of layers."""

from collections.abc import Sequence

from codegen.ir import Graph, Tensor
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT
from codegen.ops.storage import Storage
from codegen.plan.rows import reads_rows


class Usage:
    """Tensors are known here by their owner's id, and times count layers."""

    def __init__(
        self, graph: Graph, steps: Sequence[Candidate], keep_io: bool, is_cut_later: bool = False
    ) -> None:
        """Any form of a layer will do in `steps`, since all of them use the same tensors.

        `is_cut_later` says that any call may be cut into slices once its buffers are placed.
        """
        self._is_cut_later = is_cut_later
        self.graph, self.steps, self.keep_io = graph, steps, keep_io
        self.storage = storage = Storage(graph)
        self.operands = [
            {name: storage.owner(tensor).id for name, tensor in step.tensors.items()}
            for step in steps
        ]
        # When input 0 is asked for by rows, if it is. It is then a tensor like any other.
        self.row_reader = next((time for time, s in enumerate(steps) if reads_rows(s)), None)
        # The inputs that the model's caller writes before a run.
        self.inputs = graph.inputs[self.row_reader is not None :]
        ends = [storage.owner(tensor) for tensor in (*self.inputs, *graph.outputs)]
        kept = [tensor for v in graph.variables for tensor in v.tensors]
        self.ends = {owner.id for owner in (*ends, *kept)}
        used = (storage.owner(tensor) for step in steps for tensor in step.tensors.values())
        self.tensors: dict[int, Tensor] = {owner.id: owner for owner in (*ends, *kept, *used)}
        # The tensors that several layers write part by part.
        outputs = (step.op.output for step in steps)
        self.joined = {storage.owner(t).id for t in outputs if storage.owner(t).id != t.id}

        self.first_use: dict[int, int] = {}
        self.last_use: dict[int, int] = {}
        self.last_write: dict[int, int] = {}
        for time, operands in enumerate(self.operands):
            self.last_write[operands[OUTPUT]] = time
            for owner in operands.values():
                self.first_use.setdefault(owner, time)
                self.last_use[owner] = time

        # Lifetimes, which also take in the time for which the caller needs inputs and outputs.
        self.born, self.dies = dict(self.first_use), dict(self.last_use)
        for position, owner in enumerate(end.id for end in ends):
            is_input = position < len(self.inputs)
            if is_input or keep_io:
                self.born[owner] = -1
            self.dies[owner] = self.dies.get(owner, -1) if is_input and not keep_io else len(steps)

        for tensor in kept:
            self.born[tensor.id], self.dies[tensor.id] = -1, len(steps)

    def is_new(self, time: int) -> bool:
        """Whether that layer's output has memory of its own, which nothing needed before."""
        owner = self.operands[time][OUTPUT]
        return owner not in self.joined and self.born[owner] == time

    def overwritable(self, time: int, step: Candidate, is_cut: bool) -> int | None:
        """An input that the output can lie exactly on top of, if `step` runs the layer."""
        operands = {name: self.storage.owner(tensor).id for name, tensor in step.tensors.items()}
        kind = step.op.output.dtype
        if (is_cut or self._is_cut_later) and step.lowering.in_place_whole:
            return None

        def allows(name: str) -> bool:
            tensor = step.tensors[name]
            # C lets two types share bytes only if they are characters.
            alike = tensor.dtype is kind or tensor.dtype.size == kind.size == 1
            return name in step.lowering.in_place and alike and self.storage.fills_owner(tensor)

        for owner in operands.values() if self.is_new(time) else ():
            names = (name for name, other in operands.items() if other == owner)
            if self.dies[owner] == time and all(map(allows, names)):
                return owner
        return None
