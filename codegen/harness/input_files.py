"""Reads a user's files into values for a model's inputs, and saves its outputs."""

import io
import zipfile
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from codegen.emit.folder import write_files
from codegen.harness.fitting import FileHints, fitted
from codegen.harness.media import PICTURE_SUFFIXES, read_picture, read_sound
from codegen.harness.tables import read_table
from codegen.ir import Array, Graph, Tensor, format_shape
from codegen.support import limits
from codegen.support.errors import Refusal


def load_cases(graph: Graph, paths: Sequence[Path], reading: FileHints) -> dict[str, list[Array]]:
    """Named cases. An .npz file is one case; other files are taken one for each input."""
    cases: dict[str, list[Array]] = {}
    loose = [path for path in paths if path.suffix.lower() != ".npz"]
    count = len(graph.inputs)
    if loose and (count == 0 or len(loose) % count):
        raise Refusal(_wrong_count(graph, loose))

    def add(name: str, case: list[Array]) -> None:
        cases[f"{name}, as run {len(cases) + 1}" if name in cases else name] = case

    group: list[Path] = []
    for path in paths:
        if path.stat().st_size > limits.FILE_BYTES:
            raise Refusal(f"{path} is larger than any input can be: {limits.FILE_BYTES:,} bytes.")
        if path not in loose:
            add(str(path), _archive_case(graph, path, reading))
            continue
        group.append(path)
        if len(group) == count:
            add(
                ", ".join(map(str, group)),
                list(map(_single_value, group, graph.inputs, repeat(reading))),
            )
            group = []
    return cases


def save_outputs(path: Path, outputs: Sequence[Array]) -> None:
    """An .npz file with the arrays output_0, output_1 and so on."""
    arrays: dict[str, Any] = {f"output_{i}": values for i, values in enumerate(outputs)}
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_files(path.parent, {path.name: content.getvalue()})


def _wrong_count(graph: Graph, paths: Sequence[Path]) -> str:
    return (
        f"The model has {len(graph.inputs)} input(s), and {len(paths)} file(s) were given. "
        "Give one file for each input, or one .npz file with them all."
    )


def _single_value(path: Path, tensor: Tensor, reading: FileHints) -> Array:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return fitted(_load_numpy(path)[""], tensor, str(path), reading.values)
    if suffix in (".bin", ".raw"):
        return _raw(path, tensor)
    if suffix in (".csv", ".tsv", ".txt"):
        return read_table(path, tensor, reading)
    if suffix == ".wav":
        return read_sound(path, tensor)
    if suffix in PICTURE_SUFFIXES:
        return read_picture(path, tensor, reading)
    raise Refusal(f"{path} is not an .npy, .npz, .bin, .csv, .wav or picture file. Convert it.")


def _raw(path: Path, tensor: Tensor) -> Array:
    if path.stat().st_size != tensor.nbytes:
        raise Refusal(
            f"{path} has {path.stat().st_size:,} bytes, and the input is {tensor.dtype}"
            f"[{format_shape(tensor.shape)}], which is {tensor.nbytes:,}. Give the raw values only."
        )
    return np.fromfile(path, tensor.dtype.numpy).reshape(tensor.shape)


def _archive_case(graph: Graph, path: Path, reading: FileHints) -> list[Array]:
    arrays = _load_numpy(path)
    positions = range(len(graph.inputs))
    namings = (
        [tensor.name for tensor in graph.inputs],
        [f"input_{i}" for i in positions],
        [tensor.key for tensor in graph.inputs],
        [f"arr_{i}" for i in positions],
        list(arrays) if len(arrays) == len(graph.inputs) == 1 else [None],
    )
    for keys in namings:
        if len(set(keys)) == len(positions) and all(key in arrays for key in keys):
            pairs = zip(map(str, keys), graph.inputs, strict=True)
            return [
                fitted(arrays[key], tensor, f"{key} in {path}", reading.values)
                for key, tensor in pairs
            ]
    raise Refusal(
        f"{path} holds {list(arrays)}. Name its arrays {namings[1]}, or after the model's "
        f"inputs: {namings[0]}."
    )


def _load_numpy(path: Path) -> dict[str, Array]:
    """An .npy file's one array has the empty name."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".npy":
                return {"": np.lib.format.read_array(file)}
            if (
                sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
                > limits.FILE_BYTES
            ):
                raise Refusal(f"{path} unpacks to over {limits.FILE_BYTES:,} bytes. Use less data.")
            return {key: np.asarray(value) for key, value in np.lib.npyio.NpzFile(file).items()}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise Refusal(
            f"{path} is not a numpy file of numbers ({error}). Save it again with numpy."
        ) from error
