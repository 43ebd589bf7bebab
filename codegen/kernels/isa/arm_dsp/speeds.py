"""What each integer tile costs on a layer: its routine's loops, by the core's timings.

The figures that are written here are of the C around a tile, as counted on a Cortex-M4.
"""

from dataclasses import replace
from functools import cache

from codegen.ir import Op
from codegen.kernels.assembly.thumb.rates import (
    Rates,
    innermost_cycles,
    loop_cost,
    product_rates,
    typical,
    unrolled_rates,
)
from codegen.kernels.isa.arm_dsp import sliding, tiles
from codegen.kernels.isa.arm_dsp.packing import CHUNK, can_mix
from codegen.kernels.isa.arm_dsp.routines import convolution, dense, depthwise, planes, winograd
from codegen.kernels.nests.operands import INT8, Operands
from codegen.kernels.nests.strips import lying
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import channels_of
from codegen.kernels.requantise.epilogue import AddBias, Bound, Epilogue, Reduce, Slope
from codegen.kernels.requantise.slopes import may_slope
from codegen.target import Core

# The distance between a specimen's pixels. Any that an immediate offset reaches costs the same.
_STRIDE = 64
_BARE = Epilogue((AddBias(), Slope(8)))


def _epilogue(op: Op, slopes: bool = True) -> Epilogue:
    """For a specimen. To fit a `Slope` is slow, so one is taken to fit wherever it may."""
    channels = channels_of(op)
    stages = Operands.of(op).stored_epilogue(typical(channels.epilogue))
    if not (slopes and may_slope(channels)):
        return stages
    before = (stage for stage in stages if isinstance(stage, AddBias | Reduce))
    after = (stage for stage in stages if isinstance(stage, Bound))
    return Epilogue((*before, Slope(8, op.output.dtype), *after))


def _operands(op: Op) -> tuple[Operands, bool]:
    """For a specimen, with whether its channels are mixed in pairs."""
    operands = Operands.of(op)
    mixed = can_mix(channels_of(op).worst, operands)
    return replace(operands.in_code, weight_zero=int(bool(operands.in_code.weight_zero))), mixed


def _channel_bytes(op: Op) -> int:
    """Of a channel's bias and scale."""
    return 12 if may_slope(channels_of(op)) else 16


@cache
def _dense(core: Core, operands: Operands, mixed: bool, epilogue: Epilogue, unrolls: bool) -> Rates:
    tile = tiles.DspProduct(16 * CHUNK, mixed, epilogue, unrolls, operands)
    specimen = dense.dense_tile(core, tile=tile, pixels=1, width=4, strides=(0, 0), aligned=True)
    return product_rates(specimen, core, outputs=4)


