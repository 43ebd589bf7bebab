"""`--state`: what leaves the API, what is kept in place, and what the real runtimes give."""

from pathlib import Path

import numpy as np
import pytest

import lite2c as api
from codegen.ops import is_free_view
from codegen.ops.interpreter import Interpreter
from codegen.support.errors import Refusal
from tests.support import layers
from tests.support.builder import Layer, Tensor, model
from tests.support.commands import lite2c, report
from tests.support.corpus import SHARED
from tests.support.onnx_nets import Net

LAST = 2**31


def accumulator(**total):
    """Gives the last run's total plus its input, and that doubled."""
    x = Tensor((1, 2), name="x") if not total else layers.int8(1, 2, scale=0.5, name="x")
    old = layers.like(x, name="total")
    new = layers.binary("ADD", old, x, name="next_total", **total)
    y = layers.binary("ADD", new.output, new.output, name="y")
    Path("sum.tflite").write_bytes(model(new, y, inputs=[old, x], outputs=[new.output, y.output]))
    return Path("sum.tflite")


def caches():
    """Three states: two histories packed in one, a cache written twice, and a shift in rows."""
    net = Net()
    x, place = net.input(1, 4, 1), net.input(1, 1, dtype="int64")
    packed, cache, rows = net.input(1, 4, 6), net.input(9, 4), net.input(4, 3)
    kept, value = [], x
    for history in net.Split(packed, np.array([2, 4]), axis=2, outputs=2):
        window = net.Concat(history, value, axis=2)
        kept.append(net.Slice(window, [1], [LAST], [2]))
        value = net.Tanh(net.Conv(window, net.weights(4, 4, 1 + 2 * len(kept))))
    row = net.Reshape(value, [1, 4])
    written = net.ScatterND(net.ScatterND(cache, place, row), np.array([[8]]), net.Neg(row))
    shifted = net.Concat(net.Slice(rows, [1], [LAST], [1]), net.Reshape(row, [4, 1]), axis=1)
    # The old cache is read after the file has updated it.
    total = net.Add(net.ReduceSum(written, [0]), net.ReduceMax(cache, [0]))
    outputs = net.Concat(*kept, axis=2), net.MatMul(total, shifted), written, shifted
    state = {packed: outputs[0], cache: written, rows: shifted}
    return net.save(Path(), *outputs), state


def runs_of_caches(count):
    rng = np.random.default_rng(0)
    return [[rng.normal(size=(1, 4, 1)), [[run % 8]]] for run in range(count)]


def coded(loaded):
    return [op.kind for op in loaded.analysis.graph.ops if not is_free_view(op)]


def test_both_ends_leave_the_api_and_the_value_is_carried():
    loaded = api.load(accumulator(), state={"total": "next_total"})
    assert [end["name"] for end in (*loaded.inputs, *loaded.outputs)] == ["x", "y"]
    outputs = loaded.run_sequence([[np.arange(6.0).reshape(3, 2)]], hop=1)
    assert [y.tolist() for (y,) in outputs] == [[[0, 2]], [[4, 8]], [[12, 18]]]


def test_ends_with_different_scales_are_converted_and_start_as_real_zeros():
    path = accumulator(scale=0.25, zero_point=-20)
    source = api.load(path, state="total=next_total").analysis.source
    interpreter, new = Interpreter(source), source.ops[0].output
    totals = [interpreter.run([np.int8([[2, -4]])])[new.id].tolist() for _ in range(3)]
    assert totals == [[[-16, -28]], [[-12, -36]], [[-8, -44]]]


def test_a_float_state_that_is_only_quantised_is_kept_as_integers():
    net = Net()
    x, old = (net.rounded(net.input(1, 8), -3, 5) for _ in range(2))
    new = net.rounded(net.Add(x, old), -3, 5)
    path = net.save(Path(), net.Neg(new), new)
    (variable,) = api.load(path, state={"x1": new}).analysis.graph.variables
    assert variable.initial.dtype == np.int8
    assert set(variable.initial.flat) == {variable.before.zero_point} == {-32}


