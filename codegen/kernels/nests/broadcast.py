"""Turns a broadcast MUL, ADD or SUB into the fewest nested loops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from codegen.ir import Array, DType, Op, Shape, Tensor
from codegen.ir.expressions import Expression, Text, Value
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.protocol import SYMMETRIC, Constant, Kernel, Lowering, Rule
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.kernels.requantise.modes import short_epilogue
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.elementwise.binary import FINE_CONSTANT, Term, has_long_products, scaling

# Scaling a constant at build time widens it, so it is done only for small ones that are reused.
_PRESCALED_LIMIT = 1024

SYMBOLS = {"MUL": "*", "ADD": "+", "SUB": "-"}


@dataclass(frozen=True)
class BinaryOperand:
    name: str
    dtype: DType
    # Elements between iterations of each loop, or 0 where the operand is broadcast.
    strides: tuple[int, ...]
    # The scaling that is left to do at run time.
    term: Term | None = None
    # The value of a constant whose elements are all the same.
    literal: Array | None = None

    @property
    def moves(self) -> bool:
        """Whether the innermost loop moves through it."""
        return bool(self.strides[-1])

    def element(self, depth: int, index: Value) -> Expression:
        """A value of its current part, inside the first `depth` loops."""
        return Text(self.pointer(depth)).at(index)

    def pointer(self, depth: int) -> str:
        """The C variable that points at its current part, inside the first `depth` loops."""
        levels = [level for level in range(depth) if self.strides[level]]
        return f"{self.name}_{levels[-1]}" if levels else self.name


def merge_dimensions(output: Shape, *operands: Shape) -> tuple[Shape, list[tuple[int, ...]]]:
    """Loop counts, and each operand's strides. Neighbours that broadcast alike become one."""
    padded = [(1,) * (len(output) - len(shape)) + shape for shape in operands]
    axes = [
        (tuple(shape[axis] > 1 for shape in padded), size)
        for axis, size in enumerate(output)
        if size > 1
    ]
    loops = [
        (present, math.prod(size for _, size in run))
        for present, run in groupby(axes, key=lambda axis: axis[0])
    ] or [((False,) * len(operands), 1)]
    strides = []
    for position in range(len(operands)):
        sizes = [size if present[position] else 1 for present, size in loops]
        strides.append(tuple(math.prod(sizes[i + 1 :]) * (n > 1) for i, n in enumerate(sizes)))
    return tuple(size for _, size in loops), strides


def lower_binary(op: Op, template: str, prescale: bool = True, **parameters: object) -> Lowering:
    """With `prescale`, small constant operands are stored with their term already applied."""
    tensors = op.present_inputs
    counts, strides = merge_dimensions(
        op.output.shape, *(() if _is_uniform(op, tensor) else tensor.shape for tensor in tensors)
    )
    scales = scaling(op) if op.output.is_quantised else None
    terms = scales.terms if scales else (None, None)
    # Less its zero point, a factor fits 16 bits only if it is a byte or the zero point is 0.
    has_short_factors = op.kind == "MUL" and not has_long_products(op)

    operands, constants, inputs, widths = [], [], {}, []
    for name, tensor, own_strides, term in zip("ab", tensors, strides, terms, strict=True):
        width, repeated = (own_strides[0], False) if own_strides[0] else (tensor.count, True)
        if not tensor.is_constant:
            inputs[name] = tensor
            widths.append((width, repeated))
            operands.append(BinaryOperand(name, tensor.dtype, own_strides, term))
        elif _is_uniform(op, tensor):
            value = tensor.value.reshape(-1)[:1]
            literal = term.apply(value) if term else value
            operands.append(BinaryOperand(name, tensor.dtype, own_strides, literal=literal[0]))
        else:
            data = tensor.value
            reused = tensor.count < op.output.count and tensor.count <= _PRESCALED_LIMIT
            if term and prescale and reused:
                data = term.apply(data).astype(np.int16 if has_short_factors else np.int32)
                term = None
            constants.append(
                Constant(name, data, None if repeated else "rows", width, tensor.nbytes)
            )
            operands.append(BinaryOperand(name, DType(data.dtype.name), own_strides, term))

    parameters = {
        "counts": counts,
        "a": operands[0],
        "b": operands[1],
        "has_short_factors": has_short_factors,
        "symbol": SYMBOLS[op.kind],
        "multiplier": scales.multiplier if scales else None,
        "clamp": output_clamp(op),
        **parameters,
    }
    layout = Rowwise(counts[0], math.prod(counts[1:]), tuple(widths))
    in_place = frozenset(name for name, t in inputs.items() if t.count == op.output.count)
    return Lowering(template, layout, inputs, parameters, tuple(constants), in_place=in_place)


def _both_move(op: Op) -> bool:
    """Whether the innermost loop moves through both operands."""
    shapes = (() if _is_uniform(op, tensor) else tensor.shape for tensor in op.present_inputs)
    return all(own[-1] for own in merge_dimensions(op.output.shape, *shapes)[1])


def _multipliers_in_range(op: Op) -> bool:
    scales = scaling(op)
    multipliers = [scales.multiplier, *(t.multiplier for t in scales.terms if t.multiplier)]
    return all(mantissa and shift >= -30 for mantissa, shift in multipliers)


BOTH_MOVE = Rule("two operands that both vary along the last axis", _both_move)
HAS_SHORT_EPILOGUE = Rule("a multiplier below 1/2", lambda op: short_epilogue(op) is not None)


def binary(
    micro: Microkernel, prescale: bool = False, takes_runs: bool = False
) -> Iterator[Kernel]:
    """The microkernel is a `BinaryRun`, whose contract also explains `takes_runs`."""

    def lower(op: Op) -> Lowering:
        epilogue = short_epilogue(op) if op.output.is_quantised else Epilogue.of(op)
        return lower_binary(
            op, "nests/binary.c.j2", prescale, epilogue=epilogue, takes_runs=takes_runs
        )

    rule = Rule("multipliers of 2^-31 or more", _multipliers_in_range)
    kinds, rules = micro.families or SYMBOLS, {"int8": (rule,), "int16": (rule, SYMMETRIC)}
    rules[FINE_CONSTANT] = rules["uint8"] = rules["int8"]
    return (
        micro.kernel(kind, [kind], types, lower, *rules.get(types, ()))
        for kind in kinds
        for types in micro.types
    )


def _is_uniform(op: Op, tensor: Tensor) -> bool:
    """Compares bytes, so that 0.0 differs from -0.0."""
    if tensor.data is None or not op.specialises:
        return False
    return tensor.data.tobytes() == tensor.data.reshape(-1)[:1].tobytes() * tensor.count
