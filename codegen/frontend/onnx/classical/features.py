"""The operators that prepare features: scalers, imputers and encoders."""

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.classical.scores import (
    best,
    exceeds,
    listed,
    looked_up,
    over_rows,
    samples,
)
from codegen.frontend.onnx.fusing import arithmetic
from codegen.frontend.onnx.node import Lowering, Node
from codegen.frontend.onnx.operators.elementwise import chosen
from codegen.frontend.onnx.operators.moving import joined, padded, taken
from codegen.ir import Array, DType, Tensor
from codegen.ops.moving.indexing import GatherAttributes
from codegen.ops.moving.views import AxisAttributes
from codegen.support.errors import BadLayer

# Whole keys get a table with an entry for every number in their range, if that has at most so many
# entries for each key.
_ENTRIES_PER_KEY = 8


def _by_feature(b: Builder, values: Array, source: Tensor) -> Tensor:
    """One value for all the features, or one for each."""
    if values.size not in (1, source.shape[-1]):
        raise BadLayer(f"it has {values.size} values for {source.shape[-1]} features")
    return b.constant(values.astype(source.dtype.numpy))


def _scaler(b: Builder, node: Node) -> Tensor:
    result = b.cast(node[0], DType.FLOAT32)
    for kind, name in (("SUB", "offset"), ("MUL", "scale")):
        result = arithmetic(b, kind, result, _by_feature(b, listed(node, name), result))
    return result


def _normalizer(b: Builder, node: Node) -> Tensor:
    """A row whose norm is 0 stays as it is."""
    rows, kind = samples(b, node[0]), node.choice("norm", "MAX", "L1", "L2")
    if kind == "MAX":
        norms = over_rows(b, "REDUCE_MAX", rows)
    elif kind == "L1":
        norms = over_rows(b, "SUM", b.layer("ABS", rows))
    else:
        norms = b.layer("SQRT", over_rows(b, "SUM", b.layer("SQUARE", rows)))
    is_zero = b.layer("EQUAL", norms, 0, encoding=DType.BOOL)
    divisors = chosen(b, is_zero, b.constant(np.ones((), np.float32)), norms)
    return b.reshaped(b.layer("DIV", rows, divisors), node[0].shape)


def _binarizer(b: Builder, node: Node) -> Tensor:
    is_above = exceeds(b, b.cast(node[0], DType.FLOAT32), node.get("threshold", 0.0))
    return b.cast(is_above, node[0].dtype)


def _equals(b: Builder, source: Tensor, values: Array) -> Tensor:
    """Here a NaN equals a NaN."""
    if not (is_nan := np.isnan(values)).any():
        return b.layer("EQUAL", source, values, encoding=DType.BOOL)
    found = b.layer("NOT_EQUAL", source, source, encoding=DType.BOOL)
    if values.size == 1:
        return found
    others = b.layer("EQUAL", source, values, encoding=DType.BOOL)
    return b.layer("LOGICAL_OR", others, b.layer("LOGICAL_AND", found, is_nan))


def _imputer(b: Builder, node: Node) -> Tensor:
    source = node[0]
    floats = "imputed_value_floats", "replaced_value_float"
    integers = "imputed_value_int64s", "replaced_value_int64"
    (imputed, replaced), unused = (integers, floats)[:: 1 if source.dtype.is_integer else -1]
    # Those for the other kind of input have no effect.
    node.ignore(*unused)
    is_missing = _equals(b, source, np.array(node.get(replaced, 0)))
    return chosen(b, is_missing, _by_feature(b, listed(node, imputed), source), source)


def _mapped(b: Builder, source: Tensor, keys: Array, values: Array, default: Array) -> Tensor:
    """The value of each input's key, or the default. Of equal keys, the first counts."""
    if source.dtype.is_integer and keys.dtype.kind == "i":
        below, above = int(keys.min()) - 1, int(keys.max()) + 1
        if above - below <= _ENTRIES_PER_KEY * len(keys) and max(-below, above) < 2**31:
            table = np.full(above - below + 1, default, values.dtype)
            table[keys[::-1] - below] = values[::-1]
            wide = b.cast(source, DType.INT64)
            within = b.layer("MINIMUM", b.layer("MAXIMUM", wide, below), above)
            return looked_up(b, table, b.layer("SUB", within, below))
    column = b.reshaped(b.cast(source, DType(keys.dtype.name)), (source.count, 1))
    # The default has a last column, which always matches.
    matches = padded(b, b.cast(_equals(b, column, keys), DType.INT32), [(0, 0), (0, 1)], 1)
    table = np.append(values, default).astype(values.dtype)
    return b.reshaped(looked_up(b, table, best(b, matches)), source.shape)