def of_dense(op: Op, speed: Speed, core: Core, unrolls: bool) -> Speed:
    window, operands = window_of(op), Operands.of(op)
    size = window.out_channels * (window.depth // operands.per_byte + _channel_bytes(op))
    rates = _dense(core, *_operands(op), _epilogue(op, slopes=False), unrolls)
    return replace(rates.applied(speed), weight_bytes=0 if operands == INT8 else size)


def of_whole_sums(_: Op, speed: Speed, core: Core, operands: Operands = INT8) -> Speed:
    """Of the dense tile, where the nest takes its sums unscaled. Its channels seldom mix."""
    return _dense(core, operands, False, Epilogue((AddBias(),)), True).applied(speed)


@cache
def _paired(
    core: Core, operands: Operands, mixed: bool, epilogue: Epilogue, unrolls: bool, pixels: int
) -> Rates:
    turn = tiles.longest_turn(operands, unrolls)
    chunks = 1 + 2 * turn
    is_raised = mixed and isinstance(epilogue[1], Slope)
    tile = tiles.DspConvolution(
        chunks, chunks, 12, 0, 4, 12 * chunks, mixed, epilogue, turn, operands, is_raised=is_raised
    )
    specimen = convolution.conv_tile(core, tile=tile, pixels=pixels, width=2, strides=(0, _STRIDE))
    return product_rates(specimen, core, outputs=2 * pixels)


def _over(op: Op, speed: Speed, core: Core, inputs: int, unrolls: bool = True) -> Speed:
    """Of the 3x2 tile, whose sums are padded to this many inputs."""
    window, operands = window_of(op), _operands(op)
    # The epilogue does not change the inner loop, so only the short specimen needs the layer's own.
    sums, lone = (_paired(core, *operands, _BARE, unrolls, pixels) for pixels in (speed.tile, 1))
    per_output = _paired(core, *operands, _epilogue(op), False, speed.tile).per_output
    rates = sums._replace(per_output=per_output)
    size = window.out_channels // window.groups
    blocks = window.groups * -(-size // 2)
    block_bytes = 2 * (inputs // Operands.of(op).per_byte + _channel_bytes(op))
    padding = inputs / (window.taps * window.depth) * (size + size % 2 / 2) / size
    return replace(
        rates.applied(speed),
        per_mac=rates.per_mac * padding,
        per_mac_from_flash=rates.per_mac_from_flash * padding,
        leftover=lone.per_mac / rates.per_mac - 1,
        per_panel=50 * core.table.c_factor + rates.per_outer * blocks,
        block_bytes=block_bytes,
        weight_bytes=blocks * block_bytes,
    )


def of_convolution(op: Op, speed: Speed, core: Core, unrolls: bool) -> Speed:
    window = window_of(op)
    length = window.taps * window.depth
    inputs = length + -length % CHUNK
    widening = 10 + 1.6 * inputs + 8 * (window.taps - 1)
    if window.taps > 1 and window.depth % CHUNK:
        widening = 30 + 2.2 * inputs + 10 * window.rows.kernel
    own = _over(op, speed, core, inputs, unrolls)
    per_output = (
        own.per_output + core.table.c_factor * widening * window.groups / window.out_channels
    )
    own = replace(own, per_window=core.table.c_factor * widening * (window.groups == 1))
    return replace(own, per_output=per_output, spare_bytes=2 * inputs * speed.tile)


def of_direct(op: Op, speed: Speed, core: Core) -> Speed:
    window = window_of(op)
    return _over(op, speed, core, window.rows.kernel * 2 * tiles.chunks_in_row(window))


@cache
def _winograd(core: Core, epilogue: Epilogue) -> tuple[Rates, float, float]:
    """With the cycles to transform one weight, and one input. Six products replace twelve."""
    multiply = winograd.multiply(core, rows=3, depth=16, turn=4, row_bytes=_STRIDE).listing
    outputs = winograd.transform_outputs(
        core, epilogue=epilogue, point_words=_STRIDE, out_stride=_STRIDE, is_ragged=False
    ).listing
    filters = winograd.transform_filters(core, point_words=_STRIDE).listing
    sums, tile = (loop_cost(loop, core) for loop in multiply.loops)
    per_product = sums.cycles / sums.macs
    # Each iteration over segments stores 8 sums, and 4 outputs are made from 6 sums.
    per_sum = (tile.cycles - per_product * tile.macs) / 8
    per_output = (6 * per_sum + loop_cost(outputs.loops[0], core).cycles) / 4
    code_bytes = multiply.code_bytes + outputs.code_bytes + filters.code_bytes
    per_weight = loop_cost(filters.loops[0], core).cycles / (3 * CHUNK)
    inputs = winograd.transform_inputs(core, depth=16, point_words=_STRIDE, aligned=True)
    # An iteration takes a chunk of each of 6 pixels, and segments start 4 pixels apart.
    per_input = innermost_cycles(inputs, core) / (4 * CHUNK)
    return Rates(per_product / 2, 0, per_output, 0, code_bytes), per_weight, per_input


def of_winograd(op: Op, speed: Speed, core: Core) -> Speed:
    window, (rates, per_weight, per_input) = window_of(op), _winograd(core, _epilogue(op))
    length = window.taps * window.depth
    return replace(
        rates.applied(speed),
        per_input=speed.per_input + per_input,
        per_panel=window.out_channels * (350 * core.table.c_factor + per_weight * length),
        weight_bytes=window.out_channels * (length + _channel_bytes(op)),
    )


@cache
def _sliding(core: Core, tile: tiles.DspSliding, pixels: int, repeats: bool) -> Rates:
    distances = (_STRIDE,) * 6
    specimen = planes.plane_tile(
        core, tile=tile, pixels=pixels, width=4, repeats=repeats, geometry=distances
    )
    return unrolled_rates(specimen, core, pixels)


def of_planes(op: Op, speed: Speed, core: Core) -> Speed:
    window, pixels = lying(window_of(op)), speed.tile
    taps = window.columns
    tile = tiles.DspSliding(window.rows.kernel, taps.kernel, taps.stride, _epilogue(op))
    full, rest = divmod(taps.outputs, pixels)
    rates = _sliding(core, tile, pixels, full > 1)
    # A tile that repeats has a loop over rows around it, and any other a loop over planes.
    per_row = full * pixels * rates.per_output + rates.per_outer * (full > 1)
    if rest:
        per_row += rest * _sliding(core, tile, rest, False).per_output
    pairs = window.rows.kernel * len(sliding.weight_pairs(taps.kernel, taps.stride))
    return replace(
        rates._replace(per_output=per_row / taps.outputs).applied(speed),
        per_panel=window.out_channels * (22 + 12 * bool(rest)) * core.table.c_factor,
        weight_bytes=window.out_channels * (4 * pairs + _channel_bytes(op)),
    )


@cache
def _depthwise(core: Core, taps: int, epilogue: Epilogue, is_border: bool) -> Rates:
    tile = tiles.DspDepthwise(taps, 0, epilogue)
    geometry = None if is_border else (taps, 0, 4, _STRIDE, _STRIDE)
    specimen = depthwise.depthwise_tile(core, tile=tile, geometry=geometry, aligned=True)
    return unrolled_rates(specimen, core, outputs=4)


def of_depthwise(op: Op, speed: Speed, core: Core) -> Speed:
    window, epilogue = window_of(op), _epilogue(op, slopes=False)
    count, share = window.out_channels, unpadded_share(window)
    inside, border = (_depthwise(core, window.taps, epilogue, own) for own in (False, True))
    # At a border, the C works out each tap's address and calls the tile for that pixel alone.
    addressing = (40 + 10 * window.taps) * core.table.c_factor
    per_output = share * (inside.per_output + inside.per_outer / count)
    per_output += (1 - share) * (border.per_output + addressing / count)
    size = count * (2 * window.taps + 4 + 4 * epilogue.words)
    return replace(inside._replace(per_output=per_output).applied(speed), weight_bytes=size)
