"""Writes a recurrent layer again in integers, once a QuantizeLinear reads one of its results."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from codegen.frontend.onnx.builder import Builder, Encoding
from codegen.frontend.onnx.integers import quantised
from codegen.frontend.onnx.weights import integer_weights
from codegen.ir import DType, Op, Tensor
from codegen.ops.sequential.integer_recurrence import (
    FIRST,
    FIRST_CELL,
    FRACTION_BITS,
    INTEGER_LAYER,
    INTEGER_RECURRENCE,
    LEAST_RELU_RANGE,
    RECURRENT,
    WEIGHTS,
    Result,
    largest_steps,
)
from codegen.support.errors import BadLayer

# Nothing bounds a Relu's state, so it gets this many times the range of the output that shows it.
_RELU_HEADROOM = 8


class IntegerDirection:
    """One direction of a node. Its results share their operands, so that one pass gives all."""

    def __init__(self, b: Builder, real: Op) -> None:
        self._b, self._real = b, real
        self._weights = [
            integer_weights(b, real, real.input(position), DType.INT16)
            for position in (WEIGHTS, RECURRENT)
        ]

    def result(self, part: Result, encoding: Encoding) -> Tensor | None:
        """None if an operand is not quantised, or if the layer has to stay in float."""
        b, real = self._b, self._real
        sequence, states = b.twins.get(real.input(0).id), real.present_inputs[FIRST:]
        has_peepholes = len(real.inputs) > FIRST_CELL + 1
        are_known = all(state.is_constant or state.id in b.twins for state in states)
        weights = list(filter(None, self._weights))
        if sequence is None or len(weights) < 2 or has_peepholes or not are_known:
            return None
        b.node, output = (real.index, real.label), b.tensor(encoding, ())
        least = 1.0
        if INTEGER_LAYER.rectifies(real):
            least = max(_RELU_HEADROOM * _largest(output), LEAST_RELU_RANGE)
        with suppress(BadLayer):
            biases = real.present_inputs[RECURRENT + 1 : FIRST]
            inputs = (sequence, *weights, *biases, *self._in_fixed_point(states, least))
            layer = replace(real, kind=INTEGER_RECURRENCE, part=int(part), parts=len(Result))
            return b.again(layer, inputs, encoding)
        return None

    def _in_fixed_point(self, states: Sequence[Tensor], least: float) -> list[Tensor]:
        """As int16, with the least power of two as their range that holds them and `least`."""
        converted = []
        for state in states:
            largest = _largest(self._b.twins.get(state.id, state))
            if not math.isfinite(largest):
                raise BadLayer("its first state is not finite")
            scale = 2.0 ** (math.ceil(math.log2(max(largest, least))) - FRACTION_BITS)
            converted.append(quantised(self._b, state, Encoding.quantised(DType.INT16, scale, 0)))
        return converted


def _largest(tensor: Tensor) -> float:
    """The greatest magnitude that a constant has, or that a quantised tensor can have."""
    if tensor.is_constant:
        return float(np.abs(tensor.value).max())
    return float(tensor.scale * largest_steps(tensor))
