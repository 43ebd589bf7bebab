"""The ESP32-S3's vector kernels: their encodings, their exact requantisation and their alignment.

LITE2C_NETWORKS sets how many random networks are run.
"""

import os
import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from codegen.driver.pipeline import analyse
from codegen.emit.build import build
from codegen.frontend.tflite import parse_model
from codegen.harness.run.workspace import Workspace
from codegen.harness.verify.layers import verify_layers
from codegen.kernels.assembly.xtensa.opcodes import OPCODES
from codegen.kernels.choice import Choice
from codegen.kernels.isa.pie.lines import LineShape
from codegen.ops.linear.convolution import OPERATORS
from codegen.support.errors import Refusal
from codegen.target.options import Arena, Goal, Options, Weights
from tests.support import layers
from tests.support.builder import Layer, Subgraph, Tensor, constant, model
from tests.support.catalogue import retyped
from tests.support.compiling import analysed, built, faults, need_tools, strict_target
from tests.support.corpus import xtensa_runner
from tests.support.graphs import HarshNetwork
from tests.support.guards import guarded, layer_faults, telling_cases
from tests.support.layers import int8
from tests.support.retraining import retrained
from tests.support.stateful import LOOP

TARGET = "esp32s3"


def on_the_unit(analysis, rng=None):
    """Each layer takes the fastest of the unit's kernels, or with `rng` any form of any of them."""
    need_tools(TARGET)

    def chosen(choice):
        own = [candidate for candidate in choice.candidates if candidate.backend == "pie"]
        return Choice((rng.choice(own) if rng else own[0],)) if own else choice

    return build(replace(analysis, choices=tuple(map(chosen, analysis.choices))))


def steps(compiled):
    return sorted(compiled.plan.schedule.steps, key=lambda step: step.op.index)


def backends(compiled):
    return [step.backend for step in steps(compiled)]


def finishes(compiled):
    return [step.lowering.parameters["tile"].finish for step in steps(compiled)]


def test_the_encodings_are_those_of_espressifs_description():
    text = xtensa_runner().with_name("pie-encodings.txt").read_text()
    described = {name: rest for name, *rest in map(str.split, text.splitlines())}
    ours = {name: own for name, own in OPCODES.items() if name.startswith(("ee.", "rur.", "wur."))}

    def field(own):
        weights = [own.unit << index for index in range(len(own.bits))]
        weights[-1] *= -1 if own.is_signed else 1
        pairs = (f"{bit}:{weight}" for bit, weight in zip(own.bits, weights, strict=True))
        return ",".join([f"{own.bank or 'imm'}{own.first:+}", *pairs])

    assert len(ours) > 30
    for name, own in ours.items():
        assert [str(own.size), f"{own.word:08x}", *map(field, own.fields)] == described[name], name


@pytest.mark.parametrize(
    ("macros", "is_refused"),
    [
        (["CONFIG_IDF_TARGET_ESP32S3", "__XCHAL_MAX_INSTRUCTION_SIZE=4"], 0),
        (["CONFIG_IDF_TARGET_ESP32"], 1),
        (["__XCHAL_MAX_INSTRUCTION_SIZE=3"], 1),
        (None, 1),
    ],
)
def test_only_an_s3_takes_the_c(macros, is_refused):
    text = built(model(layers.dense(int8(64, 64), 8)), TARGET).sources["net_private.h"]
    flags = [f"-D{own}" for own in ("__XTENSA__", "__XTENSA_EL__", *macros)] if macros else []
    done = subprocess.run(["gcc", "-E", *flags, "-"], input=text, capture_output=True, text=True)
    assert (bool(done.returncode), "ESP32-S3" in done.stderr) == (is_refused, is_refused)


def test_a_memory_that_is_not_aligned_for_vectors_is_refused(tmp_path):
    (path := tmp_path / "board.toml").write_text(
        f'extends = "{TARGET}"\nmemories.ram.alignment = 4'
    )
    with pytest.raises(Refusal, match=r"Set memories\.ram\.alignment = 16"):
        built(model(layers.dense(int8(1, 16), 8)), str(path))


