"""Layers with weights, in tiles of sums that fill the core's registers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.isa.scalar.finishing import finished
from codegen.kernels.nests.matrix import Matrix, pixels_of
from codegen.kernels.nests.microkernel import Blocks, Movers, Packing
from codegen.kernels.nests.windows import window_of
from codegen.kernels.protocol import Rule
from codegen.kernels.requantise.channels import channels_of
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.target import Core

# Each takes a register: the two pointers, the end of one, and a weight.
_BUSY_REGISTERS = 4
# More would only make the patch larger.
MOST_PIXELS = 4
# Without unaligned words, a call of memcpy costs more than a short run's own loads and stores.
_ROW_MOVERS = Movers(copy_rows="scalar/copy_rows", takes_rows=lambda run, _: run <= 16)

# Turns filters into what flash holds.
Storage = Callable[[Array], Array]


@dataclass(frozen=True)
class ScalarTile:
    # Inputs in a sum.
    length: int
    weight_type: DType
    epilogue: Epilogue
    # What is added to each unsigned weight.
    weight_zero: int = 0
    # Whether a byte holds two channels' int4 weights.
    is_packed: bool = False
    # The type of integer inputs, where the tile stores whole sums and so its epilogue names none.
    values: DType = DType.INT8
    # Whether the layer has only one pixel, so that no call has more tiles than one.
    is_alone: bool = False


def tile_shape(registers: int, pixels: int, channels: int) -> tuple[int, int]:
    """The pixels and channels with the fewest loads for each multiply."""
    shapes = product(range(1, min(pixels, MOST_PIXELS) + 1), (1, 2, 4, 8))
    fitting = (
        (height, width)
        for height, width in shapes
        if height * width + height + _BUSY_REGISTERS <= max(registers, 9) and width <= channels
    )
    return min(fitting, key=lambda shape: 1 / shape[0] + 1 / shape[1])


@dataclass(frozen=True)
class _Unsigned:
    """Such a weight loads without sign extension. The tile takes `zero` off again."""

    zero: int = 128

    def __call__(self, filters: Array) -> Array:
        return np.asarray(filters + self.zero, np.uint8)


def _in_nibbles(filters: Array) -> Array:
    """The first of two channels is the signed top half. The second has 8 added."""
    even = np.pad(filters, ((0, len(filters) % 2), (0, 0)))
    return np.asarray(16 * even[::2] + even[1::2] + 8, np.int8)


def _as_bytes(filters: Array) -> Array:
    return filters.astype(np.int8)


def _storage(op: Op, core: Core, shape: tuple[int, int]) -> Storage:
    if not op.output.is_quantised:
        return np.asarray
    channels = channels_of(op)
    length = channels.filters.shape[1]
    if op.input(1).is_int4:
        return _in_nibbles
    if op.input(1).dtype is DType.UINT8:
        return _Unsigned(op.input(1).zero_point)
    if core.signed_byte_loads or shape[0] > 1 or op.output.dtype is DType.INT16:
        return _as_bytes
    return _Unsigned() if channels.largest_sum + 2**15 * length < 2**31 else _as_bytes


def _packed(matrix: Matrix, scales: Array, width: int, stored: Storage) -> Packing:
    """Weights as [input, channel of the block], and each channel's bias and scale."""
    weights = [stored(filters).T for filters, _ in matrix.blocks(width)]
    words = [own for _, own in matrix._replace(bias=scales).blocks(width)]
    filter_bytes = matrix.filters.size * (4 if matrix.filters.dtype.kind == "f" else 1)
    is_packed, zero = stored is _in_nibbles, stored.zero if isinstance(stored, _Unsigned) else 0
    streams = [
        Blocks("weights", weights, filter_bytes // (1 + is_packed)),
        Blocks("scales", words, matrix.model_bytes - filter_bytes),
    ]
    weight_type = DType(weights[0].dtype.name)
    tile = ScalarTile(matrix.filters.shape[1], weight_type, matrix.epilogue, zero, is_packed)
    return Packing(tile, streams, width)


def _packed_layer(op: Op, core: Core, width: int, stored: Storage) -> Packing:
    if not op.output.is_quantised:
        matrix = Matrix.of_floats(op)
        return _packed(matrix, matrix.bias, width, stored)
    channels = finished(op, core)
    scales = np.column_stack([channels.bias, channels.scales])
    matrix = Matrix(
        window_of(op), channels.filters, channels.bias, channels.epilogue, channels.model_bytes
    )
    return _packed(matrix, scales.astype(np.int32), width, stored)


def registers_for(core: Core, is_quantised: bool) -> int:
    """Floats leave the pointers to other registers."""
    return core.registers if is_quantised else core.float_registers + 3


def shape_and_storage(op: Op, core: Core) -> tuple[int, int, Storage]:
    """A product's pixels and channels, and how its weights are stored."""
    window, registers = window_of(op), registers_for(core, op.output.is_quantised)
    shape = tile_shape(registers, pixels_of(window), window.out_channels // window.groups)
    return (*shape, _storage(op, core, shape))


def pack_product(op: Op, core: Core) -> Packing:
    pixels, width, stored = shape_and_storage(op, core)
    uses_memcpy = core.unaligned_words or op.output.dtype is not DType.INT8
    movers = Movers() if uses_memcpy else _ROW_MOVERS
    packing = _packed_layer(op, core, width, stored)
    assert isinstance(packing.tile, ScalarTile)
    tile = replace(packing.tile, is_alone=pixels_of(window_of(op)) == 1)
    return packing._replace(tile=tile, pixels=pixels, movers=movers)


def pack_whole_sums(matrix: Matrix, core: Core) -> Packing:
    is_quantised = matrix.filters.dtype.kind != "f"
    pixels, width = tile_shape(registers_for(core, is_quantised), pixels_of(matrix.window), 8)
    stored: Storage = _as_bytes if core.signed_byte_loads or pixels > 1 else _Unsigned()
    packing = _packed(matrix, matrix.bias, width, stored if is_quantised else np.asarray)
    return packing._replace(pixels=pixels)


def pack_halfword_sums(matrix: Matrix, width: int) -> Packing:
    """For one int16 vector."""
    packing = _packed(matrix, matrix.bias, width, _as_bytes)
    assert isinstance(packing.tile, ScalarTile)
    return packing._replace(tile=replace(packing.tile, values=DType.INT16))


def pack_depthwise(op: Op, core: Core) -> Packing:
    if op.input(1).dtype is DType.UINT8:
        return _packed_layer(op, core, 1, _Unsigned(op.input(1).zero_point))
    return _packed_layer(op, core, 1, _as_bytes if op.output.is_quantised else np.asarray)


def _products_fit(op: Op) -> bool:
    """A uint8 layer's weights are multiplied with their zero point."""
    channels = channels_of(op)
    excess = 2**17 * channels.filters.shape[1] * (op.output.dtype is DType.UINT8)
    return op.output.dtype is DType.INT8 or channels.largest_sum + excess < 2**31


PRODUCTS_FIT = Rule("sums of products that fit 32 bits before the bias", _products_fit)
