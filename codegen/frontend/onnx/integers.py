"""Turns the float layers between a DequantizeLinear and a QuantizeLinear into integer layers.

The work starts at the QuantizeLinear, and goes up through layers that only move or clamp values,
to the one that computes them. Where that has no integer layer, it stays in float.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from codegen.frontend.onnx.builder import MOVES, Builder, Encoding
from codegen.frontend.onnx.fusing import WEIGHTED, activated
from codegen.frontend.onnx.tables import CLAMPS, EXTREMES, tabulated
from codegen.frontend.onnx.weights import integer_weights
from codegen.ir import Array, DType, Op, Tensor
from codegen.ops.arithmetic.activation import BOUNDS, Activation
from codegen.ops.elementwise.quantize import QuantizeAttributes, quantize
from codegen.ops.linear.convolution import FRACTION_BITS, ConvolutionAttributes, LinearAttributes
from codegen.ops.moving.remapping import ResizeAttributes
from codegen.ops.reducing import pooling
from codegen.ops.reducing.reductions import ReductionAttributes
from codegen.ops.reducing.softmax import SoftmaxAttributes
from codegen.ops.reducing.standardise import STANDARDISE
from codegen.support.errors import BadLayer

# In longer rows, an int8 SOFTMAX's sum saturates where every result is below 1/512.
_SHORT_ROWS = 512
# Past this many of its output's steps, an integer layer's result would wrap and not saturate.
_MOST_STEPS = 2**30


def quantised(b: Builder, source: Tensor, encoding: Encoding) -> Tensor:
    if (source.id, encoding) not in b.made:
        b.made[source.id, encoding] = _integer(b, source, encoding) or _rounded(b, source, encoding)
    return b.made[source.id, encoding]


def _rounded(b: Builder, source: Tensor, encoding: Encoding) -> Tensor:
    return b.layer("QUANTIZE", source, own=QuantizeAttributes(ties_to_even=True), encoding=encoding)


def _converted(b: Builder, source: Tensor, encoding: Encoding) -> Tensor:
    """Between two int8 scales a table is faster than QUANTIZE, and exact under any rounding."""
    if Encoding.of(source) == encoding:
        return source
    op, moves = b.origin(source)
    if (
        op
        and op.kind == "QUANTIZE"
        and Encoding.of(op.input(0)) == encoding == Encoding.of(source).unsigned
    ):
        return b.replayed(op.input(0), moves)
    is_bytes = source.dtype is encoding.dtype is DType.INT8
    if not is_bytes and _span(source) / encoding.scale < _MOST_STEPS:
        return b.layer("QUANTIZE", source, encoding=encoding)
    real = b.untwinned(source, DType.FLOAT32)
    return tabulated(b, real, encoding) or _rounded(b, real, encoding)


def _as(dtype: DType, encoding: Encoding) -> Encoding:
    return encoding._replace(dtype=dtype)


def _integer(b: Builder, source: Tensor, encoding: Encoding) -> Tensor | None:
    """Rounding keeps the order of values, so it can come before a move or a clamp."""
    later: list[Op] = []
    while True:
        op = b.ops.get(source.id)
        if twin := b.twins.get(source.id):
            result = _converted(b, twin, encoding)
        elif (write := b.integer_writers.get(source.id)) and (written := write(encoding)):
            result = written
        elif op is None:
            # A model's input is quantised first, where --integer-io looks for that.
            if not later or not all(step.kind in MOVES for step in later):
                return None
            result = quantised(b, source, encoding)
        elif source.id in b.shared:
            # Its floats are needed anyway.
            return None
        elif not _is_clamp(b, op, encoding) and (table := tabulated(b, source, encoding)):
            result = table
        elif op.kind in (*MOVES, *CLAMPS) or _bound(op):
            if op.input(0).is_constant:
                return None
            later.append(op)
            source = op.input(0)
            continue
        elif computed := _computed(b, op, encoding):
            result = computed
        else:
            return None
        for step in reversed(later):
            result = _repeated(b, step, result)
        return result


def _bound(op: Op) -> Tensor | None:
    """The constant that a layer bounds its input by, or pads it with."""
    last = op.present_inputs[-1]
    is_bound = op.kind in (*EXTREMES, "PADV2") and last.is_constant and last.count == 1
    return last if is_bound and not np.isnan(last.value).any() else None


def _is_clamp(b: Builder, op: Op, encoding: Encoding) -> bool:
    """Whether it changes no scale, so that the layer before may take it."""
    twin = b.twins.get(op.input(0).id)
    return op.kind in CLAMPS and twin is not None and Encoding.of(twin) == encoding


def _constant(b: Builder, real: Tensor, encoding: Encoding) -> Tensor:
    steps = quantize(real.value, encoding.scale, encoding.zero_point, encoding.dtype, to_even=True)
    return b.tensor(encoding, real.shape, steps)


def _repeated(b: Builder, op: Op, source: Tensor) -> Tensor:
    encoding = Encoding.of(source)
    if op.kind in CLAMPS:
        if op.kind == "RELU_N1_TO_1" and encoding.dtype is DType.INT16:
            for kind, limit in zip(EXTREMES, BOUNDS[op.kind], strict=True):
                bound = _constant(b, b.constant(np.array(limit, np.float32)), encoding)
                source = b.layer(kind, source, bound)
            return source
        return activated(b, source, Activation(op.kind))
    if real := _bound(op):
        value = _constant(b, real, encoding)
        is_idle = op.kind in EXTREMES and value.value == encoding.dtype.limits[op.kind == "MINIMUM"]
        if is_idle and op.output.shape == source.shape:
            return source
        return b.again(op, [source, *op.present_inputs[1:-1], value], encoding)
    return b.replayed(source, [op])


def _computed(b: Builder, op: Op, encoding: Encoding) -> Tensor | None:
    """None also where the scales are past what the integer layer takes."""
    positions = WEIGHTED[op.kind][:1] if op.kind in WEIGHTED else range(len(op.inputs))
    variables = [op.input(i) for i in positions if not op.input(i).is_constant]
    if op.kind not in _WRITERS or not all(t.id in b.twins for t in variables):
        return None
    if op.kind not in WEIGHTED and _largest_result(b, op) / encoding.scale >= _MOST_STEPS:
        return None
    # Where int8 meets int16 the wider is used, since only SOFTMAX can have two types.
    is_wide = any(b.twins[t.id].dtype is DType.INT16 for t in variables)
    inner = _as(DType.INT16, encoding) if is_wide else encoding
    twins, b.node = {t.id: b.twins[t.id] for t in variables}, (op.index, op.label)
    with suppress(BadLayer):
        if op.kind != "SOFTMAX":
            twins = {
                i: _converted(b, t, _as(inner.dtype, Encoding.of(t))) for i, t in twins.items()
            }
        result = _WRITERS[op.kind](b, op.reading(twins), inner)
        return result and _converted(b, result, encoding)
    return None


def _largest_result(b: Builder, op: Op) -> float:
    sizes = [
        float(np.abs(t.value).max()) if t.is_constant else _span(b.twins[t.id])
        for t in op.present_inputs
        if t.dtype is DType.FLOAT32
    ]
    terms = {"BATCH_MATMUL": op.input(0).shape[-1:], "SUM": [op.input(0).count // op.output.count]}
    is_product = op.kind in ("BATCH_MATMUL", "MUL")
    return (math.prod(sizes) if is_product else sum(sizes)) * math.prod(terms.get(op.kind, ()))


def _span(tensor: Tensor) -> float:
    return float(tensor.scale * 256**tensor.dtype.size)


def _weighted(b: Builder, op: Op, encoding: Encoding) -> Tensor | None:
    inputs, (values, weights, bias) = list(op.present_inputs), WEIGHTED[op.kind]
    source, stored = inputs[values], integer_weights(b, op, inputs[weights], encoding.dtype)
    if stored is None or stored.quantization is None:
        return None
    exact = inputs[bias].value / (source.scale * np.array(stored.quantization.scales))
    steps = np.rint(exact)
    magnitudes = np.abs(stored.value.astype(np.int64) - stored.zero_point)
    largest = magnitudes.max() * (stored.count // steps.size) * 256**encoding.dtype.size
    # Sums of 32 bits are scaled more finely than those of 64.
    is_narrow = np.abs(steps).max() + largest * (encoding.dtype is DType.INT16) < 2**31
    if not is_narrow and not (encoding.dtype is DType.INT16 and np.abs(steps).max() < 2**46):
        return None
    gain = source.scale * max(stored.quantization.scales) / encoding.scale
    if (np.abs(steps).max() + largest) * gain >= _MOST_STEPS:
        return None
    inputs[weights] = stored
    inputs[bias] = b.constant(steps.astype(np.int32 if is_narrow else np.int64))
    own = LinearAttributes.of(op)
    # No int16 tile takes a fraction, so that is kept only where it could be a quarter of a step.
    if encoding.dtype is DType.INT8 or gain > 0.5:
        own = replace(own, bias_fractions=_fractions(exact))
    if stored.dtype is DType.INT8:
        return b.again(op, inputs, encoding, own)
    inputs[values] = _converted(b, source, Encoding.of(source).unsigned)
    return _converted(b, b.again(op, inputs, encoding.unsigned, own), encoding)


def _fractions(bias: Array) -> tuple[int, ...]:
    """What rounding a bias loses. One stored as integers is off only by float32's error."""
    lost = bias - np.rint(bias)
    if (np.abs(lost) <= np.abs(bias) * 2.0**-21).all():
        return ()
    return tuple(np.rint(lost * 2**FRACTION_BITS).astype(int).tolist())


