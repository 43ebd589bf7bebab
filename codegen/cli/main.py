"""The commands."""

import gc
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import click

from codegen.cli.options import (
    BOARD_OPTIONS,
    DATA_OPTIONS,
    EXTRAS,
    PATH,
    assignments,
    takes_inputs,
    takes_model,
    those_given,
    with_options,
)
from codegen.cli.outcome import Outcome, reports
from codegen.driver.api import Activations, Model, TimedRuntime
from codegen.driver.project import build_project
from codegen.emit.outputs import OutputFile
from codegen.external.runtimes import RUNTIMES
from codegen.harness.inputs.input_files import outputs_archive
from codegen.harness.run.workspace import Case
from codegen.ir.printer import format_graph
from codegen.kernels.registry import builtin_backends
from codegen.report import accuracy_text, bench_text, diff_text, terminal
from codegen.report.diff import diff_report
from codegen.report.manual import operators_page
from codegen.report.page import inspection_page
from codegen.report.results import run_report
from codegen.report.support import ops_report, targets_report
from codegen.support.errors import Refusal
from codegen.support.version import __version__
from codegen.target import load_target


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="lite2c")
def main() -> None:
    """Compiles a .tflite or ONNX model into specialised C for embedded targets.

    Exit status: 0 for success, 1 if a check found a difference, 2 if the request cannot be met.
    """
    # What the imports made lasts to the end, so no collection need walk it.
    gc.freeze()


@main.command("compile")
@reports
@takes_model
@with_options(EXTRAS)
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="Where to write.")
@click.option("--check", is_flag=True, help="Write nothing, and fail if DIR is stale.")
def compile_command(model: Model, output: Path, check: bool) -> Outcome:
    """Write a model's C. This needs no C compiler."""
    compiled = model.compile()
    if check:
        stale = compiled.stale(output)
        return Outcome({**compiled.report, "stale": stale}, terminal.show_check, agrees=not stale)
    stale = compiled.write(output)
    written = [name for name in stale if name in compiled.files]
    done = {"written": written, "removed": [name for name in stale if name not in written]}
    return Outcome({**compiled.report, **done}, terminal.show_compile)


@main.command("build")
@reports
@click.argument("project", type=PATH, default="lite2c.toml")
@click.option("--check", is_flag=True, help="Write nothing, and fail if any folder is stale.")
@click.option("--verify", is_flag=True, help="Also verify each model on made-up inputs.")
def build_command(project: Path, check: bool, verify: bool) -> Outcome:
    """Compile every model that PROJECT lists, by default lite2c.toml.

    A model that has a data set there is evaluated, and must reach its min_accuracy.
    """
    report = build_project(project, check, verify)
    return Outcome(report, accuracy_text.show_project, report["ok"])


@main.command("run")
@reports
@takes_model
@with_options(BOARD_OPTIONS)
@takes_inputs
@click.option("-o", "--output", type=PATH, metavar="FILE.npz", help="Save the outputs.")
def run_command(model: Model, cases: Mapping[str, Case], output: Path | None) -> Outcome:
    """Build the C, run it and print its outputs.

    INPUTS are one .npy, raw .bin, .csv, .wav or picture file for each input, or one .npz file with
    them all. Real values are quantised for you. More files are more runs, which keep the state.
    """
    inputs = (*model.files_read, *click.get_current_context().params["inputs"])
    saved = OutputFile(output, inputs, (".npz",)) if output else None
    runs = model.run_named(cases) if cases else model.run_sequence([[]])
    report = run_report(model.build, runs)
    if saved:
        saved.write(outputs_archive(model.build.graph, runs))
    return Outcome(report, terminal.show_run)


@main.command("verify")
@reports
@takes_model
@with_options(BOARD_OPTIONS)
@takes_inputs
@click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the made-up inputs.")
@click.option(
    "--against",
    type=click.Choice(list(RUNTIMES), case_sensitive=False),
    help="Also compare the outputs with this runtime's.",
)
def verify_command(
    model: Model, cases: Mapping[str, Case], seed: int, against: str | None
) -> Outcome:
    """Build the C and compare each layer with the numpy reference.

    INPUTS are as for `run`, and may hold several cases. Without any, it makes up noisy, smooth
    and extreme ones.
    """
    report = model.verify_named(cases, seed, against)
    return Outcome(report, accuracy_text.show_verification, report["ok"])


@main.command("evaluate")
@reports
@takes_model
@with_options(BOARD_OPTIONS)
@with_options(DATA_OPTIONS)
@click.option("--baseline", type=PATH, metavar="MODEL", help="Compare with this one, on the host.")
@click.option("--min-accuracy", metavar="SHARE", help="Fail below this, as in 0.9 or 90%.")
def evaluate_command(model: Model, **arguments: Any) -> Outcome:
    """Run the C on every sample of DATA, and print its accuracy or error.

    DATA is an .npz file with the samples in x and any labels in y, or a folder of input files with
    a subfolder for each class.
    """
    report = model.evaluate(**those_given(arguments))
    return Outcome(report, accuracy_text.show_evaluation, report["ok"])


