"""The planner's work must not grow with a tensor's rows."""

import pytest

from codegen.ir.geometry import Window
from codegen.ir.row_layouts import Strided
from codegen.plan.schedule import Access
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import M4_WITH_TCM, built
from tests.support.layers import int8

ROWS = 3_000_000
_LONG = int8(1, ROWS, 1, 2)
_TURNED = layers.transpose(int8(30_000, 200), (1, 0))
NETWORKS = {
    "strided": [layers.conv(_LONG, 2, (1, 1), (2, 2))],
    "wide": [layers.pool("MAX_POOL_2D", int8(1, 2, ROWS, 2), (1, 1), (2, 2))],
    "sliced": [layers.cut(_LONG, [0, 0, 0, 0], [1, ROWS, 1, 1])],
    "transposed": [_TURNED, layers.softmax(_TURNED.output)],
}


@pytest.mark.parametrize("target", ["cortex-m4", "arc-emsdp", M4_WITH_TCM], ids=lambda t: t[-9:])
@pytest.mark.parametrize("name", NETWORKS)
def test_far_fewer_slices_than_rows_are_looked_at(name, target, monkeypatch):
    looks = iter(range(ROWS // 20))

    def counted(method):
        def look(*arguments):
            assert next(looks, None) is not None
            return method(*arguments)

        return look

    for layout in (Window, Strided):
        monkeypatch.setattr(layout, "cut", counted(layout.cut))
    runs = Access.runs
    monkeypatch.setattr(Access, "runs", lambda access: map(counted(lambda r: r), runs(access)))
    assert built(model(*NETWORKS[name]), target).plan.total_size >= ROWS
