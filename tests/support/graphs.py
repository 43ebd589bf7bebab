"""Seeded random networks with branches."""

import random

import numpy as np

from tests.support import layers
from tests.support.builder import Layer, Tensor, constant
from tests.support.strategies import seeds

_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")


def graphs(dtype="int8"):
    """A Hypothesis strategy for the layers of a network."""
    return seeds.map(lambda seed: Network(seed, dtype).layers())


class Network:
    """Small layers, with scales at which few outputs saturate."""

    def __init__(self, seed, dtype="int8"):
        rng = self.rng = random.Random(seed)
        self.pick, self.between = rng.choice, rng.randint
        shape = (self.pick([1] * 6 + [2]), self.between(5, 30), self.between(1, 12), self.depth())
        scaling = (self.scale(), self.zero_point()) if dtype == "int8" else ()
        self.made = [Tensor(shape, dtype, *scaling)]

    def layers(self):
        """With perhaps a classifier at the end."""
        makers = (
            *(self.conv, self.conv, self.conv, self.depthwise, self.depthwise, self.pool),
            *(self.join, self.join, self.gain, self.pad, self.concatenate, self.split),
            *(self.rearrange, self.upsample, self.activation),
        )
        stack = []
        for _ in range(self.between(3, 10)):
            # Mostly the newest tensor, so that graphs are deep and have a few branches.
            stack.append(self.pick(makers)(self.pick([self.made[-1]] * 4 + self.made[-4:])))
            self.made += stack[-1].outputs
        image, ending = self.made[-1], self.pick([None, "pool", "mean"])
        if ending == "pool":
            stack.append(layers.pool(self.pick(_POOLS), image, image.shape[1:3], image.shape[1:3]))
        elif ending:
            stack.append(layers.mean(image, [1, 2]))
        return [*stack, self.tuned(layers.dense(stack[-1].output, 4))] if ending else stack

    def depth(self):
        return self.between(1, 12)

    def scale(self):
        # Powers of two put many values exactly on a rounding tie.
        return self.pick([2.0**-4, 2.0**-6, self.rng.uniform(0.004, 0.2)])

    def zero_point(self):
        return self.pick([-128, 127, self.between(-128, 127), self.between(-128, 127)])

    def tuned(self, layer):
        return layer

    def window(self, source, dilation=(1, 1)):
        kernel = self.pick([(1, 1), (3, 3), (3, 3), (2, 2), (5, 1), (4, 3), (1, 7), (5, 5)])
        sides = zip(kernel, dilation, source.shape[1:3], strict=True)
        fits = all((taps - 1) * step < size for taps, step, size in sides)
        return {
            "kernel": kernel,
            "stride": self.pick([(1, 1)] * 5 + [(2, 2), (2, 1), (3, 1), (1, 3)]),
            "padding": self.pick(["SAME"] * 2 + ["VALID"] * fits),
        }

    def weighted(self, source):
        dilation = self.pick([(1, 1)] * 6 + [(2, 1), (1, 3), (2, 2)])
        return {
            "seed": self.between(0, 2**16),
            "zero_point": self.zero_point(),
            "dilation": dilation,
            **self.window(source, dilation),
        }

    def conv(self, source):
        channels = self.pick([self.depth(), self.depth(), source.shape[3]])
        return self.tuned(layers.conv(source, channels, **self.weighted(source)))

    def depthwise(self, source):
        repeats = self.pick([1] * 5 + [2, 3] * (source.shape[3] < 8))
        return self.tuned(layers.depthwise(source, repeats, **self.weighted(source)))

    def pool(self, source):
        return layers.pool(self.pick(_POOLS), source, **self.window(source))

    def combined(self, a, b):
        kind = self.pick(["ADD", "SUB", "MUL"])
        return self.tuned(layers.binary(kind, a, b, **({"scale": 0.1} if a.scale else {})))

    def join(self, source):
        return self.combined(source, self.pick([t for t in self.made if t.shape == source.shape]))

    def gain(self, source):
        shape = source.shape[self.pick([1, 3]) :]
        return self.combined(source, layers.frozen(layers.like(source, shape)))

    def pad(self, source):
        rows, columns = ((self.between(0, 2), self.between(0, 2)) for _ in range(2))
        margins = [(0, 0), rows, columns, (0, self.pick([0, 0, 1]))]
        return layers.pad(source, margins, self.pick([None, None, 3]))

    def concatenate(self, source):
        axis = self.pick([1, 3])

        def others(tensor):
            return tensor.shape[:axis], tensor.shape[axis + 1 :], tensor.scale, tensor.zero_point

        other = self.pick([t for t in self.made if others(t) == others(source)])
        return layers.concatenate([source, other], axis)

    def split(self, source):
        axis = self.pick([1, 1, 3])
        half = source.shape[axis] // 2
        if not half:
            return layers.reshape(source, *source.shape)
        return layers.split(source, axis, [half, source.shape[axis] - half])

    def rearrange(self, source):
        batch, rows, columns, channels = source.shape
        if self.pick([False, True]):
            return layers.transpose(source, self.pick([(0, 2, 1, 3), (0, 2, 3, 1)]))
        return layers.reshape(source, batch, 1, rows * columns, channels)

    def upsample(self, source):
        batch, rows, columns, channels = source.shape
        shape = (batch, 2 * rows if rows < 30 else rows, columns, channels)
        kind = self.pick(["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", "TRANSPOSE_CONV"])
        if kind != "TRANSPOSE_CONV":
            return Layer(kind, [source, constant(shape[1:3], "int32")], layers.like(source, shape))
        conv = layers.conv(source, channels)
        inputs = [constant(shape, "int32"), conv.inputs[1], source, conv.inputs[2]]
        options = {"stride_h": shape[1] // rows, "stride_w": 1, "padding": "SAME"}
        return Layer(kind, inputs, layers.like(conv.output, shape), options)

    def activation(self, source):
        return Layer(self.pick(["HARD_SWISH", "RELU"]), [source], layers.like(source))


class HarshNetwork(Network):
    """int8, with any count of channels, extreme scales and biases, and dead channels."""

    def depth(self):
        return self.between(1, self.pick([6, 20, 20, 70]))

    def activation(self, source):
        scale = source.scale * 2 ** self.pick([0, self.rng.uniform(-4, 4), self.rng.uniform(4, 18)])
        output = layers.like(source, scale=scale, zero_point=self.zero_point())
        return Layer(self.pick(["HARD_SWISH", "RELU"]), [source], output)

    def tuned(self, layer):
        activations = ["NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1"]
        layer.options["fused_activation_function"] = self.pick(activations)
        if len(layer.inputs) == 2:
            # ADD's multiplier must stay below 1.
            least = max(tensor.scale for tensor in layer.inputs) / 2**16
            least *= min(tensor.scale for tensor in layer.inputs) if layer.kind == "MUL" else 1
            layer.output.scale = max(0.1 * self.pick([1, 1, 1, 0.03, 0.4, 3, 40]), least)
            layer.output.zero_point = self.zero_point()
            return layer
        source, weights, bias = layer.inputs
        filters = np.moveaxis(weights.data, weights.axis, 0)
        factors = np.ones(len(filters))
        # Otherwise nearly every layer would have one channel that leaves the fast path.
        share = self.pick([0, 0.1, 0.3, 0.8])
        oddities = self.rng.sample(["dead", "tiny", "huge", "biased", "extreme"], 2)
        for channel in (c for c in range(len(filters)) if self.rng.random() < share):
            oddity = self.pick(oddities)
            if oddity in ("dead", "extreme"):
                filters[channel] = 0 if oddity == "dead" else self.pick([-127, 127])
            if oddity in ("dead", "tiny", "huge"):
                exponents = (3, 11) if oddity == "huge" else (-28, -4)
                factors[channel] = 2 ** self.rng.uniform(*exponents)
            if oddity in ("dead", "tiny", "biased"):
                bias.data[channel] = self.between(-(2**30), 2**30) >> self.between(0, 16)
        weights.scale = weights.scale * factors
        bias.scale = weights.scale * source.scale
        return layer
