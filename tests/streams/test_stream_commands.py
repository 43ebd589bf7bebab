"""What each command does under --stream."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen.harness.verify.layers import verify_layers
from codegen.harness.verify.streams import made_up_stream, with_reset
from codegen.ops.interpreter import Interpreter
from tests.cli.test_firmware import run_c
from tests.support import layers
from tests.support.builder import model
from tests.support.commands import lite2c, report
from tests.support.compiling import need_tools
from tests.support.sliding import random_recording, reference_outputs, windows_of


def listener(seed=0):
    """A window of 21 frames of 8 bands, with a stride of 2."""
    frames = layers.int8(1, 21, 1, 8, zero_point=-5 - seed)
    first = layers.conv(frames, 24, (3, 1), (2, 1), seed=seed)
    second = layers.conv(first.output, 24, (3, 1), padding="VALID", seed=seed + 1, zero_point=seed)
    flat = layers.reshape(second.output, 1, 9 * 24)
    return model(first, second, flat, layers.dense(flat.output, 3))


@pytest.fixture(autouse=True)
def whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(listener())
    return codegen.load("m.tflite").analysis.source


def expected(whole, window):
    return reference_outputs(Interpreter(whole), whole, window)[0].reshape(-1).tolist()


def test_the_header_and_the_report_say_what_input_0_is():
    shown = lite2c("compile m.tflite -o out --stream 3").output
    assert "--stream 2 or 4 would be faster" in shown
    header = Path("out/m.h").read_text()
    assert "Input 0 is the newest 3 of the 21 positions" in header
    assert "#define M_INPUT_0_SHAPE      {1, 3, 1, 8}" in header
    Path("lite2c.toml").write_text('[[models]]\nmodel = "m.tflite"\noutput = "new"\nstream = 2\n')
    lite2c("build")
    (change,) = report("diff out new", 1)["models"][0]["options"]
    assert change == {"name": "stream", "old": 3, "new": 2}
    inspected = report("inspect m.tflite --stream 2")
    assert (inspected["stream"]["window"], inspected["stream"]["faster_hops"]) == (21, [])
    assert sum(layer["macs"] for layer in inspected["layers"]) == inspected["macs"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stream 0", "--stream 0 is not a count"),
        ("--stream 22", "its axis 1 has 21. Use a shorter hop."),
        ("--stream 2 --stream-axis 2", "Use --stream-axis 1 or 3, or a shorter hop."),
        ("--stream 2 --stream-axis 4", "has no axis 4. Use --stream-axis 1 or 3."),
        ("--stream-axis 2", "Give its hop too"),
        ("--stream 2 --stream-rate fast", "--stream-rate fast is not a rate"),
        ("--stream 2 --input-rows", "--stream does not work with --input-rows"),
        ("--stream 2 --hop 3 hop.npy", "Leave out --hop 3"),
        ("--stream 3 hop.npy", "hop.npy is 2x8, and a hop is 1x3x1x8"),
    ],
)
def test_refusals(options, message):
    np.save("hop.npy", np.zeros((2, 8)))
    assert message in lite2c(f"run m.tflite {options}", 2).output


@pytest.mark.slow
def test_run_cuts_a_recording_into_hops_and_takes_a_whole_window_whole(whole):
    window = whole.inputs[0]
    recording = random_recording(window, 1, 27)
    np.savetxt("long.csv", recording.reshape(27, 8), "%d", ",")
    recording[:, :21].tofile("window.bin")
    shown = report("run m.tflite --stream 2 --values stored long.csv window.bin")
    runs = [outputs[0]["values"] for outputs in (*shown["earlier_runs"], shown["outputs"])]
    assert runs[:13] == [expected(whole, own) for _, own in windows_of(recording, window, 1, 2)]
    assert (len(runs), runs[-1]) == (13 + 11, expected(whole, recording[:, :21]))


@pytest.mark.slow
def test_evaluate_and_the_api_take_whole_windows(whole):
    windows = [random_recording(whole.inputs[0], 1, 21, seed) for seed in range(5)]
    answers = [expected(whole, window) for window in windows]
    loaded = codegen.load("m.tflite", stream=2)
    assert loaded.run(windows[0])[0].reshape(-1).tolist() == answers[0]
    data = {"x": windows, "y": np.argmax(answers, axis=1)}
    result = loaded.evaluate(data, baseline="m.tflite")
    assert result["accuracy"] == result["agreement"] == 1


@pytest.mark.slow
def test_verify_follows_a_long_stream_and_a_real_runtime():
    pytest.importorskip("ai_edge_litert", reason="needs the ai-edge-litert wheel")
    result = report("verify m.tflite --stream 2 --rounding litert --against litert")
    assert result["against"]["exact"]
    assert len(result["cases"]) > 21
    assert result["cases"][-1].endswith("after a reset")


@pytest.mark.slow
def test_verify_finds_a_reset_that_forgets_and_rows_that_are_not_the_windows():
    build = codegen.load("m.tflite", stream=2).build
    cases, text = with_reset(made_up_stream(build.analysis, 0)), build.sources["m.c"]
    start = "void m_reset(void)\n{"
    forgetful = {**build.sources, "m.c": text.replace(start, start + "if (has_state) return;")}
    result = verify_layers(replace(build, sources=forgetful), cases)
    assert "after a reset" in result.first_faulty_layer.faults[0]

    Path("other.tflite").write_bytes(listener(seed=1))
    other = replace(build.analysis, source=codegen.load("other.tflite").analysis.source)
    result = verify_layers(replace(build, analysis=other), cases)
    assert result.first_faulty_layer is None
    assert "output 0 differs" in result.faults[0]


@pytest.mark.slow
def test_bench_gives_a_hop_and_a_second():
    need_tools("cortex-m4")
    result = report("bench m.tflite --target nucleo-l4r5zi --stream 2 --stream-rate 100Hz")
    second = result["per_second"]
    assert (second["runs"], second["cycles"]) == (50, 50 * result["cycles"])
    assert result["cycles"] == pytest.approx(result["estimated_cycles"], rel=0.25)


@pytest.mark.slow
def test_the_self_test_feeds_whole_windows():
    lite2c("compile m.tflite -o out --stream 2 --self-test")
    assert "hop < 11" in Path("out/selftest/m_selftest.c").read_text()
    main = '#include "m_selftest.h"\nint main(void) { printf("%d", m_selftest()); }'
    assert run_c(main) == "0"


@pytest.mark.slow
def test_other_weights_take_the_same_code_and_bring_their_own_first_values():
    Path("other.tflite").write_bytes(listener(seed=1))
    options = {"name": "m", "target": "cortex-m4", "weights": "separate", "arena": "instance"}
    ours, theirs = (
        codegen.compile(f"{m}.tflite", stream=2, **options).files for m in ("m", "other")
    )
    assert ours["m.c"] == theirs["m.c"]
    assert b"_initial" in ours["m.c"]
    # The second convolution's pieces take one kernel, and so share its 2,112 bytes of weights.
    unstreamed = codegen.compile("m.tflite", **options).files
    assert len(ours["m_weights.bin"]) < len(unstreamed["m_weights.bin"]) + 2112


@pytest.mark.slow
def test_a_vendors_library_streams_too():
    assert report("verify m.tflite --stream 2 --target arc-vpx")["ok"]
