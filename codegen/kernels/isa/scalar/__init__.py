"""Tiles in C99, sized to fill any core's registers. They belong to the back end `portable`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from codegen.kernels.isa.scalar import tiles
from codegen.kernels.nests.channels import SCALING_RULES
from codegen.kernels.nests.lookup import lookup
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.nests.windows import depthwise, product, window_of
from codegen.kernels.protocol import Rule, Speed
from codegen.target import Core

_SHARED_WINDOWS = Rule(
    "several outputs to share each window",
    lambda op: window_of(op).out_channels > window_of(op).groups,
)
_PLAIN_FLOATS = Rule(
    "finite float32 weights",
    lambda op: not op.input(1).is_half and bool(np.isfinite(op.input(1).value).all()),
)


def microkernels(core: Core) -> Iterator[Microkernel]:
    pixels, width = tiles.tile_shape(core.registers, tiles.MOST_PIXELS, 8)
    finishing = 14 if core.long_multiply else 34
    dense = Speed(2.2 + 1 / pixels + 1 / width, 0, finishing, 50, pixels, 0.3, width, 1000)
    spatial = Speed(5, 0, finishing, code_bytes=1000)
    pack = partial(tiles.pack_product, core=core)
    arithmetic = {
        "int8": SCALING_RULES,
        **({"float32": (_PLAIN_FLOATS,)} if core.float_registers else {}),
    }
    for types, rules in arithmetic.items():
        yield Microkernel(
            depthwise,
            "blocked",
            "scalar/depthwise_tile",
            spatial,
            rules,
            (types,),
            tiles.pack_depthwise,
        )
        rules = (_SHARED_WINDOWS, *rules)
        yield Microkernel(product, "blocked", "scalar/conv_tile", dense, rules, (types,), pack)
    yield Microkernel(lookup, "", "scalar/look_up_bytes", Speed(per_output=4))
