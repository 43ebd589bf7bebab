"""Layers with weights, and the ways in which they store those weights."""
