"""The int8 LSTM. Its gates take four units at a time."""

from functools import cache, partial

import numpy as np

from codegen.kernels.assembly.thumb.rates import Rates, innermost_cycles, product_rates
from codegen.kernels.isa.helium.routines.gates import gates
from codegen.kernels.isa.helium.routines.sums import whole_sums
from codegen.kernels.nests.matrix import Matrix, PlainTile
from codegen.kernels.nests.microkernel import Blocks, Geometry, Microkernel, Packing
from codegen.kernels.nests.recurrent import SUMS_PER_UNIT, GateScales, lstm
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.epilogue import AddBias, Epilogue
from codegen.target import Core

_CHANNELS, _UNITS, _VECTOR_BYTES = 8, 4, 16


def _pack(matrix: Matrix) -> Packing:
    """Biases, and 16 weights of each filter in turn. A ragged last chunk has fewer."""
    blocks = []
    for filters, bias in matrix.blocks(_CHANNELS):
        cuts = range(_VECTOR_BYTES, filters.shape[1], _VECTOR_BYTES)
        parts = bias.astype("<i4"), *np.split(filters.astype(np.int8), cuts, axis=1)
        blocks.append(np.frombuffer(b"".join(part.tobytes() for part in parts), "<u4"))
    # A ragged last chunk loads a whole vector of each filter.
    blocks[-1] = np.pad(blocks[-1], (0, _VECTOR_BYTES // 4))
    return Packing(matrix.tile, [Blocks("weights", blocks, matrix.model_bytes)], _CHANNELS)


@cache
def _rates(core: Core) -> Rates:
    tile = PlainTile(8 * _VECTOR_BYTES, Epilogue((AddBias(),)))
    sample = whole_sums(core, tile=tile, pixels=1, width=_CHANNELS, strides=(0, 0), aligned=True)
    rates = product_rates(sample, core, _CHANNELS)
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
