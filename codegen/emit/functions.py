"""Renders each layer's C function. Layers whose code comes out the same share one."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from codegen.emit.arithmetic import Arithmetic
from codegen.emit.environment import render
from codegen.emit.helpers import Helpers
from codegen.emit.layer_arguments import LayerArguments
from codegen.emit.schedule import Scope
from codegen.emit.syntax import reindented
from codegen.emit.totals import Total
from codegen.ir import Array, DType, Op
from codegen.ir.expressions import Value, expr
from codegen.kernels.arguments import has_arguments
from codegen.kernels.choice import Candidate
from codegen.ops.arithmetic.activation import activation
from codegen.plan.rows import reads_rows
from codegen.plan.schedule import Access, Buffer, Call, Plan, accesses, calls
from codegen.support.statuses import status_macros
from codegen.target.options import Options, Weights


class SliceArguments:
    """What templates know as `slice`. An argument is a number if every call agrees on it."""

    def __init__(self, layer_calls: Sequence[Call]) -> None:
        self._calls = [call.arguments for call in layer_calls]
        self._asked: set[str] = set()
        self._accesses = list(accesses(layer_calls))

    def __getitem__(self, name: str) -> Value:
        values = {arguments[name] for arguments in self._calls}
        if len(values) > 1:
            self._asked.add(name)
        return values.pop() if len(values) == 1 else expr(name)

    def each(self, *names: str) -> list[int]:
        """The values that the product of these takes."""
        return sorted({math.prod(arguments[name] for name in names) for arguments in self._calls})

    def ever(self, *names: str) -> bool:
        """Whether any of these is other than 0 in any call."""
        return any(arguments[name] for arguments in self._calls for name in names)

    def in_words(self, parameter: str) -> bool:
        """Whether every pixel of this operand is whole, aligned words."""
        return all(
            elements * a.dtype.size % 4 == 0
            for a in self._accesses
            if a.parameter == parameter
            for elements in (a.placed.origin, *a.placed.form[2:], *(step for _, step in a.advances))
        )

    def alignments(
        self, most: int, strides: Mapping[str, Sequence[int]], by_pixel: bool = True
    ) -> dict[str, tuple[int, ...]]:
        """The keyword `alignments` of a microkernel whose set aligns its buffers to `most` bytes,
        or no keyword if that is 0. `strides` has each pointer, and the strides by which the nest
        moves it. If the nest goes `by_pixel`, those of the slice's rows and pixels are implied."""

        def of_pointer(parameter: str) -> int:
            offsets = [most]
            for access in (own for own in self._accesses if own.parameter == parameter):
                at = access.placed
                moves = [at.origin, *(step for _, step in access.advances), *strides[parameter]]
                if by_pixel:
                    moves += [at.row_stride * (at.rows > 1), at.pixel_stride * (at.columns > 1)]
                offsets += [elements * access.dtype.size for elements in moves]
            return math.gcd(*offsets)

        return {"alignments": tuple(map(of_pointer, strides))} if most else {}

    def parameters(self) -> tuple[str, ...]:
        """Those that differ between calls, of the ones that the template has asked for."""
        return tuple(name for name in self._calls[0] if name in self._asked)


@dataclass
class Function:
    name: str
    pointers: tuple[Access, ...]
    integers: tuple[str, ...]
    body: str
    can_fail: bool
    # Under --weights separate: what it is given of the blob, and whether its bodies need the rest.
    numbers: tuple[tuple[str, DType], ...]
    takes_blob: bool
    users: list[Op] = field(default_factory=list)

    @property
    def activation(self) -> str:
        return activation(self.users[0]).lower()


class Functions:
    def __init__(self, symbols: Mapping[Buffer, str], options: Options) -> None:
        self._symbols, self._options, self._name = symbols, options, options.name
        self._distinct: dict[object, Function] = {}
        self.helpers = Helpers(options.target.core, options.name)
        self._is_separate = options.weights is Weights.SEPARATE
        # Every layer's arguments from its scales, by their names in the blob.
        self.numbers: dict[str, Array] = {}

    @property
    def rendered(self) -> list[Function]:
        """Each follows those that it calls."""
        return list(self._distinct.values())

    def scope(self, plan: Plan, is_body: bool = False) -> Scope:
        by_step: dict[Candidate, list[Call]] = {step: [] for step in plan.schedule.steps}
        for call in calls(plan.schedule.body):
            by_step[call.step].append(call)
        functions = {}
        for step, layer_calls in by_step.items():
            if reads_rows(step):
                continue
            bodies = [self.scope(body, True) for body in plan.bodies.get(step.op.index, ())]
            function = self.function_of(step, layer_calls, bodies)
            types = tuple((a.parameter, a.use, a.dtype) for a in function.pointers)
            key = (function.body, types, function.integers, function.numbers)
            functions[step] = self._distinct.setdefault(key, function)
            functions[step].users.append(step.op)
        return Scope(plan, self._options, is_body, functions, self._symbols)

    def function_of(
        self, step: Candidate, layer_calls: list[Call], bodies: list[Scope]
    ) -> Function:
        lowering, op, pointers = step.lowering, step.op, layer_calls[0].accesses
        of_slices = SliceArguments(layer_calls)
        of_blob = LayerArguments(op, lowering.parameters) if has_arguments(op) else None
        layer: dict[str, Any] = of_blob.context if of_blob else {**lowering.parameters, "op": op}
        context = {
            "helper": self.helpers,
            "compute": Arithmetic(layer["op"], self.helpers),
            "Total": Total,
            "bodies": bodies,
            "model_name": self._name,
            "statuses": status_macros(self._name),
            **layer,
            "slice": of_slices,
        }
        body = reindented(render(lowering.template, **context))
        used = _identifiers(body)
        # Folding can leave an operand unused, which compilers warn of.
        unused = "".join(f"    (void){a.parameter};\n" for a in pointers if a.parameter not in used)
        numbers = [own for own in of_blob.arguments.values() if own.name in used] if of_blob else []
        self.numbers.update((f"{op.label}_{own.name}", own.value) for own in numbers)
        return Function(
            name=f"run_{op.label}",
            pointers=pointers,
            integers=tuple(name for name in of_slices.parameters() if name in used),
            body=unused + body,
            can_fail=lowering.can_fail,
            numbers=tuple((own.name, own.dtype) for own in numbers),
            takes_blob=self._is_separate and bool(bodies) and "blob" in used,
        )


def _identifiers(code: str) -> set[str]:
    """The words of some C, apart from those in its comments."""
    return set(re.findall(r"\w+", re.sub(r"(?s)/\*.*?\*/", "", code)))
