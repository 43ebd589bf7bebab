"""Runs any instruction set's microkernels against the reference, with guards around each buffer.

It knows no set by name. It asks each kernel's rules which layers of `sweep.py` it takes.
"""

import os
import random
import re
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.kernels.choice import Candidate, Choice
from codegen.kernels.portable.weighted.small_weights import declining
from codegen.kernels.registry import PORTABLE
from codegen.kernels.requantise.channels import prepare_channels
from codegen.kernels.requantise.epilogue import RoundingMode
from codegen.ops import operator_of
from codegen.target import builtin_targets, load_target
from tests.backends.sweep import COUNTS, FAMILIES, other_layers
from tests.support.builder import model
from tests.support.compiling import analysed, need_tools
from tests.support.guards import guarded, layer_faults

# One channel, and counts on each side of a multiple of any vector's lanes.
_TELLING_COUNTS = (1, 15, 16, 17)
# Unrolled intrinsics take many times as long to build as assembly. So unless LITE2C_NETWORKS asks
# for more, such a set gets counts below, at and past each width of vector and of block.
_FEWER_COUNTS = (1, 3, 8, 15, 16, 17, 28, 43, 70)
_LINEAR = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
# These kernels' layers come only from an ONNX file, or from a pass. Other tests run them.
_NOT_IN_SWEEP = re.compile("round_|recurrence|.*_rescaled|(add|sub)_s8_s16")


class Scaling(NamedTuple):
    rounding: str
    in_powers_of_two: bool = False
    # The mode that it must bring about in some layer with weights.
    mode: RoundingMode = RoundingMode.TWICE


SCALINGS = {
    "tflm": Scaling("tflm"),
    "onnx": Scaling("onnx", mode=RoundingMode.ONCE),
    "onnx with ties": Scaling("onnx", True, RoundingMode.TO_EVEN),
}


def targets_of(isa):
    """One built-in target for each core that puts the set first: the emulated ones, if any are."""
    targets = map(load_target, builtin_targets())
    own = [t for t in targets if (*t.backends, PORTABLE)[0] == isa.backend_name]
    by_flags = {}
    # A board has its core's flags, and differs only in its clock and its memories' sizes.
    for target in sorted([t for t in own if t.emulator] or own, key=lambda t: bool(t.ram.size)):
        by_flags.setdefault((target.toolchain.compiler, target.toolchain.flags), target.name)
    return list(by_flags.values())


def check_every_count(isa, target, families=FAMILIES):
    """Each layer that the set takes runs on its fastest kernel. Returns the families with one."""
    need_tools(target)
    kernels = _kernels(isa, target)
    names = {kernel.name for kernel in kernels}

    def is_taken(family):
        ops = _ops(analysed(model(*_layers(family, _TELLING_COUNTS)), target))
        return any(_takes(kernel, op) for kernel in kernels for op in ops)

    def on_the_set(choice):
        own = (c for c in choice.candidates if c.backend == isa.backend_name)
        return Choice(tuple(c for c in own if c.kernel.name in names) or choice.candidates)

    is_dear = isa.templates and "LITE2C_NETWORKS" not in os.environ
    found, counts = {}, _FEWER_COUNTS if is_dear else COUNTS
    for family in filter(is_taken, families):
        analysis = analysed(model(*_layers(family, counts)), target, ram=2**30)
        analysis = replace(analysis, choices=tuple(map(on_the_set, analysis.choices)))
        found[family] = layer_faults(guarded(analysis))
    assert found
    assert {family: faults for family, faults in found.items() if faults} == {}
    return set(found)


def check_every_kernel(isa, target, scaling):
    """Each kernel runs one layer that its rules allow, even if another kernel would be faster."""
    need_tools(target)
    rng, options = random.Random(repr(scaling)), {"rounding": scaling.rounding, "ram": 2**30}
    pool = _pool(scaling)
    ops = [op for op in _ops(analysed(model(*pool), target, **options)) if op.output.name]
    stack, chosen, unreached = [], {}, set()
    for kernel in _kernels(isa, target):
        if taken := [op for op in ops if _takes(kernel, op)]:
            stack += _alone(pool, int(rng.choice(taken).output.name), f"case_{len(chosen)}")
            chosen[stack[-1].output.name] = kernel
        elif not _NOT_IN_SWEEP.match(kernel.name):
            unreached.add(kernel.name)
    if scaling.rounding == "tflm":
        assert not unreached, f"Add layers to sweep.py for {sorted(unreached)}"

    def forced(choice):
        op = choice.candidates[0].op
        if not (kernel := chosen.pop(op.output.name, None)):
            return choice
        return Choice((Candidate(op, isa.backend_name, rng.choice(kernel.fitted(op))),))

    analysis = analysed(model(*stack), target, **options)
    analysis = replace(analysis, choices=tuple(map(forced, analysis.choices)))
    assert not chosen
    if linear := [op for op in _ops(analysis) if op.kind in _LINEAR and op.output.is_quantised]:
        steps = (own.epilogue.rescale for own in map(prepare_channels, linear) if own)
        assert scaling.mode in {step.rounding for step in steps if step}
    assert layer_faults(guarded(analysis)) == []


def _layers(family, counts):
    return [layer for n in counts for layer in FAMILIES[family](n)]


def _kernels(isa, target):
    return [declining(kernel) for kernel in isa.nested_kernels(load_target(target).core)]


def _ops(analysis):
    assert analysis.obstacles == ()
    return [choice.candidates[0].op for choice in analysis.choices]


def _takes(kernel, op):
    is_its_kind = op.kind in kernel.operators and operator_of(op).signature(op) in kernel.signatures
    return is_its_kind and not kernel.unmet_rule(op) and bool(kernel.fitted(op))


def _pool(scaling):
    """Layers of every kind. Each one's output is named by its place in the list."""
    pool = [layer for family in FAMILIES for layer in _layers(family, _TELLING_COUNTS)]
    pool += other_layers()
    if scaling.rounding == "onnx":
        # The rounding changes nothing in floats, and ONNX has no integer recurrent layers.
        others = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF")
        pool = [own for own in pool if own.output.dtype != "float32" and own.kind not in others]
    for place, layer in enumerate(pool):
        layer.output.name = str(place)
        if scaling.in_powers_of_two:
            _give_ties(layer)
    return pool


def _alone(pool, place, name):
    """A copy of that layer, with its output renamed, after any layers that it depends on."""
    needed = [pool[place]]
    for layer in reversed(pool[:place]):
        if any(layer.output is tensor for own in needed for tensor in own.inputs):
            needed.insert(0, layer)
    needed = deepcopy(needed)
    needed[-1].output.name = name
    return needed


def _give_ties(layer):
    """Makes each scale a power of two. Coarser int8 weights and biases then make ties common."""
    for tensor in filter(None, (*layer.inputs, layer.output)):
        if tensor.scale is not None:
            tensor.scale = np.exp2(np.round(np.log2(tensor.scale)))
    if layer.kind in _LINEAR:
        source, weights, bias = layer.inputs
        bias.scale, bias.data = source.scale * weights.scale, bias.data // 16 * 16
        if weights.data is not None and weights.dtype == "int8":
            weights.data = np.sign(weights.data) * (np.abs(weights.data) // 16 * 16)
