"""What an instruction set gives the nests: small functions that know nothing of layers."""

from collections.abc import Callable, Hashable, Iterable, MutableMapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.protocol import NUMBERS_ONLY, ArgumentRule, Form, Kernel, Lowering, Rule, Speed
from codegen.target import Core

# The signatures of layers with weights that integer tiles can take.
INTEGER_TYPES = ("int8", "uint8", "int16", "int8 by int4", "int16 by int4")


class Blocks(NamedTuple):
    """A stream: a constant that a tile reads in order, with a part for each block of channels."""

    name: str
    parts: list[Array]
    # Bytes of the model's own tensors that it holds, as opposed to padding and derived values.
    model_bytes: int
    # Whether it has only one part, which every block reads.
    is_shared: bool = False

    @property
    def block_size(self) -> int:
        return 0 if self.is_shared else self.parts[0].size


def as_words(parts: Iterable[Array]) -> Array:
    """The bytes of these arrays, end to end, as a block of words."""
    return np.frombuffer(b"".join(part.tobytes() for part in parts), "<u4")


class Movers(NamedTuple):
    """The helpers that copy and fill a tile's input in scratch, as in im2col.

    For `product` they are copy(to, from, count) and fill(to, value, count), and where one is not
    named, memcpy or memset does its work. The nests of `strips.py` and `columns.py` use only
    `copy`, and each gives its signature.
    """

    copy: str = ""
    fill: str = ""
    # copy_rows(to, from) copies a whole window. It is used where `takes_rows` holds of the length
    # of one contiguous run of the window, and that of the whole. It also interleaves, if they do.
    copy_rows: str = ""
    takes_rows: Callable[[int, int], bool] = lambda run, length: False
    # The type of the scratch, if they widen the values.
    dtype: DType | None = None
    # Elements of scratch past the last window that these helpers and the tile may touch.
    slack: int = 0
    # Whether their pointers and counts are in bytes, whatever the values' type.
    in_bytes: bool = False
    # If not 0, they widen to halfwords and interleave a tile's pixels word by word. Each window is
    # padded to a multiple of this many values.
    interleave: int = 0
    # Where they do not interleave: each window in scratch starts on a multiple of this many values.
    spacing: int = 1
    # copy_block(to, from) copies a block of weights to RAM.
    copy_block: str = ""
    # If not 0, that copy is this many times as large, and the tile can read no other weights. Every
    # block of the first stream must then have the same size.
    expansion: int = 0
    # Given the same two lengths: whether the tile can read a window that has no padding where it
    # lies in the input, as `GemmTile.strides` describes.
    reads_runs: Callable[[int, int], bool] = lambda run, length: False


class Packing(NamedTuple):
    """One layer's weights as a tile takes them, and the shape that suits the layer."""

    # What the tile's code depends on. The nest hands it back in its contract.
    tile: Hashable
    streams: list[Blocks]
    # The channels in a whole block of the streams, and the pixels of a whole tile.
    width: int
    pixels: int = 1
    movers: Movers = Movers()
    # For sparse or narrow weights: the words of each block, once `copy_block` has expanded it.
    expanded: tuple[int, ...] = ()
    # That helper's parameters.
    stored_as: tuple[tuple[str, Hashable], ...] = ()
    # Takes the place of `tile` if a panel is one tile, so that a call for whole tiles has only one.
    only_tile: Hashable = None
    # Takes its place if each block of weights is first copied to RAM.
    copied_tile: Hashable = None


@dataclass(frozen=True)
class Geometry:
    """The shape of a microkernel's work. Nests lay out loops and scratch by it, never by cost."""

    # The output pixels and channels whose sums it holds at once.
    pixels: int = 1
    channels: int = 1
    # Adjacent values that it loads or stores as one vector. Each nest says which values those are.
    lanes: int = 1


@dataclass(frozen=True)
class NestCycles:
    """Cycles of the work that nests do around a microkernel.

    The defaults are those of a 32-bit core that issues one instruction at a time.
    """

    # `product`: to copy a block of weights to RAM and call the tile for it, and for each word.
    copy_block: float = 75
    copy_word: float = 2.5
    # `expanding`: for a block of sparse weights, and each byte of it in RAM and in flash.
    expand_block: float = 90
    expand_byte: float = 0.5
    expand_stored_byte: float = 8
    # `widening`: to turn a block of narrow weights into floats, and for each weight.
    float_block: float = 60
    float_weight: float = 9
    # `direct`: to start on a row of input, and to widen each of its values.
    widen_row: float = 20
    widen_value: float = 3.0
    # `planes`: to start on a row of one channel, and to move each value to its plane.
    split_row: float = 2
    split_value: float = 1.9
    # `columns`: to start on a row of input, to call the tile, and for the tile to start a channel.
    spread_row: float = 36
    tile_call: float = 34
    tile_channel: float = 9

    def scaled(self, factor: float) -> "NestCycles":
        return NestCycles(*(factor * cycles for cycles in vars(self).values()))


