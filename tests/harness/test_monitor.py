"""The commands on a board, through the monitor, and on lines that go wrong."""

import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen.harness.board import identity, timing
from codegen.harness.board.protocol import COUNTER_PERIOD, ESCAPED, FLAG, Command, decoded, encoded
from codegen.harness.board.session import BoardRun
from codegen.harness.run.workspace import Measurement, Record
from tests.support import layers, recurrent, stateful
from tests.support.boards import board_file
from tests.support.builder import Layer, Tensor, model
from tests.support.commands import contents, lite2c, report, shell
from tests.support.compiling import need, need_tools
from tests.support.firmware import (
    TICKS,
    Cable,
    NoisyCable,
    example_firmware,
    on_socket,
    on_terminal,
    pc_firmware,
    qemu_firmware,
)
from tests.support.onnx_nets import Net, runtime_outputs


def listener(seed=0, units=3):
    frames = layers.int8(1, 9, 1, 4)
    first = layers.conv(frames, 8, (3, 1), padding="VALID", seed=seed)
    flat = layers.reshape(first.output, 1, 7 * 8)
    return model(first, flat, layers.dense(flat.output, units))


def running_total():
    """Under --state total=next, a run that is lost or done twice changes every later output."""
    more, total = Tensor((1, 40), name="more"), Tensor((1, 40), name="total")
    added = layers.binary("ADD", more, total)
    added.output.name = "next"
    twice = layers.binary("ADD", added.output, added.output)
    return model(added, twice, outputs=[twice.output, added.output])


TOTAL = "total.tflite --state total=next"
STEPS = np.random.default_rng(0).integers(-99, 99, (12, 1, 40)).astype(np.float32)


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    need("gcc")
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(listener())
    Path("total.tflite").write_bytes(running_total())
    Path("delay.tflite").write_bytes(stateful.delay_line())


@pytest.fixture(scope="module")
def totalling(tmp_path_factory):
    """One firmware for all the tests of the line."""
    need("gcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("firmware"))
        Path("total.tflite").write_bytes(running_total())
        return pc_firmware(TOTAL, "-DM_PROFILE")


def total_on(port, **options):
    return codegen.load("total.tflite", name="m", state="total=next", port=port, **options)


def assert_totals(port, runs=None):
    found = total_on(port).run_sequence([[step] for step in STEPS[:runs]])
    np.testing.assert_array_equal([outputs[0] for outputs in found], 2 * STEPS[:runs].cumsum(0))


def test_every_byte_survives_a_packet():
    data = bytes(range(256)) + bytes(b for e in ESCAPED for b in (ESCAPED[0], e ^ 0x20, e))
    packet = encoded(data)[1:]
    assert not set(packet) & set(ESCAPED[1:])
    assert decoded(packet) == data
    assert decoded(packet[1:]) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "hooks"),
    [
        ("m.tflite", True),
        (TOTAL, False),
        ("delay.tflite --arena caller --keep-io", True),
        ("m.tflite --stream 2 --stream-rate 100 --arena instance --weights separate", True),
        ("m.tflite --stream 1", False),
        ("m.tflite --step-cycles 3000 --arena caller --weights separate", True),
    ],
)
def test_the_commands_give_on_a_board_what_they_give_here(arguments, hooks, monkeypatch):
    command = pc_firmware(arguments, *["-DM_PROFILE"] * hooks)
    shape = report(f"inspect {arguments.partition(' --stream')[0]}")["inputs"][0]["shape"]
    samples = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    np.save("in.npy", samples[0])
    ran = report(f"run {arguments} in.npy in.npy")
    labels = np.random.default_rng(1).normal(size=(3, *ran["outputs"][0]["shape"]))
    np.savez("data.npz", x=samples, y=labels.astype(np.float32))
    expected = {"run {} in.npy in.npy": ran}
    expected["evaluate {} data.npz"] = report(f"evaluate {arguments} data.npz")
    with on_terminal(Cable(command)) as port:
        monkeypatch.setenv("PATH", "")
        arguments += f" --name m --port {port}"
        there = {"name": "m", "port": port, "ran_on": f"the board on {port}"}
        for line, here in expected.items():
            assert report(line.format(arguments)) == here | there
        verified, timed = report(f"verify {arguments}"), report(f"bench {arguments}")
        shown = lite2c(f"bench {arguments} --clock 1MHz").stdout
    assert (verified["ok"], verified["sees_layers"]) == (True, hooks)
    assert all(bool(layer["compared"]) == hooks for layer in verified["layers"])
    assert timed["cycles"] == TICKS * timed.get("instalments", 1)
    assert all((layer["cycles"] is not None) == hooks for layer in timed["layers"])
    assert not any(layer["cycles"] % TICKS for layer in timed["layers"] if hooks)
    assert "ms at 1 MHz" in shown and "measured on the board" in shown


