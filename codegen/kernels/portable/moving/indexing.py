"""Gathers, ONE_HOT and TOPK_V2."""

import math
from dataclasses import replace

from codegen.ir import DType, Op
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.weighted.packing import block_scales, packed
from codegen.kernels.portable.whole import part_places, whole_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Scratch, Speed
from codegen.ops.base import ANY, PACKED
from codegen.ops.moving import indexing


def _lower_gather(op: Op) -> Lowering:
    operator = indexing.GATHERS[op.kind]
    source, scales = op.input(operator.source), operator.scales(op)
    operands = {"values": source, "indices": op.input(1 - operator.source)}
    tables = [] if scales is None else [Constant("scales", scales)]
    if source.packed_bits:
        data = packed(source.value.reshape(1, -1), source.packed_bits)
        operands["values"] = replace(source, dtype=DType.UINT8, shape=data.shape, data=data)
    if source.quantization and source.block:
        tables = [block_scales(source.quantization)]
    parameters = {
        "source": source,
        "lookup": operator.lookup(op),
        "index_type": operands["indices"].dtype,
        "scale_count": sum(table.data.size for table in tables),
    }
    return whole_lowering(op, "portable/gather.c.j2", operands, parameters, *tables, can_fail=True)


def _lower_update(op: Op) -> Lowering:
    operands = dict(zip(("in", "update", "starts"), op.present_inputs, strict=True))
    return whole_lowering(
        op, "portable/update_slice.c.j2", operands, {}, in_place=frozenset(["in"])
    )


def _lower_one_hot(op: Op) -> Lowering:
    source, axis = op.input(0), indexing.ONE_HOT.axis(op)
    depth, inner = op.output.shape[axis], math.prod(source.shape[axis:])
    layout = Rowwise(source.count // inner, depth * inner, ((inner, False),))
    return Lowering(
        "portable/one_hot.c.j2", layout, {"in": source}, {"depth": depth, "inner": inner}
    )


def _lower_top_k(op: Op) -> Lowering:
    source, k = op.input(0), op.input(1).value.item()
    template, parameters = "portable/top_k.c.j2", {"k": k, "parts": part_places(op)}
    best = Scratch("best", DType.INT32, k + 1)
    if op.joined:
        return whole_lowering(op, template, {"in": source}, parameters, scratch=(best,))
    layout = Rowwise(op.output.count // k, k, ((source.shape[-1], False),))
    return Lowering(template, layout, {"in": source}, parameters, scratch=(best,))


_FOR_ANY_SCALES = (
    Kernel("gather", tuple(indexing.GATHERS), (ANY,), _lower_gather, speed=Speed(per_output=2)),
    *by_type("embedding", "EMBEDDING_LOOKUP", _lower_gather, [f"float32 by {n}" for n in PACKED]),
    Kernel("update_slice", ("DYNAMIC_UPDATE_SLICE",), (ANY,), _lower_update),
    *by_type("top_k", "TOPK_V2", _lower_top_k, speed=Speed(per_input=15)),
)
KERNELS = (
    *taking_arguments(_FOR_ANY_SCALES),
    # Its two values are written into the code.
    Kernel("one_hot", ("ONE_HOT",), (ANY,), _lower_one_hot, speed=Speed(per_output=6)),
)
