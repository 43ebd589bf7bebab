"""The C of those pointwise operators that are one expression of their values `a`, `b` and `c`.

The others have a macro in `portable/formulas.j2`.
"""

from collections.abc import Sequence

from codegen.ir import DType, Op

_COMPARISONS = {
    "EQUAL": "==",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "NOT_EQUAL": "!=",
}

_OF_ANY_TYPE = {
    "LOGICAL_AND": "a && b",
    "LOGICAL_NOT": "!a",
    "LOGICAL_OR": "a || b",
    "SELECT": "a ? b : c",
    "SELECT_V2": "a ? b : c",
}

_OF_FLOATS = {
    "ABS": "a < 0.0f ? -a : a",
    "ATAN": "atanf(a)",
    "CEIL": "ceilf(a)",
    "COS": "cosf(a)",
    "ELU": "a < 0.0f ? expm1f(a) : a",
    "ERF": "a * a < 0.0025f ? a * (1.1283792f - 0.3761264f * a * a) : 1.0f - erfcf(a)",
    "EXPM1": "expm1f(a)",
    "FLOOR": "floorf(a)",
    "FLOOR_DIV": (
        "roundf((a - fmodf(a, b)) / b) - (float)(fmodf(a, b) * (b < 0.0f ? -1.0f : 1.0f) < 0.0f)"
    ),
    "FLOOR_MOD": "fmodf(a, b) + (fmodf(a, b) * (b < 0.0f ? -1.0f : 1.0f) < 0.0f ? b : 0.0f)",
    "HARD_SWISH": "a * (a < -3.0f ? 0.0f : a > 3.0f ? 6.0f : a + 3.0f) / 6.0f",
    "LOG": "logf(a)",
    "NEG": "-a",
    "POW": "powf(a, b)",
    "PRELU": "a >= 0.0f ? a : a * b",
    "RELU": "a < 0.0f ? 0.0f : a",
    "RELU6": "a < 0.0f ? 0.0f : a > 6.0f ? 6.0f : a",
    "RELU_0_TO_1": "a < 0.0f ? 0.0f : a > 1.0f ? 1.0f : a",
    "RELU_N1_TO_1": "a < -1.0f ? -1.0f : a > 1.0f ? 1.0f : a",
    "ROUND": "rintf(a)",
    "RSQRT": "1.0f / sqrtf(a)",
    "SIGN": "a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : a",
    "SIN": "sinf(a)",
    "SQRT": "sqrtf(a)",
    "SQUARE": "a * a",
    "SQUARED_DIFFERENCE": "(a - b) * (a - b)",
}

# `{u}` is a cast to an unsigned type, which wraps where signed arithmetic would be undefined.
_OF_INTEGERS = {
    "ABS": "a < 0 ? 0u - {u}a : {u}a",
    "BITS_AND": "{u}a & {u}b",
    "BITS_NOT": "~{u}a",
    "BITS_OR": "{u}a | {u}b",
    "BITS_XOR": "{u}a ^ {u}b",
    "NEG": "0u - {u}a",
    "SIGN": "(a > 0) - (a < 0)",
    "SQUARED_DIFFERENCE": "({u}a - {u}b) * ({u}a - {u}b)",
}


def value_names(op: Op) -> Sequence[str]:
    """The C variable that holds the current value of each input."""
    count = len(op.present_inputs)
    return "abc"[:count] if count <= 3 else [f"a{position}" for position in range(count)]


def comparison_symbol(op: Op) -> str:
    return _COMPARISONS[op.kind]


def _shift(op: Op, unsigned: str) -> str:
    """C leaves a shift by the width or more undefined, and one of a negative value open."""
    dtype, counts = op.output.dtype, op.input(1)
    bits = 8 * dtype.size
    if op.kind == "SHIFT_LEFT":
        shifted, emptied = f"{unsigned}a << b", "0u"
    elif dtype.limits[0] == 0:
        shifted, emptied = f"{unsigned}a >> b", "0u"
    else:
        shifted, emptied = "(a < 0 ? ~(~a >> b) : a >> b)", "-(a < 0)"
    if (
        op.specialises
        and counts.is_constant
        and 0 <= counts.value.min() <= counts.value.max() < bits
    ):
        return shifted
    return f"{unsigned}b < {bits}u ? {shifted} : {emptied}"


def plain_formula(op: Op) -> str:
    """The expression for a layer that needs no scales."""
    dtype = op.output.dtype
    if op.kind in _OF_ANY_TYPE:
        return _OF_ANY_TYPE[op.kind]
    if op.kind in ("MAXIMUM", "MINIMUM"):
        # Only a NaN differs from itself.
        keeps_nan = dtype is DType.FLOAT32 and getattr(op.attributes, "keeps_nan", False)
        wins = "a > b" if op.kind == "MAXIMUM" else "a < b"
        return f"{wins}{' || a != a' if keeps_nan else ''} ? a : b"
    if not dtype.is_integer:
        return " + ".join(value_names(op)) if op.kind == "ADD_N" else _OF_FLOATS[op.kind]
    unsigned = "(uint64_t)" if dtype.size == 8 else "(uint32_t)"
    if op.kind.startswith("SHIFT_"):
        return f"({dtype}_t)({_shift(op, unsigned)})"
    total = " + ".join(f"{{u}}{name}" for name in value_names(op))
    formula = total if op.kind == "ADD_N" else _OF_INTEGERS[op.kind]
    return f"({dtype}_t)({formula.format(u=unsigned)})"