def spoil_the_convolution():
    weights = Path("out/m_weights.c")
    spoiled = re.sub(r"(int8_t \w+\[\d+\] = \{\s*)-?\d+", r"\g<1>127", weights.read_text(), count=1)
    weights.write_text(spoiled)


@pytest.mark.slow
@pytest.mark.parametrize("hooks", [True, False])
def test_verify_finds_a_fault_and_with_hooks_its_layer(hooks):
    command = pc_firmware("m.tflite", *["-DM_PROFILE"] * hooks, damage=spoil_the_convolution)
    with on_socket(Cable(command)) as port:
        found = report(f"verify m.tflite --port {port}", 1)
    wrong = [layer["name"] for layer in found["layers"] if layer["faults"]]
    assert wrong == [found["layers"][0]["name"]] * hooks
    assert hooks or "output 0 differs" in found["faults"][0]


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["", "bank"])
def test_layers_in_slices_and_in_other_memories(memory, tmp_path):
    Path("cnn.tflite").write_bytes(model(*layers.small_cnn()))
    options = "--optimize ram"
    if memory:
        bank = {"role": "fast", "size": 1024, "section": ".tcm"}
        options = f"--target {board_file(tmp_path, 'host', tcm=bank)}"
    with on_terminal(Cable(pc_firmware(f"cnn.tflite {options}", "-DM_PROFILE"))) as port:
        found = report(f"verify cnn.tflite {options} --name m --port {port}")
    assert found["ok"] and found["layers"][-1]["compared"]
    assert all(layer["compared"] for layer in found["layers"]) == (not memory)


@pytest.mark.slow
def test_a_failed_run_is_foretold_by_verify_and_explained_by_run():
    values, indices = Tensor((4, 3), "int32"), Tensor((2,), "int32")
    picked = Layer("GATHER", [values, indices], Tensor((2, 3), "int32"), {"axis": 0})
    Path("m.tflite").write_bytes(model(picked))
    bad = [np.zeros((4, 3), np.int32), np.array([0, 9], np.int32)]
    with on_terminal(Cable(pc_firmware("m.tflite"))) as port:
        assert codegen.verify("m.tflite", [bad], port=Path(port))["ok"]
        with pytest.raises(codegen.Refusal, match="out of range"):
            codegen.load("m.tflite", port=port).run(*bad)


@pytest.mark.slow
def test_firmware_from_other_c_is_refused_with_the_cause(monkeypatch):
    Path("wide.tflite").write_bytes(listener(units=4))
    Path("retrained.tflite").write_bytes(listener(seed=1))

    def cause(arguments):
        return lite2c(f"bench {arguments} --name m --port {port}", 2).stderr

    with on_terminal(Cable(pc_firmware("m.tflite --self-test"))) as port:
        assert "built from another model." in cause("wide.tflite")
        assert "built from other weights." in cause("retrained.tflite")
        assert "from other options: without --keep-io." in cause("m.tflite --keep-io")
        assert "from other options: without --stream." in cause("m.tflite --stream 1")
        assert "--target host and not rv32imc." in cause("m.tflite --target rv32imc")
        with monkeypatch.context() as patch:
            patch.setattr(identity, "__version__", "99.0")
            assert "another version of lite2c" in cause("m.tflite")
    with on_terminal(Cable(pc_firmware("m.tflite --weights separate"))) as port:
        assert "same C, and other weights" in cause("retrained.tflite --weights separate")


@pytest.mark.slow
def test_a_monitor_links_only_with_its_own_model():
    Path("retrained.tflite").write_bytes(listener(seed=1))
    stale = codegen.compile("retrained.tflite", name="m", monitor=True).files["monitor/m_monitor.c"]
    with pytest.raises(AssertionError, match=r"undefined reference to .m_weights_"):
        pc_firmware("m.tflite", damage=lambda: Path("out/monitor/m_monitor.c").write_bytes(stale))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LITE2C_NOISY_LINES", 2))))
def test_noise_changes_no_result(totalling, seed):
    cable = NoisyCable(totalling, seed, 0.004)
    with on_terminal(cable) as port:
        assert_totals(port)
        assert total_on(port).verify([[step] for step in STEPS[:2]])["ok"]
    assert cable.faults > 10


