"""Cuts the calls that are too long for one instalment into slices.

The slices use the buffers of the call that they replace, so the memory plan stays as it is, and a
call in a cascade or on a bank is cut like any other. A kernel sees only its pointers and arguments,
so what is right for a loop's first iteration is right for the rest.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from codegen.ir.geometry import Region, Tile
from codegen.plan.build.loops import roll
from codegen.plan.build.operands import make_call
from codegen.plan.instalments.pricing import Pricer
from codegen.plan.rows import reads_rows
from codegen.plan.schedule import (
    Access,
    Buffer,
    Call,
    Group,
    Loop,
    Node,
    Schedule,
    Use,
    call_counts,
    map_accesses,
)
from codegen.plan.slices.tiling import channel_block, operand_regions, slice_sizes
from codegen.support import limits


class WayToCut(NamedTuple):
    """One way to cut a call. The fields are in the order of preference among ways that fit."""

    total_cycles: int
    slices: int
    longest_cycles: int
    # The most rows, columns and channels in a slice.
    sizes: tuple[int, ...]


class CallCutter:
    def __init__(self, schedule: Schedule, pricer: Pricer) -> None:
        self._schedule, self._pricer = schedule, pricer
        self._counts = call_counts(schedule.body)
        self._ways: dict[Hashable, list[WayToCut]] = {}

    def least_cycles(self, call: Call) -> int:
        """Of the longest slice, if the call is cut as finely as it can be."""
        return min(way.longest_cycles for way in self._ways_of(call))

    def within(self, cycles: int) -> Schedule:
        """No call of the result takes more, if no call's `least_cycles` is more."""
        body: list[Node] = []
        for node in self._schedule.body:
            nodes = self._cut([node], cycles)
            if isinstance(node, Call) and nodes[0] is not node:
                nodes = (Group((node.step,), nodes),)
            body += nodes
        return replace(self._schedule, body=tuple(body))

    def _cut(self, nodes: Iterable[Node], cycles: int) -> tuple[Node, ...]:
        cut: list[Node] = []
        for node in nodes:
            if isinstance(node, Loop | Group):
                cut.append(replace(node, body=self._cut(node.body, cycles)))
            elif isinstance(node, Call) and self._pricer.of([node]) > cycles:
                best = min(way for way in self._ways_of(node) if way.longest_cycles <= cycles)
                cut += _slices(node, best.sizes)
            else:
                cut.append(node)
        return tuple(cut)

    def _ways_of(self, call: Call) -> list[WayToCut]:
        key = call.step, *map(len, call.tile)
        if key not in self._ways:
            most = max(limits.SLICES // self._counts[call.step], 1)
            self._ways[key] = list(ways_to_cut(call, self._pricer, most))
        return self._ways[key]


def ways_to_cut(call: Call, pricer: Pricer, most_slices: int) -> Iterator[WayToCut]:
    tile = call.tile
    for sizes in _possible_sizes(call):
        lengths = [_lengths(len(part), size) for part, size in zip(tile[1:], sizes, strict=True)]
        if (slices := math.prod(own.total() for own in lengths)) > most_slices:
            continue
        total = longest = 0
        for shape in product(*lengths):
            first = Tile(tile.batch, *(p[:n] for p, n in zip(tile[1:], shape, strict=True)))
            cycles = pricer.of_slice(call, first)
            total += cycles * math.prod(own[n] for own, n in zip(lengths, shape, strict=True))
            longest = max(longest, cycles)
        yield WayToCut(total, slices, longest, sizes)


def _lengths(extent: int, size: int) -> Counter[int]:
    """How many parts there are of each length."""
    full, rest = divmod(extent, size)
    return +Counter({size: full, rest: int(rest > 0)})


def _possible_sizes(call: Call) -> Iterator[tuple[int, ...]]:
    """Rows, columns and channels. Columns are cut only once a slice is one row high."""
    lowering, (_, height, width, depth) = call.step.lowering, map(len, call.tile)
    images, channels = [(height, width)], [depth]
    if not (lowering.state or reads_rows(call.step)):
        if lowering.splits_image:
            pixels = call.step.kernel.speed.tile
            images = [(rows, width) for rows in _sizes(height, pixels)]
            images += [(1, columns) for columns in _sizes(width, pixels)[1:]]
        # Such a constant is stored for the slices that the search chose, and suits no others.
        if not any(constant.channels_last for constant in lowering.constants):
            block = channel_block(lowering)
            channels = [min(n * block, depth) for n in slice_sizes(math.ceil(depth / block))]
    return ((*image, size) for image in images for size in channels)


def _sizes(extent: int, unit: int) -> list[int]:
    """Largest first: the sizes of even parts, and of parts that are whole multiples of `unit`."""
    multiples = (n * unit for n in slice_sizes(math.ceil(extent / unit)))
    return sorted({*slice_sizes(extent), *(min(size, extent) for size in multiples)}, reverse=True)


def _slices(call: Call, sizes: Sequence[int]) -> tuple[Node, ...]:
    """In loops over channels, rows and columns, so that a slice's weights serve the next too."""
    rows, columns, channels = (
        [part[start : start + size] for start in range(0, len(part), size)]
        for part, size in zip(call.tile[1:], sizes, strict=True)
    )

    def row_of_slices(own_rows: range, own_channels: range) -> tuple[Node, ...]:
        tiles = (Tile(call.tile.batch, own_rows, own, own_channels) for own in columns)
        return roll([(_slice(call, tile),) for tile in tiles])

    nodes = roll([roll([row_of_slices(y, z) for y in rows]) for z in channels])
    outer = {access.parameter: access.advances for access in call.accesses}
    return map_accesses(nodes, lambda a: replace(a, advances=(*outer[a.parameter], *a.advances)))


def _slice(call: Call, tile: Tile) -> Call:
    regions, operands = operand_regions(call.step.lowering, tile), {}
    is_first = all(own.start == whole.start for own, whole in zip(tile, call.tile, strict=True))
    for access in call.accesses:
        region = regions[access.parameter]
        is_carried = isinstance(access.value, Buffer) and not is_first
        operands[access.parameter] = replace(
            access,
            use=Use.CARRY if is_carried else access.use,
            region=region,
            placed=_placed(region, access),
            advances=(),
        )
    return make_call(call.step, tile, operands)


def _placed(part: Region, access: Access) -> Region:
    """Where a part of an access's region lies in its buffer."""
    whole, placed = access.region, access.placed
    offset = part.origin - whole.origin if part.count else 0
    if whole.form == placed.form:
        return replace(part, origin=placed.origin + offset)
    # A slice that was copied to a bank lies there without the gaps that it has in its tensor.
    row, offset = divmod(offset, whole.row_stride) if part.rows < whole.rows else (0, offset)
    is_narrower = part.columns < whole.columns
    column, offset = divmod(offset, whole.pixel_stride) if is_narrower else (0, offset)
    origin = placed.origin + row * placed.row_stride + column * placed.pixel_stride + offset
    return replace(
        part, origin=origin, row_stride=placed.row_stride, pixel_stride=placed.pixel_stride
    )
