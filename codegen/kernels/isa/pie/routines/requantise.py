"""Turns up to 8 channels' sums into outputs: by lines in the vector unit, or else one by one."""

from collections import deque

from codegen.ir import DType
from codegen.kernels.assembly.builder import Slot
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.operands import A8, A9, A10, A14, A15, A, Q
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES, Pie
from codegen.kernels.assembly.xtensa.requantise import ScalarFinish, ScalarRequantiser
from codegen.kernels.isa.pie.lines import LIMB, LineShape
from codegen.kernels.isa.pie.packing import LANES
from codegen.kernels.isa.pie.routines.common import OUT, SHARED, SPARE, WEIGHTS, WORDS

_SHIFTS = A14, A15


def set_shifts(asm: Pie, shape: LineShape) -> None:
    """Sets a14 and a15, which `by_lines` needs."""
    for register, bits in zip(_SHIFTS, (LIMB, shape.shift), strict=True):
        asm("movi", register, bits)


def by_lines(
    asm: Pie, shape: LineShape, dtype: DType, count: int, alignment: int, is_masked: bool = False
) -> int:
    """Stores the outputs of the sums in `WORDS`, which have other bits around them if `is_masked`.

    It moves the weights past these channels' constants, and returns their bytes.
    """
    (low, high), free, taken = WORDS, deque(Q[2:]), {WEIGHTS: 0, SHARED: 0}
    if dtype is DType.INT16:
        # The first shared vector is for the inputs.
        taken[SHARED] = VECTOR_BYTES
        asm.move(SHARED, VECTOR_BYTES)

    def constant(pointer: Register = WEIGHTS) -> Register:
        """The next one of a stream. Its register is the one that has been free for longest."""
        asm.take(vector := free.popleft(), pointer)
        taken[pointer] += VECTOR_BYTES
        return vector

    def add_product(values: Register, factor: Register, is_last_use: bool = True) -> None:
        asm("ee.vmulas.s16.qacc", values, factor)
        free.extend([factor] * is_last_use)

    asm.comment("Requantise and store.")
    for mnemonic in ("ee.andq", "ee.xorq") * is_masked:
        free.append(mask := constant(SHARED))
        for words in WORDS:
            asm(mnemonic, words, words, mask)
    if shape.bends:
        is_bent, others = constant(), constant()
        for words, knees in zip(WORDS, (is_bent, others), strict=True):
            asm("ee.vcmp.gt.s32", knees, words, knees)
        asm("ee.vunzip.16", is_bent, others)
        free.append(others)
    sign, slope = constant(SHARED), constant()
    asm("ee.vunzip.16", low, high)
    asm("ee.xorq", low, low, sign)
    asm("ee.zero.qacc")
    for place in range(shape.limbs + 1):
        is_last = place == shape.limbs
        if place:
            add_product(high, slope)
        if not is_last:
            slope = constant() if place else slope
            add_product(low, slope, is_last_use=False)
        if place in shape.intercepts:
            add_product(sign, constant())
        if shape.bends and place == shape.limbs - 1:
            add_product(is_bent, constant())
            free.append(is_bent)
        asm("ee.srcmb.s16.qacc", low if is_last else free[-1], _SHIFTS[is_last], 0)
    for mnemonic in ("ee.vmax.s16", "ee.vmin.s16"):
        asm(mnemonic, low, low, constant(SHARED))
    asm.move(SHARED, -taken[SHARED])
    if dtype is DType.INT8:
        asm("ee.vunzip.8", low, high)
    asm.store(low, OUT, count * dtype.size, min(alignment, LANES * dtype.size), SPARE)
    return taken[WEIGHTS]


def one_by_one(asm: Pie, scaling: ScalarFinish, sums: Slot, count: int) -> int:
    """As `by_lines`, for sums on the stack. It overwrites a8 to a15."""
    source, total, spare = A8, A9, A10
    held = dict(zip((*scaling.held, "low", "high"), A[11:], strict=False))
    requantiser = ScalarRequantiser(asm, scaling, held, spare)
    size, row = scaling.epilogue.dtype.size, 4 * len(scaling.words)
    asm.comment("Requantise and store.")
    asm("addi", source, sums)
    requantiser.begin()
    with asm.counted_loop("Each channel.", SPARE, count):
        asm("l32i", total, source, 0)
        requantiser.load_channel(WEIGHTS)
        requantiser.apply(total)
        asm(requantiser.store, total, OUT, 0)
        for pointer, stride in ((source, 4), (WEIGHTS, row), (OUT, size)):
            asm("addi", pointer, pointer, stride)
    padding = -count * row % VECTOR_BYTES
    asm.move(WEIGHTS, padding)
    asm.move(OUT, -count * size)
    return count * row + padding
