"""The back ends `avx2` and `neon`, beyond what the conformance test asks of every set.

LITE2C_NETWORKS, divided by 90, sets how many stacks of random layers and networks each target gets.
"""

import os
import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.harness.run.executors import run_model
from codegen.harness.verify.audit import audit
from codegen.kernels.choice import Choice
from codegen.ops.interpreter import Interpreter
from codegen.plan.slices.tiling import Tiling
from codegen.support.errors import InternalError, Refusal
from codegen.target import load_target
from codegen.target.options import Goal, Weights
from tests.backends import sweep, test_integer_recurrence, test_lstm_nest
from tests.backends.test_dynamic_range import dense as dynamic_dense
from tests.backends.test_firmware_flags import INSTRUMENTED
from tests.backends.test_float_kernels import matrices
from tests.support import layers, onnx_nets
from tests.support.builder import Layer, Tensor, model
from tests.support.catalogue import retyped
from tests.support.compiling import (
    analysed,
    assert_same,
    built,
    kernels,
    need,
    need_tools,
    outputs_of,
)
from tests.support.graphs import HarshNetwork
from tests.support.guards import guarded, layer_faults, telling_cases
from tests.support.layers import int8
from tests.support.recurrent import lstm

TARGETS = ("x86-avx2", "cortex-a53", "cortex-a76")
_SEEDS = range(max(int(os.environ.get("LITE2C_NETWORKS", "90")) // 90, 1))
_TYPES = ("int8", "int8", "float32", "float32", "uint8", "int16")


def small_network():
    first = layers.conv(int8(1, 3, 4, 3, zero_point=-9), 9, activation="RELU6")
    return model(first, layers.depthwise(first.output), layers.dense(Tensor((1, 21)), 7))


def assert_runs_right(compiled, **toolchain):
    """The C as shipped gives the reference's outputs, with these changes to the toolchain."""
    target = compiled.options.target
    target = target.model_copy(update={"toolchain": target.toolchain.model_copy(update=toolchain)})
    analysis = replace(compiled.analysis, options=replace(compiled.options, target=target))
    cases, graph = list(telling_cases(compiled.graph).values()), analysis.source
    interpreter = Interpreter(graph)
    runs = run_model(replace(compiled, analysis=analysis), cases)
    for case, outputs in zip(cases, runs, strict=True):
        expected = interpreter.run(case)
        for actual, tensor in zip(outputs, graph.outputs, strict=True):
            assert_same(actual, expected[tensor.id], f"output {graph.outputs.index(tensor)}")


@pytest.mark.parametrize("target", TARGETS[::2])
def test_a_small_network_runs_on_the_vector_unit(target):
    need_tools(target)
    compiled = built(small_network(), target)
    assert {backend for backend, _ in kernels(compiled)} == set(load_target(target).backends)
    assert audit(compiled.sources, "net", compiled.options.target) == []
    assert_runs_right(compiled)


@pytest.mark.parametrize(
    ("target", "flag", "advice"),
    [
        ("x86-avx2", "-mno-avx2", "add -mavx2 -mfma"),
        ("x86-avx2", "-mno-fma", "add -mavx2 -mfma"),
        ("cortex-a76", "-mcpu=cortex-a53", "compile the model for cortex-a53"),
        ("cortex-a53", "-mcpu=cortex-a53+nosimd", "compile the model for host"),
    ],
)
def test_c_for_a_core_without_the_instructions_says_so(target, flag, advice, tmp_path):
    need_tools(target)
    for name, text in built(model(layers.dense(int8(1, 32), 8)), target).sources.items():
        (tmp_path / name).write_text(text)
    toolchain = load_target(target).toolchain
    command = [toolchain.compiler, *toolchain.flags, flag, "-Wfatal-errors", "-E", "net.c"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "#error" in result.stderr
    assert advice in result.stderr


def test_running_on_a_processor_without_avx2_is_refused(tmp_path):
    need("gcc", "qemu-x86_64")
    old = tmp_path / "old.toml"
    old.write_text('extends = "x86-avx2"\ntoolchain.runner = ["qemu-x86_64", "-cpu", "Nehalem"]\n')
    compiled = built(model(layers.dense(int8(1, 32), 8)), str(old))
    with pytest.raises(Refusal, match=r"avx2 and fma, which this machine lacks.*--target host"):
        run_model(compiled, [telling_cases(compiled.graph)["noise"]])


def test_a_memory_that_takes_no_unaligned_access_is_refused(tmp_path):
    strict = tmp_path / "strict.toml"
    strict.write_text('extends = "cortex-a53"\nmemories.ram.unaligned_access = false\n')
    with pytest.raises(Refusal, match=r"(?s)neon may make unaligned accesses.*--kernels portable"):
        built(small_network(), str(strict))


def random_windows(rng):
    """A convolution or a depthwise one, of any type and geometry."""
    stride = rng.choice([(1, 1), (1, 1), (2, 2), (1, 3)])
    more = {
        "kernel": rng.choice([(3, 3), (3, 3), (1, 1), (1, 4), (5, 2), (2, 5)]),
        "stride": stride,
        "dilation": rng.choice([(1, 1), (1, 1), (2, 1), (1, 2)]) if stride == (1, 1) else (1, 1),
        "padding": rng.choice(["SAME", "SAME", "VALID"]),
        **sweep.varied(rng.randrange(100)),
    }
    groups, depth = rng.choice([1, 1, 1, 2]), rng.choice([1, 2, 3, 4, 5, 8, 12, 17, 36])
    source = sweep.image(groups * depth, rng.randint(9, 11), rng.randint(9, 25))
    if rng.random() < 0.4:
        return retyped(layers.depthwise(source, **more), rng.choice(_TYPES))
    layer = layers.conv(source, groups * rng.randint(1, 35), groups=groups, **more)
    return retyped(layer, rng.choice(_TYPES))


def random_layers(rng):
    def size(most=40):
        return rng.randint(1, most)

    yield from (random_windows(rng) for _ in range(14))
    for dtype in _TYPES[1::2]:
        yield retyped(layers.dense(int8(size(9), size(90)), size(70)), dtype)
    yield from matrices(size())
    depth = 3 + size()
    yield sweep.matmul(int8(size(9), depth, zero_point=-5), int8(depth, size(), zero_point=9))
    yield sweep.matmul(sweep.int16(2, 250 + depth), sweep.int16(250 + depth, 2))
    yield from (lstm("int8", size()), lstm("float32", size()))
    yield from sweep.arithmetic(size(), lambda *shape: int8(*shape, zero_point=3))
    yield from sweep.arithmetic(size(), lambda *shape: Tensor(shape))
    yield from rng.sample([*sweep.activations(size()), *sweep.conversions(size())], 4)
    yield from (layers.softmax(Tensor((2, size())), 0.7), layers.softmax(int8(2, size(70))))
    yield from sweep.FAMILIES[rng.choice(["max pool", "float windows"])](3 + size())
    yield from (*sweep.FAMILIES["totals"](7 + size()), *sweep.FAMILIES["table"](size(70)))


def in_any_form(analysis, rng):
    """Each layer takes one of the set's forms at random, be it fast or slow."""

    def drawn(choice):
        own = [step for step in choice.candidates if step.backend != "portable"]
        return Choice((rng.choice(own),)) if own else choice

    return replace(analysis, choices=tuple(map(drawn, analysis.choices)))


def poisoned(compiled):
    """Of a guarded build. The address sanitizer then reports even a read that leaves a buffer."""
    lines = (
        f"__asan_unpoison_memory_region((char *)&ram + {offset}, {buffer.size});"
        for buffer, offset in compiled.plan.offsets.items()
    )
    poisoning = (
        "#include <sanitizer/asan_interface.h>\n"
        "__attribute__((constructor)) static void poison(void) {\n"
        f"__asan_poison_memory_region(&ram, sizeof ram);\n{''.join(lines)}\n}}\n"
    )
    sources = {**compiled.sources, "net.c": compiled.sources["net.c"] + poisoning}
    return replace(compiled, sources=sources)


@pytest.mark.slow
@pytest.mark.parametrize("seed", _SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_random_layers_in_any_form_and_slices_stay_within_their_buffers(target, seed):
    need_tools(target)
    rng = random.Random(f"{target} {seed}")
    analysis = analysed(model(*random_layers(rng)), target, ram=2**30, keep_channels=True)
    slices = Tiling(), Tiling(), Tiling(2), Tiling(3, 7), Tiling(None, None, 16)
    windows = (op for op in analysis.graph.ops if op.kind.endswith("CONV_2D"))
    compiled = build(in_any_form(analysis, rng), {op.label: rng.choice(slices) for op in windows})
    assert audit(compiled.sources, "net", compiled.options.target) == []
    # A call of the sanitizer for each access builds much faster than its inline checks.
    flags = "-O1", "-fsanitize=address", "--param=asan-instrumentation-with-call-threshold=0"
    assert_runs_right(
        poisoned(guarded(compiled)), flags=(*compiled.options.target.toolchain.flags, *flags)
    )


@pytest.mark.slow
def test_poisoned_gaps_show_a_read_that_changes_no_result():
    """Or the test above would prove nothing."""
    need_tools("cortex-a76")
    content = model(layers.dense(int8(1, 29), 8))
    compiled = guarded(analysed(content, "cortex-a76", flags=["-fsanitize=address"]))
    sources = {
        n: text.replace("= load_13_int8(", "= vld1q_s8(") for n, text in compiled.sources.items()
    }
    with pytest.raises(InternalError, match="use-after-poison"):
        assert_runs_right(poisoned(replace(compiled, sources=sources)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", _SEEDS)
@pytest.mark.parametrize("target", TARGETS)
def test_random_networks(target, seed):
    need_tools(target)
    seed = seed * len(TARGETS) + TARGETS.index(target)
    goal = random.Random(seed).choice(list(Goal))
    assert layer_faults(built(model(*HarshNetwork(seed).layers()), target, goal=goal)) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS[::2])
def test_layers_that_round_their_input_and_onnx_recurrences(target, tmp_path):
    need_tools(target)
    convolution = retyped(layers.conv(int8(1, 3, 7, 11), 13), "float32 by int8")
    content = model(convolution, dynamic_dense(0, 1, 37, 70), dynamic_dense(1, 2, 3, 5))
    net = onnx_nets.Net()
    ends = [test_lstm_nest.recurrence(net, n) for n in (0, 1)]
    ends += test_integer_recurrence.recurrence(net, 1)
    recurrent = onnx_nets.analysed(net.save(tmp_path, *ends), target, ram=2**30)
    names = set()
    for analysis in (analysed(content, target, ram=2**30), recurrent):
        compiled = guarded(analysis)
        assert layer_faults(compiled) == []
        names |= {
            name.split("_")[0] for backend, name in kernels(compiled) if backend != "portable"
        }
    assert names >= {"round", "conv", "dense", "recurrence"}


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS[::2])
def test_weights_can_be_separate(target):
    need_tools(target)
    compiled = built(small_network(), target, weights=Weights.SEPARATE, specialises=False)
    assert "portable" not in {backend for backend, _ in kernels(compiled)}
    assert_runs_right(compiled)


def one_of_each():
    image, floats = int8(1, 3, 7, 5, zero_point=3), Tensor((1, 2, 2, 9))
    return model(
        layers.conv(image, 17),
        layers.depthwise(image),
        layers.binary("ADD", int8(19), int8(19, scale=0.03)),
        Layer("TANH", [int8(40)], int8(40, scale=2**-7)),
        layers.pool("MAX_POOL_2D", floats),
        layers.dense(Tensor((2, 5)), 9, activation="RELU6"),
        layers.softmax(Tensor((11,))),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "compiler", "flags"),
    [
        ("x86-avx2", "gcc", f"-O0 {INSTRUMENTED}"),
        ("x86-avx2", "gcc", "-Os -std=gnu11"),
        ("x86-avx2", "gcc", "-Ofast -flto -funsigned-char"),
        ("x86-avx2", "clang", "-O0"),
        ("x86-avx2", "clang", "-Ofast"),
        ("cortex-a53", "gcc", f"-Og {INSTRUMENTED}"),
        ("cortex-a53", "clang", "-O2"),
        ("cortex-a76", "gcc", "-Ofast -flto -fsigned-char"),
        ("cortex-a76", "clang", "-Os"),
    ],
)
def test_other_compilers_and_flags(target, compiler, flags):
    need_tools(target)
    compiled = built(one_of_each(), target)
    toolchain = compiled.options.target.toolchain
    flags = (*toolchain.flags, *flags.split())
    if compiler == "clang":
        need("clang")
        flags += ("--target=aarch64-linux-gnu",) * bool(toolchain.runner)
    assert_runs_right(compiled, flags=flags, compiler=compiler.replace("gcc", toolchain.compiler))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("-O3", "-ffast-math")])
@pytest.mark.parametrize("target", TARGETS[:2])
def test_curves_are_accurate_in_each_value(target, flags):
    ends = 0, 87.5, 88.7, 88.8, 200, 3e38, np.inf
    x = np.array([*np.geomspace(1e-30, 1, 200), *np.linspace(1, 87, 500), *ends], np.float32)
    x = np.array([*x, *-x, np.nan], np.float32)
    stack = [
        Layer(kind, [Tensor(x.shape)], Tensor(x.shape)) for kind in ("EXP", "LOGISTIC", "TANH")
    ]
    near = np.linspace(-8, 8, 500, dtype=np.float32)
    stack.append(Layer("GELU", [Tensor(near.shape)], Tensor(near.shape), {"approximate": False}))
    content, inputs = model(*stack), [x, x, x, near]
    graph = analysed(content).source
    with np.errstate(over="ignore"):
        expected = Interpreter(graph).run(inputs)
    results = outputs_of(content, *inputs, target=target, flags=flags)
    for actual, tensor in zip(results, graph.outputs, strict=True):
        np.testing.assert_allclose(actual, expected[tensor.id], rtol=1e-5, atol=2e-38)
