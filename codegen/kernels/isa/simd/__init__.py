"""AVX2 and NEON, whose microkernels have one source. `docs/kernels.md` explains the tricks."""

from collections.abc import Callable

from codegen.kernels.instruction_set import Guard, InstructionSet, Intrinsics
from codegen.kernels.isa.simd import avx2, neon
from codegen.kernels.isa.simd.microkernels import microkernels
from codegen.kernels.isa.simd.shapes import nest_cycles
from codegen.kernels.isa.simd.tiles import panel_tile
from codegen.kernels.isa.simd.unit import VectorUnit
from codegen.kernels.isa.simd.unrolling import UnrolledFilter, UnrolledProduct
from codegen.target import Core

_FOR_TEMPLATES = {
    "UnrolledFilter": UnrolledFilter,
    "UnrolledProduct": UnrolledProduct,
    "panel_tile": panel_tile,
}


def _vector_set(
    name: str, unit_of: Callable[[Core], VectorUnit], intrinsics: Intrinsics, guard: Guard
) -> InstructionSet:
    return InstructionSet(
        name,
        lambda core: microkernels(unit_of(core), core),
        guard,
        nest_cycles=lambda core: nest_cycles(unit_of(core)),
        templates="simd",
        intrinsics=intrinsics,
        needs_unaligned=True,
        vocabulary=lambda core: {"v": unit_of(core), **_FOR_TEMPLATES},
    )


AVX2 = _vector_set(
    "avx2",
    lambda _: avx2.UNIT,
    avx2.INTRINSICS,
    Guard(
        "!defined(__AVX2__) || !defined(__FMA__)",
        "This needs AVX2 and FMA: add -mavx2 -mfma, or compile the model for host",
    ),
)
NEON = _vector_set(
    "neon",
    lambda core: neon.WITH_DOT_PRODUCT if core.dot_product else neon.PLAIN,
    neon.INTRINSICS,
    Guard(
        "!defined(__aarch64__) || !defined(__ARM_NEON) || defined(__ARM_BIG_ENDIAN)",
        "This needs little-endian AArch64 with NEON: check the compiler, "
        "or compile the model for host",
    ),
)
