"""Renders the C files of a planned model."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from codegen.emit.blob import ALIGNMENT, Blob, BlobLayout
from codegen.emit.environment import render
from codegen.emit.functions import Functions
from codegen.emit.graphs import regions
from codegen.emit.instalments import instalment_statements
from codegen.emit.schedule import union_member
from codegen.emit.stack import stack_bytes
from codegen.emit.syntax import scalars
from codegen.ir import Array, DType, Graph
from codegen.kernels.choice import Candidate
from codegen.kernels.code_size import c_bytes
from codegen.kernels.registry import PLUGIN, builtin_backends
from codegen.passes.rows.streaming import Streamed
from codegen.plan.memory.alignment import aligned_only_memories
from codegen.plan.memory.constants import bytes_read, share_out
from codegen.plan.rows import row_count
from codegen.plan.schedule import Buffer, Copy, Plan, leaves
from codegen.support.names import accessor_keys
from codegen.support.statuses import Status, status_macros
from codegen.support.version import __version__
from codegen.target import Target
from codegen.target.options import Arena, Options, Weights

# These stand for the digests of all the files, and of NAME.c, until those are rendered.
_STAMP, _CODE_STAMP = "@DIGEST@", "@CODE@"
# The digests are of the text with this in each banner, whatever the version is, so that a release
# that writes the same code takes the same blobs. Blobs in the field hold digests of this value.
_VERSION_IN_DIGESTS = "0.1.0"
_IN_BLOB = "blob->"
# Bytes of stack for a `NAME_run` that only calls `NAME_step` in a loop.
_STEPPING_LOOP_STACK = 32


@dataclass(frozen=True, eq=False)
class ConstantArray:
    symbol: str
    dtype: DType
    values: Array
    model_bytes: int
    alignment: int

    @property
    def member(self) -> str:
        """Of an array in the blob: its name there."""
        return self.symbol.removeprefix(_IN_BLOB)


def constant_arrays(buffers: Iterable[Buffer], prefix: str) -> Mapping[Buffer, ConstantArray]:
    """Each constant's C array. Layers that have equal constants share one."""
    distinct: dict[object, ConstantArray] = {}
    arrays = {}
    for buffer in buffers:
        if buffer.constant is not None:
            values, model_bytes = scalars(buffer.constant.data), buffer.constant.model_bytes
            dtype = DType(values.dtype.name)
            alignment = buffer.constant.alignment
            array = ConstantArray(f"{prefix}_{buffer.name}", dtype, values, model_bytes, alignment)
            key = (dtype, values.tobytes(), model_bytes, alignment)
            arrays[buffer] = distinct.setdefault(key, array)
    return arrays


def blob_arrays(plan: Plan) -> Mapping[Buffer, ConstantArray]:
    """What is equal or uniform in one model need not be in the next, so each has its own array.

    Only the pieces of one layer share theirs, since they are made from the same weights.
    """
    buffers = plan.all_buffers
    images = [buffer.initial for buffer in buffers if buffer.initial and not buffer.is_cleared]
    layers = {
        constant: (step.op.index, step.kernel.name, constant.name)
        for step in plan.all_steps
        for constant in step.lowering.constants
    }
    distinct: dict[object, ConstantArray] = {}
    arrays = {}
    for buffer in (*(b for b in buffers if b.constant and b not in images), *images):
        array = replace(constant_arrays([buffer], "")[buffer], symbol=_IN_BLOB + buffer.name)
        owner = layers.get(buffer.constant, buffer) if buffer.constant else buffer
        arrays[buffer] = distinct.setdefault((owner, array.values.tobytes()), array)
    return arrays


def constant_bytes(plan: Plan) -> int:
    return sum(array.values.nbytes for array in set(constant_arrays(plan.all_buffers, "").values()))


def constant_homes(
    arrays: Mapping[Buffer, ConstantArray], plan: Plan, target: Target
) -> dict[ConstantArray, str]:
    """The constant memory that each array lies in."""
    reads: Counter[ConstantArray] = Counter()
    for buffer, size in bytes_read(plan, target.flash).items():
        reads[arrays[buffer]] += size
    return share_out({array: array.values.nbytes for array in arrays.values()}, reads, target)


def constant_memory(plan: Plan, target: Target) -> dict[str, int]:
    """Bytes in each constant memory."""
    sizes = dict.fromkeys(target.constant, 0)
    for array, name in constant_homes(constant_arrays(plan.all_buffers, ""), plan, target).items():
        sizes[name] += array.values.nbytes
    return sizes


def _may_need_math(step: Candidate) -> bool:
    tensors = (*step.op.present_inputs, step.op.output)
    return step.backend == PLUGIN or any(t.dtype.scalar is DType.FLOAT32 for t in tensors)


def _scalings(graph: Graph) -> Iterator[tuple[str, Array]]:
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for index, tensor in enumerate(tensors):
            if tensor.is_quantised:
                yield f"{role}_{index}_scale", np.array(tensor.scale, np.float32)
                yield f"{role}_{index}_zero", np.array(tensor.zero_point, np.int32)


