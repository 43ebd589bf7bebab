"""The nests whose innermost loop is a dot product: 16x8 layers, BATCH_MATMUL, the LSTM and SVDF."""

from collections.abc import Iterator
from dataclasses import replace

from codegen.ir import Op
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.nests.windows import window_of
from codegen.kernels.portable import matrices, recurrent
from codegen.kernels.portable.weighted import linear
from codegen.kernels.protocol import (
    SYMMETRIC,
    TAKES_ARGUMENTS,
    Form,
    Kernel,
    Lowering,
    Rule,
    Scratch,
    Speed,
)
from codegen.ops.linear.matrices import BATCH_MATMUL, MatmulAttributes

_SHORTEST = 8
# Cycles of plain C to copy one value of a column, which then serves every row.
_PER_COPIED_VALUE = 4


def dot(micro: Microkernel) -> Iterator[Kernel]:
    """Plain loops, whose innermost one is a `DotProduct`."""
    long = Rule(f"{_SHORTEST} or more inputs side by side", lambda op: _depth(op) >= _SHORTEST)
    for types in micro.types:
        rules = matrices.SUMS_FIT, long, *[SYMMETRIC] * (types == "int16")
        yield micro.kernel(
            "matmul",
            ["BATCH_MATMUL"],
            types,
            _lower_matmul,
            *rules,
            forms=_matmul_forms,
            arguments=TAKES_ARGUMENTS,
        )
        if types == "int16":
            gated = replace(micro, speed=recurrent.with_gates(micro.speed))
            yield gated.kernel(
                "lstm",
                ["UNIDIRECTIONAL_SEQUENCE_LSTM"],
                types,
                recurrent.lower_lstm,
                arguments=TAKES_ARGUMENTS,
            )
    centred = Rule("weights with a zero point of 0", lambda op: op.input(1).zero_point == 0)
    for types in ("int8", "int8 by int16"):
        yield micro.kernel(
            "svdf", ["SVDF"], types, recurrent.lower_svdf, long, centred, arguments=TAKES_ARGUMENTS
        )
    yield micro.kernel(
        "conv", ["CONV_2D"], "int16", linear.lower, long, SYMMETRIC, arguments=TAKES_ARGUMENTS
    )
    yield micro.kernel(
        "dense",
        ["FULLY_CONNECTED"],
        "int16",
        linear.lower,
        long,
        SYMMETRIC,
        arguments=TAKES_ARGUMENTS,
    )


def _matmul_forms(op: Op, speed: Speed) -> Iterator[Form]:
    copies = not MatmulAttributes.of(op).transposes_b
    copying = copies * _PER_COPIED_VALUE / BATCH_MATMUL.sides(op)[0]
    yield Form(replace(speed, per_mac=speed.per_mac + copying), _lower_matmul)


def _lower_matmul(op: Op) -> Lowering:
    lowering = matrices.lower_matmul(op)
    if not MatmulAttributes.of(op).transposes_b:
        column = Scratch("column", op.input(1).dtype, BATCH_MATMUL.sides(op)[1])
        lowering = replace(lowering, scratch=(column,))
    return lowering


def _depth(op: Op) -> int:
    if op.kind == "SVDF":
        return op.input(0).shape[-1]
    if op.kind == "BATCH_MATMUL":
        return 0 if MatmulAttributes.of(op).transposes_a else BATCH_MATMUL.sides(op)[1]
    window = window_of(op)
    return window.depth * (
        window.columns.kernel if window.groups == window.columns.dilation == 1 else 1
    )