def _typed_list(node: Node, role: str) -> Array:
    lists = (
        listed(node, f"{role}_int64s", dtype=np.int64),
        listed(node, f"{role}_floats", dtype=np.float32),
        listed(node, f"{role}_tensor"),
    )
    found = max(lists, key=len)
    return found.astype(np.float32) if found.dtype.kind == "f" else found


def _label_encoder(b: Builder, node: Node) -> Tensor:
    keys, values = _typed_list(node, "keys"), _typed_list(node, "values")
    if not keys.size or keys.size != values.size:
        raise BadLayer(f"it has {keys.size} numbers as keys, and {values.size} as values")
    # Only the default that has the values' type is used.
    node.ignore("default_float", "default_int64", "default_string")
    is_float = values.dtype.kind == "f"
    usual = node.get("default_float", -0.0) if is_float else node.get("default_int64", -1)
    default = np.append(listed(node, "default_tensor", dtype=values.dtype), usual)[0]
    return _mapped(b, node[0], keys, values, default)


def _one_hot_encoder(b: Builder, node: Node) -> Tensor:
    categories, whole = listed(node, "cats_int64s", dtype=np.int64), b.cast(node[0], DType.INT64)
    if node.get("zeros", 1):
        matches = _equals(b, b.reshaped(whole, (*whole.shape, 1)), categories)
        return b.cast(matches, DType.FLOAT32)
    # An unknown category must make the run fail, which a gather out of range does.
    numbers = np.arange(len(categories), dtype=np.int32)
    places = looked_up(b, numbers, _mapped(b, whole, categories, numbers, np.array(-1)))
    depth, on, off = np.int32(len(categories)), np.float32(1), np.float32(0)
    settings = (b.constant(np.array(value)) for value in (depth, on, off))
    own = AxisAttributes(axis=-1)
    return b.layer("ONE_HOT", places, *settings, own=own, encoding=DType.FLOAT32)


def _feature_vectorizer(b: Builder, node: Node) -> Tensor:
    """Each input is cut, or filled up with zeros, to its stated width."""
    parts = []
    for source, width in zip(node.present, node.get("inputdimensions"), strict=True):
        count = source.shape[0] if len(source.shape) > 1 else 1
        rows = b.reshaped(b.cast(source, DType.FLOAT32), (count, source.count // count))
        parts.append(padded(b, rows, [(0, 0), (0, width - rows.shape[1])]))
    return joined(b, parts, 1)


def _array_feature_extractor(b: Builder, node: Node) -> Tensor:
    source = b.reshaped(node[0], (1, *node[0].shape)) if len(node[0].shape) == 1 else node[0]
    indices, axis = b.reshaped(node[1], (node[1].count,)), len(source.shape) - 1
    if indices.is_constant:
        return taken(b, source, indices.value, axis)
    return b.layer("GATHER", source, indices, own=GatherAttributes(axis=axis))


def _zip_map(b: Builder, node: Node) -> Tensor:
    """The matrix stays as it is. The names of its columns go into the header."""
    rows, classes = samples(b, node[0]), listed(node, "classlabels_int64s")
    if len(classes) != rows.shape[1]:
        raise BadLayer(f"it has {len(classes)} labels for {rows.shape[1]} columns")
    return rows


LOWERINGS: dict[str, Lowering] = {
    "ArrayFeatureExtractor": _array_feature_extractor,
    "Binarizer": _binarizer,
    "FeatureVectorizer": _feature_vectorizer,
    "Imputer": _imputer,
    "LabelEncoder": _label_encoder,
    "Normalizer": _normalizer,
    "OneHotEncoder": _one_hot_encoder,
    "Scaler": _scaler,
    "ZipMap": _zip_map,
}