def test_a_run_whose_reply_is_lost_is_not_done_twice(totalling):
    class Deaf(Cable):
        def to_pc(self, data):
            return b"" if self.runs % 2 else data

    with on_terminal(cable := Deaf(totalling)) as port:
        assert_totals(port)
    assert cable.runs > len(STEPS)


@pytest.mark.slow
def test_writes_whose_replies_are_lost_leave_no_gap_in_an_input(totalling):
    """The board has stored the first attempt, and the PC then sends others of other sizes."""

    class Forgetful(Cable):
        is_muted = False

        def to_board(self, data):
            if data[0] == FLAG and len(data) > 3:
                self.is_muted = data[3] == Command.WRITE and data[1] % 5 == 0 and data[2] < 3
            elif data[0] == FLAG:
                self.is_muted = False
            return data

        def to_pc(self, data):
            return b"" if self.is_muted else data

    with on_terminal(Forgetful(totalling)) as port:
        assert_totals(port, runs=2)


@pytest.mark.slow
@pytest.mark.parametrize("room", [4, 24, 64])
def test_a_small_receive_buffer(totalling, room):
    class Overrun(Cable):
        def to_board(self, data):
            return data[:room]

    with on_terminal(Overrun(totalling)) as port:
        assert_totals(port, runs=2)


def test_the_state_is_made_again_after_a_reset(totalling):
    class Resetting(Cable):
        def on_run(self):
            if self.runs in (3, 9, 11):
                self.restart()

    with on_terminal(cable := Resetting(totalling)) as port:
        assert_totals(port)
        assert cable.runs > 11
        # Now the resets fall in the pauses between layers.
        cable.runs = 0
        assert total_on(port).verify([[step] for step in STEPS[:4]])["ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", ["m.tflite --stream 1", "delay.tflite", "l.tflite", "m.tflite"]
)
def test_a_reset_changes_no_verdict(arguments):
    Path("l.tflite").write_bytes(model(recurrent.lstm("int8", 2)))

    class Resetting(Cable):
        def on_run(self):
            if self.runs == 4:
                self.restart()

    with on_terminal(Resetting(pc_firmware(arguments))) as port:
        assert report(f"verify {arguments} --name m --port {port}")["ok"]


@pytest.mark.slow
def test_outputs_with_counted_rows(tmp_path):
    net = Net()
    boxes, scores = net.input(1, 12, 4), net.input(1, 1, 12)
    path = net.save(tmp_path, net.NonMaxSuppression(boxes, scores, [12], 0.2, 0.5))
    rng = np.random.default_rng(0)
    case = [rng.uniform(0, 1, shape).astype(np.float32) for shape in [(1, 12, 4), (1, 1, 12)]]
    with on_socket(Cable(pc_firmware(path))) as port:
        on_board = codegen.load(path, name="m", port=port)
        (chosen,) = on_board.run(*case)
        assert on_board.verify([case], against="onnxruntime")["ok"]
    assert 0 < len(chosen) < 12
    np.testing.assert_array_equal(chosen, runtime_outputs(path, case)[0])


def test_a_board_that_a_run_always_resets_is_given_up(totalling):
    class Crashing(Cable):
        def to_board(self, data):
            return b"" if data[3:4] == bytes([Command.RUN]) else data

        def on_run(self):
            self.restart()

    with (
        on_terminal(Crashing(totalling)) as port,
        pytest.raises(codegen.Refusal, match="was reset"),
    ):
        assert_totals(port)


@pytest.mark.slow
def test_a_command_takes_over_a_run_that_another_left_paused(totalling):
    class Muted(Cable):
        is_muted = False

        def to_pc(self, data):
            return b"" if self.is_muted else data

        def on_run(self):
            self.is_muted |= self.runs == 1

    with on_terminal(cable := Muted(totalling)) as port:
        with pytest.raises(codegen.Refusal, match=r"running the model.*--timeout 20"):
            total_on(port, timeout=2).verify()
        cable.is_muted = False
        assert_totals(port)


@pytest.mark.slow
def test_a_slow_run_is_waited_for(totalling, monkeypatch):
    """It takes longer than the silence after which a board that is not running counts as dead."""

    class Slow(Cable):
        def to_pc(self, data):
            if self.runs == 1:
                time.sleep(2.5)
            return data

    monkeypatch.setattr("codegen.harness.board.line._SILENCE", 2)
    with on_terminal(Slow(totalling)) as port:
        assert_totals(port)


