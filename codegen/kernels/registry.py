"""The back ends that there are, and those that one compile uses."""

from dataclasses import replace

from codegen.kernels.backend import Backend
from codegen.kernels.general import generalised
from codegen.kernels.instruction_set import InstructionSet
from codegen.kernels.isa.arm_dsp import ARM_DSP
from codegen.kernels.isa.helium import HELIUM
from codegen.kernels.isa.mac16 import MAC16
from codegen.kernels.isa.pie import PIE
from codegen.kernels.isa.scalar import SCALAR
from codegen.kernels.isa.simd import AVX2, NEON
from codegen.kernels.portable.weighted.small_weights import declining
from codegen.kernels.vendor import acl, cmsis_nn, mli, tim_vx
from codegen.support.errors import Refusal
from codegen.target import Target
from codegen.target.options import Options

# To add an instruction set, add it here.
INSTRUCTION_SETS = {isa.name: isa for isa in (ARM_DSP, HELIUM, SCALAR, AVX2, NEON, PIE, MAC16)}
# The back end that every target falls back to.
PORTABLE = SCALAR.backend_name
PLUGIN = "plugin"


def builtin_backends(
    target: Target, specialises: bool = True, *, only_listed: bool = False
) -> dict[str, Backend]:
    """Our own and the vendors', whether or not the target can run them.

    Making kernels takes time, so with `only_listed` a set that the target does not list has none.
    """

    def of_set(isa: InstructionSet) -> Backend:
        is_wanted = not only_listed or isa.backend_name in (*target.backends, PORTABLE)
        return isa.backend(target.core, specialises) if is_wanted else Backend(isa.backend_name, ())

    backends = (
        *map(of_set, INSTRUCTION_SETS.values()),
        acl.backend(target),
        cmsis_nn.backend(target),
        *mli.backends(target),
        tim_vx.BACKEND,
    )
    return {b.name: replace(b, kernels=tuple(map(declining, b.kernels))) for b in backends}


def backends_for(options: Options) -> tuple[Backend, ...]:
    """In the target's order, from the one that --kernels names."""
    target, first = options.target, options.kernels
    known = builtin_backends(target, options.specialises, only_listed=True)
    for name in (*target.backends, *filter(None, [first])):
        if name not in known:
            raise Refusal(f"There is no back end {name!r}. Choose one of {', '.join(known)}.")
    own = mli.with_one_version([*target.backends, PORTABLE], target, first)
    # The harness links one C library.
    calls_c = any(library.header for name in own if (library := known[name].library))
    if first and first not in own and known[first].is_optional and not calls_c:
        own.insert(0, first)
    if first and first not in own:
        raise Refusal(
            f"Target {target.name} cannot run {first} kernels. "
            f"Choose one of {', '.join(own)}, or another target."
        )
    backends = tuple(known[name] for name in own[own.index(first or own[0]) :])
    _check_alignment(target, [backend.name for backend in backends])
    return backends if options.specialises else tuple(map(generalised, backends))


def _check_alignment(target: Target, backends: list[str]) -> None:
    for isa in (own for own in INSTRUCTION_SETS.values() if own.backend_name in backends):
        for name, memory in target.writable.items():
            if memory.alignment < isa.alignment:
                raise Refusal(
                    f"{isa.backend_name} needs buffers that are aligned to {isa.alignment} bytes. "
                    f"Set memories.{name}.alignment = {isa.alignment} in the target file."
                )
