"""What the routines with weights share: their loops, and the ways to get at inputs and sums."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from codegen.ir import DType
from codegen.kernels.assembly.builder import Frame
from codegen.kernels.assembly.listing import pointer_to
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.builder import ASSEMBLY
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A9, Q
from codegen.kernels.assembly.xtensa.pie import LOAD_AROUND, VECTOR_BYTES, Pie
from codegen.kernels.isa.pie.packing import QACC_BITS

NEEDS = ("pie/chip", ASSEMBLY)
# A tile's arguments. Once the count of channels is on the stack, its register is a spare one.
IN, WEIGHTS, SHARED, OUT, SPARE, PIXELS = A2, A3, A4, A5, A6, A7
# The remark of the loop by which a tile is priced.
EACH_PIXEL = "Each pixel."
# Where a half of QACC has its words, once they are spread out.
WORDS = Q[0], Q[1]


def tile_parameters(source: str, dtype: DType, count: str = "") -> str:
    constants = "const int8_t *weights, const int8_t *shared"
    return f"{source}, {constants}, {pointer_to(dtype, 'out')}, int channels{count}"


@contextmanager
def each_block(asm: Pie, frame: Frame, width: int, strides: tuple[int, int]) -> Iterator[None]:
    """While `width` channels or more are left. The body must move the weights on by a block.
    `strides` are the bytes by which the input and the output move."""
    with asm.loop("Each block of channels.", "bgei", SPARE, width):
        yield
        for name, register in (("source", IN), ("out", OUT), ("channels", SPARE)):
            asm("l32i", register, frame[name])
        for name, register, stride in zip(("source", "out"), (IN, OUT), strides, strict=True):
            if stride:
                asm("addi", register, register, stride)
                asm("s32i", register, frame[name])
        asm("addi", SPARE, SPARE, -width)
        asm("s32i", SPARE, frame["channels"])


def fetch_half(
    asm: Pie, vector: Register, pointer: Register, count: int, alignment: int, is_high: bool
) -> None:
    """Loads the high or the low bytes of `count` int16 values. It overwrites q6 and q7."""
    pair = (Q[6], vector) if is_high else (vector, Q[6])
    asm.fetch(pair[: 1 + (2 * count > VECTOR_BYTES)], pointer, 2 * count, alignment, Q[7])
    asm("ee.vunzip.8", *pair)


class SpilledSums:
    """QACC's 16 sums, on the stack. Each half has 20 bytes, with no gaps between its sums."""

    def __init__(self, asm: Pie) -> None:
        self._asm, self._slot = asm, asm.reserve_vectors(5)

    def begin(self) -> None:
        """Sets a8 and a9, which the other methods need."""
        self._asm.point_at_vectors(A8, self._slot)
        self._asm("addi", A9, A8, 2)

    def store(self, halves: int) -> None:
        for half in "lh"[:halves]:
            self._asm(f"ee.st.qacc_{half}.l.128.ip", A8, VECTOR_BYTES)
            self._asm(f"ee.st.qacc_{half}.h.32.ip", A8, VECTOR_BYTES)
        self._asm.move(A8, -2 * VECTOR_BYTES * halves)

    def load(self, half: int, four: Register) -> None:
        """Fills `WORDS`, so that sum n lies 4 * (n % 4) bits up in word n, among other bits.

        The sums start in the halfwords 0, 1, 2, 3, 5, 6, 7 and 8. Interleaving the words with
        those from 2 bytes on gives one from each halfword, and the fifth is then left out.
        """
        asm, (first, second), last = self._asm, WORDS, Q[2]
        asm.move(A9, 2 * VECTOR_BYTES * half)
        for vector in (first, last):
            asm.load(vector, A9, LOAD_AROUND)
            asm.move(A9, VECTOR_BYTES)
        asm.move(A9, -2 * VECTOR_BYTES * (half + 1))
        asm("ee.src.q", second, first, last)
        asm("ee.vzip.32", first, second)
        asm("wur.sar_byte", four)
        asm("ee.src.q", second, second, last)

    def each(self, count: int, spares: Sequence[Register]) -> Iterator[tuple[int, Register]]:
        """Puts each of the first `count` sums in a register in turn, and gives its lane too."""
        asm, (four, total) = self._asm, spares
        asm("movi", four, 4)
        for lane in range(count):
            if lane % 8 == 0:
                self.load(lane // 8, four)
            asm("ee.movi.32.a", WORDS[lane // 4 % 2], total, lane % 4)
            if above := 32 - QACC_BITS - 4 * (lane % 4):
                asm("slli", total, total, above)
            asm("srai", total, total, 32 - QACC_BITS)
            yield lane, total
