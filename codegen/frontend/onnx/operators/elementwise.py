"""Activations, arithmetic, comparisons and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.files import element_type
from codegen.frontend.onnx.fusing import activated, arithmetic
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.ir import DType, Tensor
from codegen.ops.arithmetic.activation import BOUNDS, Activation
from codegen.ops.elementwise.pointwise import ExtremeAttributes
from codegen.ops.elementwise.unary import GeluAttributes, LeakyAttributes
from codegen.support.errors import BadLayer

_FUNCTIONS = {
    **{kind: kind.upper() for kind in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg")},
    **{kind: kind.upper() for kind in ("Round", "Sign", "Sin", "Softplus", "Sqrt", "Tanh")},
    **{kind: kind.upper() for kind in ("Atan", "Expm1", "Log1p")},
    **{f"Bitwise{kind}": f"BITS_{kind.upper()}" for kind in ("And", "Not", "Or", "Xor")},
    "And": "LOGICAL_AND",
    "HardSwish": "HARD_SWISH",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "PRelu": "PRELU",
    "Sigmoid": "LOGISTIC",
}
_COMPARISONS = {
    "Equal": "EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Xor": "NOT_EQUAL",
}
_KEEPS_NAN = ExtremeAttributes(keeps_nan=True)
# Exporters write the largest float, or nearly that, where a Clip has no bound.
_UNBOUNDED = 3.4e38


def _alike(tensors: list[Tensor]) -> list[Tensor]:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise BadLayer("its inputs are not of one type")
    return tensors


def _number(b: Builder, value: float, like: Tensor) -> Tensor:
    return b.constant(np.array(value, like.dtype.numpy))


def _test(b: Builder, kind: str, left: Tensor, right: Tensor | float) -> Tensor:
    return b.layer(kind, left, right, encoding=DType.BOOL)


def chosen(b: Builder, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return b.layer("SELECT_V2", condition, *_alike([then, otherwise]), encoding=then.dtype)


def scaled(b: Builder, source: Tensor, gain: float, offset: float = 0) -> Tensor:
    result = arithmetic(b, "MUL", source, _number(b, gain, source))
    return arithmetic(b, "ADD", result, _number(b, offset, source))


def _function(kind: str, b: Builder, node: Node) -> Tensor:
    return b.layer(kind, *_alike(node.present))


def _shift(b: Builder, node: Node) -> Tensor:
    return _function(f"SHIFT_{node.choice('direction', 'LEFT', 'RIGHT')}", b, node)


def _comparison(kind: str, b: Builder, node: Node) -> Tensor:
    return _test(b, kind, *_alike(node.present))


def _arithmetic(kind: str, b: Builder, node: Node) -> Tensor:
    return reduce(partial(arithmetic, b, kind), _alike(node.present))


def _extreme(kind: str, b: Builder, node: Node) -> Tensor:
    constants_last = sorted(_alike(node.present), key=lambda tensor: tensor.is_constant)
    return reduce(partial(b.layer, kind, own=_KEEPS_NAN), constants_last)


def _relu(b: Builder, node: Node) -> Tensor:
    if node[0].dtype.is_integer:
        return b.layer("MAXIMUM", node[0], 0)
    return activated(b, node[0], Activation.RELU)


def _clip(b: Builder, node: Node) -> Tensor:
    source = node[0]
    low, high = (
        _number(b, node.get(name), source) if name in node.attributes else node.optional(position)
        for position, name in ((1, "min"), (2, "max"))
    )
    if source.dtype is DType.FLOAT32 and all(t.is_constant for t in filter(None, (low, high))):
        values = [
            None if not bound or sign * bound.value.item() >= _UNBOUNDED else bound.value.item()
            for bound, sign in ((low, -1), (high, 1))
        ]
        for name, bounds in BOUNDS.items():
            if list(bounds) == values and name != Activation.NONE:
                return activated(b, source, Activation(name))
    for kind, bound in (("MAXIMUM", low), ("MINIMUM", high)):
        source = b.layer(kind, *_alike([source, bound]), own=_KEEPS_NAN) if bound else source
    return source


def _hard_sigmoid(b: Builder, node: Node) -> Tensor:
    return b.layer("RELU_0_TO_1", scaled(b, node[0], node.get("alpha", 0.2), node.get("beta", 0.5)))


def _elu(b: Builder, source: Tensor, alpha: float) -> Tensor:
    result = b.layer("ELU", source)
    return result if alpha == 1 else b.layer("LEAKY_RELU", result, own=LeakyAttributes(slope=alpha))


def _selu(b: Builder, node: Node) -> Tensor:
    return scaled(b, _elu(b, node[0], node.get("alpha", 1.6732632)), node.get("gamma", 1.050701))


def _celu(b: Builder, node: Node) -> Tensor:
    alpha = node.get("alpha", 1.0)
    if not alpha > 0:
        raise unsupported("an alpha that is not positive")
    return scaled(b, b.layer("ELU", scaled(b, node[0], 1 / alpha)), alpha)


def _gelu(b: Builder, node: Node) -> Tensor:
    uses_tanh = node.choice("approximate", "none", "tanh") == "tanh"
    return b.layer("GELU", node[0], own=GeluAttributes(uses_tanh=uses_tanh))


def _swish(default: float, b: Builder, node: Node) -> Tensor:
    return b.layer(
        "MUL", node[0], b.layer("LOGISTIC", _times(b, node[0], node.get("alpha", default)))
    )


def _times(b: Builder, source: Tensor, gain: float) -> Tensor:
    """For a tensor that is needed as it is too."""
    return source if gain == 1 else b.layer("MUL", source, gain)


def _thresholded(b: Builder, node: Node) -> Tensor:
    is_above = _test(b, "GREATER", node[0], node.get("alpha", 1.0))
    return chosen(b, is_above, node[0], _number(b, 0, node[0]))


def _hyperbolic(kind: str, b: Builder, node: Node) -> Tensor:
    # e^|x| overflows before half of it does, so that half is made from its square root.
    root = b.layer("EXP", b.layer("MUL", b.layer("ABS", node[0]), 0.5))
    half = b.layer("MUL", b.layer("MUL", root, 0.5), root)
    cosh = b.layer("ADD", half, b.layer("DIV", 0.25, half))
    return cosh if kind == "Cosh" else b.layer("MUL", cosh, b.layer("TANH", node[0]))


def _arc_sine(b: Builder, sine: Tensor) -> Tensor:
    # Near 1, (1 - x)(1 + x) keeps the digits that 1 - x * x would lose.
    cosine = b.layer("SQRT", b.layer("MUL", b.layer("SUB", 1, sine), b.layer("ADD", sine, 1)))
    return b.layer("ATAN", b.layer("DIV", sine, cosine))


def _arc_cosine(b: Builder, cosine: Tensor) -> Tensor:
    # The tangent of half the angle, unlike that of the whole, keeps its sign from 0 to pi.
    tangent = b.layer("SQRT", b.layer("DIV", b.layer("SUB", 1, cosine), b.layer("ADD", cosine, 1)))
    return b.layer("MUL", b.layer("ATAN", tangent), 2)


def _power(b: Builder, node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    if base.is_constant and exponent.is_constant:
        return b.constant(np.power(base.value, exponent.value).astype(base.dtype.numpy))
    is_one = exponent.is_constant and exponent.count == 1 and len(exponent.shape) <= len(base.shape)
    if is_one and exponent.value.item() in (1, 2, 3):
        return reduce(partial(b.layer, "MUL"), [base] * int(exponent.value.item()))
    return b.layer("POW", base, b.cast(exponent, base.dtype))


def _remainder(b: Builder, node: Node) -> Tensor:
    left, right = _alike(node.present)
    if not node.choice("fmod", 0, 1) or left.dtype.numpy.kind == "u":
        return b.layer("FLOOR_MOD", left, right)
    if left.dtype.is_integer:
        # The lowest integer has no magnitude in its own type. DIV rounds towards 0, as fmod does.
        return b.layer("SUB", left, b.layer("MUL", b.layer("DIV", left, right), right))
    magnitude = b.layer("FLOOR_MOD", b.layer("ABS", left), b.layer("ABS", right))
    return chosen(b, _test(b, "LESS", left, 0), b.layer("NEG", magnitude), magnitude)


def _is_infinite(b: Builder, node: Node) -> Tensor:
    # Nothing equals a NaN.
    ends = (("detect_positive", math.inf), ("detect_negative", -math.inf))
    tests = (
        _test(b, "EQUAL", node[0], end if node.get(name, 1) else math.nan) for name, end in ends
    )
    return b.layer("LOGICAL_OR", *tests)


def _cast(b: Builder, node: Node) -> Tensor:
    # These only affect floats of 8 bits or fewer, which are refused.
    node.ignore("round_mode", "saturate")
    return b.cast(node[0], element_type(node.get("to")) if node.kind == "Cast" else node[1].dtype)


def _of_one(formula: Callable[[Builder, Tensor], Tensor]) -> Lowering:
    return lambda b, node: formula(b, node[0])


LOWERINGS: dict[str, Lowering] = {
    **{name: partial(_function, kind) for name, kind in _FUNCTIONS.items()},
    **{name: partial(_comparison, kind) for name, kind in _COMPARISONS.items()},
    **{name: partial(_arithmetic, name.upper()) for name in ("Add", "Div", "Mul", "Sub")},
    "Acos": _of_one(_arc_cosine),
    "Asin": _of_one(_arc_sine),
    "BitShift": _shift,
    "Cast": _cast,
    "CastLike": _cast,
    "Celu": _celu,
    "Clip": _clip,
    "Cosh": partial(_hyperbolic, "Cosh"),
    "Elu": lambda b, node: _elu(b, node[0], node.get("alpha", 1.0)),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_infinite,
    "IsNaN": _of_one(lambda b, x: _test(b, "NOT_EQUAL", x, x)),
    "LeakyRelu": lambda b, node: b.layer(
        "LEAKY_RELU", node[0], own=LeakyAttributes(slope=node.get("alpha", 0.01))
    ),
    "Max": partial(_extreme, "MAXIMUM"),
    "Mean": lambda b, node: b.layer("DIV", _arithmetic("ADD", b, node), len(node.inputs)),
    "Min": partial(_extreme, "MINIMUM"),
    "Mish": _of_one(lambda b, x: b.layer("MUL", x, b.layer("TANH", b.layer("SOFTPLUS", x)))),
    "Mod": _remainder,
    "Pow": _power,
    "Reciprocal": _of_one(lambda b, x: b.layer("DIV", 1, x)),
    "Relu": _relu,
    "Selu": _selu,
    "Sinh": partial(_hyperbolic, "Sinh"),
    "Softsign": _of_one(lambda b, x: b.layer("DIV", x, b.layer("ADD", b.layer("ABS", x), 1))),
    "Sum": partial(_arithmetic, "ADD"),
    "Swish": partial(_swish, 1.0),
    "Tan": _of_one(lambda b, x: b.layer("DIV", b.layer("SIN", x), b.layer("COS", x))),
    "ThresholdedRelu": _thresholded,
    "Where": lambda b, node: chosen(b, node[0], node[1], node[2]),
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.QuickGelu": partial(_swish, 1.702),
}
