"""Targets: a chip's memories, back ends, toolchain and emulator, read from TOML."""

from codegen.target.description import (
    FLASH,
    KEPT_MEMORY,
    MAIN_MEMORY,
    SLOW_MEMORIES,
    Acl,
    Core,
    Emulator,
    Memory,
    Mli,
    Target,
    Toolchain,
    XtensaTools,
    parse_size,
)
from codegen.target.loading import RoleWarning, builtin_targets, load_target

__all__ = [
    "FLASH",
    "KEPT_MEMORY",
    "MAIN_MEMORY",
    "SLOW_MEMORIES",
    "Acl",
    "Core",
    "Emulator",
    "Memory",
    "Mli",
    "RoleWarning",
    "Target",
    "Toolchain",
    "XtensaTools",
    "builtin_targets",
    "load_target",
    "parse_size",
]