@pytest.mark.parametrize("line", [on_terminal, on_socket])
def test_a_pulled_cable(totalling, line):
    class Pulled(Cable):
        def on_run(self):
            self.is_pulled = True

    with line(Pulled(totalling)) as port, pytest.raises(codegen.Refusal, match="was lost"):
        assert_totals(port)


def test_ports_with_no_monitor():
    def refusal(port):
        return lite2c(f"bench m.tflite --port {port} --timeout 0.2", 2).stderr

    with on_terminal(Cable(["sh", "-c", "while echo Hello; do sleep 0.02; done"])) as port:
        assert re.search(r"No monitor answered.*--baud 115200", refusal(port))
    assert "No monitor answered" in refusal("loop://")
    for port in ("missing", "m.tflite", "unknown://"):
        assert "cannot be opened" in refusal(port)
    assert Path("m.tflite").read_bytes() == listener()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile m.tflite -o out --monitor --input-rows", "--monitor does not work with --input"),
        ("bench m.tflite --port p --input-rows", "--port does not work with --input-rows"),
        ("bench m.tflite --port p --against litert", "Leave one of them out"),
        ("bench m.tflite --baud 9600", "Name its port too"),
        ("bench m.tflite --port p --baud 0", "baud"),
    ],
)
def test_refusals(command, message):
    assert message in lite2c(command, 2).stderr


@pytest.mark.slow
def test_a_counter_that_stands_still_is_refused():
    with on_terminal(Cable(pc_firmware("m.tflite", "-DCYCLES=now"))) as port:
        assert "always gives the same" in lite2c(f"bench m.tflite --port {port}", 2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("package", ["arduino", "esp-idf", "zephyr"])
def test_a_packages_example_serves_the_monitor(package):
    need("g++")
    with on_terminal(Cable(example_firmware("m.tflite", package))) as port:
        assert report(f"bench m.tflite --port {port}")["cycles"] == TICKS


def test_the_page_shows_the_total_time():
    found = report("inspect m.tflite --clock 1MHz --html")
    page = Path("m.html").read_text()
    assert f"<dd>{found['estimated_cycles']:,}</dd>" in page
    assert f"at 1 MHz</dt><dd>{found['estimated_cycles'] / 1000:,.2f} ms" in page


def test_whole_wraps_of_the_counter_are_counted():
    class Fast:
        def counter_rate(self):
            return 480e6 * 1.05

    cycles = 480_000_000 * 20
    record = Record(b"", Measurement(0, cycles % COUNTER_PERIOD, 0), Measurement(0, 0, 0), 0, ())
    assert timing._cycles(None, Fast(), [BoardRun(record, 0, [], 20.1)] * 3) == cycles


def test_the_monitor_changes_no_other_file_and_is_in_the_project_file():
    lite2c("compile m.tflite -o plain")
    Path("lite2c.toml").write_text('[[models]]\nmodel = "m.tflite"\noutput = "out"\nmonitor = true')
    lite2c("build")
    changed = {name for name, _ in contents("out").items() - contents("plain").items()}
    assert changed == {"m.json", "monitor/m_monitor.c", "monitor/m_monitor.h"}
    assert "monitor/m_monitor.c" in json.loads(Path("out/m.json").read_text())["files"]
    lite2c("compile m.tflite -o out")
    assert contents("out") == contents("plain")


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--arena instance --weights separate --step-cycles 3000"])
def test_cppcheck_has_no_warning(options):
    need("cppcheck")
    lite2c(f"compile m.tflite -o out --monitor {options}")
    checks = "--enable=warning,style,performance,portability", "--error-exitcode=1"
    for hooks in ("-DM_PROFILE", "-UM_PROFILE"):
        flags = "--quiet", "--std=c99", "--platform=unix32", "-D__GNUC__=12", hooks
        assert shell("cppcheck", *checks, *flags, "out/monitor/m_monitor.c") == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "arguments"), [("cortex-m4", "m.tflite --stream 3"), ("rv32imc", TOTAL)]
)
def test_through_an_emulated_uart(target, arguments):
    need_tools(target)
    with on_terminal(Cable(qemu_firmware(arguments, target, "-DM_PROFILE"))) as port:
        arguments += f" --name m --target {target} --port {port}"
        assert report(f"verify {arguments}")["sees_layers"]
        assert report(f"bench {arguments}")["cycles"] > 0
