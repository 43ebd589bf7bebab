"""A compiled or inspected model as JSON data. `docs/report.md` describes the keys."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from codegen.emit.sources import constant_arrays, constant_bytes, constant_homes, constant_memory
from codegen.ir import Graph, Op, Tensor
from codegen.kernels.choice import Candidate
from codegen.kernels.cost import whole_layer
from codegen.ops import operator_of
from codegen.ops.sequential.control import REGION
from codegen.passes.simplify.remove_dead_layers import without_dead_layers
from codegen.plan.analysis import Analysis
from codegen.plan.schedule import Buffer, Plan
from codegen.report.likely_state import likely_state
from codegen.report.memory import buffer_reports, linker_script, peak_layers, trade_offs
from codegen.report.slicing import slicing_reports
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.support.version import __version__
from codegen.target import Target

Report = dict[str, Any]

FORMAT = 1


def as_json(report: Report) -> str:
    return json.dumps(report, indent=2) + "\n"


def model_report(analysis: Analysis, plan: Plan) -> Report:
    target, arrays = analysis.options.target, constant_arrays(plan.all_buffers, "")
    homes = constant_homes(arrays, plan, target)
    steps = _steps(plan, {buffer: homes[array] for buffer, array in arrays.items()})
    return {
        **_heading(analysis),
        "memory": dict(plan.sizes),
        "constant_memory": constant_memory(plan, target),
        "constant_bytes": constant_bytes(plan),
        "macs": sum(step["macs"] for step in steps),
        **estimate(analysis.options.target, plan),
        "transfer_bytes": sum(step["transfer_bytes"] for step in steps),
        "steps": steps,
        **_library_note(analysis, plan),
    }


def estimate(target: Target, plan: Plan) -> Report:
    cycles = plan.total_cycles
    clock = {"clock": target.clock} if target.clock else {}
    report = {"estimated_cycles": cycles, **clock, **milliseconds(target, cycles, "estimated_")}
    if plan.instalments:
        report["instalments"] = plan.instalment_count
        report["estimated_longest_instalment"] = plan.longest_instalment
    return report


def stream_report(analysis: Analysis) -> Report:
    """Nothing, without --stream."""
    asked, found = analysis.options.stream, analysis.stream
    if not (asked and found):
        return {}
    own = {**found._asdict(), "faster_hops": list(found.faster_hops)}
    return {"stream": {"hop": asked.hop, "rate": asked.rate, **own}}


def milliseconds(target: Target, cycles: int, prefix: str = "") -> Report:
    """Nothing, if there is no clock."""
    return {f"{prefix}milliseconds": round(1000 * cycles / target.clock, 6)} if target.clock else {}


def _library_note(analysis: Analysis, plan: Plan) -> Report:
    called = {step.backend for step in plan.all_steps}
    libraries = (b.library for b in analysis.backends if b.library and b.name in called)
    return next(({"library_note": library.note} for library in libraries if library.note), {})


def inspection_report(analysis: Analysis) -> Report:
    """For a model that cannot be compiled, whatever is known short of a plan."""
    obstacles: tuple[Obstacle, ...] = ()
    try:
        plan = analysis.plan
    except UnsupportedModel as refusal:
        plan, obstacles = None, refusal.obstacles
    return {
        **(model_report(analysis, plan) if plan else _heading(analysis)),
        "layers": _layers(analysis, plan),
        "buffers": buffer_reports(plan) if plan else [],
        "linker_script": linker_script(plan, analysis.options) if plan else [],
        "peak_layers": peak_layers(plan) if plan else [],
        "trade_offs": [] if analysis.obstacles else trade_offs(analysis),
        "likely_state": likely_state(analysis.source),
        "obstacles": [asdict(obstacle) for obstacle in obstacles],
    }


def step_identity(step: Candidate) -> Report:
    return {
        "name": step.op.label,
        "ops": _kinds(step.op),
        "backend": step.backend,
        "kernel": step.kernel.name,
    }


def tensor_report(tensor: Tensor) -> Report:
    quantised = tensor.quantization is not None
    return {
        "name": tensor.name,
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "scale": tensor.scale if quantised else None,
        "zero_point": tensor.zero_point if quantised else None,
    }


def output_reports(graph: Graph) -> list[Report]:
    return [
        {
            **tensor_report(own.tensor),
            **({"classes": list(own.classes)} if own.classes else {}),
            **({} if own.counted_axis is None else {"counted_axis": own.counted_axis}),
        }
        for own in graph.user_outputs
    ]


def layers_without_code(analysis: Analysis) -> list[Report]:
    return [layer for layer in _layers(analysis, None) if layer["kernel"] is None]


def macs(op: Op) -> int:
    return operator_of(op).macs(op)


def _fingerprint(op: Op) -> str | None:
    """Of the model's own constants and scales, so that it does not depend on the kernel."""
    layers = (op, *op.absorbed, *(inner for body in op.bodies for inner in body.all_ops))
    constants = [t for layer in layers for t in layer.present_inputs if t.is_constant]
    digest = hashlib.sha256()
    for tensor in constants:
        digest.update(tensor.value.tobytes())
        digest.update(repr(tensor.quantization and tensor.quantization.scales).encode())
    return digest.hexdigest()[:16] if constants else None


