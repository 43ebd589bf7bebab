"""The custom operators that lite2c knows: audio features, and detection."""

import re
from functools import partial

import numpy as np

from codegen.ir import DType, Op
from codegen.kernels.portable.whole import whole_lowering
from codegen.kernels.protocol import Constant, Kernel, Lowering, Scratch
from codegen.ops import signal
from codegen.ops.detection import DetectionAttributes
from codegen.ops.fourier import RFFT

# The names of each one's inputs after the first.
_OPERANDS = {
    "SignalFilterBank": ("rising", "falling", "bins", "taps", "widths"),
    "SignalFilterBankSquareRoot": ("shift",),
    "SignalPCAN": ("noise", "table"),
    "SignalWindow": ("window",),
}


def _lower_signal(op: Op, name: str) -> Lowering:
    operands = dict(zip(("in", *_OPERANDS.get(op.kind, ())), op.present_inputs, strict=True))
    table = Constant("table", signal.log_corrections().astype(np.int16))
    tables = [table] * (op.kind == "SignalFilterBankLog")
    parameters = {"count": op.input(0).count}
    return whole_lowering(op, f"portable/signal/{name}.c.j2", operands, parameters, *tables)


def _lower_fourier(op: Op) -> Lowering:
    arrays = zip(
        ("order", "twiddles", "untangling"), (RFFT.order(op), *RFFT.twiddles(op)), strict=True
    )
    tables = (Constant(name, array.astype(np.int16)) for name, array in arrays)
    parameters = {"points": RFFT.points(op), "stages": list(RFFT.stages(op))}
    return whole_lowering(op, "portable/signal/rfft.c.j2", {"in": op.input(0)}, parameters, *tables)


def _lower_detection(op: Op) -> Lowering:
    operands = dict(zip(("codes", "scores", "anchors"), op.present_inputs, strict=True))
    most = DetectionAttributes.of(op).most_boxes
    scratch = (
        Scratch("corners", DType.FLOAT32, 4 * most + 4),
        Scratch("found", DType.INT32, 2 * most),
    )
    return whole_lowering(op, "portable/detection.c.j2", operands, {}, scratch=scratch)


def _signal_kernel(kind: str) -> Kernel:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.removeprefix("Signal")).lower()
    return Kernel(
        name, (kind,), tuple(signal.OPERATORS[kind].signatures), partial(_lower_signal, name=name)
    )


KERNELS = (
    *map(_signal_kernel, signal.OPERATORS),
    Kernel("rfft", ("SignalRfft",), tuple(RFFT.signatures), _lower_fourier),
    Kernel("detection", ("TFLite_Detection_PostProcess",), ("float32",), _lower_detection),
)
