"""Runs a model on the user's own board, through the monitor in its firmware."""
