"""Loop nests, each written once. They own padding, borders and slices."""
