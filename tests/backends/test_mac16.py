"""The ESP32's MAC16 tiles, and what every Xtensa build promises a firmware."""

import os
import random
import re
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.emit.folder import write_files
from codegen.harness.bench.measure import bench
from codegen.harness.run.executors import run_model
from codegen.harness.run.workspace import workspace
from codegen.harness.verify.stimuli import stimuli
from codegen.kernels.isa.mac16 import ROUTINES, packing
from codegen.kernels.nests.contracts import PlaneStrides
from codegen.ops.interpreter import Interpreter
from codegen.target import Core
from codegen.target.options import Arena, Goal, Weights
from tests.backends.test_firmware_flags import network
from tests.backends.test_tuned_cores import corners
from tests.emit.test_stack import bound_of
from tests.harness.test_xtensa import run_outside
from tests.support import corpus, layers
from tests.support.builder import model
from tests.support.compiling import analysed, built, kernels, need, need_tools
from tests.support.graphs import HarshNetwork
from tests.support.guards import layer_faults
from tests.support.layers import int8

CORES = ("esp32", "esp32s3")


def stalls(listing):
    """The products that read a register less than three instructions after its load."""
    loaded, waits = {}, []
    for time, instruction in enumerate(listing.instructions):
        if instruction.mnemonic.startswith("mula"):
            waits += [time - loaded[register] for register in instruction.operands[2:]]
        if instruction.mnemonic.endswith("ldinc"):
            loaded[instruction.operands[0]] = time
    return sum(wait < 3 for wait in waits)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_loaded_register_has_three_instructions_to_arrive(stride):
    image = int8(1, 9, 24, 8)
    network = layers.conv(image, 8), layers.depthwise(image, stride=(stride, stride))
    conv, depthwise = sorted(analysed(model(*network)).graph.ops, key=lambda op: op.kind)
    sliding = {"tile": packing.sliding_tile(depthwise), "pixels": 2, "width": 4, "repeats": True}
    routines = (
        ROUTINES["conv_tile"](Core(), tile=packing.product_tile(conv), strides=(72, 8)),
        ROUTINES["dense_tile"](Core(), tile=packing.vector_tile(conv), width=2),
        ROUTINES["plane_tile"](Core(), geometry=PlaneStrides(52, 52, 572, 8, 192, 1), **sliding),
    )
    # A depthwise output whose window starts on a word has one.
    assert [stalls(routine.listing) for routine in routines] == [0, 0, stride]


@pytest.mark.parametrize(
    ("macros", "way_out"),
    [
        (["__riscv"], "--target esp32c3"),
        (["__XTENSA__", "__XTENSA_EL__", "CONFIG_IDF_TARGET_ESP32S2"], "--kernels portable"),
        (["__XTENSA__", "__XTENSA_EL__", "__XCHAL_HAVE_MAC16=0"], "--kernels portable"),
        (["__XTENSA__", "__XTENSA_EL__", "__XCHAL_HAVE_MAC16=1"], None),
    ],
)
def test_another_chip_is_told_the_way_out(macros, way_out, tmp_path):
    need("gcc")
    for name, text in _small_build().sources.items():
        (tmp_path / name).write_text(text)
    # As in ESP-IDF and Arduino, the chip is named in a header.
    chip = [own for own in macros if own.startswith("CONFIG")]
    (tmp_path / "sdkconfig.h").write_text("".join(f"#define {own} 1\n" for own in chip))
    flags = [f"-D{own}" for own in macros if own not in chip]
    command = ["gcc", "-E", "-I.", *flags, "net.c", "-o", "net.i"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    errors = re.findall(r"error: #error.*", done.stderr)
    assert way_out in errors[0] if way_out else done.returncode == 0


@cache
def _small_build():
    return built(model(layers.conv(int8(1, 8, 8, 8), 8)), "esp32")


def filters_of_every_shape():
    """The depthwise tile's loads depend on which taps share a word, and on the count of those."""
    for kernel in ((1, 1), (1, 2), (3, 2), (2, 3), (3, 3), (1, 4), (5, 5), (4, 1)):
        for stride, width in ((1, 41), (2, 42), (3, 7), (1, 3)):
            yield layers.depthwise(int8(1, 7, width, 5), kernel=kernel, stride=(stride, stride))
    yield layers.depthwise(int8(1, 5, 210, 8, zero_point=7), 2)
    yield layers.depthwise(int8(1, 33, 1, 300), kernel=(7, 1))


def on_mac16(content, **options):
    """With each layer on the set's kernels, even where another is faster."""
    need_tools("esp32")
    analysis = analysed(content, "esp32", memory={"ram": "4MiB"}, **options)
    choices = []
    for choice in analysis.choices:
        own = tuple(step for step in choice.candidates if step.backend == "mac16")
        choices.append(replace(choice, candidates=own or choice.candidates))
    return replace(analysis, choices=tuple(choices))


@pytest.mark.slow
def test_extreme_weights_and_every_shape_of_filter():
    analysis = on_mac16(model(*corners(), *filters_of_every_shape()), ram=2**22)
    compiled = build(analysis)
    # A depthwise filter with dilation along its rows has no planes.
    assert [backend for backend, _ in kernels(compiled)].count("portable") == 2
    assert layer_faults(compiled) == []


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ["tflm", "onnx"])
def test_arithmetic_on_every_pair_of_bytes(rounding):
    rng, network = random.Random(0), []
    for kind in ("ADD", "SUB", "MUL") * 5:
        scales = [rng.choice([2**-4, 2**-5, 2**-20, rng.uniform(0.01, 0.1)]) for _ in "ab"]
        zeros = [rng.choice([-128, 0, 127, rng.randrange(-128, 128)]) for _ in "ab"]
        shapes = rng.sample([(256, 1), (1, 256)], 2)
        a, b = (
            int8(*s, scale=x, zero_point=z) for s, x, z in zip(shapes, scales, zeros, strict=True)
        )
        scale = 64 * scales[0] * scales[1] if kind == "MUL" else 2 * max(scales)
        network.append(
            layers.binary(kind, a, b, rng.choice(["NONE", "RELU", "RELU6"]), scale=scale)
        )
    compiled = build(on_mac16(model(*network), rounding=rounding, ram=2**22))
    assert {backend for backend, _ in kernels(compiled)} == {"mac16"}
    case = [np.arange(-128, 128).astype(np.int8).reshape(t.shape) for t in compiled.graph.inputs]
    expected = Interpreter(compiled.graph).run(case)
    for found, tensor in zip(run_model(compiled, [case])[0], compiled.graph.outputs, strict=True):
        np.testing.assert_array_equal(found, expected[tensor.id])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("ad01_int8", 0.55), ("kws_ref_model", 4.3)])
