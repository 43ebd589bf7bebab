"""What `bench` measured on the user's board, as JSON data."""

from codegen.emit.build import Build
from codegen.harness.board.timing import BoardTime
from codegen.kernels.cost import whole_layer
from codegen.report.model import Report, estimate, macs, milliseconds, step_identity, stream_report
from codegen.report.results import heading

# What only an emulated core gives.
_UNCOUNTED = dict.fromkeys(("stall_cycles", "instructions"))


def board_time_report(build: Build, result: BoardTime) -> Report:
    target, plan = build.options.target, build.plan

    def timing(cycles: int | None) -> Report:
        own = {} if cycles is None else milliseconds(target, cycles)
        return {"cycles": cycles, **own, **_UNCOUNTED}

    layers = [
        {
            **step_identity(step),
            "macs": macs(step.op),
            **timing(result.layers.get(step)),
            "estimated_cycles": whole_layer(step, target.flash).cycles
            + plan.body_cycles.get(step.op.index, 0),
        }
        for step in plan.schedule.steps
    ]
    report = {
        **heading(build),
        **timing(result.cycles),
        "timing": "Cycles were measured on the board, by its own counter.",
        **estimate(target, plan),
        **({"longest_instalment": result.longest_instalment} if plan.instalments else {}),
        "macs": sum(layer["macs"] for layer in layers),
        **dict.fromkeys(("flash_bytes", "ram_bytes", "stack_bytes")),
        **stream_report(build.analysis),
    }
    if (stream := build.options.stream) and stream.rate:
        runs = stream.rate / stream.hop
        report["per_second"] = {"runs": runs, **timing(round(runs * result.cycles))}
    return {**report, "layers": layers}