def with_sums(sums):
    """[..., 9]: inputs whose products with the weights 1, 127, 127 and so on have these sums."""
    many, first = np.divmod(sums, 127)
    return np.stack([first, *((many + k) // 8 for k in range(8))], axis=-1).astype(np.int8)


def beside_the_steps(op):
    """[512, channel]: the sums on both sides of each step of each channel's true output."""
    sums = np.arange(-128_000, 128_000)
    outputs = OPERATORS[op.kind].finish(op, sums[:, None]).reshape(len(sums), -1)
    found = (sums[np.flatnonzero(np.diff(own))] for own in outputs.T)
    return np.stack([np.resize([*own, *own + 1, -99_999, 99_999], 512) for own in found], axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ["tflm", "litert", "onnx"])
def test_lines_step_at_the_very_sums_where_the_reference_does(rounding):
    close, spread = [0.0031, 0.0017, 0.011, 2.0**-8 + 1e-7], [0.43, 0.000413727, 2.0**-24, 2.0**-30]
    network = [
        layers.dense(int8(2048, 9), 4, multiplier=close, activation="RELU", zero_point=-128),
        layers.dense(int8(2048, 9), 4, multiplier=spread, zero_point=7),
        layers.depthwise(int8(1, 512, 9, 4), 1, (1, 9), padding="VALID", multiplier=close),
    ]
    for layer in network:
        weights = layer.inputs[1].data
        weights[...] = 127
        weights[(..., 0, slice(None)) if weights.ndim == 4 else (..., 0)] = 1
    network[1].inputs[2].data[2] = 2**23
    compiled = on_the_unit(analysed(model(*network), TARGET, rounding))
    first, second, third = (with_sums(beside_the_steps(op)) for op in compiled.graph.ops)
    case = [first.reshape(-1, 9), second.reshape(-1, 9), third.transpose(0, 2, 1)[None].copy()]
    assert faults(verify_layers(compiled, {"steps": case})) == []
    shapes = [(own.limbs, own.bends) for own in finishes(compiled)]
    # LiteRT's fully connected layers round once.
    assert shapes == [(2, False), (3, rounding == "tflm"), (3, rounding != "onnx")]


@pytest.mark.slow
@pytest.mark.parametrize("rounding", ["tflm", "onnx"])
def test_affine_maps_give_every_pair_of_operands_its_result(rounding):
    a, b = int8(2**16, scale=0.0471, zero_point=-128), int8(2**16, scale=0.1093, zero_point=127)
    c = int8(2**16, scale=0.0312, zero_point=3)
    network = [
        layers.binary("ADD", a, b, "RELU", scale=0.0907, zero_point=-128),
        layers.binary("SUB", a, c, scale=0.0533, zero_point=-20),
        layers.binary("MUL", a, b, scale=1.307, zero_point=100),
        layers.binary("MUL", a, c, scale=0.0471 * 0.0312 * 97, zero_point=-9),
    ]
    compiled = on_the_unit(analysed(model(*network), TARGET, rounding, ram=2**30))
    pairs = np.arange(2**16, dtype="<u2").view(np.int8)
    case = [pairs[::2].copy(), pairs[1::2].copy(), pairs[1::2].copy()]
    assert backends(compiled) == ["pie"] * 4
    assert faults(verify_layers(compiled, {"pairs": case})) == []


def extreme(layer, *values):
    """Each channel's weights are all one of these, and its multiplier keeps its outputs apart."""
    weights = layer.inputs[1].data
    by_channel = weights if layer.kind == "DEPTHWISE_CONV_2D" else np.moveaxis(weights, 0, -1)
    by_channel[...] = np.resize(values, by_channel.shape[-1])
    return layer


@pytest.mark.slow
def test_the_largest_sums_saturate_nothing():
    def depthwise(kernel, *weights):
        source = int8(1, kernel[0], kernel[1] + 1, 19, zero_point=-128)
        return extreme(layers.depthwise(source, 1, kernel, multiplier=1.1e-4), *weights)

    network = [
        depthwise((1, 31), -128, 127),
        depthwise((7, 7), -83, 83),
        # The sum of this one can reach 2^19, which is one too many for a lane.
        depthwise((4, 8), -128),
        extreme(layers.dense(int8(1, 4001, zero_point=127), 9, multiplier=9e-7), -128, 127),
        extreme(layers.conv(int8(1, 3, 4, 100), 3, multiplier=7e-6), -128, 127),
        layers.mean(int8(1, 65, 65, 16), [1, 2]),
        extreme(retyped(layers.dense(int8(1, 500), 3), "int16"), -127, 127),
        extreme(retyped(layers.depthwise(int8(1, 5, 5, 9), 1, (5, 5)), "int16"), -127, 127),
    ]
    compiled = on_the_unit(analysed(model(*network), TARGET, ram=2**30))
    assert [own == "pie" for own in backends(compiled)] == [True, True, False, *[True] * 5]
    inputs = compiled.graph.inputs
    cases = {
        f"end {end}": [np.full(t.shape, t.dtype.limits[end], t.dtype.numpy) for t in inputs]
        for end in (0, 1)
    }
    assert faults(verify_layers(guarded(compiled), cases | telling_cases(compiled.graph))) == []


def shapes():
    """What the conformance test's families lack: long windows, groups and depth multipliers."""
    yield layers.conv(int8(1, 3, 5, 50, zero_point=3), 9, stride=(1, 2))
    yield layers.conv(int8(1, 21, 3, 5), 8, (20, 2), padding="VALID")
    yield layers.conv(int8(1, 4, 6, 12, zero_point=-9), 9, groups=3)
    yield layers.conv(int8(1, 3, 4, 48), 20, (2, 2), groups=2, dilation=(1, 2))
    yield layers.dense(int8(3, 333), 17, multiplier=0.6)
    for channels, multiplier in ((9, 2), (12, 4), (3, 8), (2, 16), (5, 3)):
        yield layers.depthwise(int8(1, 3, 4, channels, zero_point=5), multiplier)
    # Its rows are further apart than a load's offset reaches.
    yield layers.depthwise(int8(1, 3, 70, 8), 4, (3, 2), padding="VALID")
    yield retyped(layers.depthwise(int8(1, 3, 4, 11), 2), "int16")
    yield retyped(layers.conv(int8(1, 3, 4, 37), 10), "int16")


@pytest.mark.slow
@pytest.mark.parametrize("rng", [None, random.Random(0)], ids=["fastest", "any"])
def test_windows_of_every_shape(rng):
    compiled = on_the_unit(analysed(model(*shapes()), TARGET, ram=2**30), rng)
    assert set(backends(compiled)) == {"pie"}
    assert layer_faults(guarded(compiled)) == []


@pytest.mark.slow
def test_narrow_pixels_share_a_vector():
    network = [layers.depthwise(int8(1, 4, 21, n, zero_point=n), seed=n) for n in range(1, 8)]
    network.append(layers.depthwise(int8(1, 3, 9, 3), 1, (2, 2), dilation=(1, 3)))
    network.append(layers.depthwise(int8(1, 3, 3, 2), 1, (1, 3)))
    analysis = analysed(model(*network), TARGET, ram=2**30)

    def in_lanes(choice):
        return Choice(tuple(c for c in choice.candidates if c.kernel.name == "depthwise_s8_pie"))

    compiled = on_the_unit(replace(analysis, choices=tuple(map(in_lanes, analysis.choices))))
    tiles = [step.lowering.parameters["tile"] for step in steps(compiled)]
    assert [tile.pixels for tile in tiles] == [16, 8, 5, 4, 3, 2, 2, 5, 3]
    assert layer_faults(guarded(compiled)) == []


@pytest.mark.slow
def test_int16_outputs_are_lines_too():
    spreads = [0.003] * 4, [0.43, 0.0004, 2.0**-8, 2.0**-20]
    network = [
        retyped(layer, "int16")
        for scales in spreads
        for layer in (
            layers.conv(int8(1, 5, 6, 1), 4, multiplier=scales),
            layers.conv(int8(1, 2, 3, 5), 16, (1, 1), multiplier=scales * 4, activation="RELU"),
            layers.depthwise(int8(1, 3, 4, 20), multiplier=scales * 5, activation="RELU6"),
        )
    ]
    compiled = on_the_unit(analysed(model(*network), TARGET, ram=2**30))
    assert [own.limbs for own in finishes(compiled)] == [2] * 3 + [3] * 3
    assert layer_faults(guarded(compiled)) == []


@pytest.mark.slow
def test_either_operand_may_be_repeated_for_each_run():
    network = []
    for kind, depth in (("MUL", 16), ("SUB", 11), ("ADD", 5)):
        whole, row = int8(1, 2, 3, depth, zero_point=4), int8(1, 1, 1, depth, zero_point=-9)
        network += [layers.binary(kind, whole, row), layers.binary(kind, row, whole)]
    network.append(layers.binary("MUL", int8(2, 3, 9), int8(2, 1, 9)))
    compiled = on_the_unit(analysed(model(*network), TARGET))
    assert set(backends(compiled)) == {"pie"}
    assert layer_faults(guarded(compiled)) == []


def small_network():
    first = layers.conv(int8(1, 6, 7, 3, zero_point=4), 20, activation="RELU6")
    second = layers.depthwise(first.output, stride=(2, 2), seed=1)
    return model(first, second, layers.conv(second.output, 11, (1, 1), zero_point=-3, seed=2))


def test_a_small_network():
    compiled = on_the_unit(analysed(small_network(), TARGET))
    assert all(isinstance(own, LineShape) for own in finishes(compiled))
    assert layer_faults(compiled) == []


@pytest.mark.slow
def test_separate_weights_keep_to_code_that_suits_any():
    need_tools(TARGET)
    options = Options("net", strict_target(TARGET), weights=Weights.SEPARATE, specialises=False)
    graphs = parse_model(small_network()), retrained(parse_model(small_network()), 0)
    first, second = (on_the_unit(analyse(graph, options)) for graph in graphs)
    assert first.sources == second.sources
    assert backends(second) == ["pie"] * 3
    assert not any(isinstance(own, LineShape) for own in finishes(second))
    assert layer_faults(second) == []
    # Its own weights would fit the lanes, but others might not.
    long = parse_model(model(layers.depthwise(int8(1, 7, 7, 16), 1, (6, 6))))
    assert backends(on_the_unit(analyse(long, options))) != ["pie"]


def test_the_buffers_of_a_loop_are_aligned_too():
    test, inner, outer, final = ([Tensor((), "int32"), int8(1, 17, scale=0.0625)] for _ in range(4))
    count, product = (
        layers.binary("ADD", inner[0], constant(1, np.int32)),
        layers.dense(inner[1], 17),
    )
    graphs = [
        Subgraph([Layer("LESS", [test[0], constant(50, np.int32)], Tensor((), "bool"))], test),
        Subgraph([count, product], inner, [count.output, product.output]),
    ]
    turns = Layer("WHILE", outer, final[0], LOOP, (final[1],))
    plan = built(model(turns, outputs=[final[1]], others=graphs), TARGET).plan
    ((*_, body),) = plan.bodies.values()
    assert len(body.offsets) > 3
    assert {offset % 16 for offset in body.offsets.values()} == {0}


@pytest.mark.slow
def test_an_arena_that_is_not_aligned_is_not_used(tmp_path):
    need_tools(TARGET)
    compiled = built(small_network(), TARGET, arena=Arena.CALLER)
    space, case = Workspace(compiled, tmp_path, False), telling_cases(compiled.graph)["noise"]
    source = tmp_path / "model/net.c"
    text = source.read_text().replace("ram = arena;", "ram = (void *)((char *)arena + 4);")
    source.write_text(text)
    [record] = space.execute(space.link_plain(), [case]).records
    assert record.measured.status == 3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LITE2C_NETWORKS", "8"))))
def test_random_networks_in_any_memory(seed, tmp_path):
    need_tools(TARGET)
    rng = random.Random(seed)
    sizes = [rng.choice([200, 1000, 4096]) for _ in range(rng.choice([0, 0, 1, 2]))]
    bank = '[memories.b{0}]\nsize = {1}\nsection = ".b{0}"\nalignment = 16\n'
    banks = "".join(bank.format(*own) for own in enumerate(sizes))
    (target := tmp_path / "board.toml").write_text(f'extends = "{TARGET}"\n{banks}')
    arena = Arena.STATIC if sizes else rng.choice(list(Arena))
    options = {"goal": rng.choice(list(Goal)), "keep_io": rng.random() < 0.2, "arena": arena}
    assert layer_faults(built(model(*HarshNetwork(seed).layers()), str(target), **options)) == []
