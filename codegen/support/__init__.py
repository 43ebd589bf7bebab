"""Refusals, limits, sizes and identifiers. This imports nothing else of ours."""
