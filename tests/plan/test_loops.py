from codegen.plan.schedule import Loop, unrolled
from codegen.plan.slices.tiling import Tiling
from tests.support import layers
from tests.support.builder import model
from tests.support.compiling import built


def test_interior_slices_are_one_loop():
    content = model(layers.conv(layers.int8(1, 41, 4, 2), 2))
    (layer,) = built(content, tilings={"conv": Tiling(rows=2)}).plan.schedule.body
    body = layer.body
    assert [node.count if isinstance(node, Loop) else None for node in body] == [None, 19, None]
    origins = [call.accesses[1].region.origin for call in unrolled(body)]
    assert origins == list(range(0, 41 * 8, 16))
