"""Packs weights for the vector tiles.

A block has rows of one word for each channel, and of one group of weights for each channel: the
biases, then the weights in the order of use, and then each word of the scales.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.simd.shapes import Workload, gathers, geometry_of, tile_for
from codegen.kernels.isa.simd.unit import Product, VectorUnit
from codegen.kernels.nests.matrix import Matrix
from codegen.kernels.nests.microkernel import Blocks, Geometry, Movers, Packing, as_words
from codegen.kernels.nests.strips import RowLayout
from codegen.kernels.nests.windows import channel_blocks, window_of
from codegen.kernels.portable.weighted.dynamic import BATCH
from codegen.kernels.requantise.channels import Channels, channels_of
from codegen.kernels.requantise.epilogue import Epilogue, Rescale
from codegen.ops.arithmetic.scales import real_multipliers

# Weights of up to this many bytes stay in the first-level cache while inputs pass through it.
_CACHED_BYTES = 16384
# A layer with more weights than this keeps them as bytes, to take less of the caches.
_MOST_WIDENED_WEIGHTS = 65536
# A depthwise filter of up to this many taps is unrolled whole, and any other row by row.
_UNROLLED_TAPS = 9
# The tile of an int8 BATCH_MATMUL. Its panel is padded to a multiple of `lanes` columns.
PANEL = Geometry(pixels=4, channels=16, lanes=8)

# Where a tile's windows lie. Scratch has room after it, so there a last load may be a whole one.
Source = Literal["input", "patch", "strip"]


@dataclass(frozen=True)
class VectorTile:
    """What the code of a `GemmTile` depends on."""

    # Values in a sum.
    length: int
    epilogue: Epilogue
    # The types of the values as the tile reads them, and of the weights as they are stored.
    values: DType = DType.FLOAT32
    weights: DType = DType.FLOAT32
    source: Source = "input"
    # Whether a block of weights serves all the pixels before the next block starts.
    keeps_weights: bool = False
    # Without a row of biases, the sums start from 0.
    has_biases: bool = True


@dataclass(frozen=True)
class VectorFilter:
    """What the code of a `DepthwiseTile` depends on."""

    rows: int
    columns: int
    epilogue: Epilogue
    values: DType
    # In a block, which has fewer than a vector only if the layer does.
    channels: int
    # Whether the layer's last block overlaps the one before it.
    is_ragged: bool
    # Taps in one iteration of the loop over the filter.
    unrolled: int


def _grouped(filters: Array, group: int) -> Array:
    """From [channel, value] to [group of values, channel, value of the group]."""
    whole = np.pad(filters, ((0, 0), (0, -filters.shape[1] % group)))
    return whole.reshape(len(filters), -1, group).swapaxes(0, 1)


def _padded(rows: Array, count: int) -> Array:
    return np.pad(rows, ((0, -len(rows) % count), (0, 0)))


def _matrix(op: Op, unit: VectorUnit) -> tuple[Matrix, Array]:
    """The layer's matrix, and each channel's scale as the unit's instructions take it."""
    if not op.output.is_quantised:
        matrix = Matrix.of_floats(op)
        if op.input(1).is_quantised:
            # A dynamic-range layer's weights are stored as the floats that they stand for.
            matrix = matrix._replace(filters=matrix.filters * real_multipliers(op)[:, None])
        return matrix, np.empty(0)
    own = channels_of(op)
    scales = own.scales.astype("<i4")
    scales[:, -1:] *= unit.right
    return Matrix(window_of(op), own.filters, own.bias, own.epilogue, own.model_bytes), scales


def _weight_type(matrix: Matrix, product: Product, dtype: DType, shape: Geometry) -> DType:
    """Bytes are stored already widened if many pixels use them, and the cache has room.

    Less their zero point, uint8 weights have 9 bits.
    """
    is_reused = shape.pixels > 1 and matrix.filters.size <= _MOST_WIDENED_WEIGHTS
    is_wide = is_reused or dtype in (DType.UINT8, DType.FLOAT32)
    return product.values if is_wide else DType.INT8


def _packed(
    matrix: Matrix, scales: Array, unit: VectorUnit, dtype: DType, shape: Geometry
) -> Packing:
    product = unit.product_for(dtype)
    stored = _weight_type(matrix, product, dtype, shape)
    lanes = unit.words.count * len(product.additions)
    blocks = []
    for block in channel_blocks(matrix.window, shape.channels):
        cut = slice(block.start, block.stop)
        bias, filters = _padded(matrix.bias[cut, None], lanes), _padded(matrix.filters[cut], lanes)
        if dtype is DType.FLOAT32:
            blocks.append(np.hstack([bias, filters]).T.astype(np.float32))
        else:
            weights = _grouped(filters, product.group).astype(stored.numpy)
            blocks.append(as_words([bias.astype("<i4"), weights, _padded(scales[cut], lanes).T]))
    tile = VectorTile(matrix.filters.shape[1], matrix.epilogue, product.values, stored)
    streams = [Blocks("weights", blocks, matrix.model_bytes)]
    return Packing(tile, streams, shape.channels, shape.pixels)


