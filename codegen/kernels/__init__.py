"""What a kernel is, the kernels of each back end, and the choice between them."""
