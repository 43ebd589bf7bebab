"""Seeded whole networks on each core, against the reference and against TFLite Micro.

LITE2C_NETWORKS sets how many the long test takes.
"""

import os
import random

import pytest

from codegen.target.options import Arena, Goal
from tests.support.builder import model
from tests.support.compiling import CORES, assert_reference_matches, built, need_tools
from tests.support.graphs import HarshNetwork
from tests.support.guards import layer_faults

_SEEDS = [
    pytest.param(seed, marks=[pytest.mark.slow] * (seed >= len(CORES)))
    for seed in range(int(os.environ.get("LITE2C_NETWORKS", "90")))
]


def drawn_build(seed, folder):
    rng, core = random.Random(-seed - 1), CORES[seed % len(CORES)]
    need_tools(core)
    sizes = [rng.choice([200, 1000, 4096, 30000]) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
    banks = (f'[memories.b{i}]\nsize = {n}\nsection = ".b{i}"\n' for i, n in enumerate(sizes))
    target = folder / "board.toml"
    target.write_text(f'extends = "{core}"\n{"".join(banks)}')
    return built(
        model(*HarshNetwork(seed).layers()),
        str(target),
        goal=rng.choice(list(Goal)),
        keep_io=rng.random() < 0.2,
        arena=Arena.CALLER if rng.random() < 0.2 else Arena.STATIC,
    )


@pytest.mark.parametrize("seed", _SEEDS)
def test_the_c_matches_the_reference(seed, tmp_path):
    assert layer_faults(drawn_build(seed, tmp_path)) == []


@pytest.mark.parametrize("seed", _SEEDS)
def test_the_reference_matches_tflite_micro(seed):
    assert_reference_matches("tflm", model(*HarshNetwork(seed).layers()))