def test_shifts_scatters_and_packed_caches_need_no_copy():
    path, state = caches()
    loaded = api.load(path, state=state)
    kinds = coded(loaded)
    assert (kinds.count("SHIFT_IN"), kinds.count("SCATTER")) == (3, 2)
    assert not {"ASSIGN_VARIABLE", "CONCATENATION", "SLICE", "SPLIT_V"} & set(kinds)
    assert sorted(b.size for b in loaded.analysis.plan.schedule.variables) == [48, 48, 80, 144]


def test_a_cache_whose_old_value_is_needed_afterwards_is_copied():
    net = Net()
    place, row, cache = net.input(1, 1, dtype="int64"), net.input(1, 4), net.input(9, 4)
    written = net.ScatterND(cache, place, row)
    loaded = api.load(net.save(Path(), net.Sub(written, cache), written), state={cache: written})
    assert "ASSIGN_VARIABLE" in coded(loaded)
    assert loaded.analysis.plan.schedule.variables


def test_parts_of_a_state_that_overlap_stay_together():
    net = Net()
    x, old = net.input(6), net.input(6)
    new = net.Add(x, x)
    first, second = (net.Slice(old, [start], [start + 4]) for start in (0, 2))
    following = (net.Slice(new, [start], [start + 4]) for start in (0, 2))
    path = net.save(Path(), net.Sum(first, second, *following), new)
    (variable,) = api.load(path, state={old: new}).analysis.graph.variables
    assert variable.before.shape == (6,)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("total", "Write it as in h=next_h"),
        ("h=y", "the model's inputs are total, x"),
        ("total=h", "the model's outputs are next_total, y"),
        ("total=y --state total=next_total", "twice"),
        ("total=y --state input_0=next_total", "twice"),
        ("total=next_total --state x=y", "no output"),
        ("total=y --state input_0=next_total --fix-input x=1", "twice"),
        ("total=next_total --fix-input total=1", "takes out of the model"),
    ],
)
def test_a_bad_pair_is_refused(option, message):
    assert message in lite2c(f"inspect {accumulator()} --state {option}", 2).output


def gained_totals(kind):
    """Its inputs are a gain, a total and a sample. It gives the new total, and twice that."""
    if kind == "onnx":
        net = Net()
        gain, old, x = (net.input(1, 2) for _ in range(3))
        new = net.Add(old, net.Mul(x, gain))
        return net.save(Path(), new, net.Add(new, new))
    gain, old, x = (Tensor((1, 2), name=name) for name in ("gain", "total", "x"))
    gained = layers.binary("MUL", x, gain, name="gained")
    new = layers.binary("ADD", old, gained.output, name="next_total")
    y = layers.binary("ADD", new.output, new.output, name="y")
    ends = {"inputs": [gain, old, x], "outputs": [new.output, y.output]}
    Path("gain.tflite").write_bytes(model(gained, new, y, **ends))
    return Path("gain.tflite")


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_numbered_ends_are_the_files_whatever_other_options_drop(kind):
    ends = {"fix_input": "input_0=3", "outputs": "output_1", "state": "input_1=output_0"}
    loaded = api.load(gained_totals(kind), **ends)
    runs = loaded.run_sequence([[np.float32([[1, 2]])]] * 3)
    assert [y.tolist() for (y,) in runs] == [[[6, 12]], [[12, 24]], [[18, 36]]]


def test_a_refusal_offers_names_that_can_be_typed():
    old, x = Tensor((1, 2), name="h=0"), Tensor((1, 2), name="x")
    new = layers.binary("ADD", old, x, name="a,b")
    Path("odd.tflite").write_bytes(model(new, inputs=[old, x]))
    assert "are input_0, x." in lite2c("inspect odd.tflite --state h=0=a,b", 2).output
    with pytest.raises(Refusal, match=r"outputs = \['a,b'\]"):
        api.load("odd.tflite", outputs="a,b")
    assert api.load("odd.tflite", outputs=["a,b"]).outputs[0]["name"] == "a,b"


