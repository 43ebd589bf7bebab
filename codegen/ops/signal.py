"""The Signal operators with which TFLite Micro turns a frame of audio into features."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from codegen.ir import Array, Op, Shape
from codegen.ops.base import Operator, Signature, State, Stateful
from codegen.ops.selection import PART
from codegen.support.errors import BadLayer, Obstacle


def _bits(values: Array) -> Array:
    """Each one's length in bits."""
    return np.asarray(np.frexp(values)[1], np.int64)


def _require(condition: bool) -> None:
    if not condition:
        raise BadLayer("its inputs and options do not fit together")


class Signal(Operator):
    is_custom = True
    # The whole-number options that it needs, each with its largest value.
    ranges: Mapping[str, int] = {}

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        for name, largest in self.ranges.items():
            value = op.options.get(name)
            if not isinstance(value, int) or not 0 <= value <= largest:
                yield Obstacle(f"its option {name} must be a whole number from 0 to {largest:,}")

    def output_shape(self, op: Op) -> Shape:
        return op.input(0).shape


class Windowing(Signal):
    signatures = {"raw int16": Signature(("int16", "int16"), "int16")}
    ranges = {"shift": 31}

    def output_shape(self, op: Op) -> Shape:
        _require(op.input(0).shape[-1:] == op.input(1).shape != ())
        return op.input(0).shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        products: Array = inputs[0].astype(np.int64) * inputs[1] >> op.options["shift"]
        return products.clip(-32768, 32767)


class AutoScale(Signal):
    """Part 0 is the input, shifted up as far as it can go, and part 1 is that shift."""

    signatures = {"raw int16": Signature(("int16",), "int16|int32")}
    has_parts = True

    def output_shape(self, op: Op) -> Shape:
        return () if op.options[PART] else op.input(0).shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        # TFLite Micro keeps the peak in an int16, so -32768 starts the search again.
        values = inputs[0].reshape(-1).astype(np.int64)
        start = max(np.flatnonzero(values == -32768), default=-1) + 1
        peak = int(np.abs(values[start:]).max(initial=0))
        shift = 15 - peak.bit_length() if peak else 0
        return np.array(shift) if op.options[PART] else values << shift


