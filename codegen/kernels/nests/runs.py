"""Portable loop nests whose innermost run is a back end's own dot product, or sum of pixels."""

from dataclasses import replace
from functools import partial

from codegen.ir import Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.nests.windows import window_of
from codegen.kernels.portable import linear, matrices, pooling, recurrent, reductions
from codegen.kernels.protocol import Kernel, Lowering, Rule, Scratch, Speed
from codegen.ops.matrices import BATCH_MATMUL, MatmulAttributes
from codegen.ops.reductions import OPERATORS as REDUCTIONS

_SHORTEST = 8


def _with_dot(op: Op, portable: Kernel, backend: str) -> Lowering:
    lowering = portable.lower(op)
    if op.kind == "BATCH_MATMUL" and not MatmulAttributes.of(op).transposes_b:
        column = Scratch("column", op.input(1).dtype, BATCH_MATMUL.sides(op)[1])
        lowering = replace(lowering, scratch=(column,))
    return replace(lowering, parameters={**lowering.parameters, "backend": backend})


def _with_sums(op: Op, portable: Kernel, backend: str, lanes: int) -> Lowering:
    """The last lanes overlap the ones before, so a layer is not cut by channel."""
    lowering, own = portable.lower(op), {"backend": backend, "lanes": lanes}
    if lowering.in_pieces is None:
        return replace(
            lowering,
            template="portable/lane_pool.c.j2",
            parameters={**lowering.parameters, **own},
            channel_block=op.output.shape[-1],
        )
    parameters = {**lowering.in_pieces.parameters, **own, "is_whole": False}
    pieces = replace(
        lowering.in_pieces, template="portable/lane_totals.c.j2", parameters=parameters
    )
    layout = Rowwise(1, op.output.count, ((op.input(0).count, True),))
    whole = {**parameters, "width": op.input(0).count, "is_whole": True}
    return replace(pieces, layout=layout, parameters=whole, scratch=(), in_pieces=pieces)


def _is_over_pixels(op: Op) -> bool:
    shape, axes = op.input(0).shape, REDUCTIONS[op.kind].axes(op)
    is_reduced = [axis in axes for axis, size in enumerate(shape) if size > 1]
    return len(is_reduced) > 1 and is_reduced == [True] * (len(is_reduced) - 1) + [False]


def _depth(op: Op) -> int:
    if op.kind == "BATCH_MATMUL":
        return 0 if MatmulAttributes.of(op).transposes_a else BATCH_MATMUL.sides(op)[1]
    window = window_of(op)
    return window.depth * (
        window.columns.kernel if window.groups == window.columns.dilation == 1 else 1
    )


def kernels(backend: str, lanes: int, per_mac: float) -> list[Kernel]:
    def variants(family: tuple[Kernel, ...], kinds: set[str], *types: str) -> list[Kernel]:
        return [k for k in family if kinds & set(k.operators) and k.signatures[0] in types]

    long_runs = Rule(f"{_SHORTEST} or more inputs side by side", lambda op: _depth(op) >= _SHORTEST)
    dots = (
        *(
            (k, (long_runs,))
            for k in variants(linear.KERNELS, {"CONV_2D", "FULLY_CONNECTED"}, "int16")
        ),
        *((k, (long_runs,)) for k in variants(matrices.KERNELS, {"BATCH_MATMUL"}, "int8", "int16")),
        *(
            (k, ())
            for k in variants(recurrent.KERNELS, {"UNIDIRECTIONAL_SEQUENCE_LSTM"}, "int8", "int16")
        ),
    )
    wide = Rule(f"{lanes} channels or more", lambda op: op.output.shape[-1:] >= (lanes,))
    over_pixels = Rule("every axis but the last to be reduced", _is_over_pixels)
    sums = (
        *((k, (wide,)) for k in variants(pooling.KERNELS, {"AVERAGE_POOL_2D"}, "int8")),
        *((k, (over_pixels, wide)) for k in variants(reductions.KERNELS, {"MEAN", "SUM"}, "int8")),
    )
    return [
        *(
            replace(
                kernel,
                name=f"{kernel.name}_dot",
                lower=partial(_with_dot, portable=kernel, backend=backend),
                rules=(*kernel.rules, *rules),
                speed=Speed(per_mac=per_mac, per_output=50),
            )
            for kernel, rules in dots
        ),
        *(
            replace(
                kernel,
                name=f"{kernel.name}_x{lanes}",
                lower=partial(_with_sums, portable=kernel, backend=backend, lanes=lanes),
                rules=(*kernel.rules, *rules),
                speed=Speed(per_input=4 / lanes, per_output=20),
            )
            for kernel, rules in sums
        ),
    ]
