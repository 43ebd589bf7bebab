"""Helium's float lanes."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.assembly.thumb.rates import (
    Rates,
    innermost_cycles,
    loop_cost,
    product_rates,
    typical,
    unrolled_rates,
)
from codegen.kernels.isa.helium.routines.float_gates import float_gates
from codegen.kernels.isa.helium.routines.float_runs import float_pairs, largest_float
from codegen.kernels.isa.helium.routines.float_tiles import float_depthwise, float_tile
from codegen.kernels.isa.helium.speeds import STRIDE
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import binary
from codegen.kernels.nests.matrices import float_panels
from codegen.kernels.nests.matrix import (
    FINITE,
    PLAIN_FLOATS,
    SHARED_WINDOWS,
    Matrix,
    PlainTile,
    pixels_of,
)
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Movers, Packing
from codegen.kernels.nests.recurrent import SUMS_PER_UNIT, lstm
from codegen.kernels.nests.widening import widening
from codegen.kernels.nests.windows import depthwise, product, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.ops.arithmetic.activation import Clamp
from codegen.target import Core

_FLOATS = ("float32",)
_LANES = 4
# Of the eight vectors, two take weights.
_SUMS = 6


def _shape(window: Window) -> tuple[int, int]:
    """Pixels and channels."""
    pixels = min(pixels_of(window), 2)
    return pixels, _LANES * _SUMS // pixels


def _streams(matrix: Matrix, width: int) -> list[Blocks]:
    """The biases, and then weights as [input, channel of the block], in whole vectors."""
    blocks = [
        np.pad(np.vstack([bias, filters.T]), ((0, 0), (0, -len(bias) % _LANES)))
        for filters, bias in matrix.blocks(width)
    ]
    return [Blocks("weights", blocks, matrix.model_bytes)]


def _pack(matrix: Matrix) -> Packing:
    pixels, width = _shape(matrix.window)
    movers = Movers("helium/copy_floats")
    return Packing(matrix.tile, _streams(matrix, width), width, pixels, movers)


def _pack_depthwise(op: Op) -> Packing:
    matrix = Matrix.of_floats(op)
    taps = matrix.window.taps
    as_product = replace(matrix.window, in_channels=taps, groups=1)
    return Packing(matrix.tile, _streams(matrix._replace(window=as_product), _LANES), _LANES)


@cache
def _rates(core: Core, epilogue: Epilogue, pixels: int) -> Rates:
    tile, width = PlainTile(STRIDE, epilogue), _LANES * _SUMS // pixels
    specimen = float_tile(
        core, tile=tile, pixels=pixels, width=width, strides=(STRIDE, STRIDE), aligned=True
    )
    return product_rates(specimen, core, pixels * width)


def _product_speed(op: Op, speed: Speed, core: Core) -> Speed:
    window, rates = window_of(op), _rates(core, typical(Epilogue.of(op, AddBias())), speed.tile)
    size = window.out_channels // window.groups
    gathering = (window.taps > 1) * (15 * window.rows.kernel + window.taps * window.depth)
    # A last vector that is not full takes as long as one that is.
    rates = rates._replace(per_mac=rates.per_mac * (size + -size % _LANES) / size)
    return rates.applied(replace(speed, per_output=gathering / size))


def _usual_speed(_: Op, speed: Speed, core: Core, pixels: int) -> Speed:
    """Of a nest that has no activation in the tile."""
    return _rates(core, Epilogue((AddBias(),)), pixels).applied(speed)


@cache
def _depthwise_rates(core: Core, tile: PlainTile) -> Rates:
    geometry = (tile.length, 0, _LANES, STRIDE, STRIDE)
    specimen = float_depthwise(core, tile=tile, geometry=geometry, aligned=True)
    return unrolled_rates(specimen, core, _LANES)


def _depthwise_speed(op: Op, speed: Speed, core: Core) -> Speed:
    tile = PlainTile(window_of(op).taps, typical(Epilogue.of(op, AddBias())))
    return _depthwise_rates(core, tile).applied(speed)


@cache
def _pair_cycles(core: Core, epilogue: Epilogue) -> float:
    specimen = float_pairs(core, symbol="+", moves=(True, True), epilogue=epilogue)
    return innermost_cycles(specimen, core) / _LANES


def _binary_speed(op: Op, speed: Speed, core: Core) -> Speed:
    return replace(speed, per_output=_pair_cycles(core, typical(Epilogue.of(op))))


@cache
def _maximum_cycles(core: Core) -> tuple[float, float]:
    """For each input of a window, and for the rest of the work on an output."""
    specimen = largest_float(
        core, strides=(STRIDE, _LANES), dtype=DType.FLOAT32, clamp=Clamp(None, None), ragged=True
    )
    pixel, _, whole = (loop_cost(loop, core).cycles / _LANES for loop in specimen.listing.loops)
    return pixel, whole - pixel


def _maximum_speed(_: Op, speed: Speed, core: Core) -> Speed:
    per_input, per_output = _maximum_cycles(core)
    return replace(speed, per_input=per_input, per_output=per_output)


@cache
def _gate_cycles(core: Core) -> float:
    return innermost_cycles(float_gates(core, units=_LANES, limits=None), core) / _LANES


def _lstm_speed(op: Op, speed: Speed, core: Core) -> Speed:
    sums = _usual_speed(op, speed, core, pixels=1)
    return replace(sums, per_output=SUMS_PER_UNIT * sums.per_output + _gate_cycles(core))


_PRODUCT = Microkernel(
    product,
    "mve",
    "helium/float_tile",
    Speed(per_call=60, leftover=0.3),
    (SHARED_WINDOWS, PLAIN_FLOATS),
    _FLOATS,
    lambda op: _pack(Matrix.of_floats(op)),
    speed_on=_product_speed,
    geometry_on=lambda op: Geometry(*_shape(window_of(op))),
)

MICROKERNELS = (
    _PRODUCT,
    widening(_PRODUCT, _pack, bias_first=True),
    Microkernel(
        partial(float_panels, shape=_shape, bias_first=True),
        "mve",
        "helium/float_tile",
        Speed(per_input=3, per_output=0, per_call=60),
        speed_on=partial(_usual_speed, pixels=2),
        geometry=Geometry(lanes=_LANES),
        types=_FLOATS,
    ),
    Microkernel(
        depthwise,
        "mve",
        "helium/float_depthwise",
        Speed(per_output=1, per_call=60),
        (FINITE,),
        _FLOATS,
        _pack_depthwise,
        speed_on=_depthwise_speed,
    ),
    Microkernel(binary, "mve", "helium/float_run", Speed(), (), _FLOATS, speed_on=_binary_speed),
    Microkernel(
        pools.maximum, "mve", "helium/largest_float", Speed(), (), _FLOATS, speed_on=_maximum_speed
    ),
    Microkernel(
        partial(lstm, pack=_pack, gates="helium/float_gates"),
        "mve",
        "helium/float_tile",
        Speed(per_output=0),
        speed_on=_lstm_speed,
        geometry=Geometry(pixels=2, lanes=_LANES),
        types=_FLOATS,
    ),
)