def test_millions_of_instructions_agree_with_the_outside_interpreter(name, most, tmp_path):
    need_tools("esp32")
    compiled = built(corpus.benchmark(name), "esp32", name="m")
    ours, theirs = bench(compiled, by_layer=False), corpus.baseline(name, "rv32imc")
    assert ours.instructions <= most * 1e6
    assert (
        ours.flash_bytes < theirs["flash_bytes"] and ours.static_ram_bytes < theirs["arena_bytes"]
    )
    write_files(tmp_path / "model", {n: text.encode() for n, text in compiled.sources.items()})
    case = stimuli(compiled.graph)["noise"]
    output = Interpreter(compiled.graph).run(case)[compiled.graph.outputs[0].id]
    assert abs(run_outside(tmp_path, case[0], output) - ours.instructions) < 16


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LITE2C_NETWORKS", "6"))))
def test_random_networks(seed):
    rng, core = random.Random(seed), CORES[seed % 2]
    need_tools(core)
    options = {"goal": rng.choice(list(Goal)), "arena": rng.choice(list(Arena))}
    options |= {"keep_io": rng.random() < 0.3, "rounding": rng.choice(["tflm", "litert", "onnx"])}
    if rng.random() < 0.3:
        options |= {"weights": Weights.SEPARATE, "specialises": False}
    assert layer_faults(built(model(*HarshNetwork(seed).layers()), core, **options)) == []


def deepest_stack(folder, entry):
    """By the frames in the assembly. A run may show less, as a window spills only if it must."""
    frames, calls = {}, {}
    for path in folder.glob("**/*.s"):
        text = path.read_text()
        literals = dict(re.findall(r"(\S+): \.long (\w+)", text))
        for name, body in re.findall(r"(?ms)^\s*(\w+):[^\n]*\n(.*?)(?:\.size|\.popsection)", text):
            if size := re.search(r"entry\s+a1, (\d+)", body):
                frames[name] = int(size[1])
                calls[name] = {literals.get(own) for own in re.findall(r"l32r\s+\w+, (\S+)", body)}

    def depth(name):
        return frames[name] + max(map(depth, calls[name] & frames.keys() - {name}), default=16)

    return depth(entry)


@pytest.mark.slow
@pytest.mark.parametrize(("core", "flag"), [("esp32", "-Os"), ("esp32s3", "-O2")])
def test_the_header_bounds_the_stack_with_its_windows(core, flag):
    need_tools(core)
    compiled = built(network(), core, flags=[flag])
    with workspace(compiled) as space:
        space.link_alone()
        used = deepest_stack(space.folder, "net_run")
    assert used <= bound_of(compiled) <= 2 * used + 640
    assert layer_faults(compiled) == []
