"""Where a layer's operands lie, and the call that computes one tile of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.ir import Tensor
from codegen.ir.geometry import Region, Tile
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT, Constant
from codegen.plan.schedule import Access, Buffer, Call, Use
from codegen.plan.slices.tiling import CHANNELS, along, constant_part, operand_types
from codegen.target import FLASH


class Site(NamedTuple):
    """Where things lie unless a bank is named for them."""

    # A tensor's buffer, and the byte of it at which the tensor starts.
    locate: Callable[[Tensor], tuple[Buffer, int]]
    main: str
    # For what lasts from one run to the next.
    lasting: str
    # By name, the buffers that lie in another memory than those two.
    moved: Mapping[str, str]

    def memory(self, buffer: str, lasts: bool = False) -> str:
        return self.moved.get(buffer, self.lasting if lasts else self.main)


_NOWHERE = Region.flat(range(0))


def operand_homes(
    step: Candidate, site: Site, banks: Mapping[str, str], channels: Sequence[range]
) -> dict[str, Access]:
    """An empty access to the start of each. `banks` may place scratch."""
    types, label = operand_types(step), step.op.label
    homes = {}
    for name, tensor in step.tensors.items():
        (buffer, offset), use = site.locate(tensor), Use.WRITE if name == OUTPUT else Use.READ
        placed = _NOWHERE.shifted(offset // tensor.dtype.size)
        homes[name] = Access(name, use, buffer, types[name], tensor.id, _NOWHERE, placed)
    for constant in step.lowering.constants:
        name, stored = constant.name, _stored(constant, step, channels)
        buffer = Buffer(f"{label}_{name}", stored.data.nbytes, stored.data.itemsize, FLASH, stored)
        homes[name] = Access(name, Use.READ, buffer, types[name], stored, _NOWHERE, _NOWHERE)
    for scratch in step.lowering.scratch:
        name, size = scratch.name, scratch.dtype.size
        memory = banks.get(name, site.memory(f"{label}_{name}"))
        buffer = Buffer(f"{label}_{name}", scratch.count * size, size, memory)
        value = buffer if scratch.carried else None
        homes[name] = Access(name, Use.SCRATCH, buffer, types[name], value, _NOWHERE, _NOWHERE)
    for name, values in step.lowering.state.items():
        buffer = Buffer.of_state(f"{label}_{name}", values, site.memory(f"{label}_{name}", True))
        homes[name] = Access(name, Use.CARRY, buffer, types[name], buffer, _NOWHERE, _NOWHERE)
    return homes


def make_call(step: Candidate, tile: Tile, operands: Mapping[str, Access]) -> Call:
    arguments = dict(step.lowering.layout.cut(tile).arguments)
    for name in step.tensors:
        arguments[f"{name}_row_stride"] = operands[name].placed.row_stride
        arguments[f"{name}_pixel_stride"] = operands[name].placed.pixel_stride
    return Call(step, tuple(operands.values()), arguments, tile)


def _stored(constant: Constant, step: Candidate, channel_parts: Sequence[range]) -> Constant:
    if not constant.channels_last:
        return constant
    lowering, flat, blocks = step.lowering, constant.data.reshape(-1), []
    for channels in channel_parts:
        part = constant_part(constant, lowering, along(lowering.layout.whole, CHANNELS, channels))
        blocks.append(flat[part.start : part.stop].reshape(len(channels), -1).T.reshape(-1))
    return replace(constant, data=np.concatenate(blocks))
