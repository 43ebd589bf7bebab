"""The tile of the `columns` nest: one channel by eight pixels of a row."""

from dataclasses import replace
from functools import cache

import numpy as np

from codegen.ir import Op
from codegen.kernels.assembly.thumb.rates import Rates, typical, unrolled_rates
from codegen.kernels.isa.helium.routines.row import HeliumRow, row_tile
from codegen.kernels.isa.helium.speeds import STRIDE
from codegen.kernels.isa.helium.tiles import TOP_BYTE, passes
from codegen.kernels.nests.columns import columns
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Movers, Packing
from codegen.kernels.nests.windows import window_of
from codegen.kernels.protocol import Rule, Speed
from codegen.kernels.requantise.channels import SCALING_RULES, channels_of
from codegen.target import Core

_PIXELS, _VECTOR_BYTES = 8, 16
# The tile unrolls its sum, and reaches its pixels by 16-bit offsets and a 12-bit stride.
_MOST_INPUTS, _MOST_OUTPUTS, _MOST_STRIDE = 160, 8192, 512


def _pack(op: Op) -> Packing:
    """Each channel's bias and scale, and then its filter column by column, in whole vectors."""
    window, channels = window_of(op), channels_of(op)
    count, length = channels.filters.shape
    shaped = channels.filters.reshape(count, window.rows.kernel, -1, window.depth)
    filters = shaped.transpose(0, 2, 1, 3).reshape(count, length).astype(np.int8)
    filters = np.pad(filters, ((0, 0), (0, -length % _VECTOR_BYTES)))
    shared = channels.epilogue.shared
    *words, shifts = (np.tile(shared, (count, 1)) if shared else channels.scales).T
    scalars = np.column_stack([channels.bias, *words, TOP_BYTE - shifts])
    packed = np.hstack([scalars.astype("<u4"), np.ascontiguousarray(filters).view("<u4")])
    tile = HeliumRow(passes(length), channels.epilogue)
    movers = Movers("helium/spread_row", slack=_VECTOR_BYTES)
    return Packing(
        tile, [Blocks("weights", list(packed), channels.model_bytes)], 1, _PIXELS, movers
    )


@cache
def _rates(core: Core, tile: HeliumRow) -> Rates:
    specimen = row_tile(core, tile=tile, pixels=2 * _PIXELS, geometry=(STRIDE, STRIDE, 0, 0))
    return unrolled_rates(specimen, core, _PIXELS)


def _speed(op: Op, speed: Speed, core: Core) -> Speed:
    window = window_of(op)
    chunks = passes(window.taps * window.depth)
    rates = _rates(core, HeliumRow(chunks, typical(channels_of(op).epilogue)))
    size = window.out_channels * (chunks + 1) * _VECTOR_BYTES
    return replace(rates.applied(speed), weight_bytes=size)


def _is_small(op: Op) -> bool:
    window = window_of(op)
    return (
        window.taps * window.depth <= _MOST_INPUTS
        and window.out_channels <= _MOST_OUTPUTS
        and window.columns.stride * window.rows.kernel * window.depth <= _MOST_STRIDE
    )


_SMALL = Rule(
    f"at most {_MOST_INPUTS} inputs in a window, {_MOST_STRIDE} from one window to the next, "
    f"and {_MOST_OUTPUTS} channels",
    _is_small,
)

MICROKERNELS = (
    Microkernel(
        columns,
        "columns",
        "helium/row_tile",
        Speed(per_input=6, per_output=0, per_call=50, leftover=0.7),
        (_SMALL, *SCALING_RULES),
        pack=_pack,
        speed_on=_speed,
        geometry=Geometry(_PIXELS, lanes=8),
    ),
)
