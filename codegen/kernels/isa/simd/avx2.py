"""The intrinsics of AVX2 and FMA. `templates/isa/avx2/` has the longer sequences."""

from codegen.ir import DType
from codegen.kernels.instruction_set import Intrinsics
from codegen.kernels.isa.simd.unit import Lanes, Product, VectorUnit

INTRINSICS = Intrinsics("immintrin.h", ("__m128", "__m128i", "__m256", "__m256i"), r"_mm(256)?_\w+")

_BYTES = 32

_ANY = {
    "add": "_mm256_add_{t}({0}, {1})",
    "subtract": "_mm256_sub_{t}({0}, {1})",
    "splat": "_mm256_set1_{t}({0})",
    # Of floats, these three give their second operand if either is NaN.
    "max": "_mm256_max_{t}({0}, {1})",
    "min": "_mm256_min_{t}({0}, {1})",
    "max_of_numbers": "_mm256_max_{t}({0}, {1})",
}
_FLOATS = {
    **_ANY,
    "zero": "_mm256_setzero_ps()",
    "load": "_mm256_loadu_ps({0})",
    "load_packed": "_mm256_loadu_ps({0})",
    "store": "_mm256_storeu_ps({0}, {1})",
    "from_longs": "_mm256_castsi256_ps(_mm256_setr_epi64x({0}))",
    "broadcast": "_mm256_broadcast_ss({0})",
    "multiply": "_mm256_mul_ps({0}, {1})",
    "divide": "_mm256_div_ps({0}, {1})",
    "multiply_add": "_mm256_fmadd_ps({0}, {1}, {2})",
    "magnitude": "_mm256_andnot_ps(_mm256_set1_ps(-0.0f), {0})",
    "if_less": "_mm256_blendv_ps({3}, {2}, _mm256_cmp_ps({0}, {1}, _CMP_LT_OQ))",
    "bits": "_mm256_castps_si256({0})",
    "from_bits": "_mm256_castsi256_ps({0})",
    "from_words": "_mm256_cvtepi32_ps({0})",
    "truncated": "_mm256_cvttps_epi32({0})",
    "to_even": "_mm256_cvtps_epi32({0})",
}
_INTEGERS = {
    **_ANY,
    "zero": "_mm256_setzero_si256()",
    "load": "_mm256_loadu_si256((const __m256i *){0})",
    "load_packed": "_mm256_loadu_si256((const __m256i *){0})",
    "store": "_mm256_storeu_si256((__m256i *){0}, {1})",
    "from_longs": "_mm256_setr_epi64x({0})",
    "shift_left": "_mm256_slli_{t}({0}, {1})",
    "shift_right": "_mm256_srai_{t}({0}, {1})",
    "both": "_mm256_and_si256({0}, {1})",
    "either": "_mm256_or_si256({0}, {1})",
}
_WORDS = {
    **_INTEGERS,
    "of": "_mm256_setr_epi32({0})",
    "multiply": "_mm256_mullo_epi32({0}, {1})",
    "shift_each": "_mm256_srav_epi32({0}, {1})",
    "greater": "_mm256_cmpgt_epi32({0}, {1})",
    "add_products": "_mm256_add_epi32({0}, _mm256_madd_epi16({1}, {2}))",
    "load_int8": "_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *){0}))",
    "load_uint8": "_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *){0}))",
    "load_int16": "_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *){0}))",
}
_HALVES = {
    **_INTEGERS,
    "load_int8": "_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *){0}))",
    "load_uint8": "_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *){0}))",
    "load_packed_int8": "_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *){0}))",
    "widen_int8": "_mm256_cvtepi8_epi16(_mm256_castsi256_si128({0}))",
    "widen_uint8": "_mm256_cvtepu8_epi16(_mm256_castsi256_si128({0}))",
    "narrow": "_mm256_permute4x64_epi64(_mm256_packs_epi32({0}, {1}), 0xD8)",
    # These work within each half of a vector, and the last undoes the order of the first two.
    "pair_first": "_mm256_unpacklo_epi16({0}, {1})",
    "pair_second": "_mm256_unpackhi_epi16({0}, {1})",
    "narrow_paired": "_mm256_packs_epi32({0}, {1})",
}
_OF_BYTES = {**_INTEGERS, "splat": "_mm256_set1_epi8((char){0})"}

UNIT = VectorUnit(
    "avx2",
    _BYTES,
    registers=16,
    lanes={
        dtype: Lanes(dtype, _BYTES // dtype.size, c_type, suffix, operations)
        for dtype, c_type, suffix, operations in (
            (DType.FLOAT32, "__m256", "ps", _FLOATS),
            (DType.INT32, "__m256i", "epi32", _WORDS),
            (DType.INT16, "__m256i", "epi16", _HALVES),
            (DType.INT8, "__m256i", "epi8", _OF_BYTES),
            (DType.UINT8, "__m256i", "epu8", _OF_BYTES),
        )
    },
    products={
        DType.FLOAT32: Product(
            DType.FLOAT32, 1, 1, ("_mm256_fmadd_ps({values}, {weights}, {sums})",), 0.5, latency=4
        ),
        DType.INT16: Product(
            DType.INT16,
            2,
            2,
            ("_mm256_add_epi32({sums}, _mm256_madd_epi16({values}, {weights}))",),
            0.5,
            temporaries=1,
        ),
    },
    load_cycles=0.2,
    cycles=0.33,
    rescaling=12,
)
