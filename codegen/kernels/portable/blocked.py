"""int8 and float32 layers with weights, in tiles of sums that fill the core's registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.nests.channels import SCALING_RULES, Epilogue, channels_of, mantissa_of
from codegen.kernels.nests.windows import (
    DEPTHWISE,
    Stream,
    blocked_lowering,
    channel_blocks,
    depthwise_lowering,
    window_of,
)
from codegen.kernels.protocol import Kernel, Lowering, Rule, Speed
from codegen.ops.activation import Clamp, output_clamp
from codegen.ops.linear import OPERATORS
from codegen.target import Core

# Each takes a register: the two pointers, the end of one, and a weight.
_BUSY_REGISTERS = 4
# More would only make the patch larger.
_MOST_PIXELS = 4
# Pairs take twice the flash, and `helpers/paired_sums.c.j2` can add up only 255 times.
_MOST_PAIRED_WEIGHTS = 4096
_LONGEST_PAIRED_SUM = 510


@dataclass(frozen=True)
class Finish:
    """How an int8 sum becomes an output."""

    epilogue: Epilogue
    # Every sum fits 30 bits, which allows a cheaper multiplication.
    is_narrow: bool


@dataclass(frozen=True)
class Tile:
    # Inputs in a sum.
    length: int
    weight_type: DType
    finish: Finish | Clamp


def tile_shape(registers: int, pixels: int, channels: int) -> tuple[int, int]:
    """The pixels and channels with the fewest loads for each multiply."""
    shapes = product(range(1, min(pixels, _MOST_PIXELS) + 1), (1, 2, 4, 8))
    fitting = (
        (height, width)
        for height, width in shapes
        if height * width + height + _BUSY_REGISTERS <= max(registers, 9) and width <= channels
    )
    return min(fitting, key=lambda shape: 1 / shape[0] + 1 / shape[1])


def _in_pairs(filters: Array) -> Array:
    """Two channels to a word, so that one multiplication serves both."""
    even = np.pad(filters, ((0, len(filters) % 2), (0, 0)))
    return np.asarray(even[::2] + (even[1::2] << 16), np.int32)


def _with_offset(filters: Array) -> Array:
    """With 128 added, a weight loads without sign extension. The tile takes that off again."""
    return np.asarray(filters + 128, np.uint8)


def _as_bytes(filters: Array) -> Array:
    return filters.astype(np.int8)


def _storage(op: Op, core: Core, shape: tuple[int, int]) -> Callable[[Array], Array]:
    if not op.output.is_quantised:
        return np.asarray
    channels = channels_of(op)
    count, length = channels.filters.shape
    if core.signed_byte_loads or shape[0] > 1:
        return _as_bytes
    is_small = count * length <= _MOST_PAIRED_WEIGHTS and length <= _LONGEST_PAIRED_SUM
    if is_small and 8 <= count <= op.output.count // 8 and channels.filters.min() > -128:
        return _in_pairs
    return _with_offset if channels.largest_sum + 2**15 * length < 2**31 else _as_bytes


def _parts(
    op: Op, blocks: Sequence[range], stored: Callable[[Array], Array]
) -> tuple[Tile, list[Stream]]:
    """Weights as [input, channel of the block], and each channel's bias and scale."""
    operator, bias = OPERATORS[op.kind], op.optional_input(2)
    filters: Array = operator.filters(op).reshape(op.output.shape[-1], -1)
    finish: Finish | Clamp = output_clamp(op)
    scales, model_bytes = operator.bias(op)[:, None], filters.nbytes
    if op.output.is_quantised:
        channels = channels_of(op)
        filters, scales = channels.filters, np.column_stack([channels.bias, channels.scales])
        scales[:, 1:2] = mantissa_of(scales[:, 1:2])
        scales = scales.astype(np.int32)
        finish = Finish(channels.epilogue, channels.largest_sum < 2**29)
    weights = [stored(filters[block.start : block.stop]).T for block in blocks]
    streams = [
        Stream("weights", weights, model_bytes),
        Stream("scales", [scales[b.start : b.stop] for b in blocks], bias.nbytes if bias else 0),
    ]
    return Tile(filters.shape[1], DType(weights[0].dtype.name), finish), streams


def _lower(op: Op, core: Core) -> Lowering:
    window = window_of(op)
    registers = core.registers if op.output.is_quantised else core.float_registers + 3
    pixels, channels = window.rows.outputs * window.columns.outputs, window.out_channels
    shape = tile_shape(registers, pixels, channels // window.groups)
    stored = _storage(op, core, shape)
    shape, patch_type = ((1, 2), DType.INT32) if stored is _in_pairs else (shape, None)
    tile, streams = _parts(op, channel_blocks(window, shape[1]), stored)
    return blocked_lowering(op, "portable", tile, shape, streams, patch_type=patch_type)


def _lower_depthwise(op: Op) -> Lowering:
    stored = _as_bytes if op.output.is_quantised else np.asarray
    tile, streams = _parts(op, channel_blocks(window_of(op), 1), stored)
    return depthwise_lowering(op, "portable", tile, [stream.constant() for stream in streams], 1)


_SHARED_WINDOWS = Rule(
    "several outputs to share each window",
    lambda op: window_of(op).out_channels > window_of(op).groups,
)
_PLAIN_FLOATS = Rule(
    "finite float32 weights",
    lambda op: not op.input(1).is_half and bool(np.isfinite(op.input(1).value).all()),
)


def kernels(core: Core) -> list[Kernel]:
    pixels, width = tile_shape(core.registers, _MOST_PIXELS, 8)
    finishing = 14 if core.long_multiply else 40
    speed = Speed(2.2 + 1 / pixels + 1 / width, 0, finishing, 60, tile=pixels, leftover=0.3)
    arithmetic = {"int8": SCALING_RULES, "float32": (_PLAIN_FLOATS,)}
    families = (
        ("depthwise", ("DEPTHWISE_CONV_2D",), _lower_depthwise, DEPTHWISE, Speed(5, 0, finishing)),
        ("conv", tuple(OPERATORS), partial(_lower, core=core), (_SHARED_WINDOWS,), speed),
    )
    return [
        Kernel(
            f"{kernel_name(family, types)}_blocked",
            kinds,
            (types,),
            lower,
            (*shapes, *rules),
            speed=cost,
        )
        for family, kinds, lower, shapes, cost in families
        for types, rules in arithmetic.items()
        if types == "int8" or core.float_registers
    ]
