"""The geometry of slices and cascades."""
