"""What each tile costs on a layer, worked out from the instructions of its routine."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

from codegen.ir import Op
from codegen.kernels.assembly.listing import Listing, RoutineBuilder
from codegen.kernels.assembly.xtensa.pipeline import iteration_cycles, loop_cycles
from codegen.kernels.isa.mac16 import binary, convolution, dense, depthwise, packing
from codegen.kernels.nests.broadcast import merge_dimensions
from codegen.kernels.nests.contracts import PlaneStrides
from codegen.kernels.nests.strips import lying
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.modes import short_epilogue
from codegen.ops.elementwise.binary import scaling
from codegen.target import Core

# For the nests' C, as counted: to call a routine, and to find the part of a window that is not
# padding.
_CALL, _CLIPPING = 25, 40
# To widen a value that comes in a word, or by itself, and to fill in one of padding.
_IN_WORD, _ALONE, _FILLING = 2.25, 4, 0.75
# Any distance costs the same, if an ADDI reaches it.
_STRIDE = 64


@lru_cache(maxsize=256)
def _specimen(routine: RoutineBuilder, core: Core, **parameters: Hashable) -> Listing:
    return routine(core, **parameters).listing


def _gathering(op: Op) -> float:
    """The cycles to widen one window."""
    window = window_of(op)
    length, share = window.taps * window.depth, unpadded_share(window)
    per_value = _IN_WORD if window.depth % packing.ROUND == 0 else _ALONE
    padding = _CLIPPING + _CALL + _FILLING * length
    return window.rows.kernel * _CALL + per_value * length + (1 - share) * padding


def _of_gemm(op: Op, speed: Speed, listing: Listing, per_output: float, size: int) -> Speed:
    """`size` is the bytes of a channel's weights and numbers."""
    window, gathering = window_of(op), _gathering(op)
    return replace(
        speed,
        per_output=per_output + gathering * window.groups / window.out_channels,
        per_window=gathering * (window.groups == 1),
        fetched_bytes=speed.fetched_bytes + listing.code_bytes,
        weight_bytes=window.out_channels * size,
    )


def window_bytes(op: Op) -> int:
    """Of one window in scratch, and as many of one channel's widened weights."""
    window = window_of(op)
    return 2 * packing.in_rounds(window.taps * window.depth)


def of_product(op: Op, speed: Speed, core: Core) -> Speed:
    tile = packing.product_tile(op)
    listing = _specimen(convolution.conv_tile, core, tile=tile, strides=(0, _STRIDE))
    per_output = loop_cycles(listing, convolution.EACH_PIXEL, core.table)
    per_channel = loop_cycles(listing, convolution.EACH_CHANNEL, core.table) - per_output
    widening = window_of(op).out_channels * per_channel
    own = _of_gemm(op, speed, listing, per_output, tile.length + 4 * len(tile.scaling.words))
    return replace(
        own,
        panel=1,
        per_panel=2 * _CALL * window_of(op).groups + widening,
        per_panel_for_weights=widening,
        spare_bytes=window_bytes(op),
    )


def of_vector(op: Op, speed: Speed, core: Core) -> Speed:
    tile, window = packing.vector_tile(op), window_of(op)
    listing = _specimen(dense.dense_tile, core, tile=tile, width=2)
    per_output = loop_cycles(listing, dense.EACH_BLOCK, core.table) / 2
    per_output += (2 * _CALL + 3 * tile.inputs) * window.groups / window.out_channels
    size = packing.in_rounds(tile.inputs) + 2 + 4 * len(tile.scaling.words)
    return _of_gemm(op, speed, listing, per_output, size)


def of_planes(op: Op, speed: Speed, core: Core) -> Speed:
    window, tile = lying(window_of(op)), packing.sliding_tile(op)
    strides = PlaneStrides(*[_STRIDE] * len(PlaneStrides._fields))
    listing = _specimen(
        depthwise.plane_tile, core, tile=tile, pixels=2, width=1, repeats=True, geometry=strides
    )
    per_tile, per_row = (
        loop_cycles(listing, remark, core.table)
        for remark in (depthwise.EACH_TILE, depthwise.EACH_ROW)
    )
    per_plane = iteration_cycles(listing.instructions, core.table) - per_row
    return replace(
        speed,
        per_output=per_tile / 2 + (per_row - per_tile) / window.columns.outputs,
        per_panel=window.out_channels * per_plane,
        fetched_bytes=speed.fetched_bytes + listing.code_bytes,
        weight_bytes=window.out_channels * 4 * (tile.words + len(tile.scaling.words)),
    )


def of_binary(op: Op, speed: Speed, core: Core) -> Speed:
    """As if both operands moved. Every symbol costs the same."""
    sides = tuple((op.output.dtype, term) for term in scaling(op).terms)
    listing = _specimen(
        binary.binary_run, core, symbol="+", sides=sides, rest=1, epilogue=short_epilogue(op)
    )
    per_output = loop_cycles(listing, binary.EACH_TURN, core.table)
    per_run = _CALL + iteration_cycles(listing.instructions, core.table) - per_output
    counts, _ = merge_dimensions(op.output.shape, *(tensor.shape for tensor in op.present_inputs))
    return replace(speed, per_output=per_output + per_run / counts[-1])
