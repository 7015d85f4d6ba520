"""What kernels are built from: the adapter to Numba, machine operations and wide arithmetic."""
