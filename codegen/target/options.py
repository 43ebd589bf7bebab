"""What the user asked for, apart from the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from codegen.ir import Rounding, Shape
from codegen.target import FLASH, MAIN_MEMORY, Memory, Target


class Goal(StrEnum):
    SPEED = "speed"
    RAM = "ram"
    FLASH = "flash"


class Arena(StrEnum):
    STATIC = "static"
    CALLER = "caller"
    INSTANCE = "instance"


class Weights(StrEnum):
    LINKED = "linked"
    SEPARATE = "separate"


class Package(StrEnum):
    ARDUINO = "arduino"
    ESP_IDF = "esp-idf"
    PLATFORMIO = "platformio"
    ZEPHYR = "zephyr"


@dataclass(frozen=True)
class Stream:
    """Input 0 is a window that slides along `axis`, by `hop` positions in each run."""

    hop: int
    axis: int = 1
    # Positions of that axis in a second, if the user has said.
    rate: float | None = None


@dataclass(frozen=True)
class Port:
    """The serial line to a board whose firmware has the monitor."""

    # A device, or one of pyserial's URLs.
    name: str
    baud: int = 115_200
    # The seconds for which the board may be silent, if the user has said.
    timeout: float | None = None


@dataclass(frozen=True)
class Options:
    name: str
    target: Target
    rounding: Rounding = Rounding.TFLM
    keep_io: bool = False
    # Whether channels that make no difference are still computed.
    keep_channels: bool = False
    # Whether code may depend on the values of weights, as dropped channels and short rescales do.
    specialises: bool = True
    # A back end to try before, and in place of, the target's own.
    kernels: str | None = None
    # A vendor's library that the user has built, for running the C. These do not change the C.
    vendor_includes: tuple[Path, ...] = ()
    vendor_libraries: tuple[Path, ...] = ()
    # The board that runs the C, in place of this machine or an emulator. It does not change the C.
    port: Port | None = None
    goal: Goal = Goal.SPEED
    # The most static RAM, over all memories.
    ram: int | None = None
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    # By name: each input that becomes a constant, with one value for all of it or one for each.
    fixed_inputs: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # The names of the tensors at which the model ends, if not at its own outputs.
    outputs: tuple[str, ...] = ()
    # By name: each input that becomes state, with the output that is its next value.
    state: Mapping[str, str] = field(default_factory=dict)
    stream: Stream | None = None
    integer_io: bool = False
    channels_last: bool = False
    arena: Arena = Arena.STATIC
    # Whether a run asks the user for the rows of input 0 as it needs them.
    input_rows: bool = False
    # The most estimated cycles in one call of `NAME_step`, if the C is to have that function.
    step_cycles: int | None = None
    weights: Weights = Weights.LINKED
    # Extras in the output folder. These do not change the model's C.
    self_test: bool = False
    monitor: bool = False
    packages: tuple[Package, ...] = ()

    def for_body(self, keep_io: bool) -> "Options":
        """A loop or a branch is planned in one piece of memory, of whatever size it needs."""
        frame = Memory(alignment=self.target.ram.alignment)
        memories = {MAIN_MEMORY: frame, FLASH: self.target.flash}
        target = self.target.model_copy(update={"memories": memories})
        goal = self.goal if self.ram is None else Goal.RAM
        whole = replace(self, ram=None, arena=Arena.STATIC, input_rows=False, step_cycles=None)
        return replace(whole, target=target, keep_io=keep_io, goal=goal, stream=None)
