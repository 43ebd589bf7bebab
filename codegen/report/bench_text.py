"""What `bench` prints: counts from an emulator, wall time, or a board's own cycles."""

from codegen.report.model import Report
from codegen.report.terminal import (
    kernel_title,
    say,
    show_estimate,
    show_stream,
    show_table,
    time_beside,
    where_it_ran,
)


def _per_second(report: Report) -> None:
    if spent := report.get("per_second"):
        unit = "instructions" if spent["cycles"] is None else "cycles"
        load = (
            f", {spent['milliseconds'] / 1000:.1%} of the core" if "milliseconds" in spent else ""
        )
        say(f"A second of input is {spent['runs']:,g} runs: {spent[unit]:,} {unit}{load}.")


def _sizes(report: Report) -> None:
    for label, key in (("Flash", "flash"), ("Static RAM", "ram"), ("Stack", "stack")):
        if (size := report[f"{key}_bytes"]) is not None:
            say(f"{label:<11}{size:>12,} bytes")


def _show_wall_time(report: Report) -> None:
    def cells(layer: Report) -> tuple[object, ...]:
        time, macs = layer["milliseconds"], layer["macs"]
        rate = f"{macs / time / 1e6:.1f}" if macs and time else ""
        share = f"{time / in_layers:.1%}" if time else ""
        return layer["name"], kernel_title(layer), macs or "", f"{time:.4f}", rate, share

    in_layers = sum(layer["milliseconds"] for layer in report["layers"])
    headings = "layer", "kernel", "MACs>", "ms>", "GMAC/s>", "share>"
    show_table(headings, map(cells, report["layers"]))
    say(f"Time       {report['milliseconds']:>12,.4f} ms", "bold")
    if other := report.get("against"):
        window = " on a whole window" * ("stream" in report)
        say(
            f"Against    {other['milliseconds']:>12,.4f} ms for {other['runtime']} "
            f"{other['version']}{window}, of which the call from Python takes about "
            f"{other['call_milliseconds']:.4f}"
        )
        say(f"Ratio      {other['ratio']:>12.2f} of that time", "bold")
    _sizes(report)
    show_stream(report)
    if spent := report.get("per_second"):
        load = spent["milliseconds"] / 1000
        say(f"A second of input is {spent['runs']:,g} runs: {load:.2%} of the core.")
    say(report["timing"])


def _show_board_time(report: Report) -> None:
    def cells(layer: Report) -> tuple[object, ...]:
        cycles, macs = layer["cycles"], layer["macs"]
        time = [f"{layer['milliseconds']:.3f}"] if "clock" in report else []
        rate = f"{cycles / macs:.2f}" if macs else ""
        share = f"{cycles / max(report['cycles'], 1):.1%}"
        estimate = layer["estimated_cycles"]
        return layer["name"], kernel_title(layer), macs or "", *time, cycles, estimate, rate, share

    layers = [layer for layer in report["layers"] if layer["cycles"] is not None]
    if layers:
        times = *["ms>"] * ("clock" in report), "cycles>", "estimate>", "cycles per MAC>"
        show_table(("layer", "kernel", "MACs>", *times, "share>"), map(cells, layers))
    say(f"Cycles     {report['cycles']:>12,}{time_beside(report, 'milliseconds')}", "bold")
    if "instalments" in report:
        say(f"  longest  {report['longest_instalment']:>12,}")
    show_estimate(report)
    show_stream(report)
    _per_second(report)
    say(f"Ran on {where_it_ran(report)}. {report['timing']}")
    if "clock" not in report:
        say("For milliseconds, give its clock, as in --clock 120MHz.")
    if not layers:
        say(f"For each layer's, build the firmware with {report['name'].upper()}_PROFILE defined.")


def show_benchmark(report: Report) -> None:
    if "port" in report:
        _show_board_time(report)
        return
    if "cpu" in report:
        _show_wall_time(report)
        return
    is_timed = report["cycles"] is not None
    unit = "cycles" if is_timed else "instructions"
    columns = {"ms>": "milliseconds", "cycles>": "cycles", "stalls>": "stall_cycles"}
    columns = {heading: key for heading, key in columns.items() if report.get(key) is not None}
    show_table(
        ("layer", "kernel", "MACs>", "instructions>", *columns, f"{unit} per MAC>", "share>"),
        (
            (
                layer["name"],
                kernel_title(layer),
                layer["macs"] or "",
                layer["instructions"],
                *(f"{layer[k]:.3f}" if k == "milliseconds" else layer[k] for k in columns.values()),
                f"{layer[unit] / layer['macs']:.2f}" if layer["macs"] else "",
                f"{layer[unit] / max(report[unit], 1):.1%}",
            )
            for layer in report["layers"]
        ),
    )
    if is_timed:
        say(f"Cycles     {report['cycles']:>12,}{time_beside(report, 'milliseconds')}", "bold")
        say(f"  stalled  {report['stall_cycles']:>12,}")
        if "instalments" in report:
            longest = report["longest_instalment"]
            say(f"  longest  {longest:>12,}, of {report['instalments']:,} instalments")
    else:
        show_estimate(report)
    say(f"Instructions {report['instructions']:>10,}", None if is_timed else "bold")
    _sizes(report)
    show_stream(report)
    _per_second(report)
    say(f"Instructions were counted on {report['ran_on']}. {report['timing']}")
