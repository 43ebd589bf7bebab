"""What each integer tile costs on a layer: its routine's loops, by the core's timings.

The figures that are written here are of the C around a tile, and are assumed.
"""

from dataclasses import replace
from functools import cache

from codegen.ir import Op
from codegen.kernels.assembly.thumb.mve import VECTOR_BYTES
from codegen.kernels.assembly.thumb.rates import Rates, product_rates, typical, unrolled_rates
from codegen.kernels.isa.helium import tiles
from codegen.kernels.isa.helium.routines import convolution, depthwise
from codegen.kernels.isa.helium.tiles import passes, reads_runs
from codegen.kernels.nests.operands import INT8, Operands
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import channels_of
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.target import Core

# The distance between a specimen's pixels. Any that an immediate offset reaches costs the same.
STRIDE = 64
# Of trained weights, about this many taps are sure to add up within 16 bits.
_TAPS_IN_A_SUM = 3
# In vectors. A short window needs no inner loop, and has a specimen of its own length.
_SHORT_WINDOW, _LONG_WINDOW = 1, 24


@cache
def _product(
    core: Core,
    operands: Operands,
    epilogue: Epilogue,
    unrolls: bool,
    pixels: int,
    width: int,
    vectors: int = _LONG_WINDOW,
) -> Rates:
    length = vectors * VECTOR_BYTES // operands.values.size
    tile = tiles.HeliumProduct(length, epilogue, unrolls, operands)
    specimen = convolution.conv_tile(
        core, tile=tile, pixels=pixels, width=width, strides=(length, STRIDE), aligned=True
    )
    has_inner_loop = len(specimen.listing.loops) > 2
    return (product_rates if has_inner_loop else unrolled_rates)(specimen, core, pixels * width)


def of_product(op: Op, speed: Speed, core: Core, unrolls: bool) -> Speed:
    window, operands = window_of(op), Operands.of(op)
    length, outputs = window.taps * window.depth, window.out_channels // window.groups
    pixels = min(window.rows.outputs * window.columns.outputs, 2)
    width = tiles.product_width(window, pixels)
    epilogue = operands.stored_epilogue(typical(channels_of(op).epilogue))
    # The loop that corrects for a zero point of the weights is short, and is left out.
    specimen = replace(operands, weight_zero=0), epilogue, unrolls, pixels, width
    lanes = VECTOR_BYTES // operands.values.size
    vectors = passes(length, lanes)
    rates = _product(core, *specimen, vectors if vectors <= _SHORT_WINDOW else _LONG_WINDOW)
    per_pixel = passes(outputs, width) * width * rates.per_output + rates.per_outer / pixels
    if window.taps > 1 or window.is_padded:
        are_runs = window.groups == window.columns.dilation == 1
        runs = window.rows.kernel if are_runs else window.taps
        are_even = are_runs or window.rows.kernel == 1
        copying = 30 + runs * ((2 if are_even else 10) + 3 * passes(length // runs))
        in_place = unrolls and are_even and reads_runs(length // runs, length)
        per_pixel += copying * (1 - in_place * unpadded_share(window))
    # A last vector that is not full takes as long as one that is.
    per_mac = rates.per_mac * lanes * vectors / length
    return rates._replace(per_mac=per_mac, per_output=per_pixel / outputs).applied(speed)


def of_whole_sums(_: Op, speed: Speed, core: Core) -> Speed:
    """Of the product's tile on one pixel, where the nest takes its sums unscaled."""
    return _product(core, INT8, Epilogue((AddBias(),)), True, 1, speed.width).applied(speed)


@cache
def _depthwise(core: Core, taps: int, width: int, epilogue: Epilogue) -> Rates:
    firsts = range(0, taps, _TAPS_IN_A_SUM)
    sums = tuple(range(first, min(first + _TAPS_IN_A_SUM, taps)) for first in firsts)
    tile, geometry = tiles.HeliumDepthwise(sums, width, 0, epilogue), (taps, 0, 16, STRIDE, STRIDE)
    specimen = depthwise.depthwise_tile(core, tile=tile, geometry=geometry, aligned=True)
    return unrolled_rates(specimen, core, width)


def of_depthwise(op: Op, speed: Speed, core: Core) -> Speed:
    window, width = window_of(op), tiles.depthwise_width(op)
    count = window.out_channels
    rates = _depthwise(core, window.taps, width, typical(channels_of(op).epilogue))
    border = (1 - unpadded_share(window)) * (40 + window.taps * (7 + 2 * passes(count)))
    per_pixel = passes(count, width) * width * rates.per_output + rates.per_outer + border
    return rates._replace(per_output=per_pixel / count).applied(speed)