def with_version(text: str, version: str) -> str:
    """A generated file's text, with this version of lite2c in its banner."""
    return re.sub(r"(?<=Generated by lite2c )\d[\w.+]*\w", version, text, count=1)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def render_sources(
    graph: Graph, plan: Plan, options: Options, stream: Streamed | None = None
) -> tuple[dict[str, str], Blob | None, int]:
    """Each file's name and text, the blob if the weights are separate, and the code's bytes."""
    name, schedule = options.name, plan.schedule
    known = builtin_backends(options.target, only_listed=True)
    is_separate, is_instance = options.weights is Weights.SEPARATE, options.arena is Arena.INSTANCE
    constants = blob_arrays(plan) if is_separate else constant_arrays(plan.all_buffers, name)
    arrays = list(dict.fromkeys(constants.values()))
    symbols = {buffer: array.symbol for buffer, array in constants.items()}
    functions = Functions(symbols, options)
    scope = functions.scope(plan)
    distinct_functions, helpers = functions.rendered, functions.helpers
    copies = [leaf for leaf in leaves(schedule.body) if isinstance(leaf, Copy)]
    state = [buffer for buffer in schedule.buffers if buffer.initial]
    members = ((array.member, array.values) for array in arrays)
    numbers = (*_scalings(graph), *functions.numbers.items())
    aligned = [array.member for array in arrays if array.alignment > 1]
    layout = BlobLayout.of((*numbers, *members), aligned) if is_separate else None
    calls_vendor = any(s.backend in known and known[s.backend].library for s in plan.all_steps)
    context = {
        "layout": layout,
        "blob_alignment": ALIGNMENT,
        "loaded": "self->blob" if is_instance else "loaded",
        "is_instance": is_instance,
        "self_only": f"{name}_t *self" if is_instance else "void",
        "stamp": _STAMP,
        "code_stamp": _CODE_STAMP,
        "state": state,
        "stream": stream,
        "borrows": options.arena is Arena.CALLER,
        "alignment": max(options.target.ram.alignment, *(t.size for t in scope.types.values())),
        "vector_alignment": helpers.alignment,
        "aligned_only": aligned_only_memories(plan, options.target),
        "keys": {
            "input": accessor_keys("input", [tensor.key for tensor in graph.inputs]),
            "output": accessor_keys("output", graph.output_keys),
        },
        "regions": regions(plan, symbols),
        "graph_arrays": list(dict.fromkeys(map(constants.get, plan.mapped_constants.values()))),
        "has_release": any(known[backend].builds_graphs for backend in options.target.backends),
        "name": name,
        "NAME": name.upper(),
        "Status": Status,
        "statuses": status_macros(name),
        "union_member": union_member,
        "version": _VERSION_IN_DIGESTS,
        "options": options,
        "graph": graph,
        "plan": plan,
        "scope": scope,
        "statements": instalment_statements(scope) if plan.instalments else scope.statements(),
        "has_foreign_statuses": calls_vendor or any(s.backend == PLUGIN for s in plan.all_steps),
        "distinct_functions": distinct_functions,
        "helpers": helpers.sources,
        "arrays": arrays,
        "homes": constant_homes(constants, plan, options.target),
        "input_rows": row_count(graph.inputs[0]) if options.input_rows else 0,
        "needs_math": any(map(_may_need_math, plan.all_steps))
        or any("float" in function.body for function in distinct_functions),
        "has_copies": any(not copy.immediate for copy in copies),
        "can_fail": any(function.can_fail for function in distinct_functions),
        "weights_need_math": not all(np.isfinite(array.values).all() for array in arrays),
    }
    templates = {
        f"{name}.c": "model.c",
        f"{name}_private.h": "private.h",
        f"{name}_weights.c": "loader.c" if layout else "weights.c",
    }
    for backend in {step.backend for step in schedule.steps if step.lowering.mapped}:
        context["folder"] = backend.replace("-", "_")
        templates[f"{name}_graphs.cpp"] = "graphs.cpp"
    texts = {file: render(f"files/{stem}.j2", **context) for file, stem in templates.items()}
    code = texts[f"{name}_private.h"] + texts[f"{name}.c"]
    frames = {symbol: routine.stack_bytes for symbol, routine in helpers.routines.items()}
    entry = f"{name}_step" if plan.instalments else f"{name}_run"
    stack = stack_bytes(code, entry, options.target, calls_vendor, frames)
    stack += _STEPPING_LOOP_STACK * bool(plan.instalments)
    texts = {f"{name}.h": render("files/api.h.j2", stack_bytes=stack, **context), **texts}
    digest, own = _digest("".join(texts.values())), _digest(texts[f"{name}.c"])[:8].upper()
    sources = {
        file: with_version(text, __version__).replace(_STAMP, digest).replace(_CODE_STAMP, own)
        for file, text in texts.items()
    }
    code_bytes = c_bytes(code, options.target.core) + helpers.assembly_bytes
    if not layout:
        return sources, None, code_bytes
    home = share_out({layout: layout.size}, Counter({layout: layout.size}), options.target)[layout]
    return sources, Blob(layout, digest, home), code_bytes