def _rescaling(b: Builder, op: Op, encoding: Encoding) -> Tensor | None:
    """A layer whose inputs and output may each have any scale."""
    is_weights = op.kind in ("PRELU", "BATCH_MATMUL")
    inputs = [
        b.on_grid(t, DType.INT8 if is_weights and position else encoding.dtype)
        if t.is_constant
        else t
        for position, t in enumerate(op.present_inputs)
    ]
    if op.kind in ("ADD", "SUB"):
        inputs = [
            t or _fine(b, real, encoding) for t, real in zip(inputs, op.present_inputs, strict=True)
        ]
    return b.again(op, list(filter(None, inputs)), encoding) if all(inputs) else None


def _fine(b: Builder, addend: Tensor, encoding: Encoding) -> Tensor | None:
    """A constant that the file leaves in float, as int16, unless it passes the output's range."""
    largest = float(np.abs(addend.value).max())
    if not 0 < largest <= encoding.scale * encoding.dtype.limits[1]:
        return None
    return _constant(b, addend, Encoding.quantised(DType.INT16, largest / DType.INT16.limits[1], 0))


def _with_settings(b: Builder, op: Op, encoding: Encoding) -> Tensor:
    """The same, where the other inputs are not values."""
    return b.again(op, op.present_inputs, encoding)


