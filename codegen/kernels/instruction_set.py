"""An instruction set: everything that the compiler knows about one family of cores."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codegen.ir import DType
from codegen.kernels.assembly.listing import RoutineBuilder
from codegen.kernels.backend import Backend
from codegen.kernels.nests.microkernel import Microkernel, NestCycles
from codegen.kernels.protocol import Kernel
from codegen.target import Core


class Guard(NamedTuple):
    """An `#error` that stops a build for a core that lacks the instructions."""

    # A preprocessor expression that is true on such a core.
    fails_if: str
    # What is missing, and a way out.
    message: str


class Intrinsics(NamedTuple):
    """What a set's C takes from the compiler's own header, which `verify` does not parse."""

    header: str
    types: tuple[str, ...]
    # A regular expression for the names of its functions.
    functions: str


@dataclass(frozen=True)
class InstructionSet:
    """A set takes effect once it is in `registry.INSTRUCTION_SETS`, and a target lists it.

    Its C and assembly are *helpers*, each known by the path NAME/HELPER. A helper is looked up in
    `routines`, then in `sources`, and is otherwise `templates/isa/NAME/helpers/HELPER.c.j2`,
    with `templates` in place of NAME if that is given.
    """

    name: str
    # Fitted to a core. Each one's `Packing` names the helpers that copy and fill its input.
    microkernels: Callable[[Core], Iterable[Microkernel]]
    # Printed before the first of its helpers that a model uses. Plain C99 needs none.
    guard: Guard | None = None
    # Helpers in assembly.
    routines: Mapping[str, RoutineBuilder] = field(default_factory=dict)
    # Helpers in C, as the text of a template that defines the function `name`.
    sources: Mapping[str, str] = field(default_factory=dict)
    # The folder under `templates/isa` that has its helpers, if sets share one.
    templates: str = ""
    # More names for those templates, such as a core's intrinsics.
    vocabulary: Callable[[Core], Mapping[str, object]] = lambda _: {}
    intrinsics: Intrinsics | None = None
    # Whether its code cannot do without loads and stores at any address.
    needs_unaligned: bool = False
    # For a type of values, the helper clamp(values, count, low, high), which works in place and
    # touches nothing past `count`. A type that is left out gets a plain loop.
    clamps: Mapping[DType, str] = field(default_factory=dict)
    # What the nests' own work costs on a core.
    nest_cycles: Callable[[Core], NestCycles] = lambda core: NestCycles().scaled(
        core.table.c_factor
    )
    # Kernels that need no nest.
    other_kernels: Callable[[Core], Iterable[Kernel]] = lambda _: ()
    # Kernels that are offered only when scales are not known until run time.
    general_kernels: tuple[Kernel, ...] = ()
    # What targets, `--kernels` and reports call it, if that is not `name`.
    public_name: str = ""
    # If its vector accesses must be aligned: to how many bytes. `contracts.py` says what follows.
    alignment: int = 0

    @property
    def backend_name(self) -> str:
        return self.public_name or self.name

    def nested_kernels(self, core: Core) -> tuple[Kernel, ...]:
        """The kernels that the nests make of its microkernels."""
        cycles = self.nest_cycles(core)
        own = (
            replace(micro, isa=self.name, core=core, cycles=cycles, alignment=self.alignment)
            for micro in self.microkernels(core)
        )
        return tuple(kernel for micro in own for kernel in micro.nest(micro))

    def backend(self, core: Core, specialises: bool = True) -> Backend:
        general = () if specialises else self.general_kernels
        kernels = (*self.nested_kernels(core), *self.other_kernels(core), *general)
        return Backend(self.backend_name, kernels, needs_unaligned=self.needs_unaligned)
