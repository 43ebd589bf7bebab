"""The nest of int8 softmax, and that of float softmax."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from codegen.ir import Op
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.portable.whole import row_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule
from codegen.ops.reducing.softmax import beta, exp_table

# The sum of a longer row could overflow.
_LONGEST = 8191


def _lower(op: Op) -> Lowering:
    depth = op.output.shape[-1]
    # Distances past the table's end take its last entry.
    table = Constant("exps", np.append(exp_table(op), 0)[:256].astype(np.int32))
    lowering = row_lowering(op, "", depth, table, depth=depth, last=table.data.size - 1)
    return replace(lowering, template="nests/softmax.c.j2")


def softmax(micro: Microkernel) -> Iterator[Kernel]:
    """The microkernel is a `SoftmaxRow`."""
    rule = Rule(f"rows of at most {_LONGEST}", lambda op: op.output.shape[-1] <= _LONGEST)
    yield micro.kernel("softmax", ["SOFTMAX"], "int8", _lower, rule)


def _lower_floats(op: Op) -> Lowering:
    depth = op.output.shape[-1]
    lowering = row_lowering(op, "", depth, depth=depth, beta=float(beta(op)))
    return replace(lowering, template="nests/float_softmax.c.j2")


def float_softmax(micro: Microkernel) -> Iterator[Kernel]:
    """The microkernel is a `FloatSoftmaxRow`."""
    yield micro.kernel("softmax", ["SOFTMAX"], "float32", _lower_floats)