def _choosing(b: Builder, op: Op, encoding: Encoding) -> Tensor:
    """Each result is one of the inputs' values, so those take the output's scale first."""
    inputs = [
        (_constant if t.is_constant else _converted)(b, t, encoding) for t in op.present_inputs
    ]
    return b.again(op, inputs, encoding)


def _blending(b: Builder, op: Op, encoding: Encoding) -> Tensor:
    return b.again(op, op.present_inputs, encoding, replace(ResizeAttributes.of(op), is_exact=True))


def _averaging(b: Builder, op: Op, encoding: Encoding) -> Tensor | None:
    source, pool = op.input(0), pooling.AVERAGE_POOL
    if Encoding.of(source) == encoding:
        return b.again(op, [source], encoding)
    if not pool.window(op).is_padded:
        return _rescaled_average(b, op, encoding)
    if pool.common_count(op) * 256**source.dtype.size >= 2**31:
        return None
    return b.again(op, [source], encoding, replace(pooling.PoolAttributes.of(op), rescales=True))


def _rescaled_average(b: Builder, op: Op, encoding: Encoding) -> Tensor:
    pool = pooling.PoolAttributes.of(op)
    if pool.window == op.input(0).shape[1:3] and pool.activation is Activation.NONE:
        own_mean = ReductionAttributes(keeps_rank=True)
        return b.layer("MEAN", op.input(0), [1, 2], own=own_mean, encoding=encoding)
    shape = (1, *pool.window, op.output.shape[-1])
    shares = Encoding.quantised(DType.INT8, 1 / math.prod(pool.window), 0)
    weights = b.tensor(shares, shape, np.ones(shape, np.int8))
    own = ConvolutionAttributes(strides=pool.strides, activation=pool.activation)
    zeros = [0] * shape[-1]
    return b.layer("DEPTHWISE_CONV_2D", op.input(0), weights, zeros, own=own, encoding=encoding)


def _softmax(b: Builder, op: Op, encoding: Encoding) -> Tensor | None:
    source, usual = op.input(0), Encoding.quantised(DType.INT8, 2**-8, -128)
    if source.dtype is DType.INT16:
        return _converted(
            b, b.again(op, [source], Encoding.quantised(DType.INT16, 2**-15, 0)), encoding
        )
    if source.shape[-1] > _SHORT_ROWS and (
        encoding.scale < usual.scale or encoding.dtype is DType.INT16
    ):
        return None
    return b.again(
        op, [source], encoding, replace(SoftmaxAttributes.of(op), rescales=encoding != usual)
    )


_WRITERS: dict[str, Callable[[Builder, Op, Encoding], Tensor | None]] = {
    **dict.fromkeys(WEIGHTED, _weighted),
    **dict.fromkeys(("ADD", "BATCH_MATMUL", "MUL", "PRELU", "SUB"), _rescaling),
    **dict.fromkeys(("ABS", "LEAKY_RELU", "MEAN", STANDARDISE, "SUM"), _with_settings),
    **dict.fromkeys(("CONCATENATION", *EXTREMES), _choosing),
    "AVERAGE_POOL_2D": _averaging,
    "RESIZE_BILINEAR": _blending,
    "SOFTMAX": _softmax,
}
