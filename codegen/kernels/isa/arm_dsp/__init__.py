"""Cortex-M cores with the DSP extension. `docs/kernels.md` explains the tricks."""

from functools import partial

from codegen.ir import DType, Op
from codegen.kernels.instruction_set import Guard, InstructionSet
from codegen.kernels.isa.arm_dsp import floats, general, recurrent, speeds, tiles
from codegen.kernels.isa.arm_dsp.routines import ROUTINES
from codegen.kernels.nests import affine, pools, strips
from codegen.kernels.nests.broadcast import binary
from codegen.kernels.nests.dot import dot
from codegen.kernels.nests.dynamic import dynamic
from codegen.kernels.nests.expanding import expanding
from codegen.kernels.nests.matrices import panels
from codegen.kernels.nests.microkernel import INTEGER_TYPES, Geometry, Microkernel, rolled_too
from codegen.kernels.nests.operands import ROOM_FOR_NIBBLES
from codegen.kernels.nests.windows import ONE_GROUP, depthwise, product, window_of
from codegen.kernels.protocol import Rule, Speed
from codegen.kernels.requantise.channels import SCALING_RULES
from codegen.ops.elementwise.binary import FINE_CONSTANT

_INTEGERS = ("int8", "int16")
_LONG_VECTOR = 1024


def _is_long(op: Op) -> bool:
    window = window_of(op)
    return window.taps == window.groups == 1 and window.depth > _LONG_VECTOR


def _is_few_vectors(op: Op) -> bool:
    window = window_of(op)
    return (
        window.taps == 1 and window.depth >= 4 and window.rows.outputs * window.columns.outputs < 3
    )


# The one tile reads every weight again for each vector, and the other widens three to scratch.
_VECTORS = Rule(
    f"one or two vectors of 4 values or more, or vectors of over {_LONG_VECTOR}",
    lambda op: _is_few_vectors(op) or _is_long(op),
)
_SHORT_VECTORS = Rule(
    f"several taps, or at most {_LONG_VECTOR} inputs", lambda op: not _is_long(op)
)
_WHOLE_WORD = Rule("4 channels or more", lambda op: op.output.shape[-1] >= 4)
_SHORT_ROWS = Rule(
    "several taps, and at most 16 inputs under a row of them",
    lambda op: window_of(op).taps > 1 and tiles.chunks_in_row(window_of(op)) <= 8,
)
_SMALL_FILTER = Rule(
    "a filter whose unrolled taps fit the code cache",
    lambda op: tiles.sliding_pixels(strips.lying(window_of(op))) > 0,
)
_WORDS_AND_PAIRS = Rule(
    "a multiple of 4 inputs and of 2 outputs, and at most 7 rows of taps",
    lambda op: (
        window_of(op).depth % 4 == window_of(op).out_channels % 2 == 0
        and window_of(op).rows.kernel <= 7
    ),
)
_CONVOLUTION = Speed(per_output=0, per_call=60, panel=3)

_PRODUCTS = rolled_too(
    Microkernel(
        product,
        "3x2",
        "arm_dsp/conv_tile",
        _CONVOLUTION,
        (_SHORT_VECTORS, *SCALING_RULES, ROOM_FOR_NIBBLES),
        INTEGER_TYPES,
        geometry=Geometry(3, 2),
    ),
    tiles.pack_convolution,
    speeds.of_convolution,
)

