"""The only part of lite2c that knows FlatBuffers."""

from codegen.frontend.tflite.model import parse_model, read_model

__all__ = ["parse_model", "read_model"]
