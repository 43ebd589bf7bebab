"""Seeded random networks over a long axis of time, and checks of them as streams."""

import numpy as np

from codegen.ops import operator_of, values_of
from codegen.ops.interpreter import Interpreter
from tests.support import layers
from tests.support.builder import Layer, Tensor, constant
from tests.support.compiling import assert_same
from tests.support.graphs import Network


class TimeNetwork(Network):
    """`axis` of its input is long, and is to slide by `hop`."""

    def __init__(self, seed):
        super().__init__(seed, "float32" if seed % 4 == 3 else "int8")
        self.axis = self.pick([1, 1, 1, 2])
        sides = [self.between(12, 48), self.between(1, 4)][:: 1 if self.axis == 1 else -1]
        shape = (self.pick([1] * 9 + [2]), *sides, self.between(1, 6))
        self.hop = self.pick([1, 1, 1, 2, 2, 3, 4, 6, self.between(1, shape[self.axis])])
        self.made, self.stack = [layers.like(self.made[0], shape)], []
        if self.axis == 1 and self.pick([False] * 4 + [True]):
            flat = layers.like(self.made[0], (shape[0], np.prod(shape[1:])))
            self.hop *= self.pick([1, *[flat.shape[1] // shape[1]] * 3])
            self.made = [self.add(layers.reshape(flat, *shape))]

    def add(self, layer):
        self.stack.append(layer)
        self.made += layer.outputs
        return layer.output

    def layers(self):
        makers = (
            *(self.conv, self.conv, self.depthwise, self.depthwise, self.pool, self.causal) * 2,
            *(self.join, self.join, self.gain, self.pad, self.concatenate, self.split),
            *(self.rearrange, self.activation, self.thin, self.mirror, self.mix, self.squeezed),
        )
        for _ in range(self.between(2, 7)):
            self.add(self.pick(makers)(self.pick([self.made[-1]] * 6 + self.made[-3:])))
        image, ending = self.made[-1], self.pick([None, "pool", "mean", "flat", "last", "last"])
        batch, rows, columns, channels = image.shape
        if ending == "pool":
            self.add(layers.pool("AVERAGE_POOL_2D", image, (rows, columns), (1, 1)))
        elif ending == "mean":
            self.add(layers.mean(image, self.pick([[1, 2], [1]])))
        elif ending == "flat":
            self.add(layers.reshape(image, batch, rows * columns * channels))
        elif ending == "last":
            size = [self.between(1, min(size, 2)) for size in image.shape[:3]]
            begin = [whole - own for whole, own in zip(image.shape, size, strict=False)]
            self.add(layers.cut(image, [*begin, 0], [*size, channels]))
        return [*self.stack, layers.dense(self.made[-1], 4)] if ending else self.stack

    def depth(self):
        return self.between(1, 8)

    def zero_point(self):
        return self.between(-20, 20)

    def window(self, source, dilation=(1, 1)):
        window = super().window(source, dilation)
        sides = zip(window["kernel"], dilation, source.shape[1:3], strict=True)
        if all(2 * (taps - 1) * step < size for taps, step, size in sides):
            window["padding"] = self.pick(["SAME", "VALID"])
        return window

    def causal(self, source):
        """A residual block of a temporal convolution network."""
        taps, spacing, order = self.between(2, 3), self.pick([1, 2, 4, 8]), 3 - 2 * self.axis
        margins = [((taps - 1) * spacing, 0), (0, 0)][::order]
        padded = self.add(layers.pad(source, [(0, 0), *margins, (0, 0)]))
        window = {"kernel": (taps, 1)[::order], "dilation": (spacing, 1)[::order]}
        mixed = self.add(layers.conv(padded, source.shape[3], padding="VALID", **window))
        return self.combined(source, mixed)

    def thin(self, source):
        begin = [self.between(0, (size - 1) // 3) for size in source.shape]
        strides = [1, self.between(1, 3), self.between(1, 2), 1]
        shape = [len(range(*each)) for each in zip(begin, source.shape, strides, strict=True)]
        bounds = (constant(values, np.int32) for values in (begin, source.shape, strides))
        return Layer("STRIDED_SLICE", [source, *bounds], layers.like(source, shape))

    def mirror(self, source):
        sides = [[self.between(0, min(n - 1, 3)) for _ in range(2)] for n in source.shape[1:3]]
        padded = layers.pad(source, [(0, 0), *sides, (0, 0)])
        return Layer("MIRROR_PAD", padded.inputs, padded.output, {"mode": self.pick([0, 1])})

    def mix(self, source):
        """A dense layer on each pixel, with every other axis merged around it."""
        self.stack.append(layers.dense(source, self.depth()))
        rows = self.stack[-1].output
        return layers.reshape(rows, *source.shape[:3], rows.shape[1])

    def squeezed(self, source):
        """A gate from the mean over time, which every row then depends on."""
        return self.combined(source, self.add(layers.mean(source, [1, 2], keep_dims=True)))


def random_recording(window, axis, length, seed=0):
    shape = (*window.shape[:axis], length, *window.shape[axis + 1 :])
    tensor = Tensor(shape, str(window.dtype))
    return layers.random_values(tensor, np.random.default_rng(seed))


def windows_of(recording, window, axis, hop):
    """Each hop of a recording, with the whole window that it ends. Zeros go before the first."""
    size, zeros = window.shape[axis], np.full(window.shape, window.zero_point, recording.dtype)
    padded = np.concatenate([zeros, recording], axis)
    for end in range(hop, recording.shape[axis] + 1, hop):
        yield recording.take(range(end - hop, end), axis), padded.take(range(end, end + size), axis)


def reference_outputs(interpreter, graph, *inputs):
    return values_of(graph.outputs, interpreter.run(inputs))


def assert_streams_alike(whole, streamed, axis, hop):
    """Each of `streamed` gives, hop after hop, what `whole` gives on the latest window."""
    window = whole.inputs[0]
    recording = random_recording(window, axis, window.shape[axis] + 6 * hop)
    runs = list(windows_of(recording, window, axis, hop))
    checked = set(np.linspace(0, len(runs) - 1, 8).astype(int).tolist())
    expected = {at: reference_outputs(Interpreter(whole), whole, runs[at][1]) for at in checked}
    for graph in streamed:
        # The passes that follow take every shape on trust.
        assert all(operator_of(op).output_shape(op) == op.output.shape for op in graph.ops)
        interpreter = Interpreter(graph)
        for at, (newest, _) in enumerate(runs):
            outputs = reference_outputs(interpreter, graph, newest)
            for ours, theirs in zip(outputs, expected.get(at, outputs), strict=True):
                assert_same(ours, theirs, f"hop {at}")
