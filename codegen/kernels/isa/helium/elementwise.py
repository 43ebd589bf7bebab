"""Quantised MUL, ADD and SUB, tables, and maximum pooling."""

from codegen.ir import Op
from codegen.kernels.isa.arm_dsp.binary import RULES
from codegen.kernels.naming import kernel_name
from codegen.kernels.nests.broadcast import lower_binary
from codegen.kernels.nests.channels import short_epilogue
from codegen.kernels.portable.pooling import lower_pool
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed
from codegen.ops.activation import integer_bounds
from codegen.ops.binary import OPERATORS


def _lower_binary(op: Op) -> Lowering:
    return lower_binary(op, "helium/binary.c.j2", prescale=False, epilogue=short_epilogue(op))


_SMALL_MULTIPLIER = Rule("a multiplier below 1/2", lambda op: short_epilogue(op) is not None)
_NO_CEILING = Rule("an activation that reaches 127", lambda op: integer_bounds(op)[1] == 127)

KERNELS = (
    *(
        Kernel(
            f"{kernel_name(kind, signature)}_mve",
            (kind,),
            (signature,),
            _lower_binary,
            (*RULES, _SMALL_MULTIPLIER),
            speed=Speed(per_output=2.5 if kind == "MUL" else 4),
        )
        for kind in OPERATORS
        for signature in ("int8", "int16")
    ),
    Kernel(
        "max_pool_s8_mve",
        ("MAX_POOL_2D",),
        ("int8",),
        lambda op: lower_pool(op, "helium/max_pool.c.j2"),
        (_NO_CEILING,),
        speed=Speed(per_input=0.5, per_output=0.5),
    ),
)
