"""Helium's routines, apart from any model: their sizes, and the rounding that they are given."""

import re
import subprocess

import pytest

from codegen.emit.helpers import Helpers
from codegen.ir import DType
from codegen.kernels.assembly.thumb.mve import Mve
from codegen.kernels.assembly.thumb.operands import R0, R2, Q, at
from codegen.kernels.isa.helium.routines import ROUTINES
from codegen.kernels.isa.helium.routines.row import HeliumRow
from codegen.kernels.isa.helium.tiles import HeliumDepthwise, HeliumProduct
from codegen.kernels.nests.matrix import PlainTile
from codegen.kernels.nests.operands import INT8, Operands
from codegen.kernels.requantise.epilogue import (
    AddBias,
    Amplify,
    Bound,
    Epilogue,
    Reduce,
    Rescale,
    RoundingMode,
    Scale,
)
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.elementwise.binary import Term
from codegen.target import Core
from tests.support.compiling import need

SCALE = Scale(multiplier=2141310809, offset=384, shift=8)
BYTES = (DType.INT8, Term(3))
FLOATS = PlainTile(9, Epilogue((AddBias(), Bound(0, 6))))
NEAR, FAR = (3, 24, 8, 8, 8), (3, 5000, 200, 200, 5000)


def epilogue(*stages):
    return Epilogue((AddBias(), *stages, Bound(0, 90)))


def product(stages, operands=INT8, length=27, pixels=2, width=4, geometry=(27, 4)):
    tile = HeliumProduct(length, stages, True, operands)
    return "conv_tile", {
        "tile": tile,
        "pixels": pixels,
        "width": width,
        "strides": geometry,
        "aligned": False,
    }


def depthwise(stages, width, geometry=NEAR):
    tile = HeliumDepthwise((range(4), range(4, 9)), width, 3 * (width >= 8), stages)
    return "depthwise_tile", {"tile": tile, "geometry": geometry, "aligned": False}


def requantising(stage):
    """Each tile that has a `Rescale`, with the number of vectors of sums in its code."""
    stages = epilogue(stage)
    row = {"tile": HeliumRow(2, stages), "pixels": 8, "geometry": (9, 4, 100, 3)}
    panel = {"width": 5, "depth": 600, "zeros": (3, -4), "rescale": stage, "out_stride": 200}
    binary = {
        "output": (DType.INT8, 0, Clamp(0, 90)),
        "symbol": "*",
        "sides": (BYTES, BYTES),
        "rest": 0,
    }
    return [
        (product(stages), 2),
        (depthwise(stages, 16), 4),
        (depthwise(stages, 8), 2),
        (("row_tile", row), 2),
        (("panel_tile", panel), 2),
        (("binary_run", {**binary, "epilogue": Epilogue((stage,))}), 2),
    ]


INSTANCES = [
    *(instance for instance, _ in requantising(Rescale(RoundingMode.TWICE, SCALE))),
    product(epilogue(Amplify(), Rescale(RoundingMode.TWICE, None)), length=650, pixels=1, width=8),
    product(
        epilogue(Rescale(RoundingMode.TWICE_UP, None)),
        length=144,
        width=3,
        geometry=(16, 200, 3, 5000),
    ),
    product(
        epilogue(Rescale(RoundingMode.TWICE, SCALE, DType.UINT8)), Operands(DType.UINT8, 131), 300
    ),
    product(
        epilogue(Reduce(4), Rescale(RoundingMode.TWICE_UP, None, DType.INT16)),
        Operands(DType.INT16, 0, True),
    ),
    depthwise(epilogue(Rescale(RoundingMode.TWICE, None, DType.INT16)), 5, FAR),
    depthwise(epilogue(Rescale(RoundingMode.TWICE, None)), 16, None),
    ("add_pixels", {"stride": 200}),
    ("copy_rows", {"rows": 3, "run": 40, "stride": 500, "widens": False}),
    ("dot", {"types": (DType.INT8, DType.INT8), "zeros": None}),
    ("dot", {"types": (DType.INT16, DType.INT8), "zeros": (0, 0)}),
    ("float_depthwise", {"tile": FLOATS, "geometry": FAR, "aligned": True}),
    ("float_ends", {}),
    ("float_gates", {"units": 5, "limits": (-3.0, 3.0)}),
    ("float_pairs", {"symbol": "-", "moves": (True, False), "epilogue": FLOATS.epilogue}),
    ("float_tile", {"tile": FLOATS, "pixels": 2, "width": 11, "strides": (9, 11), "aligned": True}),
    ("gates", {"units": 5, "fixed": None, "is_limited": True}),
    (
        "largest_float",
        {"strides": (2000, 200), "dtype": DType.FLOAT32, "clamp": Clamp(0, 6), "ragged": True},
    ),
    ("spread_row", {"groups": 2, "depth": 3, "plane": 100, "strides": (6, 9), "zero": -7}),
    ("spread_row", {"groups": 1, "depth": 40, "plane": 900, "strides": (200, 120), "zero": 0}),
    ("to_levels", {"least": -127}),
    (
        "whole_sums",
        {"tile": PlainTile(100, ()), "pixels": 1, "width": 8, "strides": (9, 16), "aligned": False},
    ),
]


