"""Non-maximum suppression, with no sort: each pass over the boxes that are left chooses one."""

from codegen.ir import DType, Op
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import Lowering, Scratch, Speed

_OPERANDS = ("boxes", "scores", "most", "most_overlap", "least_score")


def _lower(op: Op) -> Lowering:
    operands, count = dict(zip(_OPERANDS, op.present_inputs, strict=False)), op.input(0).shape[1]
    waiting = Scratch("waiting", DType.UINT16 if count <= 2**16 else DType.INT32, count)
    parameters = {"number_type": waiting.dtype}
    return whole_lowering(
        op, "portable/suppress_boxes.c.j2", operands, parameters, scratch=(waiting,)
    )


KERNELS = taking_arguments(
    by_type("suppress_boxes", "SUPPRESS_BOXES", _lower, speed=Speed(per_input=10, per_output=100))
)