def _kinds(op: Op) -> list[str]:
    """Of the user's layers that it does the work of, in the file's order."""
    layers = {layer.index: layer.kind for layer in (op, *op.absorbed) if layer.kind != REGION}
    return [kind for _, kind in sorted(layers.items())]


def _heading(analysis: Analysis) -> Report:
    options = analysis.options
    return {
        "format": FORMAT,
        "lite2c": __version__,
        "name": options.name,
        "target": options.target.name,
        "rounding": str(options.rounding),
        "keep_io": options.keep_io,
        "arena": str(options.arena),
        "input_rows": options.input_rows,
        **({"step_cycles": options.step_cycles} if options.step_cycles else {}),
        **({"state": dict(options.state)} if options.state else {}),
        **stream_report(analysis),
        "optimize": str(options.goal),
        "inputs": list(map(tensor_report, analysis.graph.inputs)),
        "outputs": output_reports(analysis.graph),
    }


def _steps(plan: Plan, homes: Mapping[Buffer, str]) -> list[Report]:
    slicings = slicing_reports(plan.schedule, homes)
    return [
        {
            **step_identity(step),
            "macs": macs(step.op),
            "constant_bytes": sum(constant.data.nbytes for constant in step.lowering.constants),
            "shape": list(step.op.output.shape),
            "weights": _fingerprint(step.op),
            **slicings[step],
            "bodies": [_steps(body, homes) for body in plan.bodies.get(step.op.index, ())],
        }
        for step in plan.schedule.steps
    ]


def _layers(analysis: Analysis, plan: Plan | None) -> list[Report]:
    """Every layer of the user's model, and what became of it."""
    best = (choice.candidates[0] for choice in analysis.choices)
    mapped = [c for step in best if step.op.kind == REGION for c in step.lowering.mapped]
    choices = {choice.candidates[0].op.index: choice for choice in (*analysis.choices, *mapped)}
    steps = {c.candidates[0].op.label: c.candidates[0] for c in (*analysis.choices, *mapped)}
    steps.update((step.op.label, step) for step in (plan.schedule.steps if plan else ()))
    # The pieces of a layer that was cut into rows all have its index.
    pieces = defaultdict(list)
    for piece in steps.values():
        pieces[piece.op.index].append(piece)
    remaining = {op.index for op in analysis.graph.ops}
    absorbed = {earlier.index for op in analysis.graph.ops for earlier in op.absorbed}
    if is_cut := analysis.followed is not analysis.source:
        # A layer that only moved rows has become part of the copies before its readers.
        absorbed.update(op.index for op in without_dead_layers(analysis.source).ops)
    notes = defaultdict(list)
    for obstacle in analysis.obstacles:
        notes[obstacle.layer].append(obstacle.cause)
    layers, flash = [], analysis.options.target.flash
    for op in analysis.source.ops:
        own = pieces[op.index]
        step = own[0] if own else None
        if step:
            fate, notes[op.title] = "kernel", list(choices[op.index].passed_over)
        elif notes[op.title]:
            fate = "unsupported"
        elif op.index in remaining:
            fate = "view"
        else:
            fate = "folded" if op.output.is_constant or op.index in absorbed else "unused"
        layers.append(
            {
                "index": op.index,
                "name": op.label,
                "op": op.kind,
                "outputs": [{"dtype": str(t.dtype), "shape": list(t.shape)} for t in op.outputs],
                "fate": fate,
                "backend": step and step.backend,
                "kernel": step and step.kernel.name,
                "macs": sum(macs(p.op) for p in own) if is_cut else macs(op) if step else 0,
                "estimated_cycles": sum(whole_layer(piece, flash).cycles for piece in own),
                "notes": notes[op.title],
            }
        )
    return layers
