"""What each microkernel costs on a layer, worked out from the instructions of its routine.

A routine is priced for tensors that start on a vector, as all do but slices and parts of others.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache, partial

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES
from codegen.kernels.assembly.xtensa.pipeline import iteration_cycles, loop_cycles
from codegen.kernels.isa.pie.packing import LANES, LanesTile
from codegen.kernels.isa.pie.routines import ROUTINES
from codegen.kernels.isa.pie.routines.binary import EACH_VECTOR
from codegen.kernels.isa.pie.routines.common import EACH_PIXEL
from codegen.kernels.isa.pie.routines.depthwise import SIDE_BY_SIDE
from codegen.kernels.nests.broadcast import SYMBOLS, merge_dimensions
from codegen.kernels.nests.microkernel import Packing
from codegen.kernels.nests.windows import TapGeometry, as_one_group, unpadded_share, window_of
from codegen.kernels.protocol import Speed
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.elementwise.binary import scaling
from codegen.target import Core

# Assumed, for the nests' C: to call a routine, to find the part of a window that is not padding,
# and to find one tap's address.
_CALL, _CLIPPING, _TAP = 25, 60, 10
# For a tile to start on a block of channels, and for ADD, SUB or MUL to start on a run.
_BLOCK, _RUN = 14, 7


@lru_cache(maxsize=256)
def _priced(core: Core, helper: str, loop: str, **parameters: Hashable) -> tuple[float, float, int]:
    """The cycles of one iteration of that loop and of all the rest, and the routine's bytes."""
    listing = ROUTINES[helper](core, **parameters).listing
    cycles = loop_cycles(listing, loop, core.table)
    rest = iteration_cycles(listing.instructions, core.table) - cycles
    return cycles, max(rest, 0), listing.code_bytes


def _alignment(dtype: DType, count: int) -> int:
    return math.gcd(VECTOR_BYTES, dtype.size * count)


def _of_packed(packing: Packing, speed: Speed, code_bytes: int) -> Speed:
    weight_bytes = sum(part.nbytes for part in packing.streams[0].parts)
    return replace(speed, weight_bytes=weight_bytes, fetched_bytes=speed.fetched_bytes + code_bytes)


