"""Tiles in C99, sized to fill any core's registers. They belong to the back end `portable`."""

from collections.abc import Iterator
from functools import partial

from codegen.kernels import portable
from codegen.kernels.instruction_set import InstructionSet
from codegen.kernels.isa.scalar import pairs, speeds, tiles
from codegen.kernels.nests import affine
from codegen.kernels.nests.broadcast import binary
from codegen.kernels.nests.integer_recurrence import integer_recurrence
from codegen.kernels.nests.lookup import lookup
from codegen.kernels.nests.matrix import PLAIN_FLOATS, SHARED_WINDOWS
from codegen.kernels.nests.microkernel import INTEGER_TYPES, Geometry, Microkernel
from codegen.kernels.nests.operands import FIXED_OR_INT8
from codegen.kernels.nests.recurrent import SUMS_FIT, lstm
from codegen.kernels.nests.windows import depthwise, product
from codegen.kernels.protocol import Speed
from codegen.kernels.requantise.channels import SCALING_RULES
from codegen.target import Core


def microkernels(core: Core) -> Iterator[Microkernel]:
    arithmetic = {
        "int8": (FIXED_OR_INT8, *SCALING_RULES, tiles.PRODUCTS_FIT),
        **({"float32": (PLAIN_FLOATS,)} if core.float_registers else {}),
    }
    for types, rules in arithmetic.items():
        is_quantised = types == "int8"
        all_types = INTEGER_TYPES if is_quantised else (types,)
        yield Microkernel(
            depthwise,
            "blocked",
            "scalar/depthwise_tile",
            speeds.of_depthwise(core, is_quantised),
            rules,
            all_types,
            partial(tiles.pack_depthwise, core=core),
            speed_on=speeds.of_depthwise_layer,
        )
        yield Microkernel(
            product,
            "blocked",
            "scalar/conv_tile",
            Speed(per_call=50, fetched_bytes=speeds.fetched_bytes(is_quantised)),
            (SHARED_WINDOWS, *rules),
            all_types,
            partial(tiles.pack_product, core=core),
            speed_on=speeds.of_product,
            geometry_on=lambda op: Geometry(*tiles.shape_and_storage(op, core)[:2]),
        )
        time_steps, _ = tiles.tile_shape(
            tiles.registers_for(core, is_quantised), tiles.MOST_PIXELS, 8
        )
        yield Microkernel(
            partial(lstm, pack=partial(tiles.pack_whole_sums, core=core)),
            "blocked",
            "scalar/conv_tile",
            speeds.of_lstm(core, is_quantised),
            (SUMS_FIT,) * is_quantised,
            (types,),
            geometry=Geometry(time_steps),
        )
    if not core.multiply_add:
        yield Microkernel(
            partial(product, block_bytes=partial(pairs.scratch_bytes, core=core)),
            "paired",
            "scalar/pair_tile",
            Speed(per_call=50, fetched_bytes=speeds.fetched_bytes(True)),
            (SHARED_WINDOWS, *arithmetic["int8"], *pairs.RULES),
            pack=partial(pairs.pack, core=core),
            speed_on=speeds.of_pairs,
            geometry_on=partial(pairs.geometry, core=core),
        )
        yield Microkernel(
            binary,
            "affine",
            "scalar/affine_run",
            Speed(per_output=speeds.of_affine_map(core)),
            affine.RULES,
            ("int8", "uint8"),
            families=("ADD", "SUB"),
        )
    _, width = tiles.tile_shape(core.registers, 1, 8)
    yield Microkernel(
        partial(integer_recurrence, pack=partial(tiles.pack_halfword_sums, width=width)),
        "blocked",
        "scalar/conv_tile",
        speeds.of_halfword_sums(core, width),
        geometry=Geometry(channels=width),
    )
    yield Microkernel(lookup, "", "scalar/look_up_bytes", Speed(per_output=4))


SCALAR = InstructionSet(
    "scalar",
    microkernels,
    other_kernels=lambda core: (speeds.of_plain_loops(k, core) for k in portable.KERNELS),
    vocabulary=lambda _: {"affine_of": affine.affine_of},
    public_name="portable",
)
