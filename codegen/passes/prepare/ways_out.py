"""Finds the `--outputs`, `--fix-input` or `--input-shape` with which a refused model compiles."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import DType, Graph, Op, Tensor, format_shape
from codegen.ops import find_operator
from codegen.ops.checks import MAKE_CONSTANT, unknown_operands
from codegen.support.errors import EXPORT_AGAIN, LARGER_INPUT, NO_EMPTY_TENSORS, Obstacle

# With more values than this, an input is data and not a setting that a user would type.
_MOST_FIXED = 8
# A cut across more tensors than this is not near an end.
_MOST_OUTPUTS = 6


class Wiring(NamedTuple):
    """A layer or a node, by the names of the run-time tensors that it reads and writes."""

    reads: Sequence[str]
    writes: Sequence[str]
    is_faulty: bool


def cut_advice(layers: Iterable[Wiring], outputs: Sequence[str]) -> str:
    """A sentence with the --outputs that leaves out every faulty layer, or none if no cut is near.

    It keeps the outputs that are sound, and adds the tensors from which the others are computed.
    """
    sound: set[str] = set()
    spoilt: set[str] = set()
    handed_over: list[str] = []
    for reads, writes, is_faulty in layers:
        if is_faulty or spoilt.intersection(reads):
            spoilt.update(writes)
            handed_over += reads
        else:
            sound.update(writes)
    names = [name for name in dict.fromkeys((*outputs, *handed_over)) if name in sound]
    if not 0 < len(names) <= _MOST_OUTPUTS or not all(map(_can_be_typed, names)):
        return ""
    return f" Or end the model before it, with --outputs {shlex.quote(','.join(names))}."


def _can_be_typed(name: str) -> bool:
    return bool(name) and name.isprintable() and name == name.strip() and "," not in name


def fixing_options(
    tensors: Iterable[Tensor], makers: Mapping[int, Op], inputs: Mapping[int, str]
) -> str:
    """The options that make these tensors constant, or none unless a few small inputs decide them.

    `makers` has the layer that writes each tensor, and `inputs` the name of each input, by id.
    """
    waiting, seen, roots = list(tensors), set(), []
    while waiting:
        if (tensor := waiting.pop()).id not in seen and not tensor.is_constant:
            seen.add(tensor.id)
            if (op := makers.get(tensor.id)) and op.present_inputs:
                waiting += op.present_inputs
            else:
                roots.append(tensor)
    # A small model's only floats are its data too.
    is_all_data = len(roots) == len(inputs) and any(t.dtype is DType.FLOAT32 for t in roots)
    if is_all_data or any(t.id not in inputs or t.count > _MOST_FIXED for t in roots):
        return ""
    names = (inputs[number] for number in sorted(tensor.id for tensor in roots))
    return " ".join(f"--fix-input {shlex.quote(f'{name}=VALUE')}" for name in names)


def constant_remedy(options: str) -> str:
    """For an operand that must be constant, given its `fixing_options`."""
    return (
        f"It follows from an input's value. Give that with {options}." if options else MAKE_CONSTANT
    )


def input_names(inputs: Sequence[Tensor]) -> dict[int, str]:
    names = ((tensor.key or tensor.name, position) for position, tensor in enumerate(inputs))
    usable = (name if _can_be_typed(name) else f"input_{position}" for name, position in names)
    return dict(zip((tensor.id for tensor in inputs), usable, strict=True))


def with_cut(obstacle: Obstacle, advice: str) -> Obstacle:
    """Adds a `cut_advice`, unless an option would keep the whole model."""
    return (
        obstacle
        if "--fix-input" in obstacle.remedy
        else replace(obstacle, remedy=obstacle.remedy + advice)
    )


def for_input_sizes(obstacle: Obstacle, inputs: Sequence[Tensor]) -> Obstacle:
    """Shapes that do not fit point to --input-shape, if the file leaves more than a batch open."""
    names = input_names(inputs)
    sizes = [f"{names[t.id]}={format_shape(t.shape)}" for t in inputs if any(t.open_axes)]
    if not sizes or obstacle.remedy not in (EXPORT_AGAIN, LARGER_INPUT, NO_EMPTY_TENSORS):
        return obstacle
    remedy = f"Set the sizes that the file leaves open with --input-shape. Now: {', '.join(sizes)}."
    return replace(obstacle, remedy=remedy)


def advised(obstacles: Sequence[Obstacle], stored: Graph, checked: Graph) -> tuple[Obstacle, ...]:
    """Makes the remedies specific, for a .tflite model as it is read and after it was checked."""
    layers = {op.title: op for op in checked.ops}
    faulty = {layers[own.layer].index for own in obstacles if own.layer in layers}
    cut = _cut_of(stored, checked, faulty) if all(own.layer in layers for own in obstacles) else ""
    makers = {tensor.id: op for op in checked.ops for tensor in op.outputs}

    def specific(obstacle: Obstacle) -> Obstacle:
        op = layers.get(obstacle.layer)
        if obstacle.remedy == MAKE_CONSTANT and op and (operator := find_operator(op)):
            operands = unknown_operands(op, operator).values()
            options = fixing_options(operands, makers, input_names(checked.inputs))
            obstacle = replace(obstacle, remedy=constant_remedy(options))
        return with_cut(for_input_sizes(obstacle, checked.inputs), cut)

    return tuple(map(specific, obstacles))


def _cut_of(stored: Graph, checked: Graph, faulty: Collection[int]) -> str:
    """A fault in a layer that the file's main graph does not list has no place to cut at."""
    if not {op.index for op in stored.ops}.issuperset(faulty):
        return ""
    tensors = stored.tensors
    counts = Counter(tensor.name for tensor in tensors.values())
    constants = {number for number, tensor in checked.tensors.items() if tensor.is_constant}

    def names(some: Iterable[Tensor]) -> list[str]:
        return [
            t.name if counts[t.name] == 1 and _can_be_typed(t.name) else f"tensor_{t.id}"
            for t in some
            if t.id not in constants and t.dtype.has_array
        ]

    wiring = (
        Wiring(names(op.present_inputs), names(op.outputs), op.index in faulty) for op in stored.ops
    )
    return cut_advice(wiring, names(stored.outputs))