def test_every_routine_has_an_instance():
    assert {name for name, _ in INSTANCES} == set(ROUTINES)


@pytest.mark.parametrize("reserves_r9", [False, True])
def test_the_code_bytes_are_the_assemblers(reserves_r9, tmp_path):
    need("arm-none-eabi-gcc")
    helpers = Helpers(Core(reserves_r9=reserves_r9), "net")
    for index, (name, parameters) in enumerate(INSTANCES):
        helpers(f"helium/{name}", f"{name}_{index}", **parameters)
    (tmp_path / "net.c").write_text("\n".join(["#include <stdint.h>", *helpers.sources, ""]))
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard", "-c", "net.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    table = subprocess.check_output(["arm-none-eabi-nm", "-S", "net.o"], cwd=tmp_path, text=True)
    real = {name: int(size, 16) for size, name in re.findall(r" (\w+) T (\w+)", table)}
    assert {name: own.listing.code_bytes for name, own in helpers.routines.items()} == real


@pytest.mark.parametrize("mode", RoundingMode)
def test_every_tile_obeys_its_rescale(mode):
    stage, fix_ties = Rescale(mode, SCALE, even_bit=SCALE.shift), mode is RoundingMode.TWICE
    for (name, parameters), vectors in requantising(stage):
        text = ROUTINES[name](Core(), **parameters).listing.text
        assert text.count("vqdmulh.s32") == vectors * (mode is RoundingMode.ONCE), name
        assert text.count("vqrdmulh.s32") == vectors * mode.startswith("twice"), name
        assert len(re.findall(r"vshr.u32 .*#31", text)) == vectors * (
            mode is RoundingMode.TO_EVEN
        ), name
        # A vector that is added to itself has its ties fixed. The depthwise tile also adds others.
        assert len(re.findall(r"vqdmlah.s32 (q\d), \1,", text)) == vectors * fix_ties, name


def test_a_predicated_block_marks_its_instructions():
    asm = Mve(Core(), saves=())
    with asm.predicated():
        asm("vldrb.8", Q[0], at(R0))
        asm("vmov", Q[1], Q[0])
    with asm.predicated(applies=False):
        asm("vmov", Q[2], Q[0])
    expected = ["vpstt", "vldrbt.8 q0, [r0]", "vmovt q1, q0", "vmov q2, q0", "bx lr"]
    assert asm.finish().text.splitlines() == expected


@pytest.mark.parametrize(
    ("load", "size", "stride", "expected"),
    [
        ("vldrb.8", 1, -127, ["vldrb.8 q0, [r0], #-127"]),
        ("vldrb.8", 1, 128, ["vldrb.8 q0, [r0]", "addw r0, r0, #128"]),
        ("vldrw.32", 4, 508, ["vldrw.32 q0, [r0], #508"]),
        ("vldrw.32", 4, 4096, ["vldrw.32 q0, [r0]", "movw r2, #4096", "add r0, r0, r2"]),
    ],
)
def test_a_walk_takes_a_stride_of_any_length(load, size, stride, expected):
    asm = Mve(Core(), saves=())
    asm.walk(load, Q[0], R0, stride)
    asm.finish_walk(R0, stride, R2, size)
    assert asm.finish().text.splitlines()[:-1] == expected