def test_ends_of_other_shapes_or_types_are_refused():
    path, _ = caches()
    for fed in ("x1", "x3"):
        with pytest.raises(Refusal, match="Name ends of one shape"):
            api.load(path, state={fed: "output_3"})
    count = Tensor((1, 2), "int32", name="count")
    cast = Layer("CAST", [count], Tensor((1, 2), name="real"))
    Path("cast.tflite").write_bytes(model(cast, outputs=[cast.output, count]))
    with pytest.raises(Refusal, match=r"the input is int32\[1x2\]"):
        api.load("cast.tflite", state={"count": "real"})


def test_inspect_suggests_the_pair_whose_names_agree():
    assert report(f"inspect {accumulator()}")["likely_state"] == {"total": "next_total"}
    assert "add --state total=next_total" in lite2c("inspect sum.tflite").output


def test_outputs_need_not_name_the_states_next_value():
    loaded = api.load(accumulator(), outputs="y", state="total=next_total")
    assert [end["name"] for end in loaded.outputs] == ["y"]


def test_evaluate_carries_the_state_through_every_sample():
    ones = np.ones((100, 2), np.float32)
    data = {"x": ones, "y": 2 * ones.cumsum(axis=0)}
    Path("lite2c.toml").write_text(
        f'[[models]]\nmodel = "{accumulator()}"\noutput = "out"\ndata = "data.npz"\n'
        'state = { total = "next_total" }\n'
    )
    np.savez("data.npz", **data)
    (built,) = report("build")["models"]
    assert built["evaluate"]["error"]["largest"] == 0


def test_zeros_take_no_room_in_a_blob():
    path, state = caches()
    blob = api.load(path, state=state, weights="separate").build.blob
    assert not [name for name in blob.layout.values if "variable" in name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"arena": "instance", "weights": "separate", "step_cycles": 1500}]
)
def test_updates_in_place_match_onnx_runtime_past_a_run_that_fails(options):
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    path, state = caches()
    cases = runs_of_caches(12)
    cases[5][1] = [[99]]
    assert api.verify(path, cases, against="onnxruntime", state=state, **options)["ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runtime", "wheel"), [("tflm", "tflite_micro"), ("litert", "ai_edge_litert")]
)
def test_a_runtime_is_fed_its_own_state_in_the_inputs_scale(runtime, wheel):
    pytest.importorskip(wheel, reason=f"needs the {wheel} wheel")
    path = accumulator(scale=0.3, zero_point=-20)
    result = api.verify(path, against=runtime, rounding=runtime, state="total=next_total")
    assert result["ok"]
    assert result["against"]["exact"]


@pytest.mark.slow
def test_a_stream_with_state_runs_in_instalments():
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    net = Net()
    window, old = net.input(1, 4, 20), net.input(1, 8, 1)
    features = net.Relu(net.Conv(window, net.weights(8, 4, 3)))
    new = net.Tanh(net.Add(net.Conv(features, net.weights(8, 8, 18)), old))
    path = net.save(Path(), net.Neg(new), new)
    loaded = api.load(path, state={old: new}, stream=2, stream_axis=2, step_cycles=2000)
    assert loaded.analysis.plan.instalment_count > 2
    assert loaded.verify(against="onnxruntime")["ok"]


@pytest.mark.slow
def test_a_decoder_holds_each_cache_once_and_matches_onnx_runtime():
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    if not (path := SHARED / "cases/pipelines/decoder_a.onnx").exists():
        pytest.skip("needs ../shared")
    loaded = api.load(path, state=["keys=next_keys", "values=next_values"])
    assert loaded.analysis.plan.total_size <= 1.25 * 2 * 4 * 128 * 16 * 4
    cases = [[[7 * place % 20], [place]] for place in range(100)]
    assert loaded.verify(cases, against="onnxruntime")["ok"]
