"""Builds what lite2c.toml lists: a project's models, with their options and output folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codegen.driver.api import Model
from codegen.driver.inputs import data_files, model_files
from codegen.driver.settings import DataSettings, Settings
from codegen.driver.spellings import least_accuracy
from codegen.emit.outputs import OutputFolder, write_folders
from codegen.external.runtimes import RUNTIMES
from codegen.report.model import FORMAT, Report
from codegen.support.errors import Refusal
from codegen.support.toml_files import plain_keys, read_toml

_CHECKS = ("verify", "evaluate")


@dataclass(frozen=True)
class Entry:
    model: Path
    output: Path
    settings: Settings
    # The runtime that `--verify` also compares with.
    against: str | None
    # The arguments of `Model.evaluate`, if it has a data set.
    evaluation: dict[str, Any] | None

    @property
    def evaluation_files(self) -> list[Path]:
        arguments = self.evaluation or {}
        baseline = model_files(arguments["baseline"]) if "baseline" in arguments else []
        return [*data_files(arguments.get("data")), *baseline]


def build_project(path: Path, check: bool, verify: bool) -> Report:
    """Nothing is written until every model has compiled, and passed its checks."""
    models: list[Report] = []
    owners: set[Path] = set()
    outputs: list[OutputFolder] = []
    inputs = [path]
    for entry in _entries(path):
        try:
            model = Model(entry.model, entry.settings)
            compiled = model.compile()
            verified = model.verify_named({}, against=entry.against) if verify else None
            evaluated = model.evaluate(**entry.evaluation) if entry.evaluation else None
        except Refusal as error:
            raise Refusal(f"{entry.model}: {error}") from error
        own = {(entry.output / name).resolve() for name in compiled.files}
        for shared in sorted(own & owners):
            raise Refusal(f"Two models in {path} write {shared}. Give each its own name or output.")
        owners |= own
        outputs.append(OutputFolder(entry.output, compiled.report["name"], compiled.files))
        inputs += (*model.files_read, *entry.evaluation_files)
        summary = {
            key: compiled.report[key] for key in ("name", "target", "memory", "constant_bytes")
        }
        stale = compiled.stale(entry.output)
        checks = {"verify": verified, "evaluate": evaluated}
        models.append({**summary, "output": str(entry.output), "stale": stale, **checks})
    is_right = all(model[key]["ok"] for model in models for key in _CHECKS if model[key])
    if is_right and not check:
        write_folders(outputs, inputs)
    is_fresh = not (check and any(model["stale"] for model in models))
    return {
        "format": FORMAT,
        "ok": is_right and is_fresh,
        "written": is_right and not check,
        "models": models,
    }


def _entries(path: Path) -> list[Entry]:
    """Keys outside the [[models]] tables are defaults. Paths start from the file's own folder."""
    defaults = plain_keys(read_toml(path), path)
    tables = defaults.pop("models", None)
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise Refusal(f"{path} lists no models. Give each a [[models]] table, as in docs/ci.md.")
    entries = []
    for number, table in enumerate(tables, 1):
        try:
            entries.append(_entry({**defaults, **plain_keys(table, path)}, path.parent))
        except Refusal as error:
            raise Refusal(f"{path}, model {number}: {error}") from error
    return entries


def _entry(table: dict[str, Any], folder: Path) -> Entry:
    model, output = table.pop("model", None), table.pop("output", None)
    if not isinstance(model, str) or not isinstance(output, str):
        raise Refusal('It needs a "model" file and an "output" folder, as text.')
    against, evaluation = table.pop("against", None), _evaluation(table, folder)
    if against is not None and (against := str(against).lower()) not in RUNTIMES:
        raise Refusal(f'"against" cannot be {against}. Choose from {", ".join(RUNTIMES)}.')
    settings = Settings.of(table)
    paths: dict[str, object] = {
        key: tuple(folder / path for path in getattr(settings, key))
        for key in ("plugin", "vendor_include", "vendor_lib")
    }
    if settings.target.suffix.lower() == ".toml":
        paths["target"] = folder / settings.target
    settings = settings.model_copy(update=paths)
    return Entry(folder / model, folder / output, settings, against, evaluation)


def _evaluation(table: dict[str, Any], folder: Path) -> dict[str, Any] | None:
    """Takes its keys out of the table."""
    keys = ("data", "baseline", "min_accuracy", *DataSettings.model_fields)
    arguments = {key: table.pop(key) for key in keys if key in table}
    if arguments and "data" not in arguments:
        raise Refusal(f'"{next(iter(arguments))}" needs a data set. Name one as data = "test.npz".')
    least_accuracy(arguments.get("min_accuracy"))
    for key in ("data", "baseline"):
        if not isinstance(arguments.get(key, ""), str):
            raise Refusal(f'"{key}" must be one path, as text.')
        if key in arguments:
            arguments[key] = folder / arguments[key]
    return arguments or None