class Energy(Signal):
    """Outside its range of bins, where TFLite Micro leaves the output unset, it is 0."""

    signatures = {"raw int16": Signature(("int16",), "uint32")}
    ranges = {"start_index": 2**24, "end_index": 2**24}

    def output_shape(self, op: Op) -> Shape:
        _require(2 * op.options["end_index"] <= op.input(0).count and op.input(0).count % 2 == 0)
        return (op.input(0).count // 2,)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        bins = np.arange(op.output.count)
        wanted = (bins >= op.options["start_index"]) & (bins < op.options["end_index"])
        return np.asarray((inputs[0].astype(np.int64).reshape(-1, 2) ** 2).sum(axis=1) * wanted)


class FilterBank(Signal):
    signatures = {"uint32": Signature(("uint32", *["int16"] * 5), "uint64")}
    constant_inputs = dict.fromkeys(range(1, 6), "filters")
    ranges = {"num_channels": 2**15}

    def output_shape(self, op: Op) -> Shape:
        channels, (source, weights, others, *bands) = op.options["num_channels"], op.present_inputs
        _require(
            all(tensor.shape == (channels + 1,) and tensor.value.min() >= 0 for tensor in bands)
        )
        bins, taps, widths = (tensor.value.astype(int) for tensor in bands)
        _require((bins + widths).max() <= source.count)
        _require((taps + widths).max() <= min(weights.count, others.count))
        return (channels,)

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        energies, rising, falling = (array.reshape(-1).astype(np.int64) for array in inputs[:3])
        bands = list(zip(*(array.tolist() for array in inputs[3:]), strict=True))
        own, passed_on = (
            np.array([energies[at : at + n] @ weights[tap : tap + n] for at, tap, n in bands])
            for weights in (rising, falling)
        )
        return np.asarray(own[1:] + passed_on[:-1])


class BankSquareRoot(Signal):
    """The shift that it is given counts modulo 32."""

    signatures = {"uint64": Signature(("uint64", "int32"), "uint32")}

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        def root(value: int) -> int:
            floor = math.isqrt(value)
            return min(floor + (value - floor**2 > floor), 2**32 - 1 if value >> 32 else 2**16 - 1)

        return np.array(
            [root(int(value)) >> inputs[1].flat[0].item() % 32 for value in inputs[0].flat]
        )


class SpectralSubtraction(Signal, Stateful):
    """Part 0 is the signal less the noise, and part 1 the estimate of the noise."""

    signatures = {"uint32": Signature(("uint32",), "uint32")}
    has_parts = True
    ranges = {
        **dict.fromkeys(("smoothing", "one_minus_smoothing", "min_signal_remaining"), 2**30),
        **dict.fromkeys(("alternate_smoothing", "alternate_one_minus_smoothing"), 2**30),
        **{"smoothing_bits": 31, "spectral_subtraction_bits": 31},
    }

    def initial_state(self, op: Op) -> State:
        return {"noise": np.zeros(op.input(0).count, np.uint32)}

    def step(self, op: Op, inputs: Sequence[Array], state: State) -> Array:
        options, signal, noise = op.options, inputs[0].reshape(-1).astype(np.int64), state["noise"]
        fresh, stale = (
            np.resize([options[name], options[f"alternate_{name}"]], signal.size)
            for name in ("smoothing", "one_minus_smoothing")
        )
        bits, raised = (
            options["spectral_subtraction_bits"],
            (signal << options["smoothing_bits"]) % 2**32,
        )
        noise[:] = (raised * fresh + noise * stale) >> bits
        estimate = np.minimum(noise, raised)
        if options.get("clamping"):
            noise[:] = estimate
        floor = (signal * options["min_signal_remaining"] >> bits) % 2**32
        cleaned = np.maximum((raised - estimate) >> options["smoothing_bits"], floor)
        return np.array(noise if options[PART] else cleaned)


class GainControl(Signal):
    signatures = {"uint32": Signature(("uint32", "uint32", "int16"), "uint32")}
    ranges = {"snr_shift": 31}

    def output_shape(self, op: Op) -> Shape:
        _require(op.input(0).count == op.input(1).count and op.input(2).count >= 125)
        return op.input(0).shape

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        signal, noise, table = (array.reshape(-1).astype(np.int64) for array in inputs)
        bits = np.maximum(_bits(noise), 2)
        fraction, (base, slope, bend) = (
            (noise << 11 >> bits) & 0x3FF,
            (table[4 * bits - 6 + i] for i in range(3)),
        )
        curve = ((bend * fraction >> 5) + (slope << 5)) * fraction
        gain = np.where(noise <= 2, table[noise.clip(0, 2)], base + ((curve + 2**14) >> 15))
        unsigned = gain.astype(np.int16).astype(np.uint32).astype(np.uint64)
        ratio = (signal.astype(np.uint64) * unsigned >> op.options["snr_shift"]).astype(np.uint32)
        return np.asarray(np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64))


def log_corrections() -> Array:
    """65536 * (log2(1 + x) - x), at 129 even steps from 0 to 1."""
    steps = np.arange(129) / 128
    return np.asarray(np.rint(65536 * (np.log2(1 + steps) - steps)), np.int64)


class Logarithm(Signal):
    signatures = {"uint32": Signature(("uint32",), "int16")}
    ranges = {"input_correction_bits": 31, "output_scale": 2**30}

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        values = np.maximum(
            (inputs[0].astype(np.int64) << op.options["input_correction_bits"]) % 2**32, 1
        )
        whole, table = _bits(values) - 1, log_corrections()
        fraction = (values << 16 >> whole) & 0xFFFF
        before, after = table[fraction >> 9], table[(fraction >> 9) + 1]
        base_2 = (whole << 16) + fraction + before + ((after - before) * (fraction & 511) >> 16)
        natural = (round(65536 * math.log(2)) * base_2 + 2**15) >> 16
        return np.asarray(
            np.minimum((op.options["output_scale"] * natural + 2**15) % 2**32 >> 16, 32767)
        )


OPERATORS: dict[str, Signal] = {
    "SignalEnergy": Energy(),
    "SignalFftAutoScale": AutoScale(),
    "SignalFilterBank": FilterBank(),
    "SignalFilterBankLog": Logarithm(),
    "SignalFilterBankSpectralSubtraction": SpectralSubtraction(),
    "SignalFilterBankSquareRoot": BankSquareRoot(),
    "SignalPCAN": GainControl(),
    "SignalWindow": Windowing(),
}
