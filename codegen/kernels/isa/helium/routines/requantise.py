"""Requantisation: how every integer tile turns vectors of 32-bit sums into its outputs.

A `Rescale` is a multiplication, a correction for ties, an addition and a saturating shift.
The tiles put these operations in different orders, to suit the registers that they have free.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codegen.ir import DType
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.mve import Mve
from codegen.kernels.assembly.thumb.operands import Q, post_indexed
from codegen.kernels.isa.helium.routines.common import WEIGHTS
from codegen.kernels.isa.helium.tiles import TOP_BYTE
from codegen.kernels.requantise.epilogue import (
    Bound,
    Epilogue,
    Reduce,
    Rescale,
    RoundingMode,
    Scale,
)
from codegen.ops.arithmetic.fixed_point import Multiplier

# The vector that `clamp` overwrites.
_BOUND = Q[2]
_MULTIPLICATIONS = {
    RoundingMode.TWICE: "vqrdmulh.s32",
    RoundingMode.TWICE_UP: "vqrdmulh.s32",
    RoundingMode.ONCE: "vqdmulh.s32",
    RoundingMode.TO_EVEN: "vmul.i32",
}


def rescale_of(epilogue: Epilogue) -> Rescale:
    assert epilogue.rescale
    return epilogue.rescale


def load_shared_scale(asm: Mve, scale: Scale | None, registers: Sequence[Register]) -> None:
    """If all channels have one scale, puts its mantissa and its offset in two registers."""
    if scale:
        asm.constant(registers[0], scale.multiplier)
        asm.constant(registers[1], scale.offset)


@dataclass(frozen=True)
class VectorRequantiser:
    """The parts of a `Rescale`, each in place. Their operands are vectors or core registers."""

    asm: Mve
    rescale: Rescale
    # Holds 1 by the time that ties are fixed.
    one: Register

    def load_one(self, mnemonic: str = "movs") -> None:
        if self.rescale.rounding is RoundingMode.TWICE:
            self.asm(mnemonic, self.one, 1)

    def amplify(self, vector: Register, gain: Register) -> None:
        self.asm("vmul.i32", vector, vector, gain)

    def multiply(self, vector: Register, multiplier: Register) -> None:
        self.asm(_MULTIPLICATIONS[self.rescale.rounding], vector, vector, multiplier)

    def send_ties_to_even(self, vector: Register, spare: Register) -> None:
        if self.rescale.rounding is RoundingMode.TO_EVEN:
            self.asm("vshl.i32", spare, vector, 31 - self.rescale.even_bit)
            self.asm("vshr.u32", spare, spare, 31)
            self.asm("vadd.i32", vector, vector, spare)

    def fix_ties(self, vector: Register) -> None:
        """Sends them away from zero."""
        if self.rescale.rounding is RoundingMode.TWICE:
            _decrement_negatives(self.asm, vector, self.one)

    def add_offset(self, vector: Register, offset: Register) -> None:
        self.asm("vadd.i32", vector, vector, offset)

    def shift_down(self, vector: Register) -> None:
        """By the shared scale's shift. The result is not yet saturated."""
        assert self.rescale.shared
        self.asm("vshr.s32", vector, vector, self.rescale.shared.shift)

    def shift_to_top_byte(self, vector: Register) -> None:
        """By the shared scale's shift. The result is a saturated int8."""
        assert self.rescale.shared
        self.asm("vqshl.s32", vector, vector, TOP_BYTE - self.rescale.shared.shift)

    def shift_by(self, vector: Register, shifts: Register) -> None:
        """By packed shifts, which are to the left and for int8 have `TOP_BYTE` added."""
        operands = (vector, vector, shifts) if shifts in Q else (vector, shifts)
        self.asm("vqshl.s32", *operands)


