"""The layers of the conformance test: families that each take any count of channels."""

from dataclasses import replace
from itertools import product

import numpy as np

from tests.backends.test_float_kernels import matrices, with_narrow_weights
from tests.backends.test_sparse_tiles import pruned
from tests.support import layers, recurrent
from tests.support.builder import Layer, Tensor, constant
from tests.support.catalogue import retyped
from tests.support.layers import frozen, int8, like

COUNTS = range(1, 71)


def image(n, rows=3, columns=4):
    return int8(1, rows, columns, n, zero_point=n * 37 % 256 - 128)


def int16(*shape):
    return Tensor(shape, "int16", 2.0**-11)


def varied(n):
    """Periods that share no factor with a tile's width, so each remainder meets each form."""
    activation, zero_point = (("NONE", 5), ("RELU", -128), ("RELU6", -20))[n % 3]
    return {"activation": activation, "zero_point": zero_point, "per_channel": n % 5 > 0, "seed": n}


def other(n):
    """A second size, which also takes each value of `COUNTS` once as `n` does."""
    return n * 27 % 70 + 1


def arithmetic(n, tensor):
    kind = ("ADD", "MUL", "SUB")[n % 3]
    yield layers.binary(kind, tensor(n), tensor(n))
    yield layers.binary("ADD" if kind == "MUL" else "MUL", tensor(2, n), frozen(tensor(n)))


def matmul(a, b):
    output = like(a, (a.shape[0], b.shape[1]), scale=a.scale * b.scale * np.iinfo(a.dtype).max * 8)
    return Layer("BATCH_MATMUL", [a, b], output, {"adj_x": False, "adj_y": False})


