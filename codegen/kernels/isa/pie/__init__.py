"""The ESP32-S3's vector unit, which Espressif calls PIE. `docs/kernels.md` explains the tricks."""

from collections.abc import Iterator
from functools import lru_cache, partial

from codegen.ir import Op
from codegen.kernels.assembly.xtensa.pie import VECTOR_BYTES
from codegen.kernels.instruction_set import Guard, InstructionSet
from codegen.kernels.isa.pie import packing, speeds
from codegen.kernels.isa.pie.affine import affine_of
from codegen.kernels.isa.pie.lines import Placing, lines_of
from codegen.kernels.isa.pie.routines import POOL_LANES, ROUTINES
from codegen.kernels.nests import pools
from codegen.kernels.nests.broadcast import BOTH_MOVE, SYMBOLS, binary
from codegen.kernels.nests.lookup import ONE_TABLE, lookup
from codegen.kernels.nests.microkernel import Geometry, Microkernel
from codegen.kernels.nests.windows import as_one_group, depthwise, product, window_of
from codegen.kernels.protocol import Rule, Speed
from codegen.kernels.requantise.channels import SCALING_RULES
from codegen.ops.arithmetic.activation import output_clamp
from codegen.ops.elementwise.binary import scaling
from codegen.target import Core

# The code for one row of a window is unrolled, so a longer row is left to the other tile.
_LONGEST_ROW = 24 * VECTOR_BYTES
# Up to this many input channels, groups may be merged into one, with weights of 0.
_MOST_MERGED = 32
# It takes 4.1 cycles a byte. `portable`'s C takes 5 or more here, but is priced at 4 on any core,
# so this is priced in the same proportion.
_LOOK_UP = Speed(per_output=3.3)
_TYPES = ("int8", "int16")


def _with_weights(placings: tuple[Placing, ...]) -> tuple[Rule, ...]:
    """Lines can match a few scales that the scalar requantisation cannot."""
    symmetric, scalable = SCALING_RULES
    return (
        Rule("weights with a zero point of 0", lambda op: op.input(1).zero_point == 0),
        symmetric,
        Rule(scalable.statement, lambda op: bool(lines_of(op, placings, 1)) or scalable.holds(op)),
    )


def _has_whole_rows(op: Op) -> bool:
    window = window_of(op)
    return window.taps > 1 and window.columns.outputs > 1 and window.columns.dilation == 1


def _has_short_rows(op: Op) -> bool:
    window = window_of(op)
    return window.rows.kernel == 1 or window.columns.kernel * window.in_channels <= _LONGEST_ROW


def _may_merge_groups(op: Op) -> bool:
    """The depthwise tile is better than weights of 0 once it has half of its lanes in use."""
    window = window_of(op)
    most = packing.LANES - 1 if window.groups == window.out_channels else _MOST_MERGED
    return window.groups == 1 or window.in_channels <= most


_BY_ROWS = (
    Rule("several windows along a row, with no dilation there", _has_whole_rows),
    Rule(f"at most {_LONGEST_ROW} inputs in a row of its window", _has_short_rows),
    Rule("one group, or few input channels", _may_merge_groups),
)


def _is_affine(op: Op) -> bool:
    scales, zero_point = scaling(op), op.output.zero_point
    key = SYMBOLS[op.kind], scales.terms, scales.multiplier, op.rounding, zero_point
    return affine_of(*key, output_clamp(op)) is not None


def _product(by_rows: bool) -> Microkernel:
    pack = lru_cache(maxsize=2)(partial(packing.pack_product, by_rows=by_rows))
    return Microkernel(
        partial(product, window_on=as_one_group) if by_rows else product,
        "pie_rows" if by_rows else "pie",
        "pie/conv_tile",
        Speed(per_call=60),
        (*_BY_ROWS * by_rows, *_with_weights(packing.IN_WORDS)),
        _TYPES,
        pack,
        speed_on=lambda op, speed, core: speeds.of_product(op, pack(op), speed, core, by_rows),
        geometry=Geometry(1, packing.LANES),
    )


def _depthwise() -> Microkernel:
    pack = lru_cache(maxsize=2)(packing.pack_depthwise)
    return Microkernel(
        partial(depthwise, multipliers=(1, 2, 4, 8, 16)),
        "pie",
        "pie/depthwise_tile",
        Speed(per_call=60),
        (
            *_with_weights(packing.IN_QACC),
            Rule("sums of products that fit 20 bits", packing.fits_qacc),
        ),
        _TYPES,
        pack,
        speed_on=lambda op, speed, core: speeds.of_depthwise(op, pack(op), speed, core),
    )


def microkernels(_: Core) -> Iterator[Microkernel]:
    yield from (_product(by_rows=False), _product(by_rows=True), _depthwise())
    for lanes in POOL_LANES:
        yield Microkernel(
            pools.maximum,
            f"pie{lanes}",
            f"pie/largest_x{lanes}",
            Speed(),
            types=_TYPES[: VECTOR_BYTES // lanes],
            speed_on=partial(speeds.of_largest, lanes=lanes),
            geometry=Geometry(lanes=lanes),
        )
        yield Microkernel(
            pools.sums,
            f"pie{lanes}",
            f"pie/add_pixels_x{lanes}",
            Speed(per_output=24),
            speed_on=partial(speeds.of_sums, lanes=lanes),
            geometry=Geometry(lanes=lanes),
        )
    rules = (
        BOTH_MOVE,
        Rule("results that one affine map gives exactly", _is_affine),
    )
    in_runs = partial(binary, takes_runs=True)
    yield Microkernel(in_runs, "pie", "pie/binary_run", Speed(), rules, speed_on=speeds.of_binary)
    rules = ONE_TABLE, Rule("results of one byte", lambda op: op.output.dtype.size == 1)
    yield Microkernel(lookup, "xtensa", "pie/look_up", _LOOK_UP, rules)


PIE = InstructionSet(
    "pie",
    microkernels,
    Guard("!defined(__XTENSA__)", "This needs an ESP32-S3: for another chip, use another target"),
    ROUTINES,
    alignment=VECTOR_BYTES,
)
