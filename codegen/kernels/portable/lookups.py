"""Functions of one byte, looked up in a table that the reference makes."""

from dataclasses import replace
from functools import partial

import numpy as np

from codegen.ir import Array, Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.naming import kernel_name
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule, Speed
from codegen.ops import evaluate, unary
from codegen.ops.base import ANY
from codegen.ops.table import TABLE

BYTES = ("int8", "uint8")
ONE_TABLE = Rule("one table for all channels", lambda op: op.kind != TABLE or len(_tables(op)) == 1)


def _tables(op: Op) -> Array:
    if op.kind == TABLE:
        return op.input(1).value
    source, output = (replace(tensor, shape=(1, 256)) for tensor in (op.input(0), op.output))
    every = np.arange(256, dtype=np.uint8).view(source.dtype.numpy)
    return evaluate(replace(op, inputs=(source,), outputs=(output,)), [every])


def _lower(op: Op, template: str) -> Lowering:
    tables, inputs = _tables(op), {"in": op.input(0)}
    layout = Rowwise.uniform(op.output.count // len(tables), len(tables))
    constants, parameters = (Constant("table", tables),), {"width": len(tables)}
    return Lowering(template, layout, inputs, parameters, constants, in_place=frozenset(inputs))


def kernels(backend: str, per_output: float, *rules: Rule) -> tuple[Kernel, ...]:
    lower, speed = partial(_lower, template=f"{backend}/lookup.c.j2"), Speed(per_output=per_output)
    kinds = {
        types: tuple(kind for kind, op in unary.OPERATORS.items() if types in op.signatures)
        for types in BYTES
    }
    return tuple(
        Kernel(kernel_name("table", types), operators, (types,), lower, rules, speed=speed)
        for types, operators in {**kinds, ANY: (TABLE,)}.items()
    )
