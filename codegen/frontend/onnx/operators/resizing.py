"""Resize. Each axis becomes a table of the inputs that each output takes, and their shares.

Where our two resizing layers have the same tables, they are used. Any other is gathered and summed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.integers import quantised
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.moving import taken
from codegen.ir import Array, DType, Op, Tensor
from codegen.ops.linear.upsampling import RESIZE_BILINEAR
from codegen.ops.moving import remapping
from codegen.ops.moving.remapping import ResizeAttributes
from codegen.passes.layout.arrangement import TO_FIRST, TO_LAST
from codegen.support import limits
from codegen.support.errors import BadLayer

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
}
_COORDINATES = (
    *("align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric"),
    *("pytorch_half_pixel", "tf_half_pixel_for_nn"),
)
# A place this near to a pixel, or to half way between two, is taken to be there.
_SNAP = 1e-6


class _Taps(NamedTuple):
    """Both are [output, tap]."""

    indices: Array
    shares: Array


class _Method(NamedTuple):
    """A node's attributes. Each mode uses only some of them."""

    mode: str
    coordinates: str
    # None before opset 11, where it follows from the scale.
    nearest_mode: str | None
    antialias: bool
    cubic_coefficient: float
    excludes_outside: bool

    @classmethod
    def of(cls, node: Node) -> "_Method":
        is_old = node.opset < 11
        usual = "asymmetric" if is_old else "half_pixel"
        # Only tf_crop_and_resize extrapolates, and that is refused.
        node.ignore("extrapolation_value")
        return cls(
            node.choice("mode", "nearest", "linear", "cubic"),
            node.choice("coordinate_transformation_mode", usual, *_COORDINATES),
            node.choice("nearest_mode", None if is_old else "round_prefer_floor", *_NEAREST),
            bool(node.get("antialias")),
            node.get("cubic_coeff_a", -0.75),
            bool(node.get("exclude_outside")),
        )


def _scales_and_sizes(node: Node) -> dict[int, tuple[float, int]]:
    """The scale and the new size of each axis that changes."""
    shape, is_old = node[0].shape, node.opset < 11
    axes = node.axes(len(node.inputs)) or range(len(shape))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if not is_old and (sizes := node.numbers(3, "sizes")):
        scales = [size / shape[axis] for axis, size in zip(axes, sizes, strict=True)]
        if policy != "stretch":
            scales = [{"not_larger": min, "not_smaller": max}[policy](scales)] * len(axes)
            sizes = [math.floor(scales[0] * shape[axis] + 0.5) for axis in axes]
    else:
        scales = node.numbers(1 if is_old else 2, "scales") or []
        sizes = [
            int(np.float32(shape[a]) * np.float32(s)) for a, s in zip(axes, scales, strict=True)
        ]
    found = {
        a: (s, n) for a, s, n in zip(axes, scales, sizes, strict=True) if (s, n) != (1, shape[a])
    }
    if not all(1 <= size <= limits.WINDOW_EXTENT for _, size in found.values()):
        raise BadLayer(f"a size of its output is outside 1 to {limits.WINDOW_EXTENT:,}")
    return found


def _places(coordinates: str, before: int, scale: float, after: int) -> Array:
    """Where each output lies among the inputs."""
    outputs = np.arange(after)
    centres = (outputs + 0.5) / scale - 0.5
    places = {
        "align_corners": outputs * (before - 1) / max(after - 1, 1),
        "asymmetric": outputs / scale,
        "half_pixel": centres,
        "half_pixel_symmetric": centres + (before - after / scale) / 2,
        "pytorch_half_pixel": centres * (after > 1),
        "tf_half_pixel_for_nn": centres + 0.5,
    }[coordinates]
    halves = np.rint(places * 2) / 2
    return np.where(np.abs(places - halves) < _SNAP, halves, places)


