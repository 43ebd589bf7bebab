"""What a target states: a chip's memories, core, back ends, toolchain and emulator."""

import re
from collections.abc import Mapping
from typing import Annotated, Final, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from codegen.support import limits
from codegen.target.timings import ASSUMED_TIMINGS, TIMINGS, Timings

# It holds the model's ends, and any tensor.
MAIN_MEMORY: Final = "ram"
# Under --arena caller: the part of it that stays static, because it lasts from run to run.
KEPT_MEMORY: Final = "kept"
# It holds the code. In a schedule it stands for any constant memory.
FLASH: Final = "flash"
# Any other memory has a role, and is a fast bank unless it says otherwise.
SLOW_MEMORIES: Final = (FLASH, MAIN_MEMORY, KEPT_MEMORY)

# Names and sections that suggest a role, and what to call such a memory. QSPI RAM is RAM.
_HINTS = (
    ("slow", "external RAM", r"(ps|sd|spi|hyper|octal?|ext[a-z]*)_?s?ram|ddr|ext_?mem|f[s]?mc"),
    ("constant", "flash", r"flash|[qox]spi|xip|rodata|(?<![a-z])([di]?rom|nor|mram)(?![a-z])"),
)


_UNITS = {"": 1, "b": 1, "kib": 2**10, "mib": 2**20}
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def parse_size(text: str) -> float:
    """Bytes in a size such as 4096, 0x1000, "8KiB" or "1.5 MiB"."""
    match = re.fullmatch(r"(0x[0-9a-f]+|\d+(?:\.\d+)?)\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{text!r} is not a size: write bytes, KiB or MiB, as in 4096 or 8KiB")
    number = int(match[1], 16) if match[1].startswith("0x") else float(match[1])
    return number * _UNITS[match[2]]


