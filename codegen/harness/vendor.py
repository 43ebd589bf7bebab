"""What stands behind a model's calls to a vendor's library: the user's build, or our model."""

from collections.abc import Iterator
from importlib.resources import files

from codegen.emit.build import Build
from codegen.harness.graph_libraries import graph_library
from codegen.kernels.registry import CMSIS_NN, MLI
from codegen.support.errors import Refusal

MLI_HEADER = "mli_api.h"
CMSIS_NN_HEADER = "arm_nnfunctions.h"
_CMSIS_NN_ARG_ERROR = -1


def calls(build: Build, *backends: str) -> bool:
    return any(step.backend in backends for step in build.plan.all_steps)


def calls_library(build: Build) -> bool:
    return calls(build, MLI, CMSIS_NN)


def uses_model(build: Build) -> bool:
    return calls(build, MLI) and not build.options.vendor_libraries


def model_files() -> dict[str, bytes]:
    entries = sorted((files("codegen.targets") / MLI).iterdir(), key=lambda entry: entry.name)
    return {entry.name: entry.read_bytes() for entry in entries}


def compile_flags(build: Build) -> Iterator[str]:
    """The user's headers come first, so that they hide the model's."""
    if calls(build, CMSIS_NN) and not (
        build.options.vendor_includes and build.options.vendor_libraries
    ):
        raise Refusal(
            "Running cmsis-nn kernels needs your own build of CMSIS-NN for this core. Name its "
            "Include folder with --vendor-include, and the library with --vendor-lib."
        )
    for folder in build.options.vendor_includes:
        if not folder.is_dir():
            raise Refusal(
                f"--vendor-include {folder} is not a folder. Name the one with the headers."
            )
        yield f"-isystem{folder.absolute()}"
    mli = build.options.target.mli
    yield f"-isystem{MLI}"
    yield f"-DMLI_MODEL_ROUNDS_UP={int(mli.rounding == 'up')}"
    yield f"-DMLI_MODEL_PLACEMENT=PLACEMENT_{mli.placement.upper()}"
    yield f"-DMLI_MODEL_ACCUMULATOR_BITS={mli.accumulator_bits}"


def link_flags(build: Build) -> Iterator[str]:
    libraries = build.options.vendor_libraries
    for library in libraries:
        if not library.is_file():
            raise Refusal(f"--vendor-lib {library} is not a file. Name the library that you built.")
        yield from (str(library.absolute()), "-Xlinker", f"-rpath={library.absolute().parent}")
    if libraries and calls(build, MLI):
        yield "-lstdc++"


def advice(build: Build, status: int) -> str:
    """What to add to a message about a run's status."""
    if status != _CMSIS_NN_ARG_ERROR or not calls(build, CMSIS_NN):
        return ""
    return (
        ". CMSIS-NN needs more scratch than was planned, or rounds in another way: build it for "
        f"{build.options.target.name}, without CMSIS_NN_USE_SINGLE_ROUNDING"
    )


def described(build: Build) -> str | None:
    if library := graph_library(build):
        return library.title
    if not calls_library(build):
        return None
    if uses_model(build):
        return "lite2c's model of embARC MLI, which is not the library itself"
    return ", ".join(library.name for library in build.options.vendor_libraries)
