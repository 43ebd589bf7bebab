"""Convolutions and pools. Each takes its image to NHWC and back, and a pass cancels those steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.node import Lowering, Node, known, unsupported
from codegen.frontend.onnx.operators.elementwise import scaled
from codegen.frontend.onnx.operators.moving import joined, padded, sliced
from codegen.ir import DType, Tensor, format_shape
from codegen.ir.geometry import Axis
from codegen.ops.linear.convolution import ConvolutionAttributes
from codegen.ops.linear.sliding import Padding
from codegen.ops.reducing.pooling import PoolAttributes
from codegen.ops.reducing.reductions import ReductionAttributes
from codegen.passes.layout.arrangement import TO_FIRST, TO_LAST
from codegen.support import limits
from codegen.support.errors import LARGER_INPUT, BadLayer


def as_image(b: Builder, source: Tensor) -> Tensor:
    """NHWC, of a tensor with its channels first. One dimension becomes the rows."""
    return b.transposed(b.reshaped(source, (*source.shape, 1)[:4]), TO_LAST)


def from_image(b: Builder, image: Tensor, like: Tensor) -> Tensor:
    first = b.transposed(image, TO_FIRST)
    return b.reshaped(first, first.shape[: len(like.shape)])


def _in_two(axes: Sequence[Axis]) -> tuple[Axis, Axis]:
    rows, columns, *_ = *axes, Axis(1)
    return rows, columns


def _unpadded(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    ones = [1] * len(sizes)
    sides = kernel, node.get("strides") or ones, node.get("dilations") or ones
    if not sizes or any(len(side) != len(sizes) for side in sides):
        raise BadLayer(f"its window does not fit its input ({format_shape(node[0].shape)})")
    if not all(1 <= number <= limits.WINDOW_EXTENT for side in sides for number in side):
        raise BadLayer(
            f"a window size, stride or dilation is outside 1 to {limits.WINDOW_EXTENT:,}"
        )
    return list(map(Axis, sizes, *sides))


def _auto_pad(node: Node) -> str:
    mode: str = node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    return mode or "NOTSET"


def _require_agreement(node: Node, axes: Sequence[Axis]) -> None:
    """The standard forbids `pads` beside `auto_pad`, but some exporters write both."""
    pads, stated = [(axis.before, axis.after) for axis in axes], _pads(node, len(axes))
    if _auto_pad(node) != "NOTSET" and np.any(stated) and stated != pads:
        raise BadLayer("its pads and its auto_pad disagree", "Remove one of the two attributes.")


def _pads(node: Node, count: int) -> list[tuple[int, int]]:
    pads = node.get("pads") or [0] * 2 * count
    if len(pads) != 2 * count or not all(0 <= pad <= limits.WINDOW_EXTENT for pad in pads):
        raise BadLayer(f"its pads do not fit its input ({format_shape(node[0].shape)})")
    return list(zip(pads[:count], pads[count:], strict=True))


def _axes(node: Node, kernel: Sequence[int]) -> list[Axis]:
    """With the padding that the node states."""
    axes, mode = _unpadded(node, node[0].shape[2:], kernel), _auto_pad(node)
    pads = _pads(node, len(axes)) if mode == "NOTSET" else [(0, 0)] * len(axes)
    if mode.startswith("SAME"):
        same = (Axis.same(axis.size, axis.kernel, axis.stride, axis.dilation) for axis in axes)
        pads = [(a.before, a.after) if mode == "SAME_UPPER" else (a.after, a.before) for a in same]
    axes = [replace(a, before=pad[0], after=pad[1]) for a, pad in zip(axes, pads, strict=True)]
    _require_agreement(node, axes)
    return axes


def _trimmed(axis: Axis, rounds_up: bool = False) -> Axis:
    """With just the padding that its windows cover. No window starts in the padding at the end."""
    count = replace(axis, after=axis.after + (axis.stride - 1) * rounds_up).outputs
    count -= rounds_up and (count - 1) * axis.stride >= axis.before + axis.size
    if count < 1:
        raise BadLayer(
            f"its window spans {axis.reach} pixels, and its input has {axis.size}",
            LARGER_INPUT,
        )
    covered = (count - 1) * axis.stride + axis.reach
    return replace(axis, after=max(covered - axis.before - axis.size, 0))


def _sliding(axes: Sequence[Axis]) -> dict[str, Any]:
    """Padding goes by TFLite's names where it can, since some libraries take no other."""
    rows, columns = axes = _in_two(axes)
    own = {"strides": (rows.stride, columns.stride), "dilations": (rows.dilation, columns.dilation)}
    if not any(axis.before or axis.after for axis in axes):
        return own
    if all(axis == Axis.same(axis.size, axis.kernel, axis.stride, axis.dilation) for axis in axes):
        return {**own, "padding": Padding.SAME}
    return {**own, "margins": tuple((axis.before, axis.after) for axis in axes)}


