"""A back end: its kernels, the rewrites that suit them, and the library that they call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.kernels.protocol import Kernel
from codegen.passes.context import Pass
from codegen.passes.sequence import FOR_SPEED


@dataclass(frozen=True)
class Library:
    """What building and running C that calls a vendor's library takes."""

    title: str
    # The header of a C library. The audit uses a stand-in, from `templates/harness` or the model.
    header: str = ""
    # Our own model of it, as folders under `targets/`, and the flags that set that up. The first
    # folder has the header.
    model: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    # Whether the model counts the bytes of slow memory that its calls use.
    counts_bytes: bool = False
    # The flags that link the real library.
    link_flags: tuple[str, ...] = ()
    # For a C++ library that takes whole graphs, the files that `make vendor-libs` installs.
    files: tuple[str, ...] = ()
    # Defaults for the program's environment. `{home}` is the folder that holds `lib/`.
    environment: Mapping[str, str] = field(default_factory=dict)
    # What a status of a run means.
    statuses: Mapping[int, str] = field(default_factory=dict)
    # A line that `compile` prints if the C calls it.
    note: str = ""


@dataclass(frozen=True)
class Backend:
    name: str
    kernels: tuple[Kernel, ...]
    # The passes that run if it is the first of a compile's back ends.
    passes: tuple[Pass, ...] = FOR_SPEED
    library: Library | None = None
    # Whether --kernels may add it to a target that does not list it.
    is_optional: bool = False
    # More of its passes, which run once the layers have been cut down to the rows they compute.
    last_passes: tuple[Pass, ...] = ()
    # Whether our own kernels make unaligned accesses whatever the target says, as a library may.
    needs_unaligned: bool = False

    def find(self, operator: str, signature: str | None) -> list[Kernel]:
        return [k for k in self.kernels if operator in k.operators and signature in k.signatures]

    @property
    def tolerance(self) -> int:
        return max((kernel.tolerance for kernel in self.kernels), default=0)

    @property
    def builds_graphs(self) -> bool:
        return bool(self.library and self.library.files)
