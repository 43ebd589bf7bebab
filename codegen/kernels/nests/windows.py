"""The nests of layers with weights: the matrix product, and depthwise convolution."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.nests.microkernel import Microkernel, Packing
from codegen.kernels.protocol import Constant, Kernel, Lowering, Rule, Scratch
from codegen.ops import operator_of
from codegen.ops.linear import OPERATORS
from codegen.ops.sliding import Sliding

# Depthwise tiles unroll their taps, whose addresses must stay within reach of LDRD.
_MAX_TAPS = 128


def window_of(op: Op) -> Window:
    operator = operator_of(op)
    assert isinstance(operator, Sliding)
    return operator.window(op)


def _is_depthwise(op: Op) -> bool:
    window = window_of(op)
    return window.in_channels == window.groups == window.out_channels


ONE_GROUP = Rule("every output to see every input channel", lambda op: window_of(op).groups == 1)
_WIDE_GROUPS = Rule(
    "one group, or several outputs in each",
    lambda op: window_of(op).groups == 1 or window_of(op).channel_group > 1,
)
_DEPTHWISE = (
    Rule("a depth multiplier of 1", _is_depthwise),
    Rule(f"at most {_MAX_TAPS} taps", lambda op: window_of(op).taps <= _MAX_TAPS),
)


def channel_blocks(window: Window, width: int) -> list[range]:
    """No block spans two groups, so the last of each group may be narrower."""
    size = window.out_channels // window.groups
    groups = (range(first, first + size) for first in range(0, window.out_channels, size))
    return [group[first : first + width] for group in groups for first in range(0, size, width)]


def _constants(packing: Packing, groups: int = 1) -> Iterator[Constant]:
    for name, parts, model_bytes in packing.streams:
        data = np.concatenate([part.reshape(-1) for part in parts])
        stride = parts[0].size if groups == 1 else data.size // groups
        yield Constant(name, data, "channels", stride, model_bytes)


def product(micro: Microkernel) -> Iterator[Kernel]:
    """tile(in, CONSTANTS..., out, channels, count) computes `count` times its pixels."""

    def lower(op: Op) -> Lowering:
        assert micro.pack
        window, packing = window_of(op), micro.pack(op)
        movers, length = packing.movers, window.taps * window.depth
        # A window that is not one run of the input is first copied to a patch.
        patches = packing.pixels * (window.taps > 1 or window.is_padded or bool(movers.dtype))
        scratch = []
        if step := movers.interleave:
            # Two values to a word. Taps that are not whole steps are first put side by side.
            length += -length % step
            scratch.append(Scratch("lanes", DType.UINT32, length // 2 * packing.pixels))
            patches = int(window.taps > 1 and window.depth % step != 0)
        if patches:
            dtype = movers.dtype or op.input(0).dtype
            scratch.append(Scratch("patch", dtype, patches * length + movers.slack))
        constants = tuple(_constants(packing, window.groups))
        parameters = {
            **packing._asdict(),
            "window": window,
            "gathers": bool(patches),
            "block_sizes": [stream.parts[0].size for stream in packing.streams],
            "streams": {constant.name: constant.stride for constant in constants},
        }
        block = packing.width if window.groups == 1 else window.channel_group
        template, inputs = "nests/product.c.j2", {"in": op.input(0)}
        return Lowering(template, window, inputs, parameters, constants, tuple(scratch), {}, block)

    (family,) = micro.families or ("conv",)
    return (micro.kernel(family, OPERATORS, types, lower, _WIDE_GROUPS) for types in micro.types)


def depthwise(micro: Microkernel) -> Iterator[Kernel]:
    """For interiors, tile(in, CONSTANTS..., out, channels, pixels) has its taps at fixed offsets.
    For borders, tile(taps, CONSTANTS..., out, channels) is given each one's address."""

    def lower(op: Op) -> Lowering:
        assert micro.pack
        window, source, packing = window_of(op), op.input(0), micro.pack(op)
        constants, block = list(_constants(packing)), packing.width
        if window.out_channels % block:
            # The last pass shares channels with the one before, so the layer is not cut.
            block = window.out_channels
            constants = [replace(constant, stride=constant.data.size) for constant in constants]
        parameters = {
            "window": window,
            "tile": packing.tile,
            "streams": [c.name for c in constants],
        }
        if window.is_padded:
            count = window.out_channels + -window.out_channels % 4
            zeros = np.full(count, source.zero_point, source.dtype.numpy)
            # Bytes are stored as words, to be aligned like the pixels that they stand for.
            constants.append(
                Constant("padding", zeros.view("u4") if zeros.itemsize == 1 else zeros)
            )
        template, inputs = "nests/depthwise.c.j2", {"in": source}
        return Lowering(template, window, inputs, parameters, tuple(constants), channel_block=block)

    return (
        micro.kernel("depthwise", ["DEPTHWISE_CONV_2D"], t, lower, *_DEPTHWISE) for t in micro.types
    )