@main.command("quantize")
@reports
@takes_model
@with_options(DATA_OPTIONS)
@click.option("-o", "--output", required=True, type=PATH, metavar="FILE", help="Where to write.")
@click.option(
    "--activations",
    type=click.Choice(get_args(Activations), case_sensitive=False),
    help="The narrowest that layers get. Weights are int8 with either.  [default: int8]",
)
@click.option(
    "--max-error",
    metavar="SHARE",
    help="How far the outputs may be from the float model's.  [default: 10%]",
)
@click.option("--keep-float", multiple=True, metavar="LAYER", help="Leave this layer in float.")
@click.option("--int16", multiple=True, metavar="LAYER", help="Give this layer int16 activations.")
def quantize_command(model: Model, **arguments: Any) -> Outcome:
    """Write a float model as an integer one of the same format, calibrated on DATA.

    It is the cheapest mix of int8, int16 and float layers that was found within --max-error, or
    within a point of the float model's accuracy if DATA has labels. DATA is as for `evaluate`.
    """
    return Outcome(model.quantize(**those_given(arguments)), accuracy_text.show_quantization)


@main.command("bench")
@reports
@takes_model
@with_options(BOARD_OPTIONS)
@click.option(
    "--against",
    type=click.Choice(get_args(TimedRuntime), case_sensitive=False),
    help="Also time this runtime, if the target is this machine.",
)
def bench_command(model: Model, against: TimedRuntime | None) -> Outcome:
    """Count cycles, instructions, flash, RAM and stack on an emulated core.

    If the target is this machine, measure the wall time instead. With --port, measure the cycles
    on that board.
    """
    return Outcome(model.bench(against), bench_text.show_benchmark)


@main.command("inspect")
@reports
@takes_model
@click.option("--ir", is_flag=True, help="Print the simplified graph instead.")
@click.option("--after", metavar="PASS", help="Print the graph as this pass leaves it instead.")
@click.option(
    "--html",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Write a page instead, by default NAME.html.",
)
def inspect_command(model: Model, ir: bool, after: str | None, html: str | None) -> Outcome:
    """Show layers, kernels, memory, and whatever would stop a compile."""
    report = model.inspect()
    if html is not None:
        page = Path(html or f"{report['name']}.html")
        suffixes = (".html", ".htm") if html else None
        OutputFile(page, model.files_read, suffixes).write(inspection_page(report).encode())
        return Outcome({**report, "html": str(page)}, lambda _: click.echo(f"Wrote {page}."))
    if ir or after:
        graphs = model.analysis.after_pass
        if after and after not in graphs:
            raise Refusal(f"No pass named {after!r} ran. These did: {', '.join(graphs)}.")
        text = format_graph(graphs[after] if after else model.analysis.graph)
        return Outcome({**report, "ir": text}, lambda _: click.echo(text))
    return Outcome(report, terminal.show_inspection)


@main.command("diff")
@reports
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--markdown", is_flag=True, help="Print it for a pull request.")
@click.option(
    "--budget",
    multiple=True,
    metavar="WHAT=GROWTH",
    help="Fail only if ram, flash, code, cycles, macs, transfer or a memory grows by more, as "
    "in ram=1KiB or flash=2%. May be repeated.",
)
def diff_command(old: Path, new: Path, markdown: bool, budget: tuple[str, ...]) -> Outcome:
    """Say what changed between two generated folders."""
    budgets = {k.lower(): v for k, v in assignments("--budget", budget, "ram=1KiB").items()}
    report = diff_report(old, new, budgets)
    text = "\n".join((diff_text.as_markdown if markdown else diff_text.as_text)(report))
    return Outcome(
        report, lambda _: click.echo(text), not report["over_budget" if budget else "changed"]
    )


@main.command("path")
@click.argument("system", type=click.Choice(["cmake", "make"], case_sensitive=False))
def path_command(system: str) -> None:
    """Print the file that a CMake or Make project includes."""
    name = {"cmake": "lite2c.cmake", "make": "lite2c.mk"}[system]
    click.echo(Path(str(files("codegen.templates") / "build" / name)).as_posix())


@main.command("targets")
@reports
def targets_command() -> Outcome:
    """List the built-in targets."""
    return Outcome(targets_report(), terminal.show_targets)


@main.command("ops")
@reports
@click.option("--markdown", is_flag=True, help="Print the manual's page, with each kernel's rules.")
def ops_command(markdown: bool) -> Outcome:
    """List the supported operators, with their types on each back end."""
    report = ops_report(builtin_backends(load_target("host")))
    return Outcome(
        report, (lambda _: click.echo(operators_page(report))) if markdown else terminal.show_ops
    )
