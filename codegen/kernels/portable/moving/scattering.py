"""SCATTER, which writes only its updates where the output lies on top of the data."""

from codegen.ir import DType, Op
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import TAKES_ARGUMENTS, Kernel, Lowering, Speed
from codegen.ops.base import ANY
from codegen.ops.moving.scattering import SCATTER, DataAxis, ScatterAttributes


def _combined(op: Op) -> str:
    """The C for the new value, from the `old` one and the update `next`."""
    dtype, reduction = op.output.dtype, ScatterAttributes.of(op).reduction
    if dtype is DType.BOOL:
        return "old || next" if reduction in ("add", "max") else "old && next"
    if reduction in ("max", "min"):
        wins = "old > next" if reduction == "max" else "old < next"
        # Only a NaN differs from itself, and a NaN on either side wins.
        return f"{wins}{'' if dtype.is_integer else ' || old != old'} ? old : next"
    symbol = "+" if reduction == "add" else "*"
    if not dtype.is_integer:
        return f"old {symbol} next"
    # Unsigned arithmetic wraps, where signed would be undefined.
    unsigned = "(uint64_t)" if dtype.size == 8 else "(uint32_t)"
    return f"({dtype}_t)({unsigned}old {symbol} {unsigned}next)"


def _lower(op: Op) -> Lowering:
    operands = dict(zip(("in", "indices", "updates"), op.present_inputs, strict=True))
    picks, indexed, block = SCATTER.loops(op)
    replaces = ScatterAttributes.of(op).reduction == "none"
    # Values that lie together in the data are copied in one go.
    *outer, run = (
        block if replaces and block and block[-1].stride == 1 else (*block, DataAxis(1, 1))
    )
    parameters = {
        "picks": picks,
        "indexed": indexed,
        "block": outer,
        "run": run.size,
        "combined": None if replaces else _combined(op),
    }
    in_place = frozenset([] if op.input(0).is_constant else ["in"])
    return whole_lowering(
        op, "portable/scatter.c.j2", operands, parameters, can_fail=True, in_place=in_place
    )


KERNELS = (
    Kernel(
        "scatter",
        ("SCATTER",),
        (ANY,),
        _lower,
        speed=Speed(per_output=1),
        arguments=TAKES_ARGUMENTS,
    ),
)
