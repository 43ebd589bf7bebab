"""Reads an ONNX file, and the tensors that it holds or keeps beside it."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import TensorProto

from codegen.frontend.onnx.nesting import check_counts
from codegen.frontend.other_files import refuse_other_files
from codegen.ir import Array, DType, format_shape
from codegen.support import limits
from codegen.support.errors import BadLayer, Refusal
from codegen.support.limits import check_limit

EXPORT_AGAIN = "Export the model again."
USE_FLOAT32 = "Export the model in float32."

# Integers of under a byte, which are read as bytes: the type, and the bits.
NARROW = {
    "INT4": (DType.INT8, 4),
    "UINT4": (DType.UINT8, 4),
    "INT2": (DType.INT8, 2),
    "UINT2": (DType.UINT8, 2),
}
_TYPES = {
    **{dtype.name: dtype for dtype in DType if dtype.is_integer or dtype is DType.BOOL},
    "FLOAT": DType.FLOAT32,
    "FLOAT16": DType.FLOAT16,
    "DOUBLE": DType.FLOAT64,
}


def damaged(cause: str) -> Refusal:
    return Refusal(f"The ONNX file is damaged: {cause}. {EXPORT_AGAIN}")


def text(stored: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return stored if isinstance(stored, str) else stored.decode(errors="replace")


def type_name(code: int) -> str:
    return str({value: name for name, value in TensorProto.DataType.items()}.get(code, code))


def element_type(code: int) -> DType:
    if type_name(code) not in _TYPES:
        raise BadLayer(f"the type {type_name(code).lower()} is not supported", USE_FLOAT32)
    return _TYPES[type_name(code)]


def load(path: Path) -> onnx.ModelProto:
    check_limit("bytes", path.stat().st_size, limits.FILE_BYTES)
    refuse_other_files(content := path.read_bytes())
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, UnicodeDecodeError) as error:
        raise damaged("it is cut short, or is not a model") from error
    if not model.graph.output or not model.opset_import:
        raise damaged("it has no outputs, or names no opset")
    if model.graph.sparse_initializer:
        raise Refusal(
            "ONNX's sparse initializers are not supported. Save the weights as dense ones."
        )
    check_counts(model)
    return model


class StoredTensors:
    """The values of a model's tensors."""

    def __init__(self, model: Path) -> None:
        self._folder, self._bytes = model.parent.resolve(), model.stat().st_size

    def array(self, stored: TensorProto) -> Array:
        name, shape = text(stored.name), tuple(stored.dims)
        dtype, bits = NARROW.get(type_name(stored.data_type)) or (element_type(stored.data_type), 0)
        if min(shape, default=0) < 0:
            raise damaged(f"tensor {name!a} is {format_shape(shape)}")
        check_limit(f"dimensions in tensor {name!a}", len(shape), limits.RANK)
        size = -(-math.prod(shape) * (bits or 8 * dtype.size) // 8)
        check_limit(f"bytes in tensor {name!a}", size, limits.TENSOR_BYTES)
        if stored.data_location == TensorProto.EXTERNAL:
            content = self._external(stored, size)
            stored = TensorProto(data_type=stored.data_type, dims=shape, raw_data=content)
        try:
            return np.asarray(onnx.numpy_helper.to_array(stored)).astype(dtype.numpy)
        except (ValueError, TypeError) as error:
            raise damaged(f"tensor {name!a} is not {dtype}[{format_shape(shape)}]") from error

    def _external(self, stored: TensorProto, size: int) -> bytes:
        entries = {entry.key: text(entry.value) for entry in stored.external_data}
        location, offset = entries.get("location", ""), entries.get("offset", "0")
        is_whole = entries.get("length", str(size)) == str(size)
        if not (location.isprintable() and location and is_whole and offset[:19].isdecimal()):
            raise damaged(f"the external data of tensor {text(stored.name)!a} has no proper place")
        path = Path(os.path.realpath(self._folder / location))
        if Path(location).is_absolute() or not path.is_relative_to(self._folder):
            raise Refusal(
                f"The model's external data {location!a} lies outside the model's folder, so it is "
                "not read. Save the model with its data beside it, as a file and not a link."
            )
        if not path.is_file():
            raise Refusal(
                f"The model's external data {location!a} is missing. Copy that file into the "
                "model's folder, or export the model as one file."
            )
        self._bytes += size
        check_limit("bytes with its external data", self._bytes, limits.FILE_BYTES)
        if int(offset[:19]) + size > path.stat().st_size:
            raise damaged(f"its external data {location!a} is cut short")
        with path.open("rb") as file:
            file.seek(int(offset[:19]))
            return file.read(size)
