"""Layers for the mappers of ACL and TIM-VX, which take few types and so need many of each."""

from functools import partial

from codegen.kernels.registry import builtin_backends
from codegen.target import load_target
from tests.support import strategies
from tests.support.catalogue import CATALOGUE

TYPES = ("float32", "int8", "uint8")


def mappers(target):
    loaded = load_target(target)
    return [k for k in builtin_backends(loaded)[loaded.backends[0]].kernels if k.maps_to]


def families(target):
    """A strategy for each family of layers and each type that the target's mappers may take."""
    kinds = {kind for kernel in mappers(target) for kind in kernel.operators}
    found = {
        (kind, dtype): make
        for (kind, dtype), make in CATALOGUE.items()
        if dtype in TYPES and (kind in kinds or kind in strategies.SLICEABLE)
    }
    for name, make in strategies.SLICEABLE.items():
        for dtype in TYPES:
            if (name, dtype) not in found and (name.upper(), dtype) not in found:
                found[name, dtype] = partial(make, dtype)
    return found
