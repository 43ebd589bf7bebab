"""The FPU of a Cortex-M with the DSP extension. On a core without one, each tile is plain C."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from codegen.ir import Op
from codegen.ir.geometry import Window
from codegen.kernels.assembly.thumb.rates import Rates, product_rates, typical, unrolled_rates
from codegen.kernels.isa.arm_dsp.routines.float_depthwise import float_depthwise
from codegen.kernels.isa.arm_dsp.routines.float_product import float_tile
from codegen.kernels.nests import pools
from codegen.kernels.nests.matrices import float_panels
from codegen.kernels.nests.matrix import (
    FINITE,
    PLAIN_FLOATS,
    SHARED_WINDOWS,
    Matrix,
    PlainTile,
    pixels_of,
)
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Packing
from codegen.kernels.nests.recurrent import lstm
from codegen.kernels.nests.widening import widening
from codegen.kernels.nests.windows import depthwise, product, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.target import Core

_FLOATS = ("float32",)
_USUAL_PIXELS, _MOST_PIXELS = 4, 5
# Enough for a specimen of any shape to have an inner loop.
_SAMPLE_INPUTS = 49


def _shape(window: Window) -> tuple[int, int]:
    """Pixels and channels. A layer of few pixels takes the tile that leaves fewest over."""
    count, pixels = pixels_of(window), _USUAL_PIXELS
    if count < _USUAL_PIXELS**2:
        pixels = min(range(1, min(count, _MOST_PIXELS) + 1), key=lambda n: count // n + count % n)
    return pixels, 8 if pixels <= 2 else 4


def _streams(matrix: Matrix, width: int) -> list[Blocks]:
    """Weights as [input, channel of the block], and then the biases."""
    blocks = [np.vstack([filters.T, bias]) for filters, bias in matrix.blocks(width)]
    return [Blocks("weights", blocks, matrix.model_bytes)]


def _pack(matrix: Matrix) -> Packing:
    pixels, width = _shape(matrix.window)
    return Packing(matrix.tile, _streams(matrix, width), width, pixels)


def _pack_depthwise(op: Op) -> Packing:
    matrix = Matrix.of_floats(op)
    return Packing(matrix.tile, _streams(matrix, 1), 1)


@cache
def _rates(core: Core, epilogue: Epilogue, pixels: int, width: int) -> Rates:
    tile, strides = PlainTile(_SAMPLE_INPUTS, epilogue), (_SAMPLE_INPUTS, _SAMPLE_INPUTS)
    specimen = float_tile(
        core, tile=tile, pixels=pixels, width=width, strides=strides, aligned=True
    )
    # These tiles load several weights at once, and so lose nothing by changing memories.
    return product_rates(specimen, core, pixels * width)._replace(per_mac_from_flash=0)


def _product_speed(op: Op, speed: Speed, core: Core) -> Speed:
    window, epilogue = window_of(op), typical(Epilogue.of(op, AddBias()))
    size = window.out_channels // window.groups
    rates, lone = (_rates(core, epilogue, n, min(speed.width, size)) for n in (speed.tile, 1))
    gathering: float = (window.taps > 1) * (
        20 * window.rows.kernel + 3 * window.taps * window.depth
    )
    gathering *= core.table.c_factor
    speed = replace(speed, per_output=gathering / size, leftover=lone.per_mac / rates.per_mac - 1)
    return replace(rates.applied(speed), per_window=gathering * (window.groups == 1))


def _usual_speed(_: Op, speed: Speed, core: Core, pixels: int, width: int) -> Speed:
    """Of a nest that has no activation in the tile."""
    return _rates(core, Epilogue((AddBias(),)), pixels, width).applied(speed)


@cache
def _depthwise_rates(core: Core, tile: PlainTile) -> Rates:
    geometry = (tile.length, 0, 1, 1, 1)
    specimen = float_depthwise(core, tile=tile, geometry=geometry, aligned=True)
    return unrolled_rates(specimen, core, outputs=1)


def _depthwise_speed(op: Op, speed: Speed, core: Core) -> Speed:
    tile = PlainTile(window_of(op).taps, typical(Epilogue.of(op, AddBias())))
    return _depthwise_rates(core, tile).applied(speed)


_PRODUCT = Microkernel(
    product,
    "fpu",
    "arm_dsp/float_tile",
    Speed(per_call=80),
    (SHARED_WINDOWS, PLAIN_FLOATS),
    _FLOATS,
    lambda op: _pack(Matrix.of_floats(op)),
    speed_on=_product_speed,
    geometry_on=lambda op: Geometry(*_shape(window_of(op))),
)

MICROKERNELS = (
    _PRODUCT,
    widening(_PRODUCT, _pack, bias_first=False),
    Microkernel(
        partial(float_panels, shape=_shape, bias_first=False),
        "fpu",
        "arm_dsp/float_tile",
        Speed(per_input=4, per_output=2, per_call=80),
        speed_on=partial(_usual_speed, pixels=_USUAL_PIXELS, width=4),
        types=_FLOATS,
    ),
    Microkernel(
        depthwise,
        "fpu",
        "arm_dsp/float_depthwise",
        Speed(per_output=9, per_call=80),
        (FINITE,),
        _FLOATS,
        _pack_depthwise,
        speed_on=_depthwise_speed,
    ),
    Microkernel(
        pools.maximum,
        "fpu",
        "arm_dsp/largest_float",
        Speed(0, 6, 7),
        types=_FLOATS,
        geometry=Geometry(lanes=4),
    ),
    Microkernel(
        partial(lstm, pack=_pack),
        "fpu",
        "arm_dsp/float_tile",
        Speed(per_output=380),
        speed_on=partial(_usual_speed, pixels=1, width=8),
        geometry=Geometry(_USUAL_PIXELS),
        types=_FLOATS,
    ),
)
