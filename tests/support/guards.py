"""Checks the layers of one build, with unused bytes on both sides of every buffer."""

from dataclasses import replace

from codegen.emit.build import Build
from codegen.emit.sources import render_sources
from codegen.harness.verify.layers import verify_layers
from codegen.harness.verify.stimuli import stimuli
from tests.support.compiling import faults

# Wider than any vector, and a multiple of any alignment.
_GUARD = 64


def guarded(compiled):
    """Of a plan of whole layers. The taps fill the gaps with junk, and see any write to them.

    An analysis will do in place of a build, and saves writing the C twice.
    """
    plan, offsets = compiled.plan, {}
    sizes = dict.fromkeys(plan.sizes, _GUARD)
    unit = max(8, compiled.options.target.ram.alignment)
    for buffer in plan.offsets:
        offsets[buffer] = sizes[buffer.memory]
        sizes[buffer.memory] += buffer.size + -buffer.size % unit + _GUARD
    plan = replace(plan, offsets=offsets, sizes=sizes)
    sources, *_ = render_sources(compiled.graph, plan, compiled.options)
    if isinstance(compiled, Build):
        return replace(compiled, plan=plan, sources=sources)
    return Build(compiled, plan, sources)


def telling_cases(graph, seed=0):
    cases = stimuli(graph, seed)
    return {name: cases[name] for name in ("noise", "smooth with noise", "mixed extremes")}


def layer_faults(compiled):
    result = verify_layers(compiled, telling_cases(compiled.graph))
    found = faults(result)
    assert found or all(layer.compared for layer in result.layers)
    return found
