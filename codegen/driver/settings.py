"""A model's options as users write them: on the command line, in lite2c.toml, or in Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict, TypeVar

from numpy.typing import ArrayLike
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    ValidationError,
)

from codegen.driver.spellings import (
    cycles_in,
    names_in,
    outputs_by_input,
    ram_size_in,
    rate_in,
    shape_in,
    values_by_input,
)
from codegen.frontend.onnx import is_onnx
from codegen.harness.inputs.fitting import FileHints
from codegen.ir import Rounding
from codegen.support.errors import Refusal, describe_faults
from codegen.support.names import checked_name, default_name
from codegen.target import load_target
from codegen.target.options import Arena, Goal, Options, Package, Port, Stream, Weights

File = str | PathLike[str]

_T = TypeVar("_T")
_Word = Annotated[_T, BeforeValidator(lambda v: v.lower() if isinstance(v, str) else v)]
# As text, True is no number. As it stands, it would be taken for 1.
_Whole = Annotated[int, BeforeValidator(str)]
_Several = Annotated[
    tuple[_T, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)
]


class Keywords(TypedDict, total=False):
    """The command line's options, with underscores for hyphens."""

    name: str
    target: File
    memory: Mapping[str, int | str]
    clock: int | str
    kernels: str
    optimize: Literal["speed", "ram", "flash"]
    ram: int | str
    rounding: Literal["tflm", "litert", "onnx"]
    signature: str
    input_shape: Mapping[str, Sequence[int] | str]
    fix_input: Mapping[str, ArrayLike] | Sequence[str]
    outputs: Sequence[str] | str
    state: Mapping[str, str] | Sequence[str]
    stream: int
    stream_axis: int
    stream_rate: float | str
    integer_io: bool
    channels_last: bool
    plugin: Sequence[File]
    keep_io: bool
    keep_channels: bool
    arena: Literal["static", "caller", "instance"]
    input_rows: bool
    step_cycles: int | str
    weights: Literal["linked", "separate"]
    self_test: bool
    monitor: bool
    package: Sequence[Literal["arduino", "esp-idf", "platformio", "zephyr"]]
    vendor_include: Sequence[File]
    vendor_lib: Sequence[File]
    port: File
    baud: int
    timeout: float


class DataKeywords(TypedDict, total=False):
    """The options that say how to read a data set."""

    classes: Sequence[str] | str
    values: Literal["real", "stored"]
    pixel_range: tuple[float, float]