def _sees_input(axis: Axis) -> bool:
    return max(axis.before, axis.after) < axis.reach


def _padded_first(b: Builder, source: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, list[Axis]]:
    source = padded(b, source, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    sizes = zip(axes, source.shape[2:], strict=True)
    return source, [replace(axis, size=size, before=0, after=0) for axis, size in sizes]


def _weights_and_bias(b: Builder, node: Node, channels: int) -> tuple[Tensor, Tensor]:
    weights, bias = known(node[1], "weights"), node.optional(2)
    if len(node[0].shape) > 5:
        raise unsupported(f"a convolution of {len(node[0].shape) - 2} dimensions")
    if list(weights.shape[2:]) != node.get("kernel_shape", list(weights.shape[2:])):
        raise BadLayer(
            f"its kernel_shape is not that of its weights ({format_shape(weights.shape)})"
        )
    return weights, known(bias, "bias") if bias else b.constant(np.zeros(channels, np.float32))


def convolved(
    b: Builder, source: Tensor, weights: Tensor, bias: Tensor, axes: Sequence[Axis], groups: int
) -> Tensor:
    """The weights are [output channel, input channel of its group, ...]."""
    if weights.shape[1] * groups != source.shape[1]:
        shapes = format_shape(weights.shape), format_shape(source.shape)
        raise BadLayer("its weights ({}) do not fit its input ({})".format(*shapes))
    axes = list(map(_trimmed, axes))
    if not all(map(_sees_input, axes)):
        source, axes = _padded_first(b, source, axes)
    if len(axes) == 3:
        return _convolved_volume(b, source, weights, bias, axes, groups)
    is_depthwise = groups > 1 and weights.shape[1] == 1
    weights = b.reshaped(weights, (*weights.shape, 1)[:4])
    weights = b.transposed(weights, (1, 2, 3, 0) if is_depthwise else TO_LAST)
    kind = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"
    own = ConvolutionAttributes(**_sliding(axes))
    return from_image(b, b.layer(kind, as_image(b, source), weights, bias, own=own), source)


def _convolved_volume(
    b: Builder, source: Tensor, weights: Tensor, bias: Tensor, axes: Sequence[Axis], groups: int
) -> Tensor:
    """A convolution of three dimensions, as one of two, whose batch is the output's frames."""
    (batch, channels, _, height, width), (frames, *sides) = source.shape, axes
    count, outputs = weights.shape[0], [axis.outputs for axis in axes]
    if all(axis == Axis(axis.size, dilation=axis.dilation) for axis in sides):
        # The window spans only frames, so these serve as rows, and a frame's pixels as columns.
        rows = b.reshaped(source, (batch, channels, frames.size, height * width))
        filters = b.reshaped(weights, weights.shape[:4])
        result = convolved(b, rows, filters, bias, [frames, Axis(height * width)], groups)
        return b.reshaped(result, (batch, count, *outputs))
    # The frames under each window are laid side by side as channels, within each group.
    video = b.transposed(source, (0, 2, 3, 4, 1))
    video = b.reshaped(video, (batch, frames.size, -1, channels // groups))
    video = padded(b, video, [(0, 0), (frames.before, frames.after), (0, 0), (0, 0)])
    stacked = joined(b, _taps(b, video, 1, frames), 3)
    images = b.reshaped(stacked, (batch * frames.outputs, height, width, -1))
    filters = b.reshaped(b.transposed(weights, (0, 2, 1, 3, 4)), (count, -1, *weights.shape[3:]))
    result = convolved(b, b.transposed(images, TO_FIRST), filters, bias, sides, groups)
    return b.transposed(b.reshaped(result, (batch, -1, count, *outputs[1:])), (0, 2, 1, 3, 4))


def _taps(b: Builder, source: Tensor, position: int, axis: Axis) -> list[Tensor]:
    """For each place in the window, what lies there for every output. `source` has its padding."""
    span, starts = (axis.outputs - 1) * axis.stride + 1, range(0, axis.reach, axis.dilation)
    return [sliced(b, source, {position: slice(at, at + span, axis.stride)}) for at in starts]


def _convolution(b: Builder, node: Node) -> Tensor:
    weights, bias = _weights_and_bias(b, node, node[1].shape[0])
    return convolved(
        b, node[0], weights, bias, _axes(node, weights.shape[2:]), node.get("group", 1)
    )


def _spread_axes(node: Node) -> list[Axis]:
    """Of the convolution that goes from a ConvTranspose's output to its input."""
    axes, mode = _unpadded(node, node[0].shape[2:], node[1].shape[2:]), _auto_pad(node)
    extras, wanted = node.get("output_padding") or [0] * len(axes), node.get("output_shape")
    if mode.startswith("SAME") and not wanted:
        wanted = [axis.size * axis.stride for axis in axes]
    pads, result = _pads(node, len(axes)) if mode == "NOTSET" else [(0, 0)] * len(axes), []
    for i, (axis, (before, after)) in enumerate(zip(axes, pads, strict=True)):
        full = (axis.size - 1) * axis.stride + axis.reach
        size = wanted[i - len(axes)] if wanted else full + extras[i] - before - after
        if wanted:
            # Padding below 0 adds outputs. SAME shares them out, and otherwise they go at the end.
            total = full + extras[i] - size
            total = total if mode.startswith("SAME") else max(total, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        result.append(replace(axis, size=size, before=before, after=full - before - size))
    # This function's `after` has the output_padding taken off, and the file's has not.
    stated = [replace(a, after=a.after + extra) for a, extra in zip(result, extras, strict=True)]
    _require_agreement(node, stated)
    return result


def _transposed_convolution(b: Builder, node: Node) -> Tensor:
    source, groups = node[0], node.get("group", 1)
    weights, bias = _weights_and_bias(b, node, node[1].shape[1] * groups)
    axes = _spread_axes(node)
    if (
        groups > 1
        or len(axes) > 2
        or not all(
            a.dilation == 1 and a.before >= 0 and a.after > -a.stride and _sees_input(a)
            for a in axes
        )
    ):
        return _over_zeros(b, source, weights, bias, axes, groups)
    rows, columns = _in_two(axes)
    shape = source.shape[0], rows.size, columns.size, weights.shape[1]
    filters = b.transposed(b.reshaped(weights, (*weights.shape, 1)[:4]), (1, 2, 3, 0))
    own = ConvolutionAttributes(**_sliding([replace(a, after=max(a.after, 0)) for a in axes]))
    image = b.layer("TRANSPOSE_CONV", shape, filters, as_image(b, source), bias, own=own)
    return from_image(b, image, source)


def _over_zeros(
    b: Builder, source: Tensor, weights: Tensor, bias: Tensor, axes: Sequence[Axis], groups: int
) -> Tensor:
    """Any transposed convolution is an ordinary one, over its input with zeros between pixels."""
    batch, depth, *sizes = source.shape
    apart = b.reshaped(source, (batch, depth, *(n for size in sizes for n in (size, 1))))
    gaps = [margin for axis in axes for margin in ((0, 0), (0, axis.stride - 1))]
    apart = padded(b, apart, [(0, 0), (0, 0), *gaps])
    apart = b.reshaped(
        apart, (batch, depth, *(n * a.stride for n, a in zip(sizes, axes, strict=True)))
    )
    margins = [(a.reach - 1 - a.before, a.reach - a.stride - a.after) for a in axes]
    apart = padded(b, apart, [(0, 0), (0, 0), *margins])
    kernel = weights.shape[2:]
    filters = b.transposed(
        b.reshaped(weights, (groups, depth // groups, -1, math.prod(kernel))), (0, 2, 1, 3)
    )
    filters = sliced(b, filters, {3: slice(None, None, -1)})
    filters = b.reshaped(filters, (-1, depth // groups, *kernel))
    plain = [Axis(n, a.kernel, 1, a.dilation) for n, a in zip(apart.shape[2:], axes, strict=True)]
    return convolved(b, apart, filters, bias, plain, groups)


def _combined(b: Builder, kind: str, source: Tensor, axes: dict[int, Axis], fill: float) -> Tensor:
    """Each window's values, joined by MAXIMUM or ADD along one axis after another."""
    for position, axis in axes.items():
        margins = [(0, 0)] * len(source.shape)
        margins[position] = axis.before, axis.after
        taps = _taps(b, padded(b, source, margins, fill), position, axis)
        source = reduce(partial(b.layer, kind), taps)
    return source


def _is_plain(axes: Sequence[Axis]) -> bool:
    """Whether our pools take this window."""
    return len(axes) <= 2 and all(axis.dilation == 1 and _sees_input(axis) for axis in axes)


def _pooled(b: Builder, kind: str, source: Tensor, axes: Sequence[Axis]) -> Tensor:
    rows, columns = _in_two(axes)
    own = PoolAttributes(window=(rows.kernel, columns.kernel), **_sliding(axes))
    return from_image(b, b.layer(kind, as_image(b, source), own=own), source)


def _pool_axes(node: Node) -> list[Axis]:
    stated = _axes(node, node.get("kernel_shape", ()))
    return [_trimmed(axis, bool(node.get("ceil_mode"))) for axis in stated]


def _max_pool(b: Builder, node: Node) -> Tensor:
    source, axes = node[0], _pool_axes(node)
    if any(node.wanted[1:]):
        raise unsupported("the output Indices")
    # It is the order of those indices.
    node.ignore("storage_order")
    is_bare = source.dtype in (DType.INT8, DType.UINT8)
    if not _is_plain(axes):
        lowest = source.dtype.limits[0] if is_bare else float(np.finfo(np.float32).min)
        return _combined(b, "MAXIMUM", source, dict(enumerate(axes, 2)), lowest)
    if is_bare and source.id not in b.twins:
        source = b.untwinned(b.twinned(source, 1.0, 0), source.dtype)
    return _pooled(b, "MAX_POOL_2D", source, axes)


def _average_pool(b: Builder, node: Node) -> Tensor:
    source, axes = node[0], _pool_axes(node)
    if node.get("count_include_pad"):
        # What ceil_mode adds past the stated padding still does not count.
        stated = zip(axes, _axes(node, node.get("kernel_shape")), strict=True)
        counted = [replace(axis, after=min(axis.after, own.after)) for axis, own in stated]
        source, inner = _padded_first(b, source, counted)
        rests = (axis.after - own.after for axis, own in zip(axes, counted, strict=True))
        axes = [replace(axis, after=rest) for axis, rest in zip(inner, rests, strict=True)]
        if any(axis.after and axis.dilation > 1 for axis in axes):
            # The standard's own test counts those taps, and ONNX Runtime does not.
            raise unsupported("a dilated window past the padding, with count_include_pad,")
    if _is_plain(axes):
        return _pooled(b, "AVERAGE_POOL_2D", source, axes)
    ones = b.filled((1, 1, *source.shape[2:]), np.ones((), np.float32))
    sums, counts = (_combined(b, "ADD", t, dict(enumerate(axes, 2)), 0) for t in (source, ones))
    # A window that covers only padding has a count of 0, and gives 0.
    return b.layer("DIV", sums, b.layer("MAXIMUM", counts, 1))


def _lp_pool(b: Builder, node: Node) -> Tensor:
    power = node.get("p", 2)
    raised = b.layer("POW", b.layer("ABS", node[0]), power)
    if node.kind == "GlobalLpPool":
        return b.layer("POW", _over_pixels("SUM", b, replace(node, inputs=[raised])), 1 / power)
    return b.layer(
        "POW", _combined(b, "ADD", raised, dict(enumerate(_pool_axes(node), 2)), 0), 1 / power
    )


def _over_pixels(kind: str, b: Builder, node: Node) -> Tensor:
    axes = range(2, len(node[0].shape))
    return b.layer(kind, node[0], axes, own=ReductionAttributes(keeps_rank=True, keeps_nan=True))


def _global_average(b: Builder, node: Node) -> Tensor:
    sizes = node[0].shape[2:]
    if 1 <= len(sizes) <= 2 and max(sizes) <= limits.WINDOW_EXTENT:
        return _pooled(b, "AVERAGE_POOL_2D", node[0], [Axis(size, size, size) for size in sizes])
    return _over_pixels("MEAN", b, node)


def _local_response(b: Builder, node: Node) -> Tensor:
    size = node.get("size")
    limits.check_limit("channels in a window", size, limits.WINDOW_EXTENT)
    window = Axis(node[0].shape[1], size, before=(size - 1) // 2, after=size // 2)
    sums = _combined(b, "ADD", b.layer("SQUARE", node[0]), {1: window}, 0)
    base = scaled(b, sums, node.get("alpha", 1e-4) / size, node.get("bias", 1.0))
    return b.layer("MUL", node[0], b.layer("POW", base, -node.get("beta", 0.75)))


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "GlobalAveragePool": _global_average,
    "GlobalLpPool": _lp_pool,
    "GlobalMaxPool": partial(_over_pixels, "REDUCE_MAX"),
    "LRN": _local_response,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
}
