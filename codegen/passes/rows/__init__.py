"""Follows one axis through a graph, so that only the rows which are used and new are computed."""
