"""The intrinsics of AArch64's NEON. `templates/isa/neon/` has the longer sequences."""

from dataclasses import replace

from codegen.ir import DType
from codegen.kernels.instruction_set import Intrinsics
from codegen.kernels.isa.simd.unit import Lanes, Product, VectorUnit

INTRINSICS = Intrinsics(
    "arm_neon.h",
    (
        "float32x4_t",
        "int64x2_t",
        "int32x4_t",
        "int16x8_t",
        "int8x16_t",
        "uint8x16_t",
        "int8x16x4_t",
        "uint8x16x4_t",
    ),
    r"v\w+_[suf]\d+(_x4)?",
)

_BYTES = 16

_ANY = {
    "add": "vaddq_{t}({0}, {1})",
    "subtract": "vsubq_{t}({0}, {1})",
    "multiply": "vmulq_{t}({0}, {1})",
    "splat": "vdupq_n_{t}({0})",
    "zero": "vdupq_n_{t}(0)",
    # Of floats, these two give NaN if either operand is that.
    "max": "vmaxq_{t}({0}, {1})",
    "min": "vminq_{t}({0}, {1})",
    "max_of_numbers": "vmaxq_{t}({0}, {1})",
    "load": "vld1q_{t}({0})",
    "store": "vst1q_{t}({0}, {1})",
    "from_longs": "vreinterpretq_{t}_s64((int64x2_t){{{0}}})",
}
_FLOATS = {
    **_ANY,
    "load_packed": "vld1q_f32({0})",
    "max_of_numbers": "vmaxnmq_f32({0}, {1})",
    "divide": "vdivq_f32({0}, {1})",
    "multiply_add": "vfmaq_f32({2}, {0}, {1})",
    "magnitude": "vabsq_f32({0})",
    "if_less": "vbslq_f32(vcltq_f32({0}, {1}), {2}, {3})",
    "bits": "vreinterpretq_s32_f32({0})",
    "from_bits": "vreinterpretq_f32_s32({0})",
    "from_words": "vcvtq_f32_s32({0})",
    "truncated": "vcvtq_s32_f32({0})",
    "to_even": "vcvtnq_s32_f32({0})",
}
_INTEGERS = {
    **_ANY,
    "load_packed": "vld1q_{t}((const {dtype}_t *){0})",
    "shift_left": "vshlq_n_{t}({0}, {1})",
    "shift_right": "vshrq_n_{t}({0}, {1})",
    "both": "vandq_{t}({0}, {1})",
    "either": "vorrq_{t}({0}, {1})",
}
_WORDS = {
    **_INTEGERS,
    "of": "(int32x4_t){{{0}}}",
    "shift_each": "vshlq_s32({0}, {1})",
    "greater": "vreinterpretq_s32_u32(vcgtq_s32({0}, {1}))",
    "low_half": "vmovl_s16(vget_low_s16({0}))",
    "high_half": "vmovl_high_s16({0})",
    "add_products": (
        "vmlal_high_s16(vmlal_s16({0}, vget_low_s16({1}), vget_low_s16({2})), {1}, {2})"
    ),
    "add_low_products": "vmlal_s16({0}, vget_low_s16({1}), vget_low_s16({2}))",
    "add_high_products": "vmlal_high_s16({0}, {1}, {2})",
}
_HALVES = {
    **_INTEGERS,
    "load_int8": "vmovl_s8(vld1_s8({0}))",
    "load_uint8": "vreinterpretq_s16_u16(vmovl_u8(vld1_u8({0})))",
    "load_packed_int8": "vmovl_s8(vld1_s8((const int8_t *){0}))",
    "widen_int8": "vmovl_s8(vget_low_s8({0}))",
    "widen_uint8": "vreinterpretq_s16_u16(vmovl_u8(vget_low_u8({0})))",
    "narrow": "vqmovn_high_s32(vqmovn_s32({0}), {1})",
}

_FLOAT_PRODUCT = Product(
    DType.FLOAT32,
    1,
    4,
    ("vfmaq_laneq_f32({sums}, {weights}, {values}, {group})",),
    1,
    latency=8,
    loads_ahead=True,
)
_HALF_PRODUCT = Product(
    DType.INT16,
    1,
    8,
    (
        "vmlal_laneq_s16({sums}, vget_low_s16({weights}), {values}, {group})",
        "vmlal_high_laneq_s16({sums}, {weights}, {values}, {group})",
    ),
    1,
    latency=2,
    loads_ahead=True,
)

# Its rates are a Cortex-A53's, which issues in order and loads half a vector in a cycle.
PLAIN = VectorUnit(
    "neon",
    _BYTES,
    registers=32,
    lanes={
        dtype: Lanes(dtype, _BYTES // dtype.size, c_type, suffix, operations)
        for dtype, c_type, suffix, operations in (
            (DType.FLOAT32, "float32x4_t", "f32", _FLOATS),
            (DType.INT32, "int32x4_t", "s32", _WORDS),
            (DType.INT16, "int16x8_t", "s16", _HALVES),
            (DType.INT8, "int8x16_t", "s8", _INTEGERS),
            (DType.UINT8, "uint8x16_t", "u8", _INTEGERS),
        )
    },
    products={DType.FLOAT32: _FLOAT_PRODUCT, DType.INT16: _HALF_PRODUCT},
    load_cycles=2,
    cycles=1,
    rescaling=5,
    right=-1,
)

# Its rates are a Cortex-A76's, which has two vector pipelines.
WITH_DOT_PRODUCT = replace(
    PLAIN,
    products={
        DType.FLOAT32: _FLOAT_PRODUCT._replace(cycles=0.5, latency=4),
        DType.INT16: _HALF_PRODUCT,
        DType.INT8: Product(
            DType.INT8,
            4,
            16,
            ("vdotq_laneq_s32({sums}, {weights}, {values}, {group})",),
            0.5,
            2,
            loads_ahead=True,
        ),
    },
    load_cycles=0.25,
    cycles=0.6,
)
