"""Reads a target's TOML, built in or a user's own, over that of the target which it extends."""

import re
import tomllib
import warnings
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from codegen.support.errors import Refusal, describe_faults
from codegen.support.processor import is_linux_on
from codegen.support.toml_files import plain_keys, read_toml
from codegen.target.description import (
    FLASH,
    Target,
    doubt_about_role,
)

# The table of a built-in target that has its optional memories.
_OPTIONAL = "optional_memories"
# The table of a built-in target that says which machines can run its programs without an emulator.
_NATIVE = "native"


class RoleWarning(UserWarning):
    """A memory has no role, and its name or section suggests another than the default."""


def builtin_targets() -> list[str]:
    entries = (entry.name for entry in files("codegen.targets").iterdir())
    return sorted(name.removesuffix(".toml") for name in entries if name.endswith(".toml"))


def load_target(
    name_or_file: str, memory_sizes: Mapping[str, str] | None = None, clock: int | str | None = None
) -> Target:
    """A built-in target or a user's file that extends one, with other sizes or another clock."""
    if name_or_file.lower().endswith(".toml"):
        table = _user_table(Path(name_or_file))
    else:
        table = _builtin_table(name_or_file)
    # Those that only some boards have. Each exists once it is given a size.
    optional = table.pop(_OPTIONAL, {})
    for memory, size in (memory_sizes or {}).items():
        name, known = memory.lower(), table["memories"]
        if isinstance(known, dict) and name not in (*known, FLASH):
            if name not in optional:
                choices = ", ".join({**known, **optional})
                raise Refusal(
                    f"Target {name_or_file} has no memory {memory!r}. Choose one of {choices}."
                )
            table = _merged(table, {"memories": {name: optional[name]}})
        table = _merged(table, {"memories": {name: {"size": size}}})
    try:
        target = Target.model_validate(table if clock is None else {**table, "clock": clock})
    except ValidationError as error:
        faults = describe_faults(error)
        raise Refusal(
            f"Target {name_or_file} is not valid:{faults}\nSee docs/targets.md for the keys."
        ) from error
    for name, properties in target.memories.items():
        if name != FLASH and (doubt := doubt_about_role(name, properties)):
            warnings.warn(f"in target {name_or_file}, {doubt}", RoleWarning, stacklevel=2)
    return target


def _builtin_table(name: object) -> dict[str, Any]:
    """On a machine that is the target, that machine's own compiler builds, and nothing emulates."""
    table = _shipped_table(name)
    if (native := table.pop(_NATIVE, None)) and is_linux_on(**native):
        own = {"compiler": "gcc", "packages": "gcc", "runner": []}
        return _merged(table, {"toolchain": own})
    return table


def _shipped_table(name: object) -> dict[str, Any]:
    known = str(name).lower()
    if known not in builtin_targets():
        raise Refusal(
            f"There is no built-in target {name!r}. Choose one of {', '.join(builtin_targets())}."
        )
    text = (files("codegen.targets") / f"{known}.toml").read_text(encoding="utf-8")
    table = {"name": known, **tomllib.loads(text)}
    return _merged(_shipped_table(table.pop("extends")), table) if "extends" in table else table


def _user_table(path: Path) -> dict[str, Any]:
    table = _lower_keys(read_toml(path), path)
    if "extends" not in table:
        raise Refusal(f'{path} lacks the key "extends". Start it with: extends = "cortex-m4"')
    base = _builtin_table(table.pop("extends"))
    if _OPTIONAL in table:
        raise Refusal(f"{path} has the key {_OPTIONAL}. List the board's own under memories.")
    if base["name"] == "esp32" and _names_only_a_compiler(table):
        native = _builtin_table("host")["toolchain"]
        base = {**base, "backends": [], "toolchain": native, "emulator": None}
    if _implies_mli_2(table):
        base = _merged(base, {"mli": {"version": "2.0"}})
    return _merged(base, {"name": re.sub(r"[^\w.+-]", "_", path.stem), **table})


def _names_only_a_compiler(table: dict[str, Any]) -> bool:
    """Whether a file has a compiler without the tools that finish its work for Xtensa. Files from
    when `esp32` was plain C that ran on this machine are so, and keep that meaning."""
    match table:
        case {"toolchain": {"compiler": _, **others}}:
            return "xtensa" not in others
    return False


def _implies_mli_2(table: dict[str, Any]) -> bool:
    """Whether a file lists 2.0's back end, or has a placement that only 2.0 has. It then does not
    inherit the version of the target that it extends."""
    match table:
        case {"backends": [*names]} if "mli" in names:
            return True
        case {"mli": {"placement": "vccm"}}:
            return True
    return False


def _lower_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """ARC's manuals call the banks X and Y, so keys may be in either case."""
    items = plain_keys(table, path).items()
    return {key: _lower_keys(v, path) if isinstance(v, dict) else v for key, v in items}


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if nested else value
    return merged
