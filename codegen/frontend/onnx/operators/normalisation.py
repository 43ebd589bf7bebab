"""Batch, instance, group, layer and Lp normalisation."""

import math

import numpy as np

from codegen.frontend.onnx.builder import Builder, Grid
from codegen.frontend.onnx.fusing import arithmetic, merged
from codegen.frontend.onnx.node import Lowering, Node
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.windows import convolved
from codegen.ir import Array, DType, Tensor
from codegen.ir.geometry import Axis
from codegen.ops.reducing.reductions import ReductionAttributes
from codegen.ops.reducing.standardise import STANDARDISE, StandardiseAttributes
from codegen.support.errors import BadLayer

_KEEPS_RANK = ReductionAttributes(keeps_rank=True)


def _by_channel(b: Builder, source: Tensor, gains: Array, offsets: Array) -> Tensor:
    """As a depthwise convolution of one tap, which takes an activation and can be int8."""
    gains, offsets = gains.astype(np.float32), offsets.astype(np.float32)
    if not gains.shape == offsets.shape == source.shape[1:2]:
        raise BadLayer("its scale and bias do not fit its channels")
    column = (-1, *[1] * (len(source.shape) - 2))
    if result := merged(b, source, gains.reshape(column), offsets.reshape(column)):
        return result
    image = source if len(source.shape) == 4 else b.reshaped(source, (*source.shape[:2], -1, 1))
    # A gain near 0 may be rounded, so that its channel's bias still fits 32 bits.
    grid = np.maximum(np.abs(gains), np.abs(gains).max() / 2**10 or 1).reshape(-1, 1, 1, 1) / 127
    weights = b.constant(gains.reshape(grid.shape), Grid(grid))
    axes = list(map(Axis, image.shape[2:]))
    result = convolved(b, image, weights, b.constant(offsets), axes, len(gains))
    return b.reshaped(result, source.shape)


def _batch(b: Builder, node: Node) -> Tensor:
    if node.get("training_mode") or any(node.wanted[1:]):
        raise BadLayer("it is in training mode", "Call model.eval() before exporting.")
    # Only training uses the momentum. Without `spatial` the statistics may be for each pixel,
    # and those are refused by their shape.
    node.ignore("momentum", "spatial")
    scale, bias, mean, variance = (node.constant(i, "weights").astype(float) for i in range(1, 5))
    gains = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return _by_channel(b, node[0], gains, bias - mean * gains)


def _standardised(b: Builder, node: Node, runs: Tensor, gains: Array, offsets: Array) -> Tensor:
    node.require_float32("stash_type")
    own = StandardiseAttributes(epsilon=node.get("epsilon", 1e-5))
    return b.layer(STANDARDISE, runs, gains, offsets, own=own)


def _instance(b: Builder, node: Node) -> Tensor:
    source = node[0]
    runs = b.transposed(b.reshaped(source, (*source.shape[:2], -1)), (0, 2, 1))
    gains, offsets = (node.constant(i, "scale and bias").reshape(1, -1) for i in (1, 2))
    result = _standardised(b, node, runs, gains, offsets)
    return b.reshaped(b.transposed(result, (0, 2, 1)), source.shape)


def _group(b: Builder, node: Node) -> Tensor:
    source, groups = node[0], node.get("num_groups")
    runs = b.transposed(b.reshaped(source, (source.shape[0], groups, -1)), (0, 2, 1))
    plain = _standardised(b, node, runs, np.ones((1, groups)), np.zeros((1, groups)))
    plain = b.reshaped(b.transposed(plain, (0, 2, 1)), source.shape)
    # Before opset 21 there is a scale for each group.
    given = (node.constant(i, "scale and bias") for i in (1, 2))
    return _by_channel(b, plain, *(v.repeat(source.shape[1] // v.size) for v in given))


def _layer(b: Builder, node: Node) -> list[Tensor]:
    source, axis = node[0], node.axis(-1)
    gain, offset = node[1], node.optional(2) or b.constant(np.zeros((), np.float32))
    shape = source.shape[axis:]
    runs = b.reshaped(source, (-1, math.prod(shape), 1))
    is_fused = all(t.is_constant and math.prod(t.shape[: -len(shape)]) == 1 for t in (gain, offset))
    given = (t.value.reshape(t.shape[-len(shape) :]) for t in (gain, offset))
    columns = (np.broadcast_to(v, shape).reshape(-1, 1) for v in (given if is_fused else (1, 0)))
    result = b.reshaped(_standardised(b, node, runs, *columns), source.shape)
    if not is_fused:
        result = arithmetic(b, "ADD", b.layer("MUL", result, gain), offset)
    if not any(node.wanted[1:]):
        return [result]
    axes = range(axis, len(source.shape))
    mean = b.layer("MEAN", source, axes, own=_KEEPS_RANK)
    variance = b.layer("MEAN", b.layer("SQUARED_DIFFERENCE", source, mean), axes, own=_KEEPS_RANK)
    return [result, mean, b.layer("RSQRT", b.layer("ADD", variance, node.get("epsilon", 1e-5)))]


def _lp(b: Builder, node: Node) -> Tensor:
    source, power = node[0], node.choice("p", 2, 1)
    raised = b.layer("SQUARE" if power == 2 else "ABS", source)
    norms = b.layer("SUM", raised, [node.axis(-1)], own=_KEEPS_RANK)
    norms = b.layer("SQRT", norms) if power == 2 else norms
    is_zero = b.layer("EQUAL", norms, 0, encoding=DType.BOOL)
    return b.layer("DIV", source, chosen(b, is_zero, b.constant(np.ones((), np.float32)), norms))


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _layer,
    "LpNormalization": _lp,
}