def parse_clock(text: str) -> int:
    """Hertz in a rate such as "120MHz" or "32.768 kHz"."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([kmg]?)(?:hz)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a rate: write it as in 120MHz")
    return round(float(match[1]) * _PREFIXES[match[2]])


def _checked_clock(value: object) -> object:
    hertz = parse_clock(value) if isinstance(value, str) else value
    if isinstance(hertz, int) and not 10**3 <= hertz <= 10**10:
        raise ValueError(f"{value!r} is not from 1kHz to 10GHz: give the unit, as in 120MHz")
    return hertz


_FROM_TEXT = BeforeValidator(lambda value: parse_size(value) if isinstance(value, str) else value)
_LOWER = BeforeValidator(lambda value: str(value).lower())
Size = Annotated[int, _FROM_TEXT, Field(ge=0, le=limits.MEMORY_BYTES)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Memory(_Table):
    # No size means as much as the model needs.
    size: Size | None = None
    section: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.]+$")] | None = None
    alignment: Literal[4, 8, 16, 32, 64] = 4
    # Cycles that the core waits for each read that misses the caches.
    wait_states: Annotated[int, Field(ge=0, le=1000)] = 0
    # Bytes that one read brings.
    line: Annotated[Literal[4, 8, 16, 32, 64, 128], _FROM_TEXT] = 4
    # Whether the next line of code is read ahead.
    prefetch: bool = False
    code_cache: Size = 0
    data_cache: Size = 0
    role: Annotated[Literal["fast", "slow", "constant"], _LOWER] | None = None
    # Whether a word or a halfword may be read and written at any address. None leaves it to `role`.
    unaligned_access: bool | None = None

    @property
    def takes_unaligned(self) -> bool:
        """External RAM is often mapped as device memory, where an unaligned access faults."""
        return self.role != "slow" if self.unaligned_access is None else self.unaligned_access

    @property
    def price(self) -> float:
        """Cycles of waiting for each byte of a long run."""
        return self.wait_states / self.line


class XtensaTools(_Table):
    """What finishes the work of a clang that can only compile for Xtensa."""

    assembler: str
    linker: str


class Toolchain(_Table):
    compiler: str
    # For the graph of a vendor's C++ library.
    cpp_compiler: str | None = None
    flags: tuple[str, ...] = ()
    # A command that runs the toolchain's programs on this machine.
    runner: tuple[str, ...] = ()
    xtensa: XtensaTools | None = None
    # What this machine's x86 processor must have to run them, as GCC's -m flags name it.
    cpu_features: tuple[Annotated[str, Field(pattern=r"^[a-z0-9.]+$")], ...] = ()
    # What a user who lacks the compiler is told to install.
    packages: str

    @property
    def other_programs(self) -> list[str]:
        """Those that building and running need, besides the compiler."""
        later = (self.xtensa.assembler, self.xtensa.linker) if self.xtensa else ()
        return list(filter(None, (self.cpp_compiler, *later, *self.runner[:1])))


class Emulator(_Table):
    """A QEMU machine, and the start-up code under `targets/boards` that runs on it."""

    program: str
    packages: str
    machine: str
    options: tuple[str, ...] = ()
    # For a machine whose reset forgets the entry point that QEMU's -kernel gave it.
    needs_loader: bool = False
    board: str
    code_origin: int
    code_size: Size
    ram_origin: int
    ram_size: Size
    counter_address: int = 0
    counter_hz: int


class Core(_Table):
    """What the kernels are fitted to. None of it changes a result."""

    # Those that a compiler can use freely.
    registers: Annotated[int, Field(ge=8, le=64)] = 14
    float_registers: Annotated[int, Field(ge=0, le=64)] = 16
    # Whether one instruction gives the top half of a 64-bit product.
    long_multiply: bool = True
    # Whether one instruction multiplies and adds.
    multiply_add: bool = True
    # Whether a signed byte at a fixed offset loads as cheaply as an unsigned one.
    signed_byte_loads: bool = True
    unaligned_words: bool = True
    # Whether a load can issue together with a multiply.
    dual_issue: bool = False
    # Whether NEON has SDOT, which multiplies bytes four to a lane.
    dot_product: bool = False
    # Whether each frame has room for the core to spill a window of registers, as on Xtensa.
    register_windows: bool = False
    # Whether the firmware keeps r9 for itself, so that no assembly may use it.
    reserves_r9: bool = False
    # Whether the assembly's sections are marked as code that is never read as data.
    execute_only: bool = False
    # The bytes that C compiles to, as a multiple of those in Thumb-2.
    code_factor: Annotated[float, Field(ge=0.1, le=10)] = 1
    # The core whose instruction timings the estimate and `bench` go by.
    timings: (
        Annotated[
            Literal[
                "cortex-m0plus",
                "cortex-m4",
                "cortex-m33",
                "cortex-m7",
                "cortex-m55",
                "esp32",
                "esp32s3",
                "cortex-a53",
                "cortex-a76",
                "x86-64",
            ],
            _LOWER,
        ]
        | None
    ) = None

    @property
    def table(self) -> Timings:
        return TIMINGS[self.timings] if self.timings else ASSUMED_TIMINGS

    @property
    def pipelines_within_a_memory(self) -> bool:
        """Whether a load overlaps the one before it only if both read the same memory."""
        return self.table.pipelines_loads and not self.table.pipelines_across_memories


class Mli(_Table):
    """How embARC MLI is built for a core."""

    version: Annotated[Literal["1.1", "2.0"], BeforeValidator(str)] = "2.0"
    rounding: Literal["convergent", "up"] = "convergent"
    # "xy" lets convolutions and fully connected layers write to slow memory. "vccm" does not.
    placement: Literal["xy", "vccm", "any"] = "xy"
    accumulator_bits: Literal[16, 20, 24, 32] = 32


class Acl(_Table):
    """How data is held inside Arm Compute Library's part of a model."""

    layout: Annotated[Literal["nhwc", "nchw"], _LOWER] = "nhwc"


