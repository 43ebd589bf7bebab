"""Chooses each product's tile, and says what the vector code costs."""

from dataclasses import replace
from functools import cache

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.simd.unit import Product, VectorUnit
from codegen.kernels.nests.matrix import pixels_of
from codegen.kernels.nests.microkernel import Geometry
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Speed

_MOST_PIXELS, _MOST_VECTORS = 8, 8
# A layer of more rows than this may be cut into slices, whose pixels should fill tiles too.
_FEW_ROWS = 8
# Cycles of scalar work: to start a tile, to copy a run of a window, and to clip one that is padded.
_TILE_CYCLES, _RUN_CYCLES, _BORDER_CYCLES = 6, 2, 30


def registers_needed(product: Product, pixels: int, vectors: int) -> int:
    """The sums, all of one operand, and the other operand's current vector."""
    held = min(pixels, vectors) if product.broadcasts else pixels + 1
    return pixels * vectors + held + 1 + product.temporaries


def _tile_cycles(unit: VectorUnit, product: Product, pixels: int, vectors: int) -> float:
    """For one group of values."""
    loads = vectors / len(product.additions) + pixels * product.group / product.per_load
    return max(pixels * vectors * product.cycles, product.latency) + loads * unit.load_cycles


def _row_cycles(unit: VectorUnit, product: Product, tile: Geometry, channels: int) -> float:
    """For one group of values of a tile's pixels, over all the channels."""
    lanes = unit.words.count
    blocks, rest = divmod(-(-channels // lanes), tile.channels // lanes)
    whole = blocks * _tile_cycles(unit, product, tile.pixels, tile.channels // lanes)
    return whole + (_tile_cycles(unit, product, tile.pixels, rest) if rest else 0)


@cache
def tile_for(unit: VectorUnit, product: Product, calls: tuple[int, ...], channels: int) -> Geometry:
    """The fastest tile for calls of so many pixels. Those that fill no tile go one by one."""
    lanes = unit.words.count
    needed = -(-channels // lanes)

    def cycles(tile: Geometry) -> float:
        whole, single = (
            _row_cycles(unit, product, own, channels) for own in (tile, replace(tile, pixels=1))
        )
        return sum((n // tile.pixels * whole + n % tile.pixels * single) / n for n in calls)

    # Integers are narrowed and stored two vectors at a time.
    is_paired = product.values is not DType.FLOAT32
    tiles = (
        Geometry(pixels, vectors * lanes)
        for vectors in range(1, min(needed, _MOST_VECTORS) + 1)
        for pixels in range(1, min(max(calls), _MOST_PIXELS) + 1)
        if registers_needed(product, pixels, vectors) <= unit.registers
        and not (is_paired and vectors % 2 and vectors < needed)
    )
    return min(tiles, key=cycles)


def tile_of(unit: VectorUnit, product: Product, window: Window) -> Geometry:
    rows, columns = window.rows.outputs, window.columns.outputs
    calls = (pixels_of(window), *[2 * columns] * (rows > _FEW_ROWS and columns >= _FEW_ROWS))
    return tile_for(unit, product, calls, window.out_channels // window.groups)


def geometry_of(op: Op, unit: VectorUnit) -> Geometry:
    return tile_of(unit, unit.product_for(op.input(0).dtype), window_of(op))


def _finishing(op: Op, unit: VectorUnit) -> float:
    """Cycles to take a vector of sums through the epilogue, and store it."""
    return unit.cycles * (3 + unit.rescaling * op.output.is_quantised)


def of_product(op: Op, speed: Speed, unit: VectorUnit) -> Speed:
    window, dtype = window_of(op), op.input(0).dtype
    product, tile = unit.product_for(dtype), geometry_of(op, unit)
    channels, length = window.out_channels // window.groups, window.taps * window.depth
    whole, single = (
        _row_cycles(unit, product, own, channels) / own.pixels
        for own in (tile, replace(tile, pixels=1))
    )
    per_pixel = -(-channels // unit.words.count) * _finishing(op, unit)
    per_pixel += -(-channels // tile.channels) * _TILE_CYCLES / tile.pixels
    patch_bytes = length * product.values.size
    gathers = window.taps > 1 or window.is_padded or product.values is not dtype
    if gathers:
        per_pixel += patch_bytes / unit.bytes + window.rows.kernel * _RUN_CYCLES
        per_pixel += (1 - unpadded_share(window)) * _BORDER_CYCLES
    return replace(
        speed,
        per_mac=whole * -(-length // product.group) / (length * channels),
        per_output=per_pixel / channels,
        leftover=single / whole - 1,
        panel=tile.pixels * gathers,
        per_panel=2 * _TILE_CYCLES,
        spare_bytes=tile.pixels * patch_bytes * gathers,
    )


def of_depthwise(op: Op, speed: Speed, unit: VectorUnit) -> Speed:
    window = window_of(op)
    lanes = unit.halves.count if op.output.is_quantised else unit.floats.count
    blocks, vectors = -(-window.out_channels // lanes), lanes // unit.words.count
    per_tap = vectors * 2 * unit.cycles + unit.load_cycles
    per_pixel = blocks * vectors * _finishing(op, unit)
    per_pixel += (1 - unpadded_share(window)) * _BORDER_CYCLES
    channels = window.out_channels
    return replace(speed, per_mac=blocks * per_tap / channels, per_output=per_pixel / channels)


def of_whole_sums(unit: VectorUnit, dtype: DType, per_output: float) -> Speed:
    """Of a product with one vector, which reads a weight for each multiplication."""
    product = unit.product_for(dtype)
    cycles = _tile_cycles(unit, product, 1, _MOST_VECTORS)
    return Speed(cycles / (_MOST_VECTORS * unit.words.count * product.group), 0, per_output)


def of_elements(unit: VectorUnit, operations: float) -> Speed:
    """Of a microkernel that takes so many operations for each vector of 32-bit lanes."""
    return Speed(per_output=operations * unit.cycles / unit.words.count, per_call=10)
