"""The int8 LSTM, on the tile of fully connected layers."""

from functools import partial

import numpy as np

from codegen.kernels.isa.arm_dsp.packing import CHUNK
from codegen.kernels.isa.arm_dsp.speeds import of_whole_sums
from codegen.kernels.isa.arm_dsp.tiles import pack_vectors
from codegen.kernels.nests.matrix import Matrix
from codegen.kernels.nests.microkernel import Microkernel, Packing
from codegen.kernels.nests.recurrent import lstm
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import Channels


def _pack(matrix: Matrix) -> Packing:
    window, filters, bias, epilogue, model_bytes, is_general = matrix
    no_scales = np.zeros((len(filters), 0), np.int64)
    channels = Channels(filters, bias, no_scales, epilogue, model_bytes, is_general)
    return pack_vectors(channels, window, True)


INT8_LSTM = Microkernel(
    partial(lstm, pack=_pack, gates="arm_dsp/gates", shortest=CHUNK),
    "1x4",
    "arm_dsp/dense_tile",
    Speed(per_output=290),
    speed_on=of_whole_sums,
)
