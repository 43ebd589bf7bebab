"""The nest of float activations, and of conversions between encodings."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product

from codegen.ir import DType, Op
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.portable.whole import row_lowering
from codegen.kernels.protocol import Kernel, Lowering, Rule
from codegen.kernels.requantise.epilogue import Rescale, RoundingMode, Scale
from codegen.kernels.requantise.modes import shared_rescale
from codegen.ops.elementwise.quantize import INTEGERS, requantize_multiplier, rounds_to_even
from codegen.ops.elementwise.unary import GeluAttributes, LeakyAttributes

# A `UnaryRun`'s formula and its numbers.
Formula = tuple[str, tuple[Hashable, ...]]

_OF_FLOATS: dict[str, Formula] = {
    "EXP": ("curve", ("exp",)),
    "GELU": ("curve", ("gelu",)),
    "HARD_SWISH": ("hard_swish", ()),
    "LOGISTIC": ("curve", ("logistic",)),
    "RELU": ("clamp", (0.0, None)),
    "RELU6": ("clamp", (0.0, 6.0)),
    "RELU_0_TO_1": ("clamp", (0.0, 1.0)),
    "RELU_N1_TO_1": ("clamp", (-1.0, 1.0)),
    "TANH": ("curve", ("tanh",)),
}
# A value of 17 bits that is shifted left by this many still fits 31.
_MOST_RAISING = 13


def _requantising(op: Op) -> Formula | None:
    """None if the multiplier is too large or too small for a `Rescale`."""
    multiplier, zero = requantize_multiplier(op), op.input(0).zero_point
    bits = max(multiplier.shift + 1, 0)
    if bits > _MOST_RAISING:
        return None
    lowered = multiplier._replace(shift=multiplier.shift - bits)
    rescale = shared_rescale(op, lowered, 256 ** op.input(0).dtype.size << bits, True)
    if bits and rescale and rescale.rounding is RoundingMode.TWICE:
        # TFLite Micro has no second rounding of such a multiplier, so nothing may be shifted out.
        scale = Scale(multiplier.mantissa, op.output.zero_point, 0)
        bits, rescale = multiplier.shift, Rescale(RoundingMode.TWICE_UP, scale, op.output.dtype)
    return ("requantise", (zero, bits, rescale)) if rescale else None


def _formula(op: Op) -> Formula | None:
    source, output = op.input(0), op.output
    if op.kind == "DEQUANTIZE":
        return "dequantise", (source.scale, source.zero_point)
    if op.kind == "QUANTIZE" and source.dtype is DType.FLOAT32:
        return "quantise", (output.scale, output.zero_point, rounds_to_even(op))
    if op.kind == "QUANTIZE":
        return _requantising(op)
    if op.kind == "LEAKY_RELU":
        return "leaky_relu", (LeakyAttributes.of(op).slope,)
    if op.kind == "GELU" and GeluAttributes.of(op).uses_tanh:
        return "tanh_gelu", ()
    return _OF_FLOATS[op.kind]


def _lower(op: Op) -> Lowering:
    formula, numbers = _formula(op) or ("", ())
    in_place = op.input(0).dtype.size == op.output.dtype.size
    lowering = row_lowering(op, "", 1, in_place=in_place, formula=formula, numbers=numbers)
    return replace(lowering, template="nests/unary.c.j2")


def _has_one_scale(op: Op) -> bool:
    source = op.input(0)
    return not (source.is_constant or (source.quantization and source.quantization.per_channel))


def unary(micro: Microkernel) -> Iterator[Kernel]:
    """The microkernel is a `UnaryRun`."""
    for kind in (*_OF_FLOATS, "LEAKY_RELU"):
        yield micro.kernel(kind, [kind], "float32", _lower)
    in_range = Rule("a multiplier from 2^-23 to 2^12", lambda op: _formula(op) is not None)
    for source, to in product(("float32", *INTEGERS), INTEGERS):
        yield micro.kernel("quantize", ["QUANTIZE"], f"{source} to {to}", _lower, in_range)
    one_scale = Rule("a computed input with one scale", _has_one_scale)
    for types in INTEGERS:
        yield micro.kernel("dequantize", ["DEQUANTIZE"], types, _lower, one_scale)