MICROKERNELS = (
    *floats.MICROKERNELS,
    recurrent.INT8_LSTM,
    recurrent.RECURRENCE,
    *rolled_too(
        Microkernel(
            product,
            "1x4",
            "arm_dsp/dense_tile",
            Speed(per_output=0, per_call=60),
            (ONE_GROUP, _VECTORS, *SCALING_RULES, ROOM_FOR_NIBBLES),
            # The last always rounds once when fully connected, which no int16 tile does.
            INTEGER_TYPES[:-1],
            families=("dense",),
            geometry=Geometry(1, 4),
        ),
        tiles.pack_dense,
        speeds.of_dense,
    ),
    *_PRODUCTS,
    expanding(_PRODUCTS[0], "thumb/expand_block"),
    Microkernel(
        partial(dynamic, pack=partial(tiles.pack_vectors, unrolls=True)),
        "1x4",
        "arm_dsp/dense_tile",
        Speed(per_input=40, per_output=30, per_call=100),
        (Rule("4 inputs or more", lambda op: window_of(op).depth >= 4),),
        speed_on=speeds.of_whole_sums,
        geometry=Geometry(1, 4),
    ),
    Microkernel(
        strips.direct,
        "direct",
        "arm_dsp/conv_tile",
        _CONVOLUTION,
        (_SHORT_ROWS, *SCALING_RULES, ROOM_FOR_NIBBLES),
        INTEGER_TYPES,
        pack=tiles.pack_direct,
        speed_on=speeds.of_direct,
        geometry=Geometry(3, 2),
    ),
    Microkernel(
        strips.winograd,
        "winograd",
        "arm_dsp/winograd_tile",
        Speed(per_input=0.5, per_output=2, per_call=80, leftover=1),
        (_WORDS_AND_PAIRS, *SCALING_RULES),
        pack=tiles.pack_winograd,
        speed_on=speeds.of_winograd,
        geometry=Geometry(4, 2),
    ),
    Microkernel(
        depthwise,
        "1x4",
        "arm_dsp/depthwise_tile",
        Speed(per_output=0, per_call=80),
        (_WHOLE_WORD, *SCALING_RULES),
        pack=tiles.pack_depthwise,
        speed_on=speeds.of_depthwise,
    ),
    Microkernel(
        strips.planes,
        "planes",
        "arm_dsp/plane_tile",
        Speed(per_output=0, per_call=80),
        (_SMALL_FILTER, *SCALING_RULES),
        INTEGER_TYPES,
        pack=tiles.pack_planes,
        speed_on=speeds.of_planes,
        geometry=Geometry(channels=4),
        geometry_on=lambda op: Geometry(tiles.sliding_pixels(strips.lying(window_of(op))), 4),
    ),
    Microkernel(
        pools.maximum,
        "1x4",
        "arm_dsp/largest",
        Speed(0, 1.5, 2),
        types=("int8", "uint8"),
        geometry=Geometry(lanes=4),
    ),
    Microkernel(
        pools.maximum,
        "1x2",
        "arm_dsp/largest",
        Speed(0, 3, 4),
        types=("int16",),
        geometry=Geometry(lanes=2),
    ),
    Microkernel(
        pools.sums, "x4", "arm_dsp/add_pixels", Speed(0, 1.6, 25), geometry=Geometry(lanes=4)
    ),
    # MUL widens a whole word at once, which is cheaper than loading widened constants.
    Microkernel(
        binary, "x4", "arm_dsp/binary_run", Speed(per_output=9), (), _INTEGERS, families=("MUL",)
    ),
    Microkernel(
        partial(binary, prescale=True),
        "x4",
        "arm_dsp/binary_run",
        Speed(per_output=16.5),
        types=(*_INTEGERS, FINE_CONSTANT),
        families=("ADD", "SUB"),
    ),
    Microkernel(
        binary,
        "affine",
        "arm_dsp/affine_run",
        Speed(per_output=7.5, per_call=60),
        affine.RULES,
        ("int8", "uint8"),
        families=("ADD", "SUB"),
    ),
    Microkernel(
        partial(panels, widens=True),
        "1x4",
        "arm_dsp/panel_tile",
        Speed(per_mac=1.75, per_input=7, per_output=7, per_call=60),
        geometry=Geometry(1, 4),
    ),
    Microkernel(dot, "dot", "arm_dsp/dot", Speed(per_mac=2.4, per_output=50), types=_INTEGERS),
)

ARM_DSP = InstructionSet(
    "arm_dsp",
    lambda _: MICROKERNELS,
    Guard(
        "!defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || defined(__ARM_BIG_ENDIAN)",
        "This needs a little-endian Cortex-M with DSP: check -mcpu, or use --kernels portable",
    ),
    ROUTINES,
    clamps={DType.INT8: "arm_dsp/bound_bytes"},
    general_kernels=general.KERNELS,
)
