"""The cycles that slices, copies and slow memories add to a kernel's own."""

import math
from typing import NamedTuple

from codegen.ir.geometry import Window
from codegen.kernels.choice import Candidate
from codegen.kernels.cost import (
    Calls,
    cycles_of,
    not_preloaded,
    weight_traffic,
)
from codegen.kernels.protocol import MAC_OPERANDS
from codegen.plan.slices.bands import BandInput, Bands
from codegen.target import MAIN_MEMORY, Memory, Target
from codegen.target.copying import CYCLES_PER_COPIED_BYTE, CYCLES_PER_COPY

# In a cost's `ram`, which settles ties: a byte of main memory counts as this many of a bank.
MAIN_WEIGHT = 2
# The most that it is taken to cost if a MAC's operands share a bank. It is kept small, so that
# parting them is never worth much more copying.
_SHARED_BANK_CYCLES = 2000
# Whatever a target says, a slow memory is taken to cost a wait for each word more than main memory.
_LEAST_SLOW_PRICE = 0.25
# Cycles to bring one value of a window into scratch, which each slice of channels does anew.
_READYING = 2


class Banks(NamedTuple):
    """The fast memories as the planner sees them, and what they save."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    # Every buffer takes a multiple of this.
    unit: int
    dma: bool
    # Cycles that a byte of a tensor, and of a constant, costs more outside them.
    ram_price: float
    flash_price: float
    flash: Memory
    # The memory that holds whatever is in no bank.
    outside: str = MAIN_MEMORY
    # Whether that is `ram` behind a data cache, where a layer waits only once for each byte.
    is_ram_cached: bool = False

    @classmethod
    def of(cls, target: Target, widest: int) -> "Banks":
        banks = [target.memories[name] for name in target.banks]
        unit, sizes = max([widest, *(bank.alignment for bank in banks)]), target.banks.values()
        own = max((bank.price for bank in banks), default=0)
        prices = target.ram.price - own, target.flash.price - own
        found = cls(tuple(target.banks), tuple(sizes), unit, target.dma, *prices, target.flash)
        return found._replace(is_ram_cached=target.ram.data_cache > 0).capped(sum(sizes))

    def over_slow(self, target: Target) -> "Banks":
        """Main memory is then one more bank, and the fastest slow memory takes its place."""
        slow, size = next(iter(target.slow)), target.ram.size or 0
        return self._replace(
            names=(*self.names, MAIN_MEMORY),
            sizes=(*self.sizes, size),
            unit=max(self.unit, target.ram.alignment),
            ram_price=slow_price(target, slow),
            flash_price=target.flash.price - target.ram.price,
            outside=slow,
            is_ram_cached=False,
        ).capped(max((size, *self.sizes)))

    @property
    def are_faster(self) -> bool:
        return any(self.sizes) and self.ram_price > 0

    def padded(self, size: int) -> int:
        return size + -size % self.unit

    def capped(self, most: int) -> "Banks":
        sizes = (min(size, most) for size in self.sizes)
        return self._replace(sizes=tuple(size - size % self.unit for size in sizes))

    def price(self, step: Candidate, operand: str) -> float:
        is_constant = any(constant.name == operand for constant in step.lowering.constants)
        return self.flash_price if is_constant else self.ram_price

    def in_place(self, step: Candidate, operand: str, size: int) -> float:
        """The cycles that it adds to use an operand of `size` bytes outside the banks."""
        if self.is_ram_cached and operand != MAC_OPERANDS[1]:
            return self.waits(step, operand, size)
        return self.waits(step, operand, bytes_touched(step, operand, size, self.flash))

    def waits(self, step: Candidate, operand: str, traffic: int) -> float:
        """The cycles that it adds to read or write so many bytes of it outside the banks."""
        if operand == MAC_OPERANDS[1]:
            traffic = not_preloaded(step, traffic, self.flash)
        return traffic * self.price(step, operand)

    def shared(self, step: Candidate) -> float:
        """The cycles lost if a MAC's two operands share a bank, and are not read at once."""
        return (
            min(step.macs / 8, _SHARED_BANK_CYCLES) if self.names[1:] and self.ram_price > 0 else 0
        )


def slow_price(target: Target, name: str) -> float:
    """Cycles that a byte costs more in that slow memory than in main memory."""
    return max(target.memories[name].price - target.ram.price, _LEAST_SLOW_PRICE)


def bytes_touched(step: Candidate, operand: str, size: int, flash: Memory) -> int:
    """Bytes read or written in an operand of `size` bytes. A tile reads each many times."""
    op, width = step.op, step.kernel.speed.width
    if operand == MAC_OPERANDS[1]:
        return max(size, weight_traffic(step, [(1, step.pixels)], flash))
    if operand == MAC_OPERANDS[0]:
        # A window that is copied to scratch serves every channel.
        sharers = op.output.shape[-1] if step.macs and step.lowering.scratch else width
        return max(size, step.macs // sharers)
    for scratch in step.lowering.scratch:
        if scratch.name == operand:
            return max(scratch.count, step.macs // width) * scratch.dtype.size
    return size


def copy_cycles(size: int, price: float, copies: int = 1) -> float:
    return copies * CYCLES_PER_COPY + size * (price + CYCLES_PER_COPIED_BYTE)


def calls_of(bands: Bands, height: int) -> Calls:
    """The calls that a layer makes if each computes at most `height` bands."""
    per_call = bands.per_call(height)
    full, rest = divmod(bands.count, per_call)
    return [(count, bands.pixels(size)) for count, size in ((full, per_call), (1, rest)) if size]


def layer_cycles(step: Candidate, calls: Calls, flash: Memory) -> float:
    """Leaves out the waits for weights that one whole call has, which `Banks.in_place` counts."""
    cycles = cycles_of(step, calls, flash)
    if step.kernel.speed.panel:
        again = weight_traffic(step, calls, flash) - weight_traffic(step, [(1, step.pixels)], flash)
        cycles += max(again, 0) * flash.price
    return cycles


def slicing_cycles(
    step: Candidate, batches: int, parts: int, channels: int, flash: Memory
) -> float:
    """The cycles that it adds to cut each image into `parts`, and each part into `channels`."""
    whole, cut = ([(n, math.ceil(step.pixels / n))] for n in (batches, batches * parts))
    ragged = max(cycles_of(step, cut, flash) - cycles_of(step, whole, flash), 0)
    again = batches * parts * step.kernel.speed.per_call + readying_cycles(step)
    return ragged + (channels - 1) * again


def readying_cycles(step: Candidate) -> float:
    """The cycles for bringing every window into scratch, which each slice of channels repeats."""
    layout = step.lowering.layout
    if step.lowering.scratch and isinstance(layout, Window) and layout.groups == 1:
        return _READYING * step.macs / layout.out_channels
    return 0


def slide_cycles(reading: BandInput, height: int) -> float:
    """The cycles for moving the rows that a line buffer keeps from one call to the next."""
    slides = math.ceil(len(reading.stops) / height)
    return copy_cycles(slides * reading.halo, 0, slides) if reading.halo else 0