def requantise_channels(
    asm: Mve,
    epilogue: Epilogue,
    vectors: Sequence[Register],
    *,
    shared: Sequence[Register],
    spare_vector: Register,
    spare: Register,
    same_channels: bool = False,
) -> None:
    """Requantises vectors that have a channel in each lane.

    A shared scale is in the registers `shared`. Otherwise the weights go on with any gains, then
    mantissas, offsets and shifts: four of each for every vector, or just once with `same_channels`.
    An int8 result ends in the top byte of its lane. Any other needs `narrow_to_halfwords`.
    """
    requantiser = VectorRequantiser(asm, rescale_of(epilogue), one=spare)
    is_shared = epilogue.shared is not None

    def with_packed(load: str, size: int) -> Iterator[tuple[int, Register]]:
        """Yields each vector once `spare_vector` has the next part of its channels' scales."""
        for index, vector in enumerate(vectors):
            if not is_shared and (index == 0 or not same_channels):
                asm(load, spare_vector, post_indexed(WEIGHTS, size))
            yield index, vector

    for bits in (stage.bits for stage in epilogue if isinstance(stage, Reduce)):
        for vector in vectors:
            asm("vshr.s32", vector, vector, bits)
    if epilogue.has("amplify"):
        assert not is_shared
        for _, vector in with_packed("vldrw.32", 16):
            requantiser.amplify(vector, spare_vector)

    mantissa, offset = shared if is_shared else (spare_vector, spare_vector)
    for index, vector in with_packed("vldrw.32", 16):
        requantiser.multiply(vector, mantissa)
        if index == 0:
            requantiser.load_one()

    for vector in vectors:
        requantiser.send_ties_to_even(vector, spare_vector)
    # The multiplier fixes each vector's ties while the adder works on the vector before it.
    requantiser.fix_ties(vectors[0])
    for index, vector in with_packed("vldrw.32", 16):
        if index + 1 < len(vectors):
            requantiser.fix_ties(vectors[index + 1])
        requantiser.add_offset(vector, offset)

    for _, vector in with_packed("vldrb.s32", 4):
        if not is_shared:
            requantiser.shift_by(vector, spare_vector)
        elif epilogue.dtype is DType.INT8:
            requantiser.shift_to_top_byte(vector)
        else:
            requantiser.shift_down(vector)


def rescale_operand(
    asm: Mve, vector: Register, multiplier: Multiplier, mantissa: Register, one: Register
) -> None:
    """TFLite's rescaling of an operand of ADD or SUB, whose multiplier is below 1."""
    asm("vqrdmulh.s32", vector, vector, mantissa)
    if multiplier.shift:
        _decrement_negatives(asm, vector, one)
        asm("vrshr.s32", vector, vector, -multiplier.shift)


def _decrement_negatives(asm: Mve, vector: Register, one: Register) -> None:
    """Adds the top half of each lane's product with 1, which is -1 if it is negative, or 0."""
    asm("vqdmlah.s32", vector, vector, one)


def join_top_bytes(asm: Mve, even: Register, odd: Register) -> None:
    """Interleaves two vectors' int8 results into the 16-bit lanes of `odd`."""
    asm("vsri.32", odd, even, 16)
    asm("vshr.s16", odd, odd, 8)


def narrow_to_halfwords(
    asm: Mve,
    epilogue: Epilogue,
    vectors: Sequence[Register],
    spare: Register,
    odd: Register | None = None,
) -> None:
    """Saturates and clamps uint8 or int16 results, in the low half of each lane.

    With one vector, the results of `odd` may fill the high halves. It overwrites q2.
    """
    for vector in vectors:
        asm("vqmovnb.s32", vector, vector)
        if odd:
            asm("vqmovnt.s32", vector, odd)
    clamp(asm, epilogue, vectors, 16, spare)
    if epilogue.dtype is DType.UINT8:
        for vector in vectors:
            asm("vqmovunb.s16", vector, vector)


def clamp(
    asm: Mve, epilogue: Epilogue, vectors: Sequence[Register], bits: int, spare: Register
) -> None:
    """Applies any activation to results in signed lanes of `bits`. It overwrites q2."""
    for bound in (stage for stage in epilogue if isinstance(stage, Bound)):
        for end, operation in ((bound.low, "vmax"), (bound.high, "vmin")):
            if end is not None:
                asm.fill(_BOUND, int(end), spare, bits)
                for vector in vectors:
                    asm(f"{operation}.s{bits}", vector, vector, _BOUND)
