"""Shows a person the reports of `accuracy.py`."""

from codegen.external.runtimes import RUNTIMES
from codegen.report import terminal
from codegen.report.model import Report
from codegen.report.terminal import describe_end, say, show_table, where_it_ran

_ROWS = 5


def show_evaluation(report: Report) -> None:
    if report.get("confusions"):
        names = dict(enumerate(report["classes"] or ()))
        show_table(
            ("label", "taken for", "times>"),
            (
                (*(names.get(c[key], c[key]) for key in ("label", "predicted")), c["count"])
                for c in report["confusions"][:_ROWS]
            ),
        )
    baseline = report.get("baseline", {})
    for title, scores in (("", report), ("Baseline's ", baseline)):
        if "accuracy" in scores:
            _figure(f"{title}accuracy", f"{scores['accuracy']:.2%}", "bold")
        if "error" in scores:
            _show_error(f"{title}error", "", scores["error"], "bold")
    if report.get("agreement") is not None:
        _figure("agreement", f"{report['agreement']:.2%} have the baseline's top class")
    for position, error in enumerate(baseline.get("differences", ())):
        _show_error(f"output {position}", "from the baseline's: ", error)
    if report.get("threshold") is not None:
        say(f"A value of output {report['output']} above {report['threshold']:g} is class 1.")
    _skipped(report)
    say(f"Ran {report['samples']:,} samples on {where_it_ran(report)}.")
    if "output" not in report and not baseline:
        say("There is nothing to score. Add labels y, class folders or --baseline.", "yellow")
    _verdict(report)


def show_quantization(report: Report) -> None:
    show_table(
        ("layers that lose most", "operator", "error of its output>", "of the model's>"),
        (
            (row["name"], row["op"], *(f"{float(row[k]):.2%}" for k in ("error", "effect")))
            for row in report["layers"][:_ROWS]
        ),
    )
    show_table(
        ("output>", "part", "error of the whole model>"),
        (
            (row["output"], row["part"], f"{row['error']:.2%}")
            for row in sorted(report["differences"], key=lambda row: -row["error"])[:_ROWS]
        ),
    )
    _show_mix(report)
    for role in ("input", "output"):
        for position, tensor in enumerate(report[f"{role}s"]):
            say(describe_end(role, position, tensor))
    _skipped(report)
    say(
        f"Wrote {report['output']}: {report['bytes']:,} bytes, with {report['activations']} "
        f"activations, calibrated by {report['quantizer']} on {report['samples']:,} samples."
    )


def _show_mix(report: Report) -> None:
    wide, cycles = report["wide_layers"], report["estimated_cycles"]
    reasons = {"error": "to keep the results", "hand": "as asked"}
    rows = [
        (row["name"], row["op"], row["type"], reasons[row["reason"]], row["estimated_cycles"])
        for row in wide
    ]
    if rows:
        show_table(("layers kept wide", "operator", "type", "why", "cycles>"), rows)
    listed = {row["name"] for row in wide}
    if others := [layer for layer in report["float_layers"] if layer["name"] not in listed]:
        names = (f"{layer['name']} ({layer['op']})" for layer in others)
        say(f"Still in float: {', '.join(names)}.", "yellow")
    if not report["layers"]:
        say("No layer is in integers. A larger --max-error would allow some.", "yellow")
    measured = (
        f"On {report['measured_samples']:,} samples, the error is {float(report['error']):.2%}"
    )
    if report["accuracy"] is None:
        say(f"{measured}, within the limit of {100 * report['max_error']:g}%.")
    else:
        before = report["float_accuracy"]
        say(f"{measured}. The accuracy is {report['accuracy']:.2%}, and in float {before:.2%}.")
    narrowest = f", against {report['narrowest_cycles']:,} with no layer kept wide" * bool(wide)
    say(
        f"It takes about {cycles:,} cycles on {report['target']}{narrowest}. "
        f"In float it takes {report['float_cycles']:,}."
    )


def show_verification(report: Report) -> None:
    terminal.show_verification(report)
    if against := report.get("against"):
        title, largest = RUNTIMES[against["runtime"]].title, against["largest_difference"]
        if largest:
            within = "within" if against["ok"] else "beyond"
            say(f"{title}'s outputs differ by up to {largest:.3g}, {within} the tolerance.")
        elif against["ok"]:
            say(f"{title} gives the same outputs.")
        if not (against["ok"] or against["exact"]):
            rounding = against["runtime"].removesuffix("runtime")
            say(f"Our own kernels round as it does under --rounding {rounding}.")


def show_project(report: Report) -> None:
    for model in report["models"]:
        terminal.show_project({**report, "models": [model]})
        if (found := model["evaluate"]) and found["ok"] and "accuracy" in found:
            say(f"  {found['accuracy']:.2%} of {found['samples']:,} samples are right.")
        elif found:
            show_evaluation(found)


def _figure(label: str, text: str, style: str | None = None) -> None:
    say(f"{label.capitalize():<21}{text}", style)


def _show_error(label: str, lead: str, error: Report, style: str | None = None) -> None:
    """An output of several parts is followed by the worst of those."""
    parts = sorted(error["parts"], key=lambda part: -float(part["relative"]))
    _figure(label, lead + _error(error, "in its worst part" if parts else "of the values'"), style)
    for part in parts[:_ROWS]:
        _figure("", f"part {part['name']}: " + _error(part, "of its values'"))


def _error(error: Report, share_of: str) -> str:
    mean, rms, largest, share = (
        float(error[key]) for key in ("mean_absolute", "root_mean_square", "largest", "relative")
    )
    return f"mean {mean:.4g}, largest {largest:.4g}, RMS {rms:.4g} ({share:.2%} {share_of})"


def _skipped(report: Report) -> None:
    if skipped := report["skipped"]:
        say(f"Skipped {len(skipped):,} file(s) that are no samples, as {skipped[0]}.", "yellow")


def _verdict(report: Report) -> None:
    if (least := report["min_accuracy"]) is None:
        return
    if report["ok"]:
        say(f"PASS: the accuracy is at least {least:.2%}.", "bold green")
    else:
        say(f"FAIL: the accuracy is below {least:.2%}.", "bold red")
