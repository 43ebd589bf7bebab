"""Speeds up many runs of `host`'s C with this machine's vector unit, where no result changes.

Integer layers give the same bits on every back end of ours. Float layers do not, since the vector
kernels fuse their products and add in another order, so those keep `host`'s own code.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from codegen.emit.build import Build, build
from codegen.harness.run.tools import run_tool, runs_here
from codegen.kernels.choice import Candidate, Choice
from codegen.kernels.cost import whole_layer
from codegen.kernels.registry import PORTABLE, backends_for
from codegen.kernels.select import Selector
from codegen.plan.schedule import call_counts
from codegen.support.errors import Refusal
from codegen.target import Target, load_target

# The fastest first.
_VECTOR_TARGETS = ("cortex-a76", "cortex-a53", "x86-avx2")
# Vector code takes seconds longer to plan and compile. It must save more than that, which it does
# once the runs of plain C are estimated at this many cycles in all.
_LEAST_CYCLES = 3 * 10**10
# Float layers may get slower under `_PLAIN_FLOATS`, so they must be a small part of the work.
_LEAST_INTEGER_SHARE = 0.75
# Where the processor has FMA, a compiler would use it in plain C too. GCC 12's vectoriser does so
# in spite of the first flag.
_PLAIN_FLOATS = ("-ffp-contract=off", "-fno-tree-vectorize")


def faster_build(plain: Build, runs: int) -> Build:
    """One with the same results. It is `plain`, unless another repays its making in these runs."""
    options, steps = plain.options, plain.plan.schedule.steps
    if options.port or options.kernels or options.target != load_target("host"):
        return plain
    cycles = {step: whole_layer(step, options.target.flash).cycles for step in steps}
    in_integers = sum(count for step, count in cycles.items() if _is_exact(step))
    least = max(_LEAST_INTEGER_SHARE * plain.plan.total_cycles, _LEAST_CYCLES / max(runs, 1))
    if in_integers < least:
        return plain
    vector = native_vector_target()
    return with_vector_integers(plain, vector) if vector else plain


def native_vector_target() -> Target | None:
    """The fastest one that this machine's compiler can build for, and its processor can run."""
    return next(filter(_is_native, map(load_target, _VECTOR_TARGETS)), None)


def _is_native(target: Target) -> bool:
    toolchain = target.toolchain
    if toolchain.runner or not shutil.which(toolchain.compiler):
        return False
    empty_file = [toolchain.compiler, *toolchain.flags, *_PLAIN_FLOATS, "-E", "-xc", os.devnull]
    return run_tool(empty_file, Path()).returncode == 0 and runs_here(target)


def with_vector_integers(plain: Build, vector: Target) -> Build:
    """`plain`, with the kernels of the target `vector` in its integer layers if that is safe."""
    host, flags = plain.options.target, (*vector.toolchain.flags, *_PLAIN_FLOATS)
    # The other layers' helpers are printed for the core, so its registers stay as they were.
    unit = vector.core.model_dump(include={"dot_product", "timings"})
    changes = {
        "core": host.core.model_copy(update=unit),
        "toolchain": vector.toolchain.model_copy(update={"flags": flags}),
    }
    options = replace(plain.options, target=vector.model_copy(update=changes))
    selector = Selector(backends_for(options), (), options.goal, vector.flash)

    def chosen_again(choice: Choice) -> Choice:
        first = choice.candidates[0]
        found = next(selector.kernels([first.op])) if _is_exact(first) else None
        return found if isinstance(found, Choice) else choice

    choices = tuple(map(chosen_again, plain.analysis.choices))
    analysis = replace(plain.analysis, options=options, backends=selector.backends, choices=choices)
    try:
        faster = build(analysis)
    except Refusal:
        # The vector kernels may not fit a budget such as --ram.
        return plain
    # The new plan may give a float layer another form or other slices, and so other roundings.
    return faster if _inexact_calls(faster) == _inexact_calls(plain) else plain


def _is_exact(step: Candidate) -> bool:
    """Whether any of our kernels gives the same bits. A plug-in's is the user's own choice."""
    return _has_only_integers(step) and step.backend == PORTABLE


def _has_only_integers(step: Candidate) -> bool:
    op = step.op
    return not op.bodies and all(t.dtype.is_integer for t in (*op.present_inputs, op.output))


def _inexact_calls(built: Build) -> dict[Candidate, int]:
    """How often each layer that is not all integers is called, with its kernel."""
    counts = call_counts(built.plan.schedule.body).items()
    return {step: count for step, count in counts if not _has_only_integers(step)}
