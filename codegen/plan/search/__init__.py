"""Decides how each layer is run, and where its tensors lie."""
