"""The helper functions that are written in assembly, by the names that templates ask for."""

from codegen.kernels.assembly.listing import RoutineBuilder
from codegen.kernels.isa.arm_dsp.routines import (
    convolution,
    copying,
    dense,
    depthwise,
    float_depthwise,
    float_product,
    gates,
    planes,
    sums,
    winograd,
)

ROUTINES: dict[str, RoutineBuilder] = {
    "affine_run": sums.affine_run,
    "conv_tile": convolution.conv_tile,
    "copy_block": copying.copy_block,
    "dense_tile": dense.dense_tile,
    "depthwise_tile": depthwise.depthwise_tile,
    "float_depthwise": float_depthwise.float_depthwise,
    "float_tile": float_product.float_tile,
    "gates": gates.gates,
    "plane_tile": planes.plane_tile,
    "winograd_tile": winograd.multiply,
    "winograd_tile_filters": winograd.transform_filters,
    "winograd_tile_outputs": winograd.transform_outputs,
    "winograd_tile_inputs": winograd.transform_inputs,
}
