"""What a firmware says that it was built from, and how that differs from what a command has."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, quote

from codegen.emit.build import Build
from codegen.ir import Graph
from codegen.support.version import __version__

# These change the graph itself, so where one differs, the model cannot be told from its effect.
_SHAPING = frozenset(
    ("--input-shape", "--fix-input", "--outputs", "--state", "--integer-io", "--channels-last")
) | {"--rounding", "--stream"}
_DIGEST_DIGITS = 8


def identity(build: Build) -> dict[str, str]:
    """Only the version and the digest of the C decide a match. The rest explains a mismatch."""
    options, source = build.options, build.analysis.source
    sizes = {name: memory.size for name, memory in options.target.memories.items()}
    stream = options.stream and (options.stream.hop, options.stream.axis)
    given = {
        "--name": options.name,
        "--target": options.target.name,
        "--memory": _digest([sorted(sizes.items())]),
        "--rounding": options.rounding,
        "--kernels": options.kernels,
        "--optimize": options.goal,
        "--ram": options.ram,
        "--arena": options.arena,
        "--weights": options.weights,
        "--keep-io": options.keep_io,
        "--keep-channels": options.keep_channels,
        "--integer-io": options.integer_io,
        "--channels-last": options.channels_last,
        "--step-cycles": options.step_cycles,
        "--stream": stream and "{} along axis {}".format(*stream),
        "--input-shape": options.input_shapes and _digest(sorted(options.input_shapes.items())),
        "--fix-input": options.fixed_inputs and _digest(sorted(options.fixed_inputs.items())),
        "--outputs": options.outputs and _digest(options.outputs),
        "--state": options.state and _digest(options.state.items()),
    }
    return {
        "version": __version__,
        "c": build.digest,
        "layers": _digest(_layers(source)),
        "weights": _digest(_weights(source)),
        **{option: str(value) for option, value in given.items() if value},
    }


def identity_entries(build: Build) -> list[str]:
    """The firmware holds these end to end, as one string."""
    return [f"{key}={quote(value, safe=' ')};" for key, value in identity(build).items()]


def parsed_identity(text: bytes) -> dict[str, str]:
    return dict(parse_qsl(text.decode("ascii", "replace"), separator=";"))


def mismatch(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str | None:
    """What a firmware with the identity `theirs` was built from, if that is not our C."""
    if theirs.get("version") != ours["version"]:
        return f"another version of lite2c, {theirs.get('version')}, and this is {ours['version']}"
    if theirs.get("c") == ours["c"]:
        return None
    differing = [key for key in {**ours, **theirs} if ours.get(key) != theirs.get(key)]
    options = [key for key in differing if key.startswith("--")]
    if "--target" in options and "--memory" in options:
        options.remove("--memory")
    causes = []
    if not _SHAPING.intersection(options):
        if "layers" in differing:
            causes.append("another model")
        elif "weights" in differing:
            causes.append("other weights")
    if options:
        causes.append(f"other options: {', '.join(_contrast(o, ours, theirs) for o in options)}")
    return " and ".join(causes) or "other C, as another target file or plug-in would give"


def _contrast(option: str, ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    if option not in ours or option not in theirs:
        return f"{'with' if option in theirs else 'without'} {option}"
    if option in ("--memory", "--input-shape", "--fix-input", "--outputs", "--state"):
        return f"another {option}"
    return f"{option} {theirs[option]} and not {ours[option]}"


def _layers(graph: Graph) -> Iterator[object]:
    for op in graph.all_ops:
        yield op.kind, [(str(t.dtype), *map(int, t.shape)) for t in (*op.present_inputs, op.output)]


def _weights(graph: Graph) -> Iterator[object]:
    for tensor in (t for op in graph.all_ops for t in (*op.present_inputs, op.output)):
        if tensor.is_constant:
            yield tensor.value.tobytes()
        if tensor.quantization:
            yield list(map(float, tensor.quantization.scales))


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:_DIGEST_DIGITS]
