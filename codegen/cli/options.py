"""The options that several commands take."""

import functools
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from codegen.cli.outcome import Outcome
from codegen.driver import api
from codegen.driver.settings import Settings
from codegen.harness.inputs.fitting import FileHints
from codegen.ir import Rounding
from codegen.support.errors import Refusal
from codegen.target.options import Arena, Goal, Package, Weights

PATH = click.Path(path_type=Path)

_Command = Callable[..., Outcome]


def _one_of(values: type[StrEnum]) -> click.Choice[str]:
    return click.Choice([value.value for value in values], case_sensitive=False)


def _repeated(
    name: str, metavar: str, text: str, kind: Any = str
) -> Callable[[_Command], _Command]:
    return click.option(
        name, multiple=True, type=kind, metavar=metavar, help=f"{text} May be repeated."
    )


_MODEL_OPTIONS = (
    click.argument("model", type=PATH),
    click.option("--name", help="Prefix of files and symbols.  [default: the file's stem]"),
    click.option(
        "--target",
        metavar="NAME|FILE.toml",
        help="One of `lite2c targets`, or a file that extends one.  [default: host]",
    ),
    _repeated("--memory", "NAME=SIZE", "Set one memory's size, as in x=8KiB."),
    click.option("--clock", metavar="RATE", help="The core's clock, as in 120MHz, to give times."),
    click.option("--kernels", metavar="NAME", help="Prefer this back end, such as portable."),
    click.option(
        "--optimize",
        type=_one_of(Goal),
        help="The default, speed, still takes every saving of RAM that costs under 2%.",
    ),
    click.option("--ram", metavar="SIZE", help="Take the fastest plan whose static RAM fits."),
    click.option(
        "--rounding",
        type=_one_of(Rounding),
        help="Whose bits integer layers give.  [default: onnx for an ONNX file, else tflm]",
    ),
    click.option("--signature", help="The entry point to compile.  [default: the first subgraph]"),
    _repeated("--input-shape", "NAME=1x16x3", "Fix an input's open dimensions."),
    _repeated("--fix-input", "NAME=VALUE", "Make an input a constant."),
    click.option("--outputs", metavar="A,B,...", help="End the model at these tensors."),
    _repeated("--state", "IN=OUT", "Keep output OUT as the next run's input IN."),
    click.option(
        "--stream",
        type=int,
        metavar="N",
        help="Input 0 is a sliding window. Take only its N newest positions in each run.",
    ),
    click.option("--stream-axis", type=int, metavar="A", help="Of time in input 0.  [default: 1]"),
    click.option("--stream-rate", metavar="RATE", help="Positions in a second, as in 16kHz."),
    click.option("--integer-io", is_flag=True, help="Drop quantise and dequantise at the ends."),
    click.option("--channels-last", is_flag=True, help="Take an ONNX model's images as NHWC."),
    _repeated("--plugin", "FILE.py", "Load your own operators or kernels.", PATH),
    click.option("--keep-io", is_flag=True, help="Give every input and output its own memory."),
    click.option("--keep-channels", is_flag=True, help="Compute channels that change nothing too."),
    click.option(
        "--arena",
        type=_one_of(Arena),
        help="With caller, NAME_bind takes the scratch. With instance, a NAME_t holds all that is "
        "written.  [default: static]",
    ),
    click.option("--input-rows", is_flag=True, help="Ask NAME_read_rows for the input's rows."),
    click.option(
        "--step-cycles", metavar="N", help="Add NAME_step, which runs at most N cycles at a time."
    ),
    click.option(
        "--weights",
        type=_one_of(Weights),
        help="With separate, they go to a file that is loaded at run time.  [default: linked]",
    ),
    _repeated("--vendor-include", "DIR", "Headers of a vendor's library, to run the C.", PATH),
    _repeated("--vendor-lib", "FILE", "Run the C on this build of a vendor's library.", PATH),
)
EXTRAS = (
    click.option("--self-test", is_flag=True, help="Add a test to run on the device."),
    click.option("--monitor", is_flag=True, help="Add what a firmware needs to serve --port."),
    _repeated("--package", "|".join(Package), "Make the folder a package.", _one_of(Package)),
)
BOARD_OPTIONS = (
    click.option(
        "--port",
        metavar="PORT",
        help="Use the board on this serial device or pyserial URL. See `compile --monitor`.",
    ),
    click.option("--baud", type=int, metavar="RATE", help="The port's rate.  [default: 115200]"),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="How long the board may be silent.  [default: 8, and at least 15 during a run]",
    ),
)
_HINT_OPTIONS = (
    click.option(
        "--values",
        type=click.Choice(["real", "stored"], case_sensitive=False),
        help="What the numbers for a quantised input are.  [default: floats are real]",
    ),
    click.option(
        "--pixel-range",
        type=float,
        nargs=2,
        metavar="BLACK WHITE",
        help="The real values that a picture's pixels run between.",
    ),
)
_INPUT_OPTIONS = (
    click.argument("inputs", nargs=-1, type=PATH),
    *_HINT_OPTIONS,
    click.option(
        "--hop",
        type=click.IntRange(1),
        metavar="N",
        help="Cut a long recording into runs that start N samples or rows apart.",
    ),
)
DATA_OPTIONS = (
    click.argument("data", type=PATH),
    click.option("--classes", metavar="A,B,...", help="Their names, in the model's order."),
    *_HINT_OPTIONS,
)


def with_options(
    options: Iterable[Callable[[_Command], _Command]],
) -> Callable[[_Command], _Command]:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(list(options)), command)


def assignments(option: str, texts: Iterable[str], example: str) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    for name, equals, value in pairs:
        if not name:
            raise Refusal(
                f"{option} {equals}{value} lacks a name or a value. Write it as in {example}."
            )
    return {name.strip(): value for name, _, value in pairs}


def those_given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def takes_model(command: _Command) -> _Command:
    """Adds MODEL and its options, and hands the command the loaded model."""

    @with_options(_MODEL_OPTIONS)
    @functools.wraps(command)
    def wrapper(model: Path, **arguments: Any) -> Outcome:
        given = {key: arguments.pop(key, None) for key in Settings.model_fields}
        given["memory"] = assignments("--memory", given["memory"], "ram=64KiB")
        given["input_shape"] = assignments("--input-shape", given["input_shape"], "audio=1x16x3")
        return command(api.load(model, **those_given(given)), **arguments)

    return wrapper


def takes_inputs(command: _Command) -> _Command:
    """Adds INPUTS and their options, and hands the command the named cases."""

    @with_options(_INPUT_OPTIONS)
    @functools.wraps(command)
    def wrapper(
        model: api.Model,
        inputs: tuple[Path, ...],
        values: str | None,
        pixel_range: tuple[float, float] | None,
        hop: int | None,
        **arguments: Any,
    ) -> Outcome:
        if hop and not inputs:
            raise Refusal("--hop cuts a recording, and none was given. Name its file.")
        cases = model.read_cases(inputs, FileHints(values, pixel_range), hop)
        return command(model, cases, **arguments)

    return wrapper
