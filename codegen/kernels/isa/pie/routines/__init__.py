"""The ESP32-S3's routines, by the names of their helpers."""

from functools import partial

from codegen.kernels.assembly.listing import RoutineBuilder
from codegen.kernels.isa.pie.routines import binary, convolution, copying, depthwise, pools

# The counts of channels that the pools' routines can take at a time.
POOL_LANES = (16, 8)

ROUTINES: dict[str, RoutineBuilder] = {
    "binary_run": binary.binary_run,
    "conv_tile": convolution.conv_tile,
    "copy_bytes": copying.copy_bytes,
    "copy_rows_int8": partial(copying.copy_rows, size=1),
    "copy_rows_int16": partial(copying.copy_rows, size=2),
    "depthwise_tile": depthwise.depthwise_tile,
    "fill_bytes": copying.fill_bytes,
    "look_up": copying.look_up,
    **{f"add_pixels_x{n}": partial(pools.add_pixels, lanes=n) for n in POOL_LANES},
    **{f"largest_x{n}": partial(pools.largest, lanes=n) for n in POOL_LANES},
}
