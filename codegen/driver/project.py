"""Builds what lite2c.toml lists: a project's models, with their options and output folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codegen.driver.api import Model
from codegen.driver.settings import Settings
from codegen.emit.folder import apply, names_in
from codegen.report.model import FORMAT, Report
from codegen.support.errors import Refusal
from codegen.support.toml_files import plain_keys, read_toml


@dataclass(frozen=True)
class Entry:
    model: Path
    output: Path
    settings: Settings


def build_project(path: Path, check: bool, verify: bool) -> Report:
    """Nothing is written until every model has compiled, and none if any fails to verify."""
    models: list[Report] = []
    owners: set[Path] = set()
    pending: dict[Path, bytes | None] = {}
    for entry in _entries(path):
        try:
            model = Model(entry.model, entry.settings)
            compiled = model.compile()
            verified = model.verify() if verify else None
        except Refusal as error:
            raise Refusal(f"{entry.model}: {error}") from error
        own = {(entry.output / name).resolve() for name in compiled.files}
        for shared in sorted(own & owners):
            raise Refusal(f"Two models in {path} write {shared}. Give each its own name or output.")
        owners |= own
        changes = compiled.changes(entry.output)
        pending |= changes
        summary = {
            key: compiled.report[key] for key in ("name", "target", "memory", "constant_bytes")
        }
        stale = names_in(entry.output, changes)
        models.append({**summary, "output": str(entry.output), "stale": stale, "verify": verified})
    is_right = all(model["verify"]["ok"] for model in models if verify)
    if is_right and not check:
        apply(pending)
    is_fresh = not (check and pending)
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
    settings = Settings.of(table)
    paths: dict[str, object] = {
        key: tuple(folder / path for path in getattr(settings, key))
        for key in ("plugin", "vendor_include", "vendor_lib")
    }
    if settings.target.suffix.lower() == ".toml":
        paths["target"] = folder / settings.target
    return Entry(folder / model, folder / output, settings.model_copy(update=paths))
