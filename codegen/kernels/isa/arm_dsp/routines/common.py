"""What the integer routines share: how they read packed weights, and how they multiply them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import DType
from codegen.kernels.assembly.listing import Listing, pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import R1, at, lsl, ror
from codegen.kernels.nests.operands import Operands
from codegen.target import Core

# Every tile takes its packed weights as its second argument, and reads them in order.
WEIGHTS = R1


def needs(is_aligned: bool = True) -> tuple[str, ...]:
    """The C helpers that an integer routine follows."""
    return ("arm_dsp/preamble", "thumb/assembly", *([] if is_aligned else ["arm_dsp/unaligned"]))


def product_parameters(source: str, out: DType) -> str:
    """Those of a tile of a matrix product, whose input C declares as `source`."""
    result = pointer_to(out, "out")
    return f"const {source}, const uint32_t *weights, {result}, int channels, int count"


def built_for(core: Core, build: Callable[[Core], Listing]) -> Listing:
    """For a tile that takes fewer registers if r9 is reserved, so its variant is built anew."""
    listing = build(core)
    if not listing.variant:
        return listing
    variant = replace(
        listing.variant, build=lambda: build(core.model_copy(update={"reserves_r9": True}))
    )
    return replace(listing, variant=variant)


def load_weights(asm: Thumb, registers: Sequence[Register], offset: int | None) -> None:
    """The words at `offset` from the weights' pointer. With no offset, that moves past them."""
    if offset is None:
        asm.take(WEIGHTS, registers)
    else:
        for index, register in enumerate(registers):
            asm("ldr", register, at(WEIGHTS, offset + 4 * index))


def needs_key(operands: Operands) -> bool:
    """Whether decoding the weights takes a register, the key.

    It holds the mask of int4 weights, or minus the zero point of uint8 ones in both its halves.
    """
    return operands.is_packed or operands.is_unsigned


def load_key(asm: Thumb, key: Register, operands: Operands) -> None:
    if operands.is_packed:
        asm("mov", key, 0xF0F0F0F0)
    elif operands.is_unsigned:
        asm.constant(key, -operands.weight_zero % 2**16 * 0x10001)


def unpack(asm: Thumb, word: Register, key: Register, chunk: int) -> None:
    """Leaves an int4 weight in the top half of each byte. Odd chunks take the low halves."""
    asm("and", word, key, word, lsl(4 * (chunk % 2)))


def widen(asm: Thumb, result: Register, word: Register, odd: bool, zero: Register | None) -> None:
    """A word's even or odd bytes, as halfwords. Unsigned ones have the key `zero` added."""
    if zero:
        asm("uxtab16", result, zero, word, ror(8 * odd))
    else:
        asm("sxtb16", result, word, ror(8 * odd))


class ChannelPair(NamedTuple):
    """The sums of two channels whose weights share a word, with one sum for each pixel."""

    first: Sequence[Register]
    # Empty if there is only one channel.
    second: Sequence[Register]
    # Whether `second` sums 256 times its own products plus those of `first`: see `can_mix`.
    is_mixed: bool
    # The key of uint8 weights.
    zero: Register | None

    def multiply(
        self,
        asm: Thumb,
        word: Register,
        spare: Register,
        inputs: Sequence[Register],
        biases: tuple[Register, Register] | None = None,
    ) -> None:
        """Adds `word` times each pixel's input to its sums. It overwrites `word` and `spare`.

        With `biases`, each channel's sums start from that register. It may be the last sum of
        either channel, as `second` is written before `first`, and each in order.
        """
        if self.second and not self.is_mixed:
            widen(asm, spare, word, True, self.zero)
        for total, pixel in zip(self.second, inputs, strict=False):
            weights = word if self.is_mixed else spare
            asm("smlad", total, weights, pixel, biases[1] if biases else total)
        widen(asm, word, word, False, self.zero)
        for total, pixel in zip(self.first, inputs, strict=True):
            asm("smlad", total, word, pixel, biases[0] if biases else total)
