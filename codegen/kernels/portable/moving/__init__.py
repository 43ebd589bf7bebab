"""Layers that find their inputs by position: through strides, tables or indices."""
