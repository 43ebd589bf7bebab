"""BATCH_MATMUL as panels of a few columns, each of which then meets every row."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from codegen.ir import DType, Op
from codegen.ir.geometry import Axis, Window
from codegen.kernels.nests.matrix import PlainTile
from codegen.kernels.nests.microkernel import Microkernel
from codegen.kernels.portable.matrices import lower_matmul
from codegen.kernels.protocol import TAKES_ARGUMENTS, Form, Kernel, Lowering, Rule, Scratch, Speed
from codegen.kernels.requantise.epilogue import MAX_SHIFT, AddBias, Epilogue, Rescale
from codegen.kernels.requantise.modes import has_ties, shared_rescale
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.arithmetic.scales import multipliers
from codegen.ops.linear.matrices import BATCH_MATMUL, MatmulAttributes

# Longer sums could overflow a `Scale`, and the offsets within a panel.
_SHORTEST, _LONGEST = 4, 4095
# Any goal may spend these bytes on a panel.
_FEW_BYTES = 512


def _rescale(op: Op) -> Rescale | None:
    (mantissa, *others), (shift, *_) = (part.tolist() for part in multipliers(op))
    if others or -shift > MAX_SHIFT:
        return None
    largest = BATCH_MATMUL.sides(op)[1] * 255**2
    return shared_rescale(op, Multiplier(mantissa, shift), largest, shows_negatives=True)


def _has_plain_multiplier(op: Op) -> bool:
    if op.specialises:
        return _rescale(op) is not None
    mantissas, shifts = multipliers(op)
    return mantissas.size == 1 and not has_ties(op, mantissas, shifts).any()


_IN_ROWS = Rule(
    "a first input that is not transposed", lambda op: not MatmulAttributes.of(op).transposes_a
)
_RULES = (
    _IN_ROWS,
    Rule(
        f"sums of {_SHORTEST} to {_LONGEST} products",
        lambda op: _SHORTEST <= BATCH_MATMUL.sides(op)[1] <= _LONGEST,
    ),
    Rule(f"one multiplier, from 2^-{MAX_SHIFT + 1} to 1/2", _has_plain_multiplier),
)


def _with_packing(op: Op, speed: Speed, panel_bytes: int) -> Speed:
    """Spreads the cost of packing, which the speed gives as `per_input`, over the products."""
    packing = speed.per_input * bool(panel_bytes) / BATCH_MATMUL.sides(op)[0]
    spare = panel_bytes * (panel_bytes > _FEW_BYTES)
    return replace(speed, per_input=0, per_mac=speed.per_mac + packing, spare_bytes=spare)


def panels(micro: Microkernel, widens: bool = False) -> Iterator[Kernel]:
    """The microkernel is a `PanelTile`, with a `PanelPack` that lays out its columns.

    A panel is one column after another, so a transposed `b` needs no copy. With `widens` it is
    instead halfwords in the tile's own order.
    """
    width = micro.geometry.channels

    def scratch(op: Op) -> tuple[Scratch, ...]:
        _, depth, columns = BATCH_MATMUL.sides(op)
        if widens:
            padded = min(width, columns + -columns % micro.geometry.lanes)
            return (Scratch("panel", DType.UINT32, padded * 2 * -(-depth // 4)),)
        copies = not MatmulAttributes.of(op).transposes_b
        return (Scratch("panel", DType.INT8, min(width, columns) * depth),) * copies

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        size = sum(part.count * part.dtype.size for part in scratch(op))
        yield Form(_with_packing(op, speed, size), lower)

    def lower(op: Op) -> Lowering:
        lowering = lower_matmul(op)
        rescale = _rescale(op) if op.specialises else None
        parameters = {
            **lowering.parameters,
            "lanes": width,
            "rescale": rescale,
            "packs": bool(scratch(op)),
        }
        template = "nests/matrices.c.j2"
        return replace(lowering, template=template, parameters=parameters, scratch=scratch(op))

    yield micro.kernel(
        "matmul", ["BATCH_MATMUL"], "int8", lower, *_RULES, forms=forms, arguments=TAKES_ARGUMENTS
    )


def float_panels(
    micro: Microkernel, shape: Callable[[Window], tuple[int, int]], bias_first: bool
) -> Iterator[Kernel]:
    """The microkernel is a `GemmTile`, and `shape` gives its pixels and channels.

    Its blocks have a row for each input, and a row of biases before or after them. A row is a
    multiple of the geometry's `lanes`.
    """

    def forms(op: Op, speed: Speed) -> Iterator[Form]:
        (panel,) = lower(op).scratch
        yield Form(replace(_with_packing(op, speed, 4 * panel.count), width=1), lower)

    def lower(op: Op) -> Lowering:
        plain, (rows, depth, columns) = lower_matmul(op), BATCH_MATMUL.sides(op)
        pixels, width = shape(Window(1, Axis(rows), Axis(1), depth, columns))
        widest, vector = min(width, columns), micro.geometry.lanes
        parameters = {
            **plain.parameters,
            "tile": PlainTile(depth, Epilogue((AddBias(),))),
            "pixels": pixels,
            "width": width,
            "vector": vector,
            "bias_first": bias_first,
        }
        panel = Scratch("panel", DType.FLOAT32, (depth + 1) * (widest + -widest % vector))
        template = "nests/float_matrices.c.j2"
        return replace(plain, template=template, parameters=parameters, scratch=(panel,))

    yield micro.kernel("matmul", ["BATCH_MATMUL"], "float32", lower, _IN_ROWS, forms=forms)
