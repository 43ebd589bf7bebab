"""Finds Arm Compute Library or TIM-VX: the user's own, or what `make vendor-libs` installed."""

import os
from dataclasses import dataclass
from pathlib import Path

from codegen.emit.build import Build
from codegen.support.errors import Refusal

_LIBRARIES = {"acl": ("libarm_compute.so", "libarm_compute_core.so"), "tim-vx": ("libtim-vx.so",)}
_TITLES = {"acl": "Arm Compute Library 20.08", "tim-vx": "TIM-VX on VeriSilicon's simulator"}
# The chip that TIM-VX's own tests use.
_SIMULATED_CHIP = "VIP9000NANOS_PID0XC5"


@dataclass(frozen=True)
class GraphLibrary:
    title: str
    includes: tuple[Path, ...]
    files: tuple[Path, ...]

    @property
    def link_flags(self) -> list[str]:
        search = (f"-rpath-link={file.parent}" for file in self.files)
        return [
            *map(str, self.files),
            *(part for flag in search for part in ("-Xlinker", flag)),
            "-lpthread",
        ]

    @property
    def environment(self) -> dict[str, str]:
        """The simulator compiles shaders as it runs, from headers beside its libraries."""
        own = {
            "VIVANTE_SDK_DIR": str(self.files[0].parents[1]),
            "VSIMULATOR_CONFIG": _SIMULATED_CHIP,
        }
        folders = (*(str(file.parent) for file in self.files), os.environ.get("LD_LIBRARY_PATH"))
        given = {name: os.environ.get(name, value) for name, value in own.items()}
        return {**given, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def installed(backend: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lite2c")
    return Path(os.environ.get("LITE2C_VENDOR_LIBS") or cache).absolute() / backend


def graph_library(build: Build) -> GraphLibrary | None:
    """None if the model has no region."""
    backend = next((s.backend for s in build.plan.schedule.steps if s.lowering.mapped), None)
    if backend is None:
        return None
    home, options = installed(backend), build.options
    includes = tuple(path.absolute() for path in options.vendor_includes) or (home / "include",)
    given = tuple(path.absolute() for path in options.vendor_libraries)
    files = given or tuple(home / "lib" / name for name in _LIBRARIES[backend])
    for path in (*includes, *files):
        if not path.exists():
            raise Refusal(
                f"Running this model needs {_TITLES[backend]}, and {path} is missing. Run "
                "`make vendor-libs` in a clone of lite2c, or name your own build with "
                "--vendor-include and --vendor-lib."
            )
    title = ", ".join(file.name for file in given) or _TITLES[backend]
    return GraphLibrary(title, includes, files)
