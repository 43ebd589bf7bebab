"""The 16-bit multiply-accumulate unit of the ESP32. `docs/kernels.md` explains the tricks."""

from functools import partial

from codegen.ir import DType
from codegen.kernels.assembly.listing import RoutineBuilder
from codegen.kernels.instruction_set import Guard, InstructionSet
from codegen.kernels.isa.mac16 import (
    binary,
    convolution,
    copying,
    dense,
    depthwise,
    packing,
    speeds,
)
from codegen.kernels.nests import broadcast
from codegen.kernels.nests.microkernel import Geometry, Microkernel, NestCycles
from codegen.kernels.nests.operands import FIXED_OR_INT8
from codegen.kernels.nests.strips import lying, planes
from codegen.kernels.nests.windows import product, window_of
from codegen.kernels.protocol import Rule, Speed
from codegen.kernels.requantise.channels import SCALING_RULES

_TYPES = ("int8", "uint8", "int16")
_RULES = (FIXED_OR_INT8, *SCALING_RULES)
# The depthwise tile unrolls them.
_MOST_TAPS = 128

MICROKERNELS = (
    Microkernel(
        partial(product, block_bytes=lambda op: 2 * speeds.window_bytes(op)),
        "mac16",
        "mac16/conv_tile",
        Speed(per_call=60),
        _RULES,
        _TYPES,
        packing.pack_product,
        speed_on=speeds.of_product,
    ),
    Microkernel(
        partial(product, block_bytes=speeds.window_bytes),
        "mac16",
        "mac16/dense_tile",
        Speed(per_call=60),
        (*_RULES, Rule("sums that fit 24 bits", packing.has_small_sums)),
        pack=packing.pack_vector,
        families=("dense",),
        speed_on=speeds.of_vector,
        geometry=Geometry(1, 2),
    ),
    Microkernel(
        planes,
        "mac16",
        "mac16/plane_tile",
        Speed(per_call=80),
        (Rule(f"at most {_MOST_TAPS} taps", lambda op: window_of(op).taps <= _MOST_TAPS), *_RULES),
        _TYPES,
        packing.pack_planes,
        speed_on=speeds.of_planes,
        geometry=Geometry(channels=packing.PLANES),
        geometry_on=lambda op: Geometry(
            packing.sliding_pixels(lying(window_of(op))), packing.PLANES
        ),
    ),
    Microkernel(
        broadcast.binary,
        "xtensa",
        "mac16/binary_run",
        Speed(),
        (broadcast.HAS_SHORT_EPILOGUE,),
        speed_on=speeds.of_binary,
    ),
)

_MOVERS = {
    "widen_{}_bytes": copying.widen_bytes,
    "widen_{}_words": copying.widen_words,
    "fill_{}": copying.fill,
}
ROUTINES: dict[str, RoutineBuilder] = {
    "binary_run": binary.binary_run,
    "conv_tile": convolution.conv_tile,
    "dense_tile": dense.dense_tile,
    "plane_tile": depthwise.plane_tile,
    "widen_window": copying.widen_window,
    **{
        name.format(dtype): partial(routine, dtype=dtype)
        for name, routine in _MOVERS.items()
        for dtype in (DType.INT8, DType.UINT8)
    },
}

MAC16 = InstructionSet(
    "mac16",
    lambda _: MICROKERNELS,
    Guard(
        "!defined(__XTENSA__)",
        "This needs Xtensa. For an ESP32-C3, -C6 or -H2 use lite2c's --target esp32c3, "
        "and else --kernels portable",
    ),
    ROUTINES,
    nest_cycles=lambda _: NestCycles(split_row=6, split_value=3.5),
)
