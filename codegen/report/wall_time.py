"""What `bench` measured on this machine's own processor, as JSON data."""

from codegen.emit.build import Build
from codegen.harness.bench.wall_time import RivalTime, WallTime
from codegen.report.model import Report, estimate, macs, step_identity, stream_report
from codegen.report.results import heading

# What only an emulated core gives.
_UNCOUNTED = dict.fromkeys(("cycles", "stall_cycles", "instructions"))


def wall_time_report(build: Build, result: WallTime) -> Report:
    layers = [
        {**step_identity(step), "macs": macs(step.op), **_UNCOUNTED, **_time(nanoseconds)}
        for step, nanoseconds in result.layers.items()
    ]
    report = {
        **heading(build),
        "cpu": result.cpu,
        **_time(result.nanoseconds),
        **_UNCOUNTED,
        "timing": f"Wall time was measured on this machine's {result.cpu}, on one thread.",
        **estimate(build.options.target, build.plan),
        **({"longest_instalment": None} if build.plan.instalments else {}),
        "macs": sum(layer["macs"] for layer in layers),
        "flash_bytes": result.flash_bytes,
        "ram_bytes": build.plan.total_size,
        "stack_bytes": None,
        **stream_report(build.analysis),
    }
    if (stream := build.options.stream) and stream.rate:
        runs = stream.rate / stream.hop
        spent = _time(runs * result.nanoseconds)
        report["per_second"] = {"runs": runs, "instructions": None, "cycles": None, **spent}
    if result.rival:
        report["against"] = _against(result.rival, result.nanoseconds)
    return {**report, "layers": layers}


def _against(rival: RivalTime, ours: float) -> Report:
    return {
        "runtime": rival.runtime,
        "version": rival.version,
        **_time(rival.nanoseconds),
        **_time(rival.empty_nanoseconds, "call_"),
        "ratio": round(ours / rival.nanoseconds, 4),
    }


def _time(nanoseconds: float, prefix: str = "") -> Report:
    return {f"{prefix}milliseconds": round(nanoseconds / 1e6, 6)}
