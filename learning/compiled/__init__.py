"""What the numba kernels are built from."""
