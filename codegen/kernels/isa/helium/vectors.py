"""Helium's microkernels for layers with no constant weights, and its dot product."""

from dataclasses import replace

from codegen.ir import Op
from codegen.kernels.isa.helium.tiles import passes
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import binary
from codegen.kernels.nests.dot import dot
from codegen.kernels.nests.lookup import ONE_TABLE, lookup
from codegen.kernels.nests.matrices import panels
from codegen.kernels.nests.microkernel import Geometry, Microkernel
from codegen.kernels.nests.softmax import softmax
from codegen.kernels.protocol import SPECIALISES, Rule, Speed
from codegen.kernels.requantise.modes import short_epilogue
from codegen.ops.arithmetic.activation import integer_bounds
from codegen.ops.linear.matrices import BATCH_MATMUL
from codegen.target import Core

_INTEGERS = ("int8", "int16")
_SMALL = (Rule("a multiplier below 1/2", lambda op: short_epilogue(op) is not None),)
_NO_CEILING = Rule(
    "an activation with no upper limit",
    lambda op: integer_bounds(op)[1] == op.output.dtype.limits[1],
)


def _of_panels(op: Op, speed: Speed, core: Core) -> Speed:
    _, depth, columns = BATCH_MATMUL.sides(op)
    # Past 127 bytes, a load cannot move its own pointer to the next column.
    chunks, per_load = passes(depth), 2 if depth < 128 else 3
    per_row = passes(columns, speed.width) * (31 + 6 * chunks)
    return replace(speed, per_mac=per_load * chunks / depth, per_output=per_row / columns)


def _of_softmax(op: Op, speed: Speed, core: Core) -> Speed:
    depth = op.output.shape[-1]
    return replace(speed, per_output=(70 + 34 * passes(depth, 4)) / depth)


MICROKERNELS = (
    Microkernel(
        pools.maximum,
        "mve",
        "helium/largest",
        Speed(0, 0.7, 0.7),
        (_NO_CEILING,),
        (*_INTEGERS, "uint8"),
    ),
    Microkernel(
        pools.sums, "x8", "helium/add_pixels", Speed(0, 0.55, 24), geometry=Geometry(lanes=8)
    ),
    *(
        Microkernel(
            binary,
            "mve",
            "helium/binary_run",
            Speed(0, 0, cycles),
            _SMALL,
            _INTEGERS,
            families=kinds,
        )
        for kinds, cycles in ((("MUL",), 3.7), (("ADD", "SUB"), 5.5))
    ),
    Microkernel(lookup, "", "helium/look_up_bytes", Speed(per_output=0.75), (ONE_TABLE,)),
    Microkernel(dot, "dot", "helium/dot", Speed(per_mac=0.4, per_output=55), types=_INTEGERS),
    Microkernel(
        panels,
        "1x8",
        "helium/panel_tile",
        Speed(per_input=0.8, per_call=150),
        (SPECIALISES,),
        speed_on=_of_panels,
        geometry=Geometry(1, 8),
    ),
    Microkernel(softmax, "mve", "helium/softmax_row", Speed(), speed_on=_of_softmax),
)
