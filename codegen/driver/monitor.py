"""What the templates of `compile --monitor` print."""

import numpy as np

from codegen.emit.build import Build
from codegen.harness.board import protocol
from codegen.harness.board.identity import identity_entries
from codegen.target.options import Arena


def monitor_context(build: Build) -> dict[str, object]:
    name, arena = build.options.name, build.options.arena
    # What the model needs from its caller, with the parameters of `NAME_monitor_with` for it.
    lent: dict[str, str] = {}
    if arena is Arena.CALLER:
        lent["arena"] = "void *arena"
    if arena is Arena.INSTANCE:
        lent["instance"] = f"struct {name}_instance *self"
    if build.blob:
        lent["copy of the weights"] = "const void *blob, size_t bytes"
    return {
        "protocol": protocol,
        "places": protocol.Places.of(build),
        "identity": identity_entries(build),
        "digest": build.digest,
        "plan": build.plan,
        "lent": list(lent),
        "lent_parameters": ", ".join(lent.values()),
        "blob_words": build.blob and np.frombuffer(build.blob.content, "<u4"),
    }
