"""Lets a product's tile take sparse weights, by expanding each block into RAM before its turn."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from codegen.ir import Array, Op
from codegen.kernels.nests.microkernel import Microkernel, Packing
from codegen.kernels.nests.windows import window_of
from codegen.kernels.portable.weighted import sparse
from codegen.kernels.protocol import Kernel, Rule, Speed
from codegen.target import Core

# This bounds the block in RAM.
_MOST_INPUTS = 1024
# Bytes under one mask.
_RUN = 32


def _without_zeros(block: Array) -> Array:
    """For each run: a bit for each byte that is not 0, and then those bytes."""
    data = block.astype("<u4").view(np.uint8)
    runs = np.pad(data, (0, -data.size % _RUN)).reshape(-1, _RUN)
    masks = np.packbits(runs != 0, axis=1, bitorder="little")
    kept = np.hstack([np.ones_like(masks, bool), runs != 0])
    return np.asarray(np.hstack([masks, runs])[kept])


def expanding(micro: Microkernel, helper: str) -> Microkernel:
    """helper(block, stored, words) expands one block, and returns where the next one starts."""

    def pack(op: Op) -> Packing:
        packing = micro.packing(op)
        (stream,) = packing.streams
        parts = [_without_zeros(part) for part in stream.parts]
        stored = stream._replace(parts=parts, model_bytes=sum(part.size for part in parts))
        return packing._replace(
            streams=[stored],
            movers=packing.movers._replace(copy_block=helper),
            expanded=tuple(part.size for part in stream.parts),
        )

    def size(op: Op) -> int:
        return own.packing(op).streams[0].model_bytes

    def nest(fitted: Microkernel) -> Iterable[Kernel]:
        return micro.nest(replace(fitted, speed_on=partial(speed_on, fitted)))

    def speed_on(fitted: Microkernel, op: Op, speed: Speed, core: Core) -> Speed:
        speed = fitted.speed_on(op, speed, core)
        words, each = own.packing(op).expanded, fitted.cycles
        cycles = each.expand_block * len(words) + each.expand_byte * 4 * sum(words)
        cycles += each.expand_stored_byte * size(op)
        speed = replace(speed, block_bytes=0, weight_bytes=size(op), per_mac_from_flash=0)
        if speed.panel:
            return replace(speed, per_panel=speed.per_panel + cycles)
        return replace(speed, per_call=speed.per_call + cycles)

    rules = (
        sparse.KEPT,
        Rule(f"at most {_MOST_INPUTS} inputs", lambda op: window_of(op).depth <= _MOST_INPUTS),
        *micro.rules,
        Rule("no more flash than plain loops take", lambda op: size(op) <= sparse.stored_bytes(op)),
    )
    own = replace(micro, nest=nest, pack=pack, rules=rules)
    own = replace(own, types=("int8",), families=(sparse.FAMILY,))
    return own
