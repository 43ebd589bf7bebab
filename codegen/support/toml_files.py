"""Reads the TOML files that users write."""

import tomllib
from pathlib import Path
from typing import Any

from codegen.support import limits
from codegen.support.errors import Refusal


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > limits.SETTINGS_BYTES:
        raise Refusal(f"{path} is over {limits.SETTINGS_BYTES:,} bytes. Name a file of settings.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid UTF-8 TOML: {error}. Correct the file.") from error


def plain_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """A key may be in either case, and have hyphens for underscores."""
    plain: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) in plain:
            raise Refusal(f"{path} has the key {name} twice, in different case. Remove one.")
        plain[name] = value
    return plain
