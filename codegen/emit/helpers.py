"""The helper functions that templates pull in as they render."""

from collections.abc import Hashable, Mapping

from codegen.emit.environment import render
from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine
from codegen.kernels.nests.contracts import Contract
from codegen.kernels.protocol import TemplateText
from codegen.kernels.registry import INSTRUCTION_SETS
from codegen.target import Core

_PLAIN_CLAMP = "scalar/bound_values"


class Helpers:
    """The shared functions that a model's layers call. Each is rendered once, and only if used."""

    def __init__(self, core: Core, prefix: str) -> None:
        self.core, self.prefix = core, prefix
        self._names: dict[Hashable, str] = {}
        # Each follows those that it calls.
        self.usual_sources: list[str] = []
        # The instruction sets whose guard is among them.
        self._guarded: set[str] = set()
        # Those in assembly, by their C names.
        self.routines: dict[str, Routine] = {}

    @property
    def sources(self) -> list[str]:
        """The routines' variants for unusual flags come last, where a reader can skip them."""
        varied = {name: own for name, own in self.routines.items() if own.listing.variant}
        variants = [render("routine_variants.c.j2", routines=varied).strip()] if varied else []
        return self.usual_sources + variants

    @property
    def assembly_bytes(self) -> int:
        return sum(routine.listing.code_bytes for routine in self.routines.values())

    @property
    def alignment(self) -> int:
        """What the sets in use need of each buffer, in bytes, or 0 if they need nothing."""
        return max((INSTRUCTION_SETS[owner].alignment for owner in self._guarded), default=0)

    def __call__(
        self, path: str, name: str = "", contract: Contract | None = None, **parameters: Hashable
    ) -> str:
        """Pulls in the helper OWNER/HELPER, and returns its C name.

        If the owner is an instruction set, that says where the helper's code is. Otherwise it is
        the template `OWNER/helpers/HELPER.c.j2`. A helper with parameters needs a `name` that is
        unique to them. If the same helper is asked for again, it keeps its first name. A
        microkernel's parameters are the fields of its nest's `contract`.
        """
        parameters |= vars(contract) if contract else {}
        key = (path, *sorted(parameters.items()))
        if key not in self._names:
            owner, stem = path.split("/")
            isa, name = INSTRUCTION_SETS.get(owner), name or stem
            if isa and isa.guard and owner not in self._guarded:
                self._guarded.add(owner)
                self.usual_sources.append(render("guard.c.j2", guard=isa.guard).strip())
            if isa and stem in isa.routines:
                # A symbol in assembly is external, and so gets the model's prefix.
                self._names[key] = name = f"{self.prefix}_asm_{name}"
                routine = isa.routines[stem](self.core, **parameters)
                source = self._assembled(routine, name, parameters)
            else:
                if name in self._names.values():
                    # A nest gives one name to the microkernels of two sets, if layers take both.
                    name = f"{name}_{owner}"
                self._names[key] = name
                text = isa and isa.sources.get(stem)
                folder = (isa and isa.templates) or owner
                template = TemplateText(text) if text else f"{folder}/helpers/{stem}.c.j2"
                known = isa.vocabulary(self.core) if isa else {}
                source = render(template, name=name, helper=self, **known, **parameters)
            self.usual_sources.append(source.strip())
        return self._names[key]

    def clamp(self, isa: str, dtype: DType) -> str:
        """Pulls in that instruction set's clamp(values, count, low, high) for this type."""
        path = INSTRUCTION_SETS[isa].clamps.get(dtype, _PLAIN_CLAMP)
        return self(path, f"bound_{dtype}" if path == _PLAIN_CLAMP else "", dtype=dtype)

    def _assembled(self, routine: Routine, name: str, parameters: Mapping[str, Hashable]) -> str:
        self.routines[name] = routine
        for needed in routine.needs:
            self(needed)
        signature = f"{routine.returns} {name}({routine.parameters})"
        return render("routine.c.j2", routine=routine, name=name, signature=signature, **parameters)
