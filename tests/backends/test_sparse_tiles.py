"""Sparse weights stay small in flash, and each block is expanded for a tile."""

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.kernels.portable.weighted.sparse import stored_bytes
from codegen.plan.slices.tiling import Tiling
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import analysed, need_tools
from tests.support.compressed import by_pruning, decoder
from tests.support.guards import guarded, layer_faults
from tests.support.layers import int8


def pruned(layer, density=0.4):
    stored = layer.inputs[1]
    stored.data *= np.random.default_rng(0).random(stored.shape) < density
    decode = decoder((stored, by_pruning(stored)))
    layer.inputs[1] = decode.output
    return decode, layer


@pytest.mark.parametrize(
    "target", ["cortex-m4", pytest.param("cortex-m55", marks=pytest.mark.slow)]
)
def test_sparse_layers_run_on_tiles(target):
    need_tools(target)
    network = (
        *pruned(layers.conv(int8(1, 7, 5, 67, zero_point=3), 13, (1, 1), activation="RELU")),
        *pruned(layers.conv(int8(1, 9, 9, 64), 8, (1, 1), (2, 2), per_channel=False)),
        *pruned(layers.dense(int8(22, 90, zero_point=-9), 3)),
    )
    analysis = analysed(model(*network), target)
    tilings = {op.label: Tiling() for op in analysis.graph.ops}
    tilings[analysis.graph.ops[0].label] = Tiling(3, 4, None)
    compiled = build(analysis, tilings)
    for step in compiled.plan.schedule.steps:
        assert step.kernel.name in ("sparse_s8_3x2", "sparse_s8_mve")
        assert sum(c.data.nbytes for c in step.lowering.constants) <= stored_bytes(step.op)
    assert layer_faults(guarded(compiled)) == []
