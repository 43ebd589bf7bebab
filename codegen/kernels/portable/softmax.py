"""Softmax. The int8 kernel looks its exponentials up in a table that the reference makes."""

import numpy as np

from codegen.ir import Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.portable.family import by_type
from codegen.kernels.protocol import Constant, Lowering
from codegen.ops.softmax import beta, exp_table, wide_multiplier, wide_tables


def _lowering(op: Op, suffix: str, *tables: Constant, **parameters: object) -> Lowering:
    parameters["depth"] = depth = op.output.shape[-1]
    layout, inputs = Rowwise.uniform(op.output.count // depth, depth), {"in": op.input(0)}
    template = f"portable/softmax_{suffix}.c.j2"
    return Lowering(template, layout, inputs, parameters, tables, in_place=frozenset(inputs))


def _lower_float(op: Op) -> Lowering:
    return _lowering(op, "f32", beta=np.float32(beta(op)))


def _lower_int8(op: Op) -> Lowering:
    table = Constant("exps", exp_table(op).astype(np.int32))
    return _lowering(op, "s8", table, table_size=table.data.size)


def _lower_int16(op: Op) -> Lowering:
    exps, inverses = (table.astype(np.int16) for table in wide_tables())
    tables = Constant("exps", exps), Constant("inverses", inverses)
    return _lowering(op, "s16", *tables, multiplier=wide_multiplier(op))


KERNELS = (
    *by_type("softmax", "SOFTMAX", _lower_float, ["float32"]),
    *by_type("softmax", "SOFTMAX", _lower_int8, ["int8", "uint8", "int8 to int16"]),
    *by_type("softmax", "SOFTMAX", _lower_int16, ["int16"]),
)
