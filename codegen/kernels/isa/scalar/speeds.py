"""What the C costs, in cycles of a Cortex-M4 or, with few registers, of a Cortex-M0+."""

from dataclasses import replace

from codegen.ir import Op
from codegen.ir.geometry import Window
from codegen.kernels.isa.scalar import pairs, tiles
from codegen.kernels.isa.scalar.finishing import may_step
from codegen.kernels.nests.windows import unpadded_share, window_of
from codegen.kernels.protocol import Kernel, Speed
from codegen.target import Core

# Of a multiplication and an addition, through the compiler's library.
_SOFT_FLOAT_MAC = 230
# Of an output that takes the longer way through a `Staircase`, with its store.
_STAIRCASE = 38
# For each output, where the paired tile's inner loop is called for only one channel.
_OWN_CALL = 10


def fetched_bytes(is_quantised: bool) -> int:
    """Assumed: the code that one call of a tile runs through. Requantisation is most of it."""
    return 1000 if is_quantised else 400


def _is_cramped(core: Core) -> bool:
    return core.registers <= 8


def _per_mac(core: Core, is_quantised: bool, pixels: int, width: int) -> float:
    load = 2 if _is_cramped(core) else 1
    return (3 if load == 2 or not is_quantised else 2) + load * (1 / pixels + 1 / width)


def _memory_changes(core: Core) -> int:
    """Cycles that a chunk of a tile loses as its loads turn from inputs to weights and back."""
    return 2 if core.pipelines_within_a_memory else 0


def _finishing(core: Core, is_quantised: bool) -> int:
    return 12 if not is_quantised else 26 if core.long_multiply else 60


def _finishing_of(op: Op, core: Core) -> int:
    """The same for one layer, which may be able to climb a staircase."""
    return _STAIRCASE if may_step(op, core) else _finishing(core, op.output.is_quantised)


def _gathering(window: Window, core: Core) -> int:
    """To copy one window to a patch."""
    per_value = 6 if _is_cramped(core) else 2
    return (window.taps > 1) * (20 * window.rows.kernel + window.taps * window.depth * per_value)


def of_product(op: Op, speed: Speed, core: Core) -> Speed:
    window, is_quantised = window_of(op), op.output.is_quantised
    pixels, width, _ = tiles.shape_and_storage(op, core)
    per_mac = _per_mac(core, is_quantised, pixels, width)
    if pixels > 1 and not core.multiply_add:
        # Its loop is not unrolled, and takes two additions and a branch.
        per_mac += 3 / (pixels * width)
    gathering = _gathering(window, core)
    size = window.out_channels // window.groups
    return replace(
        speed,
        per_mac=per_mac * core.table.c_factor,
        per_mac_from_flash=_memory_changes(core) / (pixels * width),
        per_output=(_finishing_of(op, core) + gathering / size) * core.table.c_factor,
        leftover=0.3,
    )


def of_pairs(op: Op, speed: Speed, core: Core) -> Speed:
    window, count, share = window_of(op), pairs.pairs_in(op), pairs.excess_share(op)
    width, load = pairs.geometry(op, core).channels, 2 if _is_cramped(core) else 1
    per_pair = 3.2 + load * (1 / pairs.PIXELS + 1 / width) + (1 if share is None else 4 * share)
    per_window = 30 * load + count * (2 + 4.5 * load)
    if window.depth % 2:
        # Pairs then span taps, so a window with padding is first copied to a patch.
        per_window += (1 - unpadded_share(window)) * _gathering(window, core)
    expanding = window.out_channels * (count * (2.7 + 1.5 * load) + 50 * load / width)
    return replace(
        speed,
        per_mac=per_pair * count / (window.taps * window.depth),
        per_output=_finishing_of(op, core)
        + _OWN_CALL * (width == 1)
        + per_window / window.out_channels,
        per_window=per_window,
        leftover=1.2,
        panel=pairs.PIXELS,
        per_panel=expanding,
        per_panel_for_weights=expanding,
        spare_bytes=4 * pairs.PIXELS * count,
    )


def of_depthwise(core: Core, is_quantised: bool) -> Speed:
    per_mac = 8.5 if _is_cramped(core) else 4.5 if is_quantised else 5
    return Speed(
        per_mac, 0, _finishing(core, is_quantised), fetched_bytes=fetched_bytes(is_quantised)
    )


def of_depthwise_layer(op: Op, speed: Speed, core: Core) -> Speed:
    return replace(speed, per_output=_finishing_of(op, core) * core.table.c_factor)


def of_affine_map(core: Core) -> int:
    return 28 if _is_cramped(core) else 15


def of_lstm(core: Core, is_quantised: bool) -> Speed:
    registers = tiles.registers_for(core, is_quantised)
    per_mac = _per_mac(core, is_quantised, *tiles.tile_shape(registers, 1, 8))
    return Speed(
        per_mac, 0, 400 if core.long_multiply else 900, fetched_bytes=fetched_bytes(is_quantised)
    )


def of_halfword_sums(core: Core, width: int) -> Speed:
    return Speed(_per_mac(core, True, 1, width), 0, 16, fetched_bytes=fetched_bytes(True))


def of_plain_loops(kernel: Kernel, core: Core) -> Kernel:
    """Those that multiply and add state their speed on a Cortex-M4."""
    speed = kernel.speed
    if speed.per_mac and not core.float_registers and kernel.signatures[0].startswith("float32"):
        speed = replace(speed, per_mac=_SOFT_FLOAT_MAC)
    elif speed.per_mac and _is_cramped(core):
        speed = replace(speed, per_mac=2 * speed.per_mac, per_output=2 * speed.per_output)
    return replace(kernel, speed=speed.scaled(core.table.c_factor))
