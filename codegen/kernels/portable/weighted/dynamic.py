"""A dynamic-range FULLY_CONNECTED: float vectors are rounded, and sums made floats."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.naming import kernel_name
from codegen.kernels.nests.microkernel import Blocks, Packing
from codegen.kernels.nests.windows import constants_of, window_of
from codegen.kernels.portable.family import taking_arguments
from codegen.kernels.portable.weighted.linear import scaling, split_scaling
from codegen.kernels.protocol import Constant, Kernel, Lowering, Scratch, Speed
from codegen.kernels.requantise.channels import Channels
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.linear.convolution import DenseAttributes
from codegen.ops.linear.dynamic_dense import DYNAMIC_DENSE, TYPES

# Channels whose sums wait together to become floats.
BATCH = 32

Pack = Callable[[Channels, Window], Packing]


def _in_rows(channels: Channels, _: Window) -> Packing:
    rows = list(channels.filters.astype(np.int8))
    return Packing(None, [Blocks("weights", rows, channels.model_bytes)], 1)


def lower(op: Op, pack: Pack = _in_rows, ends: str = "") -> Lowering:
    window, bias, filters = window_of(op), op.optional_input(2), op.input(1).value.astype(np.int64)
    zeros, steps = np.zeros((len(filters), 1), np.int64), Epilogue((AddBias(),))
    sums = Channels(filters, zeros[:, 0], zeros[:, :0], steps, filters.size, not op.specialises)
    packing = pack(sums, window)
    tables, shared = split_scaling(op, scaling(op))
    if bias:
        tables.append(Constant("bias", bias.value.reshape(-1), "channels", 1, bias.nbytes))
    if DenseAttributes.of(op).asymmetric_inputs:
        tables.append(Constant("totals", filters.sum(axis=1).astype(np.int32), "channels", 1))
    width = packing.width
    constants = (*constants_of(packing), *(replace(table, stride=width) for table in tables))
    parameters = {
        **packing._asdict(),
        "window": window,
        "ends": ends or "portable/levels.j2",
        "batch": BATCH,
        "block_size": constants[0].stride,
        "shared": shared,
        "has_bias": bool(bias),
        "clamp": output_clamp(op),
    }
    scratch = (
        Scratch("words", DType.UINT32, -(-window.depth // 4)),
        Scratch("sums", DType.INT32, min(window.out_channels, BATCH)),
    )
    template, inputs = "nests/dynamic.c.j2", {"in": op.input(0)}
    return Lowering(template, window, inputs, parameters, constants, scratch, {}, width)


KERNELS = taking_arguments(
    (
        Kernel(
            kernel_name("dense", TYPES),
            (DYNAMIC_DENSE,),
            (TYPES,),
            lower,
            speed=Speed(6.5, 40, 30, 50),
        ),
    )
)
