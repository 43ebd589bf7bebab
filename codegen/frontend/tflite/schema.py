"""Turns the schema's numbers and option tables into names and plain values."""

import re
import struct
from contextlib import suppress
from functools import cache
from typing import Any

import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags

from codegen.ir import DType


@cache
def _names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


_ENUM_OPTIONS = {
    "padding": tflite.Padding,
    "fused_activation_function": tflite.ActivationFunctionType,
    "quantized_bias_type": tflite.TensorType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
# The `tflite` package is made from a schema that is older than these.
_NEWER_TYPES = {19: DType.INT2}
_BLOCKWISE = 2


def element_type(code: int) -> DType:
    name = _names(tflite.TensorType).get(code, "")
    return DType.__members__.get(name) or _NEWER_TYPES.get(code, DType.UNKNOWN)


def blockwise_fields(quantization: Any) -> tuple[int, ...]:
    """The tensors of scales and of zero points, and a block's size. Empty if it has no blocks."""
    if quantization.DetailsType() != _BLOCKWISE:
        return ()
    return tuple(_int_field(quantization.Details(), number) for number in range(3))


def _int_field(table: Any, number: int) -> int:
    return int(table.GetSlot(4 + 2 * number, 0, Int32Flags))


def operator_kind(code: Any) -> tuple[str, bool]:
    """An operator's name, and whether it is a custom one."""
    # Files fill in either field or both. The accessor for the wide one ignores it below 127, so
    # it is read from its slot.
    number = max(_int_field(code._tab, 3), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return _printable(code.CustomCode()), True
    return _names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}"), False


def _printable(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace").encode("unicode_escape").decode()


def stored_options(operator: Any, custom: bool) -> dict[str, Any]:
    """An operator's options under their names in the schema, with vectors as tuples."""
    if custom:
        return _flexible_options(operator.CustomOptionsAsNumpy())
    if operator.BuiltinOptions2Type() == tflite.BuiltinOptions2.StableHLOCompositeOptions:
        return _composite_options(operator.BuiltinOptions2())
    table = operator.BuiltinOptions()
    accessor = getattr(
        tflite, _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), ""), None
    )
    if table is None or accessor is None:
        return {}
    options = accessor()
    options.Init(table.Bytes, table.Pos)
    values = {}
    for name, method in _fields(accessor):
        value = getattr(options, method)()
        if method.endswith("AsNumpy"):
            value = None if isinstance(value, int) else tuple(value.tolist())
        elif name in _ENUM_OPTIONS:
            value = _names(_ENUM_OPTIONS[name]).get(value, f"number {value}")
        values[name] = value
    return values


def _composite_options(table: Any) -> dict[str, Any]:
    options = tflite.StableHLOCompositeOptions()
    options.Init(table.Bytes, table.Pos)
    return {
        "name": _printable(options.Name()),
        "decomposition_subgraph_index": options.DecompositionSubgraphIndex(),
        "attributes": _flexible_options(options.CompositeAttributesAsNumpy()),
    }


def _flexible_options(vector: Any) -> dict[str, Any]:
    """The numbers and strings of a FlexBuffer map, and under `raw` the bytes, whatever they are."""
    raw = b"" if isinstance(vector, int) else vector.tobytes()
    options: dict[str, Any] = {"raw": raw}
    # Only the operator's author knows whether the bytes are a map at all.
    with suppress(AssertionError, IndexError, KeyError, TypeError, ValueError, struct.error):
        entries = flexbuffers.GetRoot(raw).AsMap
        for position in range(min(len(entries), len(raw))):
            value = entries.Values[position]
            if value.IsNumeric or value.IsBool or value.IsString:
                options[entries.Keys[position].AsKey] = value.Value
    return options


@cache
def _fields(accessor: type) -> tuple[tuple[str, str], ...]:
    """Each field's name in the schema, and the method that reads it whole."""
    methods = [name for name in vars(accessor) if not re.match("_|Init$|GetRootAs", name)]
    fields = []
    for method in methods:
        if not method.endswith(("AsNumpy", "Length", "IsNone", "BufferHasIdentifier")):
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", method).lower()
            fields.append((name, f"{method}AsNumpy" if f"{method}AsNumpy" in methods else method))
    return tuple(fields)
