"""The microkernels of a vector unit, each with its nest, its rules and its speed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from codegen.ir import DType, Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.simd import shapes, tiles
from codegen.kernels.isa.simd.unit import VectorUnit
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import HAS_SHORT_EPILOGUE, binary
from codegen.kernels.nests.dot import dot
from codegen.kernels.nests.dynamic import dynamic, rounding
from codegen.kernels.nests.integer_recurrence import integer_recurrence
from codegen.kernels.nests.lookup import ONE_TABLE, lookup
from codegen.kernels.nests.matrices import float_panels, panels
from codegen.kernels.nests.matrix import FINITE
from codegen.kernels.nests.microkernel import INTEGER_TYPES, Geometry, Microkernel
from codegen.kernels.nests.operands import FIXED_OR_INT8
from codegen.kernels.nests.recurrent import SUMS_FIT, lstm
from codegen.kernels.nests.softmax import float_softmax, softmax
from codegen.kernels.nests.strips import direct
from codegen.kernels.nests.unary import unary
from codegen.kernels.nests.windows import depthwise, product, window_of
from codegen.kernels.protocol import SPECIALISES, Kernel, Rule, Speed
from codegen.kernels.requantise.channels import SCALING_RULES
from codegen.ops.linear.matrices import BATCH_MATMUL
from codegen.ops.sequential.recurrent import LSTM
from codegen.target import Core

_FLOATS, _QUANTISED = ("float32",), ("int8", "uint8", "int16")
# The time steps whose inputs a recurrent layer may multiply at once.
_TIME_STEPS = 6
# The most values of one vector that a tile widens on the stack.
_LONGEST = 2048
# Of one call of a layer, beyond its work.
_CALL_CYCLES = 15
# The template whose macros round floats to int8 levels.
_LEVELS = "simd/levels.j2"

_WHOLE_CHANNELS = Rule("at most one scale for each channel", lambda op: not op.input(1).block)
_OF_BYTES = Rule("results of one byte", lambda op: op.output.dtype in (DType.INT8, DType.UINT8))


def _short(length: Callable[[Op], int]) -> Rule:
    return Rule(f"sums of at most {_LONGEST} products", lambda op: length(op) <= _LONGEST)


def microkernels(unit: VectorUnit, core: Core) -> Iterator[Microkernel]:
    def micro(
        nest: Callable[[Microkernel], Iterator[Kernel]],
        helper: str,
        speed: Speed,
        *rules: Rule,
        types: tuple[str, ...] = ("int8",),
    ) -> Microkernel:
        # These speeds are already in the unit's own cycles, which the nest is not to scale again.
        unscaled = replace(speed, per_call=_CALL_CYCLES).scaled(1 / core.table.c_factor)
        return Microkernel(nest, unit.name, f"{unit.name}/{helper}", unscaled, rules, types)

    yield from _with_weights(unit, micro)
    yield from _with_matrices(unit, micro)
    yield from _without_weights(unit, micro)


_Maker = Callable[..., Microkernel]


def _with_weights(unit: VectorUnit, micro: _Maker) -> Iterator[Microkernel]:
    for types, rules in (
        (INTEGER_TYPES, (FIXED_OR_INT8, *SCALING_RULES)),
        ((*_FLOATS, "float32 by int8"), (FINITE, _WHOLE_CHANNELS)),
    ):
        yield replace(
            micro(product, "gemm_tile", Speed(), *rules, types=types),
            pack=partial(tiles.pack_product, unit=unit),
            speed_on=lambda op, speed, _: shapes.of_product(op, speed, unit),
            geometry_on=partial(shapes.geometry_of, unit=unit),
        )
        nest = partial(direct, layout=partial(tiles.strip_rows, unit=unit))
        gathers = Rule("windows that need a copy", partial(shapes.gathers, unit=unit))
        yield replace(
            micro(nest, "gemm_tile", Speed(), gathers, *rules, types=types),
            suffix=f"{unit.name}_direct",
            pack=partial(tiles.pack_direct, unit=unit),
            speed_on=lambda op, speed, _: shapes.of_direct(op, speed, unit),
            geometry_on=partial(shapes.geometry_of, unit=unit, in_strips=True),
        )
        yield replace(
            micro(depthwise, "depthwise_tile", Speed(), *rules, types=types),
            pack=partial(tiles.pack_depthwise, unit=unit),
            speed_on=lambda op, speed, _: shapes.of_depthwise(op, speed, unit),
        )

    pack = partial(tiles.pack_whole_sums, unit=unit)
    of_floats = partial(lstm, pack=pack, gates=f"{unit.name}/float_gates")
    speed = shapes.of_whole_sums(unit, DType.FLOAT32, shapes.of_elements(unit, 120).per_output)
    yield replace(
        micro(of_floats, "gemm_tile", speed, types=_FLOATS),
        geometry=Geometry(_TIME_STEPS, lanes=unit.floats.count),
    )
    of_bytes = "gemm_tile" if DType.INT8 in unit.products else "widening_tile"
    speed = shapes.of_whole_sums(unit, DType.INT8, 100)
    rule = _short(lambda op: max(LSTM.sizes(op)[2:]))
    yield replace(
        micro(partial(lstm, pack=pack), of_bytes, speed, SUMS_FIT, rule),
        geometry=Geometry(_TIME_STEPS),
    )
    nest = partial(integer_recurrence, pack=partial(pack, integers=DType.INT16))
    yield replace(
        micro(nest, "gemm_tile", shapes.of_whole_sums(unit, DType.INT16, 0.2)),
        geometry=Geometry(channels=8, lanes=8),
    )
    speed = replace(shapes.of_whole_sums(unit, DType.INT8, 5), per_input=2 * unit.cycles)
    nest = partial(dynamic, pack=partial(tiles.pack_dynamic, unit=unit), ends=_LEVELS)
    yield micro(nest, of_bytes, speed, _short(lambda op: window_of(op).depth))
    yield micro(partial(rounding, ends=_LEVELS), "to_levels", shapes.of_elements(unit, 16))


def _with_matrices(unit: VectorUnit, micro: _Maker) -> Iterator[Microkernel]:
    def shape(window: Window) -> tuple[int, int]:
        tile = shapes.tile_for(unit, unit.products[DType.FLOAT32], shapes.Workload.of(window))
        return tile.pixels, tile.channels

    lanes = unit.words.count
    speed = Speed(1.3 * unit.products[DType.FLOAT32].cycles / lanes, 1, 4 * unit.cycles / lanes)
    nest = partial(float_panels, shape=shape, bias_first=True)
    yield replace(micro(nest, "gemm_tile", speed), geometry=Geometry(lanes=lanes))
    halves = unit.products[DType.INT16]
    speed = shapes.of_elements(unit, unit.rescaling + 4)
    speed = replace(speed, per_mac=1.5 * halves.cycles / (lanes * halves.group), per_input=1.5)
    rules = SPECIALISES, _short(lambda op: BATCH_MATMUL.sides(op)[1])
    yield replace(
        micro(partial(panels, widens=True), "panel_tile", speed, *rules),
        geometry=Geometry(channels=tiles.PANEL.channels, lanes=tiles.PANEL.lanes),
    )
    speed = Speed(6 * unit.cycles / unit.halves.count, 0, 25)
    yield micro(dot, "dot", speed, types=("int8", "int16"))


def _without_weights(unit: VectorUnit, micro: _Maker) -> Iterator[Microkernel]:
    def taking(operations: float) -> Speed:
        """About so many for each vector of results."""
        return shapes.of_elements(unit, operations)

    for types in (*_FLOATS, *_QUANTISED):
        size = DType(types).size
        speed = Speed(0, 4 * unit.cycles * size / unit.bytes, 4 * unit.cycles * size / unit.bytes)
        own = micro(pools.maximum, "largest", speed, types=(types,))
        yield replace(own, geometry=Geometry(lanes=4 // size))
    for helper, types in (("add_pixels", "int8"), ("add_float_pixels", "float32")):
        own = micro(pools.sums, helper, Speed(0, taking(3).per_output, 5), types=(types,))
        yield replace(own, geometry=Geometry(lanes=8))
    yield micro(binary, "binary_run", taking(4), types=_FLOATS)
    yield micro(
        binary, "binary_run", taking(10 + 2 * unit.rescaling), HAS_SHORT_EPILOGUE, types=_QUANTISED
    )
    yield micro(unary, "unary_run", taking(12))
    yield micro(lookup, "look_up", taking(unit.rescaling), ONE_TABLE, _OF_BYTES)
    yield micro(softmax, "softmax_row", Speed(per_output=8 * unit.cycles))
    yield micro(float_softmax, "float_softmax", taking(40))