@dataclass(frozen=True)
class Microkernel:
    """The innermost function of a nest. `contracts.py` has what each nest expects of it."""

    # Makes the kernels that call it.
    nest: Callable[["Microkernel"], Iterable[Kernel]]
    # In reports, after the family and the type, as the 3x2 of conv_s8_3x2.
    suffix: str
    # The path of its code, as ISA/HELPER.
    helper: str
    speed: Speed
    rules: tuple[Rule, ...] = ()
    types: tuple[str, ...] = ("int8",)
    # For a nest with weights.
    pack: Callable[[Op], Packing] | None = None
    # Where the nest has several families of operators: those that it takes. Empty is all.
    families: tuple[str, ...] = ()
    # Its speed on one layer, where `speed` alone would be far off.
    speed_on: Callable[[Op, Speed, Core], Speed] = lambda op, speed, core: speed
    geometry: Geometry = Geometry()
    # Its geometry on one layer, if it has code for several and chooses by the layer's shape.
    geometry_on: Callable[[Op], Geometry] | None = None
    # Its instruction set fills these in.
    isa: str = ""
    core: Core = field(default_factory=Core)
    cycles: NestCycles = NestCycles()
    alignment: int = 0

    def geometry_of(self, op: Op) -> Geometry:
        return self.geometry_on(op) if self.geometry_on else self.geometry

    def _speed_with(self, geometry: Geometry) -> Speed:
        width = max(geometry.channels, geometry.lanes)
        speed = self.speed.scaled(self.core.table.c_factor)
        return replace(speed, tile=geometry.pixels, width=width)

    @cached_property
    def _packings(self) -> MutableMapping[Op, Packing]:
        return WeakKeyDictionary()

    def packing(self, op: Op) -> Packing:
        """Packs a layer once, however many forms of the kernel ask."""
        assert self.pack
        if op not in self._packings:
            self._packings[op] = self.pack(op)
        return self._packings[op]

    def kernel(
        self,
        name: str,
        kinds: Iterable[str],
        types: str,
        lower: Callable[[Op], Lowering],
        *rules: Rule,
        forms: Callable[[Op, Speed], Iterable[Form]] | None = None,
        arguments: ArgumentRule = NUMBERS_ONLY,
    ) -> Kernel:
        """One kernel of a nest, for the operators `kinds` on these types.

        Its template knows the microkernel's path as `micro`, its instruction set as `isa`, its
        `lanes` and its `alignment`. If the nest has several `forms`, it is given the microkernel's
        speed on the layer.
        """

        def with_helper(own: Callable[[Op], Lowering]) -> Callable[[Op], Lowering]:
            return lambda op: given(own(op))

        def all_forms(op: Op) -> Iterable[Form]:
            speed = self.speed_on(op, self._speed_with(self.geometry_of(op)), self.core)
            found = forms(op, speed) if forms else [Form(speed, lower)]
            return (Form(form.speed, with_helper(form.lower)) for form in found)

        def given(lowering: Lowering) -> Lowering:
            own = {"micro": self.helper, "isa": self.isa, "lanes": self.geometry.lanes}
            parameters = {**own, "alignment": self.alignment, **lowering.parameters}
            pieces = lowering.in_pieces and given(lowering.in_pieces)
            constants = lowering.constants
            if self.alignment:
                constants = tuple(replace(own, alignment=self.alignment) for own in constants)
            return replace(lowering, parameters=parameters, constants=constants, in_pieces=pieces)

        name = "_".join(filter(None, (kernel_name(name, types), self.suffix)))
        all_rules = (*rules, *self.rules)
        kernel = Kernel(name, tuple(kinds), (types,), with_helper(lower), all_rules)
        return replace(
            kernel, speed=self._speed_with(self.geometry), forms=all_forms, arguments=arguments
        )


def rolled_too(
    micro: Microkernel, pack: Callable[..., Packing], speed_on: Callable[..., Speed]
) -> tuple[Microkernel, ...]:
    """A tile with its loop unrolled, and then without. Both functions get the keyword `unrolls`."""
    return tuple(
        replace(micro, pack=partial(pack, unrolls=own), speed_on=partial(speed_on, unrolls=own))
        for own in (True, False)
    )