class Target(_Table):
    name: Annotated[str, Field(pattern=r"^[\w.+-]+$")]
    description: str = ""
    # In hertz. It only turns cycles into time.
    clock: Annotated[int, BeforeValidator(_checked_clock)] | None = None
    # Tried in order, and followed by `portable`.
    backends: tuple[str, ...] = ()
    memories: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], Memory]
    # Whether copies can run while the core computes.
    dma: bool = False
    # ESP-IDF's name for the chip, if it is Espressif's.
    idf_target: Annotated[str, Field(pattern=r"^[a-z0-9]+$")] | None = None
    acl: Acl = Acl()
    core: Core = Core()
    mli: Mli = Mli()
    toolchain: Toolchain
    # With no emulator, the toolchain's programs run on this machine.
    emulator: Emulator | None = None

    @field_validator("memories")
    @classmethod
    def _are_complete(cls, memories: dict[str, Memory]) -> dict[str, Memory]:
        memories = {**memories, FLASH: memories.get(FLASH, Memory())}
        for role in ("fast", "slow", "constant"):
            if len(_with_role(memories, role)) > limits.BANKS:
                raise ValueError(
                    f"there may be at most {limits.BANKS} besides {MAIN_MEMORY} and {FLASH} "
                    f"whose role is {role}"
                )
        for name, roles in ((FLASH, ("fast", "slow")), (MAIN_MEMORY, ("slow", "constant"))):
            if name in memories and memories[name].role in roles:
                raise ValueError(
                    f"memories.{name} cannot be {memories[name].role}: "
                    "give that memory another name"
                )
        if KEPT_MEMORY in memories:
            raise ValueError(f"the name {KEPT_MEMORY} is lite2c's own")
        for name, memory in _with_role(memories, "fast").items():
            for key in ("size", "section"):
                if getattr(memory, key) is None:
                    hint = f". {doubt}" if (doubt := doubt_about_role(name, memory)) else ""
                    raise ValueError(
                        f"memories.{name}.{key} is missing, and a fast bank needs it{hint}"
                    )
        # Without a section, an array would lie unnoticed in the chip's own memory.
        return {
            name: memory.model_copy(update={"section": f".{name}"})
            if name not in SLOW_MEMORIES and memory.section is None
            else memory
            for name, memory in memories.items()
        }

    @property
    def ram(self) -> Memory:
        return self.memories[MAIN_MEMORY]

    @property
    def flash(self) -> Memory:
        """What costs take any constant to lie in, whatever its size: the slowest place for one."""
        code, others = self.memories[FLASH], _with_role(self.memories, "constant").values()
        slowest = max(others, key=lambda memory: memory.price, default=code)
        return slowest.model_copy(update={"size": None, "code_cache": code.code_cache})

    @property
    def banks(self) -> dict[str, int]:
        """The size of each fast memory."""
        return {name: m.size or 0 for name, m in _with_role(self.memories, "fast").items()}

    @property
    def slow(self) -> dict[str, Memory]:
        """Where what `ram` cannot hold goes, the fastest first."""
        return dict(sorted(_with_role(self.memories, "slow").items(), key=lambda m: m[1].price))

    @property
    def constant(self) -> dict[str, Memory]:
        return {FLASH: self.memories[FLASH], **_with_role(self.memories, "constant")}

    @property
    def weight_memories(self) -> dict[str, Memory]:
        """The constant ones, in the order in which they are filled. Beside another, `flash` is
        the code's, and the last resort unless its size says how much the weights may have."""
        return dict(
            sorted(
                self.constant.items(),
                key=lambda m: (m[0] == FLASH and m[1].size is None, m[1].price, m[1].size is None),
            )
        )

    @property
    def writable(self) -> dict[str, Memory]:
        return {name: m for name, m in self.memories.items() if name not in self.constant}


def _with_role(memories: Mapping[str, Memory], role: str) -> dict[str, Memory]:
    others = ((name, memory) for name, memory in memories.items() if name not in SLOW_MEMORIES)
    return {name: memory for name, memory in others if (memory.role or "fast") == role}


def doubt_about_role(name: str, memory: Memory) -> str | None:
    """If a memory has no role, and does not look like what it is then taken for."""
    for role, kind, pattern in () if memory.role else _HINTS:
        if re.search(pattern, f"{name} {memory.section or ''}".lower()):
            if name == MAIN_MEMORY:
                return (
                    f"memories.{name} looks like {kind}, and takes the whole arena. Make that a "
                    f'memory of its own with role = "{role}", or add role = "fast" to keep it so.'
                )
            return (
                f"memories.{name} looks like {kind}, but has no role, so it is taken for a fast "
                f'bank and written to. Add role = "{role}", or role = "fast" if it is one.'
            )
    return None
