"""Real sounds and pictures, through the generated C alone."""

import wave

import numpy as np
import pytest

from codegen.harness.run.executors import run_model
from tests.support import corpus
from tests.support.compiling import built

LABELS = ("silence", "unknown", "yes", "no")


def compiled(name):
    return built(corpus.model_path(f"tflite_micro/{name}").read_bytes())


@pytest.mark.parametrize("word", ["yes", "no", "silence"])
def test_words(word):
    with wave.open(str(corpus.sample_path(f"{word}_1000ms.wav"))) as recording:
        sound = np.frombuffer(recording.readframes(16000), "<i2")
    # 30 ms of sound, every 20 ms.
    frames = [[sound[None, start : start + 480]] for start in range(0, 49 * 320, 320)]
    features = np.stack([run[0] for run in run_model(compiled("audio_preprocessor_int8"), frames)])
    ((scores,),) = run_model(compiled("micro_speech_quantized"), [[features]])
    assert LABELS[scores.argmax()] == word


def test_a_person_and_no_person():
    files = (corpus.sample_path(f"{name}.bmp").read_bytes() for name in ("no_person", "person"))
    # The files hold the int8 pixels as bytes, bottom row first.
    pictures = [[np.frombuffer(file[-96 * 96 :], np.int8).reshape(96, 96)[::-1]] for file in files]
    assert [run[0].argmax() for run in run_model(compiled("person_detect"), pictures)] == [0, 1]