def _taps(method: _Method, before: int, scale: float, after: int) -> _Taps:
    places, mode = _places(method.coordinates, before, scale, after)[:, None], method.mode
    if mode == "nearest":
        nearest = _NEAREST[method.nearest_mode or ("ceil" if scale < 1 else "floor")](places)
        return _Taps(nearest.clip(0, before - 1).astype(int), np.ones_like(places))
    narrowing = min(scale, 1) if method.antialias else 1
    radius = math.ceil({"linear": 1, "cubic": 2}[mode] / narrowing)
    indices = np.floor(places).astype(int) + np.arange(1 - radius, radius + 1)
    x, a = np.abs(indices - places) * narrowing, method.cubic_coefficient
    if mode == "linear":
        shares = np.maximum(1 - x, 0)
    else:
        near, far = ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
        shares = np.select([x <= 1, x < 2], [near, far])
    if method.excludes_outside:
        shares *= (indices >= 0) & (indices < before)
    return _Taps(indices.clip(0, before - 1), shares / shares.sum(axis=1, keepdims=True))


def _own_taps(kind: str, own: ResizeAttributes, before: int, after: int) -> _Taps:
    """What one of our layers does along an axis."""
    source, output = (Tensor(0, "", DType.FLOAT32, (1, n, 1, 1)) for n in (before, after))
    op = Op(0, kind, (source,), (output,), own)
    if kind in remapping.OPERATORS:
        indices = remapping.OPERATORS[kind].sources(op).reshape(-1, 1).astype(int)
        return _Taps(indices, np.ones(indices.shape))
    first, second, share, _ = RESIZE_BILINEAR.blend(op, 1)
    return _Taps(np.stack([first, second], 1), np.stack([1 - share.astype(float), share], 1))


def _matches(ours: _Taps, theirs: _Taps) -> bool:
    if ours.indices.shape != theirs.indices.shape:
        return False
    # With at most two taps side by side, the mean place decides them. Ours is a float32.
    places = [(taps.shares * taps.indices).sum(axis=1) for taps in (ours, theirs)]
    return bool(np.allclose(places[0], places[1], rtol=3e-7, atol=2e-5))


def _layers(source: Tensor, taps: dict[int, _Taps]) -> Iterator[tuple[str, ResizeAttributes]]:
    """Those of ours that have these tables."""
    for kind in ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")[
        : 1 + (source.dtype is DType.FLOAT32)
    ]:
        for corners, centres in ((False, False), (False, True), (True, False)):
            own = ResizeAttributes(by_corners=corners, by_centres=centres)
            ours = {
                a: _own_taps(kind, own, source.shape[a], len(t.indices)) for a, t in taps.items()
            }
            if all(_matches(ours[axis], taps[axis]) for axis in taps):
                yield kind, own


def _resize(b: Builder, node: Node) -> Tensor:
    source, method = node[0], _Method.of(node)
    if source.dtype in (DType.INT8, DType.UINT8) and method.mode != "nearest":
        twin = b.twins.get(source.id) or b.twinned(source, 1.0, 0)
        inputs = b.untwinned(twin, DType.FLOAT32), *node.inputs[1:]
        real = _resize(b, replace(node, inputs=inputs))
        return b.untwinned(quantised(b, real, Encoding.of(twin)), source.dtype)
    taps = {a: _taps(method, source.shape[a], *new) for a, new in _scales_and_sizes(node).items()}
    shape = [len(taps[a].indices) if a in taps else size for a, size in enumerate(source.shape)]
    # A picture with no batch gets an axis for one.
    batch = (1,) if 0 in taps and len(shape) < 4 else ()
    axes, sizes = {axis + len(batch) for axis in taps}, (*batch, *shape, 1)
    is_first = axes <= {2, 3}
    is_image = len(sizes) in (4, 5) and taps and (is_first or axes <= {1, 2})
    if is_image and (found := next(_layers(source, taps), None)):
        image, sides = b.reshaped(source, (*batch, *source.shape, 1)[:4]), sizes[1 + is_first :][:2]
        image = b.transposed(image, TO_LAST) if is_first else image
        image = b.layer(found[0], image, sides, own=found[1])
        return b.reshaped(b.transposed(image, TO_FIRST) if is_first else image, shape)
    for axis, (indices, shares) in taps.items():
        parts = [taken(b, source, column, axis) for column in indices.T]
        if len(parts) > 1:
            if source.dtype is not DType.FLOAT32:
                raise unsupported(f"blending {source.dtype} values")
            columns = shares.T.reshape(len(parts), -1, *[1] * (len(shape) - 1 - axis))
            parts = [b.layer("MUL", *pair) for pair in zip(parts, columns, strict=True)]
        source = reduce(partial(b.layer, "ADD"), parts)
    return source


LOWERINGS: dict[str, Lowering] = {"Resize": _resize, "Upsample": _resize}