class _Checked(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(keywords)
        except ValidationError as error:
            faults = describe_faults(error)
            raise Refusal(f"The options are not valid:{faults}\nSee docs/usage.md.") from error


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if "" in names or len(set(names)) < len(names):
        raise ValueError("each class needs a name of its own")
    return names


class DataSettings(_Checked):
    """`DataKeywords`, checked."""

    classes: Annotated[tuple[str, ...], BeforeValidator(names_in), AfterValidator(_distinct)] = ()
    values: _Word[Literal["real", "stored"] | None] = None
    pixel_range: tuple[float, float] | None = None

    @property
    def hints(self) -> FileHints:
        return FileHints(self.values, self.pixel_range)


class Settings(_Checked):
    """`Keywords`, checked."""

    name: str | None = None
    target: Path = Path("host")
    memory: dict[str, int | str] = {}
    clock: int | str | None = None
    kernels: _Word[str | None] = None
    optimize: _Word[Goal] = Goal.SPEED
    ram: int | str | None = None
    rounding: _Word[Rounding | None] = None
    signature: str | None = None
    input_shape: dict[str, tuple[int, ...] | str] = {}
    fix_input: Annotated[dict[str, tuple[int | float, ...]], BeforeValidator(values_by_input)] = {}
    outputs: Annotated[tuple[str, ...], BeforeValidator(names_in)] = ()
    state: Annotated[dict[str, str], BeforeValidator(outputs_by_input)] = {}
    stream: _Whole | None = None
    stream_axis: _Whole | None = None
    stream_rate: StrictInt | StrictFloat | str | None = None
    integer_io: bool = False
    channels_last: bool = False
    plugin: _Several[Path] = ()
    keep_io: bool = False
    keep_channels: bool = False
    arena: _Word[Arena] = Arena.STATIC
    input_rows: bool = False
    step_cycles: StrictInt | str | None = None
    weights: _Word[Weights] = Weights.LINKED
    self_test: bool = False
    monitor: bool = False
    package: _Several[_Word[Package]] = ()
    vendor_include: _Several[Path] = ()
    vendor_lib: _Several[Path] = ()
    # As a Path, a URL would lose one of its slashes.
    port: Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)] | None = (
        None
    )
    baud: Annotated[_Whole, Field(gt=0, lt=2**31)] | None = None
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    def for_baseline(self) -> "Settings":
        """What decides a model's ends and its meaning, on the host's own kernels."""
        kept = {
            "signature",
            "input_shape",
            "fix_input",
            "outputs",
            "state",
            "channels_last",
            "plugin",
            "rounding",
        }
        # Under --state a sample is a run, and so a hop. Otherwise it is a whole window.
        kept |= {"stream", "stream_axis"} if self.state else set()
        return Settings.of(self.model_dump(include=kept))

    def _outputs(self) -> tuple[str, ...]:
        """Those that --outputs names, and the state's next values, which it need not name."""
        unnamed = dict.fromkeys(name for name in self.state.values() if name not in self.outputs)
        return (*self.outputs, *unnamed) if self.outputs else ()

    def _stream(self) -> Stream | None:
        if self.stream is None:
            if (self.stream_axis, self.stream_rate) != (None, None):
                option = "--stream-rate" if self.stream_axis is None else "--stream-axis"
                raise Refusal(f"{option} describes a stream. Give its hop too, as in --stream 1.")
            return None
        if self.stream < 1:
            raise Refusal(f"--stream {self.stream} is not a count. Give a whole number from 1 up.")
        if self.input_rows:
            raise Refusal(
                "--stream does not work with --input-rows, since a run then takes only a hop of "
                "input 0. Leave one of them out."
            )
        rate = None if self.stream_rate is None else rate_in(str(self.stream_rate))
        return Stream(self.stream, 1 if self.stream_axis is None else self.stream_axis, rate)

    def _port(self) -> Port | None:
        if self.input_rows and (self.monitor or self.port is not None):
            raise Refusal(
                f"{'--monitor' if self.monitor else '--port'} does not work with --input-rows, "
                "since the rows come from your own function and not from the PC. Leave one of "
                "them out."
            )
        if self.port is not None:
            return Port(self.port, self.baud or Port.baud, self.timeout)
        if self.baud or self.timeout:
            option = "--baud" if self.baud else "--timeout"
            raise Refusal(f"{option} is for a board. Name its port too, as in --port /dev/ttyACM0.")
        return None

    def options(self, model: Path) -> Options:
        if self.weights is Weights.SEPARATE and (self.plugin or self.self_test):
            option = "--plugin, whose code" if self.plugin else "--self-test, whose C"
            raise Refusal(
                f"--weights separate does not work with {option} can depend on the weights' "
                "values. Leave one of them out."
            )
        sizes = {memory: str(size) for memory, size in self.memory.items()}
        return Options(
            name=default_name(model) if self.name is None else checked_name(self.name),
            target=load_target(str(self.target), sizes, self.clock),
            rounding=self.rounding or default_rounding(model),
            keep_io=self.keep_io,
            keep_channels=self.keep_channels,
            kernels=self.kernels,
            vendor_includes=self.vendor_include,
            vendor_libraries=self.vendor_lib,
            port=self._port(),
            goal=self.optimize,
            ram=None if self.ram is None else ram_size_in(str(self.ram)),
            input_shapes={name: shape_in(name, sizes) for name, sizes in self.input_shape.items()},
            fixed_inputs=self.fix_input,
            outputs=self._outputs(),
            state=self.state,
            stream=self._stream(),
            integer_io=self.integer_io,
            channels_last=self.channels_last,
            arena=self.arena,
            input_rows=self.input_rows,
            step_cycles=None if self.step_cycles is None else cycles_in(str(self.step_cycles)),
            weights=self.weights,
            specialises=self.weights is Weights.LINKED,
            self_test=self.self_test,
            monitor=self.monitor,
            packages=tuple(sorted(set(self.package))),
        )


def default_rounding(model: Path) -> Rounding:
    """That of the runtime which the file was made for."""
    return Rounding.ONNX if is_onnx(model) else Rounding.TFLM
