"""Quantised MUL, ADD and SUB: the portable loop nest, four values to an iteration."""

from codegen.ir import Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.nests.broadcast import lower_binary
from codegen.kernels.nests.channels import short_epilogue
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed
from codegen.ops.binary import OPERATORS, scaling


def _lower(op: Op) -> Lowering:
    # MUL widens a whole word at once, which is cheaper than loading widened constants.
    return lower_binary(
        op, "arm_dsp/binary.c.j2", prescale=op.kind != "MUL", epilogue=short_epilogue(op)
    )


def _multipliers_in_range(op: Op) -> bool:
    scales = scaling(op)
    multipliers = [scales.multiplier, *(t.multiplier for t in scales.terms if t.multiplier)]
    return all(mantissa and shift >= -30 for mantissa, shift in multipliers)


RULES = (Rule("multipliers of 2^-31 or more", _multipliers_in_range),)

KERNELS = tuple(
    Kernel(
        f"{kernel_name(kind, signature)}_x4",
        (kind,),
        (signature,),
        _lower,
        RULES,
        speed=Speed(per_output=9 if kind == "MUL" else 15),
    )
    for kind in OPERATORS
    for signature in ("int8", "int16")
)
