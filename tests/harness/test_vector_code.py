"""`evaluate` takes this machine's vector kernels for `host`, and gives the same results."""

from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen.harness.run import vector_code
from codegen.harness.run.executors import run_model
from codegen.harness.verify.stimuli import stimuli
from codegen.target import load_target
from tests.support import layers
from tests.support.builder import Layer, Tensor, model
from tests.support.compiling import built, need_tools


def mixed():
    """Integer layers, and then float ones."""
    first = layers.conv(layers.int8(1, 24, 24, 8), 32, (3, 3))
    second = layers.conv(first.output, 8, (3, 3), (4, 4), seed=1)
    real = Layer("DEQUANTIZE", [second.output], Tensor(second.output.shape, "float32"))
    third = layers.conv(real.output, 8, (3, 3), seed=2)
    return model(first, second, real, third, layers.softmax(third.output))


def loaded(tmp_path, **options):
    Path(tmp_path, "m.tflite").write_bytes(mixed())
    return codegen.load(Path(tmp_path, "m.tflite"), **options)


def test_plain_c_stays_for_few_runs_and_for_the_users_own_choices(tmp_path):
    for runs, options in (
        (100, {}),
        (10**9, {"kernels": "portable"}),
        (10**9, {"target": "rv32imc"}),
    ):
        plain = loaded(tmp_path, **options).build
        assert vector_code.faster_build(plain, runs) is plain


def test_a_compiler_without_the_flags_gets_plain_c(tmp_path, monkeypatch):
    monkeypatch.setattr(vector_code, "_PLAIN_FLOATS", ("-mno-such-flag",))
    plain = loaded(tmp_path).build
    assert vector_code.faster_build(plain, 10**9) is plain


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86-avx2", "cortex-a76"])
def test_floats_keep_their_bits(target):
    need_tools(target)
    plain = built(mixed())
    faster = vector_code.with_vector_integers(plain, load_target(target))
    is_vector = [step.backend != "portable" for step in faster.plan.schedule.steps]
    assert is_vector == [True, True, False, False, False]
    cases = list(stimuli(plain.graph).values())
    ours, expected = (np.array(run_model(own, cases)) for own in (faster, plain))
    if target == "x86-avx2":
        assert ours.tobytes() == expected.tobytes()
    # Another processor's C library has its own expf.
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-30)


@pytest.mark.slow
def test_evaluate_gives_the_same_report(tmp_path, monkeypatch):
    if vector_code.native_vector_target() is None:
        pytest.skip("needs a processor with AVX2 or NEON")
    own, rng = loaded(tmp_path), np.random.default_rng(0)
    data = {"x": rng.normal(size=(8, 24, 24, 8)), "y": rng.normal(size=(8, 6, 6, 8))}
    expected, made, make = own.evaluate(data), [], vector_code.with_vector_integers
    monkeypatch.setattr(vector_code, "_LEAST_CYCLES", 0)
    monkeypatch.setattr(
        vector_code, "with_vector_integers", lambda *given: made.append(make(*given)) or made[-1]
    )
    assert own.evaluate(data) == expected
    assert [each.options.target.name != "host" for each in made] == [True]
