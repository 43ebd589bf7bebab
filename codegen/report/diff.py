"""What changed between two generated folders, as JSON data."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codegen.emit.ownership import listed_files, stored_report
from codegen.emit.sources import with_version
from codegen.ir import format_shape
from codegen.report.model import FORMAT, Report
from codegen.report.stored_code import stored_code_bytes
from codegen.support.errors import Refusal
from codegen.target import parse_size

# The total `flash` is the constants alone.
WITH_CODE = "flash with code"
_OPTIONS = (
    "lite2c",
    "target",
    "rounding",
    "optimize",
    "keep_io",
    "arena",
    "input_rows",
    "weights",
    "state",
    "step_cycles",
)


@dataclass(frozen=True)
class _Generated:
    folder: Path
    report: Report

    @property
    def interface(self) -> dict[str, str]:
        from codegen.report.interface import declarations

        header = self.folder / f"{self.report['name']}.h"
        return declarations(header.read_text(encoding="utf-8", errors="replace"), str(header))

    @cached_property
    def files(self) -> dict[str, bytes]:
        """Text has its line endings made alike, since a checkout may have changed them."""
        names = listed_files(self.folder / f"{self.report['name']}.json")
        stored = {n: (self.folder / n).read_bytes() for n in names if (self.folder / n).is_file()}
        return {
            n: c if n.endswith(".bin") else c.replace(b"\r\n", b"\n") for n, c in stored.items()
        }

    @property
    def texts(self) -> dict[str, str]:
        """The files that firmware is built from, without the version that their banners name."""
        return {
            name: with_version(content.decode(errors="replace"), "")
            for name, content in self.files.items()
            if not name.endswith((".json", ".bin"))
        }

    @property
    def options(self) -> Report:
        stream = self.report.get("stream", {})
        own = {"stream": stream.get("hop"), "stream_axis": stream.get("axis")}
        return {key: self.report.get(key) for key in _OPTIONS} | own

    @property
    def totals(self) -> dict[str, int | None]:
        """An estimate that the report lacks is None."""
        memory = self.report["memory"]
        parts = {f"ram in {name}": size for name, size in memory.items() if len(memory) > 1}
        constants, code = self.report["constant_bytes"], self.report.get("estimated_code_bytes")
        return {
            "ram": sum(memory.values()),
            **parts,
            "flash": constants,
            "code": code,
            WITH_CODE: None if code is None else constants + code,
            "cycles": self.report.get("estimated_cycles"),
            "macs": self.report["macs"],
            "transfer": self.report["transfer_bytes"],
        }

    @property
    def steps(self) -> dict[str, Report]:
        def flat(steps: list[Report]) -> Iterator[Report]:
            for step in steps:
                yield step
                yield from flat([inner for body in step["bodies"] for inner in body])

        return {step["name"]: step for step in flat(self.report["steps"])}


def diff_report(old: Path, new: Path, budgets: Mapping[str, str]) -> Report:
    """A folder may hold several models, which are paired by name."""
    before, after = _models(old), _models(new)
    if len(before) == len(after) == 1:
        before = dict(zip(after, before.values(), strict=True))
    try:
        models = [
            _model_changes(name, before.get(name), after.get(name), budgets)
            for name in sorted({*before, *after})
        ]
    except (KeyError, TypeError) as error:
        raise Refusal(f"A report is incomplete ({error!r}). Compile the model again.") from error
    return {
        "format": FORMAT,
        "changed": any(model["files"] for model in models),
        "over_budget": any(total["over_budget"] for m in models for total in m["totals"]),
        "models": models,
    }


def _models(folder: Path) -> dict[str, _Generated]:
    reports = {p.stem: stored_report(p) for p in sorted(folder.iterdir()) if p.suffix == ".json"}
    found = {name: _Generated(folder, report) for name, report in reports.items() if report}
    if not found:
        raise Refusal(f"{folder} has no NAME.json. Name a folder that `lite2c compile` wrote.")
    for generated in found.values():
        if generated.report.get("format") != FORMAT:
            raise Refusal(f"{folder} was written by a newer lite2c. Upgrade this one.")
    return {name: _migrated(generated) for name, generated in found.items()}


def _migrated(stored: _Generated) -> _Generated:
    """With the keys that the first release's reports lack, as far as its files tell them."""
    report = {"input_rows": False, "weights": "linked", **stored.report}
    if "estimated_code_bytes" not in report:
        with suppress(KeyError):
            report["estimated_code_bytes"] = stored_code_bytes(stored.texts, report["name"])
    return _Generated(stored.folder, report)


