"""The estimated cycles of each call, copy and loop of a finished plan."""

import math
from collections.abc import Iterable, Mapping

from codegen.ir.geometry import Tile
from codegen.kernels.cost import cycles_of, weight_traffic
from codegen.kernels.protocol import MAC_OPERANDS
from codegen.plan.schedule import Call, Copy, Group, Loop, Node, Plan
from codegen.plan.search.estimate import bytes_touched, copy_cycles, readying_cycles
from codegen.plan.slices.tiling import operand_regions, operand_types
from codegen.target import Target


class Pricer:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target

    def of(self, nodes: Iterable[Node]) -> int:
        return sum(map(self._of_node, nodes))

    def of_slice(self, call: Call, tile: Tile) -> int:
        """If the call computed only this tile, with its operands in the same memories."""
        step, flash = call.step, self._target.flash
        axes = list(zip(tile, step.lowering.layout.whole, strict=True))
        *image, channels = (len(part) / len(whole) for part, whole in axes)
        pixels, speed = len(tile.rows) * len(tile.columns), step.kernel.speed
        share, calls = math.prod(image) * channels, [(1, pixels)]
        cycles = cycles_of(step, calls, flash, share)
        # A slice of some channels makes all of its windows ready, but only its own weights.
        panels = math.ceil(pixels / speed.panel) if speed.panel else 0
        cycles += (1 - channels) * readying_cycles(step) * math.prod(image)
        cycles -= (1 - channels) * panels * speed.per_panel_for_weights
        # Slices of one size get one price wherever they lie, so any stands for the others.
        first = Tile(*(whole[: len(part)] for part, whole in axes))
        regions, types = operand_regions(step.lowering, first), operand_types(step)
        for name, price in self._prices(call).items():
            if name == MAC_OPERANDS[1]:
                touched = weight_traffic(step, calls, flash) * channels
            else:
                touched = bytes_touched(step, name, 0, flash) * share
            cycles += price * max(touched, regions[name].count * types[name].size)
        return math.ceil(cycles) + self._plan.body_cycles.get(step.op.index, 0)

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
                price = max(self._price(access.buffer.memory) for access in node.accesses)
                size = node.source.region.count * node.source.dtype.size
                copies = math.prod(count for count, _, _ in node.strided()[1])
                return math.ceil(copy_cycles(size, price, copies))
        return 0

    def _prices(self, call: Call) -> Mapping[str, float]:
        return {access.parameter: self._price(access.buffer.memory) for access in call.accesses}

    def _price(self, memory: str) -> float:
        return self._target.memories.get(memory, self._target.ram).price
