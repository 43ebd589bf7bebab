"""Cortex-M cores with Helium. `docs/kernels.md` explains the tricks."""

from functools import partial

from codegen.ir import DType
from codegen.kernels.instruction_set import Guard, InstructionSet
from codegen.kernels.isa.helium import floats, recurrent, rows, speeds, tiles, vectors
from codegen.kernels.isa.helium.routines import ROUTINES
from codegen.kernels.nests.dynamic import dynamic
from codegen.kernels.nests.expanding import expanding
from codegen.kernels.nests.microkernel import INTEGER_TYPES, Geometry, Microkernel, rolled_too
from codegen.kernels.nests.operands import FIXED_OR_INT8, ROOM_FOR_NIBBLES
from codegen.kernels.nests.windows import depthwise, product
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import SCALING_RULES

_PRODUCTS = rolled_too(
    Microkernel(
        product,
        "mve",
        "helium/conv_tile",
        Speed(per_output=0, per_call=60, leftover=0.3),
        (FIXED_OR_INT8, *SCALING_RULES, ROOM_FOR_NIBBLES),
        INTEGER_TYPES,
        geometry=Geometry(2, 4),
    ),
    tiles.pack_product,
    speeds.of_product,
)

MICROKERNELS = (
    *floats.MICROKERNELS,
    recurrent.INT8_LSTM,
    recurrent.RECURRENCE,
    *_PRODUCTS,
    expanding(_PRODUCTS[0], "thumb/expand_block"),
    Microkernel(
        depthwise,
        "mve",
        "helium/depthwise_tile",
        Speed(per_output=0, per_call=60),
        (FIXED_OR_INT8, *SCALING_RULES),
        INTEGER_TYPES,
        pack=tiles.pack_depthwise,
        speed_on=speeds.of_depthwise,
    ),
    Microkernel(
        partial(dynamic, pack=tiles.pack_matrix, ends="helium/levels.j2"),
        "mve",
        "helium/conv_tile",
        Speed(per_input=4, per_output=3, per_call=100),
        speed_on=speeds.of_whole_sums,
        geometry=Geometry(1, 4),
    ),
    *rows.MICROKERNELS,
    *vectors.MICROKERNELS,
)

HELIUM = InstructionSet(
    "helium",
    lambda _: MICROKERNELS,
    Guard(
        "!defined(__ARM_FEATURE_MVE) || defined(__ARM_BIG_ENDIAN)",
        "This needs a little-endian core with Helium: check -mcpu, "
        "and that -mfloat-abi is not soft",
    ),
    ROUTINES,
    # Every core with Helium has the DSP extension too.
    clamps={DType.INT8: "arm_dsp/bound_bytes"},
)
