"""Fourier transforms. They share one FFT, and are sliced by frames."""

from collections.abc import Callable
from functools import partial

import numpy as np

from codegen.ir import DType, Op
from codegen.ir.geometry import Axis, Window
from codegen.ir.row_layouts import Rowwise
from codegen.kernels.protocol import Constant, Form, Kernel, Lowering, Scratch, Speed
from codegen.ops import BUILT_IN, operator_of
from codegen.ops.signal.fft import Fft, unit_circle
from codegen.ops.signal.fourier import Fourier
from codegen.ops.signal.spectra import (
    COMPLEX_PARTS,
    IRFFT,
    RFFT2D,
    SHORT_TIME,
    STFT,
    BinValue,
    RealTransform,
    ShortTimeTransform,
    StftAttributes,
)

# A stage of a larger radix is a loop over every pair of its inputs and outputs.
_LARGEST_BUTTERFLY = 7
# For each point: to load and untangle it, for a butterfly's stage, and for each turn of that loop.
_CYCLES_AT_ENDS, _CYCLES_PER_STAGE, _CYCLES_PER_TERM = 36, 16, 16


def _fft(op: Op) -> Fft:
    operator = operator_of(op)
    assert isinstance(operator, Fourier | RealTransform | ShortTimeTransform)
    return operator.fft(op)


def _tables(fft: Fft) -> tuple[Constant, ...]:
    return (
        Constant("places", fft.order.argsort().astype(np.int16)),
        Constant("twiddles", fft.twiddles),
        *([Constant("untangling", fft.untangling)] if fft.is_real else []),
    )


def _terms_scratch(fft: Fft) -> list[Scratch]:
    radix = max((stage.radix for stage in fft.stages), default=0)
    return [Scratch("terms", fft.dtype, 2 * radix)] if radix > _LARGEST_BUTTERFLY else []


def _roots(radix: int) -> tuple[tuple[float, ...], ...] | None:
    """The cosine and sine of each root of unity, or None if the radix has no butterfly."""
    if radix > _LARGEST_BUTTERFLY:
        return None
    return tuple(map(tuple, unit_circle(np.arange(radix) / radix, DType.FLOAT32).tolist()))


def _parameters(fft: Fft) -> dict[str, object]:
    stages = [(*stage, _roots(stage.radix)) for stage in fft.stages]
    return {"fft": fft, "dtype": fft.dtype, "points": fft.points, "stages": stages}


def _lower_frames(op: Op, frames: Window, own: StftAttributes) -> Lowering:
    # The C counts a complex64 as two floats.
    fft, width = _fft(op), frames.out_channels * op.output.dtype.size // op.output.dtype.scalar.size
    bins = width // 2 if own.gives is BinValue.COMPLEX else width
    # Untangling adds a bin. A frame is transformed in its row of the output, if it fits there.
    needed = 2 * (fft.points + fft.is_real)
    is_apart = own.gives is not BinValue.COMPLEX or needed > width
    scratch = [Scratch("spectrum", fft.dtype, max(needed, 2 * bins))] if is_apart else []
    weights = op.optional_input(1) if op.kind == STFT else None
    window = [Constant("window", weights.value, model_bytes=weights.nbytes)] if weights else []
    parameters = {
        **_parameters(fft),
        "frames": frames,
        "own": own,
        "bins": bins,
        "width": width,
        "is_apart": is_apart,
        "has_window": bool(window),
    }
    return Lowering(
        "portable/signal/frames.c.j2",
        frames,
        {"in": op.input(0)},
        parameters,
        (*_tables(fft), *window),
        (*scratch, *_terms_scratch(fft)),
        channel_block=frames.out_channels,
    )


def _lower_stft(op: Op) -> Lowering:
    return _lower_frames(op, SHORT_TIME.window(op), StftAttributes.of(op))


def _lower_rfft(op: Op) -> Lowering:
    """Each row of the input is a frame."""
    source, size = op.input(0), _fft(op).size
    hop = source.shape[-1]
    own = StftAttributes(transform_size=size, frame_length=min(hop, size), frame_hop=hop)
    frames = Window(1, Axis(source.count, own.frame_length, hop), Axis(1), 1, op.output.shape[-1])
    return _lower_frames(op, frames, own)


def _lower_irfft(op: Op) -> Lowering:
    fft = _fft(op)
    return Lowering(
        "portable/signal/irfft.c.j2",
        Rowwise(op.output.count // fft.size, fft.size, ((fft.size + 2, False),)),
        {"in": op.input(0)},
        _parameters(fft),
        _tables(fft),
        tuple(_terms_scratch(fft)),
    )


def _lower_part(op: Op) -> Lowering:
    layout = Rowwise.uniform(op.output.count)
    return Lowering("portable/signal/complex_part.c.j2", layout, {"in": op.input(0)})


def _forms(lower: Callable[[Op], Lowering], op: Op) -> list[Form]:
    fft = _fft(op)
    per_point = _CYCLES_AT_ENDS + sum(
        _CYCLES_PER_TERM * radix if radix > _LARGEST_BUTTERFLY else _CYCLES_PER_STAGE
        for radix, _ in fft.stages
    )
    width = SHORT_TIME.window(op).out_channels if op.kind == STFT else op.output.shape[-1]
    return [Form(Speed(per_output=per_point * fft.points / width), lower)]


def _kernel(name: str, kind: str, lower: Callable[[Op], Lowering]) -> Kernel:
    signatures = tuple(BUILT_IN[kind].signatures)
    return Kernel(name, (kind,), signatures, lower, forms=partial(_forms, lower))


KERNELS = (
    _kernel("rfft", "SignalRfft", _lower_rfft),
    _kernel("irfft", "SignalIrfft", _lower_irfft),
    _kernel("rfft_f32", RFFT2D, _lower_rfft),
    Kernel("complex_part", tuple(COMPLEX_PARTS), ("complex64",), _lower_part),
    _kernel("stft_f32", STFT, _lower_stft),
    _kernel("irfft_f32", IRFFT, _lower_irfft),
)
