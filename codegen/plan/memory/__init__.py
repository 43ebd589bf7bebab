"""Gives buffers their addresses, and counts what they cost."""
