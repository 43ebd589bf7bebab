"""The estimated cycles of each call, copy and loop of a finished plan."""

import math
from collections.abc import Iterable, Mapping

from codegen.ir.geometry import Tile
from codegen.kernels.cost import cycles_of, weight_traffic
from codegen.kernels.protocol import MAC_OPERANDS
from codegen.plan.schedule import Call, Copy, Group, Loop, Node
from codegen.plan.search.estimate import bytes_touched, copy_cycles, readying_cycles
from codegen.plan.slices.tiling import operand_regions, operand_types
from codegen.target import Memory, Target


class Pricer:
    def __init__(self, target: Target, body_cycles: Mapping[int, int] | None = None) -> None:
        """`body_cycles` has those of each loop's and each branch's bodies, by the layer's index."""
        self._target, self._body_cycles = target, body_cycles or {}

    def of(self, nodes: Iterable[Node]) -> int:
        return sum(map(self._of_node, nodes))

    def of_slice(self, call: Call, tile: Tile) -> int:
        """If the call computed only this tile, with its operands in the same memories."""
        step, flash = call.step, self._target.flash
        speed, whole = step.kernel.speed, step.lowering.layout.whole
        columns = min(len(tile.columns) + -len(tile.columns) % speed.strip, len(whole.columns))
        # Slices of one size get one price wherever they lie, so the first stands for the others.
        sizes = len(tile.batch), len(tile.rows), columns, len(tile.channels)
        first = Tile(*(axis[:size] for axis, size in zip(whole, sizes, strict=True)))
        *image, channels = (size / len(axis) for axis, size in zip(whole, sizes, strict=True))
        pixels = len(tile.rows) * columns
        share, calls = math.prod(image) * channels, [(1, pixels)]
        cycles = cycles_of(step, calls, flash, share)
        # A slice of some channels makes all of its windows ready, but only its own weights.
        panels = math.ceil(pixels / speed.panel) if speed.panel else 0
        readying = speed.per_window * pixels or readying_cycles(step) * math.prod(image)
        cycles += (1 - channels) * (readying - panels * speed.per_panel_for_weights)
        regions, types = operand_regions(step.lowering, first), operand_types(step)
        for name, memory in self._memories(call).items():
            if name == MAC_OPERANDS[1]:
                touched = weight_traffic(step, calls, flash) * channels
            elif memory is self._target.ram and memory.data_cache:
                # Behind a cache, only the first read of each byte waits.
                touched = 0
            else:
                touched = bytes_touched(step, name, 0, flash) * share
            cycles += memory.price * max(touched, regions[name].count * types[name].size)
        return math.ceil(cycles) + self._body_cycles.get(step.op.index, 0)

    def _of_node(self, node: Node) -> int:
        match node:
            case Loop():
                return node.count * self.of(node.body)
            case Group():
                return self.of(node.body)
            case Call():
                return self.of_slice(node, node.tile)
            case Copy():
                # An instalment waits for its copies, so none is taken to hide behind a call.
                price = max(self._memory(access.buffer.memory).price for access in node.accesses)
                size = node.source.region.count * node.source.dtype.size
                copies = math.prod(count for count, _, _ in node.strided()[1])
                return math.ceil(copy_cycles(size, price, copies))
        return 0

    def _memories(self, call: Call) -> Mapping[str, Memory]:
        return {access.parameter: self._memory(access.buffer.memory) for access in call.accesses}

    def _memory(self, name: str) -> Memory:
        return self._target.memories.get(name, self._target.ram)
