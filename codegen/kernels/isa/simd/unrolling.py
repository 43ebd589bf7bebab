"""The straight-line code of a vector tile, worked out for its template to print.

Compilers at -O2 do not unroll, and keep only named variables in registers.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import DType
from codegen.kernels.isa.simd.tiles import VectorFilter, VectorTile
from codegen.kernels.isa.simd.unit import VectorUnit
from codegen.kernels.nests.matrix import PlainTile
from codegen.kernels.nests.windows import TapGeometry

# An iteration has at least this many multiplications, to make up for the loop's own instructions.
_LEAST_WORK = 20
# The most products of vectors in one iteration of a depthwise tile, and the most pixels.
_MOST_TAPS, _MOST_PIXELS = 36, 4


class LoadValues(NamedTuple):
    register: int
    # In values, from the tile's pointer into its first pixel.
    at: int
    length: int


class LoadWeights(NamedTuple):
    register: int
    # In elements of the packed weights, from the tile's pointer.
    at: int


class AddProducts(NamedTuple):
    sums: str
    expression: str


class Barrier(NamedTuple):
    """The compiler may move nothing across it."""


Statement = LoadValues | LoadWeights | AddProducts | Barrier


class UnrolledProduct:
    """A `GemmTile`. Its values are in the variables x0, x1..., and its weights in w0, w1..."""

    def __init__(
        self,
        unit: VectorUnit,
        tile: VectorTile | PlainTile,
        pixels: int,
        width: int,
        strides: tuple[int, ...],
    ) -> None:
        # The nest of float matrices packs its own blocks, and so has only a plain tile.
        tile = tile if isinstance(tile, VectorTile) else VectorTile(tile.length, tile.epilogue)
        self.tile = tile
        self.product = product = unit.products[tile.values]
        self._pixels, self._in_stride = range(pixels), strides[0]
        self.runs, self.run_stride = strides[2:] or (1, 0)
        self.run = tile.length // self.runs
        # A tile for patches that is given runs reads its windows in the input after all.
        self._may_overread = tile.source == "strip" or (tile.source == "patch" and not strides[2:])

        lanes, sharers = unit.words.count, len(product.additions)
        self.vectors = -(-width // lanes)
        self._weight_vectors = -(-self.vectors // sharers)
        # In words: a row of biases or scales, and one group's weights.
        self.row = self._weight_vectors * sharers * lanes
        self.group_words = self.row * product.group * tile.weights.size // 4
        rows = tile.has_biases + tile.epilogue.words
        self.block_words = rows * self.row + self.words_for(tile.length)

        # A tile with few sums has several copies of each, so that no addition waits for the last.
        per_group = pixels * self.vectors
        waits = int(product.latency / (per_group * product.cycles))
        self.chains = max(min(waits, 4, tile.length // 16), 1)
        loads = -(-_LEAST_WORK * product.group // (per_group * product.per_load))
        self.per_iteration = loads * product.per_load
        self.iterations = (
            self.run // self.per_iteration if self.run >= 2 * self.per_iteration else 0
        )
        self.rest = self.run - self.iterations * self.per_iteration

        self._holds_weights = product.broadcasts and self.vectors <= pixels
        self.is_float = tile.values is DType.FLOAT32
        self.all_sums = [[self.sums(p, n) for n in range(self.vectors)] for p in range(pixels)]
        # Each further copy, and the sum that it is added to in the end.
        self.copies = [
            (self.sums(p, n, chain), self.sums(p, n))
            for chain in range(1, self.chains)
            for p in range(pixels)
            for n in range(self.vectors)
        ]

    @property
    def registers(self) -> list[str]:
        """The variables that take values and weights."""
        statements = self.statements(min(self.run, self.product.per_load))
        names = {LoadValues: "x", LoadWeights: "w"}
        loads = (own for own in statements if isinstance(own, LoadValues | LoadWeights))
        return sorted({f"{names[type(load)]}{load.register}" for load in loads})

    def words_for(self, values: int) -> int:
        """The packed weights of so many values."""
        return -(-values // self.product.group) * self.group_words

    def sums(self, pixel: int, vector: int, chain: int = 0) -> str:
        return f"s{pixel}_{vector}" + f"_{chain}" * (chain > 0)

    def statements(self, values: int) -> Iterator[Statement]:
        """Those that multiply the next `values` values of each pixel."""
        product = self.product
        for first in range(0, values, product.per_load):
            count = min(product.per_load, values - first)
            length = product.per_load if self._may_overread else count
            loads = [LoadValues(p, first + p * self._in_stride, length) for p in self._pixels]
            if self._holds_weights:
                yield from self._pixel_by_pixel(first, loads)
            else:
                yield from loads
                yield from self._vector_by_vector(range(first, first + count, product.group))

    def _pixel_by_pixel(self, value: int, loads: list[LoadValues]) -> Iterator[Statement]:
        yield from (self._weights(value, n, n) for n in range(self.vectors))
        for pixel, load in enumerate(loads):
            yield load._replace(register=0)
            for n in range(self.vectors):
                yield from self._additions(value, pixel, n, "x0", f"w{n}")

    def _vector_by_vector(self, values: range) -> Iterator[Statement]:
        """If the product `loads_ahead`, each batch of weights is loaded a turn before its use."""
        ahead = self.product.ahead(self.vectors)
        size = ahead or 1
        weights = [(value, n) for value in values for n in range(self._weight_vectors)]
        loads = [self._weights(*own, i % (size + ahead)) for i, own in enumerate(weights)]
        yield from loads[:ahead]
        for first in range(0, len(weights), size):
            yield from loads[first + ahead :][:size]
            for (value, n), load in list(zip(weights, loads, strict=True))[first:][:size]:
                for pixel in self._pixels:
                    yield from self._additions(value, pixel, n, f"x{pixel}", f"w{load.register}")
            if ahead:
                yield Barrier()

    def _weights(self, value: int, vector: int, register: int) -> LoadWeights:
        per_vector = self.group_words // self._weight_vectors
        return LoadWeights(register, self.words_for(value) + vector * per_vector)

    def _additions(
        self, value: int, pixel: int, vector: int, values: str, weights: str
    ) -> Iterator[AddProducts]:
        product = self.product
        group = value % product.per_load // product.group
        for n, addition in enumerate(product.additions, vector * len(product.additions)):
            if n < self.vectors:
                sums = self.sums(pixel, n, value // product.group % self.chains)
                operands = {"sums": sums, "weights": weights, "values": values, "group": group}
                yield AddProducts(sums, addition.format(**operands))


class TapGroup(NamedTuple):
    """The taps whose products one instruction adds up, for one vector of values."""

    # Which of a block's vectors of values that is, and how many of its lanes have a channel.
    vector: int
    channels: int
    # Where their vectors of weights lie, from the tile's pointer.
    weights: range
    # For each pixel: the variables that it is first to need, each with the place of its tap, and
    # then the variables of all its taps.
    pixels: list[tuple[list[tuple[str, int]], list[str]]]


class UnrolledFilter:
    """A `DepthwiseTile`. Without a geometry, a tap's place is its index among the addresses."""

    def __init__(self, unit: VectorUnit, tile: VectorFilter, geometry: TapGeometry | None) -> None:
        self._unit, self._tile = unit, tile
        self._geometry = geometry or TapGeometry(tile.columns, tile.columns, 1, 0, 0)
        self.is_float = tile.values is DType.FLOAT32
        self._group = 1 if self.is_float else unit.products[DType.INT16].group
        self.is_paired = self._group > 1
        self.pixels = max(min(_MOST_TAPS // tile.unrolled, _MOST_PIXELS), 1)
        self.iterations = tile.rows * tile.columns // tile.unrolled
        self.row_stride = self._geometry.tap_row_stride
        # In words: a row of biases or scales, and the weights of one iteration and of one block.
        self._lanes, self.row = unit.words.count, unit.filter_width(tile.values)
        self._tap_words = self.row if self.is_float else self.row // 2
        self.iteration_words = (tile.unrolled + -tile.unrolled % self._group) * self._tap_words
        self.weight_words = self.iterations * self.iteration_words
        self.block_words = self.row * (1 + tile.epilogue.words) + self.weight_words
        # The channels that one load of values brings.
        self._per_load = self._lanes if self.is_float else self.row

    def in_whole_vectors(self) -> "WholeVectors | None":
        """If a block has spare lanes: the same filter on whole vectors of one or more pixels."""
        channels, stride = self._tile.channels, self._geometry.in_stride
        if channels == self.row or not stride:
            return None
        # The weights repeat after `channels` lanes, so a pixel must start at a multiple of that.
        pixels = 1 if stride % channels else (self.row - channels) // stride + 1
        geometry = self._geometry._replace(in_stride=pixels * stride)
        whole = UnrolledFilter(self._unit, replace(self._tile, channels=self.row), geometry)
        return WholeVectors(whole, pixels, -(-(self.row - channels) // stride) + 1)

    def sums(self, pixels: int) -> list[list[str]]:
        vectors = -(-self._tile.channels // self._lanes) if self.is_float else 2
        return [[f"s{p}_{n}" for n in range(vectors)] for p in range(pixels)]

    def groups(self, pixels: int) -> Iterator[TapGroup]:
        variables: dict[tuple[int, int], str] = {}
        geometry, taps = self._geometry, range(self._tile.unrolled)
        starts = range(0, self._tile.channels, self._per_load)
        for first, (vector, channel) in itertools.product(taps[:: self._group], enumerate(starts)):
            uses = []
            for pixel in range(pixels):
                own = taps[first : first + self._group]
                places = [pixel * geometry.in_stride + geometry.offset(tap) for tap in own]
                fresh = [at for at in dict.fromkeys(places) if (at, vector) not in variables]
                variables |= {(at, vector): f"x{n}" for n, at in enumerate(fresh, len(variables))}
                loads = [(variables[at, vector], at) for at in fresh]
                uses.append((loads, [variables[at, vector] for at in places]))
            start = first * self._tap_words + channel
            weights = range(start, start + self._group * self._lanes, self._lanes)
            yield TapGroup(vector, self._tile.channels - channel, weights, uses)


class WholeVectors(NamedTuple):
    """A filter of few channels, applied to vectors that each hold several pixels."""

    filter: UnrolledFilter
    # The pixels whose results one vector has, and those that it reaches into, which must exist.
    pixels: int
    reach: int
