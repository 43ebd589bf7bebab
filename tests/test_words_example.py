"""The example that goes from samples to a word builds, and understands voices that are new."""

import re
import sys

import pytest

from tests.support.commands import shell
from tests.support.compiling import need
from tests.support.corpus import ROOT
from tests.support.onnx_nets import assert_matches_runtime, kinds

FOLDER = ROOT / "examples/words"


def test_its_front_end_is_three_layers():
    analysis = assert_matches_runtime(FOLDER / "words.onnx")
    assert kinds(analysis)[:4] == ["STFT", "FULLY_CONNECTED", "LOG", "CONV_2D"]


@pytest.mark.slow
def test_one_make_command_names_each_word(tmp_path):
    need("make")
    words = ["we", "nothing", "you", "eye", "ow"] * 4
    tools = f'PYTHON="{sys.executable}" LITE2C="{sys.executable} -m codegen"'
    command = f'make -s BUILD="{tmp_path}" SAY="{" ".join(words)}" {tools} 2>&1'
    printed = shell("sh", "-c", command, cwd=FOLDER)
    assert re.findall(r"Heard (\w+)", printed) == words
    assert "warning" not in printed
