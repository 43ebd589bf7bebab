"""Damages model files, for the fuzz test and for longer runs of it."""

import struct

import numpy as np

from codegen.driver.pipeline import analyse
from codegen.emit.build import build
from codegen.frontend.tflite import parse_model
from codegen.report.model import as_json, inspection_report
from codegen.report.page import inspection_page
from codegen.support.errors import InternalError, Refusal
from codegen.target import load_target
from codegen.target.options import Goal, Options

_NUMBERS = (
    *range(-2, 10),
    16,
    127,
    255,
    256,
    2**15,
    2**16,
    2**20,
    2**24,
    2**30,
    2**31 - 1,
    -(2**31),
)
_REALS = (0.0, -1.0, 1e-30, 1e-45, 1e30, 3e38, float("inf"), float("nan"))
_WORDS = [*(struct.pack("<i", n) for n in _NUMBERS), *(struct.pack("<f", r) for r in _REALS)]
_TARGETS = (
    "host",
    "cortex-m4",
    "cortex-m55",
    "cortex-m0plus",
    "arc-emsdp",
    "aarch64-acl",
    "vsi-npu",
)


def mutated(content, rng):
    """Most changes go to small numbers and scales, which leaves the file readable."""
    data = bytearray(content)
    words = np.frombuffer(content, "<i4", len(content) // 4)
    meaningful = np.flatnonzero(
        ((words >= -1) & (words < 64)) | (words >> 26 == 15) | (words >> 26 == 14)
    )
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        kind, at = rng.random(), 4 * int(rng.choice(meaningful))
        if kind < 0.7:
            data[at : at + 4] = _WORDS[rng.integers(len(_WORDS))]
        elif kind < 0.85:
            data[at + rng.integers(4)] = rng.integers(160)
        else:
            data[rng.integers(len(data))] = rng.integers(256)
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.03 else data)


def compiles(content, rng):
    """False if it is refused. Anything else that goes wrong is raised."""
    target = load_target(_TARGETS[rng.integers(len(_TARGETS))])
    options = Options("net", target, goal=list(Goal)[rng.integers(len(Goal))])
    try:
        analysis = analyse(parse_model(content), options)
        report = inspection_report(analysis)
        assert as_json(report) and inspection_page(report)
        return bool(build(analysis).sources)
    except InternalError:
        raise
    except Refusal:
        return False
