"""Shows reports to a person. Everything here is also in the JSON."""

import shlex
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from codegen.ir import Array, DType, format_shape
from codegen.report.model import Report
from codegen.support.errors import Obstacle, describe_obstacles
from codegen.target import SLOW_MEMORIES

# Wide enough that a pipe gets one line to a row.
_PIPE_WIDTH = 400
_VALUES_SHOWN = 1000


def _console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def say(text: str = "", style: str | None = None) -> None:
    _console().print(text, style=style, soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns whose heading ends in > hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        name = heading.rstrip(">")
        table.add_column(name, justify="left" if name == heading else "right", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    _console().print(table)
    say()


def kernel_title(row: Report) -> str:
    return f"{row['backend']} {row['kernel']}"


def _type(tensor: Report) -> str:
    return f"{tensor['dtype']}[{format_shape(tensor['shape'])}]"


def describe_end(role: str, position: int, tensor: Report) -> str:
    text = f"{role} {position} {tensor['name']!r}: {_type(tensor)}"
    if tensor["scale"] is None:
        return text
    return f"{text}, scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"


def time_beside(report: Report, key: str) -> str:
    return f", {report[key]:,.2f} ms at {report['clock'] / 1e6:g} MHz" if key in report else ""


def show_estimate(report: Report) -> None:
    cycles, time = report["estimated_cycles"], time_beside(report, "estimated_milliseconds")
    say(f"Estimate   {cycles:>12,} cycles{time}, from a model and not from silicon")
    if "instalments" in report:
        longest = report["estimated_longest_instalment"]
        say(f"  longest  {longest:>12,} cycles, of {report['instalments']:,} instalments")


def show_stream(report: Report) -> None:
    if not (stream := report.get("stream")):
        return
    say(
        f"A run is a hop: {stream['hop']:,} of the window's {stream['window']:,} positions along "
        f"axis {stream['axis']}. {stream['kept_bytes']:,} bytes of rows are kept between runs."
    )
    if stream["hop"] == stream["window"]:
        say("The hop is the whole window. Is --stream-axis the axis of time?", "yellow")
    if hops := stream["faster_hops"]:
        say(
            f"A hop of {stream['hop']} does not suit the model's strides. "
            f"--stream {' or '.join(map(str, hops))} would be faster for the same input.",
            "yellow",
        )


def _totals(report: Report) -> None:
    say(f"RAM        {sum(report['memory'].values()):>12,} bytes")
    has_banks = not set(report["memory"]) <= set(SLOW_MEMORIES)
    for name, size in report["memory"].items() if len(report["memory"]) > 1 else ():
        say(f"  in {name:<6}{size:>12,} bytes")
    say(f"Constants  {report['constant_bytes']:>12,} bytes")
    for name, size in (
        report["constant_memory"].items() if len(report["constant_memory"]) > 1 else ()
    ):
        say(f"  in {name:<6}{size:>12,} bytes")
    say(f"MACs       {report['macs']:>12,}")
    show_estimate(report)
    show_stream(report)
    if has_banks:
        say(f"Moved      {report['transfer_bytes']:>12,} bytes a run")
    for step in report["steps"]:
        if needs := step["needs"]:
            say(
                f"{step['name']} cannot be sliced to fit the banks, so it runs on "
                f"{kernel_title(step)} from slow memory. "
                f"--memory {needs['memory']}={needs['bytes']} would do.",
                "yellow",
            )


def _slices(report: Report) -> None:
    def operands(step: Report) -> str:
        return " ".join(
            f"{name}={memory}{'*' * (name in step['copied'])}"
            for name, memory in step["operands"].items()
            if memory not in report["constant_memory"] or name == "weights"
        )

    show_table(
        ("layer", "fused from", "operands (* is copied)", "slice", "calls>", "bytes moved>"),
        (
            (
                s["name"],
                s["run"] or "",
                operands(s),
                format_shape(s["slice"]),
                s["calls"],
                s["transfer_bytes"],
            )
            for s in report["steps"]
        ),
    )


def _trade_offs(report: Report) -> None:
    points = [(p["ram_bytes"], p["estimated_cycles"]) for p in report["trade_offs"]]
    if len(points) > 1:
        chosen, fastest = sum(report.get("memory", {}).values()), points[-1][1]
        show_table(
            ("--ram>", "estimated cycles>", "over the fastest>", ""),
            (
                (size, count, f"{count / fastest - 1:.1%}", "this plan" * (size == chosen))
                for size, count in points
            ),
        )


def where_it_ran(report: Report) -> str:
    library = report["vendor_library"]
    return f"{report['ran_on']}, with {library}" if library else str(report["ran_on"])


def show_compile(report: Report) -> None:
    say(f"{report['name']} for {report['target']}: {len(report['steps'])} steps", "bold")
    _totals(report)
    if "library_note" in report:
        say(report["library_note"])
    say(f"Wrote {', '.join(report['written'])}." if report["written"] else "Already up to date.")
    if report["removed"]:
        say(f"Removed {', '.join(report['removed'])}.")


def show_project(report: Report) -> None:
    for model in report["models"]:
        verb = "updated" if report["written"] else "stale:"
        state = f"{verb} {', '.join(model['stale'])}" if model["stale"] else "up to date"
        say(f"{model['name']} for {model['target']}, in {model['output']}: {state}.")
        if model["verify"] and model["verify"]["ok"]:
            say(f"  Verified on {where_it_ran(model['verify'])}.")
        elif model["verify"]:
            show_verification(model["verify"])


def show_check(report: Report) -> None:
    say(f"Stale: {', '.join(report['stale'])}." if report["stale"] else "Up to date.")


def show_inspection(report: Report) -> None:
    say(f"{report['name']} for {report['target']}", "bold")
    for role in ("input", "output"):
        for position, tensor in enumerate(report[f"{role}s"]):
            say(describe_end(role, position, tensor))
    for fed, feeding in report.get("state", {}).items():
        say(f"state {fed!r}, from {feeding!r}")
    if pairs := report["likely_state"].items():
        options = shlex.join(word for pair in pairs for word in ("--state", "=".join(pair)))
        say(f"Some ends look like state. To keep it inside the model, add {options}")
    say()
    show_table(
        ("#>", "layer", "operator", "output", "kernel", "MACs>"),
        (
            (
                layer["index"],
                layer["name"],
                layer["op"],
                ", ".join(map(_type, layer["outputs"])),
                kernel_title(layer) if layer["kernel"] else f"({layer['fate']})",
                layer["macs"] or "",
            )
            for layer in report["layers"]
        ),
    )
    fallbacks = [layer for layer in report["layers"] if layer["kernel"] and layer["notes"]]
    for layer in fallbacks:
        say(f"{layer['name']} falls back: {'; '.join(layer['notes'])}.")
    if fallbacks:
        say()
    if report["obstacles"]:
        _trade_offs(report)
        say("This would stop a compile:", "bold red")
        say(describe_obstacles(Obstacle(**obstacle) for obstacle in report["obstacles"]))
        return
    if len(report["memory"]) > 1 or any(step["calls"] > 1 for step in report["steps"]):
        _slices(report)
    columns = ("name", "memory", "offset", "bytes", "from", "to")
    show_table(
        ("buffer", "memory", "offset>", "bytes>", "live from", "to"),
        ([buffer[column] for column in columns] for buffer in report["buffers"]),
    )
    _trade_offs(report)
    _totals(report)
    if report["peak_layers"]:
        say(f"The peak is at {', '.join(report['peak_layers'])}.")
    if report["linker_script"]:
        say("\nThe linker script needs these in SECTIONS, with your own names for the regions:")
        for line in report["linker_script"]:
            say(f"    {line}")


def show_run(report: Report) -> None:
    for number, outputs in enumerate((*report["earlier_runs"], report["outputs"]), 1):
        if report["earlier_runs"]:
            say(f"Run {number}")
        _outputs(outputs)
    say(f"Ran on {where_it_ran(report)}.")


def _outputs(outputs: Sequence[Report]) -> None:
    for position, output in enumerate(outputs):
        say(describe_end("output", position, output), "bold")
        dtype = DType(output["dtype"])
        values = np.array(output["values"], dtype.scalar.numpy).view(dtype.numpy)
        say(f"  values:  {_values(values)}")
        if output["scale"] is not None:
            say(f"  real:    {_values((values - float(output['zero_point'])) * output['scale'])}")
        classes = output.get("classes", ())
        if classes and dtype.is_integer:
            names = (ascii(classes[number]) for number in values[:_VALUES_SHOWN])
            say(f"  class:   {', '.join(names)}")
        elif values.size > 1 and dtype is not DType.COMPLEX64 and "counted_axis" not in output:
            named = f", class {classes[values.argmax() % len(classes)]!a}" if classes else ""
            say(f"  largest: index {values.argmax()}{named}")


def _values(values: Array) -> str:
    return np.array2string(values, 100, 6, prefix=" " * 11, threshold=_VALUES_SHOWN)


def show_verification(report: Report) -> None:
    show_table(
        ("#>", "layer", "operator", "kernel", "compared>", "largest difference>", "result"),
        (
            (
                layer["index"],
                layer["name"],
                "+".join(layer["ops"]),
                kernel_title(layer),
                layer["compared"],
                f"{layer['largest_difference']:.3g}",
                "WRONG" if layer["faults"] else "ok" if layer["compared"] else "-",
            )
            for layer in report["layers"]
        ),
    )
    if report["without_code"]:
        names = (f"{layer['name']} ({layer['fate']})" for layer in report["without_code"])
        say(f"No code of their own: {', '.join(names)}.")
    sanitizers = ", under address and undefined-behaviour sanitizers" * report["sanitizers"]
    say(f"Ran {len(report['cases'])} inputs on {where_it_ran(report)}{sanitizers}.")
    if any(layer["tolerance"] for layer in report["layers"]):
        say(
            "The vendor's layers may be 1 step from the reference on the same inputs. From end to "
            f"end, outputs differ by up to {report['end_to_end_difference']:.3g}."
        )
    if not report.get("sees_layers", True):
        say(
            "Only the outputs were compared. For each layer, the firmware needs "
            f"{report['name'].upper()}_PROFILE defined. docs/board.md has the limits."
        )
    if report["ok"] and "port" in report:
        say("PASS: all that was compared on the board matches the reference.", "bold green")
    elif report["ok"]:
        say("PASS: every layer matches the reference, and the C passes the audit.", "bold green")
    for layer in report["layers"]:
        if layer["name"] == report["first_faulty_layer"]:
            say(
                f"FAIL: the first wrong layer is layer {layer['index']} ({layer['name']}), "
                f"{kernel_title(layer)}: {layer['faults'][0]}",
                "bold red",
            )
    for fault in report["faults"]:
        say(f"FAIL: {fault}", "bold red")


def show_targets(report: Report) -> None:
    show_table(
        ("target", "back ends", "compiler", "emulator", "description"),
        (
            (
                t["name"],
                ", ".join(t["backends"]),
                t["compiler"][0],
                t["emulator"] or "-",
                t["description"],
            )
            for t in report["targets"]
        ),
    )


def show_ops(report: Report) -> None:
    backends = sorted({kernel["backend"] for op in report["ops"] for kernel in op["kernels"]})

    def types(op: Report, backend: str) -> str:
        return ", ".join(
            dict.fromkeys(k["types"] for k in op["kernels"] if k["backend"] == backend)
        )

    def without_code(op: Report) -> str:
        if op["view"]:
            return "any type: shares its input's memory"
        return ", ".join(op["folded_only"]) + ": on constants only" if op["folded_only"] else ""

    show_table(
        ("operator", *backends, "needs no code"),
        ((op["name"], *(types(op, b) for b in backends), without_code(op)) for op in report["ops"]),
    )
    say("int8, uint8 and int16 are quantised unless marked raw. --json adds each kernel's rules.")
