"""Every axis, permutation and mask up to rank 6, against what numpy does to the data itself."""

from itertools import combinations, permutations

import numpy as np
import pytest

from codegen.kernels.vendor.acl.axes import Axes

pytestmark = [
    pytest.mark.parametrize("rank", range(1, 7)),
    pytest.mark.parametrize("nchw", [False, True]),
]


def held(values, nchw):
    """The data as ACL holds it, with ACL's first dimension first."""
    return (np.moveaxis(values, -1, -3) if nchw and values.ndim >= 4 else values).T


def samples(rank):
    """A cube hides a wrong shape, and unequal sizes can hide a wrong rule behind an error."""
    for shape in ((2,) * rank, (3, 1, 2, 4, 5, 6)[:rank]):
        yield np.arange(np.prod(shape)).reshape(shape)


def test_shapes_and_axes(rank, nchw):
    axes = Axes(nchw)
    for values in samples(rank):
        assert tuple(axes.arranged(values.shape)) == held(values, nchw).shape
        for axis in range(-rank, rank):
            summed = held(values, nchw).cumsum(axes.axis(axis, rank))
            assert np.array_equal(summed, held(values.cumsum(axis), nchw))


def test_permutations(rank, nchw):
    for values in samples(rank):
        for order in permutations(range(rank)):
            moved = held(values, nchw).transpose(Axes(nchw).permutation(order))
            assert np.array_equal(moved, held(values.transpose(order), nchw))


def test_masks(rank, nchw):
    for values in samples(rank):
        for chosen in (c for size in range(rank + 1) for c in combinations(range(rank), size)):
            mask = Axes(nchw).mask(chosen, rank)
            flipped = np.flip(held(values, nchw), [bit for bit in range(rank) if mask >> bit & 1])
            assert np.array_equal(flipped, held(np.flip(values, chosen), nchw))
