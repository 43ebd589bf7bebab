"""Kernels that find their inputs through tables of positions: remappings and upsampling."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.ir.geometry import Axis
from codegen.ir.row_layouts import Resampled
from codegen.kernels.portable.family import by_type, taking_arguments
from codegen.kernels.portable.weighted.linear import SPEED, weighted_parts
from codegen.kernels.protocol import Constant, Kernel, Lowering, Speed
from codegen.ops.base import ANY
from codegen.ops.linear.upsampling import CONVOLUTION, RESIZE_BILINEAR, TRANSPOSE_CONV
from codegen.ops.moving import remapping


def _narrowest(*tables: Array) -> list[Array]:
    dtype = np.int16 if max(table.max() for table in tables) < 2**15 else np.int32
    return [table.astype(dtype) for table in tables]


def _resampled(op: Op, starts: Array, stops: Array) -> Resampled:
    ends = (tuple(side.tolist()) for side in (starts, np.maximum.accumulate(stops)))
    return Resampled(len(starts), op.output.count // len(starts), *ends)


class _Map(NamedTuple):
    """Where each run of the output starts, in runs: `starts[y] + offsets[x]`, or `starts[y, x]`."""

    starts: Array
    offsets: Array | None

    @property
    def size(self) -> int:
        return self.starts.size + (0 if self.offsets is None else self.offsets.size)


def _maps(positions: Array, shape: tuple[int, ...]) -> Iterator[_Map]:
    counts = [math.prod(shape[:axis]) for axis in range(len(shape) + 1)]
    for rows in (rows for rows in counts if rows > 1 and positions.size % rows == 0):
        grid = positions.reshape(rows, -1)
        starts = grid.min(axis=1)
        if starts.min() >= 0 and (grid - starts[:, None] == grid[0] - starts[0]).all():
            yield _Map(starts, grid[0] - starts[0])
    yield _Map(positions.reshape(1, -1), None)


def _lower_remapping(op: Op) -> Lowering:
    sources, source, run = remapping.OPERATORS[op.kind].sources(op), op.input(0), 1
    for size, other in zip(reversed(op.output.shape), reversed(source.shape), strict=False):
        runs = sources.reshape(-1, run * size)
        is_whole = (runs == runs[:, :1] + np.arange(run * size)) & (runs[:, :1] % (run * size) == 0)
        if size != other or not (is_whole.all(axis=1) | (runs < 0).all(axis=1)).all():
            break
        run *= size
    positions = sources.reshape(-1, run)[:, 0] // run
    starts, offsets = min(_maps(positions, op.output.shape), key=lambda found: found.size)
    is_forwards = offsets is not None and bool((np.diff(starts) >= 0).all())
    rows = len(starts)
    if offsets is not None and is_forwards:
        layout = _resampled(op, starts * run, (starts + offsets.max() + 1) * run)
    else:
        layout = _resampled(op, np.zeros(rows, int), np.full(rows, source.count))
    constants = [Constant("starts", _narrowest(starts)[0], "rows", starts.size // rows)]
    if offsets is not None:
        constants.append(Constant("offsets", _narrowest(offsets)[0]))
    parameters = {
        "run": run,
        "runs": positions.size // rows,
        "is_separable": offsets is not None,
        "is_forwards": is_forwards,
        "has_filler": positions.min() < 0,
    }
    return Lowering("portable/remap.c.j2", layout, {"in": source}, parameters, tuple(constants))


def _in_every_image(rows: Array, op: Op, height: int) -> Array:
    """Row numbers that run on through the batch."""
    return np.concatenate([rows + image * height for image in range(op.output.shape[0])])


def _lower_bilinear(op: Op) -> Lowering:
    source = op.input(0)
    (_, height, width, channels), batch = source.shape, op.output.shape[0]
    down, across = (RESIZE_BILINEAR.blend(op, axis) for axis in (1, 2))
    rows = _in_every_image(np.stack(down[:2], axis=1), op, height)
    row_pairs, column_pairs = _narrowest(rows, np.stack(across[:2], axis=1))
    shares = [np.tile(down.share, batch), across.share]
    row_shares, column_shares = _narrowest(*shares) if source.is_quantised else shares
    constants = (
        Constant("row_pairs", row_pairs, "rows", 2),
        Constant("row_shares", row_shares, "rows", 1),
        Constant("column_pairs", column_pairs),
        Constant("column_shares", column_shares),
    )
    layout = _resampled(op, rows[:, 0] * width * channels, (rows[:, 1] + 1) * width * channels)
    parameters = {
        "units": (down.unit, across.unit),
        "multiplier": RESIZE_BILINEAR.multiplier(op),
        "is_wide": down.unit * across.unit * 256**source.dtype.size > 2**31,
    }
    return Lowering("portable/resize_bilinear.c.j2", layout, {"in": source}, parameters, constants)


def _spread_taps(axis: Axis) -> Array:
    """For each position: the first window over it, its tap there, and how many windows."""
    places = np.arange(axis.size) + axis.before
    first = (-((axis.kernel - 1 - places) // axis.stride)).clip(0, axis.outputs)
    stop = np.minimum(places // axis.stride + 1, axis.outputs)
    return np.stack([first, places - first * axis.stride, np.maximum(stop - first, 0)], axis=1)


def _lower_transpose_conv(op: Op) -> Lowering:
    window, source = TRANSPOSE_CONV.window(op), op.input(2)
    rows = np.tile(_spread_taps(window.rows), (window.batches, 1))
    rows[:, 0] = _in_every_image(rows[: window.rows.size, 0], op, window.rows.outputs)
    width = window.columns.outputs * window.out_channels
    layout = _resampled(op, rows[:, 0] * width, (rows[:, 0] + rows[:, 2]) * width)
    row_taps, column_taps = _narrowest(rows, _spread_taps(window.columns))
    constants, parameters = weighted_parts(TRANSPOSE_CONV.as_linear(op), CONVOLUTION)
    constants = [replace(constant, along=None) for constant in constants]
    constants += (Constant("row_taps", row_taps, "rows", 3), Constant("column_taps", column_taps))
    parameters.update(window=window, index_dtype=DType(row_taps.dtype.name))
    template = "portable/transpose_conv.c.j2"
    return Lowering(template, layout, {"in": source}, parameters, tuple(constants))


KERNELS = taking_arguments(
    (
        Kernel(
            "remap", tuple(remapping.OPERATORS), (ANY,), _lower_remapping, speed=Speed(per_output=3)
        ),
        *by_type("resize_bilinear", "RESIZE_BILINEAR", _lower_bilinear),
        *by_type("transpose_conv", "TRANSPOSE_CONV", _lower_transpose_conv, speed=SPEED),
    )
)
