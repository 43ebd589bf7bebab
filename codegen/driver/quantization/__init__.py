"""`quantize`: finds the cheapest mix of precisions that keeps a float model's results."""
