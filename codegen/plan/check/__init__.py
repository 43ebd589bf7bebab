"""Checks a finished plan."""
