"""Output folders, `diff` and lite2c.toml."""

import difflib
import os
import shutil
from pathlib import Path

import pytest

from tests.support import layers
from tests.support.builder import model
from tests.support.commands import contents, lite2c, report
from tests.support.corpus import ROOT
from tests.support.layers import int8


def network(middle=8, seed=0, activation="NONE", extra=False):
    stack = [layers.conv(int8(1, 6, 6, 3), 8, name="m/first/Conv2D")]
    stack.append(
        layers.conv(
            stack[0].output,
            middle,
            seed=seed,
            activation=activation,
            multiplier=0.002,
            name="m/middle/Conv2D",
        )
    )
    stack += [layers.depthwise(stack[1].output, name="m/extra/depthwise")] * extra
    for number in range(6):
        stack.append(layers.conv(stack[-1].output, 4 + number, name=f"m/tail_{number}/Conv2D"))
    return stack


def compiled(folder, stack, options=""):
    Path("m.tflite").write_bytes(model(*stack))
    lite2c(f"compile m.tflite -o {folder} --optimize flash {options}")
    return Path(folder, "m.c").read_text().splitlines()


def test_only_what_changed_is_rewritten_and_only_its_own_is_removed():
    lite2c("compile net.tflite -o out --self-test --package zephyr")
    Path("out/selftest/mine.c").write_text("mine")
    os.utime("out/net.c", (0, 0))
    assert "zephyr/Kconfig" in report("compile net.tflite -o out --check", 1)["stale"]
    done = report("compile net.tflite -o out")
    assert (done["written"], len(done["removed"])) == (["net.json"], 5)
    assert Path("out/net.c").stat().st_mtime == 0
    assert "selftest/mine.c" in contents("out")
    assert not Path("out/zephyr").exists()


@pytest.mark.parametrize("failing", range(0, 7, 2))
def test_a_failure_part_way_leaves_the_folder_as_it_was(failing, monkeypatch):
    lite2c("compile sub.tflite --name net -o out --package zephyr")
    before, calls, move = contents("out"), iter(range(100)), Path.replace

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device", str(target))
        return move(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    assert "No space" in lite2c("compile net.tflite -o out --self-test", 2).stderr
    assert contents("out") == before
    assert sorted(path.name for path in Path("out").iterdir() if path.is_dir()) == ["zephyr"]


@pytest.mark.parametrize(
    ("change", "most"), [({"seed": 1}, 0), ({"activation": "RELU"}, 4), ({"middle": 12}, 20)]
)
def test_changing_one_layer_changes_few_lines(change, most):
    old, new = compiled("old", network()), compiled("new", network(**change))
    assert len(old) > 300
    same = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    assert len(new) - sum(block.size for block in same) <= most


def test_diff_gives_changed_weights_one_line():
    compiled("old", network())
    compiled("new", network(seed=1))
    assert "no change" in lite2c("diff old old").stdout
    (found,) = report("diff old new", 1)["models"]
    assert found["layers"] == [{"name": "middle", "changes": {"weights": "changed"}}]
    assert (found["api"], found["files"]) == ([], ["m.json", "m_private.h", "m_weights.c"])
    lite2c("diff old new --budget ram=0 --budget flash=0%")


def test_diff_names_changes_to_the_api_kernels_and_layers(monkeypatch):
    compiled("old", network())
    compiled("new", network(extra=True)[:-1], "--target cortex-m4 --arena caller")
    monkeypatch.setenv("PATH", "")
    text = lite2c("diff old new", 1).stdout
    for line in (
        "M_OUTPUT_0_DIM_3: 9 -> 8",
        "added void m_bind(void *arena)",
        "extra: added DEPTHWISE_CONV_2D, 1x6x6x8",
        "tail_5: removed",
        "first: kernel portable conv_s8 -> arm_dsp conv_s8_3x2",
        "target: host -> cortex-m4",
    ):
        assert line in text
    assert "| RAM | " in lite2c("diff old new --markdown", 1).stdout


def test_diff_shows_slices_and_each_memory():
    compiled("old", network(), "--target arc-emsdp")
    compiled("new", network(), "--target arc-emsdp --memory x=200 --memory y=200 --memory z=0")
    text = lite2c("diff old new --budget X=1MiB").stdout
    assert "slices whole -> " in text
    assert "RAM in y" in text


def test_budgets():
    compiled("old", network())
    compiled("new", network(middle=32))
    assert "over the budget of 100" in lite2c("diff old new --budget ram=+100", 1).stdout
    assert report("diff old new --budget macs=1%", 1)["over_budget"]
    lite2c("diff old new --budget RAM=64KiB --budget flash=500%")
    lite2c("diff new old --budget ram=0")
    assert "Choose one of ram, flash" in lite2c("diff old new --budget rom=1", 2).stderr
    assert "is not a growth" in lite2c("diff old new --budget ram=lots", 2).stderr
    assert "has no NAME.json" in lite2c("diff old .", 2).stderr


def test_markdown_holds_an_edited_name_as_text():
    compiled("old", network())
    shutil.copytree("old", "new")
    path = Path("new/m.json")
    path.write_text(path.read_text().replace('"middle"', r'"`\n# <img src=x>"'))
    assert (
        "- ` # <img src=x>: added CONV_2D, 1x6x6x8`" in lite2c("diff old new --markdown", 1).stdout
    )


_PROJECT = """
Target = "Cortex-M4"

[[models]]
model = "../net.tflite"
output = "generated"
keep-io = true

[[models]]
model = "../sub.tflite"
output = "generated"
target = "host"
package = "zephyr"
"""


def project(text=_PROJECT):
    Path("app").mkdir(exist_ok=True)
    Path("app/lite2c.toml").write_text(text)


def test_a_project_is_one_command(monkeypatch):
    project(_PROJECT.replace("Cortex-M4", "ESP32"))
    assert "stale: " in lite2c("build app/lite2c.toml --check", 1).stdout
    lite2c("build app/lite2c.toml")
    lite2c("compile net.tflite --target esp32 --keep-io -o app/generated --check")
    monkeypatch.chdir("app")
    assert lite2c("build --check --verify").stdout.count("Verified") == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sub.tflite", "grams.tflite", "SKIP_GRAM is not supported"),
        ("sub.tflite", "net.tflite", "Two models"),
        ("keep-io", "keep-oi", "model 1: The options are not valid:\n- keep_oi"),
        ('output = "generated"\ntarget', "target", 'model 2: It needs a "model" file'),
        ("[[models]]", "[[model]]", "lists no models"),
    ],
)
def test_a_fault_in_a_project_writes_nothing(old, new, message):
    project(_PROJECT.replace(old, new))
    assert message in lite2c("build app/lite2c.toml", 2).stderr
    assert list(contents("app")) == ["lite2c.toml"]


def test_the_example_project_is_what_generated_holds():
    assert report(f"build {ROOT}/examples/lite2c.toml --check")["ok"]
