"""Layers whose weights the file compresses, stored as short indices into tables of values."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codegen.ir import Array, DType, Op
from codegen.kernels.naming import kernel_name
from codegen.kernels.portable.weighted.linear import SPEED, weighted_parts
from codegen.kernels.portable.weighted.packing import packed
from codegen.kernels.protocol import Constant, Form, Kernel, Lowering, Rule, Scratch
from codegen.ops.linear.convolution import OPERATORS

_KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_TYPES = ("float32", "int8", "int16", "float32 by int8")
# A smaller saving is not worth the slower kernel.
_LEAST_SHARE, _LEAST_BYTES = 0.2, 128
_CYCLES_PER_MAC, _CYCLES_PER_TAP, _CYCLES_TO_EXPAND = 8, 13, 16


class _Palette(NamedTuple):
    """A row of packed indices for each output channel, and a table for each or one for all."""

    indices: Array
    tables: Array
    bits: int

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.tables.nbytes


def _with_tables(filters: Array, count: int) -> _Palette | None:
    # Floats are told apart by their bits.
    rows = filters.view(f"u{filters.itemsize}").reshape(count, -1)
    found = [np.unique(row, return_inverse=True) for row in rows]
    width = max(len(values) for values, _ in found)
    if width > 256:
        return None
    bits = max((width - 1).bit_length(), 1)
    tables = np.array([np.resize(values, width) for values, _ in found]).view(filters.dtype)
    indices = np.array([places for _, places in found], np.uint8).reshape(len(filters), -1)
    return _Palette(packed(indices, bits), tables, bits)


@lru_cache(maxsize=4)
def _palette(op: Op) -> _Palette | None:
    """Made from the weights as they now are, since passes may have changed the file's."""
    filters = np.ascontiguousarray(OPERATORS[op.kind].filters(op))
    forms = filter(None, (_with_tables(filters, count) for count in (1, len(filters))))
    most = filters.nbytes - max(_LEAST_SHARE * filters.nbytes, _LEAST_BYTES)
    small = (form for form in forms if form.nbytes <= most)
    return min(small, key=lambda form: form.nbytes, default=None)


def _stays_compressed(op: Op) -> bool:
    if op.kind not in _KINDS or not (op.input(1).is_compressed and op.specialises):
        return False
    return OPERATORS[op.kind].signature(op) in _TYPES and _palette(op) is not None


def _lower(op: Op) -> Lowering:
    operator, palette = OPERATORS[op.kind], _palette(op)
    assert palette is not None
    window, ((plain, *others), parameters) = operator.window(op), weighted_parts(op, operator)
    indices, tables, bits = palette
    stride = tables.shape[1] if len(tables) > 1 else 0
    constants = (
        Constant("indices", indices, "channels", indices.shape[1], indices.nbytes),
        Constant("palette", tables, "channels" if stride else None, stride, tables.nbytes),
        *others,
    )
    parameters.update(window=window, bits=bits, table_stride=stride)
    scratch = (Scratch("weights", DType(tables.dtype.name), plain.stride),)
    inputs = {"in": op.input(0)}
    return Lowering("portable/palette.c.j2", window, inputs, parameters, constants, scratch)


_RULE = Rule("weights that the file compresses, and that tables shrink", _stays_compressed)
DECLINED = Rule("weights that do not stay compressed", lambda op: not _stays_compressed(op))


def _forms(op: Op) -> list[Form]:
    filters, palette = OPERATORS[op.kind].filters(op), _palette(op)
    assert palette is not None
    speed = replace(
        SPEED,
        per_mac=_CYCLES_PER_MAC + _CYCLES_PER_TAP / filters.shape[-1],
        per_call=SPEED.per_call + _CYCLES_TO_EXPAND * filters.size,
        weight_bytes=palette.nbytes,
    )
    return [Form(speed, _lower)]


KERNELS = tuple(
    Kernel(kernel_name("palette", types), _KINDS, (types,), _lower, (_RULE,), forms=_forms)
    for types in _TYPES
)
