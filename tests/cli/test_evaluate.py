"""`evaluate`, its data sets, and the least accuracy of a project."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import codegen
from codegen.harness.accuracy.scores import task_of
from codegen.harness.inputs.datasets import open_dataset
from codegen.harness.inputs.fitting import FileHints
from codegen.support import progress
from tests.support import layers, stateful
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.commands import lite2c, report
from tests.support.compiling import need_tools
from tests.support.layers import int8

# The top classes are 0, 1, 2 and 2. Rounded to halves, the last is 1.
X = np.array([[3, 1, 0], [0, 2, 1], [0, 1, 4], [0, 1, 1.125]], np.float32)
Y = np.array([0, 1, 2, 2])


def echo(name, tensor):
    Path(f"{name}.tflite").write_bytes(model(layers.reshape(tensor, *tensor.shape)))
    return codegen.load(f"{name}.tflite")


@pytest.fixture(autouse=True)
def echoes(models):
    echo("real", Tensor((1, 3)))
    echo("coarse", int8(1, 3, scale=0.5, zero_point=3))
    np.savez_compressed("data.npz", x=X, y=Y)


def opened(data, name="real", classes=(), **hints):
    graph = codegen.load(f"{name}.tflite").analysis.graph
    source = data if isinstance(data, dict) else Path(data)
    dataset = open_dataset(source, graph, FileHints(**hints), classes)
    return dataset, task_of(graph, dataset)


def test_accuracy_against_labels_and_a_baseline():
    found = report("evaluate coarse.tflite data.npz --baseline real.tflite --min-accuracy 75%")
    assert (found["samples"], found["accuracy"], found["agreement"]) == (4, 0.75, 0.75)
    assert found["confusion"] == [[1, 0, 0], [0, 1, 0], [0, 1, 1]]
    assert found["baseline"]["accuracy"] == 1
    assert found["baseline"]["differences"][0]["largest"] == 0.125


def test_too_low_an_accuracy_fails():
    text = lite2c("evaluate coarse.tflite data.npz --classes a,b,c --min-accuracy 0.8", 1).stdout
    assert ["c", "b", "1"] in [line.split() for line in text.splitlines()]
    assert "75.00%" in text and "FAIL" in text


def test_stored_samples_reach_the_baseline_as_real_values():
    found = codegen.evaluate("coarse.tflite", {"x": [[3, 5, 9]]}, baseline="real.tflite")
    assert found["baseline"]["differences"][0]["largest"] == 0
    assert found["agreement"] == 1 and "accuracy" not in found


def test_errors_of_outputs_that_are_no_classes():
    found = codegen.evaluate("coarse.tflite", {"x": X[:2], "y": X[:2] + np.array([0, 0, 3])})
    assert found["error"]["mean_absolute"] == 1 and found["error"]["largest"] == 3
    assert found["error"]["root_mean_square"] == pytest.approx(3**0.5)
    assert "accuracy" not in found


@pytest.mark.parametrize("target", ["host", pytest.param("cortex-m4", marks=pytest.mark.slow)])
def test_each_sample_starts_afresh_in_every_batch(target):
    need_tools(target)
    Path("delay.tflite").write_bytes(stateful.delay_line())
    loaded, heard = codegen.load("delay.tflite", target=target), []
    (end,) = loaded.inputs
    sample = np.full(end["shape"], 7, end["dtype"])
    first, second = (run[0] for run in loaded.run_sequence([[sample]] * 2))
    assert (first != second).any()
    (output,) = loaded.outputs
    real = (first - float(output["zero_point"] or 0)) * (output["scale"] or 1)
    token = progress.counter.set(lambda *counts: heard.append(counts))
    found = loaded.evaluate({"x": [sample] * 70, "y": [real] * 70})
    progress.counter.reset(token)
    assert found["error"]["largest"] == 0
    assert heard[-1] == (70, 70)


@pytest.mark.parametrize(
    "labels", [Y, Y[:, None], Y.astype(">f4"), np.eye(3)[Y], np.array(["c", "b", "a", "a"])]
)
def test_the_forms_of_labels(labels):
    np.savez("forms.npz", x=np.asfortranarray(X), y=labels)
    dataset, task = opened("forms.npz", classes=("c", "b", "a"))
    assert [task.true_classes(row).item() for row in dataset.labels] == Y.tolist()
    assert [sample[0].values.tolist() for sample in dataset.samples()] == X.tolist()


def test_other_kinds_of_classifier():
    def classes(layer, labels, output):
        Path("kind.tflite").write_bytes(model(layer))
        task = opened({"x": [0] * len(labels), "y": labels}, "kind")[1]
        tensor = codegen.load("kind.tflite").analysis.graph.outputs[0]
        return task.classifier and task.classifier.classes(np.array(output), tensor).tolist()

    one, pixels = Tensor((1, 1)), Tensor((1, 3, 2))
    assert classes(Layer("LOGISTIC", [one], Tensor((1, 1))), [0.0, 1.0], [[0.4]]) == [0]
    assert classes(layers.reshape(one, 1, 1), [0, 1], [[0.4]]) == [1]
    assert classes(layers.reshape(one, 1, 1), [0.0, 1.0], [[0.4]]) is None
    assert classes(layers.reshape(one, 1, 1), [0, 7], [[0.4]]) is None
    scores = [[[0, 1], [np.nan, 0], [2, 1]]]
    assert classes(layers.reshape(pixels, 1, 3, 2), [[0, 1, 1]], scores) == [1, 1, 0]
    top = Layer("ARG_MAX", [Tensor((1, 9)), constant(1, np.int32)], Tensor((1,), "int32"))
    top.options["output_type"] = 2
    assert classes(top, [8], [5]) == [5]


def make_folders(*names):
    for number, name in enumerate(names):
        Path("set", name).mkdir(parents=True)
        Image.fromarray(np.eye(3, dtype=np.uint8)[[number]] * 255).save(f"set/{name}/0.PNG")


def test_a_folder_for_each_class():
    make_folders("cat", "dog", "ant")
    Path("set/dog/1.csv").write_text("a;b;c\n0,5;2;1\n")
    for junk in ("dog/.DS_Store", "dog/._0.PNG", "dog/Thumbs.db", "dog/notes.md", "labels.txt"):
        Path("set", junk).write_text("junk")
    found = report("evaluate real.tflite set --classes cat,dog,ant")
    assert (found["samples"], found["accuracy"]) == (4, 1)
    assert found["skipped"] == ["set/labels.txt", "set/dog/notes.md"]
    dataset, _ = opened("set")
    assert (dataset.classes, dataset.labels.tolist()) == (("ant", "cat", "dog"), [0, 1, 2, 2])
    assert opened("set/dog")[0].labels is None


def test_folders_named_by_number():
    echo("wide", Tensor((1, 12)))
    make_folders("10", "2")
    assert opened("set", "wide")[0].labels.tolist() == [10, 2]


def test_an_input_called_y_is_no_label():
    x, y = (int8(1, 3, name=name) for name in "xy")
    Path("two.tflite").write_bytes(model(layers.binary("SUB", x, y)))
    dataset, task = opened({"y": X + 1, "x": X}, "two")
    assert task is None
    assert [reading.values[0] for reading in next(dataset.samples())] == [3, 4]


def test_bytes_are_pixels_if_they_have_a_range():
    dataset, _ = opened({"x": np.array([[0, 51, 255]], np.uint8)}, pixel_range=(-1, 1))
    assert next(dataset.samples())[0].values.tolist() == pytest.approx([-1, -0.6, 1])


def test_memory_does_not_grow_with_the_samples():
    echo("long", Tensor((1, 4096)))
    np.savez("long.npz", x=np.zeros((2000, 4096), np.float32))
    dataset, _ = opened("long.npz", "long")
    tracemalloc.start()
    count = sum(1 for _ in dataset.samples())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000 and peak < 2**20


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"x": X, "y": Y[:3]}, "", "x is 4x3 and y is 3"),
        ({"x": X, "y": Y + 1}, "", "run from 1 to 3, and the model's classes from 0 to 2"),
        ({"x": X, "y": Y / 4}, "", "are 4 fractions, and the model gives 1x3"),
        ({"x": X, "y": Y + np.nan}, "", "Label 0 in bad.npz is not a number"),
        ({"x": X, "y": list("abca")}, "", "the class 'a', which --classes does not list"),
        ({"x": X, "y": [None] * 4}, "", "holds object"),
        ({"x": X, "y": Y}, "--classes a,b", "The model has 3 classes, and bad.npz has 2"),
        ({"x": X, "y": Y}, "--classes a,b,a", "a name of its own"),
        ({"x": X, "y": Y}, "--min-accuracy 90", "as in 90%"),
        ({"x": X}, "--min-accuracy 0.9", "needs classes"),
        ({"x": X}, "--baseline net.tflite", "takes 1x3, and the baseline 1x12x10x3"),
        ({"x": X}, "--baseline grams.tflite", "The baseline, grams.tflite"),
        ({"x": X[:0]}, "", "no samples"),
        ({"x": X.T}, "", "Sample 0 of x in bad.npz is 4, and the input is 1x3"),
        ({"images": X, "labels": Y}, "", "Name its arrays ['x']"),
    ],
)
def test_data_that_does_not_fit(arrays, options, message):
    np.savez("bad.npz", **arrays)
    assert message in lite2c(f"evaluate real.tflite bad.npz {options}", 2).stderr


def test_files_that_are_no_data_set():
    np.save("cut.npy", X)
    for name, whole in (("cut.npy", "cut.npy"), ("cut.npz", "data.npz")):
        Path(name).write_bytes(Path(whole).read_bytes()[:-5])
        assert "is not a numpy file" in lite2c(f"evaluate real.tflite {name}", 2).stderr
    assert "is not a data set" in lite2c("evaluate real.tflite net.tflite", 2).stderr
    assert "No such file" in lite2c("evaluate real.tflite gone", 2).stderr


def test_a_project_keeps_its_least_accuracy():
    Path("app").mkdir()
    table = '[[models]]\nmodel = "../coarse.tflite"\noutput = "out"\n'
    project = Path("app/lite2c.toml")
    project.write_text(f'{table}data = "../data.npz"\nmin-accuracy = 0.8')
    assert "below 80.00%" in lite2c(f"build {project}", 1).stdout
    assert not Path("app/out").exists()
    project.write_text(f'min_accuracy = "70%"\n{table}data = "../data.npz"')
    assert report(f"build {project}")["models"][0]["evaluate"]["accuracy"] == 0.75
    assert Path("app/out/coarse.c").exists()
    project.write_text(f"{table}min_accuracy = 0.8")
    assert "needs a data set" in lite2c(f"build {project}", 2).stderr