def lstm(source):
    output = like(source, (1, 2, 2), scale=1 / (np.iinfo(source.dtype).max + 1))
    sizes = [source.shape[-1]] * 4 + [2] * 4
    matrices = [frozen(int8(2, size, scale=0.001), seed) for seed, size in enumerate(sizes)]
    wide = np.int32 if source.dtype == "int8" else np.int64
    biases = [constant([3, -900 * k], wide, scale=source.scale * 0.001) for k in range(4)]
    state = [like(tensor, (1, 2), is_state=True) for tensor in (output, int16())]
    inputs = [source, *matrices, *[None] * 3, *biases, None, None, *state, *[None] * 4]
    options = {"fused_activation_function": "TANH", "time_major": False}
    return Layer("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, output, options)


def svdf(n):
    kept = ("int8", "int16")[n % 2]
    times, state = Tensor((3, 4), kept, 0.004), Tensor((1, 12), kept, 0.08, is_state=True)
    weights, bias = frozen(int8(3, n, scale=0.002), n), constant([9, -9, 0], np.int32, scale=3.2e-4)
    inputs = [int8(1, n, zero_point=n - 30), weights, frozen(times), bias, state]
    return Layer("SVDF", inputs, int8(1, 3), {"rank": 1, "fused_activation_function": "RELU"})


def with_long_sums(layer):
    """Its first bias needs 33 bits, which no tile has."""
    retyped(layer, "int16").inputs[2].data[0] = 2**32
    return layer


def other_types(n):
    """Each count takes one kind of layer in one type, and 16 takes them all."""
    kinds = (
        lambda: layers.conv(image(other(n), 2), n, (1, 1), **varied(n)),
        lambda: layers.conv(image(1, 6, 9), n, **varied(n)),
        lambda: layers.depthwise(image(n), **varied(n)),
        lambda: layers.dense(int8(1, other(n)), n, **varied(n)),
    )
    pairs = [*product(kinds, ("uint8", "int16", "int8 by int4")), (kinds[3], "float32 by int8")]
    pairs += product(kinds, ["int16 by int4"])
    for make, types in pairs if n == 16 else [pairs[n % len(pairs)]]:
        yield retyped(make(), types)
    if n == 16:
        yield from pruned(layers.conv(image(64, 5, 5), n, (1, 1)))


FAMILIES = {
    "depthwise": lambda n: [layers.depthwise(image(n), **varied(n))],
    "dilated depthwise": lambda n: [layers.depthwise(image(n), dilation=(1, 2), **varied(n))],
    "first layer": lambda n: [layers.conv(image(n % 3 + 1, 3, 9), n, **varied(n))],
    "conv": lambda n: [layers.conv(image(other(n), 2), n, (1, 3), **varied(n))],
    "pointwise": lambda n: [layers.conv(image(other(n), 1, 5), n, (1, 1), **varied(n))],
    "dense": lambda n: [layers.dense(int8(1, other(n), zero_point=-3), n, **varied(n))],
    "max pool": lambda n: [
        layers.pool("MAX_POOL_2D", image(n), padding="SAME"),
        layers.pool(
            "MAX_POOL_2D",
            (Tensor((1, 3, 4, n), "uint8", 0.05, 99), int16(1, 3, 4, n))[n // 8 % 2],
            padding="SAME",
            activation=varied(n)["activation"],
        ),
    ],
    "totals": lambda n: [
        layers.pool("AVERAGE_POOL_2D", image(n), padding="SAME"),
        replace(layers.mean(image(n), [1, 2], scale=0.2), kind=("MEAN", "SUM")[n // 8 % 2]),
    ],
    "table": lambda n: [
        curve := Layer("TANH", [int8(n)], int8(n, scale=2**-7)),
        *[Layer("HARD_SWISH", [curve.output], like(curve.output))] * (n % 3 == 0),
        Layer("TANH", [Tensor((n,), "uint8", 0.05, 99)], Tensor((n,), "uint8", 2**-7, 128)),
    ],
    "int8 arithmetic": lambda n: arithmetic(n, lambda *shape: int8(*shape, zero_point=n - 30)),
    "int16 arithmetic": lambda n: arithmetic(n, int16),
    "int8 matmul": lambda n: [
        matmul(int8(1 + n % 2 * 8, n, zero_point=-5), int8(n, 2 + n % 4, zero_point=9))
    ],
    "softmax": lambda n: [
        Layer("SOFTMAX", [int8(2, n)], int8(2, n, scale=2**-8, zero_point=-128), {"beta": 1.0})
    ],
    "int16 matmul": lambda n: [matmul(int16(2, n), int16(n, 2))],
    "16x8": lambda n: [
        with_long_sums(layers.dense(int8(1, n), 2)),
        with_long_sums(layers.conv(image(n, 2, 2), 2, (2, 1))),
    ],
    "svdf": lambda n: [svdf(n)],
    "other types": other_types,
    "lstm": lambda n: [lstm(int16(1, 2, n) if n % 3 else int8(1, 2, n, zero_point=7))],
    "float conv": lambda n: [retyped(layers.conv(image(3, 1, 5), n, (1, 2)), "float32")],
    "float windows": lambda n: [
        retyped(layers.depthwise(image(n, 1, 4), kernel=(1, 3)), "float32"),
        layers.pool("MAX_POOL_2D", Tensor((1, 2, 4, n))),
    ],
}


def activations(count):
    kinds = "EXP", "HARD_SWISH", "LOGISTIC", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "TANH"
    for kind, options in (
        *((kind, {}) for kind in kinds),
        *(("GELU", {"approximate": uses_tanh}) for uses_tanh in (False, True)),
        ("LEAKY_RELU", {"alpha": 0.3}),
    ):
        yield Layer(kind, [Tensor((count,))], Tensor((count,)), options)


def conversions(count):
    """Between every two encodings, so that multipliers lie on both sides of 1."""
    encodings = ("int8", 0.031, -7), ("uint8", 0.05, 99), ("int16", 0.0003, 0)
    for source, to in product((("float32",), *encodings), encodings):
        yield Layer("QUANTIZE", [Tensor((count,), *source)], Tensor((count,), *to))
    for source in encodings:
        yield Layer("DEQUANTIZE", [Tensor((count,), *source)], Tensor((count,)))


def other_layers():
    """For the kernels that no family reaches. Other tests sweep their shapes."""
    yield layers.conv(image(8, 5, 9), 6)
    yield layers.depthwise(image(3), 2)
    yield replace(layers.mean(image(16), [1, 2], scale=0.2), kind="SUM")
    for n in range(3):
        yield from arithmetic(n + 8, lambda *shape: Tensor(shape))
    yield from (recurrent.lstm(dtype, 1) for dtype in ("int8", "float32"))
    for n in range(4):
        yield from (*with_narrow_weights(n), *matrices(n))
    yield from (*activations(19), *conversions(19), layers.softmax(Tensor((2, 11))))
    yield retyped(layers.depthwise(image(9)), "float32 by int8")
    yield layers.pool("AVERAGE_POOL_2D", Tensor((1, 3, 7, 9)), (2, 5), padding="SAME")
    for kind in ("MEAN", "SUM"):
        yield replace(layers.mean(Tensor((1, 3, 3, 9)), [1, 2]), kind=kind)
    for n in range(3):
        yield from arithmetic(n + 8, lambda *shape: Tensor(shape, "uint8", 0.05, 99))
