"""Prints a schedule as C: its calls, copies, waits and loops, and the addresses that they use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from codegen.emit.syntax import c_type, memory_name
from codegen.ir import DType
from codegen.ir.expressions import Precedence, Value, bracketed, expr, invoke
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.choice import Candidate
from codegen.plan.rows import reads_rows
from codegen.plan.schedule import (
    Access,
    Buffer,
    Call,
    Copy,
    Group,
    Loop,
    Node,
    Plan,
    Wait,
    accesses,
    call_counts,
)
from codegen.target import MAIN_MEMORY
from codegen.target.options import Arena, Options

if TYPE_CHECKING:
    from codegen.emit.functions import Function

# The variables of nested loops, outermost first.
_LOOP_VARIABLES = "ijklmnpqrstuvw"

# The index of each enclosing loop, outermost first. That of a loop of one iteration is 0.
Indices = tuple[Value, ...]


def union_member(dtype: DType) -> str:
    """A memory is a union of arrays, one for each type of element. This names one, as `i8`."""
    return f"{dtype[0]}{dtype.size * 8}"


@dataclass(frozen=True, eq=False)
class Scope:
    """One plan and the C names of what it uses: the model's own, or that of a loop or a branch."""

    plan: Plan
    options: Options
    # Whether this is the body of a loop or a branch, whose buffers lie in that layer's scratch.
    is_body: bool
    # The step that reads rows has no function here, since the user defines it.
    functions: Mapping[Candidate, "Function"]
    # The C array of each constant.
    symbols: Mapping[Buffer, str]

    @cached_property
    def types(self) -> dict[Buffer, DType]:
        """The C type of each buffer's elements."""
        schedule = self.plan.schedule
        used = {a.buffer: a.dtype.scalar for a in accesses(schedule.body) if not a.buffer.constant}
        return {buffer: dtype.scalar for buffer, dtype in schedule.end_types.items()} | used

    @property
    def can_fail(self) -> bool:
        """Whether the statements set `status`, which must then be declared before them."""
        return any(function.can_fail for function in self.functions.values())

    def start_name(self, buffer: Buffer) -> str:
        """The enumerator that says where a buffer starts."""
        return ("BODY_" if self.is_body else "") + buffer.name.upper()

    def start(self, buffer: Buffer) -> int:
        """That enumerator's value, in elements of the buffer's own type."""
        return self.plan.offsets[buffer] // self.types[buffer].size

    def address(self, buffer: Buffer, offset: Value = 0) -> str:
        """A pointer to the element at `offset` in a buffer."""
        if buffer.constant:
            return f"&{self.symbols[buffer]}[{offset}]" if offset else self.symbols[buffer]
        index, dtype = expr(self.start_name(buffer)) + offset, self.types[buffer]
        if self.is_body:
            return f"({c_type(dtype)} *)frame + {bracketed(index, Precedence.PRODUCT)}"
        return f"&{self._memory(buffer.memory)}{union_member(dtype)}[{index}]"

    def statements(self) -> str:
        """The whole schedule, one statement to a line and not yet indented."""
        nodes = self.plan.schedule.body
        # Once one layer has a heading, a call without one would seem to belong to that layer.
        has_headings = any(isinstance(node, Group) for node in nodes)
        lines: list[str] = []
        for node in nodes:
            if has_headings and isinstance(node, Call):
                lines.append(f"/* {node.step.op.label} */")
            lines += self.lines([node], ())
        return "\n".join(lines)

    def _memory(self, memory: str) -> str:
        """What stands before a member of the memory's union."""
        name, arena = memory_name(memory), self.options.arena
        if arena is Arena.INSTANCE:
            return f"self->{name}."
        return f"{name}->" if arena is Arena.CALLER and memory == MAIN_MEMORY else f"{name}."

    def lines(self, nodes: Iterable[Node], indices: Indices) -> Iterator[str]:
        """The statements for some nodes, inside loops with these indices."""
        for node in nodes:
            match node:
                case Loop():
                    inner = entered(indices, [node.count])
                    yield from _in_loops(inner, [node.count], self.lines(node.body, inner))
                case Group():
                    yield f"/* {self._heading(node)} */"
                    yield from self.lines(node.body, indices)
                case Copy():
                    yield from self._copy(node, indices)
                case Wait():
                    yield f"{self.options.name}_copy_wait();"
                case Call() if reads_rows(node.step):
                    yield self._watched("STEP", node, self._read_rows(node, indices))
                case Call():
                    yield self._call(node, indices)

    @cached_property
    def _call_counts(self) -> Mapping[Candidate, int]:
        return call_counts(self.plan.schedule.body)

    def _heading(self, group: Group) -> str:
        first, last = group.steps[0].op.label, group.steps[-1].op.label
        if len(group.steps) > 1:
            return f"{first} to {last}: {len(group.steps)} layers take turns, a few rows at a time"
        slices = self._call_counts[group.steps[0]]
        return f"{first}, in {slices} slices" if slices > 1 else first

    def _pointer(self, access: Access, indices: Indices, own_strides: Sequence[int] = ()) -> str:
        """`own_strides` are those of a copy's own loops, which are inside the schedule's."""
        strides = [*(in_buffer for _, in_buffer in access.advances), *own_strides]
        # A complex element is two scalars in the C.
        scalars = access.dtype.size // access.dtype.scalar.size
        offset = _moved(access.placed.origin * scalars, indices, [s * scalars for s in strides])
        return self.address(access.buffer, offset)

    def _copy(self, copy: Copy, indices: Indices) -> Iterator[str]:
        length, loops = copy.strided()
        counts = [count for count, _, _ in loops]
        inner = entered(indices, counts)
        call = invoke(
            "memmove" if copy.immediate else f"{self.options.name}_copy_start",
            self._pointer(copy.target, inner, [stride for _, _, stride in loops]),
            self._pointer(copy.source, inner, [stride for _, stride, _ in loops]),
            length * copy.source.dtype.size,
        )
        return _in_loops(inner, counts, [f"{call};"])

    def _call(self, call: Call, indices: Indices) -> str:
        function = self.functions[call.step]
        invocation = invoke(
            function.name,
            *(self._pointer(access, indices) for access in call.accesses),
            *(call.arguments[name] for name in function.integers),
            *(f"blob->{call.step.op.label}_{name}" for name, _ in function.numbers),
            *(["blob"] if function.takes_blob else []),
        )
        if not self.is_body:
            return self._watched("TRY" if function.can_fail else "STEP", call, invocation)
        # The hooks see a loop or a branch as one call, so the calls inside it are not wrapped.
        if function.can_fail:
            return f"status = first_failure(status, {invocation});"
        return f"{invocation};"

    def _read_rows(self, call: Call, indices: Indices) -> Value:
        (access,), layout = call.accesses, call.step.lowering.layout
        assert isinstance(layout, Rowwise)
        width = layout.output_width
        strides = [in_tensor // width for in_tensor, _ in access.advances]
        return invoke(
            f"{self.options.name}_read_rows",
            *(["self"] if self.options.arena is Arena.INSTANCE else []),
            self._pointer(access, indices),
            _moved(access.region.origin // width, indices, strides),
            access.region.rows,
        )

    def _watched(self, macro: str, call: Call, invocation: Value) -> str:
        """A call inside `NAME_STEP` or `NAME_TRY`, through which hooks can watch it."""
        return f"{self.options.name.upper()}_{macro}(layer_{call.step.op.label}, {invocation});"


def _moved(origin: int, indices: Indices, strides: Sequence[int]) -> Value:
    position: Value = origin
    for index, stride in zip(indices, strides, strict=True):
        position += index * stride
    return position


def entered(indices: Indices, counts: Sequence[int]) -> Indices:
    """The indices inside further loops with these counts."""
    variables = zip(_LOOP_VARIABLES[len(indices) :], counts, strict=False)
    return (*indices, *(expr(name) if count > 1 else 0 for name, count in variables))


def _in_loops(indices: Indices, counts: Sequence[int], body: Iterable[str]) -> Iterator[str]:
    """The body inside the loops that the last of `indices` belong to."""
    own = zip(indices[len(indices) - len(counts) :], counts, strict=True)
    heads = [f"for (int {at} = 0; {at} < {count}; {at}++) {{" for at, count in own if count > 1]
    yield from (*heads, *body, *["}"] * len(heads))