def _movers(unit: VectorUnit, dtype: DType) -> Movers:
    product = unit.product_for(dtype)
    if product.values is not dtype:
        copy, fill = f"{unit.name}/widen_{dtype}", f"{unit.name}/fill_halves"
        return Movers(copy, fill, dtype=product.values, slack=product.per_load)
    return Movers(
        f"{unit.name}/copy_bytes",
        f"{unit.name}/fill_bytes",
        slack=product.per_load,
        in_bytes=True,
        reads_runs=lambda run, _: run % product.group == 0 and run >= product.per_load,
    )


def _for_nest(packing: Packing, op: Op, unit: VectorUnit, source: Source) -> Packing:
    """Whichever is smaller, the weights or a call's input, is the one that is read repeatedly."""
    size = sum(block.nbytes for block in packing.streams[0].parts) // window_of(op).groups
    assert isinstance(packing.tile, VectorTile)
    input_bytes = op.input(0).nbytes if source == "input" else 0
    tile = replace(
        packing.tile, source=source, keeps_weights=size > max(_CACHED_BYTES, input_bytes)
    )
    return packing._replace(tile=tile, movers=_movers(unit, op.input(0).dtype))


def pack_product(op: Op, unit: VectorUnit) -> Packing:
    packing = _packed(*_matrix(op, unit), unit, op.input(0).dtype, geometry_of(op, unit))
    return _for_nest(packing, op, unit, "patch" if gathers(op, unit) else "input")


def pack_direct(op: Op, unit: VectorUnit) -> Packing:
    """Each row of a filter is padded to whole groups."""
    (matrix, scales), dtype = _matrix(op, unit), op.input(0).dtype
    rows = matrix.filters.reshape(len(matrix.filters), matrix.window.rows.kernel, -1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % unit.product_for(dtype).group)))
    matrix = matrix._replace(filters=rows.reshape(len(rows), -1))
    packing = _packed(matrix, scales, unit, dtype, geometry_of(op, unit, in_strips=True))
    return _for_nest(packing, op, unit, "strip")


def strip_rows(op: Op, unit: VectorUnit) -> RowLayout:
    product = unit.product_for(op.input(0).dtype)
    return RowLayout.plain(window_of(op), product.values, slack=product.per_load)


def pack_whole_sums(matrix: Matrix, unit: VectorUnit, integers: DType = DType.INT8) -> Packing:
    """For a tile that stores its sums as they are."""
    dtype = DType.FLOAT32 if matrix.filters.dtype.kind == "f" else integers
    shape = tile_for(unit, unit.product_for(dtype), Workload.of(matrix.window))
    return _packed(matrix, np.empty((len(matrix.bias), 0)), unit, dtype, shape)


def pack_dynamic(channels: Channels, window: Window, unit: VectorUnit) -> Packing:
    """The nest takes one vector at a time, and one batch of its channels."""
    size = channels.model_bytes
    matrix = Matrix(window, channels.filters, channels.bias, channels.epilogue, size)
    return _packed(matrix, channels.scales, unit, DType.INT8, Geometry(1, BATCH))


def panel_tile(depth: int, rescale: Rescale) -> tuple[VectorTile, int]:
    """The tile under a `PanelTile`, and its pixels. Both sides come as centred halfwords."""
    halves, epilogue = DType.INT16, Epilogue((rescale,))
    return VectorTile(depth, epilogue, halves, halves, "patch", has_biases=False), PANEL.pixels


def pack_depthwise(op: Op, unit: VectorUnit) -> Packing:
    window, dtype = window_of(op), op.input(0).dtype
    is_float, count = dtype is DType.FLOAT32, window.out_channels
    (matrix, scales), lanes = _matrix(op, unit), unit.filter_width(dtype)
    width, group = min(lanes, count), unit.products[DType.INT16].group
    unrolled = window.taps if window.taps <= _UNROLLED_TAPS else window.columns.kernel
    # Pairing the values of two taps puts the first and third quarters of a vector in one sum.
    order = np.arange(lanes).reshape(group, 2, -1).swapaxes(0, 1).reshape(-1)
    blocks = []
    for first in range(0, count, width):
        # A layer with few channels has them again and again, for a vector of several pixels.
        cut = min(first, count - width) + np.arange(lanes) % width
        bias, filters = matrix.bias[cut, None], matrix.filters[cut]
        if is_float:
            blocks.append(np.hstack([bias, filters]).T.astype(np.float32))
        else:
            passes = np.split(filters[order].astype("<i2"), window.taps // unrolled, axis=1)
            weights = (_grouped(taps, group) for taps in passes)
            blocks.append(as_words([bias[order].astype("<i4"), *weights, scales[cut][order].T]))
    shape = window.rows.kernel, window.columns.kernel
    tile = VectorFilter(*shape, matrix.epilogue, dtype, width, count % width > 0, unrolled)
    return Packing(tile, [Blocks("weights", blocks, matrix.model_bytes)], width)
