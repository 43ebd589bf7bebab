"""Turns sums into outputs with Xtensa's scalar instructions, by the stages of an `Epilogue`.

MULSH gives a product over 2^32, rounded down, where a `Rescale` wants it over 2^31, rounded to the
nearest. If four times the sum fits a word, MULSH of that gives the product over 2^30. Its one
extra bit then lets a doubled offset and a longer shift do both roundings at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.requantise.channels import Channels
from codegen.kernels.requantise.epilogue import Bound, Epilogue, Rescale, RoundingMode

_SCALE = ("multiplier", "offset", "shift")


class ScalarFinish(NamedTuple):
    """What the code that requantises depends on."""

    epilogue: Epilogue
    # Whether it multiplies four times the sum, as the module describes.
    quadruples: bool

    @classmethod
    def of(cls, channels: Channels) -> "ScalarFinish":
        epilogue, rescale = channels.epilogue, channels.epilogue.rescale
        if not rescale or rescale.rounding is RoundingMode.TO_EVEN:
            return cls(epilogue, False)
        gain = int(channels.scales[:, 0].max()) if epilogue.has("amplify") else 1
        shared = rescale.shared
        offset = abs(shared.offset) if shared else int(np.abs(channels.scales[:, -2]).max())
        largest = channels.largest_sum * gain
        return cls(epilogue, largest < 2**29 and largest + offset < 2**30 - 2)

    @property
    def raised_bits(self) -> int:
        """How far a sum and its bias are shifted left. Where there is a gain, that does it."""
        return 2 if self.quadruples and not self.epilogue.has("amplify") else 0

    @property
    def words(self) -> tuple[str, ...]:
        """The names of the words that `channel_words` has for each channel, in order."""
        epilogue = self.epilogue
        if epilogue.has("wide rescale"):
            return ("bias", *_SCALE, "base")
        scale = _SCALE if epilogue.rescale and not epilogue.shared else ()
        return ("bias", *["gain"] * epilogue.has("amplify"), *scale)

    @property
    def held(self) -> tuple[str, ...]:
        """The numbers that a `ScalarRequantiser` needs a register for. The shift is in SAR."""
        shared = _SCALE[:2] if self.epilogue.shared else ()
        return (*(name for name in self.words if name != "shift"), *shared)

    def encoded(self, name: str, value: Array) -> Array:
        """One of a channel's numbers, as the code takes it."""
        rescale = self.epilogue.rescale
        if not rescale or not self.quadruples:
            return value
        if name == ("gain" if self.epilogue.has("amplify") else "bias"):
            return 4 * value
        if name == "offset":
            return 2 * value if rescale.rounding is RoundingMode.ONCE else 2 * value + 1
        return value + 1 if name == "shift" else value


def channel_words(channels: Channels) -> Array:
    """[channel, word] as int32, in the order of `ScalarFinish.words`."""
    scaling, columns = ScalarFinish.of(channels), (channels.bias, *channels.scales.T)
    pairs = zip(scaling.words, columns, strict=True)
    return np.column_stack([scaling.encoded(*pair) for pair in pairs]).astype(np.int32)


@dataclass(frozen=True)
class ScalarRequantiser:
    """Call `begin` once, then `load_channel` for each channel, and `apply` to each of its sums.

    It keeps the shift in SAR, which nothing else may set in between.
    """

    asm: Xtensa
    scaling: ScalarFinish
    # One for each name in `held`. Any for "low" and "high" save an instruction in each clamp.
    registers: Mapping[str, Register]
    # Overwritten by every method.
    spare: Register

    @property
    def store(self) -> str:
        """The instruction that stores an output."""
        return f"s{8 * self.scaling.epilogue.dtype.size}i"

    def begin(self) -> None:
        """Loads the numbers that all channels share."""
        if shared := self.scaling.epilogue.shared:
            for name, value in shared._asdict().items():
                number = int(self.scaling.encoded(name, np.array(value)))
                if name == "shift":
                    self.asm("ssai", number)
                else:
                    self.asm.constant(self.registers[name], number)
        for name, end in self.ends.items():
            if name in self.registers:
                self.asm.constant(self.registers[name], end)

    def load_channel(self, pointer: Register, offset: int = 0) -> None:
        """Loads a row of `channel_words`. The shift comes first, so that SSR need not wait."""
        words = self.scaling.words
        for name in sorted(words, key=lambda own: own != "shift"):
            register = self.spare if name == "shift" else self.registers[name]
            self.asm("l32i", register, pointer, offset + 4 * words.index(name))
        if "shift" in words:
            self.asm("ssr", self.spare)

    def apply(self, *totals: Register) -> None:
        """Each holds a sum without its bias, and then an output. Given two or more, it takes turns
        between them, so that no instruction waits for a product."""
        self._each(totals, "addx4" if self.scaling.raised_bits else "add", self.registers["bias"])
        self.scale(*totals)

    def scale(self, *totals: Register) -> None:
        """As `apply`, for sums that have their bias and are shifted left by `raised_bits`."""
        epilogue, held = self.scaling.epilogue, self.registers
        if epilogue.has("amplify"):
            self._each(totals, "mull", held["gain"])
        if not epilogue.narrows:
            return
        self._multiply(epilogue.rescale, totals)
        self._each(totals, "add", held["offset"])
        self._each(totals, "sra")
        if "base" in held:
            self._each(totals, "add", held["base"])
        if len(self.ends) < 2:
            self._each(totals, "clamps", 8 * epilogue.dtype.size - 1)
        for name, end in self.ends.items():
            if name not in held:
                self.asm.constant(self.spare, end)
            self._each(totals, "max" if name == "low" else "min", held.get(name, self.spare))

    def _multiply(self, rescale: Rescale | None, totals: Sequence[Register]) -> None:
        asm, spare, multiplier = self.asm, self.spare, self.registers["multiplier"]
        rounding = rescale and rescale.rounding
        if rescale and rounding is RoundingMode.TO_EVEN:
            self._each(totals, "mull", multiplier)
            for total in totals:
                asm("extui", spare, total, rescale.even_bit, 1)
                asm("add", total, total, spare)
        elif not rescale or self.scaling.quadruples:
            self._each(totals, "mulsh", multiplier)
        else:
            # The top of the product's low word has the bit below MULSH's, and the one that rounds.
            for total in totals:
                asm("mull", spare, total, multiplier)
                asm("mulsh", total, total, multiplier)
                if rounding is RoundingMode.ONCE:
                    asm("extui", spare, spare, 31, 1)
                else:
                    asm("extui", spare, spare, 30, 2)
                    asm("addi", spare, spare, 1)
                    asm("srli", spare, spare, 1)
                asm("addx2", total, total, spare)
        if rounding is RoundingMode.TWICE:
            for total in totals:
                asm("srai", spare, total, 31)
                asm("addx2" if self.scaling.quadruples else "add", total, spare, total)

    def _each(self, totals: Sequence[Register], mnemonic: str, *others: Register | int) -> None:
        for total in totals:
            self.asm(mnemonic, total, total, *others)

    @property
    def ends(self) -> dict[str, int]:
        """The bounds that CLAMPS, which saturates to a signed type, does not apply."""
        epilogue = self.scaling.epilogue
        bound = next((own for own in epilogue if isinstance(own, Bound)), Bound(None, None))
        defaults = {"low": 0, "high": 255} if epilogue.dtype is DType.UINT8 else {}
        return defaults | {name: int(end) for name, end in vars(bound).items() if end is not None}
