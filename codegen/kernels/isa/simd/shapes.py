"""Chooses each product's tile, and says what the vector code costs.

The costs follow from a unit's rates and from counts of operations. Only AVX2's were compared with
times on silicon.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.simd.unit import Product, VectorUnit
from codegen.kernels.nests.matrix import pixels_of
from codegen.kernels.nests.microkernel import Geometry, NestCycles
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Speed

_MOST_PIXELS, _MOST_VECTORS = 8, 8
# A layer of more rows than this may be cut into slices, whose pixels should fill tiles too.
_FEW_ROWS = 8
# Cycles to start a tile.
_TILE_CYCLES = 6
# Scalar operations to start copying a run of a window, and to clip a window that is padded.
_RUN_OPERATIONS, _BORDER_OPERATIONS = 6, 90


class Workload(NamedTuple):
    """What a tile is chosen for."""

    # The pixels of some typical calls, and the channels of each.
    calls: tuple[int, ...]
    channels: int
    # Whether pixels that fill no tile take one smaller tile together, or go one by one.
    fits_rest: bool = False

    @classmethod
    def of(cls, window: Window, in_strips: bool = False) -> "Workload":
        rows, columns = window.rows.outputs, window.columns.outputs
        channels = window.out_channels // window.groups
        if in_strips:
            return cls((columns,), channels, True)
        may_be_cut = rows > _FEW_ROWS and columns >= _FEW_ROWS
        return cls((pixels_of(window), *[2 * columns] * may_be_cut), channels)


def registers_needed(product: Product, pixels: int, vectors: int) -> int:
    """The sums, all of one operand, the other's current vectors, and a constant of the epilogue."""
    held = min(pixels, vectors) if product.broadcasts else pixels
    return pixels * vectors + held + (2 * product.ahead(vectors) or 1) + product.temporaries + 1


def _tile_cycles(unit: VectorUnit, product: Product, pixels: int, vectors: int) -> float:
    """For one group of values."""
    # Weights more often miss the first-level cache than values that are broadcast.
    weights = vectors / len(product.additions) * (1.5 if product.broadcasts else 1)
    loads = weights + pixels * product.group / product.per_load
    return max(pixels * vectors * product.cycles, product.latency) + loads * unit.load_cycles


