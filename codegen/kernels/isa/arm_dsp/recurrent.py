"""Integer recurrent layers, on the tile of fully connected layers."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from codegen.ir import DType, Op
from codegen.kernels.assembly.thumb.rates import innermost_cycles
from codegen.kernels.isa.arm_dsp.packing import CHUNK
from codegen.kernels.isa.arm_dsp.routines.gates import gates
from codegen.kernels.isa.arm_dsp.speeds import of_whole_sums
from codegen.kernels.isa.arm_dsp.tiles import pack_vectors
from codegen.kernels.nests.integer_recurrence import integer_recurrence
from codegen.kernels.nests.matrix import Matrix
from codegen.kernels.nests.microkernel import Geometry, Microkernel, Packing
from codegen.kernels.nests.operands import INT8, Operands
from codegen.kernels.nests.recurrent import SUMS_PER_UNIT, GateScales, lstm
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import Channels
from codegen.target import Core

_HALFWORDS = Operands(DType.INT16)


def _pack(matrix: Matrix, operands: Operands = INT8) -> Packing:
    window, filters, bias, epilogue, model_bytes, is_general = matrix
    no_scales = np.zeros((len(filters), 0), np.int64)
    channels = Channels(filters, bias, no_scales, epilogue, model_bytes, is_general)
    return pack_vectors(channels, window, True, operands)


@cache
def _gate_cycles(core: Core) -> float:
    specimen = gates(core, units=1, fixed=GateScales.typical(), is_limited=False)
    return innermost_cycles(specimen, core)


def _speed(op: Op, speed: Speed, core: Core) -> Speed:
    sums = of_whole_sums(op, speed, core)
    return replace(sums, per_output=SUMS_PER_UNIT * sums.per_output + _gate_cycles(core))


INT8_LSTM = Microkernel(
    partial(lstm, pack=_pack, gates="arm_dsp/gates", shortest=CHUNK),
    "1x4",
    "arm_dsp/dense_tile",
    Speed(per_output=0),
    speed_on=_speed,
)
RECURRENCE = Microkernel(
    partial(integer_recurrence, pack=partial(_pack, operands=_HALFWORDS)),
    "1x4",
    "arm_dsp/dense_tile",
    Speed(per_output=0),
    speed_on=partial(of_whole_sums, operands=_HALFWORDS),
    geometry=Geometry(channels=4, lanes=CHUNK),
)
