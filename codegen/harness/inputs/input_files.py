"""Reads a user's files into values for a model's inputs, and saves its outputs."""

import io
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from codegen.harness.inputs.fitting import FileHints, Reading, squeezed
from codegen.harness.inputs.meanings import InputReader, input_readers
from codegen.harness.inputs.media import PICTURE_SUFFIXES, SOUND_SUFFIXES, read_picture, read_sound
from codegen.harness.inputs.tables import read_table
from codegen.ir import Array, Graph, Tensor, format_shape
from codegen.support import limits
from codegen.support.errors import Refusal

_RAW_SUFFIXES = (".bin", ".raw")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
INPUT_SUFFIXES = (
    ".npy",
    ".npz",
    *_RAW_SUFFIXES,
    *_TABLE_SUFFIXES,
    *PICTURE_SUFFIXES,
    *SOUND_SUFFIXES,
)


def read_files(graph: Graph, paths: Sequence[Path], hints: FileHints) -> dict[str, list[Reading]]:
    """Named cases. An .npz file is one case; other files are taken one for each input."""
    cases: dict[str, list[Reading]] = {}
    loose = [path for path in paths if path.suffix.lower() != ".npz"]
    count, readers = len(graph.inputs), input_readers(graph, hints)
    if loose and (count == 0 or len(loose) % count):
        raise Refusal(_wrong_count(graph, loose))

    def add(name: str, case: list[Reading]) -> None:
        cases[f"{name}, as run {len(cases) + 1}" if name in cases else name] = case

    group: list[Path] = []
    for path in paths:
        if path.stat().st_size > limits.FILE_BYTES:
            raise Refusal(f"{path} is larger than any input can be: {limits.FILE_BYTES:,} bytes.")
        if path not in loose:
            arrays = _load_numpy(path)
            keyed = zip(input_keys(graph, arrays, str(path)), readers, strict=True)
            add(str(path), [reader.array(arrays[key], f"{key} in {path}") for key, reader in keyed])
            continue
        group.append(path)
        if len(group) == count:
            pairs = zip(group, readers, strict=True)
            add(", ".join(map(str, group)), [_read_file(*pair) for pair in pairs])
            group = []
    return cases


def outputs_archive(graph: Graph, runs: Sequence[Sequence[Array]]) -> bytes:
    """An .npz file with the arrays output_0, output_1 and so on. Several runs are stacked.

    Counted rows cannot be, so they follow each other, and output_0_rows has each run's count.
    """
    arrays: dict[str, Any] = {}
    for position, own in enumerate(graph.user_outputs):
        name, values = f"output_{position}", [outputs[position] for outputs in runs]
        if len(runs) == 1 or own.counted_axis is None:
            arrays[name] = values[0] if len(runs) == 1 else np.stack(values)
        else:
            arrays[name] = np.concatenate(values, own.counted_axis)
            arrays[f"{name}_rows"] = [value.shape[own.counted_axis] for value in values]
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


def _wrong_count(graph: Graph, paths: Sequence[Path]) -> str:
    return (
        f"The model has {len(graph.inputs)} input(s), and {len(paths)} file(s) were given. "
        "Give one file for each input, or one .npz file with them all."
    )


def _read_file(path: Path, reader: InputReader) -> Reading:
    suffix, tensor = path.suffix.lower(), reader.tensor
    if suffix == ".npy":
        return reader.array(_load_numpy(path)[""], str(path))
    if suffix in _RAW_SUFFIXES:
        return _raw(path, tensor)
    if suffix in _TABLE_SUFFIXES:
        return reader.table(read_table(path, tensor), str(path))
    if suffix in SOUND_SUFFIXES:
        return reader.sound(read_sound(path), str(path))
    if suffix in PICTURE_SUFFIXES:
        return reader.picture(read_picture(path, tensor), str(path))
    raise Refusal(f"{path} is not an .npy, .npz, .bin, .csv, sound or picture file. Convert it.")


def _raw(path: Path, tensor: Tensor) -> Reading:
    """A recording goes on along the input's first dimension that is not 1."""
    row, size = squeezed(tensor.shape)[1:], path.stat().st_size
    if size < tensor.nbytes or size % (math.prod(row) * tensor.dtype.size):
        raise Refusal(
            f"{path} has {size:,} bytes, and the input is {tensor.dtype}"
            f"[{format_shape(tensor.shape)}], which is {tensor.nbytes:,}. Give the raw values only."
        )
    return Reading(np.fromfile(path, tensor.dtype.numpy).reshape(-1, *row), str(path), "stored")


def input_keys(graph: Graph, keys: Collection[str], source: str) -> list[str]:
    """Which of an archive's arrays is each input's."""
    positions = range(len(graph.inputs))
    own, numbered = [tensor.name for tensor in graph.inputs], [f"input_{i}" for i in positions]
    namings = (
        own,
        numbered,
        [tensor.key for tensor in graph.inputs],
        [f"arr_{i}" for i in positions],
        ["x"],
        list(keys) if len(keys) == 1 else [],
    )
    for naming in namings:
        if len(naming) == len(set(naming)) == len(positions) and all(k in keys for k in naming):
            return naming
    raise Refusal(
        f"{source} holds {list(keys)}. Name its arrays {['x'] if len(own) == 1 else numbered}, or "
        f"after the model's inputs: {own}."
    )


@contextmanager
def reading_numpy(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(
            f"{source} is not a numpy file of numbers ({error}). Save it again with numpy."
        ) from error


def _load_numpy(path: Path) -> dict[str, Array]:
    """An .npy file's one array has the empty name."""
    with reading_numpy(path), path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return {"": np.lib.format.read_array(file)}
        if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > limits.FILE_BYTES:
            raise Refusal(f"{path} unpacks to over {limits.FILE_BYTES:,} bytes. Use less data.")
        return {key: np.asarray(value) for key, value in np.lib.npyio.NpzFile(file).items()}
