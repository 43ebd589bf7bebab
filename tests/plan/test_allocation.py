from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.plan.memory.allocation import Block, extent, offsets_of, peak_live_size
from tests.support.strategies import between

blocks = st.builds(
    lambda size, start, length: Block(4 * size, range(start, start + length)),
    between(1, 30),
    between(0, 12),
    between(1, 6),
)


def overlap(a, b):
    return max(a.start, b.start) < min(a.stop, b.stop)


@settings(max_examples=100)
@given(st.lists(blocks, max_size=14))
def test_blocks_that_are_live_together_never_overlap(blocks):
    offsets = offsets_of(blocks)
    assert all(offset >= 0 and offset % 4 == 0 for offset in offsets)
    placed = [(range(o, o + b.size), b.live) for o, b in zip(offsets, blocks, strict=True)]
    for (bytes_a, live_a), (bytes_b, live_b) in combinations(placed, 2):
        assert not (overlap(bytes_a, bytes_b) and overlap(live_a, live_b))


@settings(max_examples=100)
@given(st.lists(between(1, 500), min_size=1, max_size=40))
def test_a_chain_reaches_its_peak_live_size(sizes):
    chain = [Block(size, range(time, time + 2)) for time, size in enumerate(sizes)]
    assert extent(chain, offsets_of(chain)) == peak_live_size(chain)