def _model_changes(
    name: str, old: _Generated | None, new: _Generated | None, budgets: Mapping[str, str]
) -> Report:
    def both(part: str) -> tuple[Report, Report]:
        return getattr(old, part, {}), getattr(new, part, {})

    files = [change["name"] for change in _changed(*both("files"))]
    return {
        "name": name,
        "options": _changed(*both("options")),
        "api": _changed(*both("interface")),
        "totals": list(_totals(*both("totals"), budgets)),
        "layers": list(_layer_changes(*both("steps"))),
        "files": files,
        "update": "firmware" if _changed(*both("texts")) else _data_update(files),
    }


def _data_update(changed_files: list[str]) -> str:
    """What a device must be sent when the C is the same."""
    return "blob" if any(name.endswith(".bin") for name in changed_files) else "nothing"


def _changed(old: Report, new: Report) -> list[Report]:
    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return [{"name": name, "old": old.get(name), "new": new.get(name)} for name in names]


def _totals(old: Report, new: Report, budgets: Mapping[str, str]) -> Iterator[Report]:
    names = [*dict.fromkeys(("ram", *(n for n in (*old, *new) if n.startswith("ram")), *old, *new))]
    unknown = {name for totals in (old, new) for name, total in totals.items() if total is None}
    names = [name for name in names if name not in unknown]
    for key in sorted(unknown & budgets.keys()):
        raise Refusal(f"A report has no estimate of {key} to budget. Compile that model again.")
    limits = {
        f"ram in {key}" if f"ram in {key}" in names and key != "ram" else key: v
        for key, v in budgets.items()
    }
    for key in limits.keys() - names:
        known = ", ".join(dict.fromkeys(name.removeprefix("ram in ") for name in names))
        raise Refusal(f"There can be no budget for {key!r}. Choose one of {known}.")
    if "flash" in limits:
        limits.setdefault(WITH_CODE, limits["flash"])
    for name in names:
        before, after = old.get(name, 0), new.get(name, 0)
        allowed = _allowed_growth(limits[name], before) if name in limits else None
        is_over = allowed is not None and after - before > allowed
        yield {"name": name, "old": before, "new": after, "budget": allowed, "over_budget": is_over}


def _allowed_growth(budget: str, before: int) -> int:
    text = budget.strip().removeprefix("+")
    try:
        return int(before * parse_size(text[:-1]) / 100 if text.endswith("%") else parse_size(text))
    except ValueError as error:
        raise Refusal(
            f"--budget {budget!r} is not a growth. Write it as in ram=1KiB or flash=2%."
        ) from error


def _layer_changes(old: Mapping[str, Report], new: Mapping[str, Report]) -> Iterator[Report]:
    """One entry for each layer, whatever has happened to it."""
    for name in {**old, **new}:
        if name not in old or name not in new:
            step, verb = (new[name], "added") if name in new else (old[name], "removed")
            changes = {verb: f"{'+'.join(step['ops'])}, {format_shape(step['shape'])}"}
        else:
            before, after = _aspects(old[name]), _aspects(new[name])
            changes = {k: f"{before[k]} -> {after[k]}" for k in before if before[k] != after[k]}
            if old[name]["weights"] != new[name]["weights"]:
                changes["weights"] = "changed"
        if changes:
            yield {"name": name, "changes": changes}


def _aspects(step: Report) -> dict[str, str]:
    whole = step["calls"] == 1
    return {
        "operator": "+".join(step["ops"]),
        "shape": format_shape(step["shape"]),
        "kernel": f"{step['backend']} {step['kernel']}",
        "slices": "whole" if whole else f"{step['calls']} of {format_shape(step['slice'])}",
    }
