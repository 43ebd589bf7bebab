"""What stands behind a model's calls to a vendor's library: the user's build, the one that
`make vendor-libs` installed, or our model of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

from codegen.emit.build import Build
from codegen.kernels.backend import Library
from codegen.support.errors import Refusal
from codegen.support.statuses import Status


@dataclass(frozen=True)
class Vendor:
    """A model that calls no library has the default one."""

    title: str | None = None
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    statuses: Mapping[int, str] = field(default_factory=dict)
    # Our model's headers, and its sources too if it is to be linked, by their paths in the build.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # The back end whose calls that model counts the bytes of.
    modelled: str | None = None
    is_cpp: bool = False

    def explained(self, status: int) -> str:
        """A run's status, and what it means."""
        if status in self.statuses:
            return f"{status}. {self.statuses[status]}"
        if status not in set(Status) - {Status.MORE}:
            return f"{status}, which is a status of {self.title or 'a plug-in'}"
        # A C library's statuses are passed on, and their numbers may be the same as ours.
        passed_on = f", or a call to {self.title} failed" if self.title and not self.is_cpp else ""
        return f"{status}: {Status(status).meaning}{passed_on if status else ''}"


def installed(backend: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lite2c")
    return Path(os.environ.get("LITE2C_VENDOR_LIBS") or cache).absolute() / backend


def stand_in_header(library: Library) -> str:
    folder = (
        ("codegen.targets", library.model[0]) if library.model else ("codegen.templates", "harness")
    )
    return files(folder[0]).joinpath(folder[1], library.header).read_text(encoding="utf-8")


def called_libraries(build: Build) -> dict[str, Library]:
    """By the names of their back ends."""
    called = {step.backend for step in build.plan.all_steps}
    return {b.name: b.library for b in build.analysis.backends if b.library and b.name in called}


def vendor_of(build: Build) -> Vendor:
    return next((_found(*pair, build) for pair in called_libraries(build).items()), Vendor())


def _found(backend: str, library: Library, build: Build) -> Vendor:
    options, home = build.options, installed(backend)
    if options.port:
        title = f"the firmware's {library.title}"
        return Vendor(title, statuses=library.statuses, is_cpp=bool(library.files))
    given = [path.absolute() for path in options.vendor_libraries]
    archives = given or [home / "lib" / name for name in library.files]
    includes = [path.absolute() for path in options.vendor_includes]
    includes = includes or [home / "include"] * bool(library.files)
    _require(library, includes, archives, home)
    model = (e for folder in library.model for e in (files("codegen.targets") / folder).iterdir())
    own = (entry for entry in model if entry.name.endswith(".h" if given else (".h", ".c")))
    environment = {
        name: os.environ.get(name, value.format(home=archives[0].parents[1]))
        for name, value in library.environment.items()
    }
    folders = (*(str(archive.parent) for archive in archives), os.environ.get("LD_LIBRARY_PATH"))
    searches = (("-Xlinker", f"-rpath-link={archive.parent}") for archive in archives)
    modelled = f"lite2c's model of {library.title}, which is not the library itself"
    return Vendor(
        ", ".join(path.name for path in given) or (modelled if library.model else library.title),
        # The user's headers come first, so that they hide the model's.
        (*(f"-isystem{folder}" for folder in (*includes, "vendor")), "-I.", *library.flags),
        (*map(str, archives), *sum(searches, ()), *(library.link_flags if archives else ())),
        {**environment, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))},
        library.statuses,
        {f"vendor/{entry.name}": entry.read_bytes() for entry in sorted(own, key=str)},
        backend if library.counts_bytes and not archives else None,
        bool(library.files),
    )


def _require(library: Library, includes: list[Path], archives: list[Path], home: Path) -> None:
    if not (library.model or (includes and archives)):
        raise Refusal(
            f"Running this model needs your own build of {library.title} for this core. Name its "
            "Include folder with --vendor-include, and the library with --vendor-lib."
        )
    for path in (path for path in (*includes, *archives) if home in path.parents):
        if not path.exists():
            raise Refusal(
                f"Running this model needs {library.title}, and {path} is missing. Run "
                "`make vendor-libs` in a clone of lite2c, or name your own build with "
                "--vendor-include and --vendor-lib."
            )
    for folder in (path for path in includes if not path.is_dir()):
        raise Refusal(f"--vendor-include {folder} is not a folder. Name the one with the headers.")
    for archive in (path for path in archives if not path.is_file()):
        raise Refusal(f"--vendor-lib {archive} is not a file. Name the library that you built.")
