"""Integer recurrent layers. The gates of the int8 LSTM take four units at a time."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from codegen.ir import DType
from codegen.kernels.assembly.thumb.rates import Rates, innermost_cycles, product_rates
from codegen.kernels.isa.helium.routines.gates import gates
from codegen.kernels.isa.helium.routines.sums import whole_sums
from codegen.kernels.nests.integer_recurrence import integer_recurrence
from codegen.kernels.nests.matrix import Matrix, PlainTile
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Packing, as_words
from codegen.kernels.nests.recurrent import SUMS_PER_UNIT, GateScales, lstm
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.target import Core

_CHANNELS, _UNITS, _VECTOR_BYTES = 8, 4, 16


def _pack(matrix: Matrix, values: DType = DType.INT8) -> Packing:
    """Biases, and a vector's worth of each filter in turn. A ragged last chunk has fewer."""
    blocks, lanes = [], _VECTOR_BYTES // values.size
    for filters, bias in matrix.blocks(_CHANNELS):
        cuts = range(lanes, filters.shape[1], lanes)
        parts = bias.astype("<i4"), *np.split(filters.astype(np.int8), cuts, axis=1)
        blocks.append(as_words(parts))
    # A ragged last chunk loads a whole vector of each filter.
    blocks[-1] = np.pad(blocks[-1], (0, _VECTOR_BYTES // 4))
    tile = replace(matrix.tile, values=values)
    return Packing(tile, [Blocks("weights", blocks, matrix.model_bytes)], _CHANNELS)


@cache
def _tile_rates(core: Core, values: DType) -> Rates:
    tile = PlainTile(8 * _VECTOR_BYTES, Epilogue((AddBias(),)), values)
    specimen = whole_sums(core, tile=tile, pixels=1, width=_CHANNELS, strides=(0, 0), aligned=True)
    return product_rates(specimen, core, _CHANNELS)


@cache
def _rates(core: Core) -> Rates:
    rates = _tile_rates(core, DType.INT8)
    time_step = gates(core, units=_UNITS, fixed=GateScales.typical(), is_limited=False)
    per_unit = innermost_cycles(time_step, core) / _UNITS
    return rates._replace(per_output=SUMS_PER_UNIT * rates.per_output + per_unit)


INT8_LSTM = Microkernel(
    partial(lstm, pack=_pack, gates="helium/gates"),
    "mve",
    "helium/whole_sums",
    Speed(per_output=0),
    speed_on=lambda _, speed, core: _rates(core).applied(speed),
    geometry=Geometry(lanes=_UNITS),
)
RECURRENCE = Microkernel(
    partial(integer_recurrence, pack=partial(_pack, values=DType.INT16)),
    "mve",
    "helium/whole_sums",
    Speed(per_output=0),
    speed_on=lambda _, speed, core: _tile_rates(core, DType.INT16).applied(speed),
    geometry=Geometry(channels=_CHANNELS, lanes=_VECTOR_BYTES // 2),
)
