"""The geometry of slices and streams."""
