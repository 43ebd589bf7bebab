"""Softmax. The int8 kernel looks its exponentials up in a table that the reference makes."""

from collections.abc import Mapping

import numpy as np

from codegen.ir import Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.naming import kernel_name
from codegen.kernels.protocol import Constant, Kernel, Lowering
from codegen.ops.softmax import beta, exp_table, wide_multiplier, wide_tables


def _lowering(op: Op, suffix: str, parameters: Mapping[str, object], *tables: Constant) -> Lowering:
    depth, template = op.output.shape[-1], f"portable/softmax_{suffix}.c.j2"
    layout, inputs = Rowwise.uniform(op.output.count // depth, depth), {"in": op.input(0)}
    return Lowering(template, layout, inputs, parameters, tables, in_place=frozenset(inputs))


def _lower_float(op: Op) -> Lowering:
    parameters = {"depth": op.output.shape[-1], "beta": np.float32(beta(op))}
    return _lowering(op, "f32", parameters)


def _lower_int8(op: Op) -> Lowering:
    table = Constant("exps", exp_table(op).astype(np.int32))
    parameters = {"depth": op.output.shape[-1], "table_size": table.data.size}
    return _lowering(op, "s8", parameters, table)


def _lower_int16(op: Op) -> Lowering:
    tables = (
        Constant(n, t.astype(np.int16))
        for n, t in zip(("exps", "inverses"), wide_tables(), strict=True)
    )
    return _lowering(
        op, "s16", {"depth": op.output.shape[-1], "multiplier": wide_multiplier(op)}, *tables
    )


KERNELS = (
    Kernel("softmax_f32", ("SOFTMAX",), ("float32",), _lower_float),
    *(
        Kernel(kernel_name("softmax", types), ("SOFTMAX",), (types,), _lower_int8)
        for types in ("int8", "uint8", "int8 to int16")
    ),
    Kernel("softmax_s16", ("SOFTMAX",), ("int16",), _lower_int16),
)