def _row_cycles(unit: VectorUnit, product: Product, tile: Geometry, channels: int) -> float:
    """For one group of values of a tile's pixels, over all the channels."""
    lanes = unit.words.count
    blocks, rest = divmod(-(-channels // lanes), tile.channels // lanes)
    whole = blocks * _tile_cycles(unit, product, tile.pixels, tile.channels // lanes)
    return whole + (_tile_cycles(unit, product, tile.pixels, rest) if rest else 0)


def _call_cycles(
    unit: VectorUnit, product: Product, tile: Geometry, work: Workload, pixels: int
) -> float:
    """For one group of values of each pixel of a call."""
    tiles, rest = divmod(pixels, tile.pixels)
    size, count = (rest, min(rest, 1)) if work.fits_rest else (1, rest)
    whole, smaller = (
        _row_cycles(unit, product, own, work.channels) for own in (tile, replace(tile, pixels=size))
    )
    return (tiles * whole + count * smaller) / pixels


@cache
def tile_for(unit: VectorUnit, product: Product, work: Workload) -> Geometry:
    lanes = unit.words.count
    needed = -(-work.channels // lanes)

    def cycles(tile: Geometry) -> float:
        return sum(_call_cycles(unit, product, tile, work, pixels) for pixels in work.calls)

    # Integers are narrowed and stored two vectors at a time.
    is_paired = product.values is not DType.FLOAT32
    tiles = (
        Geometry(pixels, vectors * lanes)
        for vectors in range(1, min(needed, _MOST_VECTORS) + 1)
        for pixels in range(1, min(max(work.calls), _MOST_PIXELS) + 1)
        if registers_needed(product, pixels, vectors) <= unit.registers
        and not (is_paired and vectors % 2 and vectors < needed)
    )
    # Of two that are as fast, the wider has fewer rows of input to load before it starts.
    return min(tiles, key=lambda tile: (round(cycles(tile), 6), -tile.channels))


def geometry_of(op: Op, unit: VectorUnit, in_strips: bool = False) -> Geometry:
    return tile_for(
        unit, unit.product_for(op.input(0).dtype), Workload.of(window_of(op), in_strips)
    )


def _finishing(op: Op, unit: VectorUnit) -> float:
    """Cycles to take a vector of sums through the epilogue, and store it."""
    return unit.cycles * (3 + unit.rescaling * op.output.is_quantised)


def _with_tile(op: Op, speed: Speed, unit: VectorUnit, in_strips: bool) -> Speed:
    """The tile's own work, with none of the nest's."""
    window, product = window_of(op), unit.product_for(op.input(0).dtype)
    work, tile = Workload.of(window, in_strips), geometry_of(op, unit, in_strips)
    rest = work.calls[0] % tile.pixels or 1
    whole, partial = (_call_cycles(unit, product, tile, work, n) for n in (tile.pixels, rest))
    length, runs = window.taps * window.depth, window.rows.kernel if in_strips else 1
    groups = runs * -(-length // runs // product.group)
    per_pixel = -(-work.channels // unit.words.count) * _finishing(op, unit)
    per_pixel += -(-work.channels // tile.channels) * _TILE_CYCLES / tile.pixels
    return replace(
        speed,
        per_mac=whole * groups / (length * work.channels),
        per_output=per_pixel / work.channels,
        leftover=partial / whole - 1,
        per_panel=2 * _TILE_CYCLES,
    )


def gathers(op: Op, unit: VectorUnit) -> bool:
    """Whether the nest `product` copies windows to patches."""
    window, dtype = window_of(op), op.input(0).dtype
    return window.taps > 1 or window.is_padded or unit.product_for(dtype).values is not dtype


def of_product(op: Op, speed: Speed, unit: VectorUnit) -> Speed:
    window, speed = window_of(op), _with_tile(op, speed, unit, False)
    if not gathers(op, unit):
        return speed
    patch_bytes = window.taps * window.depth * unit.product_for(op.input(0).dtype).values.size
    per_pixel = patch_bytes / unit.bytes * 4 * unit.cycles
    per_pixel += (1 + window.rows.kernel) * _RUN_OPERATIONS * unit.cycles
    per_pixel += (1 - unpadded_share(window)) * _BORDER_OPERATIONS * unit.cycles
    per_output = speed.per_output + per_pixel * window.groups / window.out_channels
    spare = speed.tile * patch_bytes
    return replace(speed, per_output=per_output, panel=speed.tile, spare_bytes=spare)


def of_direct(op: Op, speed: Speed, unit: VectorUnit) -> Speed:
    return _with_tile(op, speed, unit, True)


def nest_cycles(unit: VectorUnit) -> NestCycles:
    return NestCycles(widen_row=20 * unit.cycles, widen_value=4 * unit.cycles / unit.halves.count)


def of_depthwise(op: Op, speed: Speed, unit: VectorUnit) -> Speed:
    window = window_of(op)
    lanes = unit.filter_width(op.output.dtype)
    blocks, vectors = -(-window.out_channels // lanes), lanes // unit.words.count
    per_tap = vectors * 1.5 * unit.cycles + unit.load_cycles
    per_pixel = blocks * vectors * _finishing(op, unit)
    # With few channels, a vector holds several pixels, and the windows at a row's ends are dear.
    channels = window.out_channels
    share = unpadded_share(window)
    vector_pixels = (lanes // channels - 1) // window.columns.stride + 1 if channels < lanes else 1
    per_pixel = (share / vector_pixels + 1 - share) * (per_pixel + window.taps * blocks * per_tap)
    per_pixel += (1 - share) * _BORDER_OPERATIONS * unit.cycles
    return replace(speed, per_output=per_pixel / channels)


def of_whole_sums(unit: VectorUnit, dtype: DType, per_output: float) -> Speed:
    """Of a product with one vector, which reads a weight for each multiplication."""
    product = unit.product_for(dtype)
    cycles = _tile_cycles(unit, product, 1, _MOST_VECTORS)
    return Speed(cycles / (_MOST_VECTORS * unit.words.count * product.group), 0, per_output)


def of_elements(unit: VectorUnit, operations: float) -> Speed:
    """Of a microkernel that takes so many operations for each vector of 32-bit lanes."""
    return Speed(per_output=operations * unit.cycles / unit.words.count)
