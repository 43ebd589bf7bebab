"""`bench` on this machine's own processor and under QEMU's user mode. No test holds a time."""

import platform
from dataclasses import replace
from pathlib import Path

import pytest

import codegen
from codegen.harness.bench.measure import bench
from codegen.harness.bench.stopwatch import Stopwatch, is_this_machine
from codegen.harness.run.workspace import workspace
from codegen.support import processor
from codegen.support.errors import Refusal
from codegen.target import load_target
from tests.cli.test_state import accumulator, caches
from tests.streams.test_stream_commands import listener
from tests.support import corpus, layers
from tests.support.builder import model
from tests.support.commands import lite2c, report
from tests.support.compiling import built, need_tools
from tests.support.figures import table

A53 = "fp asimd evtstrm crc32 cpuid"
A76 = f"{A53} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


def need_qemu(target):
    need_tools(target)
    if is_this_machine(load_target(target)):
        pytest.skip(f"needs a machine that emulates {target}")


def test_host_is_timed():
    result = report("bench sub.tflite")
    assert f"measured on this machine's {result['cpu']}" in result["timing"]
    assert (result["cycles"], result["instructions"], result["ran_on"]) == (
        None,
        None,
        "this machine",
    )
    assert [layer["milliseconds"] >= 0 for layer in (result, *result["layers"])] == [True, True]
    assert result["ram_bytes"] == report("inspect sub.tflite")["memory"]["ram"]
    assert "against" not in result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--against onnxruntime", "cannot time net.tflite. Use litert"),
        ("--against litert --target cortex-m4", "cortex-m4 is not this machine"),
        # These build with this machine's compiler, but run on stand-ins for their libraries.
        ("--against litert --target arc-emsdp", "arc-emsdp is not this machine"),
        ("--target arc-emsdp --kernels portable", "is not this machine"),
        ("--target vsi-npu", "is not this machine"),
        ("--target aarch64-acl", "is not this machine"),
    ],
)
def test_what_cannot_be_timed_is_refused(options, message):
    assert message in lite2c(f"bench net.tflite {options}", 2).stderr


def test_the_api_refuses_a_runtime_that_is_not_timed():
    with pytest.raises(Refusal, match="Use litert"):
        codegen.load("net.tflite").bench("tflm")


@pytest.mark.parametrize(
    ("machine", "cores", "native"),
    [
        ("aarch64", [A76, A76], ["cortex-a53", "cortex-a76"]),
        ("aarch64", [A76, A53], ["cortex-a53"]),
        # A 32-bit system on a 64-bit core.
        ("armv7l", [A76], []),
    ],
)
def test_an_aarch64_machine_uses_its_own_compiler(monkeypatch, machine, cores, native):
    Path("cpuinfo").write_text("".join(f"processor\t: 0\nFeatures\t: {c}\n\n" for c in cores))
    monkeypatch.setattr(processor, "_CPU_INFO", Path("cpuinfo"))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    for name in ("cortex-a53", "cortex-a76"):
        Path("board.toml").write_text(f'extends = "{name}"')
        for target in load_target(name), load_target("board.toml"):
            assert (
                is_this_machine(target) == (target.toolchain.compiler == "gcc") == (name in native)
            )
            assert f"-mcpu={name}" in target.toolchain.flags


def starting_with(compiled, statements):
    """The build, with this C at the start of a run."""
    code = compiled.sources["net.c"].replace(
        "int net_run(void)\n{", f"int net_run(void) {{{statements}"
    )
    return replace(compiled, sources={**compiled.sources, "net.c": code})


def test_each_run_gets_whole_inputs_that_the_model_accepts():
    """The output may take the input's place, so a run must not see what the last one left."""
    compiled = built(model(layers.softmax(layers.int8(4))))
    only_lowest = "if (net_input_0()[0] != -128 || net_input_0()[3] != -128) { return 1; }"
    check = "static int was_right; if (was_right && net_input_0()[1] != -128) { __builtin_trap(); }"
    compiled = starting_with(compiled, f"{check} {only_lowest} was_right = 1;")
    with workspace(compiled) as space:
        watch = Stopwatch(compiled, space)
        assert (watch.pattern, len(watch.burst(5))) == ("lowest", 5)


@pytest.mark.slow
def test_litert_runs_a_whole_window_and_the_c_a_hop():
    Path("m.tflite").write_bytes(listener())
    options = "--stream 2 --stream-rate 100 --step-cycles 9000 --arena instance --weights separate"
    shown = lite2c(f"bench m.tflite --against litert {options}").stdout
    for part in "on a whole window", "call from Python", "Ratio", "is 50 runs", "was measured":
        assert part in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    "ends", [{"state": "total=next_total"}, {"fix_input": {"total": 1}, "outputs": "next_total"}]
)
def test_litert_runs_the_same_part_of_the_model(ends):
    result = codegen.load(accumulator(), **ends).bench("litert")
    other = result["against"]
    assert other["runtime"] == "litert"
    assert other["ratio"] == pytest.approx(result["milliseconds"] / other["milliseconds"], abs=0.01)


@pytest.mark.slow
def test_onnx_runtime_gets_its_own_state():
    path, state = caches()
    result = codegen.load(path, state=state).bench("onnxruntime")
    assert set(result["against"]) == {
        "runtime",
        "version",
        "milliseconds",
        "call_milliseconds",
        "ratio",
    }


@pytest.mark.slow
def test_a_loop_of_known_length_is_counted_exactly():
    need_qemu("cortex-a53")
    compiled = built(model(layers.softmax(layers.int8(4))), "cortex-a53")

    def count(rounds):
        loop = f"static volatile int rounds = {rounds}; long left = rounds;"
        loop += '__asm__ volatile("1: subs %0, %0, #1\\nbne 1b" : "+r"(left) :: "cc");'
        return bench(starting_with(compiled, loop), by_layer=False).instructions

    assert count(50_001) - count(1) == 100_000


@pytest.mark.slow
def test_the_layers_instructions_add_up():
    need_qemu("cortex-a76")
    result = report("bench net.tflite --target cortex-a76")
    counts = [layer["instructions"] for layer in result["layers"]]
    assert min(counts) > 0
    assert abs(sum(counts) - result["instructions"]) < 60 * len(counts)
    assert (result["cycles"], result["ran_on"]) == (None, "this machine, under qemu-aarch64")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-a76", "cortex-a53"])
@pytest.mark.parametrize("name", ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant"])
def test_no_count_rises(name, target):
    need_qemu(target)
    recorded = {row[0]: row[1] for row in table(f"`{target}`")}
    assert bench(built(corpus.benchmark(name), target), False).instructions <= 1.01 * recorded[name]
