"""Average and maximum pooling."""

from functools import partial

from codegen.ir import DType, Op
from codegen.ir.row_layouts import Totals
from codegen.kernels.naming import kernel_name
from codegen.kernels.portable.family import taking_arguments
from codegen.kernels.protocol import Kernel, Lowering, Rule, Scratch, Speed
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.reducing.pooling import AVERAGE_POOL, OPERATORS


def pool_parameters(op: Op) -> dict[str, object]:
    """What `portable/totals.j2` needs, to turn a window's total into the output."""
    finish: dict[str, object] = {"clamp": output_clamp(op)}
    if op.kind == "AVERAGE_POOL_2D":
        finish["multiplier"] = AVERAGE_POOL.multiplier(op)
        finish["common_count"] = finish["multiplier"] and AVERAGE_POOL.common_count(op)
    return finish


def lower_pool(op: Op, template: str) -> Lowering:
    window, finish = OPERATORS[op.kind].window(op), pool_parameters(op)
    pixels = window.rows.size * window.columns.size
    sees_all = window.cut(window.whole).inputs[0].count == op.input(0).count
    is_global = sees_all and op.output.count == window.out_channels and pixels > 1
    return Lowering(
        template,
        window,
        {"in": op.input(0)},
        {"window": window, **finish},
        in_pieces=running_totals(op, count=pixels, **finish) if is_global else None,
    )


def running_totals(op: Op, **parameters: object) -> Lowering:
    """For a layer with one output for each channel: takes the input a few rows at a time."""
    source = op.input(0)
    rows = next(size for size in source.shape if size > 1)
    widens = source.is_quantised and op.kind in ("AVERAGE_POOL_2D", "MEAN", "SUM")
    totals = Scratch("totals", DType.INT32 if widens else source.dtype, op.output.count, True)
    layout = Totals(rows, op.output.count, source.count // rows)
    parameters = {"width": layout.input_width, **parameters}
    template = "portable/running_totals.c.j2"
    return Lowering(template, layout, {"in": source}, parameters, scratch=(totals,))


def sum_fits(op: Op, count: int) -> bool:
    return not op.input(0).is_quantised or count * 256 ** op.input(0).dtype.size < 2**31


SUM_FITS = Rule(
    "sums that fit 32 bits", lambda op: sum_fits(op, OPERATORS[op.kind].window(op).taps)
)

KERNELS = taking_arguments(
    Kernel(
        kernel_name(kind.removesuffix("_2D"), signature),
        (kind,),
        (signature,),
        partial(lower_pool, template="portable/pool.c.j2"),
        () if kind == "MAX_POOL_2D" else (SUM_FITS,),
        speed=Speed(per_input=6, per_output=15),
    )
    for kind, operator in OPERATORS.items()
    for signature in operator.signatures
)
