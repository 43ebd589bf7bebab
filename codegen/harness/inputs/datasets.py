"""A user's samples and their labels: arrays, or a folder with a subfolder for each class."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from codegen.harness.inputs.array_files import StoredArray, stored_arrays
from codegen.harness.inputs.fitting import FileHints, Reading
from codegen.harness.inputs.input_files import INPUT_SUFFIXES, input_keys, read_files
from codegen.harness.inputs.meanings import input_readers
from codegen.ir import Array, Graph, format_shape
from codegen.support.errors import Refusal

Rows = Array | StoredArray

_LABELS = "y"


@dataclass(frozen=True)
class Dataset:
    name: str
    count: int
    # Reads the samples one at a time, each as a value for each input.
    samples: Callable[[], Iterator[list[Reading]]]
    # A row for each sample: its class, or the output that it should give.
    labels: Rows | None = None
    # The name of each class, if the labels count these.
    classes: tuple[str, ...] = ()
    # Whether the labels can only be classes.
    has_classes: bool = False
    # Files of a folder that are no samples.
    skipped: tuple[str, ...] = ()


def open_dataset(
    data: Path | Mapping[str, ArrayLike], graph: Graph, hints: FileHints, classes: Sequence[str]
) -> Dataset:
    stored = next((own.classes for own in graph.user_outputs if own.classes), ())
    classes = classes or [name for name in stored if isinstance(name, str)]
    if not isinstance(data, Path):
        arrays = {key: np.asarray(value) for key, value in data.items()}
        dataset = _of_arrays("the data", arrays, graph, hints, tuple(classes))
    elif data.is_dir():
        dataset = _of_folder(data, graph, hints, tuple(classes))
    elif data.suffix.lower() in (".npz", ".npy") or not data.exists():
        dataset = _of_arrays(str(data), stored_arrays(data), graph, hints, tuple(classes))
    else:
        raise Refusal(
            f"{data} is not a data set. Give an .npz file with the samples in x and any labels in "
            "y, or a folder of input files with a subfolder for each class."
        )
    if not dataset.count:
        raise Refusal(f"There are no samples in {dataset.name}. See docs/accuracy.md.")
    return dataset


def _of_arrays(
    name: str, arrays: Mapping[str, Rows], graph: Graph, hints: FileHints, classes: tuple[str, ...]
) -> Dataset:
    is_an_input = len(graph.inputs) > 1 and any(_LABELS in (t.name, t.key) for t in graph.inputs)
    label_keys = [key for key in arrays if key.lower() == _LABELS and not is_an_input][:1]
    others = {key: rows for key, rows in arrays.items() if key not in label_keys}
    keys = input_keys(graph, others, name)
    shapes = {key: arrays[key].shape for key in (*keys, *label_keys)}
    if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
        found = " and ".join(f"{key} is {format_shape(shape)}" for key, shape in shapes.items())
        raise Refusal(f"In {name}, {found}. Give each array one row for each sample.")

    readers = input_readers(graph, hints)

    def samples() -> Iterator[list[Reading]]:
        for number, rows in enumerate(zip(*(arrays[key] for key in keys), strict=True)):
            yield [
                reader.array(np.asarray(row), f"Sample {number} of {key} in {name}")
                for reader, key, row in zip(readers, keys, rows, strict=True)
            ]

    labels = arrays[label_keys[0]] if label_keys else None
    if labels is not None and labels.dtype.kind in "US":
        names = (" ".join(np.ravel(row).astype(str)) for row in labels)
        labels = np.fromiter((_class_of(n, classes, f"y in {name}") for n in names), np.int64)
    count = shapes[keys[0]][0]
    return Dataset(name, count, samples, labels, classes, bool(classes))


def _of_folder(folder: Path, graph: Graph, hints: FileHints, classes: tuple[str, ...]) -> Dataset:
    entries = sorted(path for path in folder.iterdir() if _is_shown(path.name))
    groups = [path for path in entries if path.is_dir()]
    found = {
        group: sorted(
            path
            for path in group.rglob("*")
            if path.is_file() and all(map(_is_shown, path.relative_to(group).parts))
        )
        for group in groups
    } or {folder: entries}
    owners = {
        path: group
        for group, paths in found.items()
        for path in paths
        if path.suffix.lower() in INPUT_SUFFIXES
    }
    files = (path for paths in (entries, *found.values()) for path in paths if not path.is_dir())
    skipped = tuple(dict.fromkeys(str(path) for path in files if path not in owners))

    def samples() -> Iterator[list[Reading]]:
        for path in owners:
            yield from read_files(graph, [path], hints).values()

    if not groups:
        return Dataset(str(folder), len(owners), samples, None, classes, skipped=skipped)
    names = tuple(group.name for group in groups)
    if not classes and all(name.isdecimal() and len(name) < 10 for name in names):
        numbers = {group: int(group.name) for group in groups}
    else:
        classes = classes or names
        numbers = {group: _class_of(group.name, classes, str(folder)) for group in groups}
    labels = np.array([numbers[group] for group in owners.values()], np.int64)
    return Dataset(str(folder), len(owners), samples, labels, classes, True, skipped)


def _is_shown(name: str) -> bool:
    """Not what file managers, archivers and notebooks leave behind."""
    return not name.startswith((".", "__")) and name.lower() not in ("thumbs.db", "desktop.ini")


def _class_of(name: str, classes: tuple[str, ...], source: str) -> int:
    if name not in classes:
        raise Refusal(
            f"{source} has the class {name!r}, which --classes does not list. Name every class "
            "there, in the order of the model's outputs, as in --classes cat,dog."
        )
    return classes.index(name)
