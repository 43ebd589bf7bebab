"""What `run`, `verify` and `bench` found, as JSON data."""

import math
from collections.abc import Sequence

from codegen.emit.build import Build
from codegen.emit.syntax import scalars
from codegen.harness.bench.measure import Benchmark
from codegen.harness.bench.times import Time
from codegen.harness.run.tools import has_sanitizers, where_it_runs
from codegen.harness.run.vendor import vendor_of
from codegen.harness.verify.layers import Verification
from codegen.ir import Array
from codegen.report.model import (
    FORMAT,
    Report,
    estimate,
    layers_without_code,
    macs,
    milliseconds,
    output_reports,
    step_identity,
    stream_report,
)

_MODELLED = "Cycles are from a model of the core and its memories, and not from silicon."


def run_report(build: Build, runs: Sequence[Sequence[Array]]) -> Report:
    *earlier, last = (
        [
            {
                **end,
                "shape": list(values.shape),
                "values": list(map(json_number, scalars(values).tolist())),
            }
            for end, values in zip(output_reports(build.graph), outputs, strict=True)
        ]
        for outputs in runs
    )
    return {**heading(build), "outputs": last, "earlier_runs": earlier}


def verify_report(build: Build, result: Verification) -> Report:
    first = result.first_faulty_layer
    return {
        **heading(build),
        "ok": result.passed,
        "sanitizers": not build.options.port and has_sanitizers(build.options.target),
        **({"sees_layers": result.sees_layers} if build.options.port else {}),
        "end_to_end_difference": result.end_to_end_difference,
        "transfer_bytes": result.transfer_bytes,
        "cases": list(result.cases),
        "first_faulty_layer": first and first.step.op.label,
        "layers": [
            {
                "index": layer.step.op.index,
                **step_identity(layer.step),
                "compared": layer.compared,
                "tolerance": layer.step.kernel.tolerance,
                "wrong": layer.wrong,
                "largest_difference": layer.largest_difference,
                "faults": layer.faults,
            }
            for layer in result.layers
        ],
        "without_code": [
            {key: layer[key] for key in ("name", "op", "fate")}
            for layer in layers_without_code(build.analysis)
        ],
        "faults": result.faults,
    }


def bench_report(build: Build, result: Benchmark) -> Report:
    target, time = build.options.target, result.time

    def timing(spent: Time | None) -> Report:
        if spent is None:
            return {"cycles": None, "stall_cycles": None}
        own = milliseconds(target, spent.cycles)
        return {"cycles": spent.cycles, "stall_cycles": spent.stalls, **own}

    layers = [
        {
            **step_identity(step),
            "macs": macs(step.op),
            "instructions": count,
            **timing(result.layer_times.get(step)),
        }
        for step, count in result.layers.items()
    ]
    return {
        **heading(build),
        **timing(time if isinstance(time, Time) else None),
        "timing": _MODELLED if isinstance(time, Time) else f"There is no cycle count: {time}.",
        **estimate(target, build.plan),
        **({"longest_instalment": result.longest_instalment} if build.plan.instalments else {}),
        "instructions": result.instructions,
        "macs": sum(layer["macs"] for layer in layers),
        "flash_bytes": result.flash_bytes,
        "ram_bytes": result.static_ram_bytes,
        "stack_bytes": result.stack_bytes,
        **stream_report(build.analysis),
        **_per_second(build, result),
        "layers": layers,
    }


def _per_second(build: Build, result: Benchmark) -> Report:
    """What a second of input costs, if the user has given the stream's rate."""
    stream = build.options.stream
    if not (stream and stream.rate):
        return {}
    runs = stream.rate / stream.hop
    spent: Report = {
        "runs": runs,
        "instructions": round(runs * result.instructions),
        "cycles": None,
    }
    if isinstance(result.time, Time):
        spent["cycles"] = cycles = round(runs * result.time.cycles)
        spent |= milliseconds(build.options.target, cycles)
    return {"per_second": spent}


def heading(build: Build) -> Report:
    target, port = build.options.target, build.options.port
    return {
        "format": FORMAT,
        "name": build.options.name,
        "target": target.name,
        "ran_on": f"the board on {port.name}" if port else where_it_runs(target),
        **({"port": port.name} if port else {}),
        "vendor_library": vendor_of(build).title,
    }


def json_number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those are strings."""
    return value if math.isfinite(value) else str(value)
