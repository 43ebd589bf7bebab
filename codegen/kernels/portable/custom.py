"""The custom operators that lite2c knows: audio features, and detection."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from codegen.ir import DType, Op
from codegen.kernels.portable.whole import part_places, whole_lowering
from codegen.kernels.protocol import TAKES_ARGUMENTS, Constant, Kernel, Lowering, Scratch
from codegen.ops import BUILT_IN
from codegen.ops.reducing.detection import DetectionAttributes
from codegen.ops.signal import features, framing

# The names of each one's inputs after the first.
_OPERANDS = {
    "SignalFilterBank": ("rising", "falling", "bins", "taps", "widths"),
    "SignalFilterBankSquareRoot": ("shift",),
    "SignalPCAN": ("noise", "table"),
    "SignalWindow": ("window",),
}


def _lower_signal(op: Op, name: str) -> Lowering:
    operands = dict(zip(("in", *_OPERANDS.get(op.kind, ())), op.present_inputs, strict=True))
    table = Constant("table", features.log_corrections().astype(np.int16))
    tables = [table] * (op.kind == "SignalFilterBankLog")
    parameters = {"count": op.input(0).count, "parts": part_places(op)}
    return whole_lowering(op, f"portable/signal/{name}.c.j2", operands, parameters, *tables)


def _lower_framing(op: Op, name: str) -> Lowering:
    operator = framing.OPERATORS[op.kind]
    parameters = {"rows": operator.rows(op), "kept": operator.kept(op), "parts": part_places(op)}
    return whole_lowering(op, f"portable/signal/{name}.c.j2", {"in": op.input(0)}, parameters)


def _lower_detection(op: Op) -> Lowering:
    operands = dict(zip(("codes", "scores", "anchors"), op.present_inputs, strict=True))
    most = DetectionAttributes.of(op).most_boxes
    scratch = (
        Scratch("corners", DType.FLOAT32, 4 * most + 4),
        Scratch("found", DType.INT32, 2 * most),
    )
    parameters = {"parts": part_places(op)}
    return whole_lowering(op, "portable/detection.c.j2", operands, parameters, scratch=scratch)


def _lower_classifier(op: Op) -> Lowering:
    operands = dict(zip(("scores", "targets", "thresholds"), op.present_inputs, strict=True))
    return whole_lowering(op, "portable/classifier.c.j2", operands, {"parts": part_places(op)})


def _signal_kernel(kind: str, lower: Callable[..., Lowering]) -> Kernel:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.removeprefix("Signal")).lower()
    return Kernel(name, (kind,), tuple(BUILT_IN[kind].signatures), partial(lower, name=name))


KERNELS = (
    *(_signal_kernel(kind, _lower_signal) for kind in features.OPERATORS),
    *(_signal_kernel(kind, _lower_framing) for kind in framing.OPERATORS),
    Kernel("classifier", ("BasicClassifier",), ("int32",), _lower_classifier),
    Kernel(
        "detection",
        ("TFLite_Detection_PostProcess",),
        ("float32",),
        _lower_detection,
        arguments=TAKES_ARGUMENTS,
    ),
)