def of_product(op: Op, packing: Packing, speed: Speed, core: Core, by_rows: bool) -> Speed:
    window, dtype = (as_one_group if by_rows else window_of)(op), op.output.dtype
    count, length = window.out_channels // window.groups, window.taps * window.depth
    pixels, blocks = window.rows.outputs * window.columns.outputs, -(-count // LANES)
    gathers = window.taps > 1 or window.is_padded
    reading = _alignment(dtype, length if gathers and not by_rows else window.depth)
    cycles, _, code_bytes = _priced(
        core,
        "conv_tile",
        EACH_PIXEL,
        tile=packing.tile,
        width=min(count, LANES),
        strides=(VECTOR_BYTES, VECTOR_BYTES),
        alignments=(reading, _alignment(dtype, count)),
    )
    speed = replace(_of_packed(packing, speed, code_bytes), panel=pixels)
    if by_rows:
        # Each window that meets padding is a call of its own, and so is each row of the others.
        calls = round((1 - unpadded_share(window)) * pixels) + window.rows.outputs
        speed = replace(speed, panel=max(pixels // calls, 1))
    elif gathers:
        speed = replace(speed, panel=1, spare_bytes=length * dtype.size)
    patch = _patch_cycles(window, dtype, by_rows) if gathers else 0
    per_panel = window.groups * (_CALL + _BLOCK * blocks)
    return replace(speed, per_output=(blocks * cycles + patch) / count, per_panel=per_panel)


def _patch_cycles(window: Window, dtype: DType, by_rows: bool) -> float:
    """To gather a window, on average. One that is not whole rows is copied a tap at a time."""

    def copying(runs: int) -> float:
        size = window.taps * window.depth * dtype.size // runs
        in_bytes = 0 if size % VECTOR_BYTES == 0 else min(size, VECTOR_BYTES)
        return runs * (2 * _CALL + 4 * in_bytes + size / 3)

    clipping = _CLIPPING + _CALL
    if window.groups > 1 or window.columns.dilation > 1:
        return clipping + copying(window.taps)
    rows, inside = window.rows.kernel, unpadded_share(window)
    size = window.taps * window.depth * dtype.size
    whole = _CALL + 2 * (size // dtype.size + rows) if size < rows * VECTOR_BYTES else copying(rows)
    return (1 - inside) * (clipping + copying(rows)) + (0 if by_rows else inside * whole)


def of_depthwise(op: Op, packing: Packing, speed: Speed, core: Core) -> Speed:
    window = window_of(op)
    count, pixel = window.out_channels, window.in_channels
    geometry = TapGeometry(window.columns.kernel, window.columns.size * pixel, pixel, pixel, count)
    priced = partial(
        _priced,
        core,
        "depthwise_tile",
        tile=packing.tile,
        geometry=geometry,
        alignments=tuple(_alignment(op.output.dtype, own) for own in (pixel, count)),
    )
    (cycles, _, code_bytes), inside = priced(EACH_PIXEL), unpadded_share(window)
    assert isinstance(packing.tile, LanesTile)
    if (pixels := packing.tile.pixels) > 1:
        joined = inside * window.columns.outputs // pixels * pixels / window.columns.outputs
        cycles += joined * (priced(SIDE_BY_SIDE)[0] / pixels - cycles)
    border = (1 - inside) * (_CALL + _TAP * window.taps)
    speed = replace(_of_packed(packing, speed, code_bytes), panel=window.columns.outputs)
    return replace(speed, per_output=(-(-count // VECTOR_BYTES) * cycles + border) / count)


def of_largest(op: Op, speed: Speed, core: Core, lanes: int) -> Speed:
    window, dtype, count = window_of(op), op.output.dtype, op.output.shape[-1]
    cycles, rest, _ = _priced(
        core,
        f"largest_x{lanes}",
        EACH_PIXEL,
        strides=(count, count),
        dtype=dtype,
        clamp=output_clamp(op),
        ragged=False,
        alignments=(_alignment(dtype, count),) * 2,
    )
    per_pixel = _CALL + -(-count // lanes) * (rest + cycles * window.taps)
    return replace(speed, per_output=per_pixel / count)


def of_sums(op: Op, speed: Speed, core: Core, lanes: int) -> Speed:
    count = op.output.shape[-1]
    alignments = (math.gcd(count, lanes),)
    cycles, rest, _ = _priced(
        core, f"add_pixels_x{lanes}", EACH_PIXEL, stride=count, alignments=alignments
    )
    # A pool makes a call for each row of each window, unless it has only one.
    calls, pixels = 1, op.input(0).count // op.output.count
    if op.kind == "AVERAGE_POOL_2D" and op.output.count > count:
        calls, pixels = window_of(op).rows.kernel, window_of(op).taps
    per_pixel = -(-count // lanes) * (calls * (_CALL + rest) + pixels * cycles)
    return replace(speed, per_output=speed.per_output + per_pixel / count)


def of_binary(op: Op, speed: Speed, core: Core) -> Speed:
    counts, _ = merge_dimensions(op.output.shape, *(own.shape for own in op.present_inputs))
    length, scales = counts[-1], scaling(op)
    cycles, rest, _ = _priced(
        core,
        "binary_run",
        EACH_VECTOR,
        output=(DType.INT8, op.output.zero_point, output_clamp(op)),
        symbol=SYMBOLS[op.kind],
        sides=tuple((DType.INT8, term) for term in scales.terms),
        rest=0,
        multiplier=scales.multiplier,
        rounding=op.rounding,
        alignments=(math.gcd(length, LANES) if counts[1:] else LANES,) * 3,
    )
    # One call takes all the runs of a nest of two loops.
    runs = counts[0] if len(counts) == 2 else 1
    per_run = (_CALL + rest) / runs + _RUN + length // LANES * cycles
    if length % LANES:
        per_run += cycles + 12 * (length % LANES)
    return replace(speed, per_output=per_run / length)
