"""What a kernel is: the contract between back ends, the planner and emission."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

from codegen.ir import Array, DType, Op, Tensor
from codegen.ir.geometry import Layout

if TYPE_CHECKING:
    from codegen.kernels.choice import Candidate, Choice

# The parameter that takes a kernel's output.
OUTPUT: Final = "out"
# Parameters that a multiply-accumulate reads together, so that separate banks make it faster.
MAC_OPERANDS: Final = ("in", "weights")


class TemplateText(str):
    """A template itself, where otherwise its path under `templates/` is given."""


@dataclass(frozen=True)
class Rule:
    """A condition for using a kernel. `statement` completes the sentence "It needs ..."."""

    statement: str
    holds: Callable[[Op], bool]


SPECIALISES = Rule("weights that are fixed when compiling", lambda op: op.specialises)
SYMMETRIC = Rule(
    "zero points of 0",
    lambda op: (
        not any(t.dtype is DType.INT16 and t.zero_point for t in (*op.present_inputs, op.output))
    ),
)


@dataclass(frozen=True)
class ArgumentRule:
    """The layers for which a kernel's code suits scales and zero points that are `Argument`s."""

    holds: Callable[[Op], bool]
    # Whether it then clamps only to the output's type, and leaves the activation for afterwards.
    only_saturates: bool = False


NUMBERS_ONLY = ArgumentRule(lambda op: False)
TAKES_ARGUMENTS = ArgumentRule(lambda op: True)


@dataclass(frozen=True, eq=False)
class Constant:
    """An array in flash that the kernel's function takes as the parameter `name`."""

    name: str
    data: Array
    # Set if a slice needs only its own part: `stride` elements for each output row, or for each
    # `Lowering.channel_block` output channels. The last part may be shorter.
    along: Literal["rows", "channels"] | None = None
    stride: int = 0
    # The bytes of the model's own tensors that this holds, as opposed to derived values.
    model_bytes: int = 0
    # `data` is [channel, ...], and each slice's part is stored as [..., channel].
    channels_last: bool = False
    # In bytes, if the array needs more than its type has.
    alignment: int = 1


@dataclass(frozen=True)
class Scratch:
    """Working memory, taken as the parameter `name`."""

    name: str
    dtype: DType
    count: int
    # Whether each call finds what the layer's last call left there.
    carried: bool = False


@dataclass(frozen=True)
class Speed:
    """A kernel's rough cycles from memory with no wait states."""

    per_mac: float = 0
    per_input: float = 0
    per_output: float = 20
    per_call: float = 30
    # Pixels that share each load of a weight, and the extra share of work for each one left over.
    tile: int = 1
    leftover: float = 0
    # Products that share each load of an input. Only estimates read this and `tile`.
    width: int = 1
    # The code that one call runs through, and may have to wait for. The default is of a nest's C.
    fetched_bytes: int = 300
    # Pixels that are made ready together, and then take each block of weights in turn.
    panel: int = 0
    per_panel: float = 0
    # The part of that which prepares weights. A slice of some channels pays only for its own.
    per_panel_for_weights: float = 0
    # Of the cycles above, those that make one window ready. Each slice of channels spends them.
    per_window: float = 0
    # A slice takes as long as if its columns were rounded up to a multiple of this.
    strip: int = 1
    # Of weights that each tile of a panel reads again, unless a cache holds them.
    block_bytes: int = 0
    # Of the packed weights, if that is not the model's own size.
    weight_bytes: int = 0
    # RAM that buys speed, and that another form of the kernel does without.
    spare_bytes: int = 0
    # More for each MAC, unless the weights are first copied to the memory that holds the inputs.
    # A load overlaps the load before it only if both read the same memory.
    per_mac_from_flash: float = 0
    # Whether it asks the data cache for its weights ahead of their use.
    preloads: bool = False

    def scaled(self, factor: float) -> "Speed":
        """On a core that takes `factor` times the cycles for the same work."""
        names = ["per_mac", "per_input", "per_output", "per_call"]
        names += ["per_panel", "per_panel_for_weights", "per_window"]
        return replace(self, **{name: factor * getattr(self, name) for name in names})


@dataclass(frozen=True, eq=False)
class Lowering:
    """A kernel, specialised for one layer.

    The template is the body of a C function whose parameters are the inputs, `out`, the constants,
    the scratch, the state, and those of the layout's arguments that differ between calls.
    """

    template: str
    layout: Layout
    # The tensors read at run time, by parameter name, in the order of the layout's regions.
    inputs: Mapping[str, Tensor]
    parameters: Mapping[str, object] = field(default_factory=dict)
    constants: tuple[Constant, ...] = ()
    scratch: tuple[Scratch, ...] = ()
    # What the kernel keeps between runs, with its first values. Such a layer must be one call.
    state: Mapping[str, Array] = field(default_factory=dict)
    # A slice starts at a multiple of this many output channels.
    channel_block: int = 1
    # Whether a slice may be some of the rows or columns, and not only some of the channels.
    splits_image: bool = True
    # Parameters that the kernel can use only in fast memory.
    fast: frozenset[str] = frozenset()
    # Whether the function returns a status, which is 0 for success.
    can_fail: bool = False
    # Inputs that `out` may lie exactly on top of.
    in_place: frozenset[str] = frozenset()
    # Whether that holds only for one whole call, which reads each part before it writes there.
    in_place_whole: bool = False
    # For a layer whose every output needs the whole input: a form that takes it piece by piece.
    in_pieces: "Lowering | None" = None
    # Of a region: its layers, and those of their outputs that it hands back.
    mapped: tuple["Choice", ...] = ()
    results: tuple[Tensor, ...] = ()

    @property
    def mappers(self) -> list["Candidate"]:
        return [choice.candidates[0] for choice in self.mapped]


class Form(NamedTuple):
    """One way for a kernel to run one layer."""

    speed: Speed
    lower: Callable[[Op], Lowering]


@dataclass(frozen=True)
class Kernel:
    name: str
    # Builtin or custom operator names.
    operators: tuple[str, ...]
    # Names of the operators' signatures, such as "int8".
    signatures: tuple[str, ...]
    lower: Callable[[Op], Lowering]
    rules: tuple[Rule, ...] = ()
    # Steps by which a vendor's integer arithmetic may differ from the reference.
    tolerance: int = 0
    speed: Speed = field(default_factory=Speed)
    # Of a mapper: the back end whose graph its template adds the layer to, in C++.
    maps_to: str = ""
    # If its speed depends on the layer, or it can trade memory for time.
    forms: Callable[[Op], Iterable[Form]] | None = None
    arguments: ArgumentRule = NUMBERS_ONLY

    def fitted(self, op: Op) -> list["Kernel"]:
        if not self.forms:
            return [self]
        return [replace(self, speed=speed, lower=own, forms=None) for speed, own in self.forms(op)]

    def unmet_rule(self, op: Op) -> Rule | None:
        """The first rule that `op` breaks. A rule may assume the ones before it."""
        return next((rule for rule in self.rules if not rule.holds(op)), None)
