"""Shares the banks out among a chain's line buffers, weights and scratch."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.kernels.cost import Cost
from codegen.kernels.protocol import MAC_OPERANDS, OUTPUT
from codegen.plan.search.estimate import MAIN_WEIGHT, Banks, copy_cycles
from codegen.plan.slices.cascade import Cascade, Chain
from codegen.plan.slices.usage import Usage

# A line buffer's tensor, or a layer's position in the chain and one of its parameters.
_Item = int | tuple[int, str]


class ChainStaging:
    """Its costs are the cycles that memories and copies add to the kernels' own."""

    def __init__(self, chain: Chain, usage: Usage, banks: Banks) -> None:
        self._banks = banks
        self._required: set[_Item] = set()
        # Each item's cycles if it lies outside the banks, and if inside, where it can lie there.
        self._outside: dict[_Item, float] = defaultdict(float)
        self._inside: dict[_Item, float] = {}
        self._sizes: dict[_Item, int] = {}
        self._partners: dict[tuple[_Item, _Item], float] = {}
        # For each item, the items that must share its memory, itself among them.
        self._together: dict[_Item, list[_Item]] = {}
        for position, layer in enumerate(chain.layers):
            step, lowering = layer.step, layer.step.lowering
            items: dict[str, _Item] = {}
            for name, tensor in step.tensors.items():
                owner = usage.storage.owner(tensor)
                items[name] = owner.id
                self._outside[owner.id] += banks.in_place(step, name, tensor.nbytes)
                if owner.id in chain.inner:
                    self._inside[owner.id] = 0
                elif owner.id not in usage.joined and (name != OUTPUT or owner.id == tensor.id):
                    self._inside[owner.id] = copy_cycles(owner.nbytes, banks.ram_price)
            for constant in lowering.constants:
                item = items[constant.name] = position, constant.name
                self._sizes[item] = constant.data.nbytes
                self._outside[item] = banks.in_place(step, constant.name, constant.model_bytes)
                self._inside[item] = copy_cycles(constant.model_bytes, banks.flash_price)
            for scratch in lowering.scratch:
                item = items[scratch.name] = position, scratch.name
                self._sizes[item] = scratch.count * scratch.dtype.size
                self._outside[item], self._inside[item] = banks.in_place(step, scratch.name, 0), 0
            if not banks.are_faster and not lowering.fast:
                # Loads overlap only within one memory, so a tile whose scratch is split runs
                # slower, and a bank that is no faster cannot make up for that.
                group = [items[scratch.name] for scratch in lowering.scratch]
                self._together.update(dict.fromkeys(group, group))
            self._required.update(item for name, item in items.items() if name in lowering.fast)
            if {*MAC_OPERANDS} <= items.keys():
                self._partners[items[MAC_OPERANDS[0]], items[MAC_OPERANDS[1]]] = banks.shared(step)
        self.unstaged_cycles = sum(self._outside.values())
        self._least_bytes = sum(self._sizes.get(item, 0) for item in self._required)
        # The fewest cycles that each can cost, unless it is resident.
        self._least = {
            item: self._inside.get(item, math.inf)
            if item in self._required
            else min(cycles, self._inside.get(item, cycles))
            for item, cycles in self._outside.items()
        }

    def least_cycles(self, free: Sequence[int], homes: Mapping[int, int]) -> int | None:
        """A quick lower bound on the cycles of `best`, or None if that is sure to fail."""
        cycles = sum(cycles for item, cycles in self._least.items() if item not in homes)
        return round(cycles) if self._least_bytes <= sum(free) and cycles < math.inf else None

    def best(
        self, cascade: Cascade, free: Sequence[int], homes: Mapping[int, int]
    ) -> tuple[Cost, Cascade] | None:
        """`homes` has the bank of each resident tensor."""
        lines = cascade.trace.lines
        gains = {
            i: self._outside[i] - cycles for i, cycles in self._inside.items() if i not in homes
        }
        sizes = {
            item: self._banks.padded(
                lines[item].size if isinstance(item, int) else self._sizes[item]
            )
            for item, gain in gains.items()
            if gain >= 0 or item in self._required
        }
        # What must be inside goes largest first, and the rest by what it saves.
        order = sorted(
            sizes,
            key=lambda i: (0, 0, -sizes[i]) if i in self._required else (1, -gains[i], -sizes[i]),
        )
        attempts = (self._assign(order, sizes, free, homes, apart) for apart in (True, False))
        if (placed := next((found for found in attempts if found is not None), None)) is None:
            return None
        own = {item: bank for item, bank in placed.items() if item not in homes}
        cycles = sum(
            c - gains[i] if i in own else c for i, c in self._outside.items() if i not in homes
        )
        cycles += sum(
            c for (a, b), c in self._partners.items() if placed.get(a, -1) == placed.get(b)
        )
        left = (size for item, size in sizes.items() if item not in own and not self._inside[item])
        cost = Cost(round(cycles), sum(sizes[item] for item in own) + MAIN_WEIGHT * sum(left))
        return cost, replace(cascade, banks={i: self._banks.names[bank] for i, bank in own.items()})

    def _assign(
        self,
        order: Sequence[_Item],
        sizes: Mapping[_Item, int],
        free: Sequence[int],
        homes: Mapping[int, int],
        apart: bool,
    ) -> dict[_Item, int] | None:
        """Puts each item in the fullest bank that holds it.

        With `apart`, a bank that holds the other operand of its MAC is the last resort.
        """
        placed: dict[_Item, int] = dict(homes.items())
        left = list(free)
        for item in order:
            if item in placed:
                continue
            group = [own for own in self._together.get(item, [item]) if own in sizes]
            needed = sum(sizes[own] for own in group)
            others = (b if a == item else a for a, b in self._partners if apart and item in (a, b))
            taken = {placed.get(other) for other in others}
            fitting = [(i in taken, size, i) for i, size in enumerate(left) if size >= needed]
            if fitting:
                bank = min(fitting)[-1]
                placed.update(dict.fromkeys(group, bank))
                left[bank] -= needed
            elif item in self._required:
                return None
        return placed
