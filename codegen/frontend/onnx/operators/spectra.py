"""DFT, STFT and MelWeightMatrix. The standard defines the window functions by other operators."""

import math

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.files import element_type
from codegen.frontend.onnx.node import Lowering, Node, known, unsupported
from codegen.frontend.onnx.operators.moving import padded, sliced
from codegen.ir import DType, Tensor
from codegen.ops.moving.views import normalised_axis
from codegen.ops.signal.fft import can_take_pairs
from codegen.ops.signal.fourier import FourierAttributes
from codegen.ops.signal.spectra import IRFFT, STFT, StftAttributes
from codegen.passes.layout.arrangement import inverse
from codegen.support import limits
from codegen.support.errors import BadLayer


def _number(node: Node, position: int, role: str, default: int) -> int:
    return int(node.constant(position, role).item()) if node.optional(position) else default


def _stft(b: Builder, node: Node) -> Tensor:
    signal, window = node[0], node.optional(2)
    if len(signal.shape) == 2:
        # PyTorch's older exporter leaves out the last axis, and ONNX Runtime accepts that.
        signal = b.reshaped(signal, (*signal.shape, 1))
    length = _number(node, 3, "frame_length", window.count if window else signal.shape[1])
    own = StftAttributes(
        transform_size=length,
        frame_length=length,
        frame_hop=min(int(node.constant(1, "frame_step").item()), signal.shape[1]),
        is_one_sided=bool(node.get("onesided", 1)),
    )
    if window and (known(window, "window").value != 1).any():
        return b.layer(STFT, signal, window, own=own)
    return b.layer(STFT, signal, own=own)


def _of_rows(b: Builder, rows: Tensor, size: int, is_inverse: bool, is_one_sided: bool) -> Tensor:
    """The transform of each row of [rows, length, 1 or 2]."""
    count, length, parts = rows.shape
    own = StftAttributes(
        transform_size=size,
        frame_length=min(length, size),
        frame_hop=length,
        is_inverse=is_inverse,
        is_one_sided=is_one_sided,
    )
    spectra = b.layer(STFT, b.reshaped(rows, (1, count * length, parts)), own=own)
    return b.reshaped(spectra, spectra.shape[1:])


def _real_inverse(b: Builder, rows: Tensor, size: int) -> Tensor:
    """The real signals whose spectra start with these bins."""
    (count, length, parts), bins = rows.shape, size // 2 + 1
    if parts != 2:
        raise unsupported("a one-sided inverse of real values")
    rows = padded(b, rows, [(0, 0), (0, bins - length), (0, 0)])
    if can_take_pairs(size):
        own = FourierAttributes(transform_size=size)
        signals = b.layer(IRFFT, b.reshaped(rows, (count, 2 * bins)), own=own)
        return b.reshaped(signals, (count, size, 1))
    # In the real part of the result, a bin's absent mirror image would add as much as the bin does.
    gains = np.where(2 * np.arange(bins) % size, 2, 1)[:, None]
    signals = _of_rows(b, b.layer("MUL", rows, gains), size, is_inverse=True, is_one_sided=False)
    return sliced(b, signals, {2: slice(1)})


def _dft(b: Builder, node: Node) -> Tensor:
    source, last = node[0], len(node[0].shape) - 1
    given = node.get("axis", 1) if node.opset < 20 else _number(node, 2, "axis", -2)
    if (axis := normalised_axis(given, last + 1)) == last:
        raise BadLayer("its axis is the last one, which holds the real and imaginary parts")
    is_inverse, is_one_sided = bool(node.get("inverse")), bool(node.get("onesided"))
    order = [*(other for other in range(last) if other != axis), axis, last]
    *leading, length, parts = (source.shape[own] for own in order)
    rows = b.reshaped(b.transposed(source, order), (math.prod(leading), length, parts))
    if is_inverse and is_one_sided:
        result = _real_inverse(b, rows, _number(node, 1, "dft_length", 2 * (length - 1)))
    else:
        result = _of_rows(b, rows, _number(node, 1, "dft_length", length), is_inverse, is_one_sided)
    return b.transposed(b.reshaped(result, (*leading, *result.shape[1:])), inverse(order))


def _mel_weights(b: Builder, node: Node) -> Tensor:
    """Triangles whose corners are bins, at even steps of pitch."""
    bands, size, rate, *hertz = (node.constant(i, "inputs").item() for i in range(5))
    bins = size // 2 + 1
    limits.check_limit("bytes in a mel matrix", 4 * bins * bands, limits.TENSOR_BYTES)
    low, high = 2595 * np.log10(1 + np.array(hertz) / 700)
    pitches = low + np.arange(bands + 2) * ((high - low) / (bands + 2))
    corners = (size + 1) * 700 * (10 ** (pitches / 2595) - 1) // rate
    if not 0 <= corners.min() <= corners.max() <= bins:
        raise BadLayer("its bands must lie between 0 and half of its sample rate")
    left, centre, right, at = corners[:-2], corners[1:-1], corners[2:], np.arange(bins)[:, None]
    rising, falling = (at - left) / (centre - left), (right - at) / (right - centre)
    weights = np.where(at == centre, 1, np.where(at < centre, rising, falling))
    weights = np.where((at == centre) | ((left < at) & (at < right)), weights, 0)
    dtype = element_type(code) if (code := node.get("output_datatype")) else DType.FLOAT32
    return b.constant(weights.astype(dtype.numpy))


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "MelWeightMatrix": _mel_weights, "STFT": _stft}
