"""The cycles that slices, copies and slow memories add to a kernel's own."""

import math
from typing import NamedTuple

from codegen.ir.geometry import Tile
from codegen.kernels.cost import CYCLES_PER_COPIED_BYTE, CYCLES_PER_COPY, work
from codegen.kernels.protocol import MAC_OPERANDS, Candidate
from codegen.plan.slices.bands import Bands, Reading
from codegen.target import FLASH, Target

_WORD = 4
# In a cost's `ram`, which settles ties: a byte of main memory counts as this many of a bank.
MAIN_WEIGHT = 2
# Little enough that it never costs many bytes of traffic.
_SHARED_BANK_CYCLES = 2000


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

    @classmethod
    def of(cls, target: Target, widest: int) -> "Banks":
        banks = [target.memories[name] for name in target.banks]
        unit, sizes = max([widest, *(bank.alignment for bank in banks)]), target.banks.values()
        waits = max((bank.wait_states for bank in banks), default=0)
        prices = ((m.wait_states - waits) / _WORD for m in (target.ram, target.memories[FLASH]))
        return cls(tuple(target.banks), tuple(sizes), unit, target.dma, *prices).capped(sum(sizes))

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
        """For using `size` bytes outside the banks. A tile reads its two operands many times."""
        op, speed = step.op, step.kernel.speed
        if operand in MAC_OPERANDS and step.macs:
            # A window that is copied to scratch serves every channel.
            sharers = op.output.shape[-1] if step.lowering.scratch else speed.width
            size = max(size, step.macs // (sharers if operand == MAC_OPERANDS[0] else speed.tile))
        return size * self.price(step, operand)

    def shared(self, step: Candidate) -> float:
        """For having both operands of a MAC in one bank, where two could be read at once."""
        return (
            min(step.macs / 8, _SHARED_BANK_CYCLES) if self.names[1:] and self.ram_price > 0 else 0
        )


def copy_cycles(size: int, price: float, copies: int = 1) -> float:
    return copies * CYCLES_PER_COPY + size * (price + CYCLES_PER_COPIED_BYTE)


def layer_cycles(bands: Bands, height: int) -> float:
    """With `height` bands to a call."""
    speed, per_call = bands.step.kernel.speed, bands.per_call(height)
    full, rest = divmod(bands.count, per_call)

    def left_over(tile: Tile) -> int:
        return len(tile.rows) * len(tile.columns) % speed.tile

    whole = bands.step.lowering.layout.whole
    lone = full * left_over(bands.tile(0, per_call)) + (rest and left_over(bands.tile(0, rest)))
    share = lone / (len(whole.batch) * len(whole.rows) * len(whole.columns))
    calls = full + bool(rest)
    return work(bands.step) * (1 + share * speed.leftover) + calls * speed.per_call


def slide_cycles(reading: Reading, height: int) -> float:
    """For moving the rows that a line buffer keeps."""
    slides = math.ceil(len(reading.stops) / height)
    return copy_cycles(slides * reading.halo, 0, slides) if reading.halo else 0
