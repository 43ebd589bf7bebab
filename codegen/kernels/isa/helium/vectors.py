"""Helium's microkernels for layers with no constant weights, and its dot product."""

from dataclasses import replace
from functools import cache

from codegen.ir import DType, Op
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES
from codegen.kernels.assembly.thumb.rates import TYPICAL_SCALE, innermost_cycles, loop_cost, typical
from codegen.kernels.isa.helium.routines import sums
from codegen.kernels.isa.helium.routines.binary import binary_run
from codegen.kernels.isa.helium.routines.panel import panel_tile
from codegen.kernels.isa.helium.speeds import STRIDE
from codegen.kernels.isa.helium.tiles import passes
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import HAS_SHORT_EPILOGUE, binary
from codegen.kernels.nests.dot import dot
from codegen.kernels.nests.lookup import ONE_TABLE, lookup
from codegen.kernels.nests.matrices import panels
from codegen.kernels.nests.microkernel import Geometry, Microkernel
from codegen.kernels.nests.softmax import softmax
from codegen.kernels.protocol import SPECIALISES, Rule, Speed
from codegen.kernels.requantise.epilogue import Epilogue, Rescale, RoundingMode
from codegen.kernels.requantise.modes import short_epilogue
from codegen.ops.arithmetic.activation import Clamp, integer_bounds
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.elementwise.binary import Term
from codegen.ops.linear.matrices import BATCH_MATMUL
from codegen.target import Core

_INTEGERS = ("int8", "int16")
# The values that these routines take at once.
_LANES = 8
_TYPICAL_MULTIPLIER = Multiplier(TYPICAL_SCALE.multiplier, -1)
_NO_CEILING = Rule(
    "an activation with no upper limit",
    lambda op: integer_bounds(op)[1] == op.output.dtype.limits[1],
)


@cache
def _panel_row_cycles(core: Core, width: int, depth: int) -> float:
    """For one row of a panel of `width` columns, with a zero point on each side."""
    rescale = Rescale(RoundingMode.TWICE, TYPICAL_SCALE)
    specimen = panel_tile(
        core, width=width, depth=depth, zeros=(1, 1), rescale=rescale, out_stride=STRIDE
    )
    # The last loop is over rows. If the sums are loops too, the two before it lie within it, and
    # its own cycles have the first chunk and one more.
    *others, row = (loop_cost(loop, core).cycles for loop in specimen.listing.loops)
    return row + (passes(depth) - 2) * sum(others[-2:])


def _of_panels(op: Op, speed: Speed, core: Core) -> Speed:
    _, depth, columns = BATCH_MATMUL.sides(op)
    whole, rest = divmod(columns, _LANES)
    counts = ((whole, _LANES), (bool(rest), rest))
    per_row = sum(n * _panel_row_cycles(core, width, depth) for n, width in counts if n)
    return replace(speed, per_mac=per_row / (columns * depth), per_output=0)


@cache
def _binary_cycles(core: Core, is_product: bool, dtype: DType, epilogue: Epilogue) -> float:
    """For each result. In a sum, one operand has the larger scale, and so needs only a gain."""
    gained = Term(1) if is_product else Term(1, 2**14)
    scaled = gained if is_product else replace(gained, multiplier=_TYPICAL_MULTIPLIER)
    specimen = binary_run(
        core,
        output=(dtype, 0, Clamp(None, None)),
        symbol="*" if is_product else "+",
        sides=((dtype, gained), (dtype, scaled)),
        epilogue=epilogue,
        rest=0,
    )
    return innermost_cycles(specimen, core) / _LANES


def _of_binary(op: Op, speed: Speed, core: Core) -> Speed:
    epilogue = short_epilogue(op)
    assert epilogue is not None
    cycles = _binary_cycles(core, op.kind == "MUL", op.output.dtype, typical(epilogue))
    return replace(speed, per_output=cycles)


@cache
def _dot_cycles(core: Core, dtype: DType) -> float:
    """For each product. Of int8 operands, both are taken to have a zero point."""
    specimen = sums.dot(core, types=(dtype, dtype), zeros=(1, 1) if dtype.size == 1 else (0, 0))
    return innermost_cycles(specimen, core) * dtype.size / VECTOR_BYTES


def _of_dot(op: Op, speed: Speed, core: Core) -> Speed:
    return replace(speed, per_mac=_dot_cycles(core, op.input(0).dtype))


@cache
def _pixel_cycles(core: Core) -> float:
    return innermost_cycles(sums.add_pixels(core, stride=STRIDE), core)


def _of_sums(_: Op, speed: Speed, core: Core) -> Speed:
    return replace(speed, per_input=_pixel_cycles(core) / _LANES)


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
        pools.sums,
        "x8",
        "helium/add_pixels",
        Speed(per_output=24),
        speed_on=_of_sums,
        geometry=Geometry(lanes=_LANES),
    ),
    Microkernel(
        binary,
        "mve",
        "helium/binary_run",
        Speed(),
        (HAS_SHORT_EPILOGUE,),
        _INTEGERS,
        speed_on=_of_binary,
    ),
    Microkernel(lookup, "", "helium/look_up_bytes", Speed(per_output=0.75), (ONE_TABLE,)),
    Microkernel(dot, "dot", "helium/dot", Speed(per_output=55), types=_INTEGERS, speed_on=_of_dot),
    Microkernel(
        panels,
        "1x8",
        "helium/panel_tile",
        Speed(per_input=0.8, per_call=150),
        (SPECIALISES,),
        speed_on=_of_panels,
        geometry=Geometry(1, _LANES),
    ),
    Microkernel(softmax, "mve", "helium/softmax_row", Speed(), speed_on=_of_softmax),
)
